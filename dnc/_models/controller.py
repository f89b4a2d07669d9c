"""The controller: a stack of LSTM or feed-forward layers.

As in the DNC paper, every layer sees the input and the layer below, and every layer is output.
"""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from dnc import _checks, _trees
from dnc._models import layers
from dnc._models.base import ModelConfig, Params, State

# Layers, heads and shifts are Python loops, and compile time grows with them.
MOST_UNROLLED = 256
# Sonnet adds this on every step, so that a new LSTM starts out remembering.
_FORGET_BIAS = 1.0
# Folding in a small number gives one of the keys that `split` gives the other layers.
_EMBEDDING_STREAM, _BACKWARD_STREAM = 1000, 1001


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class LSTMState:
    """The state of one LSTM layer."""

    hidden: Float[Array, " hidden"]
    cell: Float[Array, " hidden"]


def lstm(layer: layers.Layer, state: LSTMState, bound: float | None, *inputs: Array) -> LSTMState:
    """Returns the next state of one LSTM layer.

    c_t = sigmoid(f + 1) c_{t-1} + sigmoid(i) tanh(g), and h_t = sigmoid(o) tanh(c_t)
    """
    i, g, f, o = jnp.split(layers.dense(layer, *inputs, state.hidden), 4)
    cell = jax.nn.sigmoid(f + _FORGET_BIAS) * state.cell + jax.nn.sigmoid(i) * jnp.tanh(g)
    hidden = jax.nn.sigmoid(o) * jnp.tanh(cell)
    return LSTMState(hidden=layers.clip(hidden, bound), cell=layers.clip(cell, bound))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ControllerConfig(ModelConfig):
    """A model with a controller. To use another, override the three methods named for it.

    Attributes:
        hidden_size: Units in each controller layer.
        num_layers: Controller layers.
        clip_value: Bound on the controller's state and on the output. 0, or None in Python: none.
        token_embedding_size: Width of a learned vector for each of input_size tokens. With it, the
            model takes integer tokens. By default, or with 0, there is none.
        backward_size: Units of an LSTM that reads each sequence from its end, and tells the
            controller what is still to come. By default, or with 0, there is none.
    """

    name: ClassVar[str]
    hidden_size: int = 64
    num_layers: int = 1
    clip_value: float | None = 20.0
    token_embedding_size: int | None = None
    backward_size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _checks.integers(self, "hidden_size")
        _checks.integers(self, "num_layers", most=MOST_UNROLLED)
        if self.clip_value is not None:
            _checks.number(self, "clip_value", zero=True)
        for name in "token_embedding_size", "backward_size":
            if getattr(self, name) is not None:
                _checks.integers(self, name, least=0)
                object.__setattr__(self, name, getattr(self, name) or None)

    @property
    def _recurrent(self) -> bool:
        return True

    @property
    def step_input_size(self) -> int:
        """The channels that `step` is given, after any embedding and backward LSTM."""
        return (self.token_embedding_size or self.input_size) + (self.backward_size or 0)

    @property
    def controller_size(self) -> int:
        """The units that the controller outputs."""
        return self.num_layers * self.hidden_size

    def init_controller(self, key: Array, inputs: int) -> Params:
        """Returns each layer's weights. Their rows are: inputs, the layer below, its own hidden."""
        hidden, recurrent = self.hidden_size, self._recurrent
        return [
            layers.init_dense(
                layer_key,
                inputs + hidden * (depth > 0) + hidden * recurrent,
                4 * hidden if recurrent else hidden,
                random_bias=recurrent,
            )
            for depth, layer_key in enumerate(jax.random.split(key, self.num_layers))
        ]

    def initial_controller(self, params: Params) -> State:
        """Returns zeros for each layer, from its weights. A feed-forward layer has no state."""
        zeros = jnp.zeros(self.hidden_size, _trees.float_type(params))
        state = LSTMState(hidden=zeros, cell=zeros) if self._recurrent else None
        return (state,) * self.num_layers

    def step_controller(
        self, params: Params, state: State, x: Float[Array, " inputs"]
    ) -> tuple[State, Float[Array, " units"]]:
        """Returns the controller's next state, and the hidden units of all layers."""
        states: list[LSTMState | None] = []
        hiddens: list[Array] = []
        for layer, previous in zip(params, state, strict=True):
            seen = (x, *hiddens[-1:])
            if previous is None:
                states.append(None)
                hiddens.append(layers.clip(jnp.tanh(layers.dense(layer, *seen)), self.clip_value))
            else:
                current = lstm(layer, previous, self.clip_value, *seen)
                states.append(current)
                hiddens.append(current.hidden)
        return tuple(states), jnp.concatenate(hiddens)


def init_encoding(config: ControllerConfig, key: Array) -> dict[str, Params]:
    """Returns the parameters of any embedding and backward LSTM, which `_encoding.py` applies."""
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
