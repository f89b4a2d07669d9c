"""What all of the package's models share: their sizes, and what comes before their first step."""

import dataclasses
from typing import ClassVar

import jax
from jax import Array

from dnc._models import layers
from dnc._models.base import ModelConfig, Params
from dnc._util import checks

# Layers, heads and shifts are Python loops, and compile time grows with them.
MOST_UNROLLED = 256
# Folding in a small number gives one of the keys that `split` gives the other layers.
_EMBEDDING_STREAM, _BACKWARD_STREAM = 1000, 1001


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkConfig(ModelConfig):
    """A model of layers, which may embed tokens, and may read each sequence from its end first.

    Attributes:
        hidden_size: Units in each layer: of the controller, or of a baseline.
        num_layers: Layers, each of which sees the input and the layer below.
        clip_value: Bound on the controller's state and on the output. 0, or None in Python: none.
        token_embedding_size: Width of a learned vector for each of input_size tokens. With it, the
            model takes integer tokens. 0: none.
        backward_size: Units of an LSTM that reads each sequence from its end, and tells the
            controller what is still to come. 0: none.
    """

    name: ClassVar[str]
    hidden_size: int = 64
    num_layers: int = 1
    clip_value: float | None = 20.0
    token_embedding_size: int = 0
    backward_size: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.integers(self, "hidden_size")
        checks.integers(self, "num_layers", most=MOST_UNROLLED)
        if self.clip_value is not None:
            checks.number(self, "clip_value", zero=True)
        checks.integers(self, "token_embedding_size", "backward_size", least=0)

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
