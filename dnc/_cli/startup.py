"""Starting JAX for a command. Only the commands set JAX's options."""

import gc
import os
import platform

import jax

from dnc._cli import compile_cache, terminal
from dnc._models import DNCConfig
from dnc._objective.runner import Runner
from dnc._runtime import devices
from dnc._util import machine

# Each thread takes 16 MB of address space, which counts under `ulimit -v` even if it stays idle.
_MAX_THREADS = 8


def start(device: str, cpu_devices: int = 1, hosts: int = 1) -> None:
    """Sets JAX's options, which must be done before its first computation."""
    gc.freeze()  # spares each full garbage collection a walk over all the imported modules
    if device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    if cpu_devices > 1:
        jax.config.update("jax_num_cpu_devices", cpu_devices)
    elif hosts == 1:
        # Each worker then computes on its own thread, with no hand-over to a dispatch thread.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    compile_cache.start(default_folder=hosts == 1)
    fix_thread_counts()


def fix_thread_counts() -> None:
    """Makes sums add up in one order, however many of the machine's cores this process may use.

    XLA and OpenBLAS would size their pools by those cores, and they split a sum by the pool's size.
    Each reads its variable when it starts, which is after this.
    """
    os.environ.setdefault("PJRT_NPROC", str(min(os.cpu_count() or 1, _MAX_THREADS)))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # it never takes more than the usable cores


def list_devices() -> None:
    """Prints what this machine offers, and why anything is missing."""
    terminal.say(f"JAX {jax.__version__}, Python {platform.python_version()}")
    memory = machine.usable_memory() / 1e9
    terminal.say(
        f"cpu: {machine.usable_cores()} usable cores of {os.cpu_count()}, {memory:.1f} GB free"
    )
    if isinstance(found := devices.gpus(), str):
        terminal.say(f"gpu: none, because {found}")
    else:
        for index, gpu in enumerate(found):
            terminal.say(f"gpu:{index}: {gpu.device_kind}")
    terminal.say(f"kernel: {Runner(DNCConfig(), 'auto', 'cpu', (1, 1)).backend}")
