"""Trains the models on the NTM paper's tasks, and writes docs/results/algorithmic.md.

    python benchmarks/results.py

Runs are kept in --folder, so the command goes on from where it was stopped.
"""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import common
from absl import app, flags

import dnc
from dnc import plot

_FOLDER = flags.DEFINE_string("folder", "runs/results", "Where the runs are kept.")
_DOCS = common.ROOT / "docs"
_SOLVABLE = "copy", "repeat_copy", "associative_recall"
_MEMORY_MODELS = "dnc", "ntm"
_SEEDS = 5
_SECONDS = 300
_OPEN_ENDED = "ngrams", "priority_sort"
_LENGTHS = 10, 20, 30, 40, 60, 80, 100, 120
_LONG_SEQUENCES = 256

Runs = dict[str, list[dnc.Run]]


def _folder(task: str, model: str) -> Path:
    return Path(_FOLDER.value, f"{task}-{model}")


def train(task: str, model: str, seeds: int, sequences: int | None = None) -> list[dnc.Run]:
    """Returns a model's runs, trained for at most so many sequences, or else for five minutes."""
    limit = [f"--max_seconds={_SECONDS}"]
    if sequences:
        preset = dnc.recipe(task, model, "paper")[2]
        limit = [
            f"--num_training_iterations={math.ceil(sequences / preset.batch_size)}",
            f"--decay_iterations={preset.decay_iterations}",  # the limit cuts the schedule short
        ]
    folder = _folder(task, model)
    names = f"--task={task}", f"--model={model}", "--preset=paper", "--device=cpu"
    common.train(*names, f"--seeds={seeds}", *limit, f"--checkpoint_dir={folder}")
    return [dnc.load(folder / f"seed_{seed}") for seed in range(seeds)]


def score(run: dnc.Run) -> Any:
    """Returns a run's scores on sequences that neither training nor early stopping saw."""
    assert run.task
    return dnc.evaluate(run.config, run.params, run.task, split="test", device="cpu")


def _spread(values: Sequence[float], layout: str) -> str:
    if not values:
        return ""
    middle, low, high = (format(f(values), layout) for f in (statistics.median, min, max))
    return f"{middle} ({low} to {high})"


def _title(task: str) -> str:
    return task.replace("_", " ").capitalize()


def cost_rows(task: str, runs: Runs) -> list[list[str]]:
    """Returns a table row for each model."""
    rows = []
    for model, seeds in runs.items():
        solved = [run for run in seeds if run.outcome == "solved"]
        rows.append(
            [
                _title(task),
                model.upper(),
                f"{len(solved)} of {len(seeds)}",
                _spread([run.sequences / 1e3 for run in solved], ".1f"),
                _spread([run.seconds for run in solved], ".0f"),
                " ".join(f"{100 * score(run).sequence_accuracy:.1f}" for run in seeds),
            ]
        )
    return rows


def at_length(run: dnc.Run, length: int) -> Any:
    """Returns a copy model's scores at one length, with 128 slots."""
    slots: dict[str, Any] = {"memory_size": 128} if hasattr(run.config, "memory_size") else {}
    task = dnc.tasks.Copy(min_length=length, max_length=length)
    config = dataclasses.replace(run.config, **slots)
    return dnc.evaluate(config, run.params, task, num_sequences=_LONG_SEQUENCES, device="cpu")


def generalisation(runs: Runs) -> str:
    """Returns the table of copy at length 120, and draws each model's median seed."""
    rows, sweeps = [], {}
    for model, seeds in runs.items():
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
    plot.accuracy_by_length(sweeps, 20).savefig(_DOCS / "figures" / "lengths.png", dpi=130)
    return common.table(["Model", "Best", "Median", "Seeds 0 to 4 (%)"], rows)


def open_ended() -> str:
    """Returns the table of the tasks that are scored, not solved."""
    rows = []
    for task in _OPEN_ENDED:
        for model in *_MEMORY_MODELS, "lstm":
            (run,) = train(task, model, 1)
            scores = score(run)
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
    (_DOCS / "figures").mkdir(exist_ok=True)
    results, budgets = {}, []
    for task in _SOLVABLE:
        runs = results[task] = {model: train(task, model, _SEEDS) for model in _MEMORY_MODELS}
        budget = max(
            run.sequences for seeds in runs.values() for run in seeds if run.outcome == "solved"
        )
        budgets.append(f"{budget:,} on {_title(task).lower()}")
        runs["lstm"] = train(task, "lstm", _SEEDS, budget)
        labelled = {model.upper(): seeds for model, seeds in runs.items()}
        curves = plot.learning_curves(labelled, held_out=False)
        curves.suptitle(_title(task))
        curves.savefig(_DOCS / "figures" / f"{task}.png", dpi=110)
    header = (
        "Task",
        "Model",
        "Solved",
        "Thousand sequences",
        "Seconds",
        "Test sequences right, seeds 0 to 4 (%)",
    )
    page = (
        (Path(__file__).parent / "templates/algorithmic.md.in")
        .read_text("utf-8")
        .format(
            machine=common.machine(),
            costs=common.table(
                header, [row for item in results.items() for row in cost_rows(*item)]
            ),
            budgets=", ".join(budgets),
            generalisation=generalisation(results["copy"]),
            open_ended=open_ended(),
        )
    )
    (_DOCS / "results/algorithmic.md").write_text(page, "utf-8")
    print(page)


if __name__ == "__main__":
    app.run(main)
