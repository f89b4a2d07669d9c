"""Reading a graph from a table of source, edge and target."""

import csv
import dataclasses
import difflib
import io
import re
import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dnc._checks import UserError
from dnc.tasks import _text_files

# The columns, and the words that a header may have for each.
_COLUMNS = {
    "source": {"source", "src", "from", "start", "origin", "subject"},
    "edge": {"edge", "label", "type", "line", "link", "relation", "relationship", "predicate"},
    "target": {"target", "dst", "to", "end", "destination", "object"},
}
_ADVICE = "Name the columns source, edge and target."
_MOST_NAMED = 5

# A row's line in the file, and its cells.
_Row = tuple[int, list[str]]


@dataclasses.dataclass(frozen=True)
class GraphFile:
    """A graph in a user's names.

    Attributes:
        edges: Shape [edges, 3]: numbers in `nodes`, `edge_names` and `nodes` again.
    """

    name: str
    nodes: list[str]
    edge_names: list[str]
    edges: np.ndarray

    def node(self, name: str) -> int:
        """Returns the number of a node that a user named."""
        return self._find(name, "node", self.nodes)

    def edge_name(self, name: str) -> int:
        """Returns the number of an edge's name."""
        return self._find(name, "edge", self.edge_names)

    def _find(self, given: str, noun: str, names: list[str]) -> int:
        name = _clean(str(given))
        alike = [each for each in names if each.casefold() == name.casefold()]
        if name in alike or len(alike) == 1:
            return names.index(name if name in alike else alike[0])
        near = alike or difflib.get_close_matches(name, names, _MOST_NAMED, cutoff=0)
        raise UserError(f"{self.name} has no {noun} {name!r}; the nearest are: {', '.join(near)}.")

    def follow(self, start: int, edge_names: Sequence[int]) -> np.ndarray:
        """Returns the edges of the walk that takes these from a node, or says where it is stuck."""
        walk, node = [], start
        for edge_name in edge_names:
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


def _clean(name: str) -> str:
    """Returns a name without the differences that a reader cannot see."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def _rows(path: Path) -> list[_Row]:
    """Returns the rows that have any text, split at the separator that gives most of them three."""
    text = _text_files.read(path)

    def split(separator: str, strict: bool = False) -> list[_Row]:
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        try:
            rows = [(reader.line_num, list(map(_clean, cells))) for cells in reader]
        except csv.Error as error:
            raise UserError(f"{path}, line {reader.line_num}: {error}; check its quotes.") from None
        return [(line, cells) for line, cells in rows if any(cells)]

    best = max(",;\t|", key=lambda each: sum(_is_wide(cells) for _, cells in split(each)))
    return split(best, strict=True)


def _is_wide(cells: list[str]) -> bool:
    return sum(map(bool, cells)) >= len(_COLUMNS)


def _header(rows: list[_Row]) -> int:
    """Returns the number of the header's row. Those above it are a title."""
    wide = [number for number, (_, cells) in enumerate(rows) if _is_wide(cells)]
    for number in wide:
        if all(names & set(map(str.lower, rows[number][1])) for names in _COLUMNS.values()):
            return number
    return wide[0] if wide else len(rows)


def _words(cell: str) -> set[str]:
    """Returns the words of "from_stop", "FromStop" or "FROM STOP", in lower case."""
    return {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", cell)}


def _columns(path: Path, header: _Row, body: list[_Row]) -> list[int]:
    """Returns the places of the source, the edge and the target: by name, or else in that order."""
    line, cells = header
    lowered = [cell.lower() for cell in cells]
    if all(lowered.count(column) == 1 for column in _COLUMNS):
        return list(map(lowered.index, _COLUMNS))
    filled = [place for place, cell in enumerate(cells) if cell]
    below = [{row[place] for _, row in body if place < len(row)} for place in filled]
    if any(cells[place] in names for place in filled for names in below):
        raise UserError(f"{path}, line {line}: this is an edge, not a header. {_ADVICE}")
    named = [[i for i in filled if _words(cells[i]) & names] for names in _COLUMNS.values()]
    places = [found[0] for found in named if len(found) == 1]
    if len(set(places)) == len(_COLUMNS):
        return places
    if len(filled) == len(_COLUMNS):
        sources, edges, targets = below
        contradicted = any(found and i not in found for i, found in zip(filled, named, strict=True))
        # Nodes are what recurs in two columns.
        if not contradicted and len(edges & (sources | targets)) <= len(sources & targets):
            return filled
    raise UserError(f"{path}, line {line}: the header leaves the columns' order open. {_ADVICE}")


def _warn_of_lookalikes(path: Path, names: list[str]) -> None:
    """Names that differ only in case or a full stop may be a slip, or may be meant."""
    first: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if first.setdefault(plain, name) != name:
            warnings.warn(
                f"{path} has {first[plain]!r} and {name!r}, which count as two.", stacklevel=2
            )


def read(path: Path) -> GraphFile:
    """Returns the graph in a CSV file. A repeated row counts once."""
    rows = _rows(path)
    first = _header(rows)
    if not (body := [row for row in rows[first + 1 :] if row[1] != rows[first][1]]):
        raise UserError(
            f"{path} needs a header, and rows with three columns: source, edge and target."
        )
    places = _columns(path, rows[first], body)
    width = max(place for place, cell in enumerate(rows[first][1]) if cell) + 1
    found: dict[tuple[str, str], tuple[str, int]] = {}
    for line, cells in body:
        source, edge, target = ((cells[place : place + 1] or [""])[0] for place in places)
        if not (source and edge and target):
            raise UserError(
                f"{path}, line {line}: expected a source, an edge and a target, but found "
                f"{list(filter(None, cells))}."
            )
        if any(cells[width:]):
            raise UserError(
                f"{path}, line {line} has more cells than the header has names. Name every "
                "column, and put quotes around a name that holds the separator."
            )
        earlier, where = found.setdefault((source, edge), (target, line))
        if earlier != target:
            raise UserError(
                f"{path}, lines {where} and {line}: {source} has two edges {edge}, to {earlier} "
                f"and to {target}. Give each its own name, such as one for each direction."
            )
    triples = sorted((source, edge, target) for (source, edge), (target, _) in found.items())
    nodes = sorted({name for source, _, target in triples for name in (source, target)})
    edge_names = sorted({edge for _, edge, _ in triples})
    for names in nodes, edge_names:
        _warn_of_lookalikes(path, names)
    node, kind = ({name: i for i, name in enumerate(names)} for names in (nodes, edge_names))
    edges = np.array([(node[source], kind[edge], node[target]) for source, edge, target in triples])
    return GraphFile(path.name, nodes, edge_names, edges)
