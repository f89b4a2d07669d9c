"""One question about a file's graph, and a model's answer, in the file's own names."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dnc.tasks import _base

Triple = tuple[str, str, str]


def arrow(triple: Triple) -> str:
    """Returns an edge as text."""
    return "{} --{}--> {}".format(*triple)


class Answer(NamedTuple):
    """What a model answered, in a graph's own names. A label that names nothing is "?".

    Attributes:
        steps: The source, the edge and the target of each step.
        correct: Whether it is a right answer for the graph.
        expected: The steps of a right answer.
    """

    steps: list[Triple]
    correct: bool
    expected: list[Triple]

    def describe(self) -> str:
        """Returns a line for each step, and then whether that is right."""
        correction = ["That is wrong. A right answer is:", *map(arrow, self.expected)]
        verdict = ["That is right."] if self.correct else correction
        return "\n".join([*map(arrow, self.steps), *verdict])


@dataclasses.dataclass(frozen=True)
class Question:
    """One question about a file's graph.

    Attributes:
        task: The task to pass to `dnc.play`.
        batch: Its episode, for `dnc.play` and then `dnc.apply`.
        nodes: The name of each node's label.
        edges: The name of each edge's label.
        expected: The labels of a right answer.
    """

    task: _base.Task
    batch: _base.Batch
    nodes: dict[int, str]
    edges: dict[int, str]
    expected: np.ndarray
    _read_answer: Callable[..., tuple[np.ndarray, bool]] = dataclasses.field(repr=False)

    def named(self, triples: np.ndarray) -> list[Triple]:
        """Returns triples of labels in the graph's names."""
        return [
            (self.nodes.get(source, "?"), self.edges.get(edge, "?"), self.nodes.get(target, "?"))
            for source, edge, target in triples.tolist()
        ]

    def answer(self, played: _base.Batch, outputs: np.ndarray) -> Answer:
        """Reads the answer from the batch that `dnc.play` gave, and the model's outputs for it."""
        triples, correct = self._read_answer(played, np.asarray(outputs), self.expected)
        return Answer(self.named(triples), correct, self.named(self.expected))
