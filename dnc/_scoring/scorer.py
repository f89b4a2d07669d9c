"""From a model's outputs on held-out batches to its scores."""

import collections
import math
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from dnc._models.base import Params
from dnc._scoring.compiling import OncePerShape
from dnc._scoring.objective import Objective, pack, round_up
from dnc.tasks import BaseTask, Batch, _base


class Scores(dict[str, Any]):
    """Scores by name, as `scores["loss"]` or `scores.loss`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no score {name!r}, only {', '.join(self)}.")
        return self[name]


def _tally(kind: str, batch: Batch, outputs: np.ndarray) -> dict[str, float]:
    counted = batch.mask != 0
    if kind == "real":
        return _base.errors(batch, outputs) | {"values": counted.sum() * outputs.shape[2]}
    if kind == "class":
        right = (outputs.argmax(-1) == batch.targets)[..., None]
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
    scores = {"loss": totals["loss"] / sequences}
    if kind == "real":
        return scores | {"mse": totals["squared"] / values, "mae": totals["absolute"] / values}
    return scores | {
        "sequence_accuracy": 1 - totals["wrong sequences"] / sequences,
        "bit_accuracy" if kind == "binary" else "accuracy": 1 - totals["wrong values"] / values,
        "bits_per_sequence": scores["loss"] / math.log(2),
    }


class Scorer:
    """Scores parameters on one device. It compiles once for each shape of batch."""

    def __init__(self, objective: Objective, device: jax.Device) -> None:
        self._objective, self._device = objective, device
        # A new function, so that no earlier compilation can outlive an edit of the core.
        self._run = OncePerShape(jax.jit(lambda params, packed: objective(params, packed)))

    def __call__(self, params: Params, task: BaseTask, data: Iterable[Batch]) -> Scores:
        kind, rows = self._objective.target_kind, 0
        params = jax.device_put(params, self._device)
        totals: dict[str, float] = collections.defaultdict(float)
        for batch in data:
            count, time = batch.mask.shape
            rows = max(rows, count)
            loss, padded = self._run(params, pack(batch, rows, round_up(time)))
            outputs = np.asarray(padded)[:count, :time]
            counts = {"sequences": count, "loss": float(loss)} | _tally(kind, batch, outputs)
            counts |= task.tally(batch, outputs)
            for name, value in counts.items():
                totals[name] += float(value)
        own = task.summarise(totals)
        return Scores(**_summarise(kind, totals), **own, num_sequences=int(totals["sequences"]))
