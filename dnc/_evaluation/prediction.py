"""What a model trained on a user's data says of new inputs."""

import functools
import io
import math
import os
from typing import Any

import numpy as np

from dnc._checkpoints.run import Run
from dnc._objective import causality, footprint
from dnc._objective.packing import round_up
from dnc._runtime import encoding as _encoding
from dnc._runtime import running
from dnc._util import machine
from dnc._util.checks import SettingError, UserError
from dnc.tasks import ArrayFile, Table, _base
from dnc.tasks._adapter import Adapted
from dnc.tasks.data.arrays import npz, sequences, targets
from dnc.tasks.data.arrays import padding as _array_padding
from dnc.tasks.data.arrays.encoding import Encoding
from dnc.tasks.data.table import forecasts as _forecasts


def outputs(run: Run, kernel: str, batch: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Returns the outputs for a batch, which is padded so that few shapes are compiled."""
    time = batch.shape[1]
    padding = [(0, 0), (0, round_up(time) - time), (0, 0)][: batch.ndim]
    batch = _encoding.for_model(run.config, np.pad(batch, padding))
    converted = 32.0 * math.prod(batch.shape[:2]) * run.config.output_size
    needed = footprint.of_model(run.config, run.params, batch, kernel).plus(converted)
    footprint.require(needed, "Predicting", footprint.advice(run.config, None))
    return np.asarray(running.apply(run.config, run.params, batch, lengths, kernel))[:, :time]


def _of_arrays(
    run: Run,
    encoding: Encoding,
    arrays: dict[str, Any],
    padding: tuple[str | None, float | None],
    kernel: str,
    probabilities: bool = False,
    like_targets: bool = True,
) -> Any:
    """Returns a prediction for each sequence, or for each step, arranged like the inputs."""
    counted = targets.counted_by(arrays.get("targets"), arrays.get("mask"))
    marks_steps = counted.ndim > encoding.per_sequence
    reads_end = encoding.per_sequence or causality.reads_ahead(run.config)
    layout = _array_padding.laid_out(arrays, *padding, encoding, reads_end and not marks_steps)
    used = np.ones(layout.lengths.sum(), bool)
    if reads_end and marks_steps:  # as in training, a sequence ends at its last target
        used = layout.inputs.up_to_last(layout.steps("mask", counted).values[:, 0])
    convert = functools.partial(
        encoding.predictions, probabilities=probabilities, like_targets=like_targets
    )
    values, starts = encoding.inputs(layout, used[:, None]), layout.inputs.starts
    lengths = np.add.reduceat(used, starts, dtype=np.int64)
    like = convert(np.zeros((1, encoding.output_size), np.float32))
    count = len(lengths) if encoding.per_sequence else len(values)
    machine.require_memory(
        3.0 * count * like.nbytes, "Predicting", "give fewer sequences at a time"
    )
    predictions = np.zeros((count, *like.shape[1:]), like.dtype)

    def of_some(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, positions = _base.ragged(lengths[chosen])
        steps = starts[chosen][rows] + positions
        shape = len(chosen), positions.max() + 1, *values.shape[1:]
        machine.require_memory(12.0 * math.prod(shape), "A batch", "use shorter sequences")
        batch = np.zeros(shape, values.dtype)
        batch[rows, positions] = values[steps]
        made = outputs(run, kernel, batch, lengths[chosen])
        if encoding.per_sequence:
            return chosen, convert(made[np.arange(len(chosen)), lengths[chosen] - 1])
        return steps, convert(made[rows, positions])

    for chosen in sequences.by_length(np.flatnonzero(lengths), lengths):
        for places, predicted in machine.in_parts(of_some, chosen):
            predictions[places] = predicted
    return predictions if encoding.per_sequence else layout.restore(predictions)


def of_file(run: Run, task: ArrayFile, **options: Any) -> tuple[bytes, list[int]]:
    """Returns an .npz file of predictions for the inputs in a task's file, and their shape."""
    arrays = npz.read(os.fspath(task.data), ("inputs",), task.ignore_other_arrays)
    predictions = _of_arrays(run, task.encoding, arrays, (task.padding, task.pad_value), **options)
    kept = {"lengths": arrays["lengths"]} if "lengths" in arrays else {}
    if options.get("probabilities") and task.encoding.class_names:
        kept["classes"] = np.array(task.encoding.class_names)
    buffer = io.BytesIO()
    np.savez(buffer, predictions=predictions, **kept)  # type: ignore[arg-type]
    return buffer.getvalue(), list(predictions.shape)


def forecasts(run: Run, path: Any, kernel: str) -> _forecasts.Forecasts:
    """Returns what a model of a table forecasts for a file."""
    return _forecasts.of(run.task, path, functools.partial(outputs, run, kernel))  # type: ignore[arg-type]


def predict(
    run: Run,
    inputs: Any,
    lengths: Any = None,
    *,
    kernel: str = "auto",
    like_targets: bool = True,
    probabilities: bool = False,
    padding: str | None = None,
    pad_value: float | None = None,
) -> Any:
    """Returns the bits, labels or values that a model trained on arrays or a table gives.

    Args:
        run: From `dnc.train` or `dnc.load`, with `Arrays`, `ArrayFile` or `Table` as its task.
        inputs: In any arrangement that `Arrays` takes, in the original units, and padded as in
            training. For a table, the path of a file with the same columns.
        lengths: The steps in each sequence.
        kernel: As for `dnc.apply`.
        like_targets: Give each prediction the shape that a target had. If false, bits and real
            values have one axis of channels, even for one channel, and labels have none.
        probabilities: Give each bit's probability, or an axis with each class's.
        padding: The side that is padded, or "none", if it is not that of training.
        pad_value: What the padding holds, if it is not that of training.

    Returns:
        A prediction for each step, arranged like the inputs; or one for each sequence, if the
        targets were. For a table, a dict of columns, as for `pandas.DataFrame`.
    """
    task: Any = run.task
    if isinstance(task, Table):
        if probabilities or padding or lengths is not None or pad_value is not None:
            raise SettingError("A table's forecasts take no @probabilities, @padding or lengths.")
        return forecasts(run, inputs, kernel).columns
    encoding = None if task is None else Adapted(task).encoding
    if not isinstance(encoding, Encoding):
        raise UserError(
            "Predictions need a model trained on arrays or a table; use dnc.apply for others."
        )
    if padding is None and pad_value is None:
        padding, pad_value = (getattr(task, name, None) for name in ("padding", "pad_value"))
    arrays = {"inputs": inputs, "lengths": lengths}
    value = _array_padding.checked_value(padding, pad_value)
    return _of_arrays(run, encoding, arrays, (padding, value), kernel, probabilities, like_targets)
