"""One optimizer update, on parameters held as one flat vector."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from dnc._models.base import Params
from dnc._scoring.objective import Objective
from dnc._storage.settings import BASE_RATES, TrainConfig

AXIS = "batch"
_FINAL_RATE_SHARE = 0.05


class Carry(NamedTuple):
    """What a worker keeps between updates."""

    optimizer: list[Array]
    key: Array  # the data of a random key: the seed and the worker's number
    step: Array


def start(optimizer: list[np.ndarray], seed: int, worker: int, step: int) -> Carry:
    """Returns a worker's carry, from a checkpoint's optimizer state."""
    return Carry(optimizer, np.array([seed, worker], np.uint32), np.array(step, np.uint32))  # type: ignore[arg-type]


def flatten(params: Params) -> np.ndarray:
    """Returns all parameters as one new float32 vector."""
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(params)], dtype=np.float32)


def unflatten(flat: np.ndarray | Array, like: Params) -> Params:
    """Returns a pytree of views of the vector. `ravel_pytree` would need arrays, and copy them."""
    leaves, start = [], 0
    for leaf in jax.tree.leaves(like):
        leaves.append(flat[start : start + leaf.size].reshape(leaf.shape))
        start += leaf.size
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


class Optimizer:
    """The optimizer that the settings describe, for so many racing workers."""

    def __init__(self, train: TrainConfig, size: int, racing: int) -> None:
        # Stale gradients need smaller steps.
        base = train.base_learning_rate or BASE_RATES[train.optimizer]
        rate, epsilon = train.learning_rate or base / math.sqrt(racing), train.optimizer_epsilon
        self.description = f"{train.optimizer} at {rate:.3g}"
        self._rate = optax.constant_schedule(rate)
        if train.decay_iterations:
            self._rate = optax.cosine_decay_schedule(
                rate, train.decay_iterations, _FINAL_RATE_SHARE
            )
        parts = [optax.clip_by_global_norm(train.max_grad_norm)] if train.max_grad_norm else []
        if train.optimizer == "adam":
            parts.append(optax.scale_by_adam(eps=epsilon))
        else:
            parts.append(optax.scale_by_rms(0.99, epsilon, eps_in_sqrt=False, bias_correction=True))
        if train.weight_decay:
            parts.append(optax.add_decayed_weights(train.weight_decay))
        self._chain = optax.chain(*parts)
        self._state = jax.eval_shape(self._chain.init, jax.ShapeDtypeStruct((size,), jnp.float32))

    def init(self) -> list[np.ndarray]:
        """Returns the leaves of the first state, which are all zero."""
        return [np.zeros(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(self._state)]

    def update(self, gradient: Array, carry: Carry, flat: Array) -> tuple[Array, list[Array]]:
        """Returns the change to the parameters, and the leaves of the next state."""
        state = jax.tree.unflatten(jax.tree.structure(self._state), carry.optimizer)
        direction, state = self._chain.update(gradient, state, flat)
        rate = jnp.float32(self._rate(carry.step.astype(jnp.float32)))
        return -rate * direction, jax.tree.leaves(state)


@dataclasses.dataclass(frozen=True, eq=False)
class Update:
    """The update as a pure function, for a strategy to compile.

    Attributes:
        shapes: The parameters' pytree, with a shape for each leaf.
        stride: Steps of the run for each update of one worker.
        mesh: Devices over which to shard each batch.
    """

    objective: Objective
    optimizer: Optimizer
    shapes: Params
    batch_size: int
    stride: int = 1
    mesh: Mesh | None = None

    def _gradient(self, flat: Array, key: Array, packed: Array, rows: Array) -> tuple[Array, Array]:
        differentiate = jax.value_and_grad(self.objective, has_aux=True)
        (loss, _), gradients = differentiate(unflatten(flat, self.shapes), packed, key, rows)
        gradient = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(gradients)])
        means = loss / self.batch_size, gradient / self.batch_size
        return jax.lax.psum(means, AXIS) if self.mesh else means

    def __call__(self, flat: Array, carry: Carry, packed: Array) -> tuple[Array, Carry, Array]:
        """Returns the change to the parameters, the next carry, and the mean loss.

        If anything is not finite, the loss is NaN, and neither parameters nor optimizer move.
        """
        gradient_of = self._gradient
        if self.mesh:
            whole, shard = PartitionSpec(), PartitionSpec(AXIS)
            specs = {"in_specs": (whole, whole, shard, shard), "out_specs": whole}
            gradient_of = jax.shard_map(gradient_of, mesh=self.mesh, check_vma=False, **specs)  # type: ignore[call-overload]
        key = jax.random.wrap_key_data(carry.key, impl="threefry2x32")
        key = jax.random.fold_in(key, carry.step)
        loss, gradient = gradient_of(flat, key, packed, jnp.arange(len(packed)))
        with jax.numpy_dtype_promotion("standard"):  # optax mixes its step count with floats
            change, state = self.optimizer.update(gradient, carry, flat)
        good = jnp.isfinite(loss + jnp.sum(gradient**2) + jnp.sum(flat + change))
        state = optax.tree.where(good, state, carry.optimizer)
        carry = Carry(state, carry.key, carry.step + self.stride)
        return jnp.where(good, change, 0), carry, jnp.where(good, loss, jnp.nan)
