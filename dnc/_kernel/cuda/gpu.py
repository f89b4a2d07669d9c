"""Building the kernel for a model, and launching it.

XLA has a call that loads PTX and launches it on its own stream, also within a CUDA graph. So the
package has no compiled part for a GPU, and never calls the driver.
"""

import collections
import concurrent.futures
import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jax import Array

from dnc._kernel import calls, library
from dnc._kernel.cuda import nvrtc

MODELS = ("lstm", "dnc", "ntm")
# Each block reads all the weights at every step, and passes over its own links alone. Past these
# sizes the JAX path catches up, as measured in docs/results/gpu.md.
_MOST_WEIGHTS = {"lstm": 300_000, "ntm": 600_000, "dnc": 1_200_000}
_MOST_LINKS = 512**2
# Within these, every index of a sequence fits in 32 bits. Shared memory often runs out sooner.
LIMITS = {
    "hidden_size": 2048,
    "num_layers": 8,
    "memory_size": 4096,
    "word_size": 1024,
    "num_read_heads": 8,
    "num_write_heads": 8,
}
# The constants that the sources are compiled with. What a model lacks is zero.
_CONSTANTS = (
    *LIMITS,
    *("recurrent", "clip_value", "layer_norm", "interface_size", "state_size"),
    *("temporal_links", "masked_lookup", "deallocation", "link_sharpening", "stop_usage_gradient"),
    *("gate_threshold", "max_shift", "min_sharpness"),
)


def is_slower(settings: Mapping[str, float]) -> bool:
    """Tells whether the JAX path is likely to be faster for a model."""
    size = collections.defaultdict(int, settings)
    hidden, layers, recurrent = size["hidden_size"], size["num_layers"], size["recurrent"]
    seen = layers * (size["num_read_heads"] * size["word_size"] + recurrent * hidden)
    seen += (layers - 1) * hidden
    weights = hidden * (seen * (4 if recurrent else 1) + layers * size["interface_size"])
    links = size["temporal_links"] * size["num_write_heads"] * size["memory_size"] ** 2
    return weights > _MOST_WEIGHTS[library.MODELS[int(size["model"])]] or links > _MOST_LINKS


class Sizes(NamedTuple):
    """What the compiler has worked out for one sequence: kernel.cu's variables `dnc_...`."""

    entry_floats: int
    forward_bytes: int
    forward_workspace: int
    backward_bytes: int
    backward_workspace: int


class Module(NamedTuple):
    """Both kernels, compiled for one model."""

    code: str
    sizes: Sizes


