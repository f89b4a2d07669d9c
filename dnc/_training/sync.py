"""Synchronous training: reproducible, sharded over devices and hosts, or vmapped over seeds."""

import concurrent.futures
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from dnc._models.base import Params
from dnc._runtime.shared_jit import Announce, SharedJit
from dnc._training.batches import Feed, Stream
from dnc._training.monitor import Monitor
from dnc._training.placement import Placement
from dnc._training.update import AXIS, Carry, Gradient, Update
from dnc._util import trees
from dnc.tasks.games.episodes import EnvironmentFailure

# Updates in one dispatch to an accelerator. On a CPU, a dispatch costs too little to share.
_UPDATES_A_DISPATCH = 10
_DISPATCH_BYTES = 256 * 2**20

State = tuple[Array, Carry]


class _Span(NamedTuple):
    """The updates that one seed makes in a dispatch, from a step and at a stage."""

    step: int
    updates: int
    stage: int


def _for_each_seed(function: Callable[..., Any], *arguments: Any) -> Any:
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.vmap(function)(*arguments)
    alone = function(*jax.tree.map(lambda x: x[0], arguments))
    return jax.tree.map(lambda x: x[None], alone)


def many_updates(one: Update, state: State, active: Array, packed: Array) -> tuple[State, Array]:
    """Returns the state after the active updates, and their losses.

    The state has seeds as its first axis. `active` and `packed` start with [seeds, updates].
    """

    def advance(old: State, inputs: tuple[Array, Array]) -> tuple[State, Array]:
        change, carry, loss = one(*old, inputs[1])
        return optax.tree.where(inputs[0], (old[0] + change, carry), old), loss

    def for_seed(state: State, active: Array, packed: Array) -> tuple[State, Array]:
        return jax.lax.scan(advance, state, (active, packed))

    return _for_each_seed(for_seed, state, active, packed)


def _gradients(one: Update, state: State, packed: Array) -> Gradient:
    """The first half of `many_updates`, where each seed makes just one."""
    return _for_each_seed(one.gradient, *state, packed[:, 0])


def _apply(one: Update, found: Gradient, carry: Carry, flat: Array) -> tuple[State, Array]:
    """The second half."""
    change, carry, loss = _for_each_seed(one.apply, flat, carry, found)
    return (flat + change, carry), loss[:, None]


