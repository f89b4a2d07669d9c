"""One interface to the built-in optimizers and to a user's optax transformation.

To the rest of the trainer, parameters are one vector, and a state is a list of plain arrays.
"""

import abc
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from dnc._models.base import Params
from dnc._recipes.train_config import BASE_RATES, TrainConfig
from dnc._runtime import scan
from dnc._runtime.shared_jit import SharedJit
from dnc._training.optimizers.soap import scale_by_soap
from dnc._util import trees
from dnc._util.checks import SettingError, UserError

_FINAL_RATE_FRACTION = 0.05
_ELEMENTWISE = ("rmsprop", "adam")
# Optax's states whose `count` is a schedule's position. It does not export them all.
_SCHEDULES = {
    "InjectHyperparamsState",
    "ScaleByScheduleState",
    "WeightDecaySchedule",
    "WrappedScheduleState",
}


class Optimizer(abc.ABC):
    """What an update needs of an optimizer.

    Attributes:
        description: Its name and rate, as the trainer prints them.
        rate: What to pass to `update`, if it takes a rate.
        shapes: The shape and type of each array of its state.
    """

    description: str
    rate: float = 1
    shapes: list[jax.ShapeDtypeStruct]

    @abc.abstractmethod
    def init(self, params: Params) -> list[np.ndarray]:
        """Returns the first state."""

    def resume(self, stored: list[np.ndarray], params: Params) -> list[np.ndarray]:
        """Returns a checkpoint's state, or a new one if it has none, as an exported model."""
        return stored or self.init(params)

    @abc.abstractmethod
    def update(
        self,
        gradient: Array,
        state: list[Array],
        flat: Array,
        loss: Array,
        step: Array,
        rate: Array,
    ) -> tuple[Array, list[Array]]:
        """Returns the change to the parameters, and the next state."""


def _direction(train: TrainConfig, params: Params) -> optax.GradientTransformation:
    """Returns the named optimizer with its weight decay but no rate, on a flat vector."""
    epsilon, decay = train.optimizer_epsilon, train.weight_decay
    if train.optimizer in _ELEMENTWISE:
        scale = optax.scale_by_adam(eps=epsilon)
        if train.optimizer == "rmsprop":
            scale = optax.scale_by_rms(0.99, epsilon, eps_in_sqrt=False, bias_correction=True)
        return optax.chain(scale, optax.add_decayed_weights(decay)) if decay else scale
    if train.optimizer == "muon":
        # A rate of -1 leaves Muon's bare direction. An RMS of 0.2 lets it share Adam's rates.
        scale = optax.contrib.muon(-1.0, eps=epsilon, consistent_rms=0.2)
    else:
        scale = scale_by_soap(eps=epsilon)
    matrices = jax.tree.map(lambda leaf: leaf.ndim == 2, params)
    on_tree = optax.chain(scale, optax.add_decayed_weights(decay, lambda _: matrices))

    def update(gradient: Array, state: Any, flat: Array) -> tuple[Array, Any]:
        gradients, values = (trees.unravel(each, params) for each in (gradient, flat))
        directions, state = on_tree.update(gradients, state, values)
        return trees.ravel(directions), state

    return optax.GradientTransformation(
        lambda flat: on_tree.init(trees.unravel(flat, params)), update
    )


class BuiltIn(Optimizer):
    """The optimizer that the settings describe. `racing` is the number of Hogwild's workers."""

    def __init__(self, train: TrainConfig, params: Params, racing: int) -> None:
        # Stale gradients need smaller steps.
        base = train.base_learning_rate or BASE_RATES[train.optimizer]
        self.rate = train.learning_rate or base / math.sqrt(racing)
        self.description = f"{train.optimizer} at {self.rate:.3g}"
        self._decay = optax.constant_schedule(1.0)
        if steps := train.decay_iterations:
            steps = round(steps * math.sqrt(racing)) if train.stretch_decay else steps
            self._decay = optax.cosine_decay_schedule(1.0, steps, _FINAL_RATE_FRACTION)
        self._warmup = train.warmup_iterations
        parts = [optax.clip_by_global_norm(train.max_grad_norm)] if train.max_grad_norm else []
        parts.append(_direction(train, params))
        self._chain = optax.chain(*parts)
        state = jax.eval_shape(self._chain.init, jax.eval_shape(trees.ravel, params))
        self._starts_at_zero = train.optimizer in _ELEMENTWISE
        self.shapes, self._structure = jax.tree.flatten(state)

    def init(self, params: Params) -> list[np.ndarray]:
        if self._starts_at_zero:  # this spares the default command a compilation
            return [np.zeros(leaf.shape, leaf.dtype) for leaf in self.shapes]
        state = SharedJit(self._chain.init)(trees.ravel(params))
        return list(map(np.asarray, jax.tree.leaves(state)))

    def update(
        self,
        gradient: Array,
        state: list[Array],
        flat: Array,
        loss: Array,
        step: Array,
        rate: Array,
    ) -> tuple[Array, list[Array]]:
        old = jax.tree.unflatten(self._structure, state)
        with scan.full_precision():
            direction, new = self._chain.update(gradient, old, flat)
        done = step.astype(jnp.float32)
        rate *= jnp.float32(self._decay(done))
        if self._warmup:
            rate *= jnp.minimum(1, (done + 1) / self._warmup)
        return -rate * direction, jax.tree.leaves(new)


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _to_storable(leaf: Any, like: jax.ShapeDtypeStruct) -> Array:
    """Returns a leaf in a type that NumPy can save, which a key and bfloat16 are not."""
    if _is_key(like):
        return jax.random.key_data(leaf)
    return jnp.asarray(leaf).astype(jnp.float32 if like.dtype == jnp.bfloat16 else like.dtype)


