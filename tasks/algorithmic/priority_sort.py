"""The priority-sort task (Graves, Wayne and Danihelka 2014, section 4.5)."""

import dataclasses

import numpy as np

from dnc._util import checks
from dnc.tasks import _base


@dataclasses.dataclass(frozen=True, kw_only=True)
class PrioritySort(_base.BaseTask):
    """Vectors with priorities, a delimiter, then the most urgent of them, highest first.

    Priorities are uniform in (-1, 1), on the second-last channel. The delimiter is on the last.

    Attributes:
        num_bits: Bits in each vector.
        num_vectors: Vectors shown.
        num_sorted: Vectors in the answer.
    """

    num_bits: int = 8
    num_vectors: int = 20
    num_sorted: int = 16

    length_settings = ("num_vectors",)

    def __post_init__(self) -> None:
        checks.integers(self, "num_bits", "num_vectors", "num_sorted")
        checks.ordered(self, "num_sorted", "num_vectors")

    @property
    def input_size(self) -> int:
        return self.num_bits + 2

    @property
    def output_size(self) -> int:
        return self.num_bits

    def sample(self, rng: np.random.Generator, batch_size: int) -> _base.Batch:
        shown = self.num_vectors
        batch = _base.blank(self, batch_size, shown + 1 + self.num_sorted)
        batch.inputs[:, :shown, :-2] = _base.random_bits(rng, batch_size, shown, self.num_bits)
        batch.inputs[:, :shown, -2] = rng.uniform(-1, 1, (batch_size, shown))
        batch.inputs[:, shown, -1] = 1
        order = np.argsort(-batch.inputs[:, :shown, -2], stable=True)[:, : self.num_sorted]
        batch.targets[:, shown + 1 :] = batch.inputs[np.arange(batch_size)[:, None], order, :-2]
        batch.mask[:, shown + 1 :] = 1
        return batch

    def curriculum(self) -> list["PrioritySort"]:
        fewer = range(min(2, self.num_vectors), self.num_vectors, 2)
        return [
            dataclasses.replace(self, num_vectors=count, num_sorted=min(count, self.num_sorted))
            for count in (*fewer, self.num_vectors)
        ]
