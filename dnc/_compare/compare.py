"""`dnc.compare`: plans a comparison, does its runs, and writes its report."""

import contextlib
import importlib.util
import os
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dnc._checkpoints import files, locks
from dnc._checkpoints.log import Row
from dnc._compare import plan, report, terms
from dnc._compare.runs import Runs, kept_settings
from dnc._evaluation.comparison import Comparison
from dnc._training.callbacks import Progress
from dnc._training.train import MOST_SEEDS
from dnc._util import checks
from dnc._util.checks import SettingError

LEARNING_RATES = 1e-3, 3e-3, 1e-2


def _numbers(name: str, values: Any, whole: bool) -> list[Any]:
    """Returns a setting's distinct numbers in order, having checked that each is above zero."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise SettingError(f"@{name}={values!r} must be a list of numbers.")
    holders = [types.SimpleNamespace(**{name: value}) for value in values]
    for holder in holders:
        (checks.integers if whole else checks.number)(holder, name)
    return sorted({getattr(holder, name) for holder in holders})


@contextlib.contextmanager
def _in_turn(folder: Path, say: Callable[[str], None]) -> Iterator[None]:
    """Locks a folder, and says so if it must first wait for another process."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locks.holding(folder))
        except locks.Busy as busy:
            say(f"Waiting for another command that is using {folder}.{busy.advice}")
            stack.enter_context(locks.holding(folder, wait=True))
        yield


def _complete(
    all_runs: Sequence[Runs], rates: Sequence[float], seeds: range, say: Callable[[str], None]
) -> list[Row]:
    """Returns the rows of every pairing. Any that another process holds is waited for last."""
    done: dict[Runs, list[Row]] = {}
    for waits in False, True:
        for runs in [each for each in all_runs if each not in done]:
            runs.folder.mkdir(parents=True, exist_ok=True)
            lock = _in_turn(runs.folder, say) if waits else locks.holding(runs.folder)
            with contextlib.suppress(locks.Busy), lock:
                done[runs] = runs.complete(rates, seeds)
    return [row for runs in all_runs for row in done[runs]]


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
    runs_as_is: bool = False,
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
        runs_as_is: Keep the folder's runs and scores, even if the data or the code has changed.
        quiet: Print nothing.
        **settings: Fields of the trainer, and of the tasks and the models that are given by name or
            by class. Each applies to all that have it.
    """
    given = types.SimpleNamespace(seeds=seeds, num_sequences=num_sequences, runs_as_is=runs_as_is)
    checks.switches(given, "runs_as_is")
    checks.integers(given, "seeds", most=MOST_SEEDS)
    if num_sequences is not None:
        checks.integers(given, "num_sequences")
    if not (rates := _numbers("learning_rates", learning_rates, whole=False)):
        raise SettingError("@learning_rates is empty; name at least one.")
    edges = None if lengths is None else _numbers("lengths", lengths, whole=True)
    root, say = checks.path(folder), Progress(quiet).say
    if root.is_file():
        raise SettingError(f"@folder={checks.literal(root)} is a file; name a folder.")
    pairings = plan.make(models, tasks, preset, edges, settings, partial(kept_settings, root))
    report.refuse_to_overwrite(root, pairings)
    by_label = {pairing.task_name: pairing.task for pairing in pairings}
    data = {label: terms.data_of(task, given.num_sequences) for label, task in by_label.items()}
    all_runs = [Runs(each, root, data[each.task_name], runs_as_is, say) for each in pairings]

    count = len(pairings) * (len(rates) + given.seeds - 1)
    say(f"Comparing in {root}: runs that are done are kept. There are {count:,} in all.")
    draws = importlib.util.find_spec("matplotlib") is not None
    if not draws:
        say("There will be no picture without matplotlib: pip install '.[plot]'.")
    first = pairings[0].train.seed
    comparison = Comparison(_complete(all_runs, rates, range(first, first + given.seeds), say))
    written = report.contents(comparison, draws)
    with _in_turn(root, say):
        for name, content in written.items():
            files.write_atomically(root / name, content)
    say(f"{comparison}\nWrote {', '.join(written)} in {root}")
    return comparison
