"""When to score, to save, to take the next lesson and to stop. Everything here is pure."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dnc._checkpoints.run import Record
from dnc._recipes.train_config import TrainConfig
from dnc._util.checks import UserError

MOST_DROPPED_IN_A_ROW = 50
# However rare the reports, a run that has diverged is noticed within this many updates.
_LONGEST_UNWATCHED = 1000

# Scores the parameters on a stage of the curriculum: on so many sequences, or on all.
Score = Callable[[int, int | None], dict[str, Any]]


class Position(NamedTuple):
    """How far a run has come. The first five fields are also those of `Run`."""

    step: int
    dropped: int
    stage: int
    outcome: str
    scores: dict[str, Any]
    record: Record = Record()
    dropped_in_a_row: int = 0


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The rules for a task with so many stages, which is solved when `goal` is high enough."""

    train: TrainConfig
    stages: int
    goal: str | None

    @property
    def intervals(self) -> tuple[int, int, int]:
        """There is a pause at each multiple of those that are above 0, and at the last step."""
        return self.train.report_interval, self.train.checkpoint_interval, _LONGEST_UNWATCHED

    def next_pause(self, step: int) -> int:
        """Returns the first step after this one at which `advance` must be called."""
        multiples = ((step // each + 1) * each for each in self.intervals if each > 0)
        return min(self.train.num_training_iterations, *multiples)

    def begin(self, at: Position, score: Score, was_solved: bool, out_of_time: bool) -> Position:
        """Returns the position to train from, which has ended if there is nothing left to do."""
        spent = out_of_time or at.step >= self.train.num_training_iterations
        if not (spent or was_solved or self._waiting(at) == "stalled"):
            return at
        at = at._replace(scores=score(at.stage, None))
        if self._solved(at):
            return at._replace(outcome="solved")
        return at._replace(outcome="finished" if spent else self._waiting(at))

    def recall(self, record: Record, step: int, stage: int, score: Score) -> Position:
        """Scores and ranks a checkpoint from before this training began.

        The record stands if it is that checkpoint's, and the scores are still the same. If they are
        not, the task or the loss has changed, and the position has a new record.
        """
        if record.step == step:  # that report may have ended the stage that it was scored on
            stage = int(record.rank[0])
        stage = min(stage, self.stages - 1)
        at = self._ranked(
            Position(step, 0, stage, "running", score(stage, self.train.report_sequences))
        )
        stands = record.step == step and is_same_rank(record, at.record)
        return at._replace(record=record) if stands else at

    def advance(
        self,
        at: Position,
        losses: Sequence[float],
        score: Score | None,
        interrupted: bool = False,
        out_of_time: bool = False,
    ) -> Position:
        """Returns the position after updates with these losses. Without `score`, it only counts."""
        at = _count(at, losses)
        if at.outcome == "diverged" or score is None:
            return at
        out_of_steps = at.step >= self.train.num_training_iterations
        finished = out_of_steps or (out_of_time and not interrupted)
        on_report = len(losses) > 0 and at.step % self.train.report_interval == 0
        if not (finished or on_report or interrupted):
            return at
        at = at._replace(scores=score(at.stage, self.train.report_sequences))
        if not (finished or on_report):
            return at._replace(outcome="interrupted")
        alone = self._ranked(at._replace(record=Record())).record
        at = self._ranked(at, counts=on_report)
        if finished or self._solved(at):
            at = at._replace(scores=score(at.stage, None))
        if self._solved(at):  # it has passed a harder test, so only a higher accuracy beats it
            is_best = alone.rank[:2] >= at.record.rank[:2]
            return at._replace(outcome="solved", record=alone if is_best else at.record)
        passed = on_report and self._accuracy(at) >= self.train.curriculum_accuracy
        if passed and at.stage < self.stages - 1:
            at = at._replace(stage=at.stage + 1, record=at.record._replace(waited=0))
        ending = "finished" if finished else "interrupted" if interrupted else self._waiting(at)
        return at._replace(outcome=ending)

    def reports(self, at: Position) -> bool:
        """Tells whether a position gets a row in the log."""
        return at.outcome != "running" or at.step % self.train.report_interval == 0

    def saves(self, at: Position, saved_step: int) -> bool:
        """Tells whether a position is to replace the checkpoint of an earlier step."""
        if at.outcome != "running":
            return at.outcome != "diverged"
        interval = self.train.checkpoint_interval
        due = interval > 0 and at.step // interval > saved_step // interval
        # Parameters that are giving NaNs must not replace a checkpoint that did not.
        return due and not at.dropped_in_a_row

    def _ranked(self, at: Position, counts: bool = True) -> Position:
        """Enters a position's scores in its record. If it `counts`, no gain costs patience."""
        accuracy, fit = (
            -math.inf if math.isnan(value) else float(value)
            for value in (self._accuracy(at), -at.scores["loss"])
        )
        old, rank, loss_rank = at.record, (at.stage, accuracy, fit), (at.stage, fit)
        waited = 0 if rank > old.rank or loss_rank > old.loss_rank else old.waited + counts
        step = at.step if rank > old.rank else old.step
        record = Record(step, max(rank, old.rank), max(loss_rank, old.loss_rank), waited)
        return at._replace(record=record)

    def _waiting(self, at: Position) -> str:
        return "stalled" if at.record.waited >= (self.train.patience or math.inf) else "running"

    def _accuracy(self, at: Position) -> float:
        """Returns the goal's score. A task without a goal stays at 0, which is below any target."""
        if self.goal and self.goal not in at.scores:
            scores = ", ".join(at.scores)
            raise UserError(f"The task's goal is {self.goal}, but its scores are {scores}.")
        return at.scores[self.goal] if self.goal else 0

    def _solved(self, at: Position) -> bool:
        may_stop = self.train.early_stop and at.stage == self.stages - 1
        return may_stop and self._accuracy(at) >= self.train.target_accuracy


def is_same_rank(one: Record, other: Record) -> bool:
    """Tells whether two records have the same best scores, but for rounding."""
    pairs = zip(one.rank, other.rank, strict=False)
    return bool(one.rank) and all(math.isclose(*pair, rel_tol=1e-3) for pair in pairs)


def _count(at: Position, losses: Sequence[float]) -> Position:
    """Counts updates. A dropped one has a loss of NaN."""
    dropped, in_a_row, outcome = at.dropped, at.dropped_in_a_row, at.outcome
    for loss in losses:
        dropped += math.isnan(loss)
        in_a_row = in_a_row + 1 if math.isnan(loss) else 0
        if in_a_row >= MOST_DROPPED_IN_A_ROW:
            outcome = "diverged"
    step = at.step + len(losses)
    return at._replace(step=step, dropped=dropped, dropped_in_a_row=in_a_row, outcome=outcome)
