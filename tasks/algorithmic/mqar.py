"""Multi-query associative recall (Arora et al. 2023)."""

import dataclasses

import numpy as np

from dnc._util import checks
from dnc.tasks import _base

# A query comes g places after the last pair with odds of (g + 1) to this power.
_GAP_POWER = -0.99
_STEPS_PER_PAIR = 4  # a key, a value, a query, and the filler after it


@dataclasses.dataclass(frozen=True, kw_only=True)
class MQAR(_base.BaseTask):
    """Tokens: pairs of a key and a value, then each key again among filler, answered by its value.

    Keys come from the lower half of the vocabulary, without 0, and values from the upper half.

    Attributes:
        vocabulary_size: Distinct tokens.
        min_pairs: Fewest pairs of a key and a value.
        max_pairs: Most pairs of a key and a value.
        sequence_length: Tokens in a sequence of pairs and queries. By default, four for each pair.
        random_filler: Put random tokens between the queries, in place of token 0.
    """

    vocabulary_size: int = 256
    min_pairs: int = 1
    max_pairs: int = 16
    sequence_length: int | None = None
    random_filler: bool = True

    target_kind = "class"
    length_settings = ("min_pairs", "max_pairs")

    def __post_init__(self) -> None:
        checks.integers(self, "vocabulary_size", least=4, most=_base.LARGEST_EXACT)
        checks.span(self, "pairs")
        checks.switches(self, "random_filler")
        if self.max_pairs >= self.vocabulary_size // 2:
            raise checks.SettingError(
                f"@max_pairs={self.max_pairs} needs as many distinct keys; "
                f"raise @vocabulary_size to at least {2 * self.max_pairs + 2}."
            )
        if self.sequence_length is not None:
            checks.integers(self, "sequence_length")
            if self.sequence_length % 2 or self.sequence_length < _STEPS_PER_PAIR * self.max_pairs:
                raise checks.SettingError(
                    f"@sequence_length={self.sequence_length} must be even, and at least "
                    f"{_STEPS_PER_PAIR * self.max_pairs} for @max_pairs={self.max_pairs}."
                )

    @property
    def input_size(self) -> int:
        return self.vocabulary_size

    @property
    def output_size(self) -> int:
        return self.vocabulary_size

    def _length(self, pairs: int) -> int:
        return self.sequence_length or _STEPS_PER_PAIR * pairs

    def longest_length(self) -> int:
        return self._length(self.max_pairs) - 1  # the last token is filler

    def sample(self, rng: np.random.Generator, batch_size: int) -> _base.Batch:
        counts = rng.integers(self.min_pairs, self.max_pairs + 1, batch_size)
        batch = _base.blank(self, batch_size, self._length(int(counts.max())), tokens=True)
        half = self.vocabulary_size // 2
        for row, pairs in enumerate(counts.tolist()):
            length = self._length(pairs)
            keys = 1 + rng.choice(half - 1, pairs, replace=False)
            values = half + rng.choice(self.vocabulary_size - half, pairs, replace=False)
            odds = np.arange(1, length // 2 - pairs + 1) ** _GAP_POWER
            gaps = rng.choice(len(odds), pairs, replace=False, p=odds / odds.sum())
            queries = 2 * pairs + 2 * gaps
            if self.random_filler:
                batch.inputs[row, :length] = rng.integers(self.vocabulary_size, size=length)
            batch.inputs[row, : 2 * pairs] = np.stack([keys, values], 1).ravel()
            batch.inputs[row, queries] = keys
            batch.targets[row, queries] = values
            batch.mask[row, queries] = 1
        return batch

    def curriculum(self) -> list["MQAR"]:
        """Returns stages that double `max_pairs`. A `sequence_length` grows in proportion."""
        stages = _base.doubled(self, "pairs")
        if self.sequence_length is None:
            return stages
        halves = (
            self.sequence_length * stage.max_pairs // (2 * self.max_pairs) for stage in stages
        )
        return [
            dataclasses.replace(stage, sequence_length=2 * half)
            for stage, half in zip(stages, halves, strict=True)
        ]
