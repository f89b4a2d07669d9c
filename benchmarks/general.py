"""Trains the general recipes on many tasks, and writes docs/results/general.md.

    taskset -c 0 python benchmarks/general.py

Measurements are kept in --folder, so the command goes on from where it was stopped.
"""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import chance
from absl import app
from support import common, runs

import dnc

_SEEDS, _SLOTS, _LONGEST, _QUESTIONS = common.sized((10, 2048, 500, 256), tiny=(1, 64, 41, 2))
_FIRST_SEED, _OTHER_SEED, _SOLVED, _MOST_FAILURES = 50, 10, 0.9, 2
# Drawn at random before the recipe was tuned on the other ten.
_HELD_OUT = common.sized(
    ["parity", "cycle_navigation", "solve_equation", "missing_duplicate", "binary_multiplication"],
    tiny=[],
)
_TUNED_ON = common.sized([name for name in chance.SUITE if name not in _HELD_OUT], tiny=["parity"])

# No recipe of ours lifts these far above chance, so each gets one seed.
_UNSOLVED = "bracketed_arithmetic", "solve_equation", "binary_multiplication", "square_root"

_MODELS = common.sized(["ntm", "dnc", "sam", "sdnc"], tiny=["dnc"])
_OTHER_TASKS = common.sized(["copy", "associative_recall", "mqar"], tiny=["copy"])

_FOLDER, _ONLY = common.folder_flag("general"), common.only_flag([*chance.SUITE, *_MODELS])

Result = dict[str, Any]


def _flags(task: str, model: str) -> list[str]:
    return common.as_flags(dict(task=task, model=model, preset="general", workers=1))


def _scored(task: str, run: dnc.Run, seconds: float | None = None) -> Result:
    if task in chance.SUITE:
        lengths = dict(min_length=41, max_length=_LONGEST)
        score = runs.score(run, "test", _QUESTIONS, _SLOTS, **lengths)["score"]
    else:
        score = runs.score(run, "test", 512)["sequence_accuracy"]
    return dict(score=score, seconds=seconds, updates=run.step)


def _timed(task: str, model: str, seed: int) -> Result:
    """Trains a seed from an empty compilation cache, and scores it."""

    def measure() -> Result:
        return _scored(task, *runs.train_from_cold(*_flags(task, model), f"--seed={seed}"))

    return common.cached(Path(_FOLDER.value, model, task, f"seed_{seed}.json"), measure)


def _untimed(task: str, first: int, count: int) -> list[Result]:
    """Trains seeds of the NTM in one command, and scores them."""
    folder = Path(_FOLDER.value, "ntm", task)

    def measure() -> list[Result]:
        trained = runs.train_seeds(folder, count, *_flags(task, "ntm"), first=first)
        return [_scored(task, run) for run in trained]

    return common.cached(folder / f"seeds_from_{first}.json", measure)


def _solved(seeds: list[Result]) -> int:
    return sum(each["score"] >= _SOLVED for each in seeds)


def _suite_seeds(task: str) -> list[Result]:
    """Returns each seed's result, up to the failure after which the task cannot be reliable."""
    found = [_timed(task, "ntm", _FIRST_SEED)]
    seeds = 1 if task in _UNSOLVED else _SEEDS
    while count := min(seeds - len(found), _MOST_FAILURES + 1 - len(found) + _solved(found)):
        found += _untimed(task, _FIRST_SEED + len(found), count)
    return found


def _suite_table(tasks: list[str]) -> str:
    rows = []
    for task in tasks:
        seeds = _suite_seeds(task)
        scores = common.percentages([each["score"] for each in seeds])
        row = f"`{task}`", f"{_solved(seeds)} of {len(seeds)}", scores
        updates = statistics.median(each["updates"] for each in seeds)
        cost = f"{updates:,.0f}", f"{seeds[0]['seconds']:.0f}"
        rows.append([*row, chance.shown(task, chance.LONGER), *cost])
    header = "Task", "Seeds at 90 or more", "Scores", "Chance", "Median updates", "Seconds"
    return common.table(header, rows)


def _other_tasks(model: str) -> list[str]:
    results = (_timed(task, model, _OTHER_SEED) for task in _OTHER_TASKS)
    return [f"{100 * each['score']:.1f} in {each['seconds']:.0f} s" for each in results]


def main(_: Sequence[str]) -> None:
    """Measures what is missing, and fills in the page's template."""
    for part in _ONLY.value:
        print(part, _other_tasks(part) if part in _MODELS else _suite_seeds(part))
    if _ONLY.value:
        return
    suite = [_suite_seeds(task) for task in (*_TUNED_ON, *_HELD_OUT)]
    others = [[f"`{model}`", *_other_tasks(model)] for model in _MODELS]
    common.write_page(
        "general",
        reliable=sum(_solved(seeds) >= _SEEDS - _MOST_FAILURES for seeds in suite),
        sometimes=sum(_solved(seeds) > 0 for seeds in suite),
        tuned_on=_suite_table(_TUNED_ON),
        held_out=_suite_table(_HELD_OUT),
        others=common.table(["Model", *(f"`{task}`" for task in _OTHER_TASKS)], others),
    )


if __name__ == "__main__":
    app.run(main)
