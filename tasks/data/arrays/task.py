"""The two tasks of a user's own sequences: from arrays in memory, and from a file."""

import dataclasses
import functools
import io
import os
from pathlib import Path
from typing import Any

import numpy as np

from dnc._util import checks
from dnc._util.checks import SettingError
from dnc.tasks import _base
from dnc.tasks._capabilities import Model, Reply
from dnc.tasks.data.arrays import npz, prediction
from dnc.tasks.data.arrays.base import ArrayTask
from dnc.tasks.data.arrays.examples import Examples


@dataclasses.dataclass(frozen=True, eq=False)
class Arrays(ArrayTask):
    """Sequences held in memory, with a share of them held out.

    Inputs other than bits and tokens, and real targets, are standardised with the training part's
    mean and deviation. Scores and predictions are in the original units. What is not stated is
    found from the data, or refused if the data is ambiguous. The keywords are as for `ArrayFile`.

    Args:
        inputs: A list of [time, channels] arrays, or one [sequences, time, channels] array, or
            [steps, channels] with `lengths`. One channel needs no axis.
        targets: Arranged like the inputs, or one for each sequence, due at its last step.
        mask: Each target's weight in the loss, or 0 if it does not count. By default, 1.
        lengths: The steps in each sequence. Padding is ignored.
        encoding: Another `Arrays`' `.encoding`, to score its model on new data.
        class_weights: "balanced", or a mapping from labels to their weights in the loss.
    """

    inputs: dataclasses.InitVar[Any]
    targets: dataclasses.InitVar[Any]
    mask: dataclasses.InitVar[Any] = None
    lengths: dataclasses.InitVar[Any] = None

    def __post_init__(self, inputs: Any, targets: Any, mask: Any, lengths: Any) -> None:
        self._check_settings()
        arrays = dict(inputs=inputs, targets=targets, mask=mask, lengths=lengths)
        object.__setattr__(self, "_examples", Examples(self, "", arrays))
        self._resolve_encoding()
        self._steps  # noqa: B018 (refuses values that do not fit a given encoding)

    def as_file(self) -> "ArrayFile":
        """Returns what a checkpoint stores of this task: its settings, without any data."""
        return ArrayFile(**{f.name: getattr(self, f.name) for f in dataclasses.fields(ArrayTask)})


@dataclasses.dataclass(frozen=True, kw_only=True)
class ArrayFile(ArrayTask):
    """`Arrays` from an .npz file that holds inputs, targets, and perhaps mask and lengths.

    Attributes:
        data: The .npz file.
        target_kind: The targets' kind: binary, class, real, or auto to tell from their values.
        num_classes: The number of classes. By default, the largest label plus one.
        validation_share: The share of the data to hold out for validation.
        split_in_order: Hold out the last sequences, as for a time series, and not random ones.
        encoding: What an earlier run learned of the data.
        input_kind: The inputs' kind: real or token. By default real, unless they may be ids.
        num_tokens: The number of tokens. By default, the largest id plus one.
        targets_per: Whether there is a target for each step or each sequence: step or sequence. By
            default, the targets' shape tells.
        padding: The side that is padded: right, left or none. By default, the data tells.
        pad_value: What the padding of the inputs holds, in place of an array of lengths.
        class_weights: balanced, or labels with their weights in the loss, as in 1:5,2:0.5.
        split_as_is: Hold out data even if the model may have seen it, as in copies and overlaps.
        causal: Refuse a model that reads ahead. By default, if the targets are later inputs.
        ignore_other_arrays: Leave the file's other arrays unused, even if one may be a mask.
    """

    data: str | os.PathLike[str] = ""
    ignore_other_arrays: bool = False

    per_file_settings = "split_as_is", "ignore_other_arrays"
    prediction_names = "predictions(,lengths)?(,classes)?"

    def __post_init__(self) -> None:
        self._check_settings()
        checks.switches(self, "ignore_other_arrays")
        object.__setattr__(self, "data", _base.absolute(self.data))
        self._resolve_encoding()

    def _read(self, *required: str) -> dict[str, Any]:
        if not self.data:
            names = " and ".join(required)
            raise SettingError(f"The arrays task needs @data: an .npz file with {names}.")
        return npz.read(os.fspath(self.data), required, self.ignore_other_arrays)

    @functools.cached_property
    def _examples(self) -> Examples:
        return Examples(self, os.fspath(self.data), self._read("inputs", "targets"))

    def predict_file(self, model: Model, path: Path, **options: Any) -> tuple[bytes, Reply]:
        arrays = self._read("inputs")
        values = prediction.predict(model, self, arrays, **options)
        written: dict[str, Any] = {"predictions": values}
        if "lengths" in arrays:
            written["lengths"] = arrays["lengths"]
        if options.get("probabilities") and self.encoding.class_names:
            written["classes"] = np.array(self.encoding.class_names)
        np.savez(buffer := io.BytesIO(), **written)
        shape = list(values.shape)
        text = f"Wrote predictions of shape {shape} to {path}"
        return buffer.getvalue(), Reply({"predict": str(path), "shape": shape}, text)
