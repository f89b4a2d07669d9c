"""What the tasks made of a user's data share."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from dnc._util import checks
from dnc._util.checks import SettingError
from dnc.tasks import _base
from dnc.tasks.data.held_out import PARTS, TRAIN, Record

# A task's settings, as the checkpoint of a run that is resumed has them.
Stored = Mapping[str, Any]


class DataSet(_base.BaseTask):
    """A task of fixed data, with a `Record` of what its model has met."""

    split_as_is: bool
    trained_on: Any
    _kept: tuple[str, ...] = ()  # the members that hold its data, once that is read

    def for_training(self, earlier: Record) -> Self:
        """Returns the task split for a model that has met so much, and with that split recorded."""
        raise NotImplementedError

    def resuming(self, stored: Stored) -> Self:
        """Returns the task with the channels and the record of a stored run, or refuses it."""
        raise NotImplementedError

    def with_record(self, record: Record) -> Self:
        """Returns the task with another record. It shares the data, and no cached result."""
        task: Any = dataclasses.replace(self, trained_on=record)  # type: ignore[type-var]
        return task._with(**{name: vars(self)[name] for name in self._kept if name in vars(self)})

    def follow(self, trained: Self) -> None:
        """Becomes the task that was made of it for training, so as not to score that data."""
        if (record := self.trained_on | trained.trained_on) != self.trained_on:
            members = vars(trained if record == trained.trained_on else trained.with_record(record))
            vars(self).clear()
            vars(self).update(members)

    def as_given(self, batch: Any, row: int, values: np.ndarray) -> np.ndarray:
        """Returns one sequence's labels as names, or its real values in the data's own units."""
        raise NotImplementedError

    def _with(self, **members: Any) -> Self:
        """Returns a changed copy, which shares the data that has been read."""
        changed = copy.copy(self)
        for name, value in members.items():
            object.__setattr__(changed, name, value)
        return changed

    def _resuming_with_same(self, name: str, now: object, kept: object, stored: Stored) -> Self:
        """Does `resuming` for a task whose channels get their meaning from one field."""
        if now != kept:
            raise SettingError(
                f"This data gives another {name} than the run to resume has; give the task "
                f"{name}=dnc.load(...).task.{name}, or use a new @checkpoint_dir."
            )
        return self._with(**{name: kept}, trained_on=Record.of(stored["trained_on"]))

    def _not_met(self, split: str, asked: np.ndarray, met: np.ndarray, noun: str) -> np.ndarray:
        """Returns those of the examples asked for that the model has not met in an earlier part."""
        held = asked & (met >= PARTS[split])
        if asked.any() and not held.any():
            how = "trained" if (met[asked] == TRAIN).all() else "trained or validated"
            raise SettingError(
                f"No {noun} are held out for {split}: the model is {how} on all of them, on copies "
                "of them, or on others of their period. Give it new data or, if they are only "
                "copies or only of that period, set @split_as_is."
            )
        return held


def unknown_split(what: object) -> SettingError:
    """Returns the refusal for changed data that a checkpoint has too little record of."""
    return SettingError(
        f"{checks.literal(what)} differs from the run's data, and its checkpoint is too old to "
        "tell which of it was trained on. If none was, set @split_as_is. Or first resume the run "
        "on its own data, which completes the record."
    )


def note_left_out(asked: np.ndarray, held: np.ndarray, noun: str) -> None:
    """Says that a score is of less than the data that was given."""
    if count := np.count_nonzero(asked) - np.count_nonzero(held):
        checks.warn(f"The model has met {count:,} of the {noun} before; they are not scored.")
