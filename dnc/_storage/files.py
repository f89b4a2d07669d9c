"""Reading and writing checkpoint files."""

import contextlib
import dataclasses
import os
from pathlib import Path

import jax
import jax.numpy as jnp

from dnc._checks import UserError
from dnc._models import ModelConfig
from dnc._storage.checkpoint import FILE, Stored
from dnc._storage.run import Run
from dnc.tasks import TASKS


def write_atomically(path: Path, data: bytes) -> None:
    """Replaces a file, so that a crash or a full disk leaves the old one or the new, whole."""
    temporary = path.with_name(f".{path.name}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            temporary.unlink()
        kept = " The earlier file is intact." if path.is_file() else ""
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror}.{kept}") from error


def read(location: str | os.PathLike[str]) -> Stored:
    """Returns the checkpoint in a run's folder, or in a file."""
    path = Path(location).expanduser()
    if path.is_dir():
        if not (path / FILE).is_file():
            below = sorted(str(found.parent) for found in path.glob(f"*/{FILE}"))
            hint = f" These have one: {', '.join(below[-5:])}." if below else ""
            raise UserError(f"{path} has no {FILE}.{hint}")
        path /= FILE
    elif not path.exists():
        raise UserError(f"{path} does not exist; give a run's folder or a checkpoint file.")
    return Stored(path.read_bytes(), path)


def load(location: str | os.PathLike[str], *, config: ModelConfig | None = None) -> Run:
    """Returns the run saved in a folder or a checkpoint file. Nothing is unpickled.

    Args:
        location: The folder or the file.
        config: The model, in place of the stored one.
    """
    stored = read(location)
    task = stored.changed_task({}) if stored.task["name"] in TASKS else None
    config = config or stored.config()
    stored.check_equations(config, refuse=False)
    run = stored.logged_run(config, task)
    return dataclasses.replace(run, params=jax.tree.map(jnp.asarray, run.params))
