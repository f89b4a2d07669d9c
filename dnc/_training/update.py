"""One optimizer update, on parameters held as one flat vector."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from dnc import _trees
from dnc._models.base import Params
from dnc._scoring import footprint
from dnc._scoring.objective import Objective
from dnc._training.optimizers import Optimizer

AXIS = "batch"


class Carry(NamedTuple):
    """What a worker keeps between updates."""

    optimizer: list[Array]
    key: Array  # the data of a random key: the seed and the worker's number
    step: Array


def start(optimizer: Sequence[Any], seed: int, worker: int, step: int) -> Carry:
    """Returns a worker's carry, from a checkpoint's optimizer state."""
    key, count = np.array([seed, worker], np.uint32), np.array(step, np.uint32)
    return Carry(list(optimizer), key, count)  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True, eq=False)
class Update:
    """The update as a pure function, for a strategy to compile.

    Attributes:
        shapes: The parameters' pytree, with a shape for each leaf.
        rows: Gives the sequences in a batch, from its padded length. Later rows are padding.
        mean_rows: What the summed loss is divided by, so that every sequence counts alike.
        stride: Steps of the run for each update of one worker.
        mesh: Devices over which to shard each batch.
    """

    objective: Objective
    optimizer: Optimizer
    shapes: Params
    rows: Callable[[int], int]
    mean_rows: float
    stride: int = 1
    mesh: Mesh | None = None

    def _gradient(self, flat: Array, key: Array, packed: Array, rows: Array) -> tuple[Array, Array]:
        batch = self.objective.batch(_trees.unravel(flat, self.shapes), packed, training=True)

        def total(params: Params) -> Array:
            losses = self.objective.losses(self.objective.outputs(params, batch, key, rows), batch)
            return jnp.where(rows < self.rows(packed.shape[1]), losses, 0).sum()

        loss, gradients = jax.value_and_grad(total)(_trees.unravel(flat, self.shapes))
        means = loss / self.mean_rows, _trees.ravel(gradients) / self.mean_rows
        return jax.lax.psum(means, AXIS) if self.mesh else means

    def footprint_of(self, rows: int, time: int) -> footprint.Footprint:
        """Returns about how much memory an update on a batch of this shape takes, on one device."""
        flat = jax.eval_shape(_trees.ravel, self.shapes)
        packed = jax.ShapeDtypeStruct((rows, time, self.objective.packing.channels), np.float32)
        whole = dataclasses.replace(self, mesh=None) if self.mesh else self
        return footprint.of(whole._traced_once, flat, start(self.optimizer.shapes, 0, 0, 0), packed)

    @functools.cached_property
    def _traced_once(self) -> Any:
        """The estimate and the strategy then share one trace."""
        return jax.jit(self._update, inline=True)

    def __call__(self, flat: Array, carry: Carry, packed: Array) -> tuple[Array, Carry, Array]:
        """Returns the change to the parameters, the next carry, and the mean loss.

        If anything is not finite, the loss is NaN, and neither parameters nor optimizer move.
        """
        return self._traced_once(flat, carry, packed)

    def _update(self, flat: Array, carry: Carry, packed: Array) -> tuple[Array, Carry, Array]:
        gradient_of = self._gradient
        if self.mesh:
            whole, shard = PartitionSpec(), PartitionSpec(AXIS)
            specs = {"in_specs": (whole, whole, shard, shard), "out_specs": whole}
            gradient_of = jax.shard_map(gradient_of, mesh=self.mesh, check_vma=False, **specs)  # type: ignore[call-overload]
        key = jax.random.wrap_key_data(carry.key, impl="threefry2x32")
        key = jax.random.fold_in(key, carry.step)
        loss, gradient = gradient_of(flat, key, packed, jnp.arange(len(packed)))
        with jax.numpy_dtype_promotion("standard"):  # optax mixes its step count with floats
            change, state = self.optimizer.update(gradient, carry.optimizer, flat, loss, carry.step)
        good = jnp.isfinite(loss + jnp.sum(gradient**2) + jnp.sum(flat + change))
        state = optax.tree.where(good, state, carry.optimizer)
        carry = Carry(state, carry.key, carry.step + self.stride)
        return jnp.where(good, change, 0), carry, jnp.where(good, loss, jnp.nan)
