"""What the fifteen tasks of the Chomsky-hierarchy suite share (Deletang et al. 2023)."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from dnc._util import checks
from dnc.tasks import _base

BITS, DIGITS = "01", "01234"
MODULUS = len(DIGITS)
END = "$"  # closes an answer whose length the question does not fix


def random_string(rng: np.random.Generator, symbols: str, length: int) -> str:
    """Returns so many symbols, each drawn uniformly."""
    return "".join([symbols[index] for index in rng.integers(len(symbols), size=length).tolist()])


@dataclasses.dataclass(frozen=True, kw_only=True)
class FormalTask(_base.BaseTask, abc.ABC):
    """A question of one-hot symbols, then a blank for each symbol of its answer.

    Channel i stands for `symbols[i]`, and the last for a blank. Class i is `answer_symbols[i]`.

    Attributes:
        min_length: Fewest symbols in a question.
        max_length: Most symbols in a question.
    """

    min_length: int = 1
    max_length: int = 40

    symbols: ClassVar[str] = BITS
    answer_symbols: ClassVar[str] = BITS
    shortest: ClassVar[int] = 1  # no shorter question makes sense, so none is drawn
    suite = "chomsky"  # compare.py takes this name for all the tasks that have it
    target_kind = "class"
    length_factors = (2.5, 5, 8.75, 12.5)  # from 40: 100, 200, 350, and the paper's 500

    def __post_init__(self) -> None:
        checks.span(self, "length")
        checks.integers(self, "max_length", least=self.shortest)

    @abc.abstractmethod
    def example(self, rng: np.random.Generator, length: int) -> tuple[str, str]:
        """Returns a question of this length, and its answer."""

    @property
    def input_size(self) -> int:
        return len(self.symbols) + 1

    @property
    def output_size(self) -> int:
        return len(self.answer_symbols)

    def sample(self, rng: np.random.Generator, batch_size: int) -> _base.Batch:
        lengths = rng.integers(max(self.min_length, self.shortest), self.max_length + 1, batch_size)
        # No answer is more than twice as long as its question. Too large a batch is refused here,
        # before the time that it would take to draw.
        batch = _base.blank(self, batch_size, 3 * int(lengths.max()))
        steps = 0
        for row, length in enumerate(lengths.tolist()):
            question, answer = self.example(rng, length)
            start, end = len(question), len(question) + len(answer)
            batch.inputs[row, np.arange(start), list(map(self.symbols.index, question))] = 1
            batch.inputs[row, start:end, -1] = 1
            batch.targets[row, start:end] = list(map(self.answer_symbols.index, answer))
            batch.mask[row, start:end] = 1
            steps = max(steps, end)
        return _base.Batch(batch.inputs[:, :steps], batch.targets[:, :steps], batch.mask[:, :steps])

    def curriculum(self) -> list["FormalTask"]:
        least = max(self.min_length, self.shortest)
        return list(_base.stages(dataclasses.replace(self, min_length=least), "length"))

    def tally(self, batch: _base.Batch, outputs: np.ndarray) -> dict[str, float]:
        counted = batch.mask != 0
        right = counted & (outputs.argmax(-1) == batch.targets) & ~np.isnan(outputs).any(-1)
        return {"shares right": (right.sum(1) / counted.sum(1)).sum()}

    def summarise(self, totals: Mapping[str, float]) -> dict[str, Any]:
        """Returns the paper's score. Unlike `accuracy`, it weighs long and short answers alike."""
        return {"score": totals["shares right"] / totals["sequences"]}
