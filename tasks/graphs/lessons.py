"""The curricula of the graph tasks."""

import dataclasses
from typing import Any, ClassVar, Self

# A lesson is left out if it exceeds the task in one of these.
_SIZES = "max_nodes", "max_degree"
# A lesson's setting (the key) is capped at the task's (the value).
_CAPS = dict(min_length="max_length", max_length="max_length", planning_steps="planning_steps")

# The settings in which a lesson differs from the task.
Lesson = dict[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lessons:
    """The sizes of a graph task's graphs and queries, and the lessons that lead up to them.

    Attributes:
        min_nodes: Fewest nodes in a random graph.
        max_nodes: Most nodes in a random graph.
        min_degree: Fewest edges that leave a node of a random graph. With 0, it has dead ends.
        max_degree: Most edges that leave a node of a random graph.
        min_length: Fewest edges in a walk, a path or a relation.
        max_length: Most edges in a walk, a path or a relation.
        lessons: The curriculum: quick, or paper.
    """

    min_nodes: int = 10
    max_nodes: int = 24
    min_degree: int = 2
    max_degree: int = 6
    min_length: int = 1
    max_length: int = 8
    lessons: str = "quick"

    curricula: ClassVar[dict[str, list[Lesson]]]  # the choices for `lessons`

    def curriculum(self) -> list[Self]:
        """Returns the lessons that are no harder than this task, and then this task."""
        easier: list[Self] = []
        for settings in self.curricula[self.lessons]:
            if any(settings[name] > getattr(self, name) for name in _SIZES):
                continue
            capped = settings | {
                name: min(settings[name], getattr(self, limit))
                for name, limit in _CAPS.items()
                if name in settings
            }
            stage = dataclasses.replace(self, graph=None, **capped)  # type: ignore[call-arg]
            if capped == settings or stage not in easier:  # capping may make two lessons equal
                easier.append(stage)
        return easier if easier[-1:] == [self] else [*easier, self]


def lesson(*ranges: int, **settings: float) -> Lesson:
    """Returns a lesson, from the least and the most nodes, then degree, then length."""
    names = (field.name for field in dataclasses.fields(Lessons))
    return dict(zip(names, ranges, strict=False), **settings)
