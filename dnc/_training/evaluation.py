"""Scoring a model on held-out sequences, and predicting for new ones."""

import collections
import itertools
import math
import types
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from dnc import _arguments, _checks, _machine, _running
from dnc._models import shapes
from dnc._models.base import ModelConfig, Params
from dnc._training import batches, devices
from dnc._training.checkpoint import Run
from dnc._training.compiling import OncePerShape
from dnc._training.losses import Objective
from dnc._training.runner import Runner
from dnc.tasks import Batch, Task, _arrays, _base

SEQUENCES = 2048
_BATCH = 64


class Scores(dict[str, Any]):
    """Scores by name, as `scores["loss"]` or `scores.loss`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no score {name!r}, only {', '.join(self)}.")
        return self[name]


def held_out(task: Task, split: str, limit: int | None, seed: int = 0) -> Iterator[Batch]:
    """Yields a data set's own split, or samples from a stream that training never draws from."""
    if hasattr(task, "held_out"):
        yield from task.held_out(split, limit)
        return
    rng = np.random.default_rng([batches.TEST if split == "test" else batches.VALIDATION, seed])
    count = limit or SEQUENCES
    for start in range(0, count, _BATCH):
        yield batches.sample(task, rng, min(_BATCH, count - start))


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

    def __call__(self, params: Params, task: Task, data: Iterable[Batch]) -> Scores:
        kind, rows = self._objective.target_kind, 0
        params = jax.device_put(params, self._device)
        totals: dict[str, float] = collections.defaultdict(float)
        for batch in data:
            count, time = batch.mask.shape
            rows = max(rows, count)
            loss, padded = self._run(params, batches.pack(batch, rows, batches.round_up(time)))
            outputs = np.asarray(padded)[:count, :time]
            counts = {"sequences": count, "loss": float(loss)} | _tally(kind, batch, outputs)
            counts |= task.tally(batch, outputs) if hasattr(task, "tally") else {}
            for name, value in counts.items():
                totals[name] += float(value)
        own = task.summarise(totals) if hasattr(task, "summarise") else {}
        return Scores(**_summarise(kind, totals), **own, num_sequences=int(totals["sequences"]))


def evaluate(
    config: ModelConfig,
    params: Params,
    task: Task,
    *,
    num_sequences: int | None = None,
    split: str | None = None,
    seed: int = 0,
    device: str = "auto",
    kernel: str = "auto",
) -> Scores:
    """Returns `loss`, `sequence_accuracy` and the task's other scores.

    Args:
        config: The model. It may have more memory slots than it was trained with.
        params: Its parameters.
        task: The task. It may have longer sequences than the model was trained on.
        num_sequences: How many to score. By default 2,048, or the whole split of a data set.
        split: "validation", which training watches, or "test". By default, validation for a data
            set, and test, which is newly drawn, for a generator.
        seed: Which sequences a generator draws.
        device: "cpu", "gpu", "gpu:N" or "auto".
        kernel: As for `dnc.apply`.
    """
    given = types.SimpleNamespace(
        seed=seed, num_sequences=1 if num_sequences is None else num_sequences
    )
    _checks.integers(given, "seed", least=0)
    _checks.integers(given, "num_sequences")
    split = split or ("validation" if hasattr(task, "held_out") else "test")
    _checks.choice("split", split, ("validation", "test"))
    batches.check_task(config, task)
    _arguments.params(config, params)
    chosen = devices.find(device)[0]
    data = held_out(task, split, num_sequences, seed)
    first = next(data)
    rows, time = first.mask.shape
    model = Runner(config, kernel, chosen.platform, (rows, batches.round_up(time)))
    model.backend.warn_if_stale(stacklevel=2)
    _machine.require_memory(
        3 * (16 if model.backend.build else _BATCH) * shapes.state_bytes(config),
        "Scoring this model",
        "lower @memory_size",
        devices.free_memory(chosen),
    )
    scorer = Scorer(Objective(model, _base.target_kind(task)), chosen)
    params = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), params)
    return scorer(params, task, itertools.chain([first], data))


def predict(run: Run, inputs: Any, lengths: Any = None, *, kernel: str = "auto") -> Any:
    """Returns the bits, labels or values that a model trained on arrays gives for new inputs.

    Args:
        run: From `dnc.train` or `dnc.load`, with `dnc.tasks.Arrays` or `ArrayFile` as its task.
        inputs: In any arrangement that `Arrays` takes, and in the original units.
        lengths: The steps in each sequence.
        kernel: As for `dnc.apply`.

    Returns:
        A prediction for each step, arranged like the inputs; or one for each sequence, if the
        targets were.
    """
    encoding = getattr(run.task, "encoding", None)
    if not isinstance(encoding, _arrays.Encoding):
        raise _checks.UserError(
            "Predictions need a model trained on arrays; use dnc.apply for others."
        )

    def model(batch: np.ndarray, steps: np.ndarray) -> np.ndarray:
        padding = (0, 0), (0, batches.round_up(batch.shape[1]) - batch.shape[1]), (0, 0)
        return np.asarray(
            _running.apply(run.config, run.params, np.pad(batch, padding), steps, kernel)
        )

    return _arrays.predict(encoding, model, inputs, lengths)
