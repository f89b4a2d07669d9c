"""Choosing a new run's initial parameters, by a short trial of several candidates.

Whether a memory finds an algorithm is often settled early, and by its initial parameters. The run
then begins at step 0 with the best candidate, so its log and its checkpoints are like any other's.
"""

import dataclasses
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from dnc._checkpoints.run import Run, Snapshot
from dnc._models.base import Params
from dnc._training import hosts
from dnc._training.clock import Clock
from dnc._training.hogwild import Hogwild
from dnc._training.monitor import Monitor
from dnc._training.schedule import Schedule
from dnc._training.sync import Lockstep

_TRIALS_IN_A_RUN = 10  # so a short run is not mostly trials


@dataclasses.dataclass(frozen=True)
class Trials:
    """Trains candidates as the run will be trained: with its batches, rate and curriculum.

    Attributes:
        init: Gives initial parameters, from a seed.
        score: Takes parameters, a stage and the most sequences to score, and returns scores.
    """

    strategy: Hogwild | Lockstep
    schedule: Schedule
    init: Callable[[int], Params]
    score: Callable[..., dict[str, Any]]
    stop: threading.Event
    clock: Clock

    def choose(
        self, new: dict[int, Snapshot], say: Callable[[int, str], None]
    ) -> dict[int, Snapshot] | None:
        """Returns each seed's run with its best candidate, and with what its trials have cost.

        `say` is given a seed and a line about each of its trials. If they are interrupted, the
        result is None.
        """
        train, chosen = self.schedule.train, dict(new)
        if train.candidates == 1 or train.num_training_iterations < _TRIALS_IN_A_RUN:
            return chosen
        least_loss = dict.fromkeys(new, math.inf)  # of the seeds that are still searching
        for number in range(train.candidates):
            if not (trials := {seed: self._trial(new[seed], number) for seed in least_loss}):
                break
            self.strategy.run(list(trials.values()), self.stop, lambda _: None)
            if hosts.gather(self.stop.is_set()).max():
                return None
            for seed, trial in trials.items():
                loss, is_solved = self._judge(trial.run)
                is_best, is_solved = hosts.gather(loss < least_loss[seed], is_solved)[0]
                least_loss[seed] = min(loss, least_loss[seed])
                best = trial.start if is_best else chosen[seed]
                run = dataclasses.replace(
                    _charged(chosen[seed].run, trial.run), params=best.run.params
                )
                chosen[seed] = best._replace(run=run)
                if is_solved:
                    del least_loss[seed]
                result = f"held out {loss:.4g} after {trial.run.step} updates"
                verdict = ", the best so far" if is_best else ""
                say(seed, f"Candidate {number + 1} of {train.candidates}: {result}{verdict}.")
        return chosen

    def _trial(self, new: Snapshot, number: int) -> Monitor:
        """The first candidate is what the seed gives without trials."""
        train, params = new.run.train_config, new.run.params
        if number:
            params = self.init(np.random.SeedSequence([train.seed, number]).generate_state(1)[0])
        updates = min(train.trial_iterations, train.num_training_iterations // _TRIALS_IN_A_RUN)
        seconds = train.max_seconds and train.max_seconds / _TRIALS_IN_A_RUN
        train = dataclasses.replace(train, num_training_iterations=updates, max_seconds=seconds)
        run = dataclasses.replace(new.run, params=params, train_config=train)
        start = Snapshot(run, self.strategy.update.optimizer.init(params))
        schedule = dataclasses.replace(self.schedule, train=train)
        return Monitor(start, schedule, self._report, [], self.stop, self.clock)

    def _report(self, params: Params, stage: int, _: int | None = None) -> dict[str, Any]:
        """Scores only a report's sequences, even where a run would score all."""
        return self.score(params, stage, self.schedule.train.report_sequences)

    def _judge(self, trial: Run) -> tuple[float, bool]:
        """Returns a trial's loss on the whole task, and whether it has solved that."""
        train, goal = self.schedule.train, self.schedule.goal
        scores = self._report(trial.params, self.schedule.stages - 1)
        if trial.outcome == "diverged" or math.isnan(scores["loss"]):
            return math.inf, False
        return scores["loss"], goal is not None and scores[goal] >= train.target_accuracy


def _charged(run: Run, trial: Run) -> Run:
    """Returns a run with a trial's sequences and seconds added to its own."""
    sequences, seconds = run.sequences + trial.sequences, run.seconds + trial.seconds
    return dataclasses.replace(run, sequences=sequences, seconds=seconds)
