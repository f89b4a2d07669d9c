"""One optimizer update, on parameters held as one flat vector."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from dnc._models.base import Params, State
from dnc._objective.objective import Objective
from dnc._objective.packing import PADDING
from dnc._runtime import shapes
from dnc._training.optimizers.optimizers import Optimizer
from dnc._util import trees

AXIS = "batch"
_NOISE_STREAM = np.uint32(2**32 - 1)  # dropout folds the numbers of rows into the same key
# A cooldown starts at this share of the rate. At all of it, one bad batch can undo a solution.
_COOLDOWN_RATE = 0.3


class Chunk(NamedTuple):
    """Where a worker is in a batch that is cut into chunks.

    Attributes:
        state: The model's, after the last chunk.
        is_first: Whether there is no such state: in a new batch, or after a failure.
    """

    number: Array
    state: State
    is_first: Array


class Carry(NamedTuple):
    """What a worker keeps between updates.

    Attributes:
        rate: The optimizer's. As a constant, it would need a program for each rate of a sweep.
        cooldown_end: `Run.cooldown_end`, which the strategy keeps current if runs may cool down.
    """

    optimizer: list[Array]
    key: Array  # the data of a random key: the seed and the worker's number
    step: Array
    rate: Array
    chunk: Chunk | None = None
    cooldown_end: Array | None = None


class Gradient(NamedTuple):
    """A batch's mean loss with its gradient, and the model's state after a chunk."""

    loss: Array
    flat: Array
    state: State


@dataclasses.dataclass(frozen=True, eq=False)
class Update:
    """The update as a pure function, for a strategy to compile.

    Only its first half, `gradient`, depends on a batch's shape. So `apply` need not be compiled for
    each one, which with SOAP would take most of the time.

    Attributes:
        shapes: The parameters' pytree, with a shape for each leaf.
        rows: Gives the sequences in a batch, from its padded length. Later rows are padding.
        mean_rows: What the summed loss is divided by, so that every sequence counts alike.
        stride: How far the run's step advances for each update of one worker.
        mesh: The devices over which to shard each batch.
        chunks: The updates that each batch is cut into, or 0.
        weight_noise: The standard deviation of the noise at which the gradient is taken.
        cooldown: The updates over which a cooldown takes the rate to zero, or 0.
    """

    objective: Objective
    optimizer: Optimizer
    shapes: Params
    rows: Callable[[int], int]
    mean_rows: float
    stride: int = 1
    mesh: Mesh | None = None
    chunks: int = 0
    weight_noise: float = 0.0
    cooldown: int = 0

    def start(
        self,
        optimizer: Sequence[Any],
        seed: int,
        worker: int,
        step: int,
        batch: int,
        carried: Sequence[np.ndarray] = (),
    ) -> Carry:
        """Returns a worker's carry, with a checkpoint's optimizer state.

        `batch` is the number of the worker's first batch.
        `carried` has the leaves of the checkpoint's `Chunk`. It is ignored if a size has changed.
        """
        key, count = np.array([seed, worker], np.uint32), np.array(step, np.uint32)
        chunk = self._first_chunk(batch, self.padded_rows(self.mean_rows), np.zeros)
        rate = np.array(self.optimizer.rate, np.float32)
        leaves, structure = jax.tree.flatten(chunk)
        fits = [leaf.shape for leaf in leaves] == [leaf.shape for leaf in carried]
        if chunk and fits and carried[0] == chunk.number:
            chunk = jax.tree.unflatten(structure, carried)
        return Carry(list(optimizer), key, count, rate, chunk)  # type: ignore[arg-type]

    def padded_rows(self, rows: float) -> int:
        """Returns the rows of a batch once it is padded to divide evenly among the devices."""
        shards = self.mesh.size if self.mesh else 1
        return math.ceil(rows / shards) * shards

    def argument_shapes(self, rows: int, time: int) -> tuple[Any, Carry, Any]:
        """Returns the shapes and types of a call's arguments, for compiling ahead of time."""
        rows = self.padded_rows(rows)
        key, step = np.zeros(2, np.uint32), np.zeros((), np.uint32)
        chunk = self._first_chunk(0, rows, jax.ShapeDtypeStruct)
        rate, end = np.zeros((), np.float32), step if self.cooldown else None
        carry = Carry(list(self.optimizer.shapes), key, step, rate, chunk, end)  # type: ignore[arg-type]
        packed = jax.ShapeDtypeStruct((rows, time, self.objective.packing.channels), np.float32)
        return jax.eval_shape(trees.ravel, self.shapes), carry, packed

    def _first_chunk(self, batch: int, rows: int, make: Callable[..., Any]) -> Chunk | None:
        if not self.chunks:
            return None
        one = shapes.of_state(self.objective.carried_config)
        state = jax.tree.map(lambda leaf: make((rows, *leaf.shape), leaf.dtype), one)
        return Chunk(np.array(batch % self.chunks, np.int32), state, np.array(True))  # type: ignore[arg-type]

    def _gradient(
        self, flat: Array, key: Array, is_first: Any, state: State, packed: Array, rows: Array
    ) -> tuple[tuple[Array, Array], State]:
        """Returns the mean loss with its gradient, and the state after a chunk."""
        if self.chunks:
            is_live = packed[..., -1] != PADDING
            lengths = is_live.sum(1, dtype=jnp.int32)
            packed = packed.at[..., -1].set(jnp.where(is_live, packed[..., -1], 0))
        batch = self.objective.batch(trees.unravel(flat, self.shapes), packed, training=True)

        def total(params: Params) -> tuple[Array, State]:
            objective, after = self.objective, None
            if self.chunks:
                after, outputs, history = objective.continued(
                    params, batch, lengths, state, is_first, key, rows
                )
                losses = objective.losses(outputs, batch, history)
            elif objective.skips_steps:
                losses, _ = objective.at_targets(params, batch, key, rows)
            else:
                outputs, history = objective.outputs(params, batch, key, rows)
                losses = objective.losses(outputs, batch, history)
            return jnp.where(rows < self.rows(packed.shape[1]), losses, 0).sum(), after

        params = trees.unravel(flat, self.shapes)
        (loss, after), gradients = jax.value_and_grad(total, has_aux=True)(params)
        means = loss / self.mean_rows, trees.ravel(gradients) / self.mean_rows
        return jax.lax.psum(means, AXIS) if self.mesh else means, after

    def __call__(self, flat: Array, carry: Carry, packed: Array) -> tuple[Array, Carry, Array]:
        """Returns the change to the parameters, the next carry, and the mean loss."""
        return self.apply(flat, carry, self.gradient(flat, carry, packed))

    def gradient(self, flat: Array, carry: Carry, packed: Array) -> Gradient:
        """Returns the gradient on a batch."""
        gradient_of = self._gradient
        if self.mesh:
            whole, shard = PartitionSpec(), PartitionSpec(AXIS)
            specs = {"in_specs": (whole,) * 3 + (shard,) * 3, "out_specs": (whole, shard)}
            gradient_of = jax.shard_map(gradient_of, mesh=self.mesh, check_vma=False, **specs)  # type: ignore[call-overload]
        key = jax.random.wrap_key_data(carry.key, impl="threefry2x32")
        key = jax.random.fold_in(key, carry.step)
        _, before, is_first = carry.chunk or (None, None, None)
        rows, noisy = jnp.arange(len(packed)), flat
        if self.weight_noise:
            noise = jax.random.normal(
                jax.random.fold_in(key, _NOISE_STREAM), flat.shape, flat.dtype
            )
            noisy = flat + self.weight_noise * noise
        (loss, gradient), after = gradient_of(noisy, key, is_first, before, packed, rows)
        return Gradient(loss, gradient, after)

    def apply(self, flat: Array, carry: Carry, found: Gradient) -> tuple[Array, Carry, Array]:
        """Returns the change to the parameters, the next carry, and the mean loss.

        If anything is not finite, the loss is NaN, and neither parameters nor optimizer move.
        """
        loss, gradient, after = found
        with jax.numpy_dtype_promotion("standard"):  # optax mixes its step count with floats
            change, state = self.optimizer.update(
                gradient, carry.optimizer, flat, loss, carry.step, carry.rate
            )
        if carry.cooldown_end is not None:
            left = jnp.maximum(carry.cooldown_end, carry.step) - carry.step
            share = _COOLDOWN_RATE * jnp.minimum(1, left.astype(jnp.float32) / self.cooldown)
            change *= jnp.where(carry.cooldown_end > 0, share, 1)
        good = jnp.isfinite(loss + jnp.sum(gradient**2) + jnp.sum(flat + change))
        state = optax.tree.where(good, state, carry.optimizer)
        chunk = None
        if carry.chunk:
            number, before = (carry.chunk.number + 1) % self.chunks, carry.chunk.state
            chunk = Chunk(number, optax.tree.where(good, after, before), (number == 0) | ~good)
        carry = carry._replace(optimizer=state, step=carry.step + self.stride, chunk=chunk)
        return jnp.where(good, change, 0), carry, jnp.where(good, loss, jnp.nan)
