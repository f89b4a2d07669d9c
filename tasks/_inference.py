"""The inference task (Graves et al. 2016, Methods and Extended Data Table 4)."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from dnc import _checks
from dnc._checks import UserError
from dnc.tasks import _base, _episodes, _graphs
from dnc.tasks._episodes import BLANK, Graph

_EDGE_LABELS = 10
_SHORTEST, _LONGEST = 2, 5
_OF_EACH_LENGTH = 100
_PAPER: list[_graphs.Lesson] = [
    (3, 3, 2, 2, 2, 2),
    (3, 5, 2, 2, 2, 2),
    (4, 6, 2, 4, 2, 2),
    (4, 6, 2, 4, 2, 2),
    (6, 12, 2, 4, 2, 2),
    (12, 18, 2, 4, 2, 2),
    (4, 6, 2, 4, 2, 3),
    (6, 12, 2, 4, 2, 3),
    (12, 18, 2, 4, 2, 3),
    (4, 6, 2, 4, 2, 4),
    (4, 6, 2, 4, 2, 4),
    (6, 12, 2, 4, 2, 4),
    (12, 18, 2, 4, 2, 4),
    (4, 6, 2, 4, 2, 5),
    (6, 12, 2, 4, 2, 5),
    (12, 18, 2, 4, 2, 5),
    (20, 25, 2, 4, 2, 5),
]
# Relations grow first, while graphs are small and cheap.
_QUICK: list[_graphs.Lesson] = [
    (3, 3, 2, 2, 2, 2),
    (3, 5, 2, 2, 2, 2),
    (4, 6, 2, 4, 2, 2),
    (4, 6, 2, 4, 2, 3),
    (4, 6, 2, 4, 2, 4),
    (4, 6, 2, 4, 2, 5),
    (6, 12, 2, 4, 2, 5),
    (12, 18, 2, 4, 2, 5),
]


@functools.cache
def relations(length: int) -> np.ndarray:
    """Returns the edges' labels, [100, length], that the relations of a length stand for."""
    # Trained models depend on these, and only NumPy's legacy generator never changes its stream.
    numbers = np.random.RandomState(length).permutation(_EDGE_LABELS**length)[:_OF_EACH_LENGTH]
    return np.column_stack(np.unravel_index(numbers, (_EDGE_LABELS,) * length))


def _label(length: int, relation: int) -> int:
    """Returns a relation's label. They follow the edges', from 10 to 409."""
    return _EDGE_LABELS + (length - _SHORTEST) * _OF_EACH_LENGTH + relation


@dataclasses.dataclass(frozen=True, kw_only=True)
class Inference(_graphs.GraphTask):
    """A graph, then three queries of a start and a relation; each answer adds where that leads.

    A relation stands for a fixed sequence of edges' labels, which is never shown.
    """

    min_nodes: int = 12
    max_nodes: int = 25
    max_degree: int = 4
    min_length: int = _SHORTEST
    max_length: int = _LONGEST

    _noun = "relation"
    _lessons: ClassVar = {"quick": _QUICK, "paper": _PAPER}
    _edge_labels = _EDGE_LABELS
    _queries = 3
    _attempts = 200
    presets: ClassVar[_base.Presets] = _graphs.RECIPE | _graphs.paper_preset(
        _PAPER[-1], curriculum_accuracy=0.9
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _checks.integers(self, "min_length", "max_length", least=_SHORTEST, most=_LONGEST)

    def _episode(
        self, rng: np.random.Generator, graph: Graph, lengths: list[int]
    ) -> np.ndarray | None:
        if self.graph:  # random labels would rarely spell a long relation
            lengths = lengths[:1] * len(lengths)
            walk = _episodes.random_walk(rng, graph, lengths[0])
            if walk is None or not (spelt := _spell(rng, graph, walk)):
                return None
            graph = spelt[0]
        nowhere = len(graph.node_labels)
        sources, names, targets = graph.edges.T
        following = np.full((nowhere + 1, _EDGE_LABELS), nowhere)
        following[sources, graph.edge_labels[names]] = targets
        answers = []
        for length in lengths:
            ends = np.arange(nowhere)[:, None]
            for labels in relations(length).T:
                ends = following.take(ends * _EDGE_LABELS + labels)
            (possible,) = (ends.ravel() != nowhere).nonzero()
            if not len(possible):
                return None
            start, relation = divmod(possible[rng.integers(len(possible))], _OF_EACH_LENGTH)
            end = graph.node_labels[ends[start, relation]]
            answers.append((graph.node_labels[start], _label(length, relation), end))
        return _asking(graph, np.array(answers))

    def _question(self, rng: np.random.Generator, names: Sequence[str]) -> _graphs.Question:
        walk, graph = self._walk_named(names), self._graph(rng)
        if not _SHORTEST <= len(walk) <= _LONGEST:
            raise UserError(f"A relation has {_SHORTEST} to {_LONGEST} edges, not {len(walk)}.")
        if not (spelt := _spell(rng, graph, walk)):
            raise UserError(
                f"None of the {_OF_EACH_LENGTH} relations of {len(walk)} edges repeats its edges "
                "in this pattern, so no model has learnt it. Ask it in two parts."
            )
        graph, label = spelt
        start, end = graph.node_labels[[walk[0, 0], walk[-1, 2]]]
        expected = np.array([[start, label, end]])
        question = self._posed(rng, graph, _asking(graph, expected), expected)
        question.edges[label] = ", ".join(self._file.edge_names[name] for name in walk[:, 1])
        return question


def _spell(rng: np.random.Generator, graph: Graph, walk: np.ndarray) -> tuple[Graph, int] | None:
    """Labels a graph's edges so that a walk is a relation. Returns the graph and its label."""
    asked, known = walk[:, 1], relations(len(walk))
    repeats_alike = (known[:, :, None] == known[:, None]) == (asked[:, None] == asked)
    if not (fitting := np.flatnonzero(repeats_alike.all((1, 2)))).size:
        return None
    relation = int(rng.choice(fitting))
    labels = np.full(len(graph.edge_labels), BLANK)
    labels[asked] = known[relation]
    unused = rng.permutation(np.setdiff1d(range(_EDGE_LABELS), labels))
    labels[labels == BLANK] = unused[: (labels == BLANK).sum()]
    return dataclasses.replace(graph, edge_labels=labels), _label(len(walk), relation)


def _asking(graph: Graph, answers: np.ndarray) -> np.ndarray:
    phases: list[np.ndarray] = []
    for answer in answers:
        phases += [
            _episodes.phase(np.array([[*answer[:2], BLANK]]), new=bool(phases)),
            _episodes.phase(_episodes.blanks(_episodes.PLANNING_STEPS)),
            _episodes.phase(_episodes.blanks(1), answer[None]),
        ]
    return _episodes.episode(graph, *phases)
