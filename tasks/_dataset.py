"""What the tasks made of a user's data share."""

import copy
from typing import Any, Self

import numpy as np

from dnc.tasks import _base


class DataSet(_base.BaseTask):
    """A task of fixed data. Its checkpoint records what was trained on, and what was held out."""

    def for_training(self) -> Self:
        """Returns the task with a record of its present data, and of how that is split."""
        raise NotImplementedError

    def as_given(self, batch: Any, row: int, values: np.ndarray) -> np.ndarray:
        """Returns one sequence's labels as names, or its real values in the data's own units."""
        raise NotImplementedError

    def _with(self, **members: Any) -> Self:
        """Returns a changed copy, which shares the data that has been read."""
        changed = copy.copy(self)
        vars(changed).update(members)
        return changed
