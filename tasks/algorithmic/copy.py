"""The copy task (Graves, Wayne and Danihelka 2014, section 4.1)."""

import dataclasses

import numpy as np

from dnc._util import checks
from dnc.tasks import _base


@dataclasses.dataclass(frozen=True, kw_only=True)
class Copy(_base.BaseTask):
    """L random vectors, a delimiter on an extra last channel, then L blank steps to repeat them.

    Attributes:
        num_bits: Bits in each vector.
        min_length: Fewest vectors in a sequence.
        max_length: Most vectors in a sequence.
        doubling: Each stage of the curriculum doubles the size, in place of ten even steps.
    """

    num_bits: int = 8
    min_length: int = 1
    max_length: int = 20
    doubling: bool = False

    def __post_init__(self) -> None:
        checks.integers(self, "num_bits")
        checks.span(self, "length")
        checks.switches(self, "doubling")

    @property
    def input_size(self) -> int:
        return self.num_bits + 1

    @property
    def output_size(self) -> int:
        return self.num_bits

    def sample(self, rng: np.random.Generator, batch_size: int) -> _base.Batch:
        lengths = rng.integers(self.min_length, self.max_length + 1, batch_size)
        batch = _base.blank(self, batch_size, 2 * int(lengths.max()) + 1)
        rows, positions = _base.ragged(lengths)
        answer = lengths[rows] + 1 + positions
        bits = _base.random_bits(rng, len(rows), self.num_bits)
        batch.inputs[rows, positions, :-1] = bits
        batch.inputs[np.arange(batch_size), lengths, -1] = 1
        batch.targets[rows, answer] = bits
        batch.mask[rows, answer] = 1
        return batch

    def curriculum(self) -> list["Copy"]:
        return _base.doubled(self, "length") if self.doubling else _base.stages(self, "length")
