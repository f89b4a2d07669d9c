"""From a model's outputs on held-out batches to its scores."""

import collections
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax import Array

from dnc import losses
from dnc._checks import UserError
from dnc._models.base import Params
from dnc._scoring.compiling import OncePerShape
from dnc._scoring.feedback import Fields, fields_of
from dnc._scoring.objective import Objective
from dnc.tasks import Batch, _base
from dnc.tasks._adapter import Adapted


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
    wrong = ~(right & ~np.isnan(outputs[..., :1])) & counted[..., None]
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


class Scorer:
    """Scores parameters on one device. It compiles once for each shape of batch.

    The score `loss` is the objective's. All others, and the total `loss` that a task summarises,
    come from the default loss, so they mean the same under any loss of a user's.
    """

    def __init__(
        self, objective: Objective, task: Adapted, device: jax.Device, padded: Callable[[int], int]
    ) -> None:
        """`padded` gives the steps to run, from those up to a batch's last target."""
        has_none = task.target_kind == "custom" and task.default_loss is None
        default = objective.loss if has_none else losses.for_task(task)

        def run(params: Params, packed: Array) -> tuple[list[Array], Fields | None]:
            batch = objective.batch(params, packed, training=False)
            outputs = objective.outputs(params, batch)
            played = fields_of(batch) if objective.feedback else None
            return [outputs, objective.losses(outputs, batch), default(outputs, batch)], played

        self._run, self._packing = OncePerShape(jax.jit(run)), objective.packing
        self._device, self._padded = device, padded

    def __call__(self, params: Params, task: Adapted, data: Iterable[Batch]) -> Scores:
        params, rows = jax.device_put(params, self._device), 0
        totals: dict[str, float] = collections.defaultdict(float)
        for batch in data:
            count, time = batch.mask.shape
            rows = max(rows, count)
            steps = self._padded(_base.lengths_of(batch.mask).max(initial=1))
            packed = self._packing.pack(batch, rows, steps)
            results, played = self._run(params, packed)
            outputs, minimised, loss = (np.asarray(x)[:count] for x in results)
            if played:
                batch = self._packing.as_played(batch, played)
            outputs = np.pad(outputs[:, :time], ((0, 0), (0, max(0, time - steps)), (0, 0)))
            counts = {"sequences": count, "minimised": minimised.sum(), "loss": loss.sum()}
            counts |= _tally(task.target_kind, batch, outputs) | task.tally(batch, outputs)
            for name, value in counts.items():
                totals[name] += float(value)
        if not rows:
            raise UserError(f"{task.name}.held_out gave no sequences.")
        scores = _summarise(task.target_kind, totals) | task.summarise(totals)
        return Scores(scores, num_sequences=int(totals["sequences"]))
