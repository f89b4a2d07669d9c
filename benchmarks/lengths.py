"""Trains the NTM on short sequences, scores long ones, and writes docs/results/lengths.md.

    python benchmarks/lengths.py

Runs and scores are kept in --folder, so the command goes on from where it was stopped.
"""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import chance
from absl import app, flags
from support import common, runs

_SEEDS, _SLOTS = common.sized((5, 2048), tiny=(1, 64))
_SUITE = common.sized(chance.SUITE, tiny=["odds_first"])
# Recipes with a part taken out: the task, and the flags that do it.
_ABLATIONS = {
    "odds_blurred": ("odds_first", "--min_sharpness=1"),
    "duplicate_blurred": ("duplicate_string", "--min_sharpness=1"),
    "copy_blurred": ("copy", "--min_sharpness=1"),
    "odds_lstm": ("odds_first", "--controller=lstm"),
    "copy_lstm": ("copy", "--controller=lstm"),
    "copy_no_tape": ("copy", "--notape_init"),
    "cycle_counting": ("cycle_navigation", "--forget_gate_offset=0 --controller_init_scale=1"),
    "sort_leaking": ("bucket_sort", "--forget_gate_offset=0"),
}
_ABLATED = common.sized(list(_ABLATIONS), tiny=["copy_no_tape"])
_ROWS = [*_SUITE, "copy", *_ABLATED]

_FOLDER, _ONLY = common.folder_flag("lengths"), common.only_flag(_ROWS)
_TEST = flags.DEFINE_boolean("test", True, "Score lengths past 100. Turn it off to tune.")


def _scores(folder: Path, split: str, shortest: int, longest: int, count: int) -> list[Any]:
    return [
        runs.score(run, split, count, _SLOTS, min_length=shortest, max_length=longest)
        for run in runs.load_seeds(folder, _SEEDS)
    ]


def _measure(name: str) -> dict[str, Any]:
    """Returns each seed's scores, and the seed that did best on lengths up to 100."""
    task, changes = _ABLATIONS.get(name, (name, ""))
    place, is_copy = Path(_FOLDER.value, name), task == "copy"

    def validate() -> list[Any]:
        recipe = f"--task={task}", "--model=ntm", f"--preset={'long' if is_copy else 'default'}"
        runs.train_seeds(place, _SEEDS, *recipe, *changes.split(), "--workers=1")
        return _scores(place, "validation", 41, 100, 256)

    def test() -> list[Any]:
        return _scores(place, "test", *((1000, 1000, 64) if is_copy else (41, 500, 512)))

    validation = common.cached(place / "validation.json", validate)
    ranks = [(each["bit_accuracy" if is_copy else "score"], -each["loss"]) for each in validation]
    print(name, "on lengths 41 to 100:", [(round(a, 4), float(f"{-b:.2g}")) for a, b in ranks])
    return dict(
        chosen=ranks.index(max(ranks)),
        sequences=runs.load_seeds(place, 1)[0].sequences,
        test=common.cached(place / "test.json", test) if _TEST.value else None,
    )


def _by_seed(found: dict[str, Any], score: str) -> str:
    shown = [f"{100 * each[score]:.1f}" for each in found["test"]]
    shown[found["chosen"]] = f"**{shown[found['chosen']]}**"
    return " ".join(shown)


def _suite_table(found: dict[str, Any]) -> str:
    rows = []
    for name in _SUITE:
        scores = [100 * each["score"] for each in found[name]["test"]]
        figures = scores[found[name]["chosen"]], statistics.median(scores)
        row = f"`{name}`", *(f"{figure:.1f}" for figure in figures), _by_seed(found[name], "score")
        rows.append([*row, chance.shown(name, chance.LONGER), f"{found[name]['sequences']:,}"])
    header = "Task", "Chosen seed", "Median", "Seeds 0 to 4", "Chance", "Sequences a run"
    return common.table(header, rows)


def _ablation_table(found: dict[str, Any]) -> str:
    rows = []
    for name in _ABLATED:
        task, changes = _ABLATIONS[name]
        score = "sequence_accuracy" if task == "copy" else "score"
        seeds = [_by_seed(found[each], score) for each in (task, name)]
        rows.append([f"`{task}`", seeds[0], f"`{changes}`", seeds[1]])
    return common.table(("Task", "With the preset", "Change", "With the change"), rows)


def main(_: Sequence[str]) -> None:
    """Measures what is missing, and fills in the page's template."""
    found = {name: _measure(name) for name in _ONLY.value or _ROWS}
    if _ONLY.value or not _TEST.value:
        return
    scores = {name: [each["score"] for each in found[name]["test"]] for name in _SUITE}
    common.write_page(
        "lengths",
        solved=sum(scores[name][found[name]["chosen"]] >= 0.9 for name in _SUITE),
        solved_by_median=sum(statistics.median(each) >= 0.9 for each in scores.values()),
        suite=_suite_table(found),
        copies=_by_seed(found["copy"], "sequence_accuracy"),
        ablations=_ablation_table(found),
    )


if __name__ == "__main__":
    app.run(main)
