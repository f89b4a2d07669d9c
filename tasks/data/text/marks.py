"""Knowing passages of a text again, whatever was done to their spaces, case and punctuation."""

from typing import Any

import numpy as np

from dnc.tasks.data.held_out import (
    TEST,
    TRAIN,
    VALIDATION,
    Cuts,
    Fingerprints,
    RollingHash,
    SplitRecord,
)

_LETTERS = 128  # in a mark: about 30 words, which seldom come twice by chance
# In characters: a line that comes again so soon is a refrain, and so short a change is an edit.
_NEAR = 1000
_LETTERS_A_LINE = 12  # the fewest by which a line is known
_AT_A_TIME, _MARGIN = 2**20, 16 * _LETTERS


def _lines(letters: np.ndarray, breaks: np.ndarray, stride: int) -> Fingerprints:
    """Returns a mark for each line. `breaks` has the number of letters before each line's end."""
    starts, ends = np.insert(breaks[:-1], 0, 0), breaks
    starts, ends = (each[ends - starts >= _LETTERS_A_LINE] for each in (starts, ends))
    digests = RollingHash(letters).of(starts, ends)
    kept = digests % stride == 0
    return Fingerprints(starts[kept], ends[kept] - 1, digests[kept])


def of(
    tokens: np.ndarray, vocabulary: tuple[str, ...], stride: int
) -> tuple[Fingerprints, Fingerprints]:
    """Returns the marks of passages and of lines, with their places among a text's characters."""
    has_letters = any(map(str.isalnum, vocabulary))  # or else all that is printed counts
    counts = [each.isalnum() if has_letters else not each.isspace() for each in vocabulary]
    codes = np.array([ord(each.lower()[0]) for each in vocabulary], np.uint32) * counts
    found: tuple[list[Any], list[Any]] = [], []
    for start in range(0, len(tokens), _AT_A_TIME):
        part = tokens[start : start + _AT_A_TIME + _MARGIN]
        places = np.flatnonzero(codes[part])
        breaks = np.append(np.flatnonzero(np.equal(vocabulary, "\n")[part]), len(part))
        letters, breaks = codes[part[places]], np.searchsorted(places, breaks)
        both = Fingerprints.of(letters, _LETTERS, stride), _lines(letters, breaks, stride)
        for (firsts, lasts, digests), kind in zip(both, found, strict=True):
            own = places[firsts] < _AT_A_TIME
            kind.append((start + places[firsts[own]], start + places[lasts[own]], digests[own]))
    passages, lines = (
        Fingerprints(*map(np.concatenate, zip(*kind, strict=True))) for kind in found
    )
    return passages, lines


def lower(parts: np.ndarray, cuts: Cuts) -> None:
    """Moves each character to the part that cuts give it, if that is an earlier one."""
    for part, end in (VALIDATION, cuts.test_from), (TRAIN, cuts.validation_from):
        parts[: int(end)] = parts[: int(end)].clip(max=part)


def _refrains(marks: Fingerprints) -> np.ndarray:
    """Tells which marks soon come again. Those are the text's own pattern, and no copy."""
    order = np.argsort(marks.digests, stable=True)
    digests, firsts = marks.digests[order], marks.firsts[order]
    soon = (digests[1:] == digests[:-1]) & (np.diff(firsts) <= _NEAR)
    return np.isin(marks.digests, digests[1:][soon])


def lower_copies(
    parts: np.ndarray, marks: Fingerprints, lines: Fingerprints, record: SplitRecord, is_own: bool
) -> None:
    """Does the same for passages that the model has met, up to the marks on either side.

    Where most of the lines that are left are known too, that part is known text in another order.
    """
    met = record.parts(marks.digests)
    is_copy = (met < parts[marks.firsts]) & ~(is_own & _refrains(marks))
    firsts, lasts = np.insert(marks.firsts + 1, 0, 0), np.append(marks.lasts, len(parts))
    for part in VALIDATION, TRAIN:
        edges = np.flatnonzero(np.diff(is_copy & (met == part), prepend=False, append=False))
        end = 0
        for first, last in zip(firsts[edges[::2]], lasts[edges[1::2]], strict=True):
            start, end = end if first - end < _NEAR else first, last
            parts[start:end] = parts[start:end].clip(max=part)
    is_trained = (record.parts(lines.digests) == TRAIN) & ~(is_own & _refrains(lines))
    for part in VALIDATION, TEST:
        left = parts[lines.firsts] == part
        if is_trained[left].sum() > max(2, left.sum() / 2):
            parts[parts == part] = TRAIN
