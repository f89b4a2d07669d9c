"""From a model's outputs on held-out batches to its scores."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax import Array

from dnc import losses
from dnc._models.base import Params
from dnc._objective import footprint
from dnc._objective.feedback import Fields, fields_of
from dnc._objective.footprint import Footprint
from dnc._objective.objective import Objective
from dnc._runtime import devices, shapes
from dnc._util.checks import UserError
from dnc._util.compiling import OncePerShape
from dnc._util.machine import NoRoomError
from dnc.tasks import Batch, _base
from dnc.tasks._adapter import Adapted

# For each output, NumPy holds a padded copy, and errors in float64.
_TALLY_BYTES = 32


class Scores(dict[str, Any]):
    """Scores by name, as `scores["loss"]` or `scores.loss`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no score {name!r}, only {', '.join(self)}.")
        return self[name]


def _tally(kind: str, batch: Batch, outputs: np.ndarray) -> dict[str, float]:
    counted = batch.mask != 0
    if kind == "custom":
        return {}
    if kind == "real":
        return _base.errors(batch, outputs) | {"values": counted.sum() * outputs.shape[2]}
    if kind == "class":
        labels = _base.softmaxes(outputs, batch.targets.shape).argmax(-1)
        right = labels == np.atleast_3d(batch.targets)
    else:
        right = (outputs > 0) == (batch.targets > 0.5)
    return _tally_right(batch, right & ~np.isnan(outputs[..., :1]))


def _tally_right(batch: Batch, right: np.ndarray) -> dict[str, float]:
    """`right` tells, for each label or bit of each step, whether the model gave it."""
    counted = batch.mask != 0
    wrong = ~right & counted[..., None]
    return {
        "values": counted.sum() * right.shape[2],
        "wrong values": wrong.sum(),
        "wrong sequences": wrong.any((1, 2)).sum(),
    }


def _summarise(kind: str, totals: dict[str, float]) -> dict[str, float]:
    values, sequences = max(totals["values"], 1), totals["sequences"]
    scores = {"loss": totals["minimised"] / sequences}
    if kind == "custom":
        return scores
    if kind == "real":
        return scores | {"mse": totals["squared"] / values, "mae": totals["absolute"] / values}
    return scores | {
        "sequence_accuracy": 1 - totals["wrong sequences"] / sequences,
        "bit_accuracy" if kind == "binary" else "accuracy": 1 - totals["wrong values"] / values,
        "bits_per_sequence": totals["loss"] / sequences / math.log(2),
    }


def _rows_of(batch: Batch, rows: slice) -> Batch:
    """Returns some of a batch's sequences. A field that a task adds may hold anything."""
    count = len(batch.mask)
    if rows.stop - rows.start >= count:
        return batch

    def cut(value: Any) -> Any:
        has_rows = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
        return value[rows] if has_rows and len(value) == count else value

    if not dataclasses.is_dataclass(batch):
        return Batch(cut(batch.inputs), cut(batch.targets), cut(batch.mask))
    return _base.unchecked(type(batch), {n: cut(value) for n, value in fields_of(batch).items()})


