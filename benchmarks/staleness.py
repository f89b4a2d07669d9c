"""Simulates Hogwild on many cores, and writes docs/results/staleness.md.

python benchmarks/staleness.py
"""

import collections
import concurrent.futures
import dataclasses
import functools
import itertools
import multiprocessing
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from absl import app
from support import common

import dnc
from dnc._evaluation.scorer import Scorer
from dnc._training import plan
from dnc._training.schedule import Position
from dnc._util import machine, trees

_CORES = common.sized([1, 4, 8, 16, 32], tiny=[1, 4])
_SEEDS = range(common.sized(5, tiny=1))
_TASKS = common.sized(["associative_recall", "copy", "repeat_copy"], tiny=["repeat_copy"])
_MOST_UPDATES = common.sized(20_000, tiny=100)  # after which a seed counts as failed
_TIMED_SECONDS = 6


class Trial(NamedTuple):
    """A task's default preset for a model, on so many cores."""

    task: str
    model: str
    cores: int

    def recipe(self, **settings: Any) -> tuple[Any, Any, dnc.TrainConfig]:
        """Returns the recipe, with some settings changed."""
        most = dnc.recipe(self.task, self.model)[2].most_workers  # `oversubscribe` would lift it
        workers = min(self.cores, most or self.cores)
        chosen: dict[str, Any] = dict(workers=workers, oversubscribe=True, strategy="hogwild")
        return dnc.recipe(self.task, self.model, **chosen | common.EASY | settings)


def _updates_to_solve(made: plan.Plan, compiled: Any, scorer: Scorer, seed: int) -> float:
    """Runs N workers in turn, applying each update after the next N - 1 have been started."""
    update, feed, cores = made.update, made.feed, made.placement.threads
    params = dnc.init(update.objective.model.config, jax.random.key(seed))
    shared, first = np.array(trees.ravel(params)), update.optimizer.init(params)
    streams = [feed.stream(seed, worker, 0) for worker in range(cores)]
    carries = [update.start(first, seed, worker, 0, batch=0) for worker in range(cores)]
    in_flight: collections.deque[tuple[Any, Any]] = collections.deque()
    at, losses = Position(0, 0, 0, "running", {}), []

    def score(stage: int, limit: int | None) -> dict[str, Any]:
        task = feed.stages[stage]
        weights = trees.unravel(shared.copy(), update.shapes)
        return scorer(weights, task, task.scored("validation", limit), "validation")

    for turn in itertools.count():
        number, worker = divmod(turn, cores)
        packed = streams[worker](number, at.stage)
        change, carries[worker], loss = compiled(shared.copy(), carries[worker], packed)
        in_flight.append((change, loss))
        if len(in_flight) == cores:
            change, loss = in_flight.popleft()
            shared += np.asarray(change)
            losses.append(float(loss))
        if at.step + len(losses) == made.schedule.next_pause(at.step):
            at, losses = made.schedule.advance(at, losses, score), []
            if at.outcome != "running":
                break
    return at.step if at.outcome == "solved" else np.inf


def simulate(trial: Trial) -> list[float]:
    """Returns the updates that each seed took to solve the task, or infinity if it failed."""
    config, task, preset = trial.recipe()  # a limit given here would change the rate's decay
    limited = dataclasses.replace(preset, num_training_iterations=_MOST_UPDATES)
    made = plan.make(config, task, limited, seeds=1)
    scorer = Scorer(
        made.update.objective, made.feed.stages[-1], made.placement.local, made.feed.time, 0
    )
    updates = list(
        map(functools.partial(_updates_to_solve, made, jax.jit(made.update), scorer), _SEEDS)
    )
    print(trial, updates, flush=True)
    return updates


@functools.cache
def _seconds_per_update(task: str, model: str, batch_size: int) -> float:
    """Times one worker of the real trainer."""
    settings = dict(batch_size=batch_size, early_stop=False, max_seconds=_TIMED_SECONDS)
    settings |= common.sized({}, tiny=dict(num_training_iterations=200))
    log = dnc.train(*Trial(task, model, 1).recipe(**settings), quiet=True).metrics
    return common.seconds_per_update(log[len(log) // 2 - 1], log[-1])  # compiling is over by then


def _rows(results: dict[Trial, list[float]]) -> Iterator[list[object]]:
    seconds = {}
    for trial, updates in results.items():
        made = plan.make(*trial.recipe(), seeds=1)
        batch_size, workers = made.feed.batch_size, made.placement.racing
        each = _seconds_per_update(trial.task, trial.model, batch_size)
        solved, median = list(filter(np.isfinite, updates)), statistics.median(updates)
        seconds[trial] = median * each / workers
        cores = trial.cores if workers == trial.cores else f"{trial.cores}, with {workers} workers"
        row = [f"`{trial.task}`", trial.model.upper(), cores, batch_size, f"{each * 1e3:.2f}"]
        cost = sooner = ""
        if np.isfinite(median):
            cost = f"{median:,.0f} ({min(solved):,.0f} to {max(solved):,.0f})"
            sooner = f"{seconds[trial._replace(cores=1)] / seconds[trial]:.1f}x"
        yield [*row, f"{len(solved)} of {len(updates)}", cost, sooner]


def main(_: Sequence[str]) -> None:
    """Runs every trial, one to a core, and fills in the page's template."""
    trials = [Trial(task, "dnc", cores) for task in _TASKS for cores in _CORES]
    trials += [Trial(task, "ntm", cores) for task in _TASKS for cores in (1, _CORES[-1])]
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(machine.usable_cores(), context) as pool:
        results = dict(zip(trials, pool.map(simulate, trials), strict=True))
    header = "Task", "Model", "Cores", "Batch", "ms an update", "Solved", "Updates", "Sooner"
    common.write_page("staleness", table=common.table(header, _rows(results)))


if __name__ == "__main__":
    app.run(main)
