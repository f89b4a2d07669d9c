"""What a model trained on a user's data says of new inputs."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dnc import _encoding, _machine, _running
from dnc._checks import SettingError, UserError, warn
from dnc._scoring import footprint
from dnc._scoring.packing import round_up
from dnc._storage.run import Run
from dnc.tasks import Table, _array_doubts, _base, _forecasts, _sequences
from dnc.tasks._adapter import Adapted
from dnc.tasks._array_encoding import Encoding


def outputs(run: Run, kernel: str, batch: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Returns the outputs for a batch, which is padded so that few shapes are compiled."""
    time = batch.shape[1]
    padding = [(0, 0), (0, round_up(time) - time), (0, 0)][: batch.ndim]
    batch = _encoding.for_model(run.config, np.pad(batch, padding))
    converted = 32.0 * math.prod(batch.shape[:2]) * run.config.output_size
    needed = footprint.of_model(run.config, run.params, batch, kernel).plus(converted)
    footprint.require(needed, "Predicting", footprint.advice(run.config, None))
    return np.asarray(_running.apply(run.config, run.params, batch, lengths, kernel))[:, :time]


def _of_arrays(
    encoding: Encoding,
    layout: _sequences.Layout,
    model: Callable[[np.ndarray, np.ndarray], np.ndarray],
    convert: Callable[[np.ndarray], np.ndarray],
) -> Any:
    """Returns converted outputs, for each sequence or arranged like the inputs."""
    values, lengths = encoding.inputs(layout), layout.lengths
    starts = np.cumsum(lengths) - lengths
    like = convert(np.zeros((1, encoding.output_size), np.float32))
    count = len(lengths) if encoding.per_sequence else len(values)
    _machine.require_memory(
        3.0 * count * like.nbytes, "Predicting", "give fewer sequences at a time"
    )
    predictions = np.zeros((count, *like.shape[1:]), like.dtype)

    def of_some(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, positions = _base.ragged(lengths[chosen])
        steps = starts[chosen][rows] + positions
        shape = len(chosen), positions.max() + 1, *values.shape[1:]
        _machine.require_memory(12.0 * math.prod(shape), "A batch", "use shorter sequences")
        batch = np.zeros(shape, values.dtype)
        batch[rows, positions] = values[steps]
        made = model(batch, lengths[chosen])
        if encoding.per_sequence:
            return chosen, convert(made[np.arange(len(chosen)), lengths[chosen] - 1])
        return steps, convert(made[rows, positions])

    for chosen in _sequences.by_length(np.arange(len(lengths)), lengths):
        for places, predicted in _machine.in_parts(of_some, chosen):
            predictions[places] = predicted
    return predictions if encoding.per_sequence else layout.restore(predictions)


def forecasts(run: Run, path: Any, kernel: str) -> _forecasts.Forecasts:
    """Returns what a model of a table forecasts for a file."""
    return _forecasts.of(run.task, path, functools.partial(outputs, run, kernel))  # type: ignore[arg-type]


def predict(
    run: Run,
    inputs: Any,
    lengths: Any = None,
    *,
    kernel: str = "auto",
    like_targets: bool = False,
    probabilities: bool = False,
) -> Any:
    """Returns the bits, labels or values that a model trained on arrays or a table gives.

    Args:
        run: From `dnc.train` or `dnc.load`, with `Arrays`, `ArrayFile` or `Table` as its task.
        inputs: In any arrangement that `Arrays` takes, in the original units, and padded as in
            training. For a table, the path of a file with the same columns.
        lengths: The steps in each sequence.
        kernel: As for `dnc.apply`.
        like_targets: Give each prediction the shape that a target had. Otherwise, bits and real
            values have one axis of channels, even for one channel, and labels have none.
        probabilities: Give each bit's probability, or an axis with each class's.

    Returns:
        A prediction for each step, arranged like the inputs; or one for each sequence, if the
        targets were. For a table, a dict of columns, as for `pandas.DataFrame`.
    """
    task: Any = run.task
    if isinstance(task, Table):
        if probabilities or lengths is not None:
            raise SettingError("A table's forecasts take neither @probabilities nor lengths.")
        return forecasts(run, inputs, kernel).columns
    encoding = None if task is None else Adapted(task).encoding
    if not isinstance(encoding, Encoding):
        raise UserError(
            "Predictions need a model trained on arrays or a table; use dnc.apply for others."
        )
    padding = (getattr(task, name, None) for name in ("padding", "pad_value"))
    layout = _sequences.Layout(inputs, lengths, *padding)
    convert = encoding.probabilities if probabilities else encoding.predictions
    if like_targets:
        convert = functools.partial(encoding.like_targets, probabilities=probabilities)
    if layout.padding == "left" and layout.leading and lengths is None and task.pad_value is None:
        warn("The model was trained on left padding, but no lengths mark any here.")
    predictions = _of_arrays(encoding, layout, functools.partial(outputs, run, kernel), convert)
    _array_doubts.of_padding(layout, right_matters=encoding.per_sequence)
    return predictions
