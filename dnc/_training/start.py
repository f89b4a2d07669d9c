"""Where a run starts: from new parameters, or from the checkpoint in its folder."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from dnc._checks import SettingError
from dnc._models.base import Params
from dnc._storage import checkpoint
from dnc._storage.folder import Folder
from dnc._storage.run import Run, Snapshot
from dnc._training import hosts
from dnc._training.update import Optimizer


class Start(NamedTuple):
    """A run before its first update. Only the leader of several hosts has the folder."""

    snapshot: Snapshot
    folder: Folder | None
    resumed: bool


def find(
    asked: Run, init: Callable[[int], Params], optimizer: Optimizer, stack: contextlib.ExitStack
) -> Start:
    """Locks the run's folder and reads it, but changes nothing. `init` takes a seed."""
    folder = Folder(asked.directory, stack) if asked.directory and hosts.is_leader() else None
    if data := hosts.from_leader(folder.open if folder else bytes):
        stored = checkpoint.Stored(data, Path(asked.directory or "", checkpoint.FILE))
        _refuse_contradictions(stored, asked)
        run, state = stored.run(asked.config, asked.task), stored.optimizer
        run = dataclasses.replace(run, train_config=asked.train_config, directory=asked.directory)
    else:
        run, state = dataclasses.replace(asked, params=init(asked.train_config.seed)), []
    return Start(Snapshot(run, state or optimizer.init()), folder, resumed=bool(data))


def _refuse_contradictions(stored: checkpoint.Stored, asked: Run) -> None:
    model, task = checkpoint.describe(asked.config), checkpoint.describe(asked.task)
    stored.refuse_change("model", model["name"], stored.model["name"])
    stored.refuse_change("task", task["name"], stored.task["name"])
    for name in "seed", "optimizer":
        given, kept = getattr(asked.train_config, name), getattr(stored.train_config, name)
        stored.refuse_change(name, given, kept)
    for name, value in model["settings"].items():
        stored.refuse_change(name, value, stored.model["settings"].get(name, value))
    stored.refuse_other_parts(asked.config)
    stored.check_equations(asked.config, refuse=True)
    # Channels mean what they meant in training, so the vocabulary and the scaling must stay too.
    for name in "vocabulary", "encoding":
        if task["settings"].get(name) != stored.task["settings"].get(name):
            raise SettingError(
                f"This data has another {name} than the run in {stored.path.parent}; "
                "go on with dnc.load(...).task, or use a new @checkpoint_dir."
            )
