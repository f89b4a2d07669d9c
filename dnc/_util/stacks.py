"""Many arrays of a few shapes, which cost no Python for each one until it is asked for."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np


@dataclasses.dataclass(frozen=True)
class Stacks:
    """A list of arrays, whose i-th is `stacks[which[i]][rows[i]]`."""

    stacks: Sequence[np.ndarray]
    which: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, stack: np.ndarray, rows: Sequence[int] | None = None) -> Self:
        """Returns these rows of one stack, or all of them."""
        chosen = np.arange(len(stack)) if rows is None else np.asarray(rows)
        return cls([stack], np.zeros_like(chosen), chosen)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.stacks[self.which[index]][self.rows[index]]

    def part(self, start: int, stop: int | None = None) -> Self:
        """Returns a slice of the list."""
        return type(self)(self.stacks, self.which[start:stop], self.rows[start:stop])
