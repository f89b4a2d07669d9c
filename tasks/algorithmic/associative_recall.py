"""The associative-recall task (Graves, Wayne and Danihelka 2014, section 4.3)."""

import dataclasses

import numpy as np

from dnc._util import checks
from dnc.tasks import _base


@dataclasses.dataclass(frozen=True, kw_only=True)
class AssociativeRecall(_base.BaseTask):
    """A list of items, then one of them as a query; the answer is the item that followed it.

    Each item comes after a step with a 1 on the second-last channel. The query stands between two
    steps with a 1 on the last channel. Items are drawn independently, so two may be equal.

    Attributes:
        num_bits: Bits in each vector.
        item_length: Vectors in each item.
        min_items: Fewest items in a list.
        max_items: Most items in a list.
        num_queries: Queries after each list, each for a different item. A list of n items gets at
            most n - 1. More queries give a long list more targets to learn from.
        doubling: Each stage of the curriculum doubles the size, in place of ten even steps.
    """

    num_bits: int = 6
    item_length: int = 3
    min_items: int = 2
    max_items: int = 6
    num_queries: int = 1
    doubling: bool = False

    length_settings = ("min_items", "max_items")

    def __post_init__(self) -> None:
        checks.integers(self, "num_bits", "item_length")
        checks.span(self, "items", least=2)
        checks.integers(self, "num_queries")
        checks.switches(self, "doubling")

    @property
    def input_size(self) -> int:
        return self.num_bits + 2

    @property
    def output_size(self) -> int:
        return self.num_bits

    def sample(self, rng: np.random.Generator, batch_size: int) -> _base.Batch:
        counts = rng.integers(self.min_items, self.max_items + 1, batch_size)
        queries = np.minimum(self.num_queries, counts - 1)
        span, most = self.item_length + 1, int(counts.max())
        blocks = int((counts + 2 * queries).max())
        batch = _base.blank(self, batch_size, blocks * span)
        items = _base.random_bits(rng, batch_size, most, self.item_length, self.num_bits)
        # In blocks of a delimiter and an item: the list, then each query and its answer.
        inputs, targets, mask = (
            array.reshape(batch_size, blocks, span, -1)
            for array in (batch.inputs, batch.targets, batch.mask)
        )
        rows, positions = _base.ragged(counts)
        inputs[rows, positions, 0, -2] = 1
        inputs[rows, positions, 1:, :-2] = items[rows, positions]

        rows, turns = _base.ragged(queries)
        asked, query = _choose(rng, counts - 1, queries), counts[rows] + 2 * turns
        inputs[rows, query, 0, -1] = inputs[rows, query + 1, 0, -1] = 1
        inputs[rows, query, 1:, :-2] = items[rows, asked]
        targets[rows, query + 1, 1:] = items[rows, asked + 1]
        mask[rows, query + 1, 1:] = 1
        return batch

    def curriculum(self) -> list["AssociativeRecall"]:
        return _base.doubled(self, "items") if self.doubling else _base.stages(self, "items")


def _choose(rng: np.random.Generator, ends: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns `counts[i]` distinct numbers below `ends[i]` for each i, concatenated."""
    if counts.max() == 1:
        return rng.integers(0, ends)
    pairs = zip(ends, counts, strict=True)
    return np.concatenate([rng.choice(end, count, replace=False) for end, count in pairs])
