"""The Neural Turing Machine (Graves, Wayne and Danihelka 2014)."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from dnc import addressing
from dnc._models import layers, network
from dnc._models.base import Params, State
from dnc._models.memory.base import MemoryConfig
from dnc._util import checks, trees

# A small constant learns faster than a learned or random memory (Collier and Beel 2018).
_INITIAL_MEMORY = 1e-6
# In the ready start, read heads take these roles in turn.
_ROLES = "waits", "undecided", "undecided", "follows"
# It shrinks the weights that choose the moves, so that at first the biases do.
_SHIFT_WEIGHT_SCALE = 0.3
_TAPE_STEP = 2
_TAPE_BIASES: dict[str, ArrayLike] = {"write_interpolation": -3, "read_interpolation": -3}
_TAPE_BIASES |= {"write_sharpness": -2, "read_sharpness": -2}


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
        tape_init: Start the NTM's heads as a tape's, with no roles for the read heads: they move by
            location, and the write heads move forwards. For the heads, it replaces `start`.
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

    def ready_biases(self) -> dict[str, ArrayLike]:
        """Starts the memory as a tape, on which the write heads move forwards.

        Heads start blurred, since a sharp one gets no gradient from other slots. None starts by
        looking up content, which fits short sequences in ways that fail on long ones.
        """
        moves = np.arange(-self.max_shift, self.max_shift + 1)
        short = -1.0 * (abs(moves) > 1)
        forwards, stay = short + 3 * (moves == 1), short + 3 * (moves == 0)
        shifts = {"waits": stay, "undecided": short, "follows": forwards}
        roles = np.resize(_ROLES, self.num_read_heads)
        return {
            "write_interpolation": -5,
            "write_shifts": forwards,
            "write_sharpness": -2,
            "read_interpolation": -5,
            "read_shifts": np.stack([shifts[role] for role in roles]),
            "read_sharpness": -2,
        }

    def _init_interface(self, key: Array) -> layers.Layer:
        """A head that follows also gets the first write head's weights, to move as that does."""
        layer = super()._init_interface(key)
        if self.tape_init:
            step = _TAPE_STEP * (np.arange(-self.max_shift, self.max_shift + 1) == 1)
            return layer | {"b": self._interface_bias(_TAPE_BIASES | {"write_shifts": step})}
        if self.start == "plain":
            return layer
        columns, weights = layers.places(self.interface_fields()), layer["w"]
        writes, reads = columns["write_shifts"], columns["read_shifts"]
        weights = weights.at[:, np.vstack([writes, reads])].multiply(_SHIFT_WEIGHT_SCALE)
        followers = reads[_ROLES.index("follows") :: len(_ROLES)]
        return layer | {"w": weights.at[:, followers].set(weights[:, writes[:1]])}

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
