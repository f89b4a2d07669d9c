"""One question about a file's graph, and a model's answer, in the file's own names."""

import dataclasses
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dnc.tasks import _base

if TYPE_CHECKING:
    from dnc.tasks.graphs.base import GraphTask

Triple = tuple[str, str, str]


class Answer(NamedTuple):
    """What a model answered, in a graph's own names. A label that names nothing is "?".

    Attributes:
        steps: The source, the edge and the target of each step.
        correct: Whether the graph bears it out.
        expected: The steps of a right answer.
    """

    steps: list[Triple]
    correct: bool
    expected: list[Triple]


@dataclasses.dataclass(frozen=True)
class Question:
    """One question about a file's graph.

    Attributes:
        batch: Its episode, for `dnc.play` and then `dnc.apply`.
        nodes: The name of each node's label.
        edges: The name of each edge's label.
        expected: The labels of a right answer.
    """

    task: "GraphTask"
    batch: _base.Batch
    nodes: dict[int, str]
    edges: dict[int, str]
    expected: np.ndarray

    def named(self, triples: np.ndarray) -> list[Triple]:
        """Returns triples of labels in the graph's names."""
        return [
            (self.nodes.get(source, "?"), self.edges.get(edge, "?"), self.nodes.get(target, "?"))
            for source, edge, target in triples.tolist()
        ]

    def answer(self, played: _base.Batch, outputs: np.ndarray) -> Answer:
        """Reads the answer from the batch that `dnc.play` gave, and the model's outputs for it."""
        triples, correct = self.task._read(played, np.asarray(outputs), self.expected)
        return Answer(self.named(triples), correct, self.named(self.expected))
