"""A clock that stands still while the process is suspended."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

_TICK_SECONDS = 0.1
_LONGEST_GAP_SECONDS = 0.5

# Returns the seconds for which the process has been awake since the clock was started.
Clock = Callable[[], float]


class Reading(NamedTuple):
    """The seconds on the wall clock, of the process's CPU time, and spent awake."""

    wall: float
    cpu: float
    awake: float

    def later(self, wall: float, cpu: Callable[[], float]) -> float:
        """Returns the seconds spent awake, at a later time on the wall clock."""
        gap = wall - self.wall
        if gap > _LONGEST_GAP_SECONDS:
            # A long call that holds the GIL also delays a tick, but it uses the processor.
            gap = min(gap, _TICK_SECONDS + cpu() - self.cpu)
        return self.awake + gap


@contextlib.contextmanager
def running() -> Iterator[Clock]:
    """Yields a clock. A thread ticks it, and takes a long gap between ticks for a suspension.

    Signals cannot be used: SIGSTOP cannot be caught, and a container's pause sends none.
    """
    last, done = Reading(time.monotonic(), time.process_time(), 0.0), threading.Event()

    def tick() -> None:
        nonlocal last
        while not done.wait(_TICK_SECONDS):
            wall = time.monotonic()
            last = Reading(wall, time.process_time(), last.later(wall, time.process_time))

    thread = threading.Thread(target=tick, name="dnc-clock", daemon=True)
    thread.start()
    try:
        yield lambda: last.later(time.monotonic(), time.process_time)
    finally:
        done.set()
        thread.join()
