"""Trains memories and baselines on MQAR, and writes docs/results/mqar.md.

    taskset -c 0 python benchmarks/mqar.py

Runs and scores are kept in --folder, so the command goes on from the run that it was stopped in.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
from absl import app
from support import common, runs

import dnc

_NAMES = {"dnc": "DNC", "sam": "SAM", "transformer": "Transformer", "deltanet": "DeltaNet"}
_NAMES |= {"lstm": "LSTM"}
# The seeds of each model, with the default preset and with the paper's.
_SEEDS = common.sized(
    {
        "default": {"dnc": 5, "sam": 1, "transformer": 1, "deltanet": 1, "lstm": 1},
        "paper": {"dnc": 2, "sam": 2, "transformer": 1, "deltanet": 1},
    },
    tiny={"default": {"lstm": 1}, "paper": {"dnc": 1}},
)
# Pairs, and tokens in a sequence: the paper's settings, and then more pairs than in training.
_PAPERS = common.sized([(4, 64), (8, 128), (16, 256), (64, 512)], tiny=[(4, 64)])
_LARGER = common.sized([(pairs, 4 * pairs) for pairs in (128, 256, 512, 1024)], tiny=[(8, 32)])
_SMALL = common.sized([], tiny=["--max_pairs=4", "--sequence_length=16", "--vocabulary_size=256"])
_ANSWERS = 16_384  # in each setting

_FOLDER = common.folder_flag("mqar")
_ONLY = common.only_flag([f"{preset}_{model}" for preset in _SEEDS for model in _SEEDS[preset]])


def _scores(run: dnc.Run, pairs: int, length: int) -> Any:
    slots = length if (pairs, length) in _LARGER else None
    task = dict(min_pairs=pairs, max_pairs=pairs, sequence_length=length)
    return runs.score(run, "test", min(_ANSWERS // pairs, 1024), slots, **task)


def _run(preset: str, model: str, seed: int) -> dict[str, Any]:
    """Returns a run's cost, and its last checkpoint's test scores."""
    name = f"{preset}_{model}_{seed}"
    stored = Path(_FOLDER.value, f"{name}.npz")

    def train() -> float:
        recipe = "--task=mqar", f"--preset={preset}", f"--model={model}", f"--seed={seed}"
        run, seconds = runs.train_from_cold(*recipe, *_SMALL)
        stored.parent.mkdir(parents=True, exist_ok=True)
        dnc.save(run, stored)
        return seconds

    def score() -> dict[str, Any]:
        run = dnc.load(stored)
        parameters = sum(leaf.size for leaf in jax.tree.leaves(run.params))
        if preset == "default":
            return dict(parameters=parameters, scores=[runs.score(run, "test", 1024)])
        return dict(parameters=parameters, scores=[_scores(run, *at) for at in _PAPERS + _LARGER])

    seconds = common.cached(Path(_FOLDER.value, f"{name}_seconds.json"), train)
    return common.cached(Path(_FOLDER.value, f"{name}.json"), score) | {"seconds": seconds}


def _runs(preset: str, model: str) -> list[dict[str, Any]]:
    return [_run(preset, model, seed) for seed in range(_SEEDS[preset][model])]


Column = Callable[[list[dict[str, Any]]], str]


def _percent(score: str, setting: int) -> Column:
    return lambda seeds: common.percentages(run["scores"][setting][score] for run in seeds)


def _answers(settings: Sequence[tuple[int, int]]) -> dict[str, Column]:
    places = (_PAPERS + _LARGER).index
    return {f"{p:,} pairs in {n:,}": _percent("accuracy", places((p, n))) for p, n in settings}


_COSTS: dict[str, Column] = {
    "Parameters": lambda seeds: f"{seeds[0]['parameters']:,}",
    "CPU seconds": lambda seeds: " ".join(f"{run['seconds']:.0f}" for run in seeds),
}


def _table(preset: str, columns: dict[str, Column]) -> str:
    rows = [
        [_NAMES[model], *(column(_runs(preset, model)) for column in columns.values())]
        for model in _SEEDS[preset]
    ]
    return common.table(["Model", *columns], rows)


def main(_: Sequence[str]) -> None:
    """Measures what is missing, and fills in the page's template."""
    for name in _ONLY.value:
        _runs(*name.split("_"))
    if _ONLY.value:
        return
    small = {"Answers right (%)": _percent("accuracy", 0)}
    small["Whole sequences right (%)"] = _percent("sequence_accuracy", 0)
    common.write_page(
        "mqar",
        small=_table("default", small | _COSTS),
        papers=_table("paper", _answers(_PAPERS) | _COSTS),
        larger=_table("paper", _answers(_LARGER)),
    )


if __name__ == "__main__":
    app.run(main)
