"""Cutting the text of bAbI stories into tokens."""

import dataclasses
import functools
import re

from dnc._checks import UserError

MOST_TOKENS = 4000
BLANK = "-"
_FEWEST_WORDS = 3  # in a sentence of bAbI's
_NEVER_LAST = {"the", "a", "to", "and", "or", "in", "is", "are", "from", "than", "went", "either"}
# Python does not count the vowel signs of Devanagari as letters.
_TOKEN = re.compile(r"(?:[^\W\d_]|[\u0900-\u0963])+|[.?]")
# People's editors turn tabs into spaces, so the question mark is what ends a question.
_LINE = re.compile(
    r"(\d{1,9})\s+(?:([^?\t]+(?:\?\s*)?[.\u0964])|([^?\t]+\?)\s*([^\W\d][^\d?]*?)[\s\d]*)"
)


@dataclasses.dataclass(frozen=True)
class Story:
    """Tokens, with one blank after a question for each word of its answer, and those words."""

    tokens: tuple[str, ...]
    answers: tuple[str, ...]


@functools.lru_cache(maxsize=2**14)  # the same sentences come again and again
def tokens(text: str) -> tuple[str, ...]:
    """Returns lower-case words, full stops and question marks. Numbers are dropped."""
    # The Hindi files end some statements with "?.", and Devanagari's full stop is the danda.
    return tuple(_TOKEN.findall(re.sub(r"\?\s*\.|\u0964", ".", text.lower())))


def apart(text: str) -> list[str]:
    """Returns the stories of a typed text. Each line numbered 1 begins another."""
    pieces = re.split(r"(?<=[\r\n])(?=[ \t]*1[.):]?[ \t]+[^\W\d])", text)
    return [piece for piece in pieces if "?" in piece] or [text]


def unwrapped(text: str) -> list[str]:
    """Returns the lines of a typed story, with those joined that a sentence was wrapped over.

    A line that lacks a full stop is a sentence all the same, unless the next one is plainly its
    rest: it starts in lower case though the sentence did not, or is too short to be one itself.
    """
    lines: list[str] = []
    for line in text.splitlines():
        if lines and _goes_on(lines[-1], line.strip()):
            lines[-1] += " " + line
        else:
            lines.append(line)
    return lines


def _goes_on(line: str, following: str) -> bool:
    if following.startswith(BLANK) and line.rstrip(BLANK + " ").endswith("?"):
        return True
    begun = re.split(r"[.?\u0964]", line)[-1]
    if not (words := tokens(begun)) or not following or following[0].isdigit():
        return False
    if re.search(r"\?\s*\t", line):  # what follows the question is its answer
        return False
    rest = tokens(re.split(r"[.?\u0964]", following)[0])
    is_lower = following[0].islower() and not begun.islower()
    return is_lower or words[-1] in _NEVER_LAST or min(len(words), len(rest)) < _FEWEST_WORDS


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
