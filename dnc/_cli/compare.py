"""Trains models on tasks with equal tuning, and writes a table and a picture.

    python compare.py --models ntm,lstm,transformer --tasks reverse_string,parity --folder runs/two

Run it again to resume. The flags of tasks, models and training apply to all that have them.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from dnc._cli import command, own_code, startup, terminal
from dnc._compare import compare
from dnc._models import MODELS
from dnc._recipes.recipes import NOT_IN_A_COMPARISON
from dnc._recipes.train_config import TrainConfig
from dnc._util import checks
from dnc._util.checks import SettingError
from dnc.tasks import TASKS

SUITE = [name for name, kind in TASKS.items() if getattr(kind, "suite", None) == "chomsky"]
_MAIN_FLAGS = (
    *("models", "tasks", "folder", "seeds", "learning_rates", "lengths"),
    *("num_training_iterations", "preset", "device", "workers"),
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
        learning_rates: The rates to choose among. By default, 0.001,0.003,0.01.
        lengths: Where each band of longer lengths ends, such as 100,200,500; or none. By default,
            the task decides.
        num_sequences: Sequences to score in each band. By default 256, or a data set's whole split.
        preset: The tasks' preset. What it tuned for one model alone is not used.
        runs_as_is: Keep the folder's runs and scores, even if the data or the code has changed.
    """

    models: str = ""
    tasks: str = ""
    folder: str = ""
    seeds: int = 3
    learning_rates: str | None = None
    lengths: str | None = None
    num_sequences: int | None = None
    preset: str = "default"
    runs_as_is: bool = False

    def __post_init__(self) -> None:
        for name in "models", "tasks", "folder":
            if not getattr(self, name):
                raise SettingError(f"@{name} is needed (see --help).")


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
            pairs.append((known, known))
    found = dict(pairs)
    if clashes := [label for label, thing in pairs if found[label] != thing]:
        raise SettingError(f"@{flag} has two that are called {clashes[0]}; rename one.")
    return found


def _main(given: command.Settings) -> None:
    request = command.take(Request, given)
    names = "seeds", "num_sequences", "preset", "runs_as_is"
    given |= {name: getattr(request, name) for name in names}
    if request.learning_rates is not None:
        given["learning_rates"] = _numbers("learning_rates", request.learning_rates, float)
    if request.lengths is not None:
        given["lengths"] = _numbers("lengths", request.lengths.lower().replace("none", ""), int)
    device = given.get("device", "auto")
    startup.start(device, given.get("workers", 1) if given.get("strategy") == "sync" else 1)
    models, tasks = _named("models", request.models), _named("tasks", request.tasks)
    try:
        compare.compare(models, tasks, request.folder, **given)
    except (KeyboardInterrupt, SystemExit):  # the trainer turns SIGTERM into SystemExit
        terminal.note("Interrupted. Run the same command to go on.")
        raise


def main() -> None:
    """Runs compare.py."""
    make_command().run(_main)