def _from_storable(leaf: Array, like: jax.ShapeDtypeStruct) -> Array:
    """Undoes `_to_storable`."""
    if _is_key(like):
        return jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(jnp.zeros((), like.dtype)))
    return leaf.astype(like.dtype)


class Own(Optimizer):
    """A user's optax transformation, which sees the parameters' pytree.

    Args:
        transformation: The optax transformation.
        params: The parameters' pytree, with a shape for each leaf.
        racing: The number of Hogwild's workers, or 1.
    """

    description = "your optimizer, with its own rate, clipping and decay"

    def __init__(self, transformation: Any, params: Params, racing: int) -> None:
        if not all(callable(getattr(transformation, name, None)) for name in ("init", "update")):
            raise UserError(
                "optimizer must be an optax transformation, such as optax.adam(1e-3), not "
                f"{transformation!r}. A name goes in TrainConfig(optimizer=...)."
            )
        self._optax, self._racing, self._takes_value = transformation, racing, True
        self._params = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, jnp.float32), params)
        self._init = jax.jit(lambda params: self._to_list(self._optax.init(params)))
        flat, number = jax.eval_shape(trees.ravel, self._params), np.float32(0)
        try:
            with jax.numpy_dtype_promotion("standard"):
                self._state = jax.eval_shape(self._optax.init, self._params)
                self.shapes = jax.eval_shape(self._init, self._params)
                arguments = flat, self.shapes, flat, number, number, number
                try:
                    jax.eval_shape(self.update, *arguments)
                except TypeError:  # no type or signature tells whether a chain takes `value`
                    self._takes_value = False
                    jax.eval_shape(self.update, *arguments)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(
                "The optimizer fails on this model, given the gradient, the parameters and the "
                f"loss as `value`: {type(error).__name__}: {error}"
            ) from error
        self.names = list(trees.named_leaves(self._state))

    def _to_list(self, state: optax.OptState) -> list[Array]:
        return jax.tree.leaves(jax.tree.map(_to_storable, state, self._state))

    def init(self, params: Params) -> list[np.ndarray]:
        params = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), params)
        return list(map(np.asarray, self._init(params)))

    def resume(self, stored: list[np.ndarray], params: Params) -> list[np.ndarray]:
        """`inject_hyperparams` keeps its arguments in the state. New ones replace the stored."""
        fresh = self.init(params)
        pairs = zip(self.names, fresh, stored or fresh, strict=True)
        return [new if "hyperparams" in name.split("/") else old for name, new, old in pairs]

    def update(
        self,
        gradient: Array,
        state: list[Array],
        flat: Array,
        loss: Array,
        step: Array,
        rate: Array,
    ) -> tuple[Array, list[Array]]:
        old = jax.tree.unflatten(jax.tree.structure(self._state), state)
        old = jax.tree.map(_from_storable, old, self._state)
        gradients, params = (trees.unravel(each, self._params) for each in (gradient, flat))
        extra = {"value": loss} if self._takes_value else {}
        with scan.full_precision():
            changes, new = self._optax.update(gradients, old, params, **extra)
        # As in `optax.apply_updates`, a change may be None, or need broadcasting.
        changes = jax.tree.map(_dense_change, params, changes)
        new = jax.tree.map(self._advance_schedule, new, old, is_leaf=_is_schedule)
        return trees.ravel(changes), self._to_list(new)

    def _advance_schedule(self, new: Any, old: Any) -> Any:
        """Advances a worker's schedule by the updates that the other workers make meanwhile."""
        if _is_schedule(new):
            return new._replace(count=old.count + (new.count - old.count) * self._racing)
        return new

    def refuse_for_hogwild(self) -> None:
        """Refuses an optimizer whose state holds the parameters, at first or after an update.

        It is tried on parameters that are filled with a marker, which is then sought in the state.
        """
        size, marker = jax.eval_shape(trees.ravel, self._params).size, np.float32(1.2345)
        marked, ones = (np.full(size, value, np.float32) for value in (marker, 1))
        first, other = (self.init(trees.unravel(flat, self._params)) for flat in (marked, ones))
        with jax.numpy_dtype_promotion("standard"):
            _, later = jax.jit(self.update)(ones, first, marked, marker / 2, np.uint32(0), 1.0)
        for name, one, two, kept in zip(self.names, first, other, later, strict=True):
            if not np.array_equal(one, two, equal_nan=True) or (np.asarray(kept) == marker).any():
                raise SettingError(
                    f"Hogwild cannot run this optimizer: its state ({name}) is made from the "
                    "parameters, and would miss the other workers' updates. Use @strategy=sync."
                )


def _dense_change(parameter: Array, change: Array | None) -> Array:
    return jnp.broadcast_to(0 if change is None else change, parameter.shape).astype(jnp.float32)


def _is_schedule(node: Any) -> bool:
    return type(node).__name__ in _SCHEDULES
