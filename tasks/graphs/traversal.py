"""The traversal task (Graves et al. 2016, Methods and Extended Data Table 3)."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from dnc._util.checks import UserError
from dnc.tasks.graphs import arrays, episodes
from dnc.tasks.graphs.arrays import NOTHING, Graphs
from dnc.tasks.graphs.base import LONGEST, GraphTask
from dnc.tasks.graphs.lessons import lesson
from dnc.tasks.graphs.questions import Question

_PAPER = [
    lesson(3, 10, 2, 4, 1, 1),
    lesson(3, 10, 2, 4, 1, 2),
    lesson(5, 10, 2, 4, 1, 3),
    lesson(5, 10, 2, 4, 1, 4),
    lesson(10, 15, 2, 4, 1, 4),
    lesson(10, 15, 2, 4, 1, 5),
    lesson(10, 20, 2, 4, 1, 5),
    lesson(10, 20, 2, 4, 1, 6),
    lesson(10, 30, 2, 4, 1, 6),
    lesson(10, 30, 2, 4, 1, 7),
    lesson(10, 30, 2, 4, 1, 8),
    lesson(10, 30, 2, 4, 1, 9),
    lesson(10, 40, 2, 6, 1, 10),
    lesson(10, 40, 2, 6, 1, 20),
]
# Walks grow first, while graphs are small and cheap. They grow in one jump, because with gentler
# lessons a model can settle on a method that works only for short walks.
_QUICK = [
    lesson(3, 6, 2, 3, 1, 1),
    lesson(3, 5, 2, 3, 2, 8),
    lesson(6, 12, 2, 4, 1, 12),
]


class Traversal(GraphTask):
    """A graph, then a start and the edges of a random walk; the answer is the walk's triples."""

    _noun = "walk"
    curricula: ClassVar = {"quick": _QUICK, "paper": _PAPER}

    def _episodes_for(
        self, rng: np.random.Generator, graphs: Graphs, lengths: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        walks = arrays.random_walks(rng, graphs, lengths[:, 0], self.max_length)
        return _make_episodes(graphs, walks), walks[:, 0, 0] != NOTHING

    def _question(self, rng: np.random.Generator, names: Sequence[str]) -> Question:
        if not 2 <= len(names) <= LONGEST + 1:
            raise UserError(f"A question is a node to start from, and then 1 to {LONGEST:,} edges.")
        walks, graphs = self._file.follow(names[0], names[1:])[None], self._graphs(rng, 1)
        batch = self._encode(rng, _make_episodes(graphs, walks))
        return self._make_question(batch, graphs, graphs.triples(walks))


def _make_episodes(graphs: Graphs, walks: np.ndarray) -> np.ndarray:
    """Returns the episodes whose answers are these walks."""
    triples, taken = graphs.triples(walks), walks[..., 0] != NOTHING
    blanks = episodes.blanks(*taken.shape)
    query = blanks.copy()
    query[:, 0, 0], query[..., 1] = triples[:, 0, 0], triples[..., 1]
    return episodes.episodes(
        graphs,
        episodes.phase(query, new=False, present=taken),
        episodes.phase(blanks, triples, present=taken),
    )
