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

from dnc._training.batches import Feed, Stream
from dnc._training.monitor import Monitor
from dnc._training.placement import Placement
from dnc._training.update import AXIS, Carry, Update
from dnc._util import trees
from dnc._util.compiling import OncePerShape

# Updates in one dispatch to an accelerator. On a CPU, a dispatch costs too little to share.
_UPDATES_A_DISPATCH = 10
_DISPATCH_BYTES = 256 * 2**20

State = tuple[Array, Carry]


class _Stretch(NamedTuple):
    """One seed's part in a dispatch."""

    step: int
    updates: int
    stage: int


class _Sent(NamedTuple):
    """One seed's updates in a dispatch, whose losses have not been fetched yet."""

    losses: Array
    updates: int
    sequences: int


def many_updates(one: Update, state: State, active: Array, packed: Array) -> tuple[State, Array]:
    """Returns the state after the active updates, and their losses.

    The state has seeds as its first axis. `active` and `packed` start with [seeds, updates].
    """

    def advance(old: State, inputs: tuple[Array, Array]) -> tuple[State, Array]:
        change, carry, loss = one(*old, inputs[1])
        return optax.tree.where(inputs[0], (old[0] + change, carry), old), loss

    def for_seed(state: State, active: Array, packed: Array) -> tuple[State, Array]:
        return jax.lax.scan(advance, state, (active, packed))

    if len(active) > 1:
        return jax.vmap(for_seed)(state, active, packed)
    alone = for_seed(*jax.tree.map(lambda x: x[0], (state, active, packed)))
    return jax.tree.map(lambda x: x[None], alone)


