"""Hogwild: threads that update one parameter vector, with no lock and no barrier.

A worker makes many updates, its turn, in one compiled call, which releases the GIL. The main thread
sleeps until a worker reaches a pause and queues a copy of the parameters, which it then scores and
saves while the workers go on.
"""

import functools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from dnc._kernel import library, race
from dnc._models.base import Params
from dnc._runtime import backends
from dnc._runtime.shared_jit import Announce, SharedJit
from dnc._training.batches import Feed
from dnc._training.monitor import Monitor, TrainState
from dnc._training.placement import Placement
from dnc._training.update import Carry, Update
from dnc._util import machine, trees
from dnc._util.stacks import Stacks
from dnc.tasks.games.episodes import EnvironmentFailure

Shapes = tuple[race.Shape, ...]
_MAX_QUEUED_PAUSES = 4
# The first turn with a new batch shape holds the lock on compiling, so turns must not be long.
_TURN_SECONDS = 0.25
# With JAX's asynchronous dispatch, which train.py turns off, turns and scoring queue for one pool.
_ASYNC_TURN_SECONDS = 0.01
# XLA would split large operations over its thread pool, where they queue behind other workers.
_ONE_THREAD = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
_DEBUGGING = "jax_debug_nans", "jax_debug_infs", "jax_disable_jit"


class Hogwild:
    """Trains one run with racing workers: in the kernel's loop if possible, or else in Python's."""

    def __init__(
        self, update: Update, feed: Feed, placement: Placement, kernel: str, announce: Announce
    ) -> None:
        self.update, self.feed, self.placement = update, feed, placement
        build, options = backends.request(kernel, "cpu").build, jax.config.values
        is_async = options["jax_cpu_enable_async_dispatch"]
        self.turn_seconds = _ASYNC_TURN_SECONDS if is_async else _TURN_SECONDS
        # Workers that queued for the pool would read the parameters late, and so would not race.
        would_queue = is_async and placement.threads > machine.usable_cores()
        is_debugged = any(options[name] for name in _DEBUGGING)
        in_python = would_queue or is_debugged
        self._build = build if isinstance(build, library.Library) and not in_python else None
        self._announce, self._lock = announce, threading.Lock()
        self._update = SharedJit(update, announce, compiler_options=_ONE_THREAD)
        self._loops: dict[Shapes, SharedJit] = {}
        self._expected = tuple((*shape, feed.packing.channels) for shape in feed.shapes)

    def _shapes_with(self, shape: race.Shape) -> Shapes:
        """The expected shapes share a loop. Any other gets its own."""
        return self._expected if shape in self._expected else (shape,)

    def _loop(self, build: library.Library, shapes: Shapes) -> SharedJit:
        with self._lock:
            if shapes not in self._loops:
                update = self.update
                size = sum(leaf.size for leaf in jax.tree.leaves(update.shapes))
                self._loops[shapes] = SharedJit(
                    functools.partial(
                        race.loop, build, update.gradient, update.apply, size, shapes
                    ),
                    lambda _: self._announce(*shapes),
                    compiler_options=_ONE_THREAD,
                )
            return self._loops[shapes]

    def run_turn(self, turn: race.Turn, batches: Stacks, stage: int, carry: Carry) -> Carry:
        """Returns the worker's carry after its turn."""
        turn.begin(batches, stage, shapes := self._shapes_with(batches[0].shape))
        if self._build:
            return race.run_compiled(turn, self._build, self._loop(self._build, shapes), carry)
        return race.run_in_python(turn, self._update, carry)

    def trace(self, rows: int, time: int) -> list[jax.stages.Traced]:
        """Returns the program that a worker runs on batches of this shape."""
        flat, carry, batch = self.update.argument_shapes(rows, time)
        device = jax.sharding.make_single_device_sharding(self.placement.local)
        carry = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=device), carry
        )
        if not self._build:
            return [self._update.trace(flat, carry, batch)]
        loop = self._loop(self._build, self._shapes_with(batch.shape))
        return [loop.trace(carry, np.zeros(2, np.uint32))]

    def run(
        self, monitors: Sequence[Monitor], stop: threading.Event, show: Callable[[int], Any]
    ) -> None:
        """Trains the one run to its end. `show` is told of the updates since its last call."""
        (monitor,) = monitors
        monitor.begin()
        if monitor.running:
            _Workers(self, monitor).run(show)


