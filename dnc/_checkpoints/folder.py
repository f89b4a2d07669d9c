"""A run's folder during training: its lock, its log and its checkpoints."""

import contextlib
import dataclasses
import itertools
from pathlib import Path

from dnc._checkpoints import checkpoint, files, locks, log, provenance
from dnc._checkpoints.run import Snapshot
from dnc._util.checks import SettingError, UserError


def _unused_name(path: Path) -> Path:
    names = (path.with_stem(f"{path.stem}.{n}") for n in itertools.count(1))
    return next(name for name in names if not name.exists())


def refuse_file(path: Path) -> None:
    """Refuses a file where a run's folder is wanted."""
    if path.is_file():
        raise SettingError(
            f"@checkpoint_dir={path} is a file. To go on from a checkpoint, copy it into a "
            f"folder as {checkpoint.FILE}; to fine-tune it, use --init_from or params=."
        )


class Folder:
    """Locks a folder until `stack` closes."""

    def __init__(self, path: Path, stack: contextlib.ExitStack) -> None:
        self.path, self._stack = path, stack
        self._equations: provenance.Provenance | None = None

    def open(self) -> bytes:
        """Takes the lock. Returns the checkpoint's bytes, or b"" if there is no checkpoint."""
        path, file = self.path, self.path / checkpoint.FILE
        refuse_file(path)
        path.mkdir(parents=True, exist_ok=True)
        try:
            self._stack.enter_context(locks.holding(path))
        except locks.Busy as busy:
            raise UserError(
                f"Another trainer is already using {path}; stop it, or choose another folder."
                + busy.advice
            ) from None
        if not file.exists():
            return b""
        return file.read_bytes() or b"empty"  # an empty file is damage, not a new run

    def begin(self, start: Snapshot, resumed: bool) -> Snapshot:
        """Truncates the log to the checkpoint, and returns the start with the log's rows."""
        run, file = start.run, self.path / log.FILE
        for old in () if resumed else (file, self.path / checkpoint.BEST_FILE):
            if old.exists() and old.stat().st_size:  # an earlier run's, whose checkpoint is gone
                old.rename(_unused_name(old))
        self._equations = provenance.record(run.config)  # of the code that is about to be compiled
        rows = log.read(self.path, run.step, run.metrics)
        files.write_atomically(file, b"".join(map(log.line, rows)))
        if not resumed:  # finds a full disk now, and not after an hour
            self.save(start)
        return start._replace(run=dataclasses.replace(run, metrics=rows))

    def keep_best(self) -> Path:
        """Copies the best checkpoint to a name that nothing replaces, and returns that."""
        best = self.path / checkpoint.BEST_FILE
        files.write_atomically(spare := _unused_name(best), best.read_bytes())
        return spare

    def save(self, snapshot: Snapshot, name: str = checkpoint.FILE) -> None:
        """Replaces a checkpoint."""
        files.write_atomically(
            self.path / name, checkpoint.encode(snapshot, equations=self._equations)
        )

    def append(self, row: log.Row) -> None:
        """Adds a row to the log."""
        file = self.path / log.FILE
        try:
            with file.open("ab") as opened:
                opened.write(log.line(row))
        except OSError as error:
            message = f"Cannot write {file}: {error.strerror}. The last checkpoint is intact."
            raise OSError(error.errno, message) from error
