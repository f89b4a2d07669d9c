"""The curricula of the graph tasks, and the presets that go with them."""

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

_SHARED: dict[str, Any] = dict(
    hidden_size=192,
    optimizer="soap",
    base_learning_rate=3e-3,
    warmup_iterations=100,
    weight_decay=0.01,
    max_grad_norm=3,
    most_workers=1,
    batch_tokens=3072,
    curriculum=True,
    curriculum_accuracy=0.8,
    curriculum_review=0.1,
    early_stop=False,
    memory_size=128,
    word_size=48,
    num_read_heads=2,
)
_LONG_RUN: dict[str, Any] = dict(num_training_iterations=25_000, decay_iterations=25_000)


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


def presets(
    last: Lesson, for_all: dict[str, Any], for_dnc: dict[str, Any], for_paper: dict[str, Any]
) -> _base.Presets:
    """Returns a graph task's presets.

    Args:
        last: The paper's last lesson.
        for_all: Settings for every model.
        for_dnc: Settings for the DNC.
        for_paper: Settings that go with the paper's lessons.
    """
    return {
        "default": {
            "all": _SHARED | _LONG_RUN | for_all,
            "dnc": dict(masked_lookup=True, layer_norm=True, grow_memory=True) | for_dnc,
            "ntm": dict(grow_memory=True),
        },
        "paper": {"all": last | dict(lessons="paper") | _LONG_RUN | for_paper},
    }