class Scorer:
    """Scores parameters on one device. It takes as much of a batch at a time as fits.

    The score `loss` is the objective's. All others, and the total `loss` that a task summarises,
    come from the default loss, so they mean the same under any loss of a user's.
    """

    def __init__(
        self,
        objective: Objective,
        task: Adapted,
        device: jax.Device,
        padded: Callable[[int], int],
        reserved: float | None = None,
    ) -> None:
        """`padded` gives the steps to run, from those up to a batch's last target.

        In training, `reserved` is the memory to leave to the workers. A run that has begun is not
        refused for want of more: it is scored one sequence at a time.
        """
        has_none = task.target_kind == "custom" and task.default_loss is None
        default = objective.loss if has_none else losses.for_task(task)
        self._skips_steps = objective.skips_steps and objective.loss is default and not task.tallies

        def run(params: Params, packed: Array) -> tuple[list[Array], Fields | None]:
            batch = objective.batch(params, packed, training=False)
            played = fields_of(batch) if objective.feedback else None
            if self._skips_steps:
                loss, right = objective.at_targets(params, batch)
                return [right, loss, loss], played
            outputs = objective.outputs(params, batch)
            return [outputs, objective.losses(outputs, batch), default(outputs, batch)], played

        self._jitted, self._config = jax.jit(run), objective.model.config
        self._run, self._packing = OncePerShape(self._jitted), objective.packing
        self._task, self._device, self._padded, self._reserved = task, device, padded, reserved
        self._rows_that_fit: dict[tuple[int, int], int] = {}

    def require_room(self, params: Params, rows: int, steps: int) -> None:
        """Refuses a batch of this shape, if it does not fit."""
        advice = footprint.advice(self._config, self._task)
        what = f"Scoring a sequence of {steps:,} steps"
        # The model's sizes may be past what can even be traced.
        footprint.require(Footprint(shapes.state_bytes(self._config)), what, advice, self._device)
        packed = jax.ShapeDtypeStruct((rows, steps, self._packing.channels), np.float32)
        channels = self._packing.channels if self._skips_steps else self._config.output_size
        tallies = _TALLY_BYTES * rows * steps * channels
        needed = footprint.of(self._jitted, params, packed).plus(footprint.size(packed) + tallies)
        if self._rows_that_fit or self._reserved is not None:  # the compiler has its memory by now
            needed = needed._replace(compiling=footprint.KEPT_BY_A_PROGRAM)
        footprint.require(needed.plus(self._reserved or 0), what, advice, self._device)

    def _fitting(self, params: Params, rows: int, steps: int) -> int:
        """Returns the rows, halved until they fit. It keeps its answers: each shape is compiled."""
        if (rows, steps) not in self._rows_that_fit:
            fitting = rows
            try:
                self.require_room(params, rows, steps)
            except NoRoomError:
                if rows == 1 and self._reserved is None:
                    raise
                fitting = self._fitting(params, rows // 2, steps) if rows > 1 else 1
            self._rows_that_fit[rows, steps] = fitting
        return self._rows_that_fit[rows, steps]

    def _counts(
        self, params: Params, task: Adapted, batch: Batch, rows: int, steps: int
    ) -> dict[str, Any]:
        count, time = batch.mask.shape
        results, played = self._run(params, self._packing.pack(batch, rows, steps))
        by_step, minimised, loss = (np.asarray(x)[:count] for x in results)
        if played:
            batch = self._packing.as_played(batch, played)
        by_step = np.array(by_step[:, :time])
        if steps < time:
            by_step = np.pad(by_step, ((0, 0), (0, time - steps), (0, 0)))
        counts = {"sequences": count, "minimised": minimised.sum(), "loss": loss.sum()}
        if self._skips_steps:
            return counts | _tally_right(batch, right=by_step)
        return counts | _tally(task.target_kind, batch, by_step) | task.tally(batch, by_step)

    def __call__(self, params: Params, task: Adapted, data: Iterable[Batch], split: str) -> Scores:
        # A call takes NumPy's arrays to the default device with less Python than `device_put` runs.
        if self._device.platform == "cpu" and self._device == devices.default():
            params = jax.tree.map(np.asarray, params)
        else:
            params = jax.device_put(params, self._device)
        most = 0
        totals: dict[str, float] = collections.defaultdict(float)
        for batch in data:
            most = max(most, len(batch.mask))
            steps = self._padded(_base.lengths_of(batch.mask).max(initial=1))
            rows = self._fitting(params, max(most, 1), steps)
            for start in range(0, len(batch.mask), rows):
                part = _rows_of(batch, slice(start, start + rows))
                for name, value in self._counts(params, task, part, rows, steps).items():
                    totals[name] += float(value)
        if not most:
            raise UserError(f"{task.name}.held_out gave no sequences.")
        scores = _summarise(task.target_kind, totals) | task.summarise(totals)
        return Scores(scores, num_sequences=int(totals["sequences"]), split=split)
