#!/usr/bin/env bash
# Builds the kernel for 64-bit Arm with setup.py, and runs its tests under qemu, on x86-64 Linux.
# It needs micromamba, uv, and Debian's qemu-user and g++-aarch64-linux-gnu. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -r dnc tasks tests notebooks setup.py pyproject.toml README.md "$scratch"
cd "$scratch"
rm -f dnc/_kernel/*.so

micromamba create --quiet --yes --no-pyc --prefix ./python --platform linux-aarch64 \
  --channel conda-forge python=3.11 setuptools
uv pip install --quiet --target packages --python-platform aarch64-manylinux_2_28 \
  --python-version 3.11 --requirements pyproject.toml pytest pytest-xdist
export PYTHONPATH="$scratch:$scratch/packages" DNC_REQUIRE_KERNEL=1
arm_python() { qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu python/bin/python3.11 "$@"; }

CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++ arm_python setup.py --quiet build_ext --inplace
# qemu cannot start a second Python, and the `c++` that a test calls would build for the host.
arm_python -m pytest -n 0 tests/kernel/test_parity.py tests/kernel/test_kernel.py -k "not floating_point_mode" "$@"
