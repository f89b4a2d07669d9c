"""The inference task (Graves et al. 2016, Methods and Extended Data Table 4)."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from dnc._util import checks
from dnc._util.checks import UserError
from dnc.tasks.graphs import arrays, episodes
from dnc.tasks.graphs.arrays import NOTHING, Graphs, gather
from dnc.tasks.graphs.base import PlanningTask
from dnc.tasks.graphs.episodes import BLANK
from dnc.tasks.graphs.lessons import lesson
from dnc.tasks.graphs.questions import Question

_EDGE_LABELS = 10
_STAY = _EDGE_LABELS  # a label that leads from every node to itself
_SHORTEST, _LONGEST = 2, 5
_PER_LENGTH = 100  # relations of each length
_PAPER = [
    lesson(3, 3, 2, 2, 2, 2),
    lesson(3, 5, 2, 2, 2, 2),
    lesson(4, 6, 2, 4, 2, 2),
    lesson(4, 6, 2, 4, 2, 2),
    lesson(6, 12, 2, 4, 2, 2),
    lesson(12, 18, 2, 4, 2, 2),
    lesson(4, 6, 2, 4, 2, 3),
    lesson(6, 12, 2, 4, 2, 3),
    lesson(12, 18, 2, 4, 2, 3),
    lesson(4, 6, 2, 4, 2, 4),
    lesson(4, 6, 2, 4, 2, 4),
    lesson(6, 12, 2, 4, 2, 4),
    lesson(12, 18, 2, 4, 2, 4),
    lesson(4, 6, 2, 4, 2, 5),
    lesson(6, 12, 2, 4, 2, 5),
    lesson(12, 18, 2, 4, 2, 5),
    lesson(20, 25, 2, 4, 2, 5),
]
# A model first learns to look up a relation's last edge alone. Loops lead it on from there: they
# make most edges of a walk idle, so each further edge that it follows is rewarded at once.
_QUICK = [
    lesson(3, 5, 2, 3, 2, 2, planning_steps=3, min_edge_labels=2, loop_share=0.7),
    lesson(4, 6, 2, 4, 2, 2, planning_steps=5, min_edge_labels=2, loop_share=0.3),
    lesson(5, 8, 2, 4, 2, 3, planning_steps=7, min_edge_labels=2, loop_share=0.4),
    lesson(6, 10, 2, 4, 2, 4, min_edge_labels=3, loop_share=0.35),
    lesson(6, 12, 2, 4, 2, 5, min_edge_labels=3, loop_share=0.3),
    lesson(8, 14, 2, 4, 2, 5, min_edge_labels=4, loop_share=0.1),
]


@functools.cache
def relations(length: int) -> np.ndarray:
    """Returns the edges' labels, [100, length], that the relations of a length stand for."""
    # Trained models depend on these, and only NumPy's legacy generator never changes its stream.
    numbers = np.random.RandomState(length).permutation(_EDGE_LABELS**length)[:_PER_LENGTH]
    return np.column_stack(np.unravel_index(numbers, (_EDGE_LABELS,) * length))


@functools.cache
def _padded_relations() -> np.ndarray:
    """Returns the relations of each length, [length, 100, 5], padded with `_STAY`."""
    edges = np.full((_LONGEST + 1, _PER_LENGTH, _LONGEST), _STAY)
    for length in range(_SHORTEST, _LONGEST + 1):
        edges[length, :, :length] = relations(length)
    return edges


def _label(length: Any, relation: Any) -> Any:
    """Returns a relation's label. They follow the edges', from 10 to 409."""
    return _EDGE_LABELS + (length - _SHORTEST) * _PER_LENGTH + relation


