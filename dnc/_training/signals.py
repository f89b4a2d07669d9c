"""Stopping a run from outside."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from dnc._storage.run import Run


@contextlib.contextmanager
def stop_on_signals(stop: threading.Event) -> Iterator[list[int]]:
    """Turns the first Ctrl-C or SIGTERM into a request to stop. A second one acts as usual."""
    caught: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    before = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM) if in_main}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def handle(number: int, _: object) -> None:
        caught.append(number)
        stop.set()
        restore()

    for number in before:
        signal.signal(number, handle)
    try:
        yield caught
    finally:
        restore()


def ending(error: BaseException | None, caught: list[int], runs: list[Run]) -> BaseException:
    """Returns what to raise once the runs are saved: a callback's error, or any host's signal."""
    if error is None:
        # Python exits with 130 for KeyboardInterrupt itself, but not for a subclass of it.
        error = KeyboardInterrupt() if signal.SIGINT in caught else SystemExit(128 + signal.SIGTERM)
    with contextlib.suppress(AttributeError):  # a user's class may be frozen
        error.runs = runs  # type: ignore[attr-defined]
    return error
