"""Trains the Transformer and DeltaNet on MQAR at the paper's size, and writes docs/results/mqar.md.

    taskset -c 0 python benchmarks/mqar.py

Each run's scores are kept in --folder, so the command goes on from the run that it was stopped in.
"""

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import common
import jax
from absl import app, flags

import dnc

_FOLDER = flags.DEFINE_string("folder", "runs/mqar", "Where scores are kept.")
_ONLY = flags.DEFINE_list("only", [], "Do just these rows, and write no page.")

_SETTINGS = (4, 64), (8, 128), (16, 256), (64, 512)  # the paper's pairs and tokens
_SEQUENCES = 1024


class _Row(NamedTuple):
    flags: str
    seeds: int


_PRESETS = {
    "transformer": _Row("--model transformer", 3),
    "deltanet": _Row("--model deltanet", 3),
}
_CHANGES = {
    "untied": _Row("--model transformer --notie_embedding", 1),
    "narrow": _Row("--model deltanet --hidden_size 64 --token_embedding_size 64", 1),
}
_ROWS = _PRESETS | _CHANGES


def _run(name: str, seed: int) -> dict[str, Any]:
    """Returns a run's cost, and its last checkpoint's test scores in each setting."""

    def measure() -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            recipe = "--task=mqar", "--preset=paper", *_ROWS[name].flags.split(), f"--seed={seed}"
            seconds = common.cpu_seconds_to_train(folder, *recipe)
            run: Any = dnc.load(Path(folder, "run"))
        scores = []
        for pairs, length in _SETTINGS:
            sizes = dict(min_pairs=pairs, max_pairs=pairs, sequence_length=length)
            task = dataclasses.replace(run.task, **sizes)
            options: dict[str, Any] = dict(split="test", num_sequences=_SEQUENCES, device="cpu")
            scores.append(dnc.evaluate(run.config, run.params, task, **options))
        return dict(
            scores=scores,
            cpu_seconds=seconds,
            sequences=run.sequences,
            parameters=sum(leaf.size for leaf in jax.tree.leaves(run.params)),
        )

    return common.kept(Path(_FOLDER.value, f"{name}_{seed}.json"), measure)


def _runs(name: str) -> list[dict[str, Any]]:
    return [_run(name, seed) for seed in range(_ROWS[name].seeds)]


def _scores_table(rows: dict[str, _Row], score: str) -> str:
    lines = []
    for name, row in rows.items():
        by_setting = zip(*(run["scores"] for run in _runs(name)), strict=True)
        cells = (" ".join(f"{100 * each[score]:.1f}" for each in seeds) for seeds in by_setting)
        lines.append([f"`{row.flags}`", *cells])
    return common.table(["Flags", *(f"{p} pairs in {length}" for p, length in _SETTINGS)], lines)


def _cost_table() -> str:
    lines = []
    for name, row in _PRESETS.items():
        runs = _runs(name)
        sequences = " ".join(f"{run['sequences']:,}" for run in runs)
        minutes = " ".join(f"{run['cpu_seconds'] / 60:.0f}" for run in runs)
        lines.append([f"`{row.flags}`", f"{runs[0]['parameters']:,}", sequences, minutes])
    return common.table(("Flags", "Parameters", "Sequences", "CPU minutes"), lines)


def main(_: Sequence[str]) -> None:
    """Measures what is missing, and fills in the page's template."""
    if unknown := set(_ONLY.value) - set(_ROWS):
        raise app.UsageError(f"--only has {min(unknown)}; choose from {', '.join(_ROWS)}.")
    for name in _ONLY.value:
        _runs(name)
    if _ONLY.value:
        return
    template = (Path(__file__).parent / "templates/mqar.md.in").read_text("utf-8")
    page = template.format(
        machine=common.machine(),
        answers=_scores_table(_PRESETS, "accuracy"),
        wholes=_scores_table(_PRESETS, "sequence_accuracy"),
        costs=_cost_table(),
        changes=_scores_table(_CHANGES, "accuracy"),
    )
    (common.ROOT / "docs" / "results/mqar.md").write_text(page, "utf-8")
    print(page)


if __name__ == "__main__":
    app.run(main)
