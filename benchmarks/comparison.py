"""Sets the memory models beside the baselines, and writes docs/results/comparison.md. Linux only.

    taskset -c 0 python benchmarks/comparison.py

Runs are kept in --folder, so the command goes on from where it was stopped. After a change to a
preset, delete its `presets`.
"""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import chance
from absl import app
from support import common, runs

import dnc
from dnc._results.summary import Summary, summaries

_FOLDER = common.folder_flag("comparison")

_SEEDS = common.sized(3, tiny=1)
_NAMES = {
    "dnc": "DNC",
    "ntm": "NTM",
    "lstm": "LSTM",
    "gru": "GRU",
    "transformer": "Transformer",
    "deltanet": "DeltaNet",
}
_TERMS = (
    f"--seeds {_SEEDS} --learning_rates 0.005,0.02 --num_training_iterations 1500 --nocurriculum",
    "--optimizer soap --optimizer_epsilon 1e-6 --hidden_size 32 --start plain",
    "--num_sequences 64 --report_interval 500 --report_sequences 16 --device cpu",
)
_BLOCK_TERMS = "--num_heads=2", "--nonegative_eigenvalues"
_TINY_TERMS = "--learning_rates=0.005", "--num_sequences=2", "--lengths=48"
# All six models run only on these tasks, as the Transformer and DeltaNet take most of the time.
_IN_FULL = (
    *("parity", "modular_arithmetic", "stack_manipulation", "reverse_string"),
    *("duplicate_string", "odds_first", "missing_duplicate", "bucket_sort"),
)
_OTHER_TASKS = [task for task in chance.SUITE if task not in _IN_FULL]
# Each call of compare.py, by its folder: the models, the tasks and any further flags.
_COMPARISONS = common.sized(
    {
        "suite": (list(_NAMES), list(_IN_FULL), list(_BLOCK_TERMS)),
        "rest": (["dnc", "ntm", "lstm"], _OTHER_TASKS, []),
    },
    tiny={"suite": (["dnc", "transformer"], ["reverse_string"], ["--num_heads=2", *_TINY_TERMS])},
)
_WITH_PRESETS = common.sized(list(_NAMES), tiny=["lstm"])
_CLEAR_LEAD = 0.05

Row = dict[str, Any]
Summaries = dict[str, dict[str, Summary]]
Lengths = tuple[int, int]
_SCORES = {chance.TRAINED: Summary.trained, chance.LONGER: Summary.longer}


def _compared(
    name: str, models: Sequence[str], tasks: Sequence[str], more: Sequence[str]
) -> list[Row]:
    """Runs compare.py, and returns the rows of its results."""
    folder = Path(_FOLDER.value, name)
    chosen = f"--models={','.join(models)}", f"--tasks={','.join(tasks)}", f"--folder={folder}"
    terms = *" ".join(_TERMS).split(), *more, *common.as_flags(common.SHORT)
    common.command("compare.py", *chosen, *terms, "--processes=1")
    return dnc.Comparison.load(folder).rows


def _preset_run(task: str, model: str, seed: int) -> dict[str, Any]:
    """Trains a preset from a cold start, unless that has been done, and returns its scores."""

    def measure() -> dict[str, Any]:
        run, seconds = runs.train_from_cold(f"--task={task}", f"--model={model}", f"--seed={seed}")
        scores = runs.score(run, None, 1024)
        return dict(scores, solved=run.outcome == "solved", cpu_seconds=seconds)

    return common.cached(Path(_FOLDER.value, "presets", f"{task}_{model}_{seed}.json"), measure)


def _preset_table(task: str) -> str:
    rows = []
    for model in _WITH_PRESETS:
        seeds = [_preset_run(task, model, seed) for seed in range(_SEEDS)]
        rows.append(
            [
                _NAMES[model],
                f"{sum(run['solved'] for run in seeds)} of {_SEEDS}",
                common.percentages(run["bit_accuracy"] for run in seeds),
                common.percentages(run["sequence_accuracy"] for run in seeds),
                " ".join(f"{run['cpu_seconds']:.0f}" for run in seeds),
            ]
        )
    header = "Model", "Solved", "Answers right (%)", "Whole sequences right (%)", "CPU seconds"
    return common.table(header, rows)


def _score_table(found: Summaries, lengths: Lengths, with_chance: bool = True) -> str:
    def cell(summary: Summary) -> str:
        seeds = _SCORES[lengths](summary)
        median = statistics.median(seeds)
        shown = f"{100 * median:.0f} ({100 * min(seeds):.0f} to {100 * max(seeds):.0f})"
        if summary.diverged:
            shown += f", {summary.diverged} diverged"
        return f"**{shown}**" if median >= 0.9 else shown

    rows = [
        [f"`{task}`", *(cell(by_model[model]) if model in by_model else "" for model in _NAMES)]
        + ([chance.shown(task, lengths)] if with_chance else [])
        for task, by_model in found.items()
    ]
    return common.table(["Task", *_NAMES.values(), *(["Chance"] if with_chance else [])], rows)


def _losses(found: Summaries) -> str:
    """Returns a table of the models whose median is clearly above the DNC's, and above chance."""

    def ahead(task: str, lengths: Lengths) -> str:
        scores = _SCORES[lengths]
        medians = {model: statistics.median(scores(each)) for model, each in found[task].items()}
        bar = max(medians["dnc"], chance.of(task, lengths)) + _CLEAR_LEAD
        return ", ".join(
            f"{_NAMES[model]} +{100 * (median - medians['dnc']):.0f}"
            for model, median in medians.items()
            if median > bar
        )

    rows = [[f"`{task}`", *(ahead(task, lengths) for lengths in _SCORES)] for task in found]
    return common.table(
        ["Task", "Lengths 1 to 40", "41 to 500"], (row for row in rows if any(row[1:]))
    )


def _cost_table(by_model: dict[str, Summary]) -> str:
    rows = []
    for model, summary in by_model.items():
        sizes = summary.first["parameters"], summary.first["state_size"], summary.last["state_size"]
        rows.append([_NAMES[model], *(f"{size:,}" for size in sizes), f"{summary.cpu_seconds:.0f}"])
    return common.table(["Model", "Parameters", "State at 40", "State at 500", "CPU seconds"], rows)


def main(_: Sequence[str]) -> None:
    """Measures what is missing, and fills in the page's template."""
    rows = [row for name, each in _COMPARISONS.items() for row in _compared(name, *each)]
    rows.sort(key=lambda row: chance.SUITE.index(row["task"]))
    found = summaries(rows, {}, {})
    wholly = summaries((row | {"value": row["sequence_accuracy"] or 0} for row in rows), {}, {})

    common.write_figure("comparison", dnc.plot.comparison(dnc.Comparison(rows)), dpi=100)
    common.write_page(
        "comparison",
        terms=" \\\n  ".join(_TERMS),
        longer=_score_table(found, chance.LONGER),
        wholly=_score_table(wholly, chance.LONGER, with_chance=False),
        trained=_score_table(found, chance.TRAINED),
        losses=_losses(found),
        costs=_cost_table(found["reverse_string"]),
        repeat_copy=_preset_table("repeat_copy"),
    )


if __name__ == "__main__":
    app.run(main)
