"""Agreement between the processes of `jax.distributed`. With one process, these do nothing."""

import zlib
from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import multihost_utils

from dnc._util.checks import UserError


def is_leader() -> bool:
    """Tells whether this is the process that reads and writes the run's folder."""
    return jax.process_index() == 0


def gather(*values: int) -> np.ndarray:
    """Returns every process's values, as [processes, values]."""
    own = np.array(values, np.int32)
    return own[None] if jax.process_count() == 1 else multihost_utils.process_allgather(own)


def from_leader(read: Callable[[], bytes]) -> bytes:
    """Returns what the leader reads, so that hosts need no shared disk. If it fails, all do."""
    if jax.process_count() == 1:
        return read()
    try:
        data = read() if is_leader() else b""
    except (UserError, OSError):
        gather(-1)
        raise
    if (size := gather(len(data))[0, 0]) < 0:
        raise UserError("Process 0 could not open the run's folder; its message says why.")
    if not size:
        return b""
    sent = multihost_utils.broadcast_one_to_all(np.frombuffer(data.ljust(size), np.uint8))
    return np.asarray(sent, np.uint8).tobytes()


def require_same(description: str) -> None:
    """Refuses to go on if the processes were started with different settings."""
    if np.ptp(gather(zlib.crc32(description.encode()) >> 1)):
        raise UserError("The processes have different settings; start each with the same flags.")
