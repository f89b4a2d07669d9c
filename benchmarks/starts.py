"""Trains models from the ready start and the plain one, and writes docs/results/starts.md.

    taskset -c 0 python benchmarks/starts.py

Scores are kept in --folder, so the command goes on from the run that it was stopped in.
"""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
from absl import app
from support import common, runs

import dnc

_SEEDS, _MORE_SEEDS = common.sized((3, 5), tiny=(1, 1))
_STARTS = common.sized({"Plain": "plain", "Ready": "ready"}, tiny={"Ready": "ready"})
_RECALL_UPDATES, _MOST_UPDATES = 800, 4000
_GATES = "allocation_gate", "write_gate", "free_gate"
# What is left out of the DNC's ready start: the controller's biases, or a field's.
_LEFT_OUT = {
    "Nothing": (),
    "The forgetful controller": ("controller",),
    "The open write and allocation gates, and the shut free gates": _GATES,
    "The read strengths": ("read_strengths",),
    "All but the forgetful controller": (*_GATES, "read_strengths"),
    "All: the plain start": ("controller", *_GATES, "read_strengths"),
}
_RECALLING = ["sam", "sdnc", "transformer", "deltanet"]
_ALGORITHMS = [
    *(("dnc", task) for task in ("repeat_copy", "copy", "associative_recall")),
    *(("ntm", task) for task in ("copy", "associative_recall")),
    ("sdnc", "copy"),
]
_STRINGS = ["reverse_string", "duplicate_string", "stack_manipulation"]
_SIGNS: dict[str, dict[str, Any]] = {
    f"--{'' if is_on else 'no'}negative_eigenvalues": dict(negative_eigenvalues=is_on)
    for is_on in common.sized([True, False], tiny=[])
}

_FOLDER = common.folder_flag("starts")


def _without(parts: Sequence[str], config: Any, seed: int) -> Any:
    """Returns a DNC's first parameters, with parts of the ready start left out."""

    class Lacking(dnc.DNCConfig):
        def ready_biases(self) -> dict[str, Any]:
            return {name: b for name, b in super().ready_biases().items() if name not in parts}

    key = jax.random.key(seed)
    params = dnc.init(Lacking(**dataclasses.asdict(config)), key)
    plain = dnc.init(dataclasses.replace(config, start="plain"), key)
    return params | {name: plain[name] for name in parts if name in plain}


def _cell(
    show: Callable[[dnc.Run], str],
    task: str,
    model: str,
    seeds: int = _SEEDS,
    left_out: Sequence[str] = (),
    **settings: Any,
) -> str:
    """Trains each seed with the task's preset and these settings, and returns what `show` gives."""

    def measure(seed: int) -> str:
        given: Any = settings | common.SHORT | dict(seed=seed, workers=1, device="cpu")
        config, data, train = dnc.recipe(task, model, **given)
        params = _without(left_out, config, seed) if left_out else None
        return show(dnc.train(config, data, train, params=params, quiet=True))

    name = "-".join([task, model, *left_out, *(f"{n}={v}" for n, v in settings.items())])
    files = {seed: Path(_FOLDER.value, f"{name}-{seed}.json") for seed in range(seeds)}
    return " ".join(common.cached(file, partial(measure, seed)) for seed, file in files.items())


def _recall(model: str, **options: Any) -> str:
    def answers(run: dnc.Run) -> str:
        return common.percentages([runs.score(run, "test", 512)["accuracy"]])

    return _cell(answers, "mqar", model, num_training_iterations=_RECALL_UPDATES, **options)


def _updates(model: str, task: str, start: str) -> str:
    def updates(run: dnc.Run) -> str:
        return f"{run.step:,}" if run.outcome == "solved" else "no"

    decay = dnc.recipe(task, model)[2].decay_iterations  # the preset's, despite the limit
    limits: Any = dict(num_training_iterations=_MOST_UPDATES, decay_iterations=decay)
    return _cell(updates, task, model, start=start, **limits)


def _on_longer(run: dnc.Run) -> str:
    slots, longest = common.sized((2048, 500), tiny=(128, 41))
    scores = runs.score(run, "test", 128, slots, min_length=41, max_length=longest)
    return common.percentages([scores["score"]])


def _string(task: str, start: str) -> str:
    return _cell(_on_longer, task, "ntm", _MORE_SEEDS, start=start, tape_init=False)


def _some(rows: Any) -> list[Any]:
    return list(rows)[: common.sized(None, tiny=1)]


def main(_: Sequence[str]) -> None:
    """Measures what is missing, and fills in the page's template."""
    # Starts differ only in their parameters, so they share their compiled programs.
    jax.config.update("jax_compilation_cache_dir", str(Path(_FOLDER.value, "compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    starts = _STARTS.values()
    parts = [
        [name, _recall("dnc", left_out=_LEFT_OUT[name])] for name in _some(reversed(_LEFT_OUT))
    ]
    strings = [[f"`{t}`", *(_string(t, s) for s in starts)] for t in _some(_STRINGS)]
    recall = [
        [f"`{m}`", *(_recall(m, seeds=1, start=s) for s in starts)] for m in _some(_RECALLING)
    ]
    updates = [
        [f"`{m}`", f"`{t}`", *(_updates(m, t, s) for s in starts)] for m, t in _some(_ALGORITHMS)
    ]
    parity = [[f"`{f}`", _cell(_on_longer, "parity", "deltanet", **_SIGNS[f])] for f in _SIGNS]
    common.write_page(
        "starts",
        parts=common.table(["Left out", "Answers right (%)"], parts),
        recall=common.table(["Model", *_STARTS], recall),
        strings=common.table(["Task", *_STARTS], strings),
        updates=common.table(["Model", "Task", *_STARTS], updates),
        parity=common.table(["Flag", "Score (%)"], parity),
    )


if __name__ == "__main__":
    app.run(main)
