"""Trains the models on the NTM paper's tasks, and writes docs/results/algorithmic.md.

    python benchmarks/algorithmic.py

Runs are kept in --folder, so the command goes on from where it was stopped.
"""

import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import app
from support import common, runs

import dnc
from dnc import plot

_FOLDER = common.folder_flag("algorithmic")
_SOLVABLE = common.sized(["copy", "repeat_copy", "associative_recall"], tiny=["copy"])
_OPEN_ENDED = common.sized(["ngrams", "priority_sort"], tiny=["ngrams"])
_MEMORY_MODELS = common.sized(["dnc", "ntm"], tiny=["ntm"])
_SEEDS = common.sized(5, tiny=1)
_SECONDS = 300
_LENGTHS = common.sized([10, 20, 30, 40, 60, 80, 100, 120], tiny=[10, 30])
_LONG_SEQUENCES, _LONG_SLOTS = 256, 128

Runs = dict[str, list[dnc.Run]]


def train(task: str, model: str, seeds: int, sequences: int | None = None) -> list[dnc.Run]:
    """Returns a model's runs, trained for at most so many sequences, or else for five minutes."""
    limit = [f"--max_seconds={_SECONDS}"]
    if sequences:
        preset = dnc.recipe(task, model, "paper")[2]
        limit = [
            f"--num_training_iterations={math.ceil(sequences / preset.batch_size)}",
            f"--decay_iterations={preset.decay_iterations}",  # the limit cuts the schedule short
        ]
    recipe = f"--task={task}", f"--model={model}", "--preset=paper"
    easy = common.as_flags(common.EASY) if task == "copy" else []
    return runs.train_seeds(Path(_FOLDER.value, f"{task}-{model}"), seeds, *recipe, *limit, *easy)


def _spread(values: Sequence[float], layout: str) -> str:
    if not values:
        return ""
    middle, low, high = (format(f(values), layout) for f in (statistics.median, min, max))
    return f"{middle} ({low} to {high})"


def _title(task: str) -> str:
    return task.replace("_", " ").capitalize()


def cost_rows(task: str, by_model: Runs) -> list[list[str]]:
    """Returns a table row for each model."""
    rows = []
    for model, seeds in by_model.items():
        solved = [run for run in seeds if run.outcome == "solved"]
        rows.append(
            [
                _title(task),
                model.upper(),
                f"{len(solved)} of {len(seeds)}",
                _spread([run.sequences / 1e3 for run in solved], ".1f"),
                _spread([run.seconds for run in solved], ".0f"),
                common.percentages(runs.score(run, "test").sequence_accuracy for run in seeds),
            ]
        )
    return rows


def at_length(run: dnc.Run, length: int) -> Any:
    """Returns a copy model's scores at one length."""
    return runs.score(run, None, _LONG_SEQUENCES, _LONG_SLOTS, min_length=length, max_length=length)


def generalisation(by_model: Runs) -> str:
    """Returns the table of copy at length 120, and draws each model's median seed."""
    rows, sweeps = [], {}
    for model, seeds in by_model.items():
        bits = [at_length(run, _LENGTHS[-1]).bit_accuracy for run in seeds]
        median = statistics.median_low(bits)
        sweeps[model.upper()] = {n: at_length(seeds[bits.index(median)], n) for n in _LENGTHS}
        rows.append(
            [
                model.upper(),
                f"{max(bits):.3%}",
                f"{median:.3%}",
                " ".join(f"{100 * b:.2f}" for b in bits),
            ]
        )
    common.write_figure("lengths", plot.accuracy_by_length(sweeps, 20), dpi=130)
    return common.table(["Model", "Best", "Median", "Seeds 0 to 4 (%)"], rows)


def open_ended() -> str:
    """Returns the table of the tasks that are scored, not solved."""
    rows = []
    for task in _OPEN_ENDED:
        for model in *_MEMORY_MODELS, "lstm":
            (run,) = train(task, model, 1)
            scores = runs.score(run, "test")
            best = scores.get("optimal_bits_per_sequence", 0)
            costs = (
                f"{run.sequences:,}",
                f"{run.seconds:.0f}",
                f"{scores.bits_per_sequence:.1f}",
                f"{best:.1f}",
            )
            rows.append([_title(task), model.upper(), *costs, f"{scores.bit_accuracy:.1%}"])
    return common.table(
        ["Task", "Model", "Sequences", "Seconds", "Bits a sequence", "Optimum", "Bits right"], rows
    )


def main(_: Sequence[str]) -> None:
    """Trains what is missing, and fills in the page's template."""
    results, budgets = {}, []
    for task in _SOLVABLE:
        by_model = results[task] = {model: train(task, model, _SEEDS) for model in _MEMORY_MODELS}
        trained = [run for seeds in by_model.values() for run in seeds]
        solved = [run for run in trained if run.outcome == "solved"]
        budget = max(run.sequences for run in solved or trained)
        budgets.append(f"{budget:,} on {_title(task).lower()}")
        by_model["lstm"] = train(task, "lstm", _SEEDS, budget)
        labelled = {model.upper(): seeds for model, seeds in by_model.items()}
        curves = plot.learning_curves(labelled, held_out=False)
        curves.suptitle(_title(task))
        common.write_figure(task, curves, dpi=110)
    header = (
        "Task",
        "Model",
        "Solved",
        "Thousand sequences",
        "Seconds",
        "Test sequences right, seeds 0 to 4 (%)",
    )
    common.write_page(
        "algorithmic",
        costs=common.table(header, [row for item in results.items() for row in cost_rows(*item)]),
        budgets=", ".join(budgets),
        generalisation=generalisation(results["copy"]),
        open_ended=open_ended(),
    )


if __name__ == "__main__":
    app.run(main)
