"""Keeping track of what a model was trained on, so that it is never scored as held out.

A data set has the record in `trained_on`, and a checkpoint stores it. But `dnc.evaluate` and
`dnc.train` take a task and parameters separately, and a user may pair them in two ways that would
lose it. Each is covered here, and this module has the package's only hidden state about data:

- Trained parameters with a newly built task. Parameters are a plain pytree with no room for a
  record, so `remember` keeps it beside the arrays, and `informed` adds it to the task.
- The task that was passed to `dnc.train`, with parameters derived from the result, such as an
  average. `update` changes that task in place when training starts.

Each function passes over a task that is no `DataSet`.
"""

import functools
import operator
import weakref
from collections.abc import Iterable
from typing import Any

import jax

from dnc._util import checks
from dnc.tasks.data.dataset import DataSet, Stored
from dnc.tasks.data.held_out import SplitRecord

# By the id of each live array that `train` or `load` returned: the method that split its data,
# which tells the kind of data, and the record.
_RECORDS: dict[int, tuple[object, SplitRecord]] = {}


def remember(params: Any, task: object) -> None:
    """Keeps a task's record for as long as any array of these parameters is alive."""
    if isinstance(task, DataSet):
        for leaf in jax.tree.leaves(params):
            _RECORDS[id(leaf)] = type(task).for_training, task.trained_on
            weakref.finalize(leaf, _RECORDS.pop, id(leaf), None)


def informed(task: Any, params: Any) -> Any:
    """Returns the task, with all data of its kind that these parameters have seen in its record."""
    if not isinstance(task, DataSet):
        return task
    known = {_RECORDS[id(leaf)] for leaf in jax.tree.leaves(params) if id(leaf) in _RECORDS}
    earlier = (record for kind, record in known if kind is type(task).for_training)
    record = functools.reduce(operator.or_, [*earlier, task.trained_on])
    return task if record == task.trained_on else task.with_record(record)


def update(given: object, trained: Any) -> None:
    """Changes the task that a user passed in place, so that it has the split that is trained on."""
    if isinstance(given, DataSet):
        given.adopt_split(trained)


def split_for_training(task: Any, resumed: Iterable[Stored], is_new: bool) -> Any:
    """Returns the task, split so that nothing that its model was trained on is held out.

    Args:
        task: The task.
        resumed: Its settings in each checkpoint that is resumed. Only a data set iterates them.
        is_new: Whether the parameters are new, so that the task's own record does not apply.
    """
    if not isinstance(task, DataSet):
        return task
    records, earlier = [], SplitRecord() if is_new else task.trained_on
    for stored in resumed:
        if stored.keys() <= {"trained_on"}:  # all that is stored of a user's subclass
            records.append(SplitRecord.of(stored.get("trained_on")))
        else:
            task = task.resuming(stored)
            records.append(task.trained_on)
    task = task.for_training(functools.reduce(operator.or_, records, earlier))
    if any(each != task.trained_on for each in records if each.trained and not each.format_1):
        checks.warn(
            "The data or its split has changed since this run was last trained. What it was "
            "trained on is still not held out, but later scores may be of other data than earlier."
        )
    return task


def as_split_by(task: Any, stored: Stored) -> Any:
    """Returns the task with the split and the scales of a run that has these stored settings."""
    if not isinstance(task, DataSet) or stored.keys() <= {"trained_on"}:
        return task
    resumed = task.resuming(stored)
    return resumed.for_training(resumed.trained_on)
