"""`dnc.compare`: plans a comparison, does its runs, and writes its report."""

import contextlib
import importlib.util
import io
import os
import types
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import filelock

from dnc import _checks
from dnc._checks import SettingError
from dnc._comparing import plan, report
from dnc._comparing.report import Comparison
from dnc._comparing.runs import Runs
from dnc._storage import files
from dnc._storage.log import Row
from dnc._training.callbacks import Progress
from dnc._training.train import MOST_SEEDS

LEARNING_RATES = 1e-3, 3e-3, 1e-2


def _numbers(name: str, values: Any, whole: bool) -> list[Any]:
    """Returns distinct numbers above zero, in order."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise SettingError(f"@{name}={values!r} must be a list of numbers.")
    holders = [types.SimpleNamespace(**{name: value}) for value in values]
    for holder in holders:
        (_checks.integers if whole else _checks.number)(holder, name)
    return sorted({getattr(holder, name) for holder in holders})


def _complete(all_runs: Sequence[Runs], rates: Sequence[float], seeds: range) -> list[Row]:
    """Does every pairing. One that another process holds is left until last, and waited for."""
    done: dict[Runs, list[Row]] = {}
    for waits in False, True:
        for runs in [each for each in all_runs if each not in done]:
            runs.folder.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(runs.folder / ".lock", blocking=waits)
            with contextlib.suppress(filelock.Timeout), lock:
                done[runs] = runs.complete(rates, seeds)
    return [row for runs in all_runs for row in done[runs]]


def _write(comparison: Comparison, folder: Path, draws: bool) -> list[str]:
    written = {
        "table.md": f"{comparison}\n".encode(),
        "results.csv": report.as_csv(comparison.rows).encode(),
    }
    if draws:
        from dnc import plot

        picture = io.BytesIO()
        plot.comparison(comparison).savefig(picture, format="png", dpi=150)
        written["lengths.png"] = picture.getvalue()
    with filelock.FileLock(folder / ".lock"):
        for name, data in written.items():
            files.write_atomically(folder / name, data)
    return list(written)


def compare(
    models: plan.Models,
    tasks: plan.Tasks,
    folder: str | os.PathLike[str],
    *,
    seeds: int = 3,
    learning_rates: Iterable[float] = LEARNING_RATES,
    lengths: Iterable[int] | None = None,
    num_sequences: int | None = None,
    preset: str = "default",
    quiet: bool = False,
    **settings: Any,
) -> Comparison:
    """Trains every model on every task, with the same batches and tuning, and scores them.

    Each learning rate is tried on the first seed, and the best on validation serves for all seeds.
    The folder gets table.md, results.csv, lengths.png and every run. Called again, it resumes.

    Args:
        models: A list, or a dict by label. Each is a name as for `dnc.recipe`, a config, a class of
            configs, or a function from a task to a config.
        tasks: A list, or a dict by label. Each is a name, a task, or a class of tasks.
        folder: Where to write. Several processes may share it, and with it the work.
        seeds: How many, counted up from the setting `seed`.
        learning_rates: The rates to choose among.
        lengths: Where each band of longer lengths ends. The first band is also for validation. By
            default, the task's `length_factors` times its longest length.
        num_sequences: Sequences to score in each band. By default 256, or a data set's whole split.
        preset: The tasks' preset. What it tuned for one model alone is not used.
        quiet: Print nothing.
        **settings: Fields of the trainer, and of the tasks and the models that are given by name or
            by class. Each applies to all that have it.
    """
    counts = types.SimpleNamespace(seeds=seeds, num_sequences=num_sequences)
    _checks.integers(counts, "seeds", most=MOST_SEEDS)
    if num_sequences is not None:
        _checks.integers(counts, "num_sequences")
    if not (rates := _numbers("learning_rates", learning_rates, whole=False)):
        raise SettingError("@learning_rates is empty; name at least one.")
    edges = None if lengths is None else _numbers("lengths", lengths, whole=True)
    root, say = _checks.path(folder), Progress(quiet).say
    if root.is_file():
        raise SettingError(f"@folder={root} is a file; name a folder.")
    pairings = plan.make(models, tasks, preset, edges, settings)
    all_runs = [Runs(pairing, root, counts.num_sequences, say) for pairing in pairings]

    count = len(pairings) * (len(rates) + counts.seeds - 1)
    say(f"Comparing in {root}: runs that are done are kept. There are {count:,} in all.")
    draws = importlib.util.find_spec("matplotlib") is not None
    if not draws:
        say("There will be no picture without matplotlib: pip install '.[plot]'.")
    first = pairings[0].train.seed
    comparison = Comparison(_complete(all_runs, rates, range(first, first + counts.seeds)))
    names = _write(comparison, root, draws)
    say(f"{comparison}\nWrote {', '.join(names)} in {root}")
    return comparison
