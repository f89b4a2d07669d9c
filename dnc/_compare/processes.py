"""Does a comparison's runs in several processes, each on its own cores.

Processes, and not threads, because tracing a model holds Python's lock. They only work ahead:
whatever they leave undone, the comparison then does itself.
"""

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import connection
from multiprocessing.connection import Connection

from dnc._checkpoints import locks
from dnc._compare.runs import Job, Runs
from dnc._runtime import devices
from dnc._training import signals
from dnc._util import machine

_BYTES_EACH = 2**30  # JAX, its compiler and a small model
# Makes the same runs as the comparison's own, in another process. It must be picklable.
Rebuild = Callable[[], Sequence[Runs]]
_Order = tuple[int, Job]  # the index of the runs, and their job


def useful(all_runs: Sequence[Runs], most: int | None) -> int:
    """Returns how many processes to start. By default, as many as there is room and work for."""
    settings = [runs.pairing.train for runs in all_runs]
    if most is None:
        on_cpu = all(devices.find(each.device)[0].platform == "cpu" for each in settings)
        cores = machine.usable_cores() // max(each.workers or 1 for each in settings)
        most = min(cores, machine.usable_memory() // _BYTES_EACH) if on_cpu else 1
    return min(most, sum(runs.left() for runs in all_runs))


def _serve(rebuild: Rebuild, orders: Connection, number: int, count: int) -> None:
    """A process's loop. It ends when its pipe closes, and in silence after any error."""
    signal.signal(signal.SIGTERM, lambda *_: None)  # so that only the trainer acts on one
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[number % len(cores) :: count])
    with contextlib.suppress(Exception):
        all_runs = rebuild()
        while True:
            index, job = orders.recv()
            all_runs[index].do(job)
            orders.send(None)


@contextlib.contextmanager
def _started(rebuild: Rebuild, count: int) -> Iterator[list[Connection]]:
    """Gives a pipe to each process. On leaving, each saves the run that it is training."""
    context, pipes, started = multiprocessing.get_context("spawn"), [], []
    try:
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # which they inherit
        try:
            for number in range(count):
                ours, theirs = context.Pipe()
                process = context.Process(target=_serve, args=(rebuild, theirs, number, count))
                process.start()
                theirs.close()
                pipes.append(ours)
                started.append(process)
        finally:
            signal.signal(signal.SIGINT, handler)
        yield pipes
    finally:
        for pipe in pipes:
            pipe.close()
        try:
            while alive := [process for process in started if process.is_alive()]:
                for process in alive:  # again and again, as one may not have begun to train yet
                    process.terminate()
                alive[0].join(0.2)
        finally:  # after a second Ctrl-C
            for process in started:
                process.kill()


class _Orders:
    """Hands out the jobs that are due, and holds a pairing's folder while it has any."""

    def __init__(self, all_runs: Sequence[Runs], stack: contextlib.ExitStack) -> None:
        self._all_runs, self._stack, self._waiting = all_runs, stack, iter(range(len(all_runs)))
        self._held: dict[int, contextlib.ExitStack] = {}
        self.open: dict[Connection, _Order] = {}

    def next(self) -> _Order | None:
        while True:
            for index in list(self._held):
                begun = [(job.rate, job.seed) for at, job in self.open.values() if at == index]
                for job in self._all_runs[index].due():
                    if (job.rate, job.seed) not in begun:
                        return index, job
                if not begun:
                    self._held.pop(index).close()
            if (index := next(self._waiting, -1)) < 0:
                return None
            hold = self._stack.enter_context(contextlib.ExitStack())
            self._all_runs[index].folder.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(locks.Busy):
                hold.enter_context(locks.holding(self._all_runs[index].folder))
                self._all_runs[index].agree_terms()
                self._held[index] = hold


def _dispatch(orders: _Orders, free: list[Connection], stop: threading.Event) -> _Order | None:
    """Keeps the processes busy until nothing is due. If one fails, this returns its order."""
    while not stop.is_set():
        while free and (order := orders.next()):
            orders.open[pipe := free.pop()] = order
            with contextlib.suppress(OSError):  # reading will show that it has gone
                pipe.send(order)
        if not orders.open:
            break
        ready = connection.wait(list(orders.open), 0.2)
        for pipe in [pipe for pipe in orders.open if pipe in ready]:
            try:
                pipe.recv()
            except (EOFError, OSError):
                return orders.open[pipe]
            del orders.open[pipe]
            free.append(pipe)
    return None


def work_ahead(
    all_runs: Sequence[Runs], rebuild: Rebuild, count: int, say: Callable[[str], None]
) -> None:
    """Does the jobs of every pairing that no other command holds, in so many processes."""
    stop = threading.Event()
    with contextlib.ExitStack() as stack:
        with signals.stop_on_signals(stop) as caught, _started(rebuild, count) as pipes:
            failed = _dispatch(_Orders(all_runs, stack), list(pipes), stop)
        if caught:
            raise signals.ending(None, caught, [])
        if failed:  # an error will now be raised here, with its traceback
            say("A process failed, so this one goes on alone.")
            all_runs[failed[0]].do(failed[1])
