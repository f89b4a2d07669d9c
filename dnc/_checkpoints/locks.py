"""A lock on a folder, between processes, on any file system."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock

# How file systems without `flock`, such as some mounts of Lustre and NFS, say so.
_NO_FLOCK = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP


class Busy(Exception):
    """Another process holds the folder.

    Attributes:
        advice: What to do if the lock may be stale, as a sentence to append; or "".
    """

    def __init__(self, advice: str = "") -> None:
        self.advice = advice


@contextlib.contextmanager
def holding(folder: Path, wait: bool = False) -> Iterator[None]:
    """Locks a folder. If another process holds it, this waits or raises `Busy`.

    It takes an OS lock, which ends with its process. Without `flock`, it takes a lock file.
    """
    try:
        held = filelock.FileLock(folder / ".lock", blocking=wait, fallback_to_soft=False).acquire()
    except filelock.Timeout:
        raise Busy from None
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        file = folder / ".in_use"
        try:  # one second lets filelock break the lock of a dead process on this host
            held = filelock.SoftFileLock(file).acquire(timeout=-1 if wait else 1)
        except filelock.Timeout:
            raise Busy(f" If it was killed on another host, delete {file}.") from None
    with held:
        yield
