"""Checks of the arrays that callers hand to a model, with errors that name the right shape."""

import contextlib
import weakref
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dnc._models.base import ModelConfig, Params, State
from dnc._runtime import devices, encoding, shapes
from dnc._runtime.scan import Sequences
from dnc._util import machine, trees
from dnc._util.checks import UserError

_accepted: weakref.WeakKeyDictionary[ModelConfig, Params] = weakref.WeakKeyDictionary()


def array(values: ArrayLike) -> Any:
    """Returns an array. A plain NumPy one stays so, since a compiled call takes that fastest."""
    if isinstance(values, Array) or (type(values) is np.ndarray):
        return values
    return jnp.asarray(values)


def params(config: ModelConfig, values: Params) -> Params:
    """Refuses parameters that are not a model's, and returns them in the model's containers."""
    # Finding the shapes takes long. Those remembered may be out of date, so they never refuse.
    with contextlib.suppress(KeyError, TypeError):  # not met yet, or it cannot be hashed
        if trees.same_shapes(values, _accepted[config]):
            return values
    expected = shapes.of_params(config)
    trees.check_shapes("parameters", values, expected)
    with contextlib.suppress(TypeError):
        _accepted[config] = expected
    return trees.arranged_like(values, expected)


def inputs(config: ModelConfig, parameters: Params, values: Array, *axes: str) -> Array:
    """Checks the parameters, and returns inputs of shape [*axes, input_size] in their type.

    Tokens have the shape [*axes], and stay integers.
    """
    params(config, parameters)
    if encoding.are_tokens(config, values):
        if values.ndim != len(axes):
            raise UserError(
                f"This model reads integers as tokens, which must have shape [{', '.join(axes)}], "
                f"but these have shape {list(values.shape)}. One-hot inputs must be floats."
            )
        return jnp.asarray(values)
    if values.ndim != len(axes) + 1 or values.shape[-1] != config.input_size:
        layout = ", ".join([*axes, f"input_size={config.input_size}"])
        message = f"Inputs must have shape [{layout}], but have shape {list(values.shape)}."
        if config.has_token_embedding:
            message += f" Tokens must be integers, not {values.dtype}."
        elif values.ndim == len(axes) and jnp.issubdtype(values.dtype, jnp.integer):
            message += " Only a model that itself has a token_embedding_size takes integer tokens."
        raise UserError(message)
    return jnp.asarray(values).astype(trees.float_type(parameters))


def steps(
    config: ModelConfig, values: ArrayLike, lengths: Any = None, time_major: bool = False
) -> Any:
    """Returns inputs as an array, having refused any live token that the model lacks.

    Under a transformation, that cannot be known.
    """
    inputs = array(values)
    if not encoding.are_tokens(config, inputs) or trees.is_traced((inputs, lengths)):
        return inputs
    tokens = np.moveaxis(np.asarray(inputs), 0, -1) if time_major else np.asarray(inputs)
    unknown = (tokens < 0) | (tokens >= config.input_size)
    if lengths is not None and tokens.ndim and np.shape(lengths) == tokens.shape[:-1]:
        unknown &= np.arange(tokens.shape[-1]) < np.asarray(lengths)[..., None]
    if unknown.any():
        raise UserError(
            f"There is no token {tokens[unknown][0]}: with input_size={config.input_size}, "
            f"tokens run from 0 to {config.input_size - 1}."
        )
    return inputs


def check_range(lengths: Array, time: Any) -> None:
    """Refuses a length past the steps. Under a transformation, that cannot be known."""
    if isinstance(lengths, jax.core.Tracer) or jax.export.is_symbolic_dim(time):
        return
    known = np.asarray(lengths)
    if (wrong := known[(known < 0) | (known > time)]).size:
        raise UserError(f"A length of {wrong[0]} is outside the {time} steps of the inputs.")


