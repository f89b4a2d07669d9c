"""What all of the package's models share: their sizes, and what comes before their first step."""

import dataclasses
import math
from typing import ClassVar

import jax
from jax import Array
from jaxtyping import Float

from dnc._models import layers
from dnc._models.base import ModelConfig, Params
from dnc._util import checks

# Layers, heads and shifts are Python loops, and compile time grows with them.
MOST_UNROLLED = 256
# Folding in a small number gives one of the keys that `split` gives the other layers.
_EMBEDDING_STREAM, _BACKWARD_STREAM = 1000, 1001
STARTS = "ready", "plain"


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkConfig(ModelConfig):
    """A model of layers, which may embed tokens, and may read each sequence from its end first.

    Attributes:
        hidden_size: Units in each layer: of the controller, or of a baseline.
        num_layers: Layers, each of which sees the input and the layer below.
        clip_value: Bound on the controller's state and on the output. 0, or None in Python: none.
        token_embedding_size: Width of a learned vector for each of input_size tokens. With it, the
            model takes integer tokens. 0: none.
        tie_embedding: Score each token by its own embedding, in place of weights for each output.
            The outputs must be the same tokens as the inputs.
        backward_size: Units of an LSTM that reads each sequence from its end, and tells the
            controller what is still to come. 0: none.
    """

    name: ClassVar[str]
    hidden_size: int = 64
    num_layers: int = 1
    clip_value: float | None = 20.0
    token_embedding_size: int = 0
    tie_embedding: bool = False
    backward_size: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.integers(self, "hidden_size")
        checks.integers(self, "num_layers", most=MOST_UNROLLED)
        if self.clip_value is not None:
            checks.number(self, "clip_value", zero=True)
        checks.integers(self, "token_embedding_size", "backward_size", least=0)
        checks.switches(self, "tie_embedding")
        if self.tie_embedding and not self.token_embedding_size:
            raise checks.SettingError(
                "@tie_embedding needs an embedding; set @token_embedding_size, or turn it off."
            )

    @property
    def has_token_embedding(self) -> bool:
        return bool(self.token_embedding_size)

    @property
    def has_backward_lstm(self) -> bool:
        return bool(self.backward_size)

    @property
    def largest_output(self) -> float:
        return self.clip_value or super().largest_output

    @property
    def step_input_size(self) -> int:
        """The channels that `step` is given, after any embedding and backward LSTM."""
        return (self.token_embedding_size or self.input_size) + self.backward_size

    def _init_output(self, key: Array, inputs: int) -> layers.Layer:
        """Returns the last layer, which is as wide as the embedding if that is tied.

        The sizes are checked here, since a recipe makes a config before it knows the task's.
        """
        if self.tie_embedding and self.input_size != self.output_size:
            raise checks.SettingError(
                f"@tie_embedding needs an output for each token, but there are {self.input_size:,} "
                f"tokens and {self.output_size:,} outputs; turn it off."
            )
        width = self.token_embedding_size if self.tie_embedding else self.output_size
        return layers.init_dense(key, inputs, width)

    def _last_layer(self, params: Params, *parts: Array) -> Float[Array, " outputs"]:
        """Returns the output: a clipped linear map of the parts, and then any tied embedding."""
        y = layers.clip(layers.dense(params["output"], *parts), self.clip_value)
        return token_scores(self, params, y) if self.tie_embedding else y


def token_scores(
    config: NetworkConfig, params: Params, y: Float[Array, " width"]
) -> Float[Array, " tokens"]:
    """Returns E y / sqrt(d), clipped. The root keeps the first outputs' variance near 1."""
    return layers.clip(params["embedding"] @ (y / math.sqrt(len(y))), config.clip_value)


def untied(config: NetworkConfig) -> NetworkConfig:
    """Returns a tied model as far as `token_scores`. It takes the same parameters."""
    return dataclasses.replace(config, tie_embedding=False, output_size=config.token_embedding_size)


def init_encoding(config: NetworkConfig, key: Array) -> dict[str, Params]:
    """Returns the parameters of any embedding and backward LSTM, which the runtime applies."""
    params: dict[str, Params] = {}
    width = config.token_embedding_size or config.input_size
    if config.token_embedding_size:
        shape = config.input_size, width
        params["embedding"] = jax.random.normal(jax.random.fold_in(key, _EMBEDDING_STREAM), shape)
    if size := config.backward_size:
        keys = jax.random.split(jax.random.fold_in(key, _BACKWARD_STREAM))
        params["backward"] = {
            "controller": [layers.init_dense(keys[0], width + size, 4 * size, random_bias=True)],
            "output": layers.init_dense(keys[1], size, size),
        }
    return params
