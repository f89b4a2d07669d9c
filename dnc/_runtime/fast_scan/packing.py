"""Storing the small arrays of a step side by side, so that one operation writes them all."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

# An array with more values for each sequence is stored alone, which spares it a second copy.
_MOST_PACKED = 2048


class Packing:
    """The layout in which a loop stores a pytree of arrays on each step.

    Args:
        example: The pytree of one step.
        like: Small arrays are joined if they have this array's dtype and batch size. With None,
            nothing is joined.
        constants: Arrays that are the same on every step, and so are not stored.
        carry: The loop's old carry. Its arrays are joined apart from the rest, so that they can be
            stored before the new carry overwrites them.
    """

    def __init__(self, example: Any, like: Any, constants: Any = (), carry: Any = ()) -> None:
        leaves, self._tree = jax.tree.flatten(example)
        constants, carry = (set(map(id, jax.tree.leaves(each))) for each in (constants, carry))
        self._constants = {i: leaf for i, leaf in enumerate(leaves) if id(leaf) in constants}
        self._groups: dict[bool, dict[int, tuple[int, ...]]] = {}
        for i, leaf in enumerate(leaves if like is not None else ()):
            is_alike = leaf.shape[:1] == like.shape[:1] and leaf.dtype == like.dtype
            if is_alike and i not in self._constants and math.prod(leaf.shape[1:]) <= _MOST_PACKED:
                self._groups.setdefault(id(leaf) in carry, {})[i] = leaf.shape[1:]

    def pack(self, tree: Any) -> tuple[list[Array], dict[int, Array]]:
        """Returns the joined arrays, and the others by their positions."""
        leaves = enumerate(jax.tree.leaves(tree))
        others = {i: leaf for i, leaf in leaves if i not in self._constants}
        joined = []
        for group in self._groups.values():
            small = [others.pop(i) for i in group]
            rows = [x.reshape(x.shape[0], math.prod(x.shape[1:])) for x in small]
            joined.append(jnp.concatenate(rows, 1))
        return joined, others

    def unpack(self, joined: Sequence[Array], others: dict[int, Array]) -> Any:
        """Undoes `pack`, for one step or for a stack of them."""
        leaves = self._constants | others
        for array, group in zip(joined, self._groups.values(), strict=True):
            parts = jax.lax.split(array, list(map(math.prod, group.values())), array.ndim - 1)
            for (i, shape), part in zip(group.items(), parts, strict=True):
                leaves[i] = part.reshape(*array.shape[:-1], *shape)
        return jax.tree.unflatten(self._tree, [leaves[i] for i in sorted(leaves)])
