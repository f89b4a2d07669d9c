"""The dynamic n-grams task (Graves, Wayne and Danihelka 2014, section 4.4)."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from dnc._util import checks
from dnc.tasks import _base


@dataclasses.dataclass(frozen=True, kw_only=True)
class NGrams(_base.BaseTask):
    """Predict the next bit of a sequence whose n-gram table is new each time.

    The chance of a 1 after each context is drawn from Beta(1/2, 1/2). The first bits have no full
    context: they are fair coins, and are not scored.

    Attributes:
        context_bits: Bits on which the next one depends.
        length: Bits in a sequence.
    """

    context_bits: int = 5
    length: int = 200

    input_size = 1
    output_size = 1
    causal = True
    length_settings = ("length",)
    goal = None  # even the optimum gets many bits wrong

    def __post_init__(self) -> None:
        checks.integers(self, "context_bits", most=12)
        checks.integers(self, "length", least=self.context_bits + 1)

    def sample(self, rng: np.random.Generator, batch_size: int) -> _base.Batch:
        batch = _base.blank(self, batch_size, self.length - 1)
        chances = rng.beta(0.5, 0.5, (batch_size, 2**self.context_bits))
        draws = rng.random((self.length, batch_size))
        every, context = np.arange(batch_size), np.zeros(batch_size, int)
        bits = np.empty((batch_size, self.length), bool)
        for t in range(self.length):
            bits[:, t] = draws[t] < (chances[every, context] if t >= self.context_bits else 0.5)
            context = (2 * context + bits[:, t]) % 2**self.context_bits
        batch.inputs[..., 0], batch.targets[..., 0] = bits[:, :-1], bits[:, 1:]
        batch.mask[:, self.context_bits - 1 :] = 1
        return batch

    def optimal(self, batch: _base.Batch) -> np.ndarray:
        """Returns the Bayes-optimal chance that each target is 1: (N1 + 1/2) / (N0 + N1 + 1)."""
        size, time = batch.mask.shape
        counts = np.full((size, 2**self.context_bits, 2), 0.5)
        every, context = np.arange(size), np.zeros(size, int)
        chances = np.empty((size, time))
        for t in range(time):
            context = (2 * context + batch.inputs[:, t, 0].astype(int)) % 2**self.context_bits
            chances[:, t] = counts[every, context, 1] / counts[every, context].sum(1)
            counts[every, context, batch.targets[:, t, 0].astype(int)] += batch.mask[:, t]
        return chances

    def tally(self, batch: _base.Batch, outputs: np.ndarray) -> dict[str, float]:
        chances = self.optimal(batch)
        given = np.where(batch.targets[..., 0] == 1, chances, 1 - chances)
        return {"optimal_bits": -float((np.log2(given) * batch.mask).sum())}

    def summarise(self, totals: Mapping[str, float]) -> dict[str, float]:
        optimal = totals["optimal_bits"] / totals["sequences"]
        excess = totals["loss"] / np.log(2) / totals["sequences"] - optimal
        return {"optimal_bits_per_sequence": optimal, "excess_bits_per_sequence": float(excess)}
