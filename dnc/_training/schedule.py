"""When to score, to save, to take the next lesson and to stop. Everything here is pure."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dnc._storage.settings import TrainConfig

MOST_DROPPED_IN_A_ROW = 50
# A quick score at every report; the full one only when the quick one is good enough, or at the end.
_QUICK_SEQUENCES = 128
# However rare the reports, a run that has diverged is noticed within this many updates.
_LONGEST_UNWATCHED = 1000

# Scores the parameters on a stage of the curriculum: on so many sequences, or on all.
Score = Callable[[int, int | None], dict[str, Any]]


class Position(NamedTuple):
    """How far a run has come. All but the last field are also fields of `Run`."""

    step: int
    dropped: int
    stage: int
    outcome: str
    scores: dict[str, Any]
    dropped_in_a_row: int = 0


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The rules for a task with so many stages, which is solved when `goal` is high enough."""

    train: TrainConfig
    stages: int
    goal: str | None

    def next_pause(self, step: int) -> int:
        """Returns the first step after this one at which `advance` must be called."""
        intervals = self.train.report_interval, self.train.checkpoint_interval, _LONGEST_UNWATCHED
        multiples = ((step // interval + 1) * interval for interval in intervals if interval > 0)
        return min(self.train.num_training_iterations, *multiples)

    def begin(self, at: Position, score: Score, was_solved: bool, out_of_time: bool) -> Position:
        """Returns the position to train from, which has ended if there is nothing left to do."""
        spent = out_of_time or at.step >= self.train.num_training_iterations
        if not (spent or was_solved):
            return at
        at = at._replace(scores=score(at.stage, None))
        ending = "finished" if spent else "running"
        return at._replace(outcome="solved" if self._solved(at) else ending)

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
        if at.step >= self.train.num_training_iterations or (out_of_time and not interrupted):
            at = at._replace(scores=score(at.stage, None), outcome="finished")
        elif interrupted or self.reports(at):
            ending = "interrupted" if interrupted else "running"
            at = at._replace(scores=score(at.stage, _QUICK_SEQUENCES), outcome=ending)
            if self._solved(at):
                at = at._replace(scores=score(at.stage, None))
        else:
            return at
        if self._solved(at):
            return at._replace(outcome="solved")
        on_report = at.step % self.train.report_interval == 0
        if on_report and self._accuracy(at) >= self.train.curriculum_accuracy:
            return at._replace(stage=min(at.stage + 1, self.stages - 1))
        return at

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

    def _accuracy(self, at: Position) -> float:
        return at.scores[self.goal] if self.goal else -1

    def _solved(self, at: Position) -> bool:
        may_stop = self.train.early_stop and at.stage == self.stages - 1
        return may_stop and self._accuracy(at) >= self.train.target_accuracy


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
