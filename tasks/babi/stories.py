"""Cutting the text of bAbI stories into tokens."""

import dataclasses
import functools
import re
import unicodedata

from dnc._util.checks import UserError

MOST_TOKENS = 4000
_MOST_CHARACTERS = 100 * MOST_TOKENS
_TAIL = 200  # the characters at a line's end that tell whether the next goes on from it
BLANK = "-"
_FEWEST_WORDS = 3  # in a sentence of bAbI's
_QUESTION_WORDS = {"where", "what", "who", "why", "how"}
_NEVER_LAST = {"the", "a", "to", "and", "or", "in", "is", "are", "from", "than", "went", "either"}
# Python does not count the vowel signs of Devanagari as letters.
_TOKEN = re.compile(r"(?:[^\W\d_]|[\u0900-\u0963])+|[.?]")
# People's editors turn tabs into spaces, so the question mark is what ends a question.
_LINE = re.compile(
    r"(\d{1,9})\s++(?:([^?\t]+(?:\?\s*)?[.\u0964])|([^?\t]+\?)\s*([^\W\d][^\d?]*+)[\s\d]*)"
)
_GIVEN_ANSWER = re.compile(r"\? *\t\s*([^\W\d][^\d.?]*+)(?![.?])")


@dataclasses.dataclass(frozen=True)
class Story:
    """Tokens, with one blank after a question for each word of its answer, and those words."""

    tokens: tuple[str, ...]
    answers: tuple[str, ...]


@functools.lru_cache(maxsize=2**14)  # the same sentences come again and again
def tokens(text: str) -> tuple[str, ...]:
    """Returns lower-case words, full stops and question marks. Numbers are dropped."""
    # An accent that is stored apart from its letter would split the word.
    text = re.sub(
        r".[\u0300-\u036f]{1,3}", lambda part: unicodedata.normalize("NFC", part[0]), text
    )
    # The Hindi files end some statements with "?.", and Devanagari's full stop is the danda.
    return tuple(_TOKEN.findall(re.sub(r"\?\s*\.|\u0964", ".", text.lower())))


def apart(text: str) -> list[str]:
    """Returns the stories of a typed text. After a question, a line numbered 1 begins another."""
    stories: list[str] = []
    pieces: list[str] = []
    for piece in re.split(r"(?<=[\r\n])(?=[ \t]*1[.):]?[ \t]+[^\W\d])", text):
        pieces.append(piece)
        if "?" in piece:
            stories.append("".join(pieces))
            pieces = []
    return stories or [text]


def typed(text: str) -> list[str]:
    """Returns the tokens of a typed story, with the blanks that follow its questions."""
    if len(text) > _MOST_CHARACTERS:
        raise UserError(
            f"The story has {len(text):,} characters; the limit is {_MOST_CHARACTERS:,}."
        )
    symbols: list[str] = []
    for line in _unwrapped(re.sub(r"\b!+", ".", text)):
        line = _GIVEN_ANSWER.sub(lambda given: "?" + " -" * len(tokens(given[1])), line)
        for part, mark, blanks in re.findall(r"([^?]*)(\??)([-\s]*)", line):
            words = list(tokens(part))
            if mark:
                words += ["?"] + [BLANK] * max(1, blanks.count("-"))
            elif words and words[-1] != ".":
                words.append(".")
            symbols += words
    if "?" not in symbols:
        raise UserError("The story has no question; end one with a question mark.")
    if len(symbols) > MOST_TOKENS:
        raise UserError(f"The story has {len(symbols):,} tokens; the limit is {MOST_TOKENS:,}.")
    return symbols


def _unwrapped(text: str) -> list[str]:
    """Returns the lines of a typed story, with those joined that a sentence was wrapped over.

    A line that lacks a full stop is a sentence all the same, unless the next is plainly its rest.
    """
    lines: list[list[str]] = []
    text = re.sub(r"(?m)^([ \t]*\d+)\.(?=\s)", r"\1", text)  # a list's "1." is a number
    has_stops, tail = "." in text, ""
    for line in text.splitlines():
        if not _goes_on(tail, line.strip(), has_stops):
            # An editor may have made spaces of the tab before an answer and its facts.
            line, tail = re.sub(r"\? +(?=[^\W\d][^\d.?]*\s\d[\d\s]*$)", "?\t", line), ""
            lines.append([])
        lines[-1].append(line)
        tail = f"{tail} {line}".rstrip(" ")[-_TAIL:]
    return list(map(" ".join, lines))


def _goes_on(line: str, following: str, has_stops: bool) -> bool:
    if following.startswith(BLANK) and line.rstrip(BLANK + " ").endswith("?"):
        return True
    begun = tokens(re.split(r"[.?\u0964]", line)[-1])
    rest = tokens(re.split(r"[.?\u0964]", following)[0])
    has_answer = re.search(r"\?\s*\t", line)
    if not begun or not following or following[0].isdigit() or has_answer:
        return False
    if _QUESTION_WORDS.intersection(rest[:1]):
        return False
    if begun[-1] in _NEVER_LAST or min(len(begun), len(rest)) < _FEWEST_WORDS:
        return True
    return has_stops and following[0].islower()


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
