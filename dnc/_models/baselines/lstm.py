"""The LSTM baseline."""

import dataclasses
from typing import ClassVar

import jax
from jax import Array
from jaxtyping import Float

from dnc._models import controller, network
from dnc._models.base import Params, State


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class BaselineState:
    """What the LSTM carries from step to step."""

    controller: State


@dataclasses.dataclass(frozen=True, kw_only=True)
class LSTMConfig(controller.ControllerConfig):
    """The baseline: the memory models' LSTM controller, with no memory."""

    name: ClassVar[str] = "lstm"
    controller: ClassVar[str] = "lstm"

    def init(self, key: Array) -> Params:
        """Returns new parameters."""
        keys = jax.random.split(key)
        return {
            "controller": self.init_controller(keys[0], self.step_input_size),
            "output": self._init_output(keys[1], self.controller_size),
        } | network.init_encoding(self, key)

    def initial_state(self, params: Params) -> BaselineState:
        """Returns zeros."""
        return BaselineState(controller=self.initial_controller(params["controller"]))

    def step(
        self, params: Params, state: BaselineState, x: Float[Array, " inputs"], key: Array | None
    ) -> tuple[BaselineState, Float[Array, " outputs"], dict[str, Array]]:
        """Returns the next state, the output, and no gates."""
        control, hidden = self.step_controller(params["controller"], state.controller, x)
        return BaselineState(controller=control), self._last_layer(params, hidden), {}
