"""Checks of the arrays that callers hand to a model, with errors that name the right shape."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dnc import _trees
from dnc._checks import UserError
from dnc._models import shapes
from dnc._models.base import ModelConfig, Params, State


def _array(values: ArrayLike) -> Any:
    """Leaves a plain NumPy array as it is, since a compiled call takes that fastest."""
    return (
        values if type(values) is np.ndarray or isinstance(values, Array) else jnp.asarray(values)
    )


def params(config: ModelConfig, values: Params) -> None:
    """Refuses parameters that are not a model's."""
    _trees.check_shapes("parameters", values, shapes.of_params(config))


def inputs(config: ModelConfig, values: ArrayLike, *axes: str) -> Array:
    """Returns inputs of shape [*axes, input_size]."""
    array = _array(values)
    if array.ndim != len(axes) + 1 or array.shape[-1] != config.input_size:
        layout = ", ".join([*axes, f"input_size={config.input_size}"])
        raise UserError(f"Inputs must have shape [{layout}], but have shape {list(array.shape)}.")
    return array


def lengths(values: ArrayLike, shape: tuple[int, ...], time: int) -> Array:
    """Returns checked lengths. Under a JAX transformation they are clamped to [0, time]."""
    array = _array(values)
    if array.shape != shape or not jnp.issubdtype(array.dtype, jnp.integer):
        raise UserError(
            f"Lengths must be integers of shape {list(shape)}, "
            f"but are {array.dtype} of shape {list(array.shape)}."
        )
    if isinstance(array, jax.core.Tracer) or jax.export.is_symbolic_dim(time):
        return jnp.clip(array.astype(jnp.int32), 0, time)
    known = np.asarray(array)
    if (wrong := known[(known < 0) | (known > time)]).size:
        raise UserError(f"A length of {wrong[0]} is outside the {time} steps of the inputs.")
    return array.astype(jnp.int32)


def resets(values: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Returns checked flags, one for each step of each sequence."""
    array = _array(values)
    if array.shape != shape or array.dtype != bool:
        raise UserError(
            f"Resets must be booleans of shape {list(shape)}, one for each step of the inputs, "
            f"but are {array.dtype} of shape {list(array.shape)}."
        )
    return array


def state(config: ModelConfig, values: State, *batch: int) -> State:
    """Returns a state that is the model's, with these batch axes."""
    expected = shapes.of_state(config, *batch)
    if _trees.same_shapes(values, expected):
        return values
    noun = f"state (a {type(values).__name__})"
    try:
        _trees.check_shapes(noun, values, expected)
    except UserError as error:
        argument = f", batch_size={batch[0]}" if len(batch) == 1 else ""
        raise UserError(
            f"{error} It takes a {type(expected).__name__} like that of "
            f"dnc.initial_state(config, params{argument})."
        ) from None
    # The containers alone differ, such as a list for a tuple.
    leaves = _trees.named_leaves(values)
    ordered = [leaves[name] for name in _trees.named_leaves(expected)]
    return jax.tree.unflatten(jax.tree.structure(expected), ordered)
