"""When to score, to save, to advance the curriculum and to stop. Everything here is pure."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dnc._checkpoints.run import BestScore
from dnc._recipes.train_config import TrainConfig
from dnc._util.checks import UserError

MOST_DROPPED_IN_A_ROW = 50
# However rare the reports, a run that has diverged is noticed within this many updates.
_MAX_PAUSE_INTERVAL = 1000

# Scores the parameters, given a stage of the curriculum and the most sequences (None for all).
Score = Callable[[int, int | None], dict[str, Any]]


class Position(NamedTuple):
    """How far a run has come. The first six fields are also those of `Run`."""

    step: int
    dropped: int
    stage: int
    outcome: str
    scores: dict[str, Any]
    cooldown_end: int = 0
    record: BestScore = BestScore()
    dropped_in_a_row: int = 0


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The rules of a run, for a task of `stages` stages that is judged by its score `goal`."""

    train: TrainConfig
    stages: int
    goal: str | None

    @property
    def intervals(self) -> tuple[int, int, int]:
        """Training pauses at the multiples of each interval above 0, and at the last step."""
        return (self.train.report_interval, self.train.checkpoint_interval, _MAX_PAUSE_INTERVAL)

    def next_pause(self, step: int) -> int:
        """Returns the first step after this one at which `advance` must be called."""
        multiples = ((step // each + 1) * each for each in self.intervals if each > 0)
        return min(self.train.num_training_iterations, *multiples)

    def begin(self, at: Position, score: Score, was_solved: bool, out_of_time: bool) -> Position:
        """Returns the position to train from, which has ended if there is nothing left to do."""
        if not (self.train.early_stop and self.train.cooldown_iterations):
            at = at._replace(cooldown_end=0)  # the run was stored under other settings
        at_limit = out_of_time or at.step >= self.train.num_training_iterations
        is_over = was_solved and at.cooldown_end <= at.step  # or a limit cut its cooldown short
        if not (at_limit or is_over or self._outcome(at) == "stalled"):
            return at
        at = at._replace(scores=score(at.stage, None))
        if self._solved(at):
            return at._replace(outcome="solved")
        return at._replace(outcome="finished" if at_limit else self._outcome(at))

    def recall(self, record: BestScore, step: int, stage: int, score: Score) -> Position:
        """Scores a stored checkpoint again, and returns its position.

        `record` is kept if it is this checkpoint's and the scores still match it. Otherwise the
        task or the loss may have changed, and the position gets a new record.
        """
        if record.step == step:  # the run may have advanced a stage right after that score
            stage = int(record.rank[0])
        stage = min(stage, self.stages - 1)
        scores = score(stage, self.train.report_sequences)
        at = self._with_best(Position(step, 0, stage, "running", scores))
        is_kept = record.step == step and is_same_rank(record, at.record)
        return at._replace(record=record) if is_kept else at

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
        latest = self._with_best(at._replace(record=BestScore())).record
        at = self._with_best(at, counts=on_report)
        has_cooled = 0 < at.cooldown_end <= at.step
        if has_cooled:
            at = at._replace(cooldown_end=0)
        if finished or (self._solved(at) and not at.cooldown_end):
            at = at._replace(scores=score(at.stage, None))
        if self._solved(at) and (finished or has_cooled or not self.train.cooldown_iterations):
            # It passed on all sequences, so only a higher accuracy beats it.
            is_best = latest.rank[:2] >= at.record.rank[:2]
            return at._replace(outcome="solved", record=latest if is_best else at.record)
        if self._solved(at) and not at.cooldown_end:
            interval = self.train.report_interval  # only a report can end a cooldown
            reports = math.ceil(self.train.cooldown_iterations / interval)
            at = at._replace(cooldown_end=at.step + reports * interval)
        passed = on_report and self._accuracy(at) >= self.train.curriculum_accuracy
        if passed and at.stage < self.stages - 1:
            at = at._replace(stage=at.stage + 1, record=at.record._replace(waited=0))
        ending = "finished" if finished else "interrupted" if interrupted else self._outcome(at)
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

    def _with_best(self, at: Position, counts: bool = True) -> Position:
        """Updates the best score. If there is no gain and the report `counts`, patience is used."""
        accuracy, minus_loss = (
            -math.inf if math.isnan(value) else float(value)
            for value in (self._accuracy(at), -at.scores["loss"])
        )
        old, rank, loss_rank = at.record, (at.stage, accuracy, minus_loss), (at.stage, minus_loss)
        waited = 0 if rank > old.rank or loss_rank > old.loss_rank else old.waited + counts
        step = at.step if rank > old.rank else old.step
        record = BestScore(step, max(rank, old.rank), max(loss_rank, old.loss_rank), waited)
        return at._replace(record=record)

    def _outcome(self, at: Position) -> str:
        is_stalled = at.record.waited >= (self.train.patience or math.inf) and not at.cooldown_end
        return "stalled" if is_stalled else "running"

    def _accuracy(self, at: Position) -> float:
        """Returns the goal's score. A task without a goal stays at 0, which is below any target."""
        if self.goal and self.goal not in at.scores:
            scores = ", ".join(at.scores)
            raise UserError(
                f"The task's goal is {self.goal}, but its scores are {scores}. Choose one of those."
            )
        return at.scores[self.goal] if self.goal else 0

    def _solved(self, at: Position) -> bool:
        may_stop = self.train.early_stop and at.stage == self.stages - 1
        return may_stop and self._accuracy(at) >= self.train.target_accuracy


def is_same_rank(one: BestScore, other: BestScore) -> bool:
    """Tells whether two records have the same best scores, but for rounding."""
    pairs = zip(one.rank, other.rank, strict=False)
    return bool(one.rank) and all(math.isclose(*pair, rel_tol=1e-3) for pair in pairs)


def _count(at: Position, losses: Sequence[float]) -> Position:
    """Adds updates to a position's counts. A dropped update has a loss of NaN."""
    dropped, in_a_row, outcome = at.dropped, at.dropped_in_a_row, at.outcome
    for loss in losses:
        dropped += math.isnan(loss)
        in_a_row = in_a_row + 1 if math.isnan(loss) else 0
        if in_a_row >= MOST_DROPPED_IN_A_ROW:
            outcome = "diverged"
    step = at.step + len(losses)
    return at._replace(step=step, dropped=dropped, dropped_in_a_row=in_a_row, outcome=outcome)
