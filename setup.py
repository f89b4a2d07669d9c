"""Builds the optional CPU kernel. Everything else is in pyproject.toml."""

import copy
import importlib.util
import os
import platform
import runpy
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = Path("dnc/_kernel/cpu")
# No -ffast-math: a NaN must pass through, and the process's floating-point mode must stay.
FLAGS = ["-std=c++17", "-O2", "-g0", "-ffp-contract=fast", "-fno-math-errno", "-fvisibility=hidden"]
# One library for each instruction set, so that no wide instruction leaks into a narrower build.
BUILDS = {"portable": []}
if platform.machine() == "x86_64":
    BUILDS |= {"avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx2", "-mfma", "-mavx512f"]}
# The kernel and XLA's headers use C++17's library. Python may have been built for an older macOS.
OLDEST_MACOS = "11.0"


def set_macos_target() -> None:
    """Raises the deployment target to what the kernel needs, and never lowers it."""
    name = "MACOSX_DEPLOYMENT_TARGET"
    targets = filter(None, [OLDEST_MACOS, os.environ.get(name), sysconfig.get_config_var(name)])
    os.environ[name] = max(map(str, targets), key=lambda text: list(map(int, text.split("."))))


def kernels() -> list[Extension]:
    """Returns the builds. Each is optional: without a compiler, the package uses its JAX path."""
    jaxlib = importlib.util.find_spec("jaxlib")
    if sys.platform == "win32" or not (jaxlib and jaxlib.origin):  # MSVC has no vector extensions
        return []
    include = Path(jaxlib.origin).parent / "include"
    digest = runpy.run_path(str(SOURCES.with_name("sources.py")))["digest"]()
    return [
        Extension(
            f"dnc._kernel._{name}",
            [(SOURCES / "kernel.cc").as_posix()],
            depends=sorted(path.as_posix() for path in SOURCES.rglob("*.h")),
            define_macros=[("DNC_SOURCES", digest)],
            extra_compile_args=[*FLAGS, *flags, "-pthread", "-isystem", str(include)],
            extra_link_args=["-pthread"],
            language="c++",
            optional=True,
        )
        for name, flags in BUILDS.items()
    ]


class BuildKernels(build_ext):
    """Compiles the builds at the same time, each in a folder of its own as they share a source."""

    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = len(BUILDS)
        self.force = True  # a file's time does not tell which sources an earlier build had

    def build_extension(self, ext: Extension) -> None:
        own = copy.copy(self)
        own.build_temp = str(Path(self.build_temp, ext.name))
        build_ext.build_extension(own, ext)


if __name__ == "__main__":
    if sys.platform == "darwin":
        set_macos_target()
    setup(ext_modules=kernels(), cmdclass={"build_ext": BuildKernels})
