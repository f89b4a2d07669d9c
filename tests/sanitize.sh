#!/usr/bin/env bash
# Runs the kernel's tests under AddressSanitizer and UBSan, at each vector width. Linux and GCC.
# It builds in a copy of the checkout. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -rL dnc tests pyproject.toml setup.py "$copy"
cd "$copy"
rm -f dnc/_kernel/*.so

include=$(python -c 'import jax; print(jax.ffi.include_dir())')
digest=$(python dnc/_kernel/sources.py)
build() {
  g++ -std=c++17 -O1 -g1 -fPIC -shared -pthread -fsanitize=address,undefined -fno-sanitize-recover=all \
    -Wall -Wextra -Werror -Wno-psabi -isystem "$include" -DDNC_SOURCES="$digest" \
    dnc/_kernel/cpu/kernel.cc -o "dnc/_kernel/_$1.sanitized.so" "${@:2}"
}
# Plain vector code stands in for the wide builds, whose masked loads the sanitizer cannot see.
builds=()
build portable -DDNC_ANY_WIDTH & builds+=($!)
build avx2 -DDNC_LANES=8 & builds+=($!)
build avx512 -DDNC_LANES=16 & builds+=($!)
for pid in "${builds[@]}"; do wait "$pid"; done

# The sanitizer ends the process on a failed allocation, slows the compiling of the JAX path, and
# takes memory of its own.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0 DNC_REQUIRE_KERNEL=1 PYTHONPATH="$copy" \
  python -m pytest tests/kernel/test_parity.py tests/kernel/test_kernel.py -q --capture=sys -m "" \
  tests/models/test_sparse.py::test_the_kernel_takes_a_state_that_names_slots_that_are_not_there \
  -k "not (failed_allocation or agrees_with_the_core or saturation or links_are_not)" "$@"
