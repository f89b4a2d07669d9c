"""The GRU baseline (Cho et al. 2014), in the form that Flax has."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from dnc._models import layers, network
from dnc._models.base import Params
from dnc._models.baselines.lstm import BaselineState
from dnc._util import trees


def gru(layer: Params, hidden: Float[Array, " hidden"], *inputs: Array) -> Float[Array, " hidden"]:
    """Returns the next state of one GRU layer.

    n = tanh(W x + b + r (U h + c)), and h_t = (1 - z) n + z h_{t-1}
    """
    input_r, input_z, input_n = jnp.split(layers.dense(layer["input"], *inputs), 3)
    hidden_r, hidden_z, hidden_n = jnp.split(layers.dense(layer["hidden"], hidden), 3)
    r, z = jax.nn.sigmoid(input_r + hidden_r), jax.nn.sigmoid(input_z + hidden_z)
    return (1 - z) * jnp.tanh(input_n + r * hidden_n) + z * hidden


@dataclasses.dataclass(frozen=True, kw_only=True)
class GRUConfig(network.NetworkConfig):
    """GRU layers, wired as the LSTM's: each sees the input and the layer below, and is output."""

    name: ClassVar[str] = "gru"

    def init(self, key: Array) -> Params:
        """Returns new parameters."""
        size, keys = self.hidden_size, iter(jax.random.split(key, 2 * self.num_layers + 1))
        stack = []
        for depth in range(self.num_layers):
            seen = self.step_input_size + (size if depth else 0)
            from_input = layers.init_dense(next(keys), seen, 3 * size)
            from_hidden = layers.init_dense(next(keys), size, 3 * size)
            stack.append({"input": from_input, "hidden": from_hidden})
        output = self._init_output(next(keys), self.num_layers * size)
        return {"controller": stack, "output": output} | network.init_encoding(self, key)

    def initial_state(self, params: Params) -> BaselineState:
        """Returns zeros for each layer."""
        zeros = jnp.zeros(self.hidden_size, trees.float_type(params))
        return BaselineState(controller=(zeros,) * self.num_layers)

    def step(
        self, params: Params, state: BaselineState, x: Float[Array, " inputs"], key: Array | None
    ) -> tuple[BaselineState, Float[Array, " outputs"], dict[str, Array]]:
        """Returns the next state, the output, and no gates."""
        hiddens: list[Array] = []
        for layer, previous in zip(params["controller"], state.controller, strict=True):
            hiddens.append(gru(layer, previous, x, *hiddens[-1:]))
        y = self._last_layer(params, *hiddens)
        return BaselineState(controller=tuple(hiddens)), y, {}
