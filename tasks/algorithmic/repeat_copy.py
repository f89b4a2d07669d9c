"""The repeat-copy task, laid out as in DeepMind's DNC code."""

import dataclasses

import numpy as np

from dnc._util import checks
from dnc.tasks import _base

_REPEATS_SCALE = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class RepeatCopy(_base.BaseTask):
    """A start marker, a pattern and a count; then the pattern that many times, and an end marker.

    The start marker is on the second-last input channel, and the count, divided by 10, on the
    last. The end marker is on the last output channel.

    Attributes:
        num_bits: Bits in each vector.
        min_length: Fewest vectors in a sequence.
        max_length: Most vectors in a sequence.
        min_repeats: Fewest repeats.
        max_repeats: Most repeats.
    """

    num_bits: int = 4
    min_length: int = 1
    max_length: int = 2
    min_repeats: int = 1
    max_repeats: int = 2

    def __post_init__(self) -> None:
        checks.integers(self, "num_bits")
        checks.span(self, "length")
        checks.span(self, "repeats")

    @property
    def input_size(self) -> int:
        return self.num_bits + 2

    @property
    def output_size(self) -> int:
        return self.num_bits + 1

    def sample(self, rng: np.random.Generator, batch_size: int) -> _base.Batch:
        lengths = rng.integers(self.min_length, self.max_length + 1, batch_size)
        repeats = rng.integers(self.min_repeats, self.max_repeats + 1, batch_size)
        ends = lengths + 2 + lengths * repeats
        batch = _base.blank(self, batch_size, int(ends.max()) + 1)
        patterns = _base.random_bits(rng, batch_size, int(lengths.max()), self.num_bits)
        every = np.arange(batch_size)

        rows, positions = _base.ragged(lengths)
        batch.inputs[:, 0, -2] = 1
        batch.inputs[rows, 1 + positions, :-2] = patterns[rows, positions]
        batch.inputs[every, 1 + lengths, -1] = repeats / _REPEATS_SCALE

        rows, positions = _base.ragged(lengths * repeats)
        answer = lengths[rows] + 2 + positions
        batch.targets[rows, answer, :-1] = patterns[rows, positions % lengths[rows]]
        batch.targets[every, ends, -1] = 1
        batch.mask[rows, answer] = batch.mask[every, ends] = 1
        return batch

    def curriculum(self) -> list["RepeatCopy"]:
        return _base.stages(self, "length", "repeats")
