"""Printing that survives a closed pipe or terminal, as after `| head` or a lost connection."""

import contextlib
import errno
import io
import os
import sys
from collections.abc import Iterator
from typing import TextIO

from dnc._util.checks import printable

# A pipe or a socket that was closed, a terminal that hung up, and a closed pipe on Windows.
_NO_READER = errno.EPIPE, errno.ECONNRESET, errno.EIO, errno.EINVAL


def _silence(stream: TextIO) -> None:
    """Redirects a stream to the null device, including what is still buffered."""
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


def say(text: str) -> None:
    """Prints a line at once. With no reader the work goes on, but a full disk is an error."""
    try:
        print(printable(text), flush=True)
    except OSError as error:
        _silence(sys.stdout)
        if error.errno not in _NO_READER:
            raise


def note(text: str) -> None:
    """Prints a line that is no part of the result, on standard error."""
    if sys.stderr:
        with contextlib.suppress(OSError):
            print(printable(text), file=sys.stderr, flush=True)


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    """Stops a terminal's encoding, or a closed pipe, from changing a command's exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # it may lack the letters of a user's names
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    finally:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:  # Python would try again as it exits, and then exit with 120
                _silence(stream)
