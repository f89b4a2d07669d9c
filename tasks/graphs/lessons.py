"""The curricula of the graph tasks."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

from dnc.tasks import _base

# A lesson is left out if it exceeds the task in one of these.
_SIZES = "max_nodes", "max_degree"
# A lesson's setting (the key) is capped at the task's (the value).
_CAPS = dict(min_length="max_length", max_length="max_length", planning_steps="planning_steps")

# The settings in which a lesson differs from the task.
Lesson = dict[str, Any]
Task = TypeVar("Task", bound=_base.BaseTask)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ranges:
    """The sizes of a graph task's graphs and queries, which each lesson sets.

    Attributes:
        min_nodes: Fewest nodes in a random graph.
        max_nodes: Most nodes in a random graph.
        min_degree: Fewest edges that leave a node of a random graph.
        max_degree: Most edges that leave a node of a random graph.
        min_length: Fewest edges in a walk, a path or a relation.
        max_length: Most edges in a walk, a path or a relation.
    """

    min_nodes: int = 10
    max_nodes: int = 24
    min_degree: int = 2
    max_degree: int = 6
    min_length: int = 1
    max_length: int = 8


def lesson(*ranges: int, **settings: float) -> Lesson:
    """Returns a lesson, from the least and the most nodes, then degree, then length."""
    names = (field.name for field in dataclasses.fields(Ranges))
    return dict(zip(names, ranges, strict=True), **settings)


def leading_to(task: Task, lessons: Sequence[Lesson]) -> list[Task]:
    """Returns the lessons that are no harder than a task, and then the task.

    A lesson that repeats another once it has been capped is left out.
    """
    easier: list[Task] = []
    for settings in lessons:
        if any(settings[name] > getattr(task, name) for name in _SIZES):
            continue
        capped = settings | {
            name: min(settings[name], getattr(task, limit))
            for name, limit in _CAPS.items()
            if name in settings
        }
        stage = dataclasses.replace(task, graph=None, **capped)  # type: ignore[type-var]
        if capped == settings or stage not in easier:
            easier.append(stage)
    return easier if easier[-1:] == [task] else [*easier, task]
