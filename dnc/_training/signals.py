"""Stopping a run cleanly on Ctrl-C, SIGTERM or SIGHUP."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from dnc._checkpoints.run import Run

_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
_HANGUP = getattr(signal, "SIGHUP", None)  # Windows has none


@contextlib.contextmanager
def stop_on_signals(stop: threading.Event) -> Iterator[list[int]]:
    """Turns Ctrl-C, SIGTERM and SIGHUP into a request to stop, and lists those that came.

    A second Ctrl-C or SIGTERM acts as usual. A second SIGHUP does not: a terminal that closes often
    sends two. A signal that is being ignored, as under `nohup`, stays so, and a program that has
    a use of its own for SIGHUP keeps it.
    """
    caught: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    hangup = [_HANGUP] if _HANGUP and signal.getsignal(_HANGUP) == signal.SIG_DFL else []
    handlers = {n: signal.getsignal(n) for n in (*_STOP_SIGNALS, *hangup) if in_main}
    before = {n: handler for n, handler in handlers.items() if handler != signal.SIG_IGN}

    def restore(*numbers: int) -> None:
        for number, handler in before.items():
            if number in numbers:
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def handle(number: int, _: object) -> None:
        caught.append(number)
        stop.set()
        if number in _STOP_SIGNALS:
            restore(*_STOP_SIGNALS)

    for number in before:
        signal.signal(number, handle)
    try:
        yield caught
    finally:
        restore(*before)


def ending(error: BaseException | None, caught: list[int], runs: list[Run]) -> BaseException:
    """Returns what to raise once the runs are saved: a callback's error, or any host's signal."""
    if error is None:
        number = caught[0] if caught else signal.SIGTERM  # or else another host got one
        # Python exits with 130 for KeyboardInterrupt itself, but not for a subclass of it.
        error = KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
    with contextlib.suppress(AttributeError):  # a user's class may be frozen
        error.runs = runs  # type: ignore[attr-defined]
    return error
