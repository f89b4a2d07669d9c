"""Trains the Transformer and DeltaNet on MQAR at the paper's size, and writes docs/results/mqar.md.

    taskset -c 0 python benchmarks/mqar.py

Each run's scores are kept in --folder, so the command goes on from the run that it was stopped in.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
from absl import app
from support import common, runs

# The paper's settings: pairs, and tokens in a sequence.
_SETTINGS = common.sized([(4, 64), (8, 128), (16, 256), (64, 512)], tiny=[(4, 64)])
_SEEDS = common.sized(3, tiny=1)
_SMALL = common.sized(
    [], tiny=["--max_pairs=4", "--sequence_length=32", "--vocabulary_size=256", "--batch_tokens=64"]
)
_SEQUENCES = 1024


class _Row(NamedTuple):
    flags: str
    seeds: int


_PRESETS = {
    "transformer": _Row("--model transformer", _SEEDS),
    "deltanet": _Row("--model deltanet", _SEEDS),
}
_CHANGES = {
    "untied": _Row("--model transformer --notie_embedding", 1),
    "narrow": _Row("--model deltanet --hidden_size 64 --token_embedding_size 64", 1),
}
_ROWS = _PRESETS | _CHANGES

_FOLDER, _ONLY = common.folder_flag("mqar"), common.only_flag(_ROWS)


def _run(name: str, seed: int) -> dict[str, Any]:
    """Returns a run's cost, and its last checkpoint's test scores in each setting."""

    def measure() -> dict[str, Any]:
        recipe = "--task=mqar", "--preset=paper", *_ROWS[name].flags.split(), f"--seed={seed}"
        run, seconds = runs.train_from_cold(*recipe, *_SMALL)
        scores = [
            runs.score(run, "test", _SEQUENCES, min_pairs=n, max_pairs=n, sequence_length=length)
            for n, length in _SETTINGS
        ]
        return dict(
            scores=scores,
            cpu_seconds=seconds,
            sequences=run.sequences,
            parameters=sum(leaf.size for leaf in jax.tree.leaves(run.params)),
        )

    return common.cached(Path(_FOLDER.value, f"{name}_{seed}.json"), measure)


def _runs(name: str) -> list[dict[str, Any]]:
    return [_run(name, seed) for seed in range(_ROWS[name].seeds)]


def _scores_table(rows: dict[str, _Row], score: str) -> str:
    lines = []
    for name, row in rows.items():
        by_setting = zip(*(run["scores"] for run in _runs(name)), strict=True)
        cells = (common.percentages(each[score] for each in seeds) for seeds in by_setting)
        lines.append([f"`{row.flags}`", *cells])
    return common.table(["Flags", *(f"{p} pairs in {length}" for p, length in _SETTINGS)], lines)


def _cost_table() -> str:
    lines = []
    for name, row in _PRESETS.items():
        seeds = _runs(name)
        sequences = " ".join(f"{run['sequences']:,}" for run in seeds)
        minutes = " ".join(f"{run['cpu_seconds'] / 60:.0f}" for run in seeds)
        lines.append([f"`{row.flags}`", f"{seeds[0]['parameters']:,}", sequences, minutes])
    return common.table(("Flags", "Parameters", "Sequences", "CPU minutes"), lines)


def main(_: Sequence[str]) -> None:
    """Measures what is missing, and fills in the page's template."""
    for name in _ONLY.value:
        _runs(name)
    if _ONLY.value:
        return
    common.write_page(
        "mqar",
        answers=_scores_table(_PRESETS, "accuracy"),
        wholes=_scores_table(_PRESETS, "sequence_accuracy"),
        costs=_cost_table(),
        changes=_scores_table(_CHANGES, "accuracy"),
    )


if __name__ == "__main__":
    app.run(main)
