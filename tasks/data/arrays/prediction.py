"""Predictions of a model that was trained on arrays."""

import functools
import math
from typing import Any

import numpy as np

from dnc._util import machine
from dnc.tasks import _base
from dnc.tasks._capabilities import Model
from dnc.tasks.data.arrays import sequences, targets
from dnc.tasks.data.arrays.padding import check_pad_value, strip


def predict(
    model: Model,
    task: Any,
    arrays: dict[str, Any],
    padding: str | None = None,
    pad_value: float | None = None,
    probabilities: bool = False,
    like_targets: bool = True,
) -> Any:
    """Returns a prediction for each sequence, or for each step, arranged like the inputs.

    `arrays` has the inputs, and may have lengths, a mask and targets to mark where sequences end.
    """
    if padding is None and pad_value is None:
        padding, pad_value = task.padding, task.pad_value
    encoding, pad_value = task.encoding, check_pad_value(padding, pad_value)
    counted = targets.counted_by(arrays.get("targets"), arrays.get("mask"))
    marks_steps = counted.ndim > encoding.per_sequence
    reads_end = encoding.per_sequence or model.reads_ahead
    layout = strip(arrays, padding, pad_value, encoding, reads_end and not marks_steps)
    used = np.ones(layout.lengths.sum(), bool)
    if reads_end and marks_steps:  # as in training, a sequence ends at its last target
        used = layout.inputs.up_to_last(layout.steps("mask", counted).values[:, 0])
    values, starts = encoding.inputs(layout, used[:, None]), layout.inputs.starts
    lengths = np.add.reduceat(used, starts, dtype=np.int64)

    convert = functools.partial(
        encoding.predictions, probabilities=probabilities, like_targets=like_targets
    )
    example = convert(np.zeros((1, encoding.output_size), np.float32))
    count = len(lengths) if encoding.per_sequence else len(values)
    machine.require_data(count * example.nbytes, "Predicting", "give fewer sequences at a time")
    predictions = np.zeros((count, *example.shape[1:]), example.dtype)
    for chosen in sequences.by_length(np.flatnonzero(lengths), lengths):
        rows, positions = _base.ragged(lengths[chosen])
        steps = starts[chosen][rows] + positions
        shape = len(chosen), positions.max() + 1, *values.shape[1:]
        machine.require_data(values.itemsize * math.prod(shape), "A batch", "use shorter sequences")
        batch = np.zeros(shape, values.dtype)
        batch[rows, positions] = values[steps]
        outputs = model.outputs(batch, lengths[chosen])
        if encoding.per_sequence:
            predictions[chosen] = convert(outputs[np.arange(len(chosen)), lengths[chosen] - 1])
        else:
            predictions[steps] = convert(outputs[rows, positions])
    return predictions if encoding.per_sequence else layout.restore(predictions)
