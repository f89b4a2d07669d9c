"""Times Hogwild on this machine's cores, and writes docs/results/cores.md.

    python benchmarks/cores.py

It needs Linux. Trials run side by side as far as there are cores, each on its own.
"""

import concurrent.futures
import itertools
import math
import multiprocessing
import os
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from absl import app
from support import common

import dnc
from dnc._cli import startup

_WORKERS = common.sized([1, 4, 16, 32], tiny=[1, 2])
_TASKS = common.sized(["repeat_copy", "copy", "associative_recall"], tiny=["repeat_copy"])
_SEEDS = range(common.sized(5, tiny=1))
_MOST_SECONDS, _TIMED_SECONDS = common.sized((40, 1.5), tiny=(1, 0.2))


class Trial(NamedTuple):
    """Some seeds of a task's default preset."""

    task: str
    workers: int
    seeds: Sequence[int]


class Result(NamedTuple):
    """The updates a second, and each seed's seconds to solve the task, or else infinity."""

    rate: float
    seconds: list[float]


def run(trial: Trial, cores: Sequence[int]) -> Result:
    """Trains as train.py does, on these cores."""
    os.sched_setaffinity(0, cores)
    startup.start("cpu", threads=trial.workers)

    def train(**settings: Any) -> dnc.Run:
        settings |= dict(workers=trial.workers, strategy="hogwild", device="cpu") | common.EASY
        return dnc.train(*dnc.recipe(trial.task, **settings), quiet=True)

    # The first run compiles what the others need.
    _, timed = (train(seed=99, early_stop=False, max_seconds=_TIMED_SECONDS) for _ in range(2))
    runs = (train(seed=seed, max_seconds=_MOST_SECONDS) for seed in trial.seeds)
    seconds = [each.seconds if each.outcome == "solved" else math.inf for each in runs]
    return Result(timed.step / timed.seconds, seconds)


def measure(workers: int, cores: Sequence[int]) -> Iterator[tuple[str, Result]]:
    """Yields each task's result."""
    places = [cores[i * workers : (i + 1) * workers] for i in range(len(cores) // workers)]
    # A process compiles once for all of its seeds, so they part only if there are cores to spare.
    parts = max(1, min(len(_SEEDS), len(places) // len(_TASKS)))
    trials = [Trial(task, workers, _SEEDS[i::parts]) for task in _TASKS for i in range(parts)]
    context = multiprocessing.get_context("spawn")
    found: list[Result] = []
    for first in range(0, len(trials), len(places)):
        with concurrent.futures.ProcessPoolExecutor(
            len(places), context, max_tasks_per_child=1
        ) as pool:
            found += pool.map(run, trials[first:], places)
    for number, task in enumerate(_TASKS):
        rates, seconds = zip(*found[number * parts : (number + 1) * parts], strict=True)
        print(task, workers, rates, seconds, flush=True)
        yield task, Result(statistics.median(rates), list(itertools.chain(*seconds)))


def main(_: Sequence[str]) -> None:
    """Runs every number of workers that there are cores for."""
    cores = sorted(os.sched_getaffinity(0))
    results: dict[tuple[str, int], Result] = {}
    for workers in (count for count in _WORKERS if count <= len(cores)):
        results |= {(task, workers): found for task, found in measure(workers, cores)}
    rows = []
    for (task, workers), (rate, seconds) in sorted(results.items()):
        median, alone = statistics.median(seconds), statistics.median(results[task, 1].seconds)
        solved = list(filter(math.isfinite, seconds))
        row = [f"`{task}`", workers, f"{rate:,.0f}", f"{len(solved)} of {len(seconds)}", "", ""]
        if math.isfinite(median + alone):
            spread = f"{median:.2f} ({min(solved):.2f} to {max(solved):.2f})"
            row[-2:] = spread, f"{alone / median:.1f}x"
        rows.append(row)
    header = "Task", "Workers", "Updates a second", "Solved", "Seconds", "Sooner"
    common.write_page("cores", table=common.table(header, rows))


if __name__ == "__main__":
    app.run(main)
