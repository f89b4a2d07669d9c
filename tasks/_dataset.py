"""What the tasks made of a user's data share."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from dnc import _checks
from dnc.tasks import _base

# A task's settings, as the checkpoint of a run that is resumed has them.
Stored = Mapping[str, Any] | None


class DataSet(_base.BaseTask):
    """A task of fixed data. Its checkpoint records what was trained on, and what was held out."""

    def for_training(self, resumed: Stored = None) -> Self:
        """Returns the task with a record of its present data, and of how that is split."""
        raise NotImplementedError

    def as_given(self, batch: Any, row: int, values: np.ndarray) -> np.ndarray:
        """Returns one sequence's labels as names, or its real values in the data's own units."""
        raise NotImplementedError

    def _with(self, **members: Any) -> Self:
        """Returns a changed copy, which shares the data that has been read."""
        changed = copy.copy(self)
        for name, value in members.items():
            object.__setattr__(changed, name, value)
        return changed


def require_same(name: str, now: object, stored: object) -> None:
    """Refuses to resume a run whose channels would mean something else."""
    if now != stored:
        raise _checks.SettingError(
            f"This data gives another {name} than the run to resume has; give the task "
            f"{name}=dnc.load(...).task.{name}, or use a new @checkpoint_dir."
        )


def warn_of_resuming() -> None:
    """Says that a run goes on with other data than it had."""
    _checks.warn(
        "The data or its split has changed since this run was last trained. It goes on with them "
        "as they are now, so its later scores do not compare with its earlier ones."
    )


def warn_of_kept_shares(validation_share: float, test_share: float) -> None:
    """Says that scoring goes by a run's own shares, and not by those that were asked for."""
    _checks.warn(
        f"The run keeps its split, of @validation_share={validation_share} and "
        f"@test_share={test_share}, as another would score what it was trained on."
    )
