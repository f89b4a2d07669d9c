"""Trains on public data sets, times large files, and writes docs/results/real_data.md.

    python benchmarks/real_data.py --data FOLDER

The folder holds co2.csv, elnino.csv and JapaneseVowels.zip. The page says where to get them.
"""

import contextlib
import csv
import json
import os
import statistics
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from pydoc_data import topics
from typing import NamedTuple

import numpy as np
from absl import app, flags
from support import common, made_up

_DATA = flags.DEFINE_string("data", None, "The folder of the data sets.", required=not common.TINY)
_SIZES = common.sized([100_000, 1_000_000], tiny=[4000])
_MODELS = common.sized(["dnc", "lstm"], tiny=["lstm"])


class Case(NamedTuple):
    """A data set, the flags to train and to score it with, and the score to report."""

    name: str
    train: str
    score: str
    layout: str = ".3f"
    evaluate: str = "--best"
    seeds: int = 5


_CASES = [
    Case(
        "CO2, RMSE in ppmv",
        "--task table --data co2.csv --target co2 --window 56 --test_from 1997",
        "rmse",
    ),
    Case(
        "El Niño, RMSE in °C",
        "--task table --data elnino.csv --target sst --window 24 --test_from 2001",
        "rmse",
    ),
    Case(
        "Japanese Vowels, accuracy",
        "--task arrays --data TRAIN.npz --noearly_stop --num_training_iterations 1000 "
        "--decay_iterations 1000 --weight_decay 0.1",
        "accuracy",
        ".1%",
        "--data TEST.npz",
    ),
    Case(
        "Python's reference, bits a character",
        "--task text --data topics.txt",
        "bits_per_character",
        seeds=3,
    ),
]


def _prepare(source: Path) -> None:
    """Writes each data set into the current folder, in a form that a task reads."""
    Path("co2.csv").write_bytes((source / "co2.csv").read_bytes())
    header, *years = csv.reader((source / "elnino.csv").read_text("utf-8").splitlines())
    months = (f"{row[0]},{header[n]},{row[n]}\n" for row in years for n in range(1, 13))
    Path("elnino.csv").write_text("YEAR,month,sst\n" + "".join(months), "utf-8")
    Path("topics.txt").write_text("\n".join(dict.fromkeys(topics.topics.values())), "utf-8")
    for part in "TRAIN", "TEST":
        text = zipfile.Path(source / "JapaneseVowels.zip", f"JapaneseVowels_{part}.ts").read_text(
            "utf-8"
        )
        lines = [line.split(":") for line in text.partition("@data")[2].split()]
        inputs = [np.loadtxt(line[:-1], delimiter=",").T for line in lines]
        labels = [int(line[-1]) - 1 for line in lines]
        np.savez(
            part, inputs=np.concatenate(inputs), lengths=list(map(len, inputs)), targets=labels
        )


def _run(script: str, arguments: str) -> common.Usage:
    short = common.as_flags(common.SHORT) if script == "train.py" else []
    return common.command(script, *arguments.split(), *short, capture=True)


def _scores(case: Case, model: str) -> list[str]:
    """Returns the mean and the range of the test score, and a seed's seconds of training."""
    folder = f"runs/{_CASES.index(case)}-{model}"
    seeds = common.sized(case.seeds, tiny=1)
    _run("train.py", f"{case.train} --model {model} --seeds {seeds} --checkpoint_dir {folder}")
    scores, seconds = [], []
    for seed in Path(folder).glob("seed_*"):
        output = _run("evaluate.py", f"--checkpoint_dir {seed} --json {case.evaluate}").output
        scores.append(json.loads(output)[case.score])
        seconds.append(common.read_log(seed)[-1]["seconds"])
        print(case.name, model, seed.name, output, end="", flush=True)
    mean, low, high = (format(f(scores), case.layout) for f in (statistics.fmean, min, max))
    return [f"{mean} ({low} to {high})", f"{statistics.median(seconds):.0f}"]


def _write_large(rows: int) -> dict[str, str]:
    """Writes a file of each kind with so many rows, steps or characters. Returns their flags."""
    rng = np.random.default_rng(0)
    with Path("large.csv").open("w", encoding="utf-8") as file:
        file.write("time,shop,sky,heat,sales\n")
        hours = np.datetime64("2010-01-01T00:00:00") + np.arange(rows // 10).astype(
            "timedelta64[h]"
        )
        for shop in "abcdefghij":
            columns = (
                hours,
                rng.choice(["sun", "rain"], len(hours)),
                *rng.normal(size=(2, len(hours))),
            )
            file.writelines(
                f"{t},{shop},{s},{x:.2f},{y:.2f}\n" for t, s, x, y in zip(*columns, strict=True)
            )
    np.savez(
        "large", inputs=rng.random((rows // 20, 20, 4), np.float32), targets=rng.random(rows // 20)
    )
    Path("large.txt").write_bytes(rng.integers(32, 127, rows, np.uint8).tobytes())
    return {
        "table": "--data large.csv --target sales --group_column shop",
        "arrays": "--data large.npz",
        "text": "--data large.txt",
    }


def _costs() -> list[list[str]]:
    """Returns the time and the memory of each command, for each size of file."""
    rows: dict[tuple[str, str], list[str]] = {}
    for size in _SIZES:
        for task, settings in list(_write_large(size).items())[: common.sized(None, tiny=1)]:
            folder = f"--checkpoint_dir runs/{task}-{size}"
            commands = {
                "Read, and train 100 updates": (
                    "train.py",
                    f"--task {task} {settings} --num_training_iterations 100",
                ),
                "Score what is held out": ("evaluate.py", ""),
            }
            if task != "text":
                commands["Predict everything"] = "evaluate.py", f"--predict {task}-predictions"
            for name, (script, arguments) in commands.items():
                usage = _run(script, f"{arguments} {folder}")
                cell = f"{usage.seconds:.1f} s, {usage.peak_mb:.0f} MB"
                rows.setdefault((f"`{task}`", name), []).append(cell)
    return [[*names, *cells] for names, cells in rows.items()]


def main(_: Sequence[str]) -> None:
    """Measures everything, and fills in the page's template."""
    source = Path(_DATA.value or "").absolute()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # so every command starts cold
        _prepare(made_up.real_data(Path(scratch)) if common.TINY else source)
        costs = _costs()
        results = [
            [case.name, case.seeds, *(cell for model in _MODELS for cell in _scores(case, model))]
            for case in _CASES
        ]
    columns = (column for model in _MODELS for column in (model.upper(), "Seconds"))
    common.write_page(
        "real_data",
        results=common.table(("Test score", "Seeds", *columns), results),
        commands="\n".join(f"python train.py {case.train}" for case in _CASES),
        costs=common.table(("Task", "Command", *(f"{size:,}" for size in _SIZES)), costs),
    )


if __name__ == "__main__":
    app.run(main)
