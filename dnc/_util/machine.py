"""The cores and the memory that this process may use."""

import itertools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from dnc._util.checks import SettingError

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
# A smaller request is never refused: looking up the free memory takes longer than it is worth.
_NEGLIGIBLE_BYTES = 2**24
DATA_COPIES = 4
# A cgroup's files for its limit and its usage, and the prefix of its statistics: v2, then v1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


class NoRoomError(SettingError):
    """Work was refused because it would not fit in memory."""


def _cgroups(controller: str) -> Iterator[Path]:
    """Yields the folder of this process's control group, and of each above it."""
    try:
        lines = _OWN_CGROUPS.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = PurePosixPath(group.lstrip("/"))
            yield from (_CGROUPS / controllers / level for level in (own, *own.parents))


def _words(group: Path, *names: str) -> list[str]:
    """Returns the words in some files of a cgroup, or none if one of them is missing."""
    try:
        return " ".join((group / name).read_text() for name in names).split()
    except OSError:
        return []


def _cpu_quotas() -> Iterator[float]:
    for group in _cgroups("cpu"):
        words = _words(group, "cpu.max") or _words(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if words and words[0].isdecimal():  # no limit is "max" or -1
            yield int(words[0]) / int(words[1])


def usable_cores() -> int:
    """Returns the cores allowed by CPU affinity and by a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *map(math.ceil, _cpu_quotas())])


def _free_in_cgroups(resident: int) -> Iterator[int]:
    for group, (limit, usage, prefix) in itertools.product(_cgroups("memory"), _MEMORY_FILES):
        if (words := _words(group, limit)) and words[0].isdecimal():
            files = f"{prefix}active_file", f"{prefix}inactive_file"  # page cache is reclaimable
            statistics = _words(group, "memory.stat")
            cached = sum(int(n) for name, n in itertools.pairwise(statistics) if name in files)
            used = sum(map(int, _words(group, usage)))
            yield int(words[0]) - max(used - cached, resident)


def _free_in_slurm_job(resident: int) -> Iterator[int]:
    """SLURM may set no cgroup, and instead kill a job that exceeds the memory it asked for."""
    names = "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"
    texts = (os.environ.get(name, "") for name in names)
    on_node, each_cpu, cpus = (int(text) if text.isdecimal() else 0 for text in texts)
    if megabytes := on_node or each_cpu * cpus:
        yield megabytes * 2**20 - resident


def _free_under_ulimit(process: psutil.Process) -> Iterator[int]:
    if sys.platform == "linux":
        held = process.memory_info()
        for kind, used in (psutil.RLIMIT_AS, held.vms), (psutil.RLIMIT_DATA, held.data):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit - used


def usable_memory() -> int:
    """Returns the bytes that are free on the machine, and under every limit on this process."""
    process = psutil.Process()
    resident = process.memory_info().rss
    free = *_free_in_cgroups(resident), *_free_in_slurm_job(resident), *_free_under_ulimit(process)
    return max(0, min([psutil.virtual_memory().available, *free]))


def _format_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def require_memory(needed: float, what: str, advice: str, available: int | None = None) -> None:
    """Refuses work that cannot fit, before the operating system kills the process for trying."""
    if available is None and needed < _NEGLIGIBLE_BYTES:
        return
    available = usable_memory() if available is None else available
    if needed > available:
        raise NoRoomError(
            f"{what} needs about {_format_bytes(needed)} of memory, "
            f"but {_format_bytes(available)} is free; {advice}."
        )


def require_data(size: float, what: str, advice: str) -> None:
    """Refuses data of `size` bytes, such as a file or a batch, unless it fits four times over.

    That leaves room for the copies that are made while it is parsed, converted and padded.
    """
    require_memory(DATA_COPIES * size, what, advice)
