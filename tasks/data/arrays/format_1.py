"""Recovering the split of a run on arrays from a checkpoint of format 1.

That format has no `SplitRecord`. It has the split's settings and checksums of the data, and its
later files also have 32-bit digests of the sequences trained on: the lowest 65,536 of them.
"""

import base64
import hashlib
import itertools
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dnc.tasks.data.arrays.sequences import Steps
from dnc.tasks.data.held_out import TEST, TRAIN, VALIDATION


class OldSplit(NamedTuple):
    """What a run of format 1 did with some sequences.

    Attributes:
        parts: The part that each one was in, or TEST if the run never saw it.
        order: The sequences that were split, in the order in which the run drew from them.
        has_others: Whether the run was also trained on sequences that are not among these.
    """

    parts: np.ndarray
    order: list[int]
    has_others: bool


def recover(
    old: Mapping[str, Any], inputs: Steps, has_target: np.ndarray, source: int
) -> OldSplit | None:
    """Returns how a run with the record `old` split these sequences, or None if that is unknown."""
    lengths = inputs.lengths
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(inputs.values, np.float32)
    bounds = itertools.pairwise([0, *np.cumsum(lengths).tolist()])
    each = (hashlib.blake2b(values[a:b].data, digest_size=4).digest() for a, b in bounds)
    digests = np.frombuffer(b"".join(each), "<u4")
    seen = np.frombuffer(base64.b64decode(old.get("seen", "")), "<u4")
    is_seen, parts = np.isin(digests, seen), np.full(len(lengths), TEST)
    if ends := old.get("ends"):
        layout = digests[: ends[-1]].tobytes() + has_target[: ends[-1]].tobytes()
        is_same = zlib.crc32(layout) == old["layout"]
    else:
        ends, is_same = [len(lengths)], inputs.checksum == old["checksum"]
    drawn: list[int] = []
    if is_same:
        for start, end in itertools.pairwise((0, *ends)):  # the data was split each time it grew
            order = start + np.flatnonzero(has_target[start:end])
            if not old["split_in_order"]:
                order = np.random.default_rng(0).permutation(order)
            held = min(round(len(order) * old["validation_share"]), len(order) - 1)
            kept = len(order) - max(held, 0 if start else 1)
            parts[order[:kept]], parts[order[kept:]] = TRAIN, VALIDATION
            drawn += order.tolist()
    else:
        is_revised = (source and source == old["source"]) or is_seen.mean() > 0.5
        if is_revised or not len(seen) or (len(seen) == 65_536 and is_seen.mean() > 0.001):
            return None
    # What was seen, and is no copy of a training sequence, was trained on by an earlier run.
    parts[is_seen & ~np.isin(digests, digests[parts == TRAIN])] = TRAIN
    return OldSplit(parts, drawn, not np.isin(seen, digests).all())
