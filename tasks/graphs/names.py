"""A graph whose nodes and edges have the names in a user's file."""

import dataclasses
import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from dnc._util.checks import SettingError, UserError, literal
from dnc.tasks.graphs.arrays import NOTHING
from dnc.tasks.graphs.episodes import LABELS

_MAX_SUGGESTIONS = 5
_MAX_COMPARED = 200  # characters of a name: normalising and matching take quadratic time
_INVISIBLE = re.compile(r"[\0\xad\u200b-\u200f\u2060]|\.0*$")  # as in "Market." and "12.0"

Edge = tuple[int, str, str, str]  # its line in a file, its source, its name and its target


def clean(name: str) -> str:
    """Returns a name without the differences that a reader cannot see."""
    name = " ".join(name.split())
    return unicodedata.normalize("NFC", name[:_MAX_COMPARED]) + name[_MAX_COMPARED:]


@dataclasses.dataclass(frozen=True, eq=False)
class NamedGraph:
    """A file's graph.

    Attributes:
        edges: Shape [edges, 3]: numbers in `nodes`, `edge_names` and `nodes` again.
    """

    name: str
    nodes: list[str]
    edge_names: list[str]
    edges: np.ndarray

    def find(self, given: str, noun: Literal["node", "edge"] = "node") -> int:
        """Returns the number of a node, or of an edge's name, that a user typed."""
        names = self.nodes if noun == "node" else self.edge_names
        name = clean(str(given))
        alike = [each for each in names if each.casefold() == name.casefold()]
        if name in alike or len(alike) == 1:
            return names.index(name if name in alike else alike[0])
        starts = [each[:_MAX_COMPARED] for each in names]
        near = alike or difflib.get_close_matches(name[:_MAX_COMPARED], starts, _MAX_SUGGESTIONS, 0)
        raise UserError(f"{self.name} has no {noun} {name!r}; the nearest are: {', '.join(near)}.")

    def follow(self, start: str, edge_names: Sequence[str]) -> np.ndarray:
        """Returns the edges of the walk that takes these from a node, or says where it is stuck."""
        walk, node = [], self.find(start)
        for edge_name in [self.find(name, "edge") for name in edge_names]:
            leaving = self.edges[self.edges[:, 0] == node]
            if edge_name not in leaving[:, 1]:
                others = ", ".join(self.edge_names[i] for i in leaving[:, 1]) or "none"
                raise UserError(
                    f"In {self.name}, the walk comes to {self.nodes[node]}, which has no edge "
                    f"{self.edge_names[edge_name]}. Its edges are: {others}."
                )
            walk.append(leaving[leaving[:, 1] == edge_name][0])
            node = walk[-1][2]
        return np.array(walk)

    def refuse_lookalikes(self) -> None:
        """Refuses names that differ only in case or in a barely visible mark, as typos do."""
        for names in self.nodes, self.edge_names:
            first: dict[str, str] = {}
            for name in names:
                plain = unicodedata.normalize("NFKC", name[:_MAX_COMPARED]) + name[_MAX_COMPARED:]
                plain = _INVISIBLE.sub("", plain).casefold().replace("\u2019", "'")
                if first.setdefault(plain, name) != name:
                    found = literal(f"{self.name} has {first[plain]!r} and {name!r}")
                    advice = "Spell them the same or, to count them as two, set @graph_as_is"
                    raise SettingError(f"{found}, which look alike. {advice}.")


def numbered(file: str, edges: Iterable[Edge]) -> NamedGraph:
    """Returns the graph of some edges, sorted by name. A repeated edge counts once."""
    nodes: dict[str, int] = {}
    names: dict[str, int] = {}
    targets, lines = np.full((2, LABELS, LABELS), NOTHING, np.int32)  # by source and name
    for line, source, name, target in edges:
        place = nodes.setdefault(source, len(nodes)), names.setdefault(name, len(names))
        end = nodes.setdefault(target, len(nodes))
        if max(len(nodes), len(names)) > LABELS:
            raise UserError(
                f"{file} has at least {LABELS + 1:,} "
                f"{'nodes' if len(nodes) > LABELS else 'names of edges'}, but there are labels "
                f"for {LABELS:,}; use a part of the graph."
            )
        if targets[place] not in (NOTHING, end):
            raise SettingError(
                literal(f"{file}, lines {lines[place]} and {line}: {source} has two edges {name}, ")
                + literal(f"to {list(nodes)[targets[place]]} and to {target}. Give each its own ")
                + "name or, to name edges after their targets, set @graph_columns to the two ends."
            )
        targets[place], lines[place] = end, line
    by_node, by_name = ([each[key] for key in sorted(each)] for each in (nodes, names))
    ends = targets[np.ix_(by_node, by_name)]
    triples = np.column_stack(
        [np.argwhere(ends != NOTHING), np.argsort(by_node)[ends[ends != NOTHING]]]
    )
    return NamedGraph(file, sorted(nodes), sorted(names), triples)