@dataclasses.dataclass(frozen=True)
class Build:
    """The kernel on one kind of GPU.

    Attributes:
        shared_bytes: The most shared memory that a block may have.
        threads: The threads of a block.
    """

    name: ClassVar[str] = "cuda"
    platform: ClassVar[str] = "cuda"
    settings: ClassVar = frozenset(["model", "input_size", "output_size", *_CONSTANTS])
    shared_bytes: int
    threads: int = 256

    def module(self, settings: Mapping[str, float]) -> Module | str:
        """Returns a model's kernels, which are known to load, or else why there are none."""
        return _module(self, self.source(settings))

    def source(self, settings: Mapping[str, float]) -> str:
        """Returns the text to compile for a model."""
        values = {name: settings.get(name, 0) for name in _CONSTANTS}
        values |= {"threads": self.threads, "shared_bytes": self.shared_bytes}
        if values["clip_value"] > float(np.finfo(np.float32).max):
            values["clip_value"] = 0
        constants = (f"constexpr double {name} = {float(value)};" for name, value in values.items())
        files = f"{library.MODELS[int(settings['model'])]}.h", "kernel.cu"
        includes = (f'#include "{file}"' for file in files)
        return "\n".join(["namespace settings {", *constants, "}", *includes, ""])

    def compile(self, source: str) -> Module:
        """Returns the PTX, with the sizes that it declares. A zero has no initialiser."""
        ptx = nvrtc.to_ptx(source)
        declared = dict(re.findall(r"\.u32 dnc_(\w+)(?: = (\d+))?;", ptx))
        return Module(ptx, Sizes(**{name: int(value or 0) for name, value in declared.items()}))

    def launch(
        self, module: Module, direction: str, arguments: Sequence[Any], results: Sequence[Any]
    ) -> list[Array]:
        """Returns the results of "forward" or "backward", with a block for each of the lengths."""
        blocks, workspace = arguments[1].size, getattr(module.sizes, f"{direction}_workspace")
        # No array is empty, since XLA need not give such a one an address.
        results = [*results, calls.float32((blocks, workspace or 1))]
        shared_bytes = getattr(module.sizes, f"{direction}_bytes")
        kernel = f"dnc_{direction}"
        return self._call(module.code, kernel, blocks, shared_bytes, arguments, results)[:-1]

    def _call(
        self,
        code: str,
        kernel: str,
        blocks: int,
        shared_bytes: int,
        arguments: Sequence[Any],
        results: Sequence[Any],
    ) -> list[Array]:
        """The kernel's parameters are the addresses of the arguments, then of the results."""
        numbers = dict(grid_x=blocks, grid_y=1, grid_z=1, shared_mem_bytes=shared_bytes)
        numbers |= dict(block_x=self.threads, block_y=1, block_z=1)
        attributes: dict[str, Any] = {name: np.int32(value) for name, value in numbers.items()}
        call = jax.ffi.ffi_call("__gpu$xla.gpu.ptx", results)
        return list(
            call(*arguments, name=kernel, kernel_type="ptx", kernel_data=code, **attributes)
        )


def _launch_on_nothing(build: Build, module: Module) -> Any:
    """Launches both kernels on a sequence with no steps, which reads and writes no other array."""
    call, length, unread = np.array([1, 1, 0, 0, 0], np.int32), np.zeros(1, np.int32), np.zeros(4)
    unwritten = calls.float32((4,))
    return (
        build.launch(module, "forward", [call, length, *[unread] * 4], [unwritten] * 3),
        build.launch(module, "backward", [call, length, *[unread] * 5], [unwritten] * 2),
    )


def _check_that_it_loads(build: Build, module: Module) -> None:
    """Raises now what XLA would raise when the user's program first ran, too late to fall back."""
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    devices = jax.local_devices(backend=build.platform)

    def check() -> None:
        device = default if default in devices else devices[0]
        with jax.default_device(device), jax.debug_nans(False), jax.debug_infs(False):
            jax.block_until_ready(jax.jit(lambda: _launch_on_nothing(build, module))())

    # A new thread is outside whatever the caller is tracing.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(check).result()


@functools.lru_cache(64)
def _module(build: Build, source: str) -> Module | str:
    try:
        module = build.compile(source)
    except nvrtc.CompileError as error:
        return f"the CUDA kernel did not compile ({error})"
    needed = max(module.sizes.forward_bytes, module.sizes.backward_bytes)
    if needed > build.shared_bytes:
        return (
            f"the CUDA kernel needs {needed:,} bytes of shared memory for so many slots, heads and "
            f"units, and this GPU has {build.shared_bytes:,}"
        )
    try:
        _check_that_it_loads(build, module)
    except jax.errors.JaxRuntimeError as error:
        return f"the CUDA kernel did not load ({str(error).splitlines()[0]})"
    return module


@functools.cache
def load() -> Build | str:
    """Returns the kernel for this process's GPUs, or why there is none."""
    try:
        devices = jax.local_devices(backend="cuda")
    except RuntimeError:
        return "it runs on NVIDIA's GPUs only"
    oldest = min(tuple(map(int, device.compute_capability.split("."))) for device in devices)
    if oldest < nvrtc.OLDEST_GPU:
        return "it needs a GPU of compute capability {}.{} or more".format(*nvrtc.OLDEST_GPU)
    return Build(min(device.shared_memory_per_block_optin for device in devices))
