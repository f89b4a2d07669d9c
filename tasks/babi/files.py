"""Finding bAbI's files: in an archive, under a folder, or beside one that is named."""

import contextlib
import functools
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from dnc._util import checks
from dnc._util.checks import UserError
from dnc.tasks.babi.stories import Story, parse
from dnc.tasks.data import text_files

# In the order of preference. A task that is missing from a folder comes from its smaller twin.
_FOLDERS = (("en-10k", "en"), ("en-valid-10k", "en-valid"), ("hn-10k", "hn"))
_FILE = re.compile(r"qa(\d{1,9})_(?:.*_)?(train|valid|test)\.txt", re.IGNORECASE)
_READ_ERRORS = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, OSError, RuntimeError)


def task_of(location: str | os.PathLike[str]) -> int | None:
    """Returns the task that a file's name gives, if it is one of bAbI's."""
    match = _FILE.fullmatch(Path(location).name)
    return int(match[1]) if match else None


class Source:
    """The bAbI files at a path.

    Attributes:
        files: Each file's name, by its folder, its task and its part: "train", "valid" or "test".
        folders: The folders to read from, in the order of preference.
    """

    def __init__(self, location: str) -> None:
        self.path = checks.path(location)
        wanted = "tasks_1-20_v1-2.tar.gz, or a folder with files such as en-10k/qa1_*_train.txt"
        if not self.path.exists():
            parent = next(folder for folder in self.path.absolute().parents if folder.is_dir())
            raise UserError(
                f"{self.path} does not exist. Looked for {wanted}; "
                f"{parent} holds {_listing([entry.name for entry in parent.iterdir()])}."
            )
        is_one_file = self.path.is_file() and self.path.suffix.lower() == ".txt"
        self._root = self.path.parent if is_one_file else self.path  # what the names are under
        names = sorted(name for name, _ in self._members())
        self.files: dict[tuple[str, int, str], str] = {}
        for name in map(PurePosixPath, names):
            if match := _FILE.fullmatch(name.name):
                key = name.parent.name, int(match[1]), match[2].lower()
                self.files.setdefault(key, str(name))
        present = sorted({folder for folder, _, _ in self.files})
        pairs = ([folder for folder in pair if folder in present] for pair in _FOLDERS)
        preferred = next(filter(None, pairs), None)
        self.folders = preferred or present
        if not self.folders:
            raise UserError(f"Looked in {self.path} for {wanted}; found {_listing(names)}.")
        if not preferred and len(present) > 1:
            raise UserError(
                f"{self.path} has bAbI files in {_listing(present)}; choose one of them."
            )

    def _members(self) -> Iterator[tuple[str, Callable[[], Any]]]:
        """Yields each file's name, and a function that opens it, valid until the next yield."""
        if self._root.is_dir():
            below = (path for depth in range(4) for path in self.path.glob("*/" * depth + "*"))
            for path in below if self.path.is_dir() else self._siblings():
                yield path.relative_to(self._root).as_posix(), functools.partial(path.open, "rb")
        elif zipfile.is_zipfile(self.path):
            with self._reading(), zipfile.ZipFile(self.path) as archive:
                for entry in archive.infolist():
                    yield entry.filename.replace("\\", "/"), functools.partial(archive.open, entry)
        else:
            with self._reading(), tarfile.open(self.path) as tar:
                for member in filter(tarfile.TarInfo.isfile, tar):
                    yield member.name, functools.partial(tar.extractfile, member)

    def _siblings(self) -> list[Path]:
        """Returns a named file, and those of its other parts that lie beside it."""
        if not (match := _FILE.fullmatch(self.path.name)):
            raise UserError(f"{self.path} needs a name that gives its task, such as qa1_train.txt.")
        stem = self.path.name[: match.start(2)].lower()
        names = [f"{stem}{part}.txt" for part in ("train", "valid", "test")]
        return [path for path in self.path.parent.iterdir() if path.name.lower() in names]

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        """Turns the errors of reading a damaged archive into a message for the user."""
        try:
            yield
        except _READ_ERRORS as error:
            if self._root.is_dir():
                raise
            cause = str(error).partition(":\n")[0]
            raise UserError(
                f"{self.path} is not a whole tar or zip archive ({cause}). "
                "Give tasks_1-20_v1-2.tar.gz, or a folder of it unpacked."
            ) from error

    def folder_of(self, task: int) -> str:
        """Returns the best folder that has a task's training file, or else its test file."""
        for part in "train", "test":
            for folder in self.folders:
                if (folder, task, part) in self.files:
                    return folder
        return self.folders[0]

    def has(self, task: int, part: str) -> bool:
        """Tells whether a task's folder has a file of this part."""
        return (self.folder_of(task), task, part) in self.files

    def read(self, tasks: Collection[int], part: str) -> dict[int, list[Story]]:
        """Returns each task's "train", "valid" or "test" stories."""
        names = {}
        for task in tasks:
            if (key := (self.folder_of(task), task, part)) not in self.files:
                have = sorted({number for _, number, kind in self.files if kind == part})
                raise UserError(
                    f"{self.path} has no qa{task}_*_{part}.txt for task {task}; "
                    f"it has {part} files for tasks: {', '.join(map(str, have)) or 'none'}."
                )
            names[self.files[key]] = task
        stories = {}
        for name, open_it in self._members() if names else ():
            if (number := names.get(name := str(PurePosixPath(name)))) is not None:
                with self._reading(), open_it() as file:
                    data = file.read(text_files.MOST_BYTES + 1)
                where = str(self._root / name)
                stories[number] = parse(text_files.decode(data, where), where)
        return dict(sorted(stories.items()))


def _listing(names: Collection[str]) -> str:
    first = ", ".join(sorted(names)[:6]) or "nothing"
    return first + ", ..." if len(names) > 6 else first
