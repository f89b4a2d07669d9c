"""From a task's samples to arrays of a few fixed shapes, so that little is compiled or padded."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnc import _checks
from dnc._checks import UserError
from dnc._models import ModelConfig
from dnc.tasks import Batch, Task, _base

_MOST_BUCKETS = 5
_TOLERABLE_PADDING = 0.3
_POOL_BATCHES = 32
_POOL_BYTES = 8 * 2**20
# Each use of randomness draws from a stream of its own.
TRAINING, VALIDATION, TEST, PROBE = range(4)


def check_task(config: ModelConfig, task: Task) -> None:
    """Refuses a task that is not one, or that does not fit the model."""
    if not isinstance(config, ModelConfig):
        raise UserError(f"The model must be a config, such as dnc.DNCConfig(), not {config!r}.")
    if isinstance(task, type) or not isinstance(task, Task):
        raise UserError(
            f"A task is an object with input_size, output_size and sample, not {task!r}."
        )
    _checks.choice("target_kind", _base.target_kind(task), _base.TARGET_KINDS)
    for name in "input_size", "output_size":
        if getattr(config, name) != getattr(task, name):
            raise UserError(
                f"The model has {name}={getattr(config, name)}, "
                f"but the task has {name}={getattr(task, name)}."
            )


def sample(task: Task, rng: np.random.Generator, count: int) -> Batch:
    """Returns a task's sample, having checked its shapes."""
    batch: Any = task.sample(rng, count)
    names, source = ("inputs", "targets", "mask"), f"{type(task).__name__}.sample"
    if not all(hasattr(batch, name) for name in names):
        raise UserError(f"{source} must return a dnc.tasks.Batch, not {type(batch).__name__}.")
    arrays = {name: np.asarray(getattr(batch, name)) for name in names}
    time = arrays["inputs"].shape[1:2]
    outputs = () if _base.target_kind(task) == "class" else (task.output_size,)
    for name, channels in zip(names, ((task.input_size,), outputs, ()), strict=True):
        if arrays[name].shape != (count, *time, *channels):
            layout = ", ".join(map(str, (f"batch={count}", "time", *channels)))
            raise UserError(
                f"{source} gave {name} of shape {list(arrays[name].shape)}, not [{layout}]."
            )
    given = all(arrays[name] is getattr(batch, name) for name in names)
    return batch if given else Batch(**arrays)


def pack(batch: Batch, rows: int, time: int) -> np.ndarray:
    """Returns inputs, targets and mask side by side: each argument costs time under the GIL."""
    count, steps = len(batch.mask), min(time, batch.mask.shape[1])
    parts = [np.atleast_3d(a[:, :steps]) for a in (batch.inputs, batch.targets, batch.mask)]
    packed = np.zeros((rows, time, sum(part.shape[2] for part in parts)), np.float32)
    np.concatenate(parts, 2, out=packed[:count, :steps], casting="unsafe")
    return packed


def round_up(time: int) -> int:
    """Returns the next of 8, 12, 16, 24, 32, 48 and so on."""
    power = 2 ** max(3, math.ceil(math.log2(max(time, 1))))
    return power * 3 // 4 if 8 < time <= power * 3 // 4 else power


def choose_edges(lengths: np.ndarray) -> list[int]:
    """Returns the fewest padded lengths that keep the padding tolerable."""

    def steps(edges: list[int]) -> int:
        return int(np.take(sorted(edges), np.searchsorted(sorted(edges), lengths)).sum())

    edges = [int(lengths.max())]
    while len(edges) < _MOST_BUCKETS and lengths.sum() < (1 - _TOLERABLE_PADDING) * steps(edges):
        edges.append(min(np.unique(lengths).tolist(), key=lambda edge: steps([*edges, edge])))
    return sorted(edges)


class Buckets:
    """The padded lengths for a task, found from a probe that is the same for every seed."""

    def __init__(self, config: ModelConfig, task: Task, batch_size: int) -> None:
        rng, lengths = np.random.default_rng(PROBE), []
        for _ in range(32):
            batch = sample(task, rng, 16)
            _check_targets(config, task, batch)
            lengths.append(_base.lengths_of(batch.mask))
        if not np.any(lengths):
            raise UserError(f"The mask of {type(task).__name__} is all zero: nothing is scored.")
        self.edges = choose_edges(np.maximum(np.concatenate(lengths), 1))
        self.batch_size = batch_size
        self.batch_bytes = (
            4 * batch_size * self.edges[-1] * (task.input_size + task.output_size + 1)
        )
        fits = max(1, min(_POOL_BATCHES, _POOL_BYTES // self.batch_bytes))
        self.pool = 1 if getattr(task, "batches_by_length", False) else fits

    def time(self, longest: int) -> int:
        """Returns the padded length for a batch, even one longer than any in the probe."""
        return next((edge for edge in self.edges if edge >= longest), 0) or round_up(longest)

    def draw(self, task: Task, rng: np.random.Generator) -> list[np.ndarray]:
        """Returns a pool of packed batches, in random order, each of mixed but similar lengths."""
        batch = sample(task, rng, self.pool * self.batch_size)
        lengths = _base.lengths_of(batch.mask)
        packed = pack(batch, len(lengths), self.time(lengths.max()))
        if self.pool == 1:
            return [packed]
        order = np.argsort(np.searchsorted(self.edges, lengths), stable=True)
        groups = rng.permutation(order.reshape(self.pool, -1))
        longest = lengths[groups].max(1).tolist()
        return [packed[rows, : self.time(n)] for rows, n in zip(groups, longest, strict=True)]


def _check_targets(config: ModelConfig, task: Task, batch: Batch) -> None:
    targets, kind = batch.targets[batch.mask != 0].astype(float), _base.target_kind(task)
    if kind == "real":
        bound = getattr(config, "clip_value", None) or math.inf
        bad, rule = abs(targets) > bound, f"outputs are clipped at {bound}; set clip_value to 0"
    elif kind == "class":
        bad = (targets < 0) | (targets >= task.output_size)
        rule = f"labels run from 0 to {task.output_size - 1}"
    else:
        bad, rule = (targets < 0) | (targets > 1), 'they are bits unless target_kind = "real"'
    if bad.any():
        raise UserError(f"{type(task).__name__} has a target of {targets[bad][0]:g}, but {rule}.")


class Stream:
    """One worker's batches. Each depends only on its number, so a resumed run sees the same."""

    def __init__(self, buckets: Buckets, stages: Sequence[Task], *seeds: int) -> None:
        self._buckets, self._stages, self._seeds = buckets, stages, seeds
        self._drawn = -1, -1
        self._pool: list[np.ndarray] = []

    def batch(self, number: int, stage: int) -> np.ndarray:
        """Returns a packed batch of the curriculum's given stage."""
        pool, place = divmod(number, self._buckets.pool)
        if self._drawn != (pool, stage):
            rng = np.random.default_rng([TRAINING, pool, *self._seeds])
            self._drawn, self._pool = (pool, stage), self._buckets.draw(self._stages[stage], rng)
        return self._pool[place]