class _Workers:
    """The threads of one run. A checkpoint holds the optimizer state of one of them."""

    def __init__(self, strategy: Hogwild, monitor: Monitor) -> None:
        run = monitor.run
        self.strategy, self.update, self.monitor = strategy, strategy.update, monitor
        self.seed, self.total = run.train_config.seed, run.train_config.num_training_iterations
        self.first_step = run.step
        self.shared = race.SharedState(trees.ravel(run.params), run.step, monitor.intervals)
        self.optimizer: Sequence[Any] = monitor.start.optimizer
        self.pauses: dict[int, tuple[TrainState | None, float]] = {}  # by step, with their times
        self.halted, self.wake = threading.Event(), threading.Event()

    def _latest(self) -> tuple[int, Params]:
        shared = self.shared
        return shared.finished, trees.unravel(shared.parameters.copy(), self.update.shapes)

    def _copy_state(self) -> TrainState:
        _, params = self._latest()
        return params, list(map(np.asarray, self.optimizer)), []  # a resume draws new batches

    def _work(self, worker: int) -> None:
        monitor, shared = self.monitor, self.shared
        blocks = self.strategy.feed.blocks(self.seed, worker, self.first_step)
        carry = self.update.start(monitor.start.optimizer, self.seed, worker, self.first_step, 0)
        device = self.strategy.placement.local
        carry = jax.device_put(carry, device)
        turn, updates, turn_length = race.Turn(shared), 0, 1
        while not self.halted.is_set() and shared.claimed < self.total:
            if self.update.cooldown:
                end = np.uint32(monitor.run.cooldown_end)
                carry = carry._replace(cooldown_end=jax.device_put(end, device))
            stage = shared.stage
            try:
                batches = blocks(updates, stage, self._latest).part(0, turn_length)
            except EnvironmentFailure as error:
                return monitor.fail(error)
            start = time.perf_counter()
            carry = self.strategy.run_turn(turn, batches, stage, carry)
            if not turn.done:  # the log is full, or the curriculum has just changed stage
                self.halted.wait(0.001)
                continue
            speed = turn.done / (time.perf_counter() - start)
            turn_length = max(1, int(speed * self.strategy.turn_seconds))
            updates, self.optimizer = updates + turn.done, carry.optimizer
            if monitor.next_pause(turn.step - 1) == turn.step:
                self._queue_pause(turn.step, turn.step == self.total or monitor.needs_every_report)

    def _queue_pause(self, step: int, needed: bool) -> None:
        """If scoring lags, a pause gets no copy of the state. If one is `needed`, this waits."""
        lagging = len(self.pauses) >= _MAX_QUEUED_PAUSES
        state = self._copy_state() if needed or not lagging else None
        self.pauses[step] = state, self.monitor.clock()
        self.wake.set()
        while needed and len(self.pauses) > _MAX_QUEUED_PAUSES and not self.halted.wait(0.01):
            pass

    def _pause(self, step: int, state: TrainState | None, when: float | None = None) -> None:
        entries = self.shared.log_entries(self.monitor.run.step, step)
        losses, staleness = entries["loss"].tolist(), entries["staleness"].tolist()
        self.monitor.pause(losses, int(entries["sequences"].sum()), state, staleness, when)

    def _watch(self, workers: list[Future], show: Callable[[int], Any]) -> None:
        """The main thread's loop: it takes the queued pauses in order, until the run ends."""
        monitor, shared, shown = self.monitor, self.shared, self.first_step
        while monitor.running and not monitor.must_stop():
            shared.stage = monitor.run.stage
            shared.limit = min(self.total, monitor.run.step + shared.log.size)
            for worker in filter(Future.done, workers):
                worker.result()  # raises a worker's error
            latest = shared.finished
            show(latest - shown)
            shown = latest
            if (step := monitor.next_pause(monitor.run.step)) in self.pauses:
                self._pause(step, *self.pauses.pop(step))
            else:
                self.wake.wait(0.2)
                self.wake.clear()

    def run(self, show: Callable[[int], Any]) -> None:
        threads = self.strategy.placement.threads
        self.shared.stage = self.monitor.run.stage
        with ThreadPoolExecutor(threads, "dnc-worker") as pool:
            try:
                workers = [pool.submit(self._work, worker) for worker in range(threads)]
                self._watch(workers, show)
            finally:
                self.shared.limit = 0
                self.halted.set()
        for worker in workers:
            worker.result()
        if self.monitor.running:
            self._pause(self.shared.finished, self._copy_state())
