"""NVIDIA's run-time compiler, which comes with JAX's CUDA plugin and needs no GPU."""

import ctypes
import importlib.util
import re
from pathlib import Path

SOURCES = Path(__file__).parent / "source"
# The driver turns PTX into code for its own GPU, so PTX for the oldest one serves all the others.
OLDEST_GPU = 7, 5


class CompileError(RuntimeError):
    """The sources did not compile."""


def _library() -> ctypes.CDLL:
    """Returns the library. JAX's plugin has loaded it from its wheel, so its name is enough."""
    major = 13 if importlib.util.find_spec("jax_cuda13_plugin") else 12
    wheels = getattr(importlib.util.find_spec("nvidia"), "submodule_search_locations", ())
    try:
        # NVRTC 13.0 opens this by name, and does not look beside itself for it.
        for folder in wheels:
            for builtins in Path(folder).glob(f"*/lib/libnvrtc-builtins.so.{major}.*"):
                ctypes.CDLL(str(builtins))
        return ctypes.CDLL(f"libnvrtc.so.{major}")
    except OSError as error:
        raise CompileError(f"{error}; install the extra cuda, which has NVRTC") from error


def _for_any_minor_release(ptx: str) -> str:
    """Lowers the PTX's version to that of CUDA 12.0 or 13.0, and drops a hint that came later.

    JAX installs the newest NVRTC beside any driver of its major release, and a driver refuses a
    version that is newer than itself. The tests check that nothing else needs the newer one.
    """
    ptx = re.sub(r"(?m)^(\.version \d+)\.\d+", r"\1.0", ptx)
    return re.sub(r'\.pragma "used_bytes_mask \w+";', "", ptx)


def to_ptx(text: str) -> str:
    """Returns the PTX of a text that may include the files in `SOURCES`."""
    library = _library()
    library.nvrtcGetErrorString.restype = ctypes.c_char_p
    program = ctypes.c_void_p()

    def check(status: int, log: str = "") -> None:
        if status:
            errors = [line for line in log.splitlines() if "error" in line]
            raise CompileError(
                errors[0] if errors else library.nvrtcGetErrorString(status).decode()
            )

    def get(name: str) -> str:
        size = ctypes.c_size_t()
        check(getattr(library, f"nvrtcGet{name}Size")(program, ctypes.byref(size)))
        buffer = ctypes.create_string_buffer(size.value)
        check(getattr(library, f"nvrtcGet{name}")(program, buffer))
        return buffer.value.decode(errors="replace")

    options = [
        b"--std=c++17",
        b"--device-as-default-execution-space",
        # Within two units in the last place, as in XLA's own kernels. Exact ones need a branch.
        b"--prec-div=false",
        b"--prec-sqrt=false",
        b"--gpu-architecture=compute_%d%d" % OLDEST_GPU,
        b"--include-path=" + bytes(SOURCES),
    ]
    check(library.nvrtcCreateProgram(ctypes.byref(program), text.encode(), b"model", 0, None, None))
    try:
        array = (ctypes.c_char_p * len(options))(*options)
        check(library.nvrtcCompileProgram(program, len(options), array), get("ProgramLog"))
        return _for_any_minor_release(get("PTX"))
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))
