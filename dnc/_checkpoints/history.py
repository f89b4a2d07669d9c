"""What a run's parameters were trained on, for when they are used with a newly built task.

Parameters are a plain pytree, with no place for a record. So it is kept here, for as long as the
arrays that `train` or `load` returned are alive.
"""

import weakref
from typing import Any

import jax

from dnc._models.base import Params
from dnc.tasks.data.dataset import DataSet
from dnc.tasks.data.held_out import Record

# By an array's id: how its data was split, which tells the kind of task, and the record.
_RECORDS: dict[int, tuple[object, Record]] = {}


def remember(params: Params, task: object) -> None:
    """Ties a task's record to each array of its model."""
    for leaf in jax.tree.leaves(params) if isinstance(task, DataSet) else ():
        _RECORDS[id(leaf)] = type(task).for_training, task.trained_on  # type: ignore[attr-defined]
        weakref.finalize(leaf, _RECORDS.pop, id(leaf), None)


def informed(task: Any, params: Params) -> Any:
    """Returns a task whose record also has what these parameters have met of its kind of data."""
    if not isinstance(task, DataSet):
        return task
    known = filter(None, (_RECORDS.get(id(leaf)) for leaf in jax.tree.leaves(params)))
    record = task.trained_on
    for earlier in {each for kind, each in known if kind is type(task).for_training}:
        record = earlier | record
    return task if record == task.trained_on else task.with_record(record)
