"""Weights on a few of many slots, and the rows of a large table that they name."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Float, Int

# The slot of an entry that is not in use.
NONE = -1


def logged(array: Array) -> Array:
    """Marks a small array that came from a large one, for the backward pass to keep.

    Whatever is not marked is computed again there, from the step's whole state.
    """
    return checkpoint_name(array, "keep")


def take(table: Array, slots: Array, otherwise: int = 0) -> Array:
    """Returns a table's rows, with a row of `otherwise` for NONE."""
    rows = table.at[slots].get(mode="fill", fill_value=otherwise, wrap_negative_indices=False)
    return logged(rows)


def put(table: Array, slots: Array, rows: Array, *, distinct: bool = True) -> Array:
    """Returns a table with these rows replaced. Slots that are not distinct need equal rows."""
    place = table.at[slots]
    return place.set(rows, mode="drop", wrap_negative_indices=False, unique_indices=distinct)


def rank(values: Array) -> Array:
    """Returns what to choose the largest values by. A NaN comes first, so that it is not lost."""
    values = jax.lax.stop_gradient(values)
    return jnp.where(jnp.isnan(values), jnp.inf, values)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SparseWeights:
    """Weights on a few slots, and 0 on all others. An unused entry has slot -1 and value 0.

    >>> weights = SparseWeights(jnp.array([3, 0, 3]), jnp.array([0.25, 0.125, 0.5]))
    >>> weights.dense(5).tolist()
    [0.125, 0.0, 0.0, 0.75, 0.0]
    >>> weights.largest(1).slots.tolist()
    [3]
    >>> heads = SparseWeights(jnp.array([[3, 0], [1, -1]]), jnp.array([[0.1, 0.2], [1, 0]]))
    >>> heads.largest(1).slots.tolist()
    [[0], [1]]
    """

    slots: Int[Array, "*rows entries"]
    values: Float[Array, "*rows entries"]

    def dense(self, memory_size: int) -> Float[Array, "*rows memory_size"]:
        """Returns the weights on every slot."""

        def spread(slots: Array, values: Array) -> Array:
            place = jnp.zeros(memory_size, values.dtype).at[slots]
            return place.add(values, mode="drop", wrap_negative_indices=False)

        return jnp.vectorize(spread, signature="(k),(k)->(n)")(self.slots, self.values)

    def largest(self, count: int) -> "SparseWeights":
        """Returns each weighting's largest weights above 0. Of equals, the lower slot is first."""
        if self.slots.ndim > 1:
            return jax.vmap(lambda row: row.largest(count))(self)
        whole = merged(self)
        order = logged(jnp.lexsort((whole.slots, -rank(whole.values)))[:count])
        chosen = SparseWeights(whole.slots[order], whole.values[order])
        return only(chosen, rank(chosen.values) > 0)


def empty(shape: tuple[int, ...], dtype: Any) -> SparseWeights:
    """Returns weights whose entries are all unused."""
    return SparseWeights(jnp.full(shape, NONE, jnp.int32), jnp.zeros(shape, dtype))


def only(weights: SparseWeights, kept: Array) -> SparseWeights:
    """Returns the weights with all other entries unused."""
    return SparseWeights(jnp.where(kept, weights.slots, NONE), jnp.where(kept, weights.values, 0))


def scaled(weights: SparseWeights, factors: Array) -> SparseWeights:
    """Returns each weighting times its factor."""
    return SparseWeights(weights.slots, weights.values * factors[..., None])


def joined(*parts: SparseWeights) -> SparseWeights:
    """Returns the sum of all the weightings, as one list in which a slot may repeat."""
    return jax.tree.map(lambda *arrays: jnp.concatenate([a.ravel() for a in arrays]), *parts)


def weight_at(weights: SparseWeights, slots: Array) -> Array:
    """Returns one weighting's weight on each of these slots."""
    named, values = (jnp.expand_dims(a, range(slots.ndim)) for a in (weights.slots, weights.values))
    return jnp.where(named == slots[..., None], values, 0).sum(-1)


def merged(weights: SparseWeights) -> SparseWeights:
    """Returns one weighting with each slot's whole weight in its first entry."""
    slots = weights.slots
    is_repeat = jnp.tril(slots[:, None] == slots[None, :], -1).any(1)
    return only(SparseWeights(slots, weight_at(weights, slots)), ~is_repeat & (slots != NONE))


def take_weights(table: SparseWeights, slots: Array) -> SparseWeights:
    """Returns some rows of a table that has a weighting for each slot."""
    return SparseWeights(take(table.slots, slots, NONE), take(table.values, slots))


def put_weights(table: SparseWeights, slots: Array, rows: SparseWeights) -> SparseWeights:
    """Returns such a table with some rows replaced."""
    return jax.tree.map(lambda whole, part: put(whole, slots, part), table, rows)
