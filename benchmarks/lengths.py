"""Trains the NTM on short sequences, scores long ones, and writes docs/results/lengths.md.

    python benchmarks/lengths.py

Runs and scores are kept in --folder, so the command goes on from where it was stopped.
"""

import dataclasses
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import chance
import common
from absl import app, flags

import dnc
from dnc._cli.compare import SUITE

_FOLDER = flags.DEFINE_string("folder", "runs/lengths", "Where runs and scores are kept.")
_ONLY = flags.DEFINE_list("only", [], "Do just these rows, and write no page.")
_TEST = flags.DEFINE_boolean("test", True, "Score lengths past 100. Turn it off to tune.")
_DOCS = common.ROOT / "docs"

_SEEDS, _SLOTS = 5, 2048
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


def _run(name: str, seed: int) -> Any:
    """Returns a run's last checkpoint, with the memory that it is scored with."""
    run: Any = dnc.load(Path(_FOLDER.value, name, f"seed_{seed}"))
    return dataclasses.replace(run, config=dataclasses.replace(run.config, memory_size=_SLOTS))


def _scores(name: str, split: str, shortest: int, longest: int, count: int) -> list[Any]:
    found = []
    for run in (_run(name, seed) for seed in range(_SEEDS)):
        task = dataclasses.replace(run.task, min_length=shortest, max_length=longest)
        options: dict[str, Any] = dict(split=split, num_sequences=count, device="cpu")
        found.append(dnc.evaluate(run.config, run.params, task, **options))
    return found


def _measure(name: str) -> dict[str, Any]:
    """Returns each seed's scores, and the seed that did best on lengths up to 100."""
    task, changes = _ABLATIONS.get(name, (name, ""))
    place, is_copy = Path(_FOLDER.value, name), task == "copy"

    def validate() -> list[Any]:
        recipe = f"--task={task}", "--model=ntm", f"--preset={'long' if is_copy else 'default'}"
        seeds = f"--seeds={_SEEDS}", "--workers=1", "--device=cpu"
        common.train(*recipe, *changes.split(), *seeds, f"--checkpoint_dir={place}")
        return _scores(name, "validation", 41, 100, 256)

    def test() -> list[Any]:
        return _scores(name, "test", *((1000, 1000, 64) if is_copy else (41, 500, 512)))

    validation = common.kept(place / "validation.json", validate)
    ranks = [(each["bit_accuracy" if is_copy else "score"], -each["loss"]) for each in validation]
    print(name, "on lengths 41 to 100:", [(round(a, 4), float(f"{-b:.2g}")) for a, b in ranks])
    return dict(
        chosen=ranks.index(max(ranks)),
        sequences=_run(name, 0).sequences,
        test=common.kept(place / "test.json", test) if _TEST.value else None,
    )


def _by_seed(found: dict[str, Any], score: str) -> str:
    shown = [f"{100 * each[score]:.1f}" for each in found["test"]]
    shown[found["chosen"]] = f"**{shown[found['chosen']]}**"
    return " ".join(shown)


def _suite_table(found: dict[str, Any]) -> str:
    rows = []
    for name in SUITE:
        scores = [100 * each["score"] for each in found[name]["test"]]
        figures = scores[found[name]["chosen"]], statistics.median(scores)
        row = f"`{name}`", *(f"{figure:.1f}" for figure in figures), _by_seed(found[name], "score")
        rows.append([*row, chance.shown(name, chance.LONGER), f"{found[name]['sequences']:,}"])
    header = "Task", "Chosen seed", "Median", "Seeds 0 to 4", "Chance", "Sequences a run"
    return common.table(header, rows)


def _ablation_table(found: dict[str, Any]) -> str:
    rows = []
    for name, (task, changes) in _ABLATIONS.items():
        score = "sequence_accuracy" if task == "copy" else "score"
        seeds = [_by_seed(found[each], score) for each in (task, name)]
        rows.append([f"`{task}`", seeds[0], f"`{changes}`", seeds[1]])
    return common.table(("Task", "With the preset", "Change", "With the change"), rows)


def main(_: Sequence[str]) -> None:
    """Measures what is missing, and fills in the page's template."""
    names = [*SUITE, "copy", *_ABLATIONS]
    if unknown := set(_ONLY.value) - set(names):
        raise app.UsageError(f"--only has {min(unknown)}; choose from {', '.join(names)}.")
    found = {name: _measure(name) for name in _ONLY.value or names}
    if _ONLY.value or not _TEST.value:
        return
    scores = {name: [each["score"] for each in found[name]["test"]] for name in SUITE}
    template = (Path(__file__).parent / "templates/lengths.md.in").read_text("utf-8")
    page = template.format(
        machine=common.machine(),
        solved=sum(scores[name][found[name]["chosen"]] >= 0.9 for name in SUITE),
        solved_by_median=sum(statistics.median(each) >= 0.9 for each in scores.values()),
        suite=_suite_table(found),
        copies=_by_seed(found["copy"], "sequence_accuracy"),
        ablations=_ablation_table(found),
    )
    (_DOCS / "results/lengths.md").write_text(page, "utf-8")
    print(page)


if __name__ == "__main__":
    app.run(main)
