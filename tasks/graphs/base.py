"""What the three graph tasks share: their settings, and how they draw graphs and episodes."""

import abc
import dataclasses
import functools
import itertools
import operator
import os
import re
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import jax
import numpy as np

from dnc._util import checks, machine
from dnc._util.checks import SettingError, UserError
from dnc.tasks import _base
from dnc.tasks.graphs import arrays as _graph_arrays
from dnc.tasks.graphs import edge_list
from dnc.tasks.graphs import episodes as _episodes
from dnc.tasks.graphs import lessons as _graph_lessons
from dnc.tasks.graphs import names as _graph_names
from dnc.tasks.graphs.arrays import Graphs
from dnc.tasks.graphs.episodes import LABELS
from dnc.tasks.graphs.lessons import Lesson
from dnc.tasks.graphs.questions import Question

# A query is taken to be impossible after so many graphs in a row: fewer if they are slow to draw.
_MOST_DRAWS, _MOST_LARGE_DRAWS = 5000, 500
_MOST_PAIRS_OF_NODES = 2**20  # in the graphs that are drawn at once
_LONGEST = 1000
_BYTES_AN_EDGE = 200.0  # in each episode, while it is drawn


@dataclasses.dataclass(frozen=True, kw_only=True)
class GraphTask(_base.BaseTask, abc.ABC):
    """Shows each edge of a new graph once, in random order, and then asks about the graph.

    Attributes:
        min_nodes: Fewest nodes in a random graph.
        max_nodes: Most nodes in a random graph.
        min_degree: Fewest edges that leave a node of a random graph.
        max_degree: Most edges that leave a node of a random graph.
        min_length: Fewest edges in a walk, a path or a relation.
        max_length: Most edges in a walk, a path or a relation.
        graph: A CSV file of source, edge and target, to use in place of random graphs.
        graph_columns: The graph file's source, edge and target, or its two ends alone: by name or,
            if it has no header, by number, as in 1,2,3. By default, its header tells them apart.
        undirected: Whether each row of the graph file is an edge in both directions. By default,
            only a row that says so is.
        graph_as_is: Take the graph file as it is, though names look alike or rows look damaged.
        separator: The character between the file's cells, or tab. By default, the file shows it.
        encoding: The file's encoding, such as cp1252. By default, Unicode.
        lessons: The curriculum of a graph task: quick, or paper.
        loop_share: The chance that an edge of a random graph leads back to its own source.
        rewired_share: The chance that it leads to any other node, not to a near one.
    """

    min_nodes: int = 10
    max_nodes: int = 24
    min_degree: int = 2
    max_degree: int = 6
    min_length: int = 1
    max_length: int = 8
    graph: str | os.PathLike[str] | None = None
    graph_columns: str | None = None
    undirected: bool | None = None
    graph_as_is: bool = False
    separator: str | None = None
    encoding: str | None = None
    lessons: str = "quick"
    loop_share: float = 0.0
    rewired_share: float = 0.0

    input_size, output_size, target_kind = _episodes.INPUT_SIZE, _episodes.OUTPUT_SIZE, "class"
    _noun: ClassVar[str]
    curricula: ClassVar[dict[str, list[Lesson]]]
    _edge_labels: ClassVar[int] = LABELS
    _queries: ClassVar[int] = 1
    # How often to look in a file's graph before deciding that it has no query of a length.
    _attempts: ClassVar[int] = 1

    def __post_init__(self) -> None:
        checks.span(self, "nodes", least=2)
        checks.span(self, "degree")
        checks.span(self, "length")
        checks.integers(self, "max_nodes", most=LABELS)
        checks.integers(self, "max_degree", most=self._edge_labels)
        checks.integers(self, "max_length", most=_LONGEST)
        checks.chances(self, "loop_share", "rewired_share")
        checks.choice("lessons", self.lessons, self.curricula)
        object.__setattr__(self, "graph", _base.absolute(self.graph or "") or None)
        checks.switches(self, "graph_as_is")
        if self.undirected is not None:
            checks.switches(self, "undirected")
        if self.separator in ("tab", r"\t"):  # a tab is hard to type in a shell
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and not re.fullmatch(r'[^"\r\n]', str(self.separator)):
            raise SettingError(f"@separator={self.separator!r} must be one character, or tab.")

    @abc.abstractmethod
    def _episodes_for(
        self, rng: np.random.Generator, graphs: Graphs, lengths: np.ndarray
    ) -> tuple[Any, np.ndarray]:
        """Returns an episode for each graph, and whether the graph has queries of its lengths.

        `lengths` is [graphs, queries]. The episodes are arrays whose shapes do not depend on it.
        """

    @abc.abstractmethod
    def _question(self, rng: np.random.Generator, names: Sequence[str]) -> Question:
        """Returns the episode that asks what a user did."""

    def _encode(self, rng: np.random.Generator, episodes: Any) -> _base.Batch:
        return _episodes.encode(self, episodes)

    def _read(
        self, played: Any, outputs: np.ndarray, expected: np.ndarray
    ) -> tuple[np.ndarray, bool]:
        """Returns the triples that a model answered a question with, and whether they are right."""
        triples = _episodes.decode(outputs[0, np.asarray(played.mask[0]) != 0])
        return triples, np.array_equal(triples, expected)

    @functools.cached_property
    def _file(self) -> _graph_names.NamedGraph:
        if not self.graph:
            raise SettingError("A question needs @graph, a CSV file of source, edge and target.")
        path = Path(self.graph)
        file = _graph_names.numbered(path.name, edge_list.edges(path, self))
        if len(file.edge_names) > self._edge_labels:
            raise UserError(
                f"{file.name} has {len(file.edge_names):,} names of edges, but there are labels "
                f"for {self._edge_labels} in the task {type(self).__name__}; use a part of it."
            )
        if not self.graph_as_is:
            file.refuse_lookalikes()
        return file

    def _graphs(self, rng: np.random.Generator, count: int) -> Graphs:
        """Returns new random graphs or copies of the file's, each with its own labels and order."""
        if self.graph:
            edges = np.tile(self._file.edges, (count, 1, 1))
            nodes, names = len(self._file.nodes), len(self._file.edge_names)
        else:
            edges, names = self._random_edges(rng, count)
            nodes = self.max_nodes
        return Graphs(
            _graph_arrays.shuffled(rng, edges),
            _graph_arrays.random_labels(rng, count, nodes, LABELS),
            _graph_arrays.random_labels(rng, count, names, self._edge_labels),
        )

    def _random_edges(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, int]:
        """Returns the edges of random graphs, and how many names they are drawn from."""
        sizes = rng.integers(self.min_nodes, self.max_nodes + 1, (count, 1))
        exists = np.arange(self.max_nodes) < sizes
        named = self._usable_names(rng, exists)
        degrees = rng.integers(self.min_degree, self.max_degree + 1, exists.shape)
        degrees = np.minimum(degrees, np.minimum(sizes - 1, named.sum(1, keepdims=True))) * exists
        most = min(self.max_degree, self.max_nodes - 1)
        edges = _graph_arrays.nearest_edges(rng, degrees, named, most)
        sources = edges[..., 0]
        if self.rewired_share:
            others = (sources + rng.integers(1, sizes, sources.shape)) % sizes
            edges = _graph_arrays.redirected(rng, edges, others, self.rewired_share)
        if self.loop_share:
            edges = _graph_arrays.redirected(rng, edges, sources, self.loop_share)
        return edges, named.shape[1]

    def _usable_names(self, rng: np.random.Generator, exists: np.ndarray) -> np.ndarray:
        """Returns the names that each random graph's edges may have: as many as it has nodes."""
        return exists

    @property
    def _at_once(self) -> int:
        """The most graphs to draw together."""
        nodes = len(self._file.nodes) if self.graph else self.max_nodes
        return max(1, _MOST_PAIRS_OF_NODES // max(nodes**2, self.least_slots))

    def _draw(self, rng: np.random.Generator, lengths: np.ndarray, patience: int) -> Any:
        """Returns an episode for each row of lengths, or None after so many failures in a row."""
        needed = _BYTES_AN_EDGE * len(lengths) * self.least_slots
        machine.require_memory(needed, "Drawing a batch of this graph", "use a part of the graph")
        parts, filled = [], []
        waiting, failures, tries = np.arange(len(lengths)), 0, 1
        while len(waiting):
            if failures >= patience:
                return None
            rows = np.tile(waiting, tries)[: self._at_once]
            episodes, found = self._episodes_for(rng, self._graphs(rng, len(rows)), lengths[rows])
            parts.append(jax.tree.map(operator.itemgetter(found), episodes))
            filled.append(rows[found])
            waiting = np.setdiff1d(waiting, rows[found])
            failures = 0 if found.any() else failures + len(rows)
            if not found.all():  # a round costs more than a graph does, so try several for each row
                tries = min(2 * tries, self._at_once)
        _, firsts = np.unique(np.concatenate(filled), return_index=True)
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[firsts], *parts)

    @functools.cached_property
    def _longest(self) -> int:
        """`max_length`, or less if the file's graph has nothing so long."""
        if not self.graph:
            return self.max_length
        rng, lengths = np.random.default_rng(0), range(self.min_length, self.max_length + 1)

        def exists(length: int) -> bool:
            return self._draw(rng, np.full((1, self._queries), length), self._attempts) is not None

        found = list(itertools.takewhile(exists, lengths))
        if not found:
            raise SettingError(
                f"{checks.literal(self._file.name)} has no {self._noun} of {self.min_length} "
                "edges; ask for other lengths, with @min_length and @max_length or with @lengths."
            )
        return found[-1]

    def sample(self, rng: np.random.Generator, batch_size: int) -> _base.Batch:
        lengths = rng.integers(self.min_length, self._longest + 1, (batch_size, self._queries))
        patience = _MOST_DRAWS if self._at_once > _MOST_LARGE_DRAWS else _MOST_LARGE_DRAWS
        if (episodes := self._draw(rng, lengths, patience)) is None:
            raise SettingError(
                f"None of {patience:,} graphs had a {self._noun} of {lengths.max()} edges; "
                "lower @max_length, or change @max_nodes or @max_degree."
            )
        return self._encode(rng, episodes)

    @property
    def least_slots(self) -> int:
        """A slot for each edge of a file's graph. A query needs a few more."""
        return len(self._file.edges) if self.graph else 0

    def curriculum(self) -> list[Self]:
        """Returns the lessons on graphs within this task's maxima, and then this task."""
        return _graph_lessons.leading_to(self, self.curricula[self.lessons])

    def describe(self) -> str:
        """Says what the file's graph holds."""
        if not self.graph:
            return ""
        file = self._file
        source, edge, target = file.edges[0]
        line = (
            f"{file.name} has {len(file.nodes):,} nodes and {len(file.edges):,} edges, such as "
            f"{file.nodes[source]} --{file.edge_names[edge]}--> {file.nodes[target]}."
        )
        if self._longest < self.max_length:
            line += f" It has no {self._noun} of {self._longest + 1}, so lengths stop before that."
        return line

    def ask(self, *names: str, seed: int = 0) -> Question:
        """Returns a question about the file's graph. `seed` draws its labels and its order."""
        checks.integers(types.SimpleNamespace(seed=seed), "seed", least=0)
        return self._question(np.random.default_rng(seed), names)

    def _posed(
        self, rng: np.random.Generator, graphs: Graphs, episodes: Any, expected: np.ndarray
    ) -> Question:
        """Returns the question for a batch of one graph."""
        nodes = dict(zip(graphs.node_labels[0, :-1].tolist(), self._file.nodes, strict=True))
        edges = dict(zip(graphs.edge_labels[0, :-1].tolist(), self._file.edge_names, strict=True))
        return Question(self, self._encode(rng, episodes), nodes, edges, expected[0])

    def _walk_named(self, names: Sequence[str]) -> np.ndarray:
        """Returns the edges of the walk that a start and some edges' names ask for."""
        file = self._file
        if not 2 <= len(names) <= _LONGEST + 1:
            raise UserError(
                f"A question is a node to start from, and then 1 to {_LONGEST:,} edges."
            )
        return file.follow(file.node(names[0]), list(map(file.edge_name, names[1:])))


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlanningTask(GraphTask):
    """A graph task that gives the model time to think.

    Attributes:
        planning_steps: Blank steps between a query and its answer.
    """

    planning_steps: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.integers(self, "planning_steps", least=0, most=_LONGEST)

    def _planning(self, episodes: int) -> np.ndarray:
        return _episodes.phase(_episodes.blanks(episodes, self.planning_steps))
