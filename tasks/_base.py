"""The `Task` protocol, the defaults for its optional members, and helpers for writing tasks."""

import dataclasses
import functools
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypeVar, runtime_checkable

import jax
import numpy as np
from numpy.typing import ArrayLike

from dnc._util import checks, machine
from dnc._util.checks import UserError

# Preset -> "all", a model or an optimizer -> settings. See `dnc.recipe`.
Presets = dict[str, dict[str, dict[str, Any]]]
TARGET_KINDS = ("binary", "class", "real")
LEARNED = {"flag": False}  # the metadata of a `learned` field
# Reading a damaged .npz file can raise any of these, depending on where the damage is.
NPZ_ERRORS = (
    *(OSError, EOFError, KeyError, ValueError, TypeError, SyntaxError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)
# The trainer carries a batch in float32, which holds every integer up to this one.
LARGEST_EXACT = 2**24

_STAGES = 10
_Ranged = TypeVar("_Ranged", bound=Any)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    """Sequences, padded at their ends to one length. It is a pytree.

    Attributes:
        inputs: Shape [batch, time, input], or [batch, time] for integer tokens.
        targets: Shape [batch, time, output], or [batch, time] for class labels, or [batch, time, n]
            for the labels of n softmaxes.
        mask: Shape [batch, time]: each target's weight in the loss, and 0 where there is none. A
            sequence ends at its last target.
    """

    inputs: np.ndarray
    targets: np.ndarray
    mask: np.ndarray


@runtime_checkable
class Task(Protocol):
    """The members that every task needs. `BaseTask` has the optional members."""

    @property
    def input_size(self) -> int:
        """Channels of one input step."""

    @property
    def output_size(self) -> int:
        """Channels of one output step, or the number of classes."""

    def sample(self, rng: np.random.Generator, batch_size: int) -> Batch:
        """Returns new sequences, drawn with `rng` alone."""


class BaseTask:
    """A task with a default for each optional member. Add the two sizes and `sample`.

    Attributes:
        target_kind: "binary", "class" or "real", which picks the loss and the scores; or "custom",
            for targets of any shape that only your own loss reads.
        batches_by_length: Whether `sample` already groups sequences of similar length.
        length_settings: The fields that `evaluate.py --lengths` sets, with the longest last.
        length_factors: The multiples of its longest length up to which `dnc.compare` scores it.
        encoding: How a task of arrays scales them, which `dnc.predict` needs.
        presets: Recipes, as preset, then "all", a model or an optimizer, then settings.
        default_loss: A method that takes outputs and a batch, in place of `target_kind`'s loss.
        feedback_steps: For how many steps, from a sequence's first target, `feed_back` is called.
        least_slots: The fewest memory slots that the task can be done with.
        causal: Whether later inputs give targets away, so that a model must not read ahead.
    """

    input_size: Any
    output_size: Any
    target_kind = "binary"
    batches_by_length = False
    length_settings: ClassVar[tuple[str, ...]] = ("min_length", "max_length")
    length_factors: ClassVar[tuple[float, ...]] = (2, 4)
    encoding: Any = None
    presets: ClassVar[Presets] = {}
    default_loss: Any = None
    feedback_steps: Any = 0
    least_slots: Any = 0
    causal: Any = False

    @functools.cached_property
    def goal(self) -> str | None:
        """The score that `target_accuracy` applies to, or None for a task that is never solved."""
        return "sequence_accuracy" if self.target_kind in ("binary", "class") else None

    def as_tokens(self) -> Task | None:
        """Returns a one-hot task's twin that gives tokens, for a model with an embedding."""
        return None

    def curriculum(self) -> Sequence[Task]:
        """Returns tasks from the easiest to this one. By default there are none."""
        return []

    def feed_back(self, sequence: Any, step: jax.Array, output: jax.Array, training: bool) -> Any:
        """Returns a sequence, changed by the model's output at one step. It must be pure JAX.

        `sequence` is a `Batch` without the batch axis. Its later inputs may change, and any of its
        other fields. To end it early, zero the rest of its mask.
        """
        raise UserError("A task with feedback_steps needs a feed_back method.")

    def held_out(self, split: str, limit: int | None) -> Iterable[Batch] | None:
        """Returns the batches of a fixed "validation" or "test" split, of `limit` sequences or all.

        By default it returns None, and held-out sequences are drawn with `sample`.
        """
        return None

    def default_split(self) -> str:
        """Returns the split to score if none is named: "validation" if there is no "test"."""
        return "test"

    def longest_length(self) -> int:
        """Returns the steps in the longest sequence, where a sample may miss it, or else 0."""
        return 0

    def tally(self, batch: Any, outputs: np.ndarray) -> dict[str, float]:
        """Returns counts for one held-out batch."""
        return {}

    def summarise(self, totals: Mapping[str, float]) -> dict[str, Any]:
        """Returns extra scores, from the summed counts, `loss` and `sequences`."""
        return {}

    def describe(self) -> str:
        """Returns a line to print when training starts."""
        return ""


def learned(default: Any = None, *, compare: bool = True) -> Any:
    """Declares a field that a task fills in for itself, and that only a checkpoint supplies.

    It is no flag. When a checkpoint is opened, the stored value must fit the field's annotation.
    """
    return dataclasses.field(default=default, metadata=LEARNED, repr=False, compare=compare)


def unchecked(kind: type[Batch], fields: Mapping[str, Any]) -> Batch:
    """Builds a batch without its `__init__`, whose checks may fail on traced arrays."""
    batch = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(batch, name, value)
    return batch


def refuse_masked(name: str, array: Any, used: Any = True) -> None:
    """Refuses values that a NumPy masked array marks as missing, at the steps that are `used`."""
    if np.ma.is_masked(array) and np.ma.getmaskarray(array)[used].any():
        raise UserError(
            f"{name}: some values are under a NumPy mask, which marks them as missing; "
            "fill them in with .filled(value)."
        )


def are_tokens(inputs: np.ndarray) -> bool:
    """Tells whether a batch's inputs are tokens."""
    return inputs.ndim == 2 and inputs.dtype.kind in "iu"


def lengths_of(mask: np.ndarray) -> np.ndarray:
    """Returns the steps in each sequence, up to its last target."""
    return ((mask != 0) * np.arange(1, mask.shape[1] + 1)).max(1, initial=0)


def classes(output_size: int, labels_shape: tuple[int, ...]) -> int:
    """Returns the classes in each softmax, for labels of [batch, time] or [batch, time, n]."""
    count = labels_shape[2] if len(labels_shape) > 2 else 1
    if count != 1 and (count == 0 or output_size % count or output_size // count < 2):
        raise UserError(
            f"{output_size} outputs cannot be cut into {count} softmaxes, one for each of a step's "
            "labels. Class targets are whole numbers, not one-hot vectors."
        )
    return output_size // count


def softmaxes(outputs: Any, labels_shape: tuple[int, ...]) -> Any:
    """Returns outputs as [batch, time, softmaxes, classes]."""
    size = classes(outputs.shape[-1], labels_shape)
    return outputs.reshape(*outputs.shape[:-1], outputs.shape[-1] // size, size)


def length_flag(task: Any) -> str:
    """Returns the setting that shortens a task's sequences, for the advice in an error."""
    names = getattr(task, "length_settings", ())[-1:]
    return f"@{names[0]}" if names and hasattr(task, names[0]) else "the sequences' length"


def blank(task: BaseTask, batch_size: int, time: int, tokens: bool = False) -> Batch:
    """Returns a batch of zeros for a generator to fill."""
    channels = (1 if tokens else task.input_size) + task.output_size + 1
    advice = f"lower {length_flag(task)}" + (
        " or, to draw fewer at once, @batch_size or @num_sequences" if batch_size > 1 else ""
    )
    machine.require_data(4 * batch_size * time * channels, f"A batch of {time:,} steps", advice)
    labels = task.target_kind == "class"
    return Batch(
        inputs=(
            np.zeros((batch_size, time), np.int32)
            if tokens
            else np.zeros((batch_size, time, task.input_size), np.float32)
        ),
        targets=(
            np.zeros((batch_size, time), np.int32)
            if labels
            else np.zeros((batch_size, time, task.output_size), np.float32)
        ),
        mask=np.zeros((batch_size, time), np.float32),
    )


def random_bits(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Returns fair coin flips."""
    return rng.integers(0, 2, shape, np.uint8)


def ragged(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the row and the column of every element of a ragged array with these lengths."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]


def stages(task: _Ranged, *nouns: str) -> list[_Ranged]:
    """Returns a curriculum: the task with each `max_<noun>` raised evenly to its full value."""

    def most(noun: str, stage: int) -> int:
        low, high = getattr(task, f"min_{noun}"), getattr(task, f"max_{noun}")
        return low + (high - low) * stage // _STAGES

    easier = (
        dataclasses.replace(task, **{f"max_{noun}": most(noun, stage) for noun in nouns})
        for stage in range(1, _STAGES + 1)
    )
    return list(dict.fromkeys(easier))


def doubled(task: _Ranged, noun: str) -> list[_Ranged]:
    """Returns a curriculum: the task with `max_<noun>` doubled from its least to its full value."""
    low, high = getattr(task, f"min_{noun}"), getattr(task, f"max_{noun}")
    levels = (min(low << times, high) for times in range(high.bit_length() + 1))
    return [dataclasses.replace(task, **{f"max_{noun}": most}) for most in dict.fromkeys(levels)]


def spread(count: int, limit: int | None) -> np.ndarray:
    """Returns all indices below `count`, or `limit` of them, evenly spaced."""
    taken = min(count, limit or count)
    return np.arange(taken) * count // taken


def batched(items: Any, size: int) -> list[Any]:
    """Returns a list or an array in slices of `size`, of which the last may be shorter."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def absolute(path: str | os.PathLike[str]) -> str:
    """Returns an absolute path, so that a checkpoint works from any folder, or "" for none."""
    if not isinstance(path, str | os.PathLike | None):
        raise UserError(f"The data must be the path of a file, not a {type(path).__name__}.")
    return str(checks.path(path).absolute()) if path else ""


def errors(batch: Batch, outputs: np.ndarray, scale: ArrayLike = 1.0) -> dict[str, float]:
    """Returns the summed squared and absolute errors of real outputs."""
    counted = batch.mask != 0
    error = (outputs[counted] - batch.targets[counted]).astype(np.float64) * np.asarray(scale)
    return {"squared": float((error**2).sum()), "absolute": float(np.abs(error).sum())}
