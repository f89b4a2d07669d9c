"""One optimizer update, on parameters held as one flat vector."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from dnc._models import shapes
from dnc._models.base import Params
from dnc._training.config import TrainConfig
from dnc._training.losses import Objective

AXIS = "batch"
_FINAL_RATE_SHARE = 0.05


class Carry(NamedTuple):
    """What a worker keeps between updates."""

    optimizer: list[Array]
    clock: Array  # the seed, the worker's number, and the run's step


def start(optimizer: list[np.ndarray], seed: int, worker: int, step: int) -> Carry:
    """Returns a worker's carry, from a checkpoint's optimizer state."""
    return jax.tree.map(np.asarray, Carry(optimizer, np.array([seed, worker, step], np.uint32)))  # type: ignore[arg-type]


def flatten(params: Params) -> np.ndarray:
    """Returns all parameters as one new float32 vector."""
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(params)], dtype=np.float32)


class Update:
    """The update as a pure function, for a strategy to compile.

    Args:
        objective: The loss.
        train: The optimizer's settings.
        rate: The learning rate before any decay.
        stride: Steps of the run for each update of one worker.
        mesh: Devices over which to shard each batch.
    """

    def __init__(
        self, objective: Objective, train: TrainConfig, rate: float, stride: int, mesh: Mesh | None
    ) -> None:
        self._objective, self._batch_size = objective, train.batch_size
        self._stride, self._mesh = stride, mesh
        self._shapes, self._tree = jax.tree.flatten(shapes.of_params(objective.model.config))
        self.size = sum(math.prod(leaf.shape) for leaf in self._shapes)
        self._rate = (
            optax.cosine_decay_schedule(rate, train.decay_iterations, _FINAL_RATE_SHARE)
            if train.decay_iterations
            else optax.constant_schedule(rate)
        )
        eps = train.optimizer_epsilon
        self._optimizer = optax.chain(
            optax.clip_by_global_norm(train.max_grad_norm)
            if train.max_grad_norm
            else optax.identity(),
            optax.scale_by_adam(eps=eps)
            if train.optimizer == "adam"
            else optax.scale_by_rms(0.99, eps, eps_in_sqrt=False, bias_correction=True),
            optax.add_decayed_weights(train.weight_decay)
            if train.weight_decay
            else optax.identity(),
        )

    @functools.cached_property
    def _state(self) -> optax.OptState:
        return jax.eval_shape(self._optimizer.init, jax.ShapeDtypeStruct((self.size,), jnp.float32))

    def new_optimizer_state(self) -> list[np.ndarray]:
        """Returns the leaves of the optimizer's first state, which are all zero."""
        return [np.zeros(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(self._state)]

    def unflatten(self, flat: np.ndarray | Array) -> Params:
        """Returns the parameters' pytree, as views of the vector."""
        leaves, at = [], 0
        for leaf in self._shapes:
            leaves.append(flat[at : (at := at + math.prod(leaf.shape))].reshape(leaf.shape))
        return jax.tree.unflatten(self._tree, leaves)

    def _gradient(
        self, flat: Array, clock: Array, packed: Array, rows: Array
    ) -> tuple[Array, Array]:
        key = jax.random.fold_in(jax.random.wrap_key_data(clock[:2], impl="threefry2x32"), clock[2])
        differentiate = jax.value_and_grad(self._objective, has_aux=True)
        (loss, _), gradients = differentiate(self.unflatten(flat), packed, key, rows)
        gradient = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(gradients)])
        means = loss / self._batch_size, gradient / self._batch_size
        return jax.lax.psum(means, AXIS) if self._mesh else means

    def __call__(self, flat: Array, carry: Carry, packed: Array) -> tuple[Array, Carry, Array]:
        """Returns the change to the parameters, the next carry, and the mean loss.

        If anything is not finite, the loss is NaN, and neither parameters nor optimizer move.
        """
        gradient_of = self._gradient
        if self._mesh:
            whole, shard = PartitionSpec(), PartitionSpec(AXIS)
            gradient_of = jax.shard_map(
                gradient_of,
                mesh=self._mesh,
                in_specs=(whole, whole, shard, shard),
                out_specs=whole,
                check_vma=False,
            )
        loss, gradient = gradient_of(flat, carry.clock, packed, jnp.arange(len(packed)))
        state = jax.tree.unflatten(jax.tree.structure(self._state), carry.optimizer)
        with jax.numpy_dtype_promotion("standard"):  # optax mixes its step count with floats
            direction, state = self._optimizer.update(gradient, state, flat)
        change = -jnp.float32(self._rate(carry.clock[2].astype(jnp.float32))) * direction
        good = jnp.isfinite(loss + jnp.sum(gradient**2) + jnp.sum(flat + change))
        optimizer = [
            jnp.where(good, new, old)
            for new, old in zip(jax.tree.leaves(state), carry.optimizer, strict=True)
        ]
        clock = carry.clock + np.array([0, 0, self._stride], np.uint32)
        return jnp.where(good, change, 0), Carry(optimizer, clock), jnp.where(good, loss, jnp.nan)
