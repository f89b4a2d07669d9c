"""Finding, loading and sizing the compiled kernel."""

import ctypes
import dataclasses
import functools
import importlib.metadata
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from dnc._kernel import sources
from dnc._util.checks import UserError

# Each build, by the floats in its vectors. setup.py makes those that suit the platform.
BUILDS = {"avx512": 16, "avx2": 8, "portable": 4}
# The models, as config.h numbers them, and the largest sizes that kernel.cc accepts.
MODELS = ("lstm", "dnc", "ntm", "sam", "sdnc")
LIMITS = {
    "input_size": 2**24,
    "output_size": 2**24,
    "hidden_size": 2**24,
    "memory_size": 2**16,
    "word_size": 2**16,
}
SPARSE_LIMITS = LIMITS | {"memory_size": 2**31 - 1}
OUTDATED = "it was built from other sources than these; rebuild it with `pip install -e .`"
_HANDLERS = "forward", "backward", "links_forward", "links_backward", "read", "read_batch", "apply"
_SETTING_BY_NAME = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_char_p)
_LOCK = threading.Lock()


class Floats(NamedTuple):
    """The floats that a call takes, beside its arguments and its results."""

    tape: int
    gradient_scratch: int
    outputs_scratch: int


@dataclasses.dataclass(frozen=True, eq=False)
class Library:
    """One build of the kernel, registered with XLA.

    Attributes:
        name: Its instruction set.
        handle: The shared library.
        settings: The names of the attributes that a call must have.
    """

    platform: ClassVar[str] = "cpu"
    name: str
    handle: ctypes.CDLL = dataclasses.field(repr=False)
    settings: frozenset[str] = dataclasses.field(repr=False)

    def target(self, handler: str) -> str:
        """Returns the name under which XLA knows one of the handlers, such as "forward"."""
        return f"dnc_{handler}_{self.name}"

    def attributes(
        self,
        clip_value: float,
        min_sharpness: float = 1,
        gate_threshold: float = 0,
        **settings: float,
    ) -> dict[str, Any]:
        """Returns the named attributes of a call. What a model lacks is zero."""
        whole = {name: np.int64(settings.get(name, 0)) for name in self.settings}
        return whole | {
            "clip_value": np.float64(clip_value),
            "min_sharpness": np.float64(min_sharpness),
            "gate_threshold": np.float64(gate_threshold),
        }

    def floats(self, attributes: Mapping[str, Any]) -> Floats:
        """Returns the memory that a call with these attributes takes."""
        sizes = (ctypes.c_int64 * len(Floats._fields))()
        setting = _SETTING_BY_NAME(lambda name: float(attributes[name.decode()]))
        if not self.handle.dnc_sizes(setting, sizes):
            raise MemoryError("The fused kernel cannot hold a model and a batch of this size.")
        return Floats(*sizes)


def limits(model: str) -> dict[str, int]:
    """Returns the largest sizes that the kernel takes for one of its models."""
    return SPARSE_LIMITS if model in ("sam", "sdnc") else LIMITS


def _files(name: str) -> list[Path]:
    folders = [Path(__file__).parent]
    # After `pip install .`, train.py still imports the checkout, where nothing was built.
    for installed in importlib.metadata.distributions(name="dnc-jax"):
        folders.append(Path(str(installed.locate_file("dnc/_kernel"))))
    return [path for folder in folders for path in folder.glob(f"_{name}.*so")]


def _path(name: str) -> Path | None:
    """Returns a build's file, unless it is left from other sources, as after `git pull`."""
    digest = (sources.digest() or "").encode()
    return next((path for path in _files(name) if digest in path.read_bytes()), None)


def open_library(name: str, path: Path) -> Library:
    """Loads one build, and registers it with XLA."""
    handle = ctypes.CDLL(str(path))
    handle.dnc_settings.restype = ctypes.c_char_p
    handle.dnc_sizes.restype = handle.dnc_claim.restype = ctypes.c_bool
    handle.dnc_claim.argtypes = [ctypes.c_void_p]
    settings = frozenset(handle.dnc_settings().decode().split())
    library = Library(name, handle, settings)
    # Once the back end is up, XLA refuses a handler here, where that can be caught, and not later.
    jax.local_devices(backend="cpu")
    for handler in _HANDLERS:
        capsule = jax.ffi.pycapsule(getattr(handle, f"dnc_{handler}"))
        jax.ffi.register_ffi_target(library.target(handler), capsule, platform="cpu")
    return library


def runnable() -> dict[str, Path]:
    """Returns the builds that are installed and that this processor runs, fastest first."""
    portable = _path("portable")
    widest = ctypes.CDLL(str(portable)).dnc_widest_lanes() if portable else 0
    return {name: path for name in BUILDS if BUILDS[name] <= widest and (path := _path(name))}


@functools.cache
def _load(wanted: str) -> Library | str:
    try:
        builds = runnable()
        if not builds and _files("portable"):
            return OUTDATED
        if not builds:
            return "it is not built; install GCC or Clang, then run `pip install -e .`"
        name = wanted or next(iter(builds))
        if name not in builds:
            raise UserError(f"DNC_KERNEL_ISA={name} does not run here; use {', '.join(builds)}.")
        return open_library(name, builds[name])
    except (OSError, AttributeError, RuntimeError) as error:
        return f"it did not load ({error}); reinstall dnc-jax"


def load() -> Library | str:
    """Returns the fastest build, or the one named by `DNC_KERNEL_ISA`, or why there is none."""
    with _LOCK:
        return _load(os.environ.get("DNC_KERNEL_ISA", ""))
