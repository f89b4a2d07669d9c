"""The Sparse DNC (Rae et al. 2016, appendix D): SAM, with links for the order of its writes."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from dnc._models import layers
from dnc._models.base import Params
from dnc._models.memory import sam, sparse
from dnc._models.memory.sam import SparseState
from dnc._models.memory.sparse import SparseWeights
from dnc._util import checks

_MOST_LINKS = 64


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Links:
    """The order of the writes. No gradient passes through it.

    Attributes:
        before: For each slot, those written just before it. It is the link matrix, the paper's N.
        after: For each slot, those written just after it. It is the transpose, the paper's P.
        precedence: How far each slot was the last one written.
    """

    before: SparseWeights
    after: SparseWeights
    precedence: SparseWeights


@dataclasses.dataclass(frozen=True, kw_only=True)
class SDNCConfig(sam.SAMConfig):
    """The Sparse Differentiable Neural Computer.

    Attributes:
        num_links: The links that each slot of an SDNC keeps, in each direction.
    """

    name: ClassVar[str] = "sdnc"
    num_links: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.integers(self, "num_links", most=_MOST_LINKS)

    def interface_fields(self) -> layers.Fields:
        """Returns SAM's fields, and each head's read mode: backward, forward, content."""
        mode: layers.Fields = {"read_mode": ((self.num_read_heads, 3), jax.nn.softmax)}
        return super().interface_fields() | mode

    def initial_memory(self, params: Params) -> SparseState:
        """Returns an empty memory with no links."""
        state = super().initial_memory(params)
        table, dtype = (self.memory_size, self.num_links), state.memory.dtype
        links = Links(
            before=sparse.empty(table, dtype),
            after=sparse.empty(table, dtype),
            precedence=sparse.empty((self.num_links,), dtype),
        )
        return dataclasses.replace(state, links=links)

    def write(self, state: SparseState, gates: dict[str, Array]) -> SparseState:
        """Returns the state after SAM's write, with that write linked to the last."""
        state = super().write(state, gates)
        links, written = jax.lax.stop_gradient((state.links, state.write_weights))
        links = Links(
            before=self.update_before(links, written),
            after=self.update_after(links, written),
            precedence=self.update_precedence(links.precedence, written),
        )
        return dataclasses.replace(state, links=links)

    def update_before(self, links: Links, write_weights: SparseWeights) -> SparseWeights:
        """Returns how far slot i was written right after slot j.

        N_t[i, j] = (1 - w_t[i]) N_{t-1}[i, j] + w_t[i] p_{t-1}[j]
        """
        slots, shares = write_weights.slots, write_weights.values
        kept = sparse.scaled(sparse.take_weights(links.before, slots), 1 - shares)
        rows = self._linked(kept, write_weights, links.precedence)
        return sparse.put_weights(links.before, slots, rows)

    def update_after(self, links: Links, write_weights: SparseWeights) -> SparseWeights:
        """Returns how far slot i was written right before slot j.

        P_t[i, j] = (1 - w_t[j]) P_{t-1}[i, j] + w_t[j] p_{t-1}[i]

        It changes only the rows i that p names, or that N[j] names for a slot j that is written.
        Until links have been trimmed, no other row has anything to change.
        """
        precedence = links.precedence
        named = sparse.joined(sparse.take_weights(links.before, write_weights.slots), precedence)
        rows = sparse.take_weights(links.after, named.slots)
        decayed = rows.values * (1 - sparse.weight_at(write_weights, rows.slots))
        values = sparse.put(links.after.values, named.slots, decayed, distinct=False)
        after = SparseWeights(links.after.slots, values)
        rows = self._linked(sparse.take_weights(after, precedence.slots), precedence, write_weights)
        return sparse.put_weights(after, precedence.slots, rows)

    def _linked(self, rows: SparseWeights, own: SparseWeights, to: SparseWeights) -> SparseWeights:
        """Adds own[i] to[j] to the row of each slot i of `own`, and trims it. None links itself."""

        def link(row: SparseWeights, slot: Array, share: Array) -> SparseWeights:
            whole = sparse.joined(row, sparse.scaled(to, share))
            return sparse.only(whole, whole.slots != slot).largest(self.num_links)

        return jax.vmap(link)(rows, own.slots, own.values)

    def update_precedence(
        self, precedence: SparseWeights, write_weights: SparseWeights
    ) -> SparseWeights:
        """Returns how far each slot was the last one written.

        p_t = (1 - sum_i w_t[i]) p_{t-1} + w_t
        """
        kept = sparse.scaled(precedence, 1 - write_weights.values.sum())
        return sparse.joined(kept, write_weights).largest(self.num_links)

    def directional_weights(
        self, links: Links, read_weights: SparseWeights
    ) -> tuple[SparseWeights, SparseWeights]:
        """Returns weights on the slots written just after, and just before, those last read.

        f_t = sum_j r_{t-1}[j] P_t[j], and b_t = sum_j r_{t-1}[j] N_t[j]
        """

        def follow(table: SparseWeights) -> SparseWeights:
            rows = sparse.take_weights(table, read_weights.slots)
            return jax.vmap(sparse.joined)(sparse.scaled(rows, read_weights.values))

        return follow(links.after), follow(links.before)

    def read_weighting(self, state: SparseState, gates: dict[str, Array]) -> SparseWeights:
        """Returns where each head reads.

        r_t = the largest weights of pi[backward] b_t + pi[forward] f_t + pi[content] c_t
        """
        content = super().read_weighting(state, gates)
        forward, backward = self.directional_weights(state.links, state.read_weights)

        def mix(mode: Array, *parts: SparseWeights) -> SparseWeights:
            weights = sparse.joined(*map(sparse.scaled, parts, mode)).largest(self.num_neighbours)
            # A slot can have several successors of full weight, so the sum could grow without end.
            total = weights.values.sum()
            return sparse.scaled(weights, 1 / jnp.where(total > 1, total, 1))

        return jax.vmap(mix)(gates["read_mode"], backward, forward, content)
