"""Knowing passages of a text again, whatever was done to their spaces, case and punctuation."""

import numpy as np

from dnc.tasks._held_out import TRAIN, VALIDATION, Cuts, Marks, Record

_LETTERS = 128  # in a mark: about 30 words, which seldom come twice by chance
# In characters: a line that comes again so soon is a refrain, and so short a change is an edit.
_NEAR = 1000
_AT_A_TIME, _MARGIN = 2**20, 16 * _LETTERS


def of(tokens: np.ndarray, vocabulary: tuple[str, ...], stride: int) -> Marks:
    """Returns the marks of a text's letters and digits, with their places among its characters."""
    codes = np.array([ord(each.lower()[0]) * each.isalnum() for each in vocabulary], np.uint32)
    found = []
    for start in range(0, len(tokens), _AT_A_TIME):
        part = codes[tokens[start : start + _AT_A_TIME + _MARGIN]]
        places = np.flatnonzero(part)
        firsts, lasts, digests = Marks.of(part[places], _LETTERS, stride)
        own = places[firsts] < _AT_A_TIME
        found.append((start + places[firsts[own]], start + places[lasts[own]], digests[own]))
    return Marks(*map(np.concatenate, zip(*found, strict=True)))


def lower(parts: np.ndarray, cuts: Cuts) -> None:
    """Moves each character to the part that cuts give it, if that is an earlier one."""
    for part, end in (VALIDATION, cuts.test_from), (TRAIN, cuts.validation_from):
        parts[: int(end)] = parts[: int(end)].clip(max=part)


def _refrains(marks: Marks) -> np.ndarray:
    """Tells which marks soon come again. Those are the text's own pattern, and no copy."""
    order = np.argsort(marks.digests, stable=True)
    digests, firsts = marks.digests[order], marks.firsts[order]
    soon = (digests[1:] == digests[:-1]) & (np.diff(firsts) <= _NEAR)
    return np.isin(marks.digests, digests[1:][soon])


def lower_copies(parts: np.ndarray, marks: Marks, record: Record, is_own: bool) -> None:
    """Does the same for passages that the model has met, up to the marks on either side."""
    met = record.parts(marks.digests)
    is_copy = met < parts[marks.firsts]
    if is_own:
        is_copy &= ~_refrains(marks)
    firsts, lasts = np.insert(marks.firsts + 1, 0, 0), np.append(marks.lasts, len(parts))
    for part in VALIDATION, TRAIN:
        edges = np.flatnonzero(np.diff(is_copy & (met == part), prepend=False, append=False))
        end = 0
        for first, last in zip(firsts[edges[::2]], lasts[edges[1::2]], strict=True):
            start, end = end if first - end < _NEAR else first, last
            parts[start:end] = parts[start:end].clip(max=part)
