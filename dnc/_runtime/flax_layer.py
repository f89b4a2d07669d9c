"""What the Flax layers share: the arguments of Flax's `RNN`, on top of `dnc.apply_with_state`."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dnc._models.base import ModelConfig, Params, State
from dnc._models.baselines import deltanet, transformer
from dnc._models.baselines.lstm import BaselineState
from dnc._models.controller import LSTMState
from dnc._models.memory import sdnc
from dnc._models.memory.dnc import DNCState
from dnc._models.memory.ntm import NTMState
from dnc._models.memory.sam import SparseState
from dnc._models.memory.sparse import SparseWeights
from dnc._runtime import arguments, encoding, flax_state, running
from dnc._runtime.guard import stock
from dnc._util import trees, walks
from dnc._util.checks import UserError

# A model's own methods, such as `initial_memory`, make states that no function of `dnc` has seen.
for _kind in (
    *(LSTMState, BaselineState, DNCState, NTMState, SparseState, SparseWeights),
    *(sdnc.Links, transformer.Cache, deltanet.DeltaState),
):
    flax_state.register_class(_kind)


def needs_key(config: ModelConfig, params: Params) -> bool:
    """Tells whether a model, or any part of it, draws random numbers when it is given a key."""
    if stock.is_stock(config):
        return bool(getattr(config, "bypass_dropout", 0))

    def outputs(params: Params) -> Array:
        inputs = jnp.zeros((1, 1, config.input_size))
        return running.apply(config, params, inputs, kernel="jax", key=jax.random.key(0))

    jaxpr = jax.make_jaxpr(outputs)(arguments.params(config, params)).jaxpr
    return any(each.primitive.name == "random_bits" for each in walks.equations(jaxpr))


def first_carry(config: ModelConfig, params: Params, input_shape: tuple[int, ...]) -> State:
    """Returns the initial state for one step's inputs, of shape [*batch, input]."""
    return trees.repeat(running.initial_state(config, params), *input_shape[:-1])


def run(
    config: ModelConfig,
    params: Params,
    inputs: ArrayLike,
    *,
    initial_carry: State | None,
    seq_lengths: ArrayLike | None,
    resets: ArrayLike | None,
    return_carry: bool,
    time_major: bool,
    reverse: bool,
    keep_order: bool,
    kernel: str,
    key: Array | None,
) -> Array | tuple[State, Array]:
    """Returns the outputs, after the carry if it is asked for, for any number of batch axes."""
    inputs = jnp.asarray(arguments.steps(config, inputs, seq_lengths, time_major))
    params = arguments.params(config, params)
    shape = encoding.steps_shape(config, inputs)
    has_channels = encoding.are_tokens(config, inputs) or inputs.shape[-1:] == (config.input_size,)
    if not (shape and has_channels):
        axes = "time, *batch" if time_major else "*batch, time"
        raise UserError(
            f"Inputs must have shape [{axes}, input_size={config.input_size}], "
            f"but have shape {list(inputs.shape)}."
        )
    if resets is not None:
        resets = arguments.resets(jnp.asarray(resets), shape)
    if time_major:
        inputs = jnp.moveaxis(inputs, 0, len(shape) - 1)
        resets = None if resets is None else jnp.moveaxis(resets, 0, -1)
    *batch, time = inputs.shape[: len(shape)]
    lengths = None
    if seq_lengths is not None:
        seq_lengths = arguments.array(seq_lengths)
        lengths = arguments.lengths(seq_lengths, (*batch,), time)
        arguments.check_range(seq_lengths, time)
    state = (
        None if initial_carry is None else arguments.state(config, params, initial_carry, *batch)
    )

    def join(leaf: Array) -> Array:
        return jnp.reshape(leaf, (math.prod(batch), *leaf.shape[len(batch) :]))

    def part(leaf: Array) -> Array:
        return leaf.reshape((*batch, *leaf.shape[1:]))

    inputs, state, lengths, resets = jax.tree.map(join, (inputs, state, lengths, resets))
    if reverse:
        inputs, resets = jax.tree.map(lambda each: encoding.flip(each, lengths), (inputs, resets))
    given = arguments.given(config, inputs, state, lengths, resets, key)
    state, outputs = running.run(config, params, given, kernel, keep_state=return_carry)
    outputs = part(encoding.flip(outputs, lengths) if reverse and keep_order else outputs)
    outputs = jnp.moveaxis(outputs, -2, 0) if time_major else outputs
    return (jax.tree.map(part, flax_state.savable(state)), outputs) if return_carry else outputs
