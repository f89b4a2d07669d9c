"""The tasks made from the user's own sequences, and their settings."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from typing import Any, ClassVar

from dnc._util import checks
from dnc._util.checks import SettingError
from dnc.tasks import _base
from dnc.tasks.data.arrays import npz
from dnc.tasks.data.arrays import padding as _array_padding
from dnc.tasks.data.arrays import targets as _array_targets
from dnc.tasks.data.arrays.base import ArrayTask
from dnc.tasks.data.arrays.data import Sequences
from dnc.tasks.data.arrays.encoding import Encoding

_WORDS = {"input_kind": ("real", "token"), "targets_per": ("step", "sequence")}


def _check_settings(task: Any) -> None:
    checks.choice("target_kind", task.target_kind, ("auto", *_base.TARGET_KINDS))
    for name, words in _WORDS.items():
        if getattr(task, name) is not None:
            checks.choice(name, getattr(task, name), words)
    checks.number(task, "validation_share", below=1)
    checks.switches(task, "split_in_order", "split_as_is", *["causal"] * (task.causal is not None))
    for name in "num_classes", "num_tokens":
        if getattr(task, name) is not None:
            checks.integers(task, name, least=2, most=_array_targets.MOST_CLASSES)
    if task.num_tokens and task.input_kind == "real":
        raise SettingError("@num_tokens does not apply to real inputs.")
    vars(task)["pad_value"] = _array_padding.checked_value(task.padding, task.pad_value)
    vars(task)["class_weights"] = _array_targets.as_text(task.class_weights)


def _settle(task: Any) -> None:
    """Gives a task its encoding, and the settings that it leaves to that."""
    if not task.encoding:
        task._learn()
    known = task.encoding
    stored = {
        "target_kind": known.target_kind,
        "num_classes": known.output_size,
        "input_kind": "token" if known.num_tokens else "real",
        "num_tokens": known.num_tokens,
    }
    for name, kept in stored.items():
        if (given := getattr(task, name)) not in (None, "auto", kept):
            raise SettingError(f"@{name}={given} contradicts the stored run, which has {kept}.")
    causal = known.causal if task.causal is None else task.causal
    vars(task).update(target_kind=known.target_kind, causal=causal)


class Arrays(ArrayTask):
    """Sequences held in memory, with a share of them held out.

    Inputs other than bits and tokens, and real targets, are standardised with the training part's
    mean and deviation. Scores and predictions are in the original units. What is not stated is
    found from the data, or refused if that leaves it in doubt. The keywords are as for `ArrayFile`.

    Args:
        inputs: A list of [time, channels] arrays, or one [sequences, time, channels] array, or
            [steps, channels] with `lengths`. One channel needs no axis.
        targets: Arranged like the inputs, or one for each sequence, due at its last step.
        mask: Each target's weight in the loss, or 0 if it does not count. By default, 1.
        lengths: The steps in each sequence. Padding is ignored.
        encoding: Another `Arrays`' `.encoding`, to score its model on new data.
        class_weights: "balanced", or a mapping from labels to their weights in the loss.
    """

    def __init__(
        self,
        inputs: Any,
        targets: Any,
        mask: Any = None,
        lengths: Any = None,
        *,
        target_kind: str = "auto",
        num_classes: int | None = None,
        validation_share: float = 0.1,
        split_in_order: bool = False,
        encoding: Encoding | None = None,
        input_kind: str | None = None,
        num_tokens: int | None = None,
        targets_per: str | None = None,
        padding: str | None = None,
        pad_value: float | None = None,
        class_weights: Any = None,
        split_as_is: bool = False,
        causal: bool | None = None,
    ) -> None:
        self.target_kind, self.num_classes, self.targets_per = target_kind, num_classes, targets_per
        self.input_kind, self.num_tokens, self.encoding = input_kind, num_tokens, encoding
        self.validation_share, self.split_in_order = validation_share, split_in_order
        self.padding, self.pad_value, self.class_weights = padding, pad_value, class_weights
        self.split_as_is, self.causal = split_as_is, causal
        _check_settings(self)
        arrays = dict(inputs=inputs, targets=targets, mask=mask, lengths=lengths)
        self._data = Sequences(self, "", arrays)
        _settle(self)
        self._steps  # noqa: B018 (it refuses values that do not fit the encoding)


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
        targets_per: step or sequence. By default, the targets' shape tells.
        padding: The side that is padded: right, left or none. By default, the data tells.
        pad_value: What the padding of the inputs holds, in place of an array of lengths.
        class_weights: balanced, or labels with their weights in the loss, as in 1:5,2:0.5.
        split_as_is: Hold out data that only may be known to the model, such as copies and overlaps.
        causal: Refuse a model that reads ahead. By default, if the targets are later inputs.
        ignore_other_arrays: Leave the file's other arrays unused, even if one may be a mask.
    """

    data: str | os.PathLike[str] = ""
    target_kind: str = "auto"
    num_classes: int | None = None
    validation_share: float = 0.1
    split_in_order: bool = False
    encoding: Any = dataclasses.field(default=None, metadata=_base.LEARNED, repr=False)
    input_kind: str | None = None
    num_tokens: int | None = None
    targets_per: str | None = None
    padding: str | None = None
    pad_value: float | None = None
    class_weights: Any = None
    split_as_is: bool = False
    causal: bool | None = None
    ignore_other_arrays: bool = False

    presets: ClassVar[_base.Presets] = {
        "default": {"all": dict(optimizer="adam", num_training_iterations=5000, num_read_heads=2)}
    }

    def __post_init__(self) -> None:
        _check_settings(self)
        checks.switches(self, "ignore_other_arrays")
        object.__setattr__(self, "data", _base.absolute(self.data))
        if isinstance(self.encoding, Mapping):
            object.__setattr__(self, "encoding", Encoding(**self.encoding))
        _settle(self)

    @classmethod
    def like(cls, arrays: Arrays) -> "ArrayFile":
        """Returns what a checkpoint keeps of arrays that came from no file."""
        names = {field.name for field in dataclasses.fields(cls)} & vars(arrays).keys()
        return cls(**{name: getattr(arrays, name) for name in names})

    @functools.cached_property
    def _data(self) -> Sequences:  # type: ignore[override]
        if not (path := os.fspath(self.data)):
            raise SettingError("The arrays task needs @data: an .npz file with inputs and targets.")
        arrays = npz.read(path, ("inputs", "targets"), self.ignore_other_arrays)
        return Sequences(self, path, arrays)
