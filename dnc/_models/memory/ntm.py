"""The Neural Turing Machine (Graves, Wayne and Danihelka 2014)."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from dnc import addressing
from dnc._models import layers, network
from dnc._models.base import Params, State
from dnc._models.memory.base import MemoryConfig
from dnc._util import checks, trees

# A small constant learns faster than a learned or random memory (Collier and Beel 2018).
_INITIAL_MEMORY = 1e-6
# The biases of `tape_init`. Heads start blurred: a sharp one gets no gradient from other slots.
_TAPE_INTERPOLATION, _TAPE_SHARPNESS, _TAPE_STEP = -3.0, -2.0, 2.0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class NTMState:
    """What the NTM carries from step to step. `extra` is any pytree that a variant adds."""

    controller: State
    memory: Float[Array, "slots word"]
    write_weights: Float[Array, "writes slots"]
    read_weights: Float[Array, "reads slots"]
    read_words: Float[Array, "reads word"]
    extra: State = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class NTMConfig(MemoryConfig):
    """The Neural Turing Machine.

    Attributes:
        max_shift: Slots that a head can move in one step, in either direction.
        min_sharpness: The least exponent with which the NTM sharpens a head's weights. At 1, a
            head may blur a little more on every step. No parameter depends on it.
        tape_init: Start the NTM's heads as a tape's: they move by location and not by content,
            and the write heads move forwards. Training may change all of that.
    """

    name: ClassVar[str] = "ntm"
    num_read_heads: int = 1
    max_shift: int = 1
    min_sharpness: float = 1.0
    tape_init: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.integers(self, "max_shift", most=network.MOST_UNROLLED)
        checks.signed_number(self, "min_sharpness")
        if self.min_sharpness < 1:
            raise checks.SettingError(f"@min_sharpness={self.min_sharpness} must be at least 1.")
        checks.switches(self, "tape_init")

    def init(self, key: Array) -> Params:
        """Returns new parameters."""
        params = super().init(key)
        if self.tape_init:
            fields = self.interface_fields()
            biases = {name: jnp.zeros(shape) for name, (shape, _) in fields.items()}
            for kind in "write", "read":
                biases[kind + "_interpolation"] += _TAPE_INTERPOLATION
                biases[kind + "_sharpness"] += _TAPE_SHARPNESS
            biases["write_shifts"] = (
                biases["write_shifts"].at[:, self.max_shift + 1].set(_TAPE_STEP)
            )
            params["interface"]["b"] += jnp.concatenate([bias.ravel() for bias in biases.values()])
        return params

    def interface_fields(self) -> layers.Fields:
        """Returns the parts of the vector with which the controller drives the memory."""
        writes, word = self.num_write_heads, self.word_size

        def sharpness(x: Array) -> Array:
            return self.min_sharpness + jax.nn.softplus(x)

        fields: layers.Fields = {
            "write_vectors": ((writes, word), jnp.tanh),
            "erase_vectors": ((writes, word), jax.nn.sigmoid),
        }
        for kind, heads in ("write", writes), ("read", self.num_read_heads):
            fields[kind + "_keys"] = (heads, word), jnp.tanh
            fields[kind + "_strengths"] = (heads,), jax.nn.softplus
            fields[kind + "_interpolation"] = (heads,), jax.nn.sigmoid
            fields[kind + "_shifts"] = (heads, 2 * self.max_shift + 1), jax.nn.softmax
            fields[kind + "_sharpness"] = (heads,), sharpness
        return fields

    def initial_memory(self, params: Params) -> NTMState:
        """Returns a constant memory, with every head on slot 0 so that slots can be told apart."""
        dtype, slots = trees.float_type(params), self.memory_size
        first = jnp.eye(1, slots, dtype=dtype)
        return NTMState(
            controller=None,
            memory=jnp.full((slots, self.word_size), _INITIAL_MEMORY, dtype),
            write_weights=jnp.tile(first, (self.num_write_heads, 1)),
            read_weights=jnp.tile(first, (self.num_read_heads, 1)),
            read_words=jnp.zeros((self.num_read_heads, self.word_size), dtype),
        )

    def step_memory(self, params: Params, state: NTMState, gates: dict[str, Array]) -> NTMState:
        """Returns the state after one write and one read."""
        with jax.named_scope("write"):
            write_weights = self.address("write", gates, state.memory, state.write_weights)
            memory = self.write_memory(
                state.memory, write_weights, gates["erase_vectors"], gates["write_vectors"]
            )
        with jax.named_scope("read"):
            read_weights = self.address("read", gates, memory, state.read_weights)
            read_words = self.read_memory(memory, read_weights)
        return dataclasses.replace(
            state,
            memory=memory,
            write_weights=write_weights,
            read_weights=read_weights,
            read_words=read_words,
        )

    def address(
        self,
        kind: str,
        gates: dict[str, Array],
        memory: Float[Array, "slots word"],
        previous: Float[Array, "heads slots"],
    ) -> Float[Array, "heads slots"]:
        """Returns the weights of the "write" or the "read" heads (figure 2 of the paper)."""
        weights = self.content_weights(memory, gates[kind + "_keys"], gates[kind + "_strengths"])
        weights = self.interpolate(weights, previous, gates[kind + "_interpolation"])
        weights = self.shift(weights, gates[kind + "_shifts"])
        return self.sharpen(weights, gates[kind + "_sharpness"])

    def shift(self, weights: Array, shifts: Array) -> Array:
        """Returns the weights rotated, by the function of this name in `dnc.addressing`."""
        return addressing.shift(weights, shifts)