def lengths(values: Array, shape: tuple[int, ...], time: int) -> Array:
    """Returns lengths of the right shape, clamped to [0, time]."""
    if values.shape != shape or not jnp.issubdtype(values.dtype, jnp.integer):
        raise UserError(
            f"Lengths must be integers of shape {list(shape)}, "
            f"but are {values.dtype} of shape {list(values.shape)}."
        )
    return jnp.clip(values.astype(jnp.int32), 0, time)


def resets(values: Array, shape: tuple[int, ...]) -> Array:
    """Returns checked flags, one for each step of each sequence."""
    if values.shape != shape or values.dtype != bool:
        raise UserError(
            f"Resets must be booleans of shape {list(shape)}, one for each step of the inputs, "
            f"but are {values.dtype} of shape {list(values.shape)}."
        )
    return jnp.asarray(values)


def state(config: ModelConfig, parameters: Params, values: State, *batch: int) -> State:
    """Returns a state that is the model's, with these batch axes."""
    expected = jax.eval_shape(lambda: trees.repeat(config.initial_state(parameters), *batch))
    if trees.same_shapes(values, expected):
        return values
    if expected is None:
        raise UserError(
            f"{type(config).__name__} has no state; to give it one, write initial_state."
        )
    kind = "an array" if isinstance(values, Array) else f"a {type(values).__name__}"
    try:
        trees.check_shapes(f"state ({kind})", values, expected)
    except UserError as error:
        argument = f", batch_size={batch[0]}" if len(batch) == 1 else ""
        raise UserError(
            f"{error} It takes a {type(expected).__name__} like that of "
            f"dnc.initial_state(config, params{argument})."
        ) from None
    return trees.arranged_like(values, expected)


def refuse_overflow(state: State, resets: Any = None) -> None:
    """Refuses a state with a cache that has lost a step, unless the first of `resets` clears it.

    Under a transformation that cannot be known, and the outputs that needed the step are NaN.
    """
    for node in jax.tree.leaves(state, is_leaf=lambda node: hasattr(node, "refuse_overflow")):
        if hasattr(node, "refuse_overflow") and not trees.is_traced((node, resets)):
            node.refuse_overflow(True if resets is None else ~np.asarray(resets)[:, :1].any(1))


def require_room(config: ModelConfig, count: Any, what: str) -> None:
    """Refuses so many states of a sparse model, unless they fit in the CPU's memory.

    Its memory may be of any size, and its parameters give no sign of that.
    """
    if not config.has_sparse_memory or devices.default().platform != "cpu":
        return
    count = 1 if jax.export.is_symbolic_dim(count) else max(count, 1)
    subject = f"A memory of {config.slots_in_memory:,} slots"
    subject += f" for each of {count:,} {what}" if count > 1 else ""
    machine.require_memory(count * shapes.state_bytes(config), subject, "lower @memory_size")


def given(
    config: ModelConfig, inputs: ArrayLike, state: State, lengths: Any, resets: Any, key: Any
) -> Sequences:
    """Returns a caller's arguments as arrays, after the checks that need their values."""
    lengths, resets = (None if each is None else array(each) for each in (lengths, resets))
    checked = steps(config, inputs, lengths)
    shape = encoding.steps_shape(config, checked)
    if lengths is not None and len(shape) == lengths.ndim + 1:
        check_range(lengths, shape[-1])
    return Sequences(checked, state, lengths, resets, key)


def sequences(config: ModelConfig, parameters: Params, given: Sequences, *axes: str) -> Sequences:
    """Returns sequences whose shapes fit each other and the model. The last axis named is time."""
    checked = inputs(config, parameters, given.inputs, *axes)
    batch, time = checked.shape[: len(axes) - 1], checked.shape[len(axes) - 1]
    return given._replace(
        inputs=checked,
        state=None if given.state is None else state(config, parameters, given.state, *batch),
        lengths=None if given.lengths is None else lengths(given.lengths, batch, time),
        resets=None if given.resets is None else resets(given.resets, (*batch, time)),
    )
