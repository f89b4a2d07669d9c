"""The steps in which the DNC paper shows a graph and asks about it (Graves et al. 2016, Methods).

A label is three one-hot digits, or all zeros for a blank. An input is a triple of labels, a flag
for a change of phase, and a flag that is on while an answer is due. An output is a triple.
"""

import numpy as np

from dnc.tasks import _base
from dnc.tasks.graphs.arrays import NOTHING, Graphs

LABELS = 1000
BLANK = NOTHING
OUTPUT_SIZE = 90
INPUT_SIZE = OUTPUT_SIZE + 2
_PLACES = np.array([100, 10, 1])
_DIGITS = np.arange(LABELS)[:, None] // _PLACES % 10

# Episodes are integers, [episodes, steps, columns]. A step that is not PRESENT is left out.
TRIPLE, NEW_PHASE, DUE, TARGET, PRESENT = slice(0, 3), 3, 4, slice(5, 8), 8


def blanks(episodes: int, steps: int) -> np.ndarray:
    """Returns blank triples."""
    return np.full((episodes, steps, 3), BLANK)


def phase(
    triples: np.ndarray,
    targets: np.ndarray | None = None,
    new: bool = True,
    present: np.ndarray | bool = True,
) -> np.ndarray:
    """Returns the steps of one phase. With `targets`, they are an answer."""
    steps = np.zeros((*triples.shape[:2], PRESENT + 1), np.int32)
    steps[..., TRIPLE], steps[:, :1, NEW_PHASE], steps[..., PRESENT] = triples, new, present
    if targets is not None:
        steps[..., DUE], steps[..., TARGET] = 1, targets
    return steps


def episodes(graphs: Graphs, *phases: np.ndarray) -> np.ndarray:
    """Returns each graph's description, a step that ends it, and then the other phases."""
    triples = graphs.triples(graphs.edges)
    description = phase(triples, new=False, present=triples[..., 0] != BLANK)
    return np.concatenate([description, phase(blanks(len(triples), 1)), *phases], 1)


def encode(task: _base.BaseTask, episodes: np.ndarray) -> _base.Batch:
    """Returns a batch whose targets are nine digits a step."""
    present = episodes[..., PRESENT] == 1
    steps, lengths = episodes[present], present.sum(1)
    batch = _base.blank(task, len(episodes), lengths.max())
    rows, times = _base.ragged(lengths)
    shown, place = np.nonzero(steps[:, TRIPLE] != BLANK)
    channels = 30 * place[:, None] + [0, 10, 20] + _DIGITS[steps[shown, place]]
    batch.inputs[rows[shown, None], times[shown, None], channels] = 1
    batch.inputs[rows, times, OUTPUT_SIZE:] = steps[:, [NEW_PHASE, DUE]]
    due = steps[:, DUE] == 1
    targets = np.zeros((*batch.mask.shape, 9), np.int32)
    targets[rows[due], times[due]] = _DIGITS[steps[due, TARGET]].reshape(-1, 9)
    batch.mask[rows[due], times[due]] = 1
    return _base.Batch(batch.inputs, targets, batch.mask)


def decode(steps: np.ndarray) -> np.ndarray:
    """Returns the triples, [time, 3], that inputs hold or that outputs make likeliest."""
    channels = np.asarray(steps)[:, :OUTPUT_SIZE].reshape(-1, 3, 3, 10)
    return np.where(channels.any((2, 3)), channels.argmax(-1) @ _PLACES, BLANK)
