"""Hogwild: threads that update one parameter vector, with no lock and no barrier.

Each worker spends nearly all its time in one compiled call, which releases the GIL. The calling
thread sleeps until a worker leaves it a copy of the parameters to score and save.
"""

import collections
import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dnc import _trees
from dnc._scoring.compiling import OncePerShape
from dnc._training.batches import Feed
from dnc._training.monitor import Monitor
from dnc._training.update import Carry, Update

_ALIGNMENT = 64
_MOST_COPIES_WAITING = 4
# XLA would split large operations over its thread pool, where they queue behind other workers.
_ONE_THREAD = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


class _Landed(NamedTuple):
    loss: float
    sequences: int
    staleness: int  # the updates by others that this one did not see
    time: float


def shared_vector(flat: np.ndarray, device: jax.Device) -> tuple[np.ndarray, Array | None]:
    """Returns a copy to update in place, and a JAX array over the same memory if JAX gives one."""
    raw = np.empty(flat.nbytes + _ALIGNMENT, np.uint8)
    first = -raw.ctypes.data % _ALIGNMENT
    shared = raw[first : first + flat.nbytes].view(np.float32)
    shared[:] = flat
    view = jax.device_put(shared, device)
    return shared, view if view.unsafe_buffer_pointer() == shared.ctypes.data else None


class Race:
    """Trains one run to its end. A checkpoint holds the optimizer state of one worker."""

    def __init__(self, update: Update, feed: Feed, monitor: Monitor, device: jax.Device) -> None:
        def one(flat: Array, carry: Carry, packed: Array) -> tuple[Array, Carry]:
            change, carry, loss = update(flat, carry, packed)
            return jnp.append(change, loss), carry  # one array to fetch, not two

        self.update, self.feed, self.monitor, self.device = update, feed, monitor, device
        self.compiled = OncePerShape(jax.jit(one, compiler_options=_ONE_THREAD))
        self.shared, self.view = shared_vector(_trees.ravel(monitor.run.params), device)
        self.first = self.latest = monitor.run.step
        self.optimizer = monitor.start.optimizer
        # Under the GIL, `next` on a count and `append` on a deque are atomic.
        self.claimed, self.finished = itertools.count(self.first), itertools.count(self.first + 1)
        self.landed: collections.deque[_Landed] = collections.deque()
        self.pauses: dict[int, Any] = {}
        self.halt, self.wake = threading.Event(), threading.Event()

    def _copy(self) -> Any:
        return _trees.unravel(self.shared.copy(), self.update.shapes), list(
            map(np.asarray, self.optimizer)
        )

    def _work(self, worker: int) -> None:
        monitor, shared, train = self.monitor, self.shared, self.monitor.run.train_config
        total = train.num_training_iterations
        stream = self.feed.stream(train.seed, worker, self.first)
        carry = self.update.start(monitor.start.optimizer, train.seed, worker, self.first, batch=0)
        carry = jax.device_put(carry, self.device)
        for number in itertools.count():
            if self.halt.is_set() or next(self.claimed) >= total:
                return
            packed, seen = stream(number, monitor.run.stage), self.latest
            flat = jax.device_put(shared.copy(), self.device) if self.view is None else self.view
            result, carry = self.compiled(flat, carry, packed)
            result = np.asarray(result)
            np.add(shared, result[:-1], out=shared)
            staleness = max(0, self.latest - seen)
            self.landed.append(_Landed(float(result[-1]), len(packed), staleness, monitor.clock()))
            self.latest = step = next(self.finished)
            self.optimizer = carry.optimizer
            if monitor.next_pause(step - 1) == step:
                self._leave_copy(step, needed=step == total or monitor.needs_every_report)

    def _leave_copy(self, step: int, needed: bool) -> None:
        """If scoring has fallen behind, a report goes without weights, or its worker waits."""
        lagging = len(self.pauses) >= _MOST_COPIES_WAITING
        self.pauses[step] = self._copy() if needed or not lagging else None
        self.wake.set()
        while needed and len(self.pauses) > _MOST_COPIES_WAITING and not self.halt.wait(0.01):
            pass

    def _pause(self, updates: int, weights: Any) -> None:
        landed = [self.landed.popleft() for _ in range(updates)]
        losses, staleness = [each.loss for each in landed], [each.staleness for each in landed]
        when = max((each.time for each in landed), default=None)
        self.monitor.pause(losses, sum(each.sequences for each in landed), weights, staleness, when)

    def _watch(self, workers: list[Future], show: Callable[[int], Any]) -> None:
        monitor, shown = self.monitor, self.first
        while monitor.running and not monitor.must_stop():
            for worker in filter(Future.done, workers):
                worker.result()
            latest = self.latest
            show(latest - shown)
            shown = latest
            if (step := monitor.next_pause(monitor.run.step)) in self.pauses:
                self._pause(step - monitor.run.step, self.pauses.pop(step))
            else:
                self.wake.wait(0.2)
                self.wake.clear()

    def run(self, threads: int, show: Callable[[int], Any]) -> None:
        """Runs so many workers. `show` is told how many updates have landed since its last call."""
        self.monitor.begin()
        if not self.monitor.running:
            return
        with ThreadPoolExecutor(threads, "dnc-worker") as pool:
            try:
                workers = [pool.submit(self._work, worker) for worker in range(threads)]
                self._watch(workers, show)
            finally:
                self.halt.set()
        for worker in workers:
            worker.result()
        if self.monitor.running:
            self._pause(len(self.landed), self._copy())
