"""The traversal task (Graves et al. 2016, Methods and Extended Data Table 3)."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from dnc.tasks import _base, _episodes, _graphs
from dnc.tasks._episodes import Graph

_PAPER: list[_graphs.Lesson] = [
    (3, 10, 2, 4, 1, 1),
    (3, 10, 2, 4, 1, 2),
    (5, 10, 2, 4, 1, 3),
    (5, 10, 2, 4, 1, 4),
    (10, 15, 2, 4, 1, 4),
    (10, 15, 2, 4, 1, 5),
    (10, 20, 2, 4, 1, 5),
    (10, 20, 2, 4, 1, 6),
    (10, 30, 2, 4, 1, 6),
    (10, 30, 2, 4, 1, 7),
    (10, 30, 2, 4, 1, 8),
    (10, 30, 2, 4, 1, 9),
    (10, 40, 2, 6, 1, 10),
    (10, 40, 2, 6, 1, 20),
]
# Walks grow first, while graphs are small and cheap.
_QUICK: list[_graphs.Lesson] = [
    (3, 5, 2, 3, 1, 1),
    (3, 6, 2, 3, 1, 2),
    (3, 8, 2, 3, 1, 3),
    (3, 8, 2, 3, 1, 5),
    (3, 8, 2, 4, 1, 8),
    (6, 12, 2, 4, 1, 8),
    (8, 16, 2, 5, 1, 8),
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Traversal(_graphs.GraphTask):
    """A graph, then a start and the edges of a random walk; the answer is the walk's triples."""

    _noun = "walk"
    _lessons: ClassVar = {"quick": _QUICK, "paper": _PAPER}
    presets: ClassVar[_base.Presets] = _graphs.RECIPE | _graphs.paper_preset(
        _PAPER[-1], memory_size=256, curriculum_accuracy=0.9
    )

    def _episode(
        self, rng: np.random.Generator, graph: Graph, lengths: list[int]
    ) -> np.ndarray | None:
        walk = _episodes.random_walk(rng, graph, *lengths)
        return None if walk is None else _asking(graph, walk)

    def _question(self, rng: np.random.Generator, names: Sequence[str]) -> _graphs.Question:
        walk, graph = self._walk_named(names), self._graph(rng)
        return self._posed(rng, graph, _asking(graph, walk), graph.triples(walk))


def _asking(graph: Graph, walk: np.ndarray) -> np.ndarray:
    triples, query = graph.triples(walk), _episodes.blanks(len(walk))
    query[0, 0], query[:, 1] = triples[0, 0], triples[:, 1]
    answer = _episodes.phase(_episodes.blanks(len(walk)), triples)
    return _episodes.episode(graph, _episodes.phase(query, new=False), answer)
