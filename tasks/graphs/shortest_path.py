"""The shortest-path task (Graves et al. 2016, Methods and Extended Data Table 5)."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dnc._util import checks
from dnc._util.checks import UserError
from dnc.tasks import _base
from dnc.tasks.graphs import arrays, episodes
from dnc.tasks.graphs.arrays import NOTHING, OUT_OF_REACH, Graphs, gather
from dnc.tasks.graphs.base import PlanningTask
from dnc.tasks.graphs.episodes import OUTPUT_SIZE
from dnc.tasks.graphs.lessons import lesson
from dnc.tasks.graphs.questions import Question

_MIN_MOVES_ALLOWED = 10
_IMPOSSIBLE = -1e9  # finite, so that a step with no edge to choose still has a gradient of zero
_PAPER = [
    lesson(5, 10, 1, 2, 2, 2),
    lesson(5, 20, 1, 2, 2, 2),
    lesson(10, 20, 1, 2, 2, 2),
    lesson(10, 20, 1, 2, 2, 3),
    lesson(10, 20, 1, 3, 2, 3),
    lesson(10, 20, 2, 3, 2, 3),
    lesson(10, 20, 2, 3, 2, 4),
    lesson(10, 20, 2, 4, 2, 4),
    lesson(10, 25, 2, 4, 2, 4),
    lesson(10, 25, 2, 4, 2, 5),
    lesson(10, 25, 2, 4, 2, 5),
    lesson(15, 25, 2, 4, 2, 5),
    lesson(15, 25, 2, 5, 2, 5),
    lesson(20, 25, 2, 5, 2, 5),
    lesson(20, 25, 2, 6, 2, 5),
]
# Near neighbours mostly point at each other, so a model can guess the second ring around the goal
# from the goal's own edges, and stall there. In a rewired graph it has to search.
_QUICK = [
    lesson(5, 8, 1, 2, 1, 4, planning_steps=4, rewired_share=1, hint_weight=1),
    lesson(6, 10, 2, 3, 2, 4, planning_steps=5, rewired_share=0.3, hint_weight=1),
    lesson(3, 7, 0, 3, 1, 4, rewired_share=0.3),  # like a user's first graph: tiny, with dead ends
    lesson(10, 18, 2, 5, 2, 4),
]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Journeys(_base.Batch):
    """A batch of journeys. A step's target is the node that its move starts from.

    Each added field is [batch, time], except `distance`, which is [batch].

    Attributes:
        shows_edge: Whether a step shows an edge. The next four are of that edge.
        source: Its source's label.
        end: Its target's label.
        remaining: The moves from its target to the goal.
        is_best: Whether it begins a shortest path from its source to the goal.
        guided: Whether, in training, the teacher makes the move of this step.
        hint: The weight of a step's hint. The first is at the query, and the rest follow it.
        move: The step that showed the edge that is taken at this step.
        distance: The moves from the start to the goal.
    """

    shows_edge: Any
    source: Any
    end: Any
    remaining: Any
    is_best: Any
    guided: Any
    hint: Any
    move: Any
    distance: Any


class _Solved(NamedTuple):
    """Episodes, with the fields of `_Journeys` that come from finding their shortest paths."""

    steps: np.ndarray
    start: np.ndarray
    distance: np.ndarray
    remaining: np.ndarray
    is_best: np.ndarray


def _logits(journey: _Journeys, output: Array, allowed: Array) -> Array:
    """Returns an output's logit for the edge of each step, if that edge is allowed.

    The paper sums the log-probabilities of a triple's nine digits. Their normalisers are the same
    for every triple, so the sum of the logits gives the same policy.
    """
    logits = jnp.matmul(journey.inputs[:, :OUTPUT_SIZE], output, precision="highest")
    return jnp.where(journey.shows_edge & allowed, logits, _IMPOSSIBLE)


def _move_logits(journey: _Journeys, output: Array, step: Array, only_best: Any) -> Array:
    """Returns the logits of the edges that leave the node where the model is at a step."""
    leaves = journey.source == journey.targets[step]
    return _logits(journey, output, leaves & (journey.is_best | jnp.logical_not(only_best)))


def _move_loss(journey: _Journeys, outputs: Array, move: Array) -> Array:
    """Returns minus the log of the policy's chance of a best move."""
    step = (journey.mask != 0).argmax() + move
    every, best = (
        jax.nn.logsumexp(_move_logits(journey, outputs[step], step, only_best))
        for only_best in (False, True)
    )
    return jnp.take(journey.mask, step, fill_value=0) * (every - best)


