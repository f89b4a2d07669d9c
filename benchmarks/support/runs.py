"""Training through train.py, and scoring the runs that it leaves."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import dnc
from support import common


def _train(folder: Path, *flags: str, cache: str = "") -> common.Usage:
    place = "--device=cpu", f"--checkpoint_dir={folder}"
    return common.command("train.py", *flags, *common.as_flags(common.SHORT), *place, cache=cache)


def load_seeds(folder: Path, seeds: int, first: int = 0) -> list[dnc.Run]:
    """Returns the last checkpoint of each seed in a folder."""
    return [dnc.load(folder / f"seed_{seed}") for seed in range(first, first + seeds)]


def train_seeds(folder: Path, seeds: int, *flags: str, first: int = 0) -> list[dnc.Run]:
    """Trains seeds in a folder, or resumes them, and returns their last checkpoints."""
    _train(folder, *flags, f"--seed={first}", f"--seeds={seeds}")
    return load_seeds(folder, seeds, first)


def train(*flags: str) -> dnc.Run:
    """Trains in a temporary folder, and returns the last checkpoint."""
    with tempfile.TemporaryDirectory() as folder:
        _train(Path(folder), *flags)
        return dnc.load(folder)


def train_from_cold(*flags: str) -> tuple[dnc.Run, float]:
    """Trains with an empty compilation cache, and returns the run and its CPU seconds."""
    with tempfile.TemporaryDirectory() as folder:
        usage = _train(Path(folder, "run"), *flags, cache=folder)
        return dnc.load(Path(folder, "run")), usage.cpu_seconds


def score(
    run: Any, split: str | None, count: int | None = None, slots: int | None = None, **task: Any
) -> Any:
    """Returns a run's scores.

    Args:
        run: The model and its task.
        split: The part of the task to score, as for `dnc.evaluate`.
        count: The number of sequences. By default, that of `dnc.evaluate`.
        slots: The size of memory to score with, if the model has a memory.
        **task: Fields of the task to change, such as its lengths.
    """
    config = run.config
    if slots and isinstance(config, dnc.MemoryConfig):
        config = dataclasses.replace(config, memory_size=slots)
    changed = dataclasses.replace(run.task, **task) if task else run.task
    count = common.sized(count, tiny=2)
    return dnc.evaluate(config, run.params, changed, split=split, num_sequences=count, device="cpu")