@dataclasses.dataclass(frozen=True, kw_only=True)
class Inference(PlanningTask):
    """A graph, then three queries of a start and a relation; each answer adds where that leads.

    A relation stands for a fixed sequence of edges' labels, which is never shown.

    Attributes:
        min_edge_labels: Fewest of the 10 edges' labels that a random graph draws from.
    """

    min_nodes: int = 12
    max_nodes: int = 25
    max_degree: int = 4
    min_length: int = _SHORTEST
    max_length: int = _LONGEST
    min_edge_labels: int = _EDGE_LABELS

    _noun = "relation"
    curricula: ClassVar = {"quick": _QUICK, "paper": _PAPER}
    _edge_labels = _EDGE_LABELS
    _queries = 3
    _attempts = 200

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.integers(self, "min_length", "max_length", least=_SHORTEST, most=_LONGEST)
        checks.integers(self, "min_edge_labels", most=_EDGE_LABELS)

    def _usable_names(self, rng: np.random.Generator, exists: np.ndarray) -> np.ndarray:
        counts = rng.integers(self.min_edge_labels, _EDGE_LABELS + 1, (len(exists), 1))
        return np.arange(_EDGE_LABELS) < counts

    def _episodes_for(
        self, rng: np.random.Generator, graphs: Graphs, lengths: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        is_relation = np.ones(len(lengths), bool)
        if self.graph:  # random labels would rarely spell a long relation
            lengths = lengths[:, :1].repeat(self._queries, 1)
            walks = arrays.random_walks(rng, graphs, lengths[:, 0], self.max_length)
            for row, length in enumerate(lengths[:, 0]):
                names, labels = walks[row, :length, 1], graphs.edge_labels[row, :-1]
                is_relation[row] = names[0] != NOTHING and _relabel(rng, names, labels) is not None
        ends = _ends(graphs, lengths).reshape(*lengths.shape, -1)
        chosen = arrays.pick(rng, ends != NOTHING)
        starts, relation = np.divmod(chosen, _PER_LENGTH)
        reached = np.take_along_axis(ends, chosen[..., None], -1)[..., 0]
        answers = (
            gather(graphs.node_labels, starts),
            _label(lengths, relation),
            gather(graphs.node_labels, reached),
        )
        found = is_relation & (chosen != NOTHING).all(1)
        return self._make_episodes(graphs, np.stack(answers, -1)), found

    def _question(self, rng: np.random.Generator, names: Sequence[str]) -> Question:
        if not _SHORTEST <= (count := len(names[1:])) <= _LONGEST:
            raise UserError(f"A relation has {_SHORTEST} to {_LONGEST} edges, not {count}.")
        walk, graphs = self._file.follow(names[0], names[1:]), self._graphs(rng, 1)
        if (label := _relabel(rng, walk[:, 1], graphs.edge_labels[0, :-1])) is None:
            raise UserError(
                f"None of the {_PER_LENGTH} relations of {len(walk)} edges repeats its edges "
                "in this pattern, so no model has learnt it. Ask it in two parts."
            )
        start, end = graphs.node_labels[0, [walk[0, 0], walk[-1, 2]]]
        expected = np.array([[[start, label, end]]])
        batch = self._encode(rng, self._make_episodes(graphs, expected))
        question = self._make_question(batch, graphs, expected)
        question.edges[label] = ", ".join(self._file.edge_names[name] for name in walk[:, 1])
        return question

    def _make_episodes(self, graphs: Graphs, answers: np.ndarray) -> np.ndarray:
        """Returns the episodes whose answers are these triples, [graphs, queries, 3]."""
        phases: list[np.ndarray] = []
        for answer in np.split(answers, answers.shape[1], 1):
            phases += [
                episodes.phase(np.where([True, True, False], answer, BLANK), new=bool(phases)),
                self._planning(len(answer)),
                episodes.phase(episodes.blanks(len(answer), 1), answer),
            ]
        return episodes.episodes(graphs, *phases)


def _ends(graphs: Graphs, lengths: np.ndarray) -> np.ndarray:
    """Returns where each relation leads from each node: [graphs, queries, nodes, relations]."""
    count, places = graphs.node_labels.shape
    sources, names, targets = graphs.edges.transpose(2, 0, 1)
    following = np.full((count, _STAY + 1, places), NOTHING, np.int16)
    following[np.arange(count)[:, None], gather(graphs.edge_labels, names), sources] = targets
    following[:, _STAY, :NOTHING] = np.arange(places - 1)
    labels = _padded_relations()[lengths]
    first = gather(following, labels[..., 0])  # [graphs, queries, relations, nodes]
    # Most walks end at their first edge, so only the others are followed, by flat indices.
    walks = np.flatnonzero(first != NOTHING)
    at = first.take(walks)
    graph_rows = (_STAY + 1) * np.arange(count).reshape(-1, 1, 1)
    for step in range(1, lengths.max()):
        row_starts = places * (graph_rows + labels[..., step])  # [graphs, queries, relations]
        relation_of_walk = walks // places
        at = following.take(row_starts.take(relation_of_walk) + at)
        going = np.flatnonzero(at != NOTHING)
        walks, at = walks.take(going), at.take(going)
    ends = np.full_like(first, NOTHING)
    ends.put(walks, at)
    return ends[..., :NOTHING].swapaxes(2, 3)


def _relabel(rng: np.random.Generator, walk: np.ndarray, labels: np.ndarray) -> int | None:
    """Relabels a graph's edges in place so that a walk is a relation, and returns its label.

    It returns None if no relation repeats its edges in the same pattern as the walk.
    """
    known = relations(len(walk))
    repeats_alike = (known[:, :, None] == known[:, None]) == (walk[:, None] == walk)
    if not (fitting := np.flatnonzero(repeats_alike.all((1, 2)))).size:
        return None
    relation = rng.choice(fitting)
    others = np.setdiff1d(range(len(labels)), walk)
    unused = np.setdiff1d(range(_EDGE_LABELS), known[relation])
    labels[others] = rng.permutation(unused)[: len(others)]
    labels[walk] = known[relation]
    return int(_label(len(walk), relation))
