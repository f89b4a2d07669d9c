"""What happens to a model's inputs before its first step: the embedding, and the backward LSTM.

Both work on whole batches, so the model that follows them keeps the kernel.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from dnc._models import LSTMConfig
from dnc._models.base import ModelConfig, Params
from dnc._runtime import scan
from dnc._runtime.scan import Sequences
from dnc._util.checks import UserError


def are_tokens(config: ModelConfig, inputs: Any) -> bool:
    """Tells whether a model reads these inputs as tokens, which have no axis of channels."""
    return config.has_token_embedding and jnp.issubdtype(inputs.dtype, jnp.integer)


def for_model(config: ModelConfig, batch: Any) -> Any:
    """Returns a task's inputs as a model takes them: tokens are one-hot if it has no embedding."""
    if batch.ndim != 2 or config.has_token_embedding:
        return batch
    return jax.nn.one_hot(batch, config.input_size)


def steps_shape(config: ModelConfig, inputs: Any) -> tuple[int, ...]:
    """Returns the shape of inputs, without any axis of channels."""
    return inputs.shape if are_tokens(config, inputs) else inputs.shape[:-1]


def _part(config: ModelConfig, params: Params, name: str) -> Params:
    if name not in params:
        raise UserError(
            f"{type(config).__name__}.init gave no {name!r}; start from super().init(key)."
        )
    return params[name]


def embed(config: ModelConfig, params: Params, inputs: Array) -> Array:
    """Returns each token's vector. One-hot inputs give the same, and an unknown token gives NaN."""
    if not config.has_token_embedding:
        return inputs
    table = jnp.asarray(_part(config, params, "embedding"))
    if are_tokens(config, inputs):
        return table.at[inputs].get(mode="fill", wrap_negative_indices=False)
    return jnp.matmul(inputs, table, precision="highest")


def _without_padding(inputs: Array, lengths: Array | None) -> Array:
    return scan.zero_padding(jnp.atleast_3d(inputs), lengths).reshape(inputs.shape)


def flip(steps: Array, lengths: Array | None) -> Array:
    """Reverses the live steps of each sequence of a batch. Padding stays at the end."""
    if lengths is None:
        return jnp.flip(steps, 1)
    time = steps.shape[1]
    order = (lengths[:, None] - 1 - jnp.arange(time, dtype=jnp.int32)[None]) % time
    return jax.vmap(lambda sequence, indices: sequence[indices])(steps, order)


def refuse_streaming(config: Any) -> None:
    """Refuses to run a part of a sequence through a model that reads all of it first."""
    if config.has_backward_lstm:
        raise UserError(
            f"With backward_size={config.backward_size}, the model reads each sequence from its "
            "end, so it cannot take one step or go on from a state. Give it whole sequences."
        )


def encode(
    config: Any,
    params: Params,
    batch: Sequences,
    run: Callable[[ModelConfig, Params, Sequences], Array],
) -> Float[Array, "batch time channels"]:
    """Returns what a model's steps are given. `run` gives the outputs of the backward LSTM."""
    inputs = batch.inputs
    if (
        config.has_token_embedding
    ):  # padding may hold anything, and must not reach the table's gradient
        inputs = embed(config, params, _without_padding(inputs, batch.lengths))
    if not config.has_backward_lstm:
        return inputs
    if batch.state is not None:
        refuse_streaming(config)
    size, lengths = config.backward_size, batch.lengths
    lstm = LSTMConfig(input_size=inputs.shape[-1], hidden_size=size, output_size=size)
    # Read backwards, an episode starts at the step before the next one's first.
    resets = None if batch.resets is None else flip(jnp.roll(batch.resets, -1, 1), lengths)
    flipped = Sequences(flip(inputs, lengths), lengths=lengths, resets=resets)
    return jnp.concatenate(
        [inputs, flip(run(lstm, _part(config, params, "backward"), flipped), lengths)], -1
    )
