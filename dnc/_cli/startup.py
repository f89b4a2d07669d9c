"""Starting JAX for a command. Only the commands set JAX's options."""

import ctypes
import gc
import os
import platform

import jax

from dnc._cli import compile_cache, terminal
from dnc._models import DNCConfig
from dnc._objective.runner import Runner
from dnc._recipes.train_config import TrainConfig
from dnc._runtime import devices
from dnc._util import machine

# Each thread takes 16 MB of address space, which counts under `ulimit -v` even if it stays idle.
_MAX_THREADS = 8
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # in glibc's malloc.h
_THREAD_HEAP_BYTES, _MOST_KEPT_BYTES = 2**26, 2**29


def start(device: str, cpu_devices: int = 1, hosts: int = 1, threads: int = 1) -> None:
    """Sets JAX's options, which must be done before its first computation.

    `threads` is the number of workers or seeds that will compute at once.
    """
    gc.freeze()  # spares each full garbage collection a walk over all the imported modules
    if device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    if cpu_devices > 1:
        jax.config.update("jax_num_cpu_devices", cpu_devices)
    elif hosts == 1:
        # A call then starts on its worker's thread, with no hand-over to a dispatch thread.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    compile_cache.start(default_folder=hosts == 1)
    fix_thread_counts(threads)
    keep_freed_memory()


def threads_at_once(train: TrainConfig, seeds: int) -> int:
    """Returns the cores that Hogwild's workers, or several seeds, will keep busy.

    Seeds are reproducible, so their count must not follow the cores that this process may use.
    """
    if seeds == 1 and train.strategy == "sync":
        return 1
    wanted = train.workers or seeds
    cores = (os.cpu_count() or 1) if seeds > 1 else machine.usable_cores()
    return wanted if train.oversubscribe else min(wanted, cores)


def keep_freed_memory() -> None:
    """Makes glibc reuse XLA's buffers, which it would otherwise map afresh for each update.

    Faulting those in takes a sixth of a run on bAbI. What is kept is a small share of what is free.
    """
    most = min(_MOST_KEPT_BYTES, int(machine.usable_memory() / 16))
    is_users_choice = any(name.startswith("MALLOC_") for name in os.environ)
    if platform.libc_ver()[0] != "glibc" or is_users_choice or most < _THREAD_HEAP_BYTES:
        return
    mallopt = ctypes.CDLL(None).mallopt
    if mallopt(_M_MMAP_THRESHOLD, most):  # an old glibc refuses so much
        mallopt(_M_TRIM_THRESHOLD, 2 * most)
        mallopt(_M_TOP_PAD, _THREAD_HEAP_BYTES)  # or a worker's empty heap is unmapped


def fix_thread_counts(threads: int = 1) -> None:
    """Makes sums add up in one order, however many of the machine's cores this process may use.

    XLA and OpenBLAS would size their pools by those cores, and they split a sum by the pool's size.
    Each reads its variable when it starts, which is after this. XLA moves every large call into its
    pool, so that must have room for all the `threads` that compute at once.
    """
    os.environ.setdefault("PJRT_NPROC", str(max(threads, min(os.cpu_count() or 1, _MAX_THREADS))))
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
