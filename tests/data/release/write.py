"""Wrote the runs in this folder, and what the release computed from them.

It was run once, at commit 9d0be1f. Never run it again to refresh them: they stand for the files
that users hold, and every later version must pass the tests with them as they are.
"""

import contextlib
import dataclasses
import json
import shutil
import subprocess
import sys
import tempfile

import numpy as np
from cases import CASES, FOLDER, named, resumed_settings, task_with_data

import dnc

PROGRESS = "step", "sequences", "seconds", "dropped", "stage", "outcome", "scores", "metrics"


def write(name):
    config, _, settings = CASES[name]
    task, folder = task_with_data(name), FOLDER / name
    folder.mkdir()  # refuses to replace a run
    dnc.train(config, task, settings, "first", quiet=True)
    if name == "export":
        script = FOLDER.parents[2] / "evaluate.py"
        flags = "--checkpoint_dir=first", f"--export={folder / 'checkpoint.npz'}"
        subprocess.run([sys.executable, script, *flags], check=True)
    else:
        for file in "checkpoint.npz", "metrics.jsonl":
            shutil.copy(f"first/{file}", folder)

    run = dnc.load(folder, config=config)
    inputs = np.random.default_rng(0).normal(size=(2, 5, config.input_size)).astype(np.float32)
    outputs = dnc.apply(config, run.params, inputs)
    copy = shutil.copytree(folder, "second")
    resumed = dnc.train(config, task, resumed_settings(settings), copy, quiet=True)
    np.savez_compressed(
        folder / "expected.npz", inputs=inputs, outputs=outputs, **named(resumed.params)
    )
    facts = {
        "config": dataclasses.asdict(run.config),
        "task": run.task and dataclasses.asdict(run.task),
        "train_config": dataclasses.asdict(run.train_config),
        **{field: getattr(run, field) for field in PROGRESS},
        "resumed_loss": resumed.metrics[-1]["loss"],
        "resumed_scores": resumed.scores,
    }
    (folder / "expected.json").write_text(json.dumps(facts) + "\n")


if __name__ == "__main__":
    for name in CASES:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            write(name)
