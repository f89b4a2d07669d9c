"""One seed's run, as every strategy sees it: when to pause, and what to do at a pause."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dnc._checks import SettingError
from dnc._training import checkpoint, evaluation, hosts, log, update
from dnc._training.folder import Folder
from dnc._training.job import Job

MOST_DROPPED_IN_A_ROW = 50
# A quick score at every report; the full one only when the quick one is good enough, or at the end.
_QUICK_SEQUENCES = 128
# However rare the reports, a run that has diverged is noticed within this many updates.
_LONGEST_UNWATCHED = 1000


class Weights(NamedTuple):
    """A copy of the parameters and of the optimizer's state."""

    flat: np.ndarray
    optimizer: list[np.ndarray]


class Session:
    """Opens or resumes a run, then scores, saves and logs it as a strategy brings updates."""

    def __init__(self, job: Job, seed: int, path: Path | None, stack: contextlib.ExitStack) -> None:
        self.job, self.seed = job, seed
        self.label = f"seed {seed}: " * (job.seeds > 1)
        self.folder: Folder | None = None

        def open_folder() -> bytes:
            self.folder = Folder(path, stack, job.train.tensorboard) if path else None
            return self.folder.saved() if self.folder else b""

        train = dataclasses.replace(job.train, seed=seed)
        optimizer = job.update.new_optimizer_state()
        self._resumed = bool(saved := hosts.from_leader(open_folder))
        if saved:
            stored = checkpoint.Stored(saved, (path or Path()) / checkpoint.FILE)
            _refuse_contradictions(stored, job, seed)
            run = stored.run(job.config, job.task)
            self.weights = Weights(update.flatten(run.params), stored.optimizer or optimizer)
        else:
            self.weights = Weights(job.new_parameters(seed), optimizer)
            params = job.update.unflatten(self.weights.flat)
            run = checkpoint.Run(
                config=job.config, params=params, task=job.task, train_config=train
            )
        self._was_solved = run.outcome == "solved"
        self.run = dataclasses.replace(
            run,
            train_config=train,
            stage=min(run.stage, len(job.stages) - 1),
            outcome="running",
            directory=path,
        )
        self.saved_step = self.run.step
        self._losses: list[float] = []
        self._staleness: list[int] = []
        self._dropped_in_a_row = 0
        self._checkpoint_due = False
        self._origin, self._most_seconds = time.monotonic(), train.max_seconds or math.inf
        self._reported = self.run.sequences, self.run.seconds

    def open(self) -> None:
        """Prepares the folder. Until now, nothing in it has been changed."""
        if self.folder:
            self._change(metrics=self.folder.start_log(self.run, self._resumed))
            if not self._resumed:  # finds a full disk now, and not after an hour
                self.folder.save(self.run, self.weights.optimizer)
        if self._resumed:
            self.job.progress.say(f"{self.label}Resuming from step {self.run.step}.")

    def begin(self) -> None:
        """Starts the clock, and ends the run at once if there is nothing left to do."""
        self._origin = time.monotonic() - self.run.seconds
        spent = self.run.seconds >= self._most_seconds
        if spent or self.run.step >= self.job.train.num_training_iterations or self._was_solved:
            self._score(full=True)
            stops = self._reached_goal() and self.job.train.early_stop
            if hosts.gather(stops)[0, 0]:
                self._change(outcome="solved")
            elif spent or self.run.step >= self.job.train.num_training_iterations:
                self._change(outcome="finished")

    @property
    def running(self) -> bool:
        """Whether the run wants more updates."""
        return self.run.outcome == "running"

    def must_stop(self) -> bool:
        """Tells whether a signal or the time limit calls for a last pause."""
        return self.job.stop.is_set() or time.monotonic() - self._origin >= self._most_seconds

    def next_pause(self, step: int) -> int:
        """Returns the first step after this one at which `pause` must be called."""
        train = self.job.train
        intervals = train.report_interval, train.checkpoint_interval, _LONGEST_UNWATCHED
        return min(
            train.num_training_iterations, *((step // n + 1) * n for n in intervals if n > 0)
        )

    def pause(
        self,
        losses: Sequence[float],
        weights: Weights | None,
        staleness: Sequence[int] = (),
        when: float | None = None,
    ) -> None:
        """Takes in the updates since the last pause. Without weights, it can only log them."""
        train = self.job.train
        self._count(losses, staleness)
        self._change(seconds=max(self.run.seconds, (when or time.monotonic()) - self._origin))
        step = self.run.step
        self._checkpoint_due |= (
            train.checkpoint_interval > 0 and step % train.checkpoint_interval == 0
        )
        on_report = step % train.report_interval == 0
        if self._dropped_in_a_row >= MOST_DROPPED_IN_A_ROW:
            self._change(outcome="diverged")
        elif weights:
            self.weights = weights
            self._change(params=self.job.update.unflatten(weights.flat))
            self._decide(on_report)
        row = (
            self._row(scored=bool(weights))
            if self._losses and (on_report or not self.running)
            else None
        )
        if row:
            self.run.metrics.append(row)
        # Parameters that are giving NaNs must not replace a checkpoint that did not.
        due = not self.running or (self._checkpoint_due and not self._dropped_in_a_row)
        if self.folder and weights and due and self.run.outcome != "diverged":
            self.folder.save(self.run, weights.optimizer)
            self._checkpoint_due, self.saved_step = False, step
        if row:
            if self.folder:
                self.folder.append(row)
            self.job.progress.report(row, self.label)

    def _change(self, **fields: object) -> None:
        self.run = dataclasses.replace(self.run, **fields)  # type: ignore[arg-type]

    def _count(self, losses: Sequence[float], staleness: Sequence[int]) -> None:
        dropped = 0
        for loss in losses:
            dropped += math.isnan(loss)
            if self._dropped_in_a_row < MOST_DROPPED_IN_A_ROW:
                self._dropped_in_a_row = self._dropped_in_a_row + 1 if math.isnan(loss) else 0
        self._losses += losses
        self._staleness += staleness
        self._change(
            step=self.run.step + len(losses),
            sequences=self.run.sequences + len(losses) * self.job.train.batch_size,
            dropped=self.run.dropped + dropped,
        )

    def _score(self, full: bool) -> None:
        task = self.job.stages[self.run.stage]
        data = evaluation.held_out(task, "validation", None if full else _QUICK_SEQUENCES)
        self._change(scores=self.job.scorer(self.run.params, task, data))

    def _accuracy(self) -> float:
        return self.run.scores[self.job.goal] if self.job.goal else -1

    def _reached_goal(self) -> bool:
        last_stage = self.run.stage == len(self.job.stages) - 1
        return last_stage and self._accuracy() >= self.job.train.target_accuracy

    def _decide(self, on_report: bool) -> None:
        """Scores the run, then advances its curriculum or ends it. Every host decides alike."""
        train, stage = self.job.train, self.run.stage
        interrupted, out_of_time = hosts.gather(self.job.stop.is_set(), self.must_stop()).max(0)
        finished = self.run.step >= train.num_training_iterations or (
            out_of_time and not interrupted
        )
        if on_report or finished or interrupted:
            self._score(full=finished)
        solved = False
        if (on_report or finished) and train.early_stop and self._reached_goal():
            if not finished:
                self._score(full=True)
            solved = self._reached_goal()
        if on_report and self._accuracy() >= train.curriculum_accuracy:
            stage = min(stage + 1, len(self.job.stages) - 1)
        solved, stage = hosts.gather(solved, stage)[0].tolist()
        ending = "finished" if finished else "interrupted" if interrupted else "running"
        self._change(stage=stage, outcome="solved" if solved else ending)

    def _row(self, scored: bool) -> log.Row:
        run, (sequences, seconds) = self.run, self._reported
        good = [loss for loss in self._losses if not math.isnan(loss)]
        row: log.Row = {
            "step": run.step,
            "sequences": run.sequences,
            "seconds": round(run.seconds, 3),
            "loss": sum(good) / len(good) if good else None,
            "sequences_per_second": round(
                (run.sequences - sequences) / max(run.seconds - seconds, 1e-6), 1
            ),
            "dropped": run.dropped,
        }
        if scored and run.outcome != "diverged":
            row |= {"held_out_loss" if k == "loss" else k: v for k, v in run.scores.items()}
        if self._staleness:
            row |= {
                "staleness": float(np.mean(self._staleness)),
                "max_staleness": max(self._staleness),
            }
        if self.job.train.curriculum:
            row["stage"] = run.stage
        self._losses, self._staleness, self._reported = [], [], (run.sequences, run.seconds)
        return log.finite(row)


def _refuse_contradictions(stored: checkpoint.Stored, job: Job, seed: int) -> None:
    model, task = checkpoint.describe(job.config), checkpoint.describe(job.task)
    # Channels mean what they meant in training, so the vocabulary and the scaling must stay too.
    learned = {key: task["settings"].get(key) for key in ("vocabulary", "encoding")}
    old = {"model": stored.model["name"], "task": stored.task["name"]}
    old |= {"seed": stored.train_config.seed, "optimizer": stored.train_config.optimizer}
    new = {
        "model": model["name"],
        "task": task["name"],
        "seed": seed,
        "optimizer": job.train.optimizer,
    }
    for name, value in (new | model["settings"]).items():
        stored.refuse_change(name, value, (old | stored.model["settings"]).get(name, value))
    stored.refuse_other_parts(job.config)
    stored.check_equations(job.config, refuse=True)
    for name, value in learned.items():
        if value != stored.task["settings"].get(name):
            raise SettingError(
                f"This data has another {name} than the run in {stored.path.parent}; "
                "go on with dnc.load(...).task, or use a new @checkpoint_dir."
            )
