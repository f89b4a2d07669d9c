"""The shortest-path task (Graves et al. 2016, Methods and Extended Data Table 5)."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import csgraph, csr_array

from dnc import _checks
from dnc._checks import SettingError, UserError
from dnc.tasks import _base, _episodes, _graphs
from dnc.tasks._episodes import BLANK, OUTPUT_SIZE, Graph

_FEWEST_MOVES_ALLOWED = 10
_OUT_OF_REACH = -1
_IMPOSSIBLE = -1e9  # finite, so that a step with no edge to choose still has a gradient of zero
_PAPER: list[_graphs.Lesson] = [
    (5, 10, 1, 2, 2, 2),
    (5, 20, 1, 2, 2, 2),
    (10, 20, 1, 2, 2, 2),
    (10, 20, 1, 2, 2, 3),
    (10, 20, 1, 3, 2, 3),
    (10, 20, 2, 3, 2, 3),
    (10, 20, 2, 3, 2, 4),
    (10, 20, 2, 4, 2, 4),
    (10, 25, 2, 4, 2, 4),
    (10, 25, 2, 4, 2, 5),
    (10, 25, 2, 4, 2, 5),
    (15, 25, 2, 4, 2, 5),
    (15, 25, 2, 5, 2, 5),
    (20, 25, 2, 5, 2, 5),
    (20, 25, 2, 6, 2, 5),
]
_QUICK: list[_graphs.Lesson] = [
    (4, 6, 1, 3, 1, 2),
    (5, 8, 2, 3, 1, 2),
    (6, 10, 2, 3, 2, 3),
    (8, 14, 2, 4, 2, 4),
    (10, 20, 2, 5, 2, 5),
]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Journeys(_base.Batch):
    """The targets are the node that each move starts from. All but `distance` are [batch, time].

    Attributes:
        shows_edge: Whether a step shows an edge. The next four are of that edge.
        source: Its source's label.
        end: Its target's label.
        remaining: The moves from its target to the goal.
        is_best: Whether it begins a shortest path from its source to the goal.
        guided: Whether, in training, the teacher makes the move of this step.
        move: The step that showed the edge that is taken at this step.
        distance: The moves from the start to the goal.
    """

    shows_edge: Any
    source: Any
    end: Any
    remaining: Any
    is_best: Any
    guided: Any
    move: Any
    distance: Any


class _Journey(NamedTuple):
    steps: np.ndarray
    start: int
    distance: int
    remaining: np.ndarray
    is_best: np.ndarray


def _distances(graph: Graph) -> np.ndarray:
    """Returns the fewest moves from each node to each other."""
    nodes = len(graph.node_labels)
    sources, _, targets = graph.edges[graph.edges[:, 0].argsort()].T.astype(np.int32)
    starts = np.searchsorted(sources, np.arange(nodes + 1)).astype(np.int32)
    matrix = csr_array((np.ones(len(targets)), targets.copy(), starts), (nodes, nodes))
    moves = csgraph.dijkstra(matrix, unweighted=True)
    return np.where(np.isinf(moves), _OUT_OF_REACH, moves).astype(np.int32)


def _scores(journey: _Journeys, output: Array, node: Array, only_best: Any = False) -> Array:
    """Returns the policy's logit for the edge of each step, if that edge leaves the node.

    The paper sums the log-probabilities of a triple's nine digits. Their normalisers are the same
    for every triple, so the sum of the logits gives the same policy.
    """
    logits = jnp.matmul(journey.inputs[:, :OUTPUT_SIZE], output, precision="highest")
    allowed = journey.shows_edge & (journey.source == node)
    allowed &= journey.is_best | jnp.logical_not(only_best)
    return jnp.where(allowed, logits, _IMPOSSIBLE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShortestPath(_graphs.GraphTask):
    """A graph, then a start and a goal. After ten steps to plan, the model makes a move a step.

    Each move is the likeliest of the edges that leave the node it is at, and is the next input.

    Attributes:
        teacher_share: The share of moves in training that are made to keep to a shortest path.
    """

    max_nodes: int = 25
    min_length: int = 2
    max_length: int = 5
    teacher_share: float = 0.8

    target_kind = "custom"
    _noun = "shortest path"
    _lessons: ClassVar = {"quick": _QUICK, "paper": _PAPER}
    presets: ClassVar[_base.Presets] = _graphs.RECIPE | _graphs.paper_preset(
        _PAPER[-1], curriculum_review=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _checks.number(self, "teacher_share", zero=True)
        if self.teacher_share > 1:
            raise SettingError(f"@teacher_share={self.teacher_share} must be at most 1.")

    @property
    def goal(self) -> str:  # type: ignore[override]
        """The paper's lessons allow one move too many."""
        return "within_one_move" if self.lessons == "paper" else "sequence_accuracy"

    @property
    def feedback_steps(self) -> int:
        """The moves after which a journey ends, wherever it is."""
        return max(_FEWEST_MOVES_ALLOWED, 2 * self.max_length)

    def _episode(self, rng: np.random.Generator, graph: Graph, lengths: list[int]) -> Any:
        distances = _distances(graph)
        if not len(pairs := np.argwhere(distances == lengths[0])):
            return None
        return self._journey(graph, distances, *pairs[rng.integers(len(pairs))])

    def _journey(self, graph: Graph, distances: np.ndarray, start: int, goal: int) -> _Journey:
        labels, moves = graph.node_labels, _episodes.blanks(self.feedback_steps)
        steps = _episodes.episode(
            graph,
            _episodes.phase(np.array([[labels[start], BLANK, labels[goal]]]), new=False),
            _episodes.phase(_episodes.blanks(_episodes.PLANNING_STEPS)),
            _episodes.phase(moves, np.zeros_like(moves)),
        )
        before, after = distances[graph.edges[:, ::2].T, goal]
        is_best = (before > 0) & (after == before - 1)
        return _Journey(steps, labels[start], distances[start, goal], after, is_best)

    def _encode(self, rng: np.random.Generator, episodes: list[_Journey]) -> _Journeys:
        steps, starts, distances, remaining, is_best = zip(*episodes, strict=True)
        batch = _episodes.encode(self, steps)
        shape = batch.mask.shape
        triples = _episodes.padded(steps, shape[1])
        return _Journeys(
            inputs=batch.inputs,
            targets=np.int32(batch.mask) * np.int32(starts)[:, None],  # type: ignore[arg-type, index]
            mask=batch.mask,
            shows_edge=np.arange(shape[1]) < np.array(list(map(len, remaining)))[:, None],
            source=triples[..., 0],
            end=triples[..., 2],
            remaining=_episodes.padded(remaining, shape[1]),
            is_best=_episodes.padded(is_best, shape[1]),
            guided=rng.random(shape) < self.teacher_share,
            move=np.zeros(shape, np.int32),
            distance=np.array(distances),
        )

    def feed_back(self, sequence: Any, step: Array, output: Array, training: bool) -> _Journeys:
        """Makes a move. The teacher's is the model's favourite among the best."""
        guided = sequence.guided[step] & training
        edge = _scores(sequence, output, sequence.targets[step], guided).argmax()
        triple = sequence.inputs[edge, :OUTPUT_SIZE]
        is_later = jnp.arange(len(sequence.mask), dtype=jnp.int32) > step
        return dataclasses.replace(
            sequence,
            inputs=sequence.inputs.at[step + 1, :OUTPUT_SIZE].set(triple),
            targets=sequence.targets.at[step + 1].set(sequence.end[edge]),
            mask=jnp.where(is_later & (sequence.remaining[edge] <= 0), 0, sequence.mask),
            move=sequence.move.at[step].set(edge.astype(jnp.int32)),
        )

    def default_loss(self, outputs: Array, batch: _Journeys) -> Array:
        """Returns minus the log of the policy's chance of a best move, summed over the moves."""

        def of_move(journey: _Journeys, outputs: Array, step: Array) -> Array:
            every, best = (
                jax.nn.logsumexp(_scores(journey, outputs[step], journey.targets[step], only_best))
                for only_best in (False, True)
            )
            weight = jnp.asarray(journey.mask).at[step].get(mode="fill", fill_value=0)
            return weight * (every - best)

        def of_journey(journey: _Journeys, outputs: Array) -> Array:
            steps = (journey.mask != 0).argmax() + jnp.arange(self.feedback_steps)
            return jax.vmap(of_move, (None, None, 0))(journey, outputs, steps).sum()

        return jax.vmap(of_journey)(batch, outputs)

    def tally(self, batch: _Journeys, outputs: np.ndarray) -> dict[str, float]:
        """Counts the journeys that reached the goal, by how many moves too many they took."""
        rows = np.arange(len(batch.mask))
        last = batch.move[rows, _base.lengths_of(batch.mask) - 1]
        arrived = (batch.remaining[rows, last] == 0) & ~np.isnan(outputs).any((1, 2))
        spare = np.count_nonzero(batch.mask, 1) - batch.distance
        return {
            "sequence_accuracy": (arrived & (spare == 0)).sum(),
            "within_one_move": (arrived & (spare <= 1)).sum(),
            "arrived": arrived.sum(),
        }

    def summarise(self, totals: Mapping[str, float]) -> dict[str, Any]:
        names = "sequence_accuracy", "within_one_move", "arrived"
        return {name: totals[name] / totals["sequences"] for name in names}

    def _question(self, rng: np.random.Generator, names: Sequence[str]) -> _graphs.Question:
        file = self._file
        if len(names) != 2:
            raise UserError(f"A question is two nodes, a start and a goal, not {len(names)} names.")
        start, goal = map(file.node, names)
        graph = self._graph(rng)
        distances = _distances(graph)
        if start == goal:
            raise UserError(f"The start and the goal are both {file.nodes[goal]}.")
        if distances[start, goal] == _OUT_OF_REACH:
            raise UserError(
                f"{file.name} has no path from {file.nodes[start]} to {file.nodes[goal]}. "
                "Each row is an edge in one direction only."
            )
        # A journey must be allowed the moves that it needs.
        task = dataclasses.replace(self, max_length=max(self.max_length, distances[start, goal]))
        journey, path, node = task._journey(graph, distances, start, goal), [], start
        while node != goal:
            path.append(graph.edges[journey.is_best & (graph.edges[:, 0] == node)][0])
            node = path[-1][2]
        return task._posed(rng, graph, journey, graph.triples(np.array(path)))

    def _read(
        self, played: Any, outputs: np.ndarray, expected: np.ndarray
    ) -> tuple[np.ndarray, bool]:
        played = jax.tree.map(np.asarray, played)
        triples = _episodes.decode(played.inputs[0, played.move[0, played.mask[0] != 0]])
        return triples, bool(self.tally(played, outputs)["sequence_accuracy"])