class Lockstep:
    """Trains runs in one compiled program. The host waits for it only at a pause."""

    def __init__(self, update: Update, feed: Feed, placement: Placement, seeds: int) -> None:
        self.update, self.mesh, self.feed, self.placement = update, update.mesh, feed, placement
        self.seeds_a_dispatch = seeds if placement.vmapped else 1
        fits = _DISPATCH_BYTES // (feed.batch_bytes * self.seeds_a_dispatch)
        # Batches of several lengths go one by one, or each would be padded to the longest.
        may_group = placement.vmapped and len(feed.edges) == 1
        self.updates_a_dispatch = max(1, min(_UPDATES_A_DISPATCH, fits)) if may_group else 1
        replicated = NamedSharding(self.mesh, PartitionSpec()) if self.mesh else None
        step = functools.partial(many_updates, update)
        self._jitted = jax.jit(step, donate_argnums=0, out_shardings=replicated)
        self.compiled = OncePerShape(self._jitted)
        # On one CPU device, the call takes NumPy's batches faster than `device_put` does.
        self._puts_batches = bool(self.mesh) or placement.accelerated

    def _sharding(self, *axes: str | None) -> jax.sharding.Sharding:
        if not self.mesh:
            return jax.sharding.SingleDeviceSharding(self.placement.local)
        return NamedSharding(self.mesh, PartitionSpec(*axes))

    def _put(self, array: np.ndarray, *axes: str | None) -> Array:
        if not self.mesh:
            return jax.device_put(array, self.placement.local)
        return jax.make_array_from_callback(array.shape, self._sharding(*axes), array.__getitem__)

    def trace(self, rows: int, time: int) -> jax.stages.Traced:
        """Returns the program that a dispatch runs on batches of this shape."""
        flat, carry, batch = self.update.argument_shapes(rows, time)
        seeds, updates = self.seeds_a_dispatch, self.updates_a_dispatch
        state = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((seeds, *x.shape), x.dtype, sharding=self._sharding()),
            (flat, carry),
        )
        active = jax.ShapeDtypeStruct((seeds, updates), bool)
        packed = jax.ShapeDtypeStruct((seeds, updates, *batch.shape), batch.dtype)
        if self._puts_batches:
            active = active.update(sharding=self._sharding())
            packed = packed.update(sharding=self._sharding(None, None, AXIS))
        return self._jitted.trace(state, active, packed)

    def _inputs(self, streams: list[Stream], stretches: Sequence[_Stretch], most: int) -> Any:
        drawn = {
            (seed, i): streams[seed](stretch.step + i, stretch.stage)
            for seed, stretch in enumerate(stretches)
            for i in range(stretch.updates)
        }
        rows, time, channels = max(batch.shape for batch in drawn.values())
        # Rows added to divide the batch count for nothing.
        rows = self.update.padded_rows(rows)
        active = np.zeros((len(streams), most), bool)
        packed = np.zeros((*active.shape, rows, time, channels), np.float32)
        for place, batch in drawn.items():
            active[place], packed[place][: len(batch), : batch.shape[1]] = True, batch
        # A seed that has ended counts on with empty batches, and its state is not read again. Held
        # still where the optimizer has costly work to do, it would have that done at every update.
        has_ended = ~active.any(1)
        active[has_ended] = active.any(0)
        if not self._puts_batches:
            return active, packed
        return self._put(active), self._put(packed, None, None, AXIS)

    def _together(self, monitors: Sequence[Monitor], show: Callable[[int], Any]) -> None:
        accelerated, alone = self.placement.accelerated, jax.process_count() == 1
        most = self.updates_a_dispatch
        steps, streams, starts = [], [], []
        for monitor in monitors:
            monitor.begin()
            run, seed = monitor.run, monitor.run.train_config.seed
            steps.append(run.step)
            streams.append(self.feed.stream(seed))
            carry = self.update.start(
                monitor.start.optimizer, seed, 0, run.step, run.step, monitor.start.chunk
            )
            starts.append((trees.ravel(run.params), carry))
        state = jax.tree.map(lambda *leaves: self._put(np.stack(leaves)), *starts)

        def upcoming() -> tuple[_Stretch, ...]:
            return tuple(
                _Stretch(step, min(most, each.next_pause(step) - step), each.run.stage)
                if each.running
                else _Stretch(step, 0, 0)
                for each, step in zip(monitors, steps, strict=True)
            )

        waiting: list[list[_Sent]] = [[] for _ in monitors]
        ready: dict[tuple[_Stretch, ...], Any] = {}
        while any(monitor.running for monitor in monitors):
            stretches = upcoming()
            active, packed = ready.get(stretches) or self._inputs(streams, stretches, most)
            state, losses = self.compiled(state, active, packed)
            *_, time, _ = packed.shape
            due = []
            for seed, (step, updates, _) in enumerate(stretches):
                if updates:
                    steps[seed] += updates
                    waiting[seed].append(_Sent(losses, updates, updates * self.feed.rows(time)))
                    show(updates)
                    # Hosts can agree to stop only at a pause that they all make.
                    stops = alone and monitors[seed].must_stop()
                    if stops or steps[seed] == monitors[seed].next_pause(step):
                        due.append(seed)
            if accelerated and any(stretch.updates for stretch in upcoming()):
                # These are made and sent while the device is busy.
                ready = {upcoming(): self._inputs(streams, upcoming(), most)}
            elif self.mesh:
                losses.block_until_ready()  # CPU collectives can deadlock when many are queued
            if due:
                flat, carry = jax.tree.map(np.array, state)
            for seed in due:
                fetched = [np.asarray(sent.losses)[seed, : sent.updates] for sent in waiting[seed]]
                sequences = sum(sent.sequences for sent in waiting[seed])
                weights = (
                    trees.unravel(flat[seed], self.update.shapes),
                    [x[seed] for x in carry.optimizer],
                    [x[seed] for x in jax.tree.leaves(carry.chunk)],
                )
                monitors[seed].pause(np.concatenate(fetched).tolist(), sequences, weights)
                waiting[seed].clear()

    def run(
        self, monitors: Sequence[Monitor], stop: threading.Event, show: Callable[[int], Any]
    ) -> None:
        """Trains the runs to their ends: together if they are vmapped, or else one to a thread.

        `show` is told of the updates in each dispatch.
        """
        if self.placement.vmapped or len(monitors) == 1:
            self._together(monitors, show)
            return

        def alone(monitor: Monitor) -> None:
            if not stop.is_set():
                self._together([monitor], show)

        with concurrent.futures.ThreadPoolExecutor(self.placement.threads, "dnc-seed") as pool:
            pending = {pool.submit(alone, monitor) for monitor in monitors}
            try:
                while pending:  # a timeout lets signals through on every platform
                    done, pending = concurrent.futures.wait(pending, 0.2)
                    for future in done:
                        future.result()
            except BaseException:
                stop.set()
                raise
