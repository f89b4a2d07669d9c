"""Trains models on tasks with equal tuning, and writes tables and figures.

    python compare.py --models ntm,lstm,transformer --tasks reverse_string,parity --folder runs/two

Run it again to resume. The flags of tasks, models and training apply to all that have them.
"""

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from dnc._cli import command, own_code, startup, terminal
from dnc._compare.compare import Study
from dnc._compare.runs import Runs
from dnc._models import MODELS
from dnc._recipes.recipes import NOT_IN_A_COMPARISON
from dnc._recipes.train_config import TrainConfig
from dnc._results.comparison import SOLVED_AT
from dnc._util import checks
from dnc._util.checks import SettingError
from dnc.tasks import TASKS
from dnc.tasks.games import making

SUITE = [name for name, kind in TASKS.items() if getattr(kind, "suite", None) == "chomsky"]
_MAIN_FLAGS = (
    *("models", "tasks", "folder", "seeds", "sweep", "learning_rates", "lengths"),
    *("num_training_iterations", "preset", "device"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """What to compare.

    Attributes:
        models: Names as for train.py, with commas between. For one of your own, write FILE.py:NAME,
            where NAME is a config, its class, or a function from a task to a config.
        tasks: Names as for train.py, or chomsky for all fifteen of that suite, or FILE.py:NAME for
            a task of your own or its class.
        folder: Where to write. Several commands may share it, and with it the work.
        seeds: Seeds of each model on each task, counted up from --seed.
        sweep: A setting to vary, as in hidden_size=32,64. Repeat the flag to vary several.
        learning_rates: The rates to choose among. By default, 0.001,0.003,0.01.
        lengths: Where each band of longer lengths ends, such as 100,200,500; or none. By default,
            the task decides.
        num_sequences: Sequences to score in each band. By default 256, or a data set's whole split.
        solved_at: The accuracy at which a seed counts as solved.
        processes: How many runs to train at a time. By default, one for each core, as far as
            memory allows; and one on a GPU.
        preset: The tasks' preset. What it tuned for one model alone is not used.
        runs_as_is: Keep the folder's runs and scores, even if the data or the code has changed.
    """

    models: str = ""
    tasks: str = ""
    folder: str = ""
    seeds: int = 3
    sweep: Sequence[str] = ()
    learning_rates: str | None = None
    lengths: str | None = None
    num_sequences: int | None = None
    solved_at: float = SOLVED_AT
    processes: int | None = None
    preset: str = "default"
    runs_as_is: bool = False

    def __post_init__(self) -> None:
        for name in "models", "tasks", "folder":
            if not getattr(self, name):
                raise SettingError(f"@{name} is needed (see --help).")
        if self.processes is not None:
            checks.integers(self, "processes", most=1024)


def make_command() -> command.Command:
    """Returns the flags of compare.py."""
    made = command.Command(__doc__ or "", _MAIN_FLAGS, lists=("models", "tasks"))
    made.add("Comparison", [Request])
    made.add("Training", [TrainConfig], defaults=False, hidden=NOT_IN_A_COMPARISON)
    made.add("Models", MODELS.values())
    made.add("Tasks", TASKS.values())
    return made


def _numbers(name: str, text: str, kind: Callable[[str], Any]) -> list[Any]:
    try:
        return list(map(kind, own_code.entries(text)))
    except ValueError:
        raise SettingError(
            f"@{name}={checks.literal(text)} must be numbers, with commas between."
        ) from None


def _named(flag: str, text: str) -> dict[str, Any]:
    """Returns the models or the tasks that a flag lists, by label."""
    pairs = []
    for entry in own_code.entries(text):
        if own_code.is_file(entry):
            pairs.append((entry.rpartition(":")[2], own_code.load(flag, entry)))
        elif flag == "tasks" and entry.lower() == "chomsky":
            pairs += [(task, task) for task in SUITE]
        else:
            known = command.as_spelt(entry)
            pairs.append((making.label(known), known))
    found = dict(pairs)
    if clashes := [label for label, thing in pairs if found[label] != thing]:
        raise SettingError(f"@{flag} has two that are called {clashes[0]}; rename one.")
    return found


def _sweep(flags: command.Command, entries: Sequence[str]) -> dict[str, list[Any]]:
    """Returns the values of each --sweep, read as the setting's own flag would read them."""
    found: dict[str, list[Any]] = {}
    for entry in entries:
        name, _, values = (part.strip() for part in entry.removeprefix("--").partition("="))
        if not (name and own_code.entries(values)):
            raise SettingError(f"@sweep={checks.literal(entry)} must be like hidden_size=32,64.")
        if name in found:
            raise SettingError(f"@sweep has {name} twice; list all its values in one.")
        found[name] = [flags.value_of(name, value) for value in own_code.entries(values)]
    return found


def _study(request: Request, given: command.Settings, sweep: dict[str, list[Any]]) -> Study:
    """Starts JAX, and returns what the flags ask for."""
    every = {name: [value] for name, value in given.items()} | sweep
    workers = max(filter(None, every.get("workers", [])), default=1)
    cpu_devices = workers if "sync" in every.get("strategy", []) else 1
    racing = 1 if every.get("strategy") == ["sync"] else min(workers, os.cpu_count() or 1)
    startup.start(given.get("device", "auto"), cpu_devices, 1, racing)
    rates, lengths = request.learning_rates, request.lengths and request.lengths.lower()
    return Study(
        models=_named("models", request.models),
        tasks=_named("tasks", request.tasks),
        folder=request.folder,
        seeds=request.seeds,
        sweep=sweep,
        learning_rates=None if rates is None else _numbers("learning_rates", rates, float),
        lengths=None if lengths is None else _numbers("lengths", lengths.replace("none", ""), int),
        num_sequences=request.num_sequences,
        solved_at=request.solved_at,
        preset=request.preset,
        runs_as_is=request.runs_as_is,
        settings=given,
    )


def _runs(*arguments: Any) -> list[Runs]:
    return _study(*arguments).all_runs


def _main(flags: command.Command, given: command.Settings) -> None:
    request = command.take(Request, given)
    arguments = request, given, _sweep(flags, request.sweep)
    try:
        _study(*arguments).run(functools.partial(_runs, *arguments), request.processes)
    except (KeyboardInterrupt, SystemExit):  # the trainer turns SIGTERM into SystemExit
        terminal.note("Interrupted. Run the same command to go on.")
        raise


def main() -> None:
    """Runs compare.py."""
    flags = make_command()
    flags.run(functools.partial(_main, flags))