def _hint_loss(journey: _Journeys, outputs: Array, ring: Array) -> Array:
    """Returns how far an output is from pointing evenly at one ring of a search from the goal.

    Ring k has the edges that begin a shortest path of k + 1 moves to the goal. The loss is
    KL(uniform over the ring || softmax over all edges).
    """
    step = (journey.hint != 0).argmax() + ring
    logs = jax.nn.log_softmax(_logits(journey, outputs[step], journey.shows_edge))
    in_ring = journey.shows_edge & journey.is_best & (journey.remaining == ring)
    size = jnp.maximum(in_ring.sum(dtype=logs.dtype), 1)
    divergence = -logs.sum(where=in_ring) / size - jnp.log(size)
    return jnp.take(journey.hint, step, fill_value=0) * divergence


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShortestPath(PlanningTask):
    """A graph, then a start and a goal. After time to plan, the model makes a move a step.

    Each move is the likeliest of the edges that leave the node it is at, and is the next input.

    Attributes:
        teacher_share: The share of moves in training that are made to keep to a shortest path.
        hint_weight: The weight of a loss that teaches a search from the goal, while it plans.
    """

    max_nodes: int = 25
    min_length: int = 2
    max_length: int = 5
    teacher_share: float = 0.8
    hint_weight: float = 0.0

    target_kind = "custom"
    _noun = "shortest path"
    curricula: ClassVar = {"quick": _QUICK, "paper": _PAPER}

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.chances(self, "teacher_share")
        checks.number(self, "hint_weight", zero=True)

    @property
    def goal(self) -> str:  # type: ignore[override]
        """The score that passes a lesson. The paper's lessons allow one move too many."""
        return "within_one_move" if self.lessons == "paper" else "sequence_accuracy"

    @property
    def feedback_steps(self) -> int:
        """The moves after which a journey ends, wherever it is."""
        return max(_MIN_MOVES_ALLOWED, 2 * self.max_length)

    def curriculum(self) -> list[Self]:
        """Returns the lessons. They have hints only if this task has."""
        lessons = super().curriculum()
        if self.hint_weight:
            return lessons
        return [dataclasses.replace(stage, hint_weight=0) for stage in lessons]

    @functools.cached_property
    def _file_distances(self) -> np.ndarray:
        return arrays.distances(self._file.edges[None], len(self._file.nodes))

    def _episodes_for(
        self, rng: np.random.Generator, graphs: Graphs, lengths: np.ndarray
    ) -> tuple[_Solved, np.ndarray]:
        if self.graph:
            distances = self._file_distances.repeat(len(lengths), 0)
        else:
            distances = arrays.distances(graphs.edges, self.max_nodes)
        pairs = arrays.pick(rng, distances.reshape(len(lengths), -1) == lengths)
        starts, goals = np.divmod(pairs, distances.shape[1])
        return self._solve(graphs, starts, goals, distances), pairs != NOTHING

    def _solve(
        self, graphs: Graphs, starts: np.ndarray, goals: np.ndarray, distances: np.ndarray
    ) -> _Solved:
        query = graphs.triples(np.stack(np.broadcast_arrays(starts, NOTHING, goals), -1)[:, None])
        moves = episodes.blanks(len(starts), self.feedback_steps)
        steps = episodes.episodes(
            graphs,
            episodes.phase(query, new=False),
            self._planning(len(starts)),
            episodes.phase(moves, np.zeros_like(moves)),
        )
        to_goal = gather(distances.swapaxes(1, 2), goals).astype(np.int32)
        before, after = gather(to_goal, graphs.edges[..., 0]), gather(to_goal, graphs.edges[..., 2])
        return _Solved(steps, query[:, 0, 0], gather(to_goal, starts), after, after == before - 1)

    def _encode(self, rng: np.random.Generator, solved: _Solved) -> _Journeys:
        batch = episodes.encode(self, solved.steps)
        shape, edges = batch.mask.shape, solved.remaining.shape[1]

        def by_step(of_edges: np.ndarray) -> np.ndarray:
            """The edges come first in an episode, so an edge's number is its step."""
            return np.pad(of_edges, [(0, 0), (0, max(0, shape[1] - edges))])[:, : shape[1]]

        query = batch.mask.argmax(1) - self.planning_steps - 1
        ring = np.arange(shape[1]) - query[:, None]
        hinted = (ring >= 0) & (ring < solved.distance[:, None]) & (ring <= self.planning_steps)
        description = solved.steps[:, :edges]
        return _Journeys(
            inputs=batch.inputs,
            targets=(batch.mask * solved.start[:, None]).astype(np.int32),
            mask=batch.mask,
            shows_edge=by_step(description[..., episodes.PRESENT] == 1),
            source=by_step(description[..., 0]),
            end=by_step(description[..., 2]),
            remaining=by_step(solved.remaining),
            is_best=by_step(solved.is_best),
            guided=rng.random(shape) < self.teacher_share,
            hint=hinted * np.float32(self.hint_weight),
            move=np.zeros(shape, np.int32),
            distance=solved.distance,
        )

    def feed_back(self, sequence: Any, step: Array, output: Array, training: bool) -> _Journeys:
        """Makes a move. On a guided step, it is the model's likeliest among the best moves."""
        guided = sequence.guided[step] & training
        edge = _move_logits(sequence, output, step, guided).argmax()
        triple = sequence.inputs[edge, :OUTPUT_SIZE]
        is_later = jnp.arange(len(sequence.mask), dtype=jnp.int32) > step
        ends = (sequence.remaining[edge] == 0) | (sequence.remaining[edge] == OUT_OF_REACH)
        return dataclasses.replace(
            sequence,
            inputs=sequence.inputs.at[step + 1, :OUTPUT_SIZE].set(triple),
            targets=sequence.targets.at[step + 1].set(sequence.end[edge]),
            mask=jnp.where(is_later & ends, 0, sequence.mask),
            move=sequence.move.at[step].set(edge.astype(jnp.int32)),
        )

    def default_loss(self, outputs: Array, batch: _Journeys) -> Array:
        """Returns the loss of each journey's moves, plus that of any hints."""

        def of_journey(journey: _Journeys, outputs: Array) -> Array:
            moves, rings = jnp.arange(self.feedback_steps), jnp.arange(self.max_length)
            of_moves = jax.vmap(_move_loss, (None, None, 0))(journey, outputs, moves)
            of_hints = jax.vmap(_hint_loss, (None, None, 0))(journey, outputs, rings)
            return of_moves.sum() + of_hints.sum()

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

    def _question(self, rng: np.random.Generator, names: Sequence[str]) -> Question:
        file = self._file
        if len(names) != 2:
            raise UserError(
                f"A question is two nodes, a start and a goal, but this has {len(names)}."
            )
        start, goal = map(file.find, names)
        graphs, distances = self._graphs(rng, 1), self._file_distances
        if start == goal:
            raise UserError(f"The start and the goal are both {file.nodes[goal]}.")
        if (distance := distances[0, start, goal]) == OUT_OF_REACH:
            raise UserError(
                f"{file.name} has no path from {file.nodes[start]} to {file.nodes[goal]}. "
                "Each row is an edge in one direction only."
            )
        # A journey must be allowed the moves that it needs.
        task = dataclasses.replace(self, max_length=max(self.max_length, int(distance)))
        solved = task._solve(graphs, np.array([start]), np.array([goal]), distances)
        best, path, node = graphs.edges[solved.is_best], [], start
        while node != goal:
            path.append(best[best[:, 0] == node][0])
            node = path[-1][2]
        expected = graphs.triples(np.array([path]))
        return task._make_question(task._encode(rng, solved), graphs, expected)

    def _read_answer(
        self, played: Any, outputs: np.ndarray, expected: np.ndarray
    ) -> tuple[np.ndarray, bool]:
        played = jax.tree.map(np.asarray, played)
        triples = episodes.decode(played.inputs[0, played.move[0, played.mask[0] != 0]])
        return triples, bool(self.tally(played, outputs)["sequence_accuracy"])
