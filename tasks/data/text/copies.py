"""Finding the passages of a text that a model has seen, ignoring spaces, case and punctuation."""

from typing import Any

import numpy as np

from dnc.tasks.data.held_out import TEST, TRAIN, VALIDATION, Fingerprints, RollingHash, SplitRecord

_PASSAGE_LETTERS = 128  # about 30 words, which seldom occur twice by chance
_FEWEST_LINE_LETTERS = 12
# In characters. A repeat within this distance is a refrain, and a shorter gap in a copy is an edit.
_NEAR = 1000
_CHUNK, _CHUNK_OVERLAP = 2**20, 16 * _PASSAGE_LETTERS


def _line_fingerprints(letters: np.ndarray, breaks: np.ndarray, stride: int) -> Fingerprints:
    """Returns fingerprints of lines. `breaks` has the number of letters before each line's end."""
    starts, ends = np.insert(breaks[:-1], 0, 0), breaks
    starts, ends = (each[ends - starts >= _FEWEST_LINE_LETTERS] for each in (starts, ends))
    digests = RollingHash(letters).of(starts, ends)
    kept = digests % stride == 0
    return Fingerprints(starts[kept], ends[kept] - 1, digests[kept])


def fingerprints(
    tokens: np.ndarray, vocabulary: tuple[str, ...], stride: int
) -> tuple[Fingerprints, Fingerprints]:
    """Returns the fingerprints of a text's passages and of its lines, at character positions."""
    has_letters = any(map(str.isalnum, vocabulary))  # if not, every visible character counts
    is_letter = [each.isalnum() if has_letters else not each.isspace() for each in vocabulary]
    codes = np.array([ord(each.lower()[0]) for each in vocabulary], np.uint32) * is_letter
    found: tuple[list[Any], list[Any]] = [], []
    for start in range(0, len(tokens), _CHUNK):
        chunk = tokens[start : start + _CHUNK + _CHUNK_OVERLAP]
        places = np.flatnonzero(codes[chunk])
        breaks = np.append(np.flatnonzero(np.equal(vocabulary, "\n")[chunk]), len(chunk))
        letters, breaks = codes[chunk[places]], np.searchsorted(places, breaks)
        passages = Fingerprints.of(letters, _PASSAGE_LETTERS, stride)
        lines = _line_fingerprints(letters, breaks, stride)
        for (firsts, lasts, digests), kind in zip((passages, lines), found, strict=True):
            own = places[firsts] < _CHUNK  # the rest start in the next chunk
            kind.append((start + places[firsts[own]], start + places[lasts[own]], digests[own]))
    return Fingerprints.joined(*found[0]), Fingerprints.joined(*found[1])


def _refrains(prints: Fingerprints) -> np.ndarray:
    """Tells which fingerprints soon recur. Those are a pattern of the text, and not a copy."""
    order = np.argsort(prints.digests, stable=True)
    digests, firsts = prints.digests[order], prints.firsts[order]
    soon = (digests[1:] == digests[:-1]) & (np.diff(firsts) <= _NEAR)
    return np.isin(prints.digests, digests[1:][soon])


def mark_seen(
    parts: np.ndarray,
    passages: Fingerprints,
    lines: Fingerprints,
    record: SplitRecord,
    is_own_text: bool,
) -> None:
    """Moves each copied passage, in place, to the earlier part in which the model has seen it.

    Fingerprints are a sample, so a copy is taken to reach the next fingerprint on either side. If
    most lines that remain in a part were trained on too, the whole part counts as trained on.
    """
    seen = record.parts(passages.digests)
    is_copy = (seen < parts[passages.firsts]) & ~(is_own_text & _refrains(passages))
    firsts, lasts = np.insert(passages.firsts + 1, 0, 0), np.append(passages.lasts, len(parts))
    for part in VALIDATION, TRAIN:
        edges = np.flatnonzero(np.diff(is_copy & (seen == part), prepend=False, append=False))
        end = 0
        for first, last in zip(firsts[edges[::2]], lasts[edges[1::2]], strict=True):
            start, end = end if first - end < _NEAR else first, last
            parts[start:end] = parts[start:end].clip(max=part)
    is_trained = (record.parts(lines.digests) == TRAIN) & ~(is_own_text & _refrains(lines))
    for part in VALIDATION, TEST:
        remaining = parts[lines.firsts] == part
        if is_trained[remaining].sum() > max(2, remaining.sum() / 2):
            parts[parts == part] = TRAIN
