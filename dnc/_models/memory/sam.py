"""Sparse Access Memory (Rae et al. 2016). A step reads and writes only a few slots.

The paper's backward pass undoes each write, so as to keep one memory and not one for each step.
Here it needs no memory at all: every row that a step uses is logged, by `sparse.take`.
"""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from dnc._models import layers
from dnc._models.base import ModelConfig, Params, State
from dnc._models.memory import regularised, sparse
from dnc._models.memory.sparse import SparseWeights
from dnc._util import checks, trees

# The paper's delta: a slot with more weight than this on it counts as accessed.
_ACCESSED_ABOVE = 0.005
_EPSILON = 1e-6
_LONGEST_IDLE = 2**31 - 1
_MOST_NEIGHBOURS = 256


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class SparseState:
    """What SAM and the SDNC carry from step to step.

    Attributes:
        memory: A row of zeros is empty, and no search finds it.
        idle_steps: The steps since each slot was last accessed.
        write_weights: On the least recently used slot, and on those that the step before read.
        read_weights: Of shape [reads, neighbours].
        links: The SDNC's.
        extra: Any pytree that a variant adds.
    """

    controller: State
    memory: Float[Array, "slots word"]
    idle_steps: Int[Array, " slots"]
    write_weights: SparseWeights
    read_weights: SparseWeights
    links: State = None
    read_words: Float[Array, "reads word"]
    extra: State = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class SAMConfig(regularised.RegularisedConfig):
    """Sparse Access Memory.

    Attributes:
        num_neighbours: The slots that each head of a sparse model reads.
    """

    name: ClassVar[str] = "sam"
    has_sparse_memory: ClassVar[bool] = True
    memory_size: int = 1024
    num_neighbours: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.integers(self, "num_neighbours")
        checks.ordered(self, "num_neighbours", "memory_size")
        checks.integers(self, "num_neighbours", most=_MOST_NEIGHBOURS)
        if self.num_write_heads != 1:
            raise checks.SettingError(
                f"@num_write_heads={self.num_write_heads} must be 1: "
                "a sparse model's heads share one write."
            )

    def with_slots(self, slots: int) -> ModelConfig:
        return super().with_slots(max(slots, self.num_neighbours))

    def interface_fields(self) -> layers.Fields:
        """Returns the parts of the vector with which the controller drives the memory."""
        return {
            "write_vectors": ((1, self.word_size), layers.identity),
            "allocation_gate": ((1,), jax.nn.sigmoid),
            "write_gate": ((1,), jax.nn.sigmoid),
            "read_keys": ((self.num_read_heads, self.word_size), layers.identity),
            "read_strengths": ((self.num_read_heads,), jax.nn.softplus),
        }

    def ready_biases(self) -> dict[str, ArrayLike]:
        """Starts the memory as a log: each step has a new slot, and reads are sharp."""
        return {"allocation_gate": 3, "write_gate": 3, "read_strengths": 5}

    def initial_memory(self, params: Params) -> SparseState:
        """Returns an empty memory, of which nothing has been read."""
        dtype, reads, near = trees.float_type(params), self.num_read_heads, self.num_neighbours
        return SparseState(
            controller=None,
            memory=jnp.zeros((self.memory_size, self.word_size), dtype),
            idle_steps=jnp.zeros(self.memory_size, jnp.int32),
            write_weights=sparse.empty((1 + reads * near,), dtype),
            read_weights=sparse.empty((reads, near), dtype),
            read_words=jnp.zeros((reads, self.word_size), dtype),
        )

    def step_memory(
        self, params: Params, state: SparseState, gates: dict[str, Array]
    ) -> SparseState:
        """Returns the state after one write and one read."""
        with jax.named_scope("write"):
            state = self.write(state, gates)
        with jax.named_scope("read"):
            read_weights = self.read_weighting(state, gates)
            rows = sparse.take(state.memory, read_weights.slots)
            read_words = jax.vmap(self.read_memory)(rows, read_weights.values[:, None])[:, 0]
        with jax.named_scope("usage"):
            idle_steps = self.update_idle_steps(state.idle_steps, state.write_weights, read_weights)
        return dataclasses.replace(
            state, idle_steps=idle_steps, read_weights=read_weights, read_words=read_words
        )

    def write(self, state: SparseState, gates: dict[str, Array]) -> SparseState:
        """Returns the state with the least recently used slot u cleared, and the word a added.

        M_t[i] = (1 - u[i]) M_{t-1}[i] + w_t[i] a
        """
        oldest = sparse.logged(self.least_recently_used(state.idle_steps)).astype(jnp.int32)
        weights = sparse.merged(self.write_weighting(gates, oldest, state.read_weights))
        rows = sparse.take(state.memory, weights.slots)
        rows = jnp.where(weights.slots[:, None] == oldest, 0, rows)
        word = gates["write_vectors"]
        rows = self.write_memory(rows, weights.values[None], jnp.zeros_like(word), word)
        written = sparse.put(state.memory, weights.slots, rows)
        return dataclasses.replace(state, memory=written, write_weights=weights)

    def least_recently_used(self, idle_steps: Int[Array, " slots"]) -> Int[Array, ""]:
        """Returns the slot that has been idle longest. Among equals, that is the lowest."""
        return jnp.argmax(idle_steps)

    def write_weighting(
        self, gates: dict[str, Array], oldest: Int[Array, ""], read_weights: SparseWeights
    ) -> SparseWeights:
        """Returns where to write: in the oldest slot, or where the heads last read.

        w_t = g^w (g^a u + (1 - g^a) mean_h r^h_{t-1}); the paper's alpha is g^w, and gamma 1 - g^a
        """
        slots = jnp.concatenate([oldest[None], read_weights.slots.ravel()])
        last_read = jnp.pad(read_weights.values.ravel() / self.num_read_heads, (1, 0))[None]
        allocation = jnp.zeros_like(last_read).at[0, 0].set(1)
        blend = self.interpolate(allocation, last_read, gates["allocation_gate"])
        return SparseWeights(slots, gates["write_gate"] * blend[0])

    def read_weighting(self, state: SparseState, gates: dict[str, Array]) -> SparseWeights:
        """Returns where each head reads: the content weights of the rows nearest to its key."""
        keys, strengths = gates["read_keys"], gates["read_strengths"]
        slots = sparse.logged(self.nearest(*jax.lax.stop_gradient((state.memory, keys))))
        rows = sparse.take(state.memory, slots)
        values = jax.vmap(self.content_weights)(rows, keys[:, None], strengths[:, None])[:, 0]
        return sparse.only(SparseWeights(slots, values), slots != sparse.NONE)

    def nearest(
        self, memory: Float[Array, "slots word"], keys: Float[Array, "reads word"]
    ) -> Int[Array, "reads neighbours"]:
        """Returns the slots with the highest cosines to each key, then -1 if too few are written.

        Among equals, the lower slot comes first.
        """
        # With `memory.T` or `memory**2`, XLA would make a second memory on each step.
        dots = jnp.einsum("sw,hw->sh", memory, keys).T
        squares = jnp.einsum("sw,sw->s", memory, memory)[None, :]
        closeness = sparse.rank(dots / jnp.sqrt(squares + _EPSILON))
        best, slots = jax.lax.top_k(
            jnp.where(squares == 0, -jnp.inf, closeness), self.num_neighbours
        )
        return jnp.where(best == -jnp.inf, sparse.NONE, slots)

    def update_idle_steps(
        self,
        idle_steps: Int[Array, " slots"],
        write_weights: SparseWeights,
        read_weights: SparseWeights,
    ) -> Int[Array, " slots"]:
        """Returns 0 for each slot with w_t[i] + sum_h r^h_t[i] > 0.005, and one more for others."""
        touched = sparse.merged(sparse.joined(write_weights, read_weights))
        accessed = sparse.only(touched, touched.values > _ACCESSED_ABOVE).slots
        older = jnp.minimum(idle_steps, _LONGEST_IDLE - 1) + 1
        return sparse.put(older, accessed, jnp.zeros_like(accessed))
