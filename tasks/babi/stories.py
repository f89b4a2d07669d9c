"""Parsing bAbI's files into stories of tokens."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Sequence

from dnc._util.checks import UserError

MOST_TOKENS = 4000
BLANK = "-"
# Python does not count the vowel signs of Devanagari as letters.
_TOKEN = re.compile(r"(?:[^\W\d_]|[\u0900-\u0963])+|[.?]")
# People's editors turn tabs into spaces, so the question mark is what ends a question.
_LINE = re.compile(
    r"(\d{1,9})\s++(?:([^?\t]+(?:\?\s*)?[.\u0964])|([^?\t]+\?)\s*([^\W\d][^\d?]*+)[\s\d]*)"
)


@dataclasses.dataclass(frozen=True)
class Story:
    """Tokens, with one blank after a question for each word of its answer, and those words."""

    tokens: tuple[str, ...]
    answers: tuple[str, ...]


@functools.lru_cache(maxsize=2**14)  # the same sentences come again and again
def tokenise(text: str) -> tuple[str, ...]:
    """Returns lower-case words, full stops and question marks. Numbers are dropped."""
    # An accent that is stored apart from its letter would split the word.
    text = re.sub(
        r".[\u0300-\u036f]{1,3}", lambda part: unicodedata.normalize("NFC", part[0]), text
    )
    # The Hindi files end some statements with "?.", and Devanagari's full stop is the danda.
    return tuple(_TOKEN.findall(re.sub(r"\?\s*\.|\u0964", ".", text.lower())))


def associations(tokens: Sequence[str]) -> dict[int, str]:
    """Returns the word to recall at each step that has one. It needs only the earlier text.

    A statement pairs its first word with its last. When either comes again, its latest partner is
    to be recalled.

    >>> associations("greg is a swan . greg is white . lily is a swan .".split())
    {5: 'swan', 12: 'greg'}
    """
    partners: dict[str, str] = {}
    recalled, start = {}, 0
    for step, token in enumerate(tokens):
        if token in partners:
            recalled[step] = partners[token]
        if token == "." and start < step:
            first, last = tokens[start], tokens[step - 1]
            partners |= {first: last, last: first}
        if token in (".", "?", BLANK):
            start = step + 1
    return recalled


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
        answer_words = tokenise((answer or "").replace(".", ""))
        words += tokenise(sentence or question) + (BLANK,) * len(answer_words)
        answers += answer_words
        if len(words) > MOST_TOKENS:
            raise UserError(
                f"{name}, line {place}: the story passes the limit of {MOST_TOKENS:,} tokens."
            )
    asked = [Story(tuple(words), tuple(answers)) for words, answers in stories if answers]
    if not asked:
        raise UserError(f"{name} has no questions.")
    return asked
