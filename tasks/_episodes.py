"""Graphs, and the steps in which the DNC paper shows them (Graves et al. 2016, Methods).

A label is three one-hot digits, or all zeros for a blank. An input is a triple of labels, a flag
for a change of phase, and a flag that is on while an answer is due. An output is a triple.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from dnc.tasks import _base

LABELS = 1000
BLANK = -1
OUTPUT_SIZE = 90
INPUT_SIZE = OUTPUT_SIZE + 2
PLANNING_STEPS = 10
_PLACES = np.array([100, 10, 1])

# An episode is an array of integers, with a row for each step and these columns.
TRIPLE, NEW_PHASE, DUE, TARGET = slice(0, 3), 3, 4, slice(5, 8)


@dataclasses.dataclass(frozen=True)
class Graph:
    """A directed graph, with the labels that one episode gives it.

    Attributes:
        edges: Shape [edges, 3], in the order shown: numbers in `node_labels`, `edge_labels` and
            `node_labels` again.
    """

    edges: np.ndarray
    node_labels: np.ndarray
    edge_labels: np.ndarray

    def triples(self, edges: np.ndarray) -> np.ndarray:
        """Returns the labels of some edges."""
        triples = self.node_labels.take(edges, mode="clip")
        triples[:, 1] = self.edge_labels[edges[:, 1]]
        return triples


def random_edges(
    rng: np.random.Generator, nodes: int, min_degree: int, max_degree: int, edge_names: int
) -> np.ndarray:
    """Returns edges from each of some random points in a square to its nearest neighbours."""
    points = rng.random(2 * nodes).view(complex)
    nearest = abs(points[:, None] - points).argsort(1)[:, 1:]
    degrees = np.minimum(rng.integers(min_degree, max_degree + 1, nodes), nodes - 1)
    sources, ranks = _base.ragged(degrees)
    names = rng.random((nodes, edge_names)).argsort(1)  # distinct among one node's edges
    return np.column_stack([sources, names[sources, ranks], nearest[sources, ranks]])


def random_walk(rng: np.random.Generator, graph: Graph, length: int) -> np.ndarray | None:
    """Returns the edges of a walk that avoids any dead end, if there is one so long."""
    sources, _, targets = graph.edges.T
    # Row k has the nodes from which a walk can take k steps.
    can_walk = np.zeros((length + 1, len(graph.node_labels)), bool)
    can_walk[0] = True
    for steps in range(length):
        can_walk[steps + 1, sources[can_walk[steps, targets]]] = True
    (starts,) = can_walk[length].nonzero()
    if not len(starts):
        return None
    draws = rng.random(length + 1).tolist()
    node, walk = starts[int(draws[length] * len(starts))], []
    for left in reversed(range(length)):
        (choices,) = ((sources == node) & can_walk[left, targets]).nonzero()
        walk.append(choices[int(draws[left] * len(choices))])
        node = targets[walk[-1]]
    return graph.edges[walk]


def blanks(steps: int) -> np.ndarray:
    """Returns blank triples."""
    return np.full((steps, 3), BLANK)


def phase(triples: np.ndarray, targets: np.ndarray | None = None, new: bool = True) -> np.ndarray:
    """Returns the steps of one phase. With `targets`, they are an answer."""
    steps = np.zeros((len(triples), TARGET.stop), np.int32)
    steps[:, TRIPLE], steps[0, NEW_PHASE] = triples, new
    if targets is not None:
        steps[:, DUE], steps[:, TARGET] = 1, targets
    return steps


def episode(graph: Graph, *phases: np.ndarray) -> np.ndarray:
    """Returns the graph's description, a step that ends it, and then the other phases."""
    return np.concatenate([phase(graph.triples(graph.edges), new=False), phase(blanks(1)), *phases])


def padded(arrays: Sequence[np.ndarray], time: int, fill: int = 0) -> np.ndarray:
    """Returns arrays of up to `time` steps as one."""
    result = np.full((len(arrays), time, *arrays[0].shape[1:]), fill, arrays[0].dtype)
    for row, array in zip(result, arrays, strict=True):
        row[: len(array)] = array
    return result


def encode(task: _base.BaseTask, episodes: Sequence[np.ndarray]) -> _base.Batch:
    """Returns a batch whose targets are nine digits a step."""
    time = max(map(len, episodes))
    batch = _base.blank(task, len(episodes), time)
    rows, times = _base.ragged(np.array(list(map(len, episodes))))
    steps = np.concatenate(episodes)
    shown, place = np.nonzero(steps[:, TRIPLE] != BLANK)
    channels = 30 * place[:, None] + [0, 10, 20] + _digits(steps[shown, place])
    batch.inputs[rows[shown, None], times[shown, None], channels] = 1
    batch.inputs[rows, times, OUTPUT_SIZE:] = steps[:, [NEW_PHASE, DUE]]
    due = steps[:, DUE] == 1
    targets = np.zeros((len(episodes), time, 9), np.int32)
    targets[rows[due], times[due]] = _digits(steps[due, TARGET]).reshape(-1, 9)
    batch.mask[rows[due], times[due]] = 1
    return _base.Batch(batch.inputs, targets, batch.mask)


def _digits(labels: np.ndarray) -> np.ndarray:
    return labels[..., None] // _PLACES % 10


def decode(steps: np.ndarray) -> np.ndarray:
    """Returns the triples, [time, 3], that inputs hold or that outputs make likeliest."""
    channels = np.asarray(steps)[:, :OUTPUT_SIZE].reshape(-1, 3, 3, 10)
    return np.where(channels.any((2, 3)), channels.argmax(-1) @ _PLACES, BLANK)
