"""The curricula of the graph tasks."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

from dnc.tasks import _base

_RANGES = "min_nodes", "max_nodes", "min_degree", "max_degree", "min_length", "max_length"
# A lesson with more of one of these than the task has is left out.
_SIZES = "max_nodes", "max_degree"
# Each of these settings of a lesson is cut to that setting of the task.
_CUT_TO = dict(min_length="max_length", max_length="max_length", planning_steps="planning_steps")

# The settings in which a lesson differs from the task.
Lesson = dict[str, Any]
Task = TypeVar("Task", bound=_base.BaseTask)


def lesson(*ranges: int, **settings: float) -> Lesson:
    """Returns a lesson, from the least and the most nodes, then degree, then length."""
    return dict(zip(_RANGES, ranges, strict=True), **settings)


def leading_to(task: Task, lessons: Sequence[Lesson]) -> list[Task]:
    """Returns the lessons that are no harder than a task, and then the task.

    A lesson that repeats another once it has been cut is left out.
    """
    easier: list[Task] = []
    for settings in lessons:
        if any(settings[name] > getattr(task, name) for name in _SIZES):
            continue
        cut = settings | {
            name: min(settings[name], getattr(task, limit))
            for name, limit in _CUT_TO.items()
            if name in settings
        }
        stage = dataclasses.replace(task, graph=None, **cut)  # type: ignore[type-var]
        if cut == settings or stage not in easier:
            easier.append(stage)
    return easier if easier[-1:] == [task] else [*easier, task]
