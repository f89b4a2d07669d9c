"""The copy task (Graves, Wayne and Danihelka 2014, section 4.1)."""

import dataclasses
from typing import ClassVar

import numpy as np

from dnc._util import checks
from dnc.tasks import _base
from dnc.tasks.chomsky import length_recipes

_SPARSE = dict(
    hidden_size=64,
    num_read_heads=1,
    batch_size=16,
    base_learning_rate=0.01,
    max_grad_norm=1,
    most_workers=1,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Copy(_base.BaseTask):
    """L random vectors, a delimiter on an extra last channel, then L blank steps to repeat them.

    Attributes:
        num_bits: Bits in each vector.
        min_length: Fewest vectors or symbols in a sequence; or edges in a walk, path or relation.
        max_length: Most vectors or symbols in a sequence; or edges in a walk, path or relation.
        doubling: Each stage of the curriculum doubles the size, in place of ten even steps.
    """

    num_bits: int = 8
    min_length: int = 1
    max_length: int = 20
    doubling: bool = False

    presets: ClassVar[_base.Presets] = {
        "default": {
            "all": dict(optimizer="adam", batch_size=4, hidden_size=100, word_size=20),
            # A DNC that nearly fills its memory in training copes best with a larger one.
            "dnc": dict(
                hidden_size=64,
                memory_size=22,
                num_read_heads=1,
                base_learning_rate=0.01,
                max_grad_norm=1,
                shrink_batch=True,
            ),
            # At higher rates the NTM learns sooner, but copies long sequences less well.
            "ntm": dict(memory_size=128, base_learning_rate=2e-3),
            # With no links to follow, SAM must learn keys that tell each vector's place.
            "sam": _SPARSE
            | dict(num_neighbours=8, layer_norm=True, optimizer="muon", decay_iterations=3000),
            "sdnc": _SPARSE,
        },
        "paper": {},
        "long": {"ntm": length_recipes.TAPE | dict(memory_size=48, word_size=12, num_read_heads=1)},
    }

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
