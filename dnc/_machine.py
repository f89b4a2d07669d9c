"""The cores and the memory that this process may use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from dnc._checks import SettingError

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """Yields the numbers in these files, for this process's control group and each above it."""
    try:
        lines = _OWN_CGROUPS.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        own = PurePosixPath(group.lstrip("/"))
        for level in own, *own.parents:
            try:
                words = [(_CGROUPS / controllers / level / name).read_text() for name in names]
                yield [int(word) for word in " ".join(words).split()]
            except (OSError, ValueError):  # no such file, or "max"
                continue


def usable_cores() -> int:
    """Returns the cores allowed by CPU affinity and by a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = *_limits("cpu", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([cores or 1, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def usable_memory() -> int:
    """Returns the bytes that are free, or a container's limit if that is less."""
    limits = *_limits("memory", "memory.max"), *_limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().available, *(limit[0] for limit in limits)])


def require_memory(needed: float, what: str, advice: str, available: int | None = None) -> None:
    """Refuses work that cannot fit, before the operating system kills the process for trying."""
    if available is None and needed < 2**24:
        return
    available = usable_memory() if available is None else available
    if needed > available:
        raise SettingError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, "
            f"but {available / 1e9:,.1f} GB is free; {advice}."
        )
