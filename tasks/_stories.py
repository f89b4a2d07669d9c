"""Reading bAbI stories: finding the files, decoding them, and cutting them into tokens."""

import contextlib
import dataclasses
import functools
import json
import re
import tarfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from dnc import _checks
from dnc._checks import UserError

MOST_TOKENS = 2000
BLANK = "-"
_MOST_BYTES = 64 * 2**20  # the largest official file has 18 MB
_FOLDERS = ("en-10k", "en")
_FILE = re.compile(r"qa(\d+)_(?:.*_)?(train|test)\.txt", re.IGNORECASE)
_TOKEN = re.compile(r"[^\W\d_]+|[.?]")
# People's editors turn tabs into spaces, so the question mark is what ends a question.
_LINE = re.compile(r"(\d{1,9})\s+(?:([^?\t]+\.)|([^?\t]+\?)\s*([^\W\d][^\d?]*?)[\s\d]*)")


@dataclasses.dataclass(frozen=True)
class Story:
    """Tokens, with one blank after a question for each word of its answer, and those words."""

    tokens: tuple[str, ...]
    answers: tuple[str, ...]


@functools.lru_cache(maxsize=2**14)  # the same sentences come again and again
def tokens(text: str) -> tuple[str, ...]:
    """Returns lower-case words, full stops and question marks. Numbers are dropped."""
    return tuple(_TOKEN.findall(text.lower()))


def decode(data: bytes, name: str) -> str:
    """Returns the text of a file in UTF-8, UTF-16 or UTF-32."""
    if len(data) > _MOST_BYTES:
        raise UserError(f"{name} is over the limit of {_MOST_BYTES // 2**20} MB for a text file.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        place = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{name}, line {place}: not Unicode text; save it as UTF-8.") from None
    return text.replace("\ufeff", "").rstrip("\x1a")


def read_text(path: Path) -> str:
    """Returns the text of a file on disk."""
    with path.open("rb") as file:
        return decode(file.read(_MOST_BYTES + 1), str(path))


def parse(text: str, name: str) -> list[Story]:
    """Returns the stories in a file. Each starts with line number 1."""
    stories: list[tuple[list[str], list[str]]] = []
    last = 0
    for place, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if not line.strip():
            continue
        if not (match := _LINE.fullmatch(line.strip())):
            raise UserError(
                f"{name}, line {place}: expected `NUMBER Sentence.` or "
                f"`NUMBER Question?<tab>answer`, but found {line.strip()[:60]!r}."
            )
        number, sentence, question, answer = match.groups()
        if int(number) not in (1, last + 1):
            raise UserError(
                f"{name}, line {place}: it is numbered {number}, but should be {last + 1}"
                + (", or 1 to start a story." if last else ".")
            )
        last = int(number)
        if last == 1:
            stories.append(([], []))
        words, answers = stories[-1]
        answer_words = tokens((answer or "").replace(".", ""))
        words += tokens(sentence or question) + (BLANK,) * len(answer_words)
        answers += answer_words
        if len(words) > MOST_TOKENS:
            raise UserError(
                f"{name}, line {place}: the story passes the limit of {MOST_TOKENS:,} tokens."
            )
    asked = [Story(tuple(words), tuple(answers)) for words, answers in stories if answers]
    if not asked:
        raise UserError(f"{name} has no questions.")
    return asked


class Source:
    """The bAbI files in an archive or under a folder."""

    def __init__(self, location: str) -> None:
        self.path = _checks.path(location)
        wanted = "tasks_1-20_v1-2.tar.gz, or a folder with files such as en-10k/qa1_*_train.txt"
        if not self.path.exists():
            parent = next(folder for folder in self.path.absolute().parents if folder.is_dir())
            raise UserError(
                f"{self.path} does not exist. Looked for {wanted}; "
                f"{parent} holds {_some([entry.name for entry in parent.iterdir()])}."
            )
        names = sorted(self._names())
        self.files: dict[tuple[str, int, str], str] = {}
        for name in map(PurePosixPath, names):
            if match := _FILE.fullmatch(name.name):
                key = name.parent.name, int(match[1]), match[2].lower()
                self.files.setdefault(key, str(name))
        present = {folder for folder, _, _ in self.files}
        # A lone folder of any name is plainly the one meant.
        self.folders = [f for f in _FOLDERS if f in present] or [*present][: len(present) == 1]
        if not self.folders:
            raise UserError(f"Looked in {self.path} for {wanted}; found {_some(names)}.")

    def _names(self) -> Iterator[str]:
        if self.path.is_file():
            yield from (member.name for _, member in self._members())
            return
        for depth in range(4):
            for found in self.path.glob("*/" * depth + "*"):
                yield found.relative_to(self.path).as_posix()

    def _members(self) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
        with self._reading(), tarfile.open(self.path) as archive:
            yield from ((archive, member) for member in archive if member.isfile())

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
            cause = str(error).partition(":\n")[0]
            raise UserError(
                f"{self.path} is not a whole tar archive ({cause}). "
                "Give tasks_1-20_v1-2.tar.gz, or a folder of it unpacked."
            ) from error

    def folder_of(self, task: int) -> str:
        """Returns the best folder that has a task's training file, or else its test file."""
        for part in "train", "test":
            for folder in self.folders:
                if (folder, task, part) in self.files:
                    return folder
        return self.folders[0]

    def read(self, tasks: Collection[int], part: str) -> dict[int, list[Story]]:
        """Returns each task's "train" or "test" stories."""
        names = {}
        for task in tasks:
            if (key := (self.folder_of(task), task, part)) not in self.files:
                have = sorted({number for _, number, kind in self.files if kind == part})
                raise UserError(
                    f"{self.path} has no qa{task}_*_{part}.txt for task {task}; "
                    f"it has {part} files for tasks: {', '.join(map(str, have)) or 'none'}."
                )
            names[self.files[key]] = task
        if self.path.is_dir():
            return {
                task: parse(read_text(self.path / n), str(self.path / n))
                for n, task in names.items()
            }
        stories = {}
        for archive, member in self._members():
            name = str(PurePosixPath(member.name))
            if name in names and (file := archive.extractfile(member)):
                with self._reading():
                    data = file.read(_MOST_BYTES + 1)
                stories[names[name]] = parse(decode(data, name), f"{self.path}: {name}")
        return dict(sorted(stories.items()))


def _some(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:6]) + ", ..." * (len(names) > 6) or "nothing"