class Lockstep:
    """Trains runs in one compiled program. The host waits for it only at a pause."""

    def __init__(
        self, update: Update, feed: Feed, placement: Placement, seeds: int, announce: Announce
    ) -> None:
        self.update, self.mesh, self.feed, self.placement = update, update.mesh, feed, placement
        self.seeds_a_dispatch = seeds if placement.vmapped else 1
        fits = _DISPATCH_BYTES // (feed.batch_bytes * self.seeds_a_dispatch)
        # Batches of several lengths go one by one, or each would be padded to the longest.
        # For those, a second dispatch costs less than compiling the optimizer for each length.
        self._in_halves = len(feed.shapes) != 1
        may_group = placement.vmapped and not self._in_halves
        self.updates_a_dispatch = max(1, min(_UPDATES_A_DISPATCH, fits)) if may_group else 1
        replicated = NamedSharding(self.mesh, PartitionSpec()) if self.mesh else None

        def compiled(function: Any, *announce: Announce, donated: Any = ()) -> SharedJit:
            step = functools.partial(function, update)
            return SharedJit(step, *announce, donate_argnums=donated, out_shardings=replicated)

        self._whole = compiled(many_updates, announce, donated=0)
        self._gradients = compiled(_gradients, announce)
        self._apply = compiled(_apply, donated=(1, 2))
        # On one CPU device, the call takes NumPy's batches faster than `device_put` does.
        self._puts_batches = bool(self.mesh) or placement.accelerated

    def _sharding(self, *axes: str | None) -> jax.sharding.Sharding:
        if not self.mesh:
            return jax.sharding.make_single_device_sharding(self.placement.local)
        return NamedSharding(self.mesh, PartitionSpec(*axes))

    def _put(self, array: np.ndarray, *axes: str | None) -> Array:
        if not self.mesh:
            return jax.device_put(array, self.placement.local)
        return jax.make_array_from_callback(array.shape, self._sharding(*axes), array.__getitem__)

    def trace(self, rows: int, time: int) -> list[jax.stages.Traced]:
        """Returns the programs that a dispatch runs on batches of this shape."""
        flat, carry, batch = self.update.argument_shapes(rows, time)
        seeds, updates = self.seeds_a_dispatch, self.updates_a_dispatch
        state = self._placed((flat, carry), seeds)
        active = jax.ShapeDtypeStruct((seeds, updates), bool)
        packed = jax.ShapeDtypeStruct((seeds, updates, *batch.shape), batch.dtype)
        if self._puts_batches:
            active = active.update(sharding=self._sharding())
            packed = packed.update(sharding=self._sharding(None, None, AXIS))
        if not self._in_halves:
            return [self._whole.trace(state, active, packed)]
        first = self._gradients.trace(state, packed)
        return [first, self._apply.trace(self._placed(first.out_info), *reversed(state))]

    def _placed(self, types: Any, *axes: int) -> Any:
        """Returns the types of arrays with these axes before their own, on every device."""
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((*axes, *x.shape), x.dtype, sharding=self._sharding()),
            types,
        )

    def _dispatch(self, state: State, active: Array, packed: Array) -> tuple[State, Array]:
        if not self._in_halves:
            return self._whole(state, active, packed)
        return self._apply(self._gradients(state, packed), *reversed(state))

    def _inputs(self, streams: list[Stream], spans: Sequence[_Span], state: State) -> Any:
        """Returns the last two arguments of `many_updates`."""

        def latest(seed: int) -> tuple[int, Params]:
            return spans[seed].step, trees.unravel(np.array(state[0])[seed], self.update.shapes)

        drawn = {
            (seed, i): streams[seed](span.step + i, span.stage, functools.partial(latest, seed))
            for seed, span in enumerate(spans)
            for i in range(span.updates)
        }
        rows, time, channels = max(batch.shape for batch in drawn.values())
        rows = self.update.padded_rows(rows)
        active = np.zeros((len(streams), self.updates_a_dispatch), bool)
        packed = np.zeros((*active.shape, rows, time, channels), np.float32)
        for index, batch in drawn.items():
            active[index], packed[index][: len(batch), : batch.shape[1]] = True, batch
        # A seed that has ended goes on with empty batches, and its state is not read again. If its
        # step stood still where SOAP renews its bases, every update would pay for that.
        has_ended = ~active.any(1)
        active[has_ended] = active.any(0)
        if not self._puts_batches:
            return active, packed
        return self._put(active), self._put(packed, None, None, AXIS)

    def _initial_state(self, monitor: Monitor) -> State:
        run, start, seed = monitor.run, monitor.start, monitor.run.train_config.seed
        carry = self.update.start(start.optimizer, seed, 0, run.step, run.step, start.chunk)
        return trees.ravel(run.params), carry

    def _with_cooldowns(self, state: State, monitors: Sequence[Monitor]) -> State:
        if not self.update.cooldown:
            return state
        ends = np.array([monitor.run.cooldown_end for monitor in monitors], np.uint32)
        return state[0], state[1]._replace(cooldown_end=self._put(ends))

    def _next_span(self, monitor: Monitor, step: int) -> _Span:
        updates = min(self.updates_a_dispatch, monitor.next_pause(step) - step)
        return _Span(step, updates if monitor.running else 0, monitor.run.stage)

    def _train(self, monitors: Sequence[Monitor], show: Callable[[int], Any]) -> None:
        """Trains the seeds that share each dispatch."""
        for monitor in monitors:
            monitor.begin()
        steps = [monitor.run.step for monitor in monitors]
        streams = [self.feed.stream(monitor.run.train_config.seed) for monitor in monitors]
        starts = map(self._initial_state, monitors)
        state = jax.tree.map(lambda *leaves: self._put(np.stack(leaves)), *starts)
        state = self._with_cooldowns(state, monitors)
        # For each seed, its dispatches since its last pause: their losses, updates and batch size.
        pending: list[list[tuple[Array, int, int]]] = [[] for _ in monitors]
        prefetched: dict[tuple[_Span, ...], Any] = {}
        one_host = jax.process_count() == 1
        while any(monitor.running for monitor in monitors):
            spans = tuple(map(self._next_span, monitors, steps))
            try:
                active, packed = prefetched.get(spans) or self._inputs(streams, spans, state)
            except EnvironmentFailure as error:
                for seed, monitor in enumerate(monitors):
                    if monitor.running:
                        monitor.fail(error)
                        self._pause(monitor, seed, jax.tree.map(np.array, state), pending[seed])
                return
            state, losses = self._dispatch(state, active, packed)
            due = []
            for seed, (step, updates, _) in enumerate(spans):
                if updates:
                    steps[seed] += updates
                    pending[seed].append((losses, updates, self.feed.rows(packed.shape[-2])))
                    show(updates)
                    # Several hosts can agree to stop only at a pause that they all make.
                    stops = one_host and monitors[seed].must_stop()
                    if stops or steps[seed] == monitors[seed].next_pause(step):
                        due.append(seed)
            spans = tuple(map(self._next_span, monitors, steps))
            if self.placement.accelerated and not self.feed.plays and any(s.updates for s in spans):
                prefetched = {spans: self._inputs(streams, spans, state)}  # while the device works
            elif self.mesh:
                losses.block_until_ready()  # CPU collectives can deadlock when many are queued
            on_host = jax.tree.map(np.array, state) if due else None
            for seed in due:
                self._pause(monitors[seed], seed, on_host, pending[seed])
                pending[seed].clear()
                state = self._with_cooldowns(state, monitors)

    def _pause(self, monitor: Monitor, seed: int, state: Any, dispatches: Sequence[Any]) -> None:
        flat, carry = jax.tree.map(lambda x: x[seed], state)
        losses = [x for each, n, _ in dispatches for x in np.asarray(each)[seed, :n].tolist()]
        sequences = sum(updates * rows for _, updates, rows in dispatches)
        params, chunk = trees.unravel(flat, self.update.shapes), jax.tree.leaves(carry.chunk)
        monitor.pause(losses, sequences, (params, carry.optimizer, chunk))

    def run(
        self, monitors: Sequence[Monitor], stop: threading.Event, show: Callable[[int], Any]
    ) -> None:
        """Trains the runs to their ends: together if they are vmapped, or else one to a thread.

        `show` is told of the updates in each dispatch.
        """
        if self.placement.vmapped or len(monitors) == 1:
            self._train(monitors, show)
            return

        def train_alone(monitor: Monitor) -> None:
            if not stop.is_set():
                self._train([monitor], show)

        with concurrent.futures.ThreadPoolExecutor(self.placement.threads, "dnc-seed") as pool:
            pending = {pool.submit(train_alone, monitor) for monitor in monitors}
            try:
                while pending:  # a timeout lets signals through on every platform
                    done, pending = concurrent.futures.wait(pending, 0.2)
                    for future in done:
                        future.result()
            except BaseException:
                stop.set()
                raise
