"""Simulates Hogwild on many cores, with the trainer's own update, and writes docs/staleness.md.

python benchmarks/staleness.py
"""

import collections
import concurrent.futures
import functools
import itertools
import multiprocessing
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import common
import jax
import numpy as np
from absl import app

import dnc
from dnc import _machine, _trees
from dnc._scoring.scorer import Scorer
from dnc._training import plan
from dnc._training.schedule import Position

_CORES = 1, 4, 8, 16, 32
_SEEDS = range(5)
# Each task's default preset, and the updates after which a seed counts as failed.
_TASKS = {"associative_recall": 10_000, "copy": 20_000, "repeat_copy": 20_000}


class Trial(NamedTuple):
    """A preset on so many cores, as it is or without `stretch_decay`."""

    task: str
    cores: int
    is_plain: bool = False


def _updates_to_solve(made: plan.Plan, compiled: Any, scorer: Scorer, seed: int) -> float:
    """Takes the workers in turn, so that every other one lands an update while each computes."""
    update, feed, cores = made.update, made.feed, made.placement.threads
    params = dnc.init(update.objective.model.config, jax.random.key(seed))
    shared, first = np.array(_trees.ravel(params)), update.optimizer.init(params)
    streams = [feed.stream(seed, worker, 0) for worker in range(cores)]
    carries = [update.start(first, seed, worker, 0, batch=0) for worker in range(cores)]
    in_flight: collections.deque[tuple[Any, Any]] = collections.deque()
    at, losses = Position(0, 0, 0, "running", {}), []

    def score(stage: int, limit: int | None) -> dict[str, Any]:
        task = feed.stages[stage]
        weights = _trees.unravel(shared.copy(), update.shapes)
        return scorer(weights, task, task.scored("validation", limit))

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
    settings: dict[str, Any] = dict(workers=trial.cores, oversubscribe=True, strategy="hogwild")
    settings["num_training_iterations"] = _TASKS[trial.task]
    if trial.is_plain:
        settings["stretch_decay"] = False
    made = plan.make(*dnc.recipe(trial.task, **settings), seeds=1)
    scorer = Scorer(
        made.update.objective, made.feed.stages[-1], made.placement.local, made.feed.time, 0
    )
    updates = list(
        map(functools.partial(_updates_to_solve, made, jax.jit(made.update), scorer), _SEEDS)
    )
    print(trial, updates, flush=True)
    return updates


def _row(trial: Trial, updates: list[float], alone: list[float]) -> list[object]:
    solved = [each for each in updates if np.isfinite(each)]
    median = statistics.median(updates)
    cost = (
        f"{median:,.0f} ({min(solved):,.0f} to {max(solved):,.0f})" if np.isfinite(median) else ""
    )
    sooner = f"{statistics.median(alone) * trial.cores / median:.1f}x" if cost else ""
    cores = f"{trial.cores}, `--nostretch_decay`" if trial.is_plain else trial.cores
    return [f"`{trial.task}`", cores, f"{len(solved)} of {len(updates)}", cost, sooner]


def main(_: Sequence[str]) -> None:
    """Runs every trial, one to a core, and fills in the page's template."""
    trials = []
    for task in _TASKS:
        trials += [Trial(task, cores) for cores in _CORES]
        if dnc.recipe(task)[2].stretch_decay:
            trials.append(Trial(task, _CORES[-1], is_plain=True))
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(_machine.usable_cores(), context) as pool:
        results = dict(zip(trials, pool.map(simulate, trials), strict=True))
    rows = [_row(trial, results[trial], results[Trial(trial.task, 1)]) for trial in trials]
    table = common.table(("Task", "Cores", "Solved", "Updates", "Sooner than one core"), rows)
    template = (Path(__file__).parent / "staleness.md.in").read_text("utf-8")
    page = template.format(machine=common.machine(), table=table)
    (common.ROOT / "docs" / "staleness.md").write_text(page, "utf-8")
    print(page)


if __name__ == "__main__":
    app.run(main)
