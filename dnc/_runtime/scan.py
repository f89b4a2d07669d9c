"""A model's step, scanned over time. This is the definition that the kernel is tested against."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dnc._runtime.fast_scan import loop
from dnc._runtime.guard import stock
from dnc._util import trees

if TYPE_CHECKING:
    from dnc._models.base import ModelConfig, Params, State


class Sequences(NamedTuple):
    """What a model runs on: one sequence, or a batch of them.

    Attributes:
        inputs: Of shape [time, input], after any batch axis.
        state: Where to go on from, if not from the initial state.
        lengths: The steps to run, if not all.
        resets: The steps before which the initial state is put back, if any.
        key: The one random key of them all, in training.
        rows: Each sequence's number in a larger batch that was cut up, as over devices.
    """

    inputs: Array
    state: Any = None
    lengths: Array | None = None
    resets: Array | None = None
    key: Array | None = None
    rows: Array | None = None

    def keys(self) -> Any:
        """Returns a key for each sequence of a batch, or None."""
        if self.key is None:
            return None
        if self.rows is None:
            return jax.random.split(self.key, self.inputs.shape[0])
        return jax.vmap(jax.random.fold_in, (None, 0))(self.key, self.rows)


def step_keys(key: Array | None, time: int) -> Array | None:
    """Returns a key for each step. Padding a sequence does not change them."""
    return None if key is None else jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(time))


def _live(time: int, lengths: Array) -> Array:
    steps = jnp.arange(time, dtype=jnp.int32)
    return jnp.broadcast_to(steps, (*lengths.shape, time)) < lengths[..., None]


def zero_padding(values: Array, lengths: Array | None) -> Array:
    """Returns values of shape [..., time, channels], with zeros past the lengths."""
    if lengths is None:
        return values
    return jnp.where(_live(values.shape[-2], lengths)[..., None], values, 0)


def full_precision() -> Any:
    """Returns a context in which products have full precision, unless the user chose another."""
    # A GPU's default is TensorFloat-32, whose 10-bit products would reorder near-equal usages.
    chosen = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    return jax.default_matmul_precision(chosen or "highest")


def step(
    config: ModelConfig, params: Params, state: State, x: Array, key: Array | None
) -> tuple[State, Array, dict[str, Array]]:
    """Returns what the model's own step returns, with products at full precision."""
    with full_precision():
        return config.step(params, state, x, key)


def _choose(flag: Array, chosen: State, otherwise: State) -> State:
    return jax.tree.map(functools.partial(jnp.where, flag), chosen, otherwise)


def _steps(sequence: Sequences, keep_state: bool) -> tuple[Any, ...]:
    """Returns what `_advance` takes on each step of one sequence."""
    time, length = sequence.inputs.shape[0], sequence.lengths
    # Only a state that is returned need be held still after the last live step.
    live = _live(time, length) if keep_state and length is not None else None
    xs = zero_padding(sequence.inputs, length)
    return xs, sequence.resets, live, step_keys(sequence.key, time)


def _advance(
    config: ModelConfig, initial: State, params: Params, old: State, inputs: tuple[Any, ...]
) -> tuple[State, Array]:
    x, reset, is_live, key = inputs
    start = old if reset is None else _choose(reset, initial, old)
    new, y, _ = step(config, params, start, x, key)
    return new if is_live is None else _choose(is_live, new, old), y


def unroll(
    config: ModelConfig, params: Params, sequence: Sequences, *, keep_state: bool
) -> tuple[State, Array]:
    """Returns the final state, if it is to be kept, and the outputs of one sequence."""
    params, sequence, initial = trees.vary_together(
        (params, sequence, config.initial_state(params))
    )
    # Recomputing a step in the backward pass is faster than storing what it made, and smaller.
    # Only values that are small and costly, named "keep", are stored.
    advance = jax.checkpoint(
        functools.partial(_advance, config, initial, params),
        prevent_cse=False,
        policy=jax.checkpoint_policies.save_only_these_names("keep"),
    )
    start = initial if sequence.state is None else sequence.state
    state, ys = jax.lax.scan(advance, start, _steps(sequence, keep_state))
    return state if keep_state else None, zero_padding(ys, sequence.lengths)


def unroll_batch(
    config: ModelConfig, params: Params, batch: Sequences, keys: Array | None, *, keep_state: bool
) -> tuple[State, Array]:
    """Returns what `unroll` does for each sequence of a batch, with its own key."""
    batch = batch._replace(key=keys, rows=None)
    size, time, _ = batch.inputs.shape
    # Arrays that are sharded by their types cannot be laid side by side as `loop` would.
    leaves = jax.tree.leaves((params, batch))
    if time == 0 or any(jax.typeof(leaf).sharding.mesh.explicit_axes for leaf in leaves):
        return jax.vmap(functools.partial(unroll, config, params, keep_state=keep_state))(batch)

    params, batch, initial = trees.vary_together((params, batch, config.initial_state(params)))
    start = trees.repeat(initial, size) if batch.state is None else batch.state
    steps = jax.vmap(functools.partial(_steps, keep_state=keep_state), out_axes=1)(batch)
    with full_precision():
        advance = functools.partial(_advance, config, initial)
        state, ys = loop.scan(advance, params, start, steps, is_smooth=stock.is_stock(config))
    return state if keep_state else None, zero_padding(ys.swapaxes(0, 1), batch.lengths)
