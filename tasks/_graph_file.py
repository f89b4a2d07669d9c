"""Reading a graph from an edge list."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from dnc._checks import SettingError, literal
from dnc.tasks import _text_files
from dnc.tasks._graph_names import Edge, clean

if TYPE_CHECKING:
    from dnc.tasks._graphs import GraphTask

# The words that a header may have for each column.
_SOURCE = {"source", "src", "from", "start", "origin", "subject"}
_EDGE = {"edge", "label", "type", "line", "link", "relation", "relationship", "predicate"}
_TARGET = {"target", "dst", "to", "end", "destination", "object"}
_AMOUNT = {"weight", "cost", "distance", "length", "minutes", "time", "date"}
_MARKS = set("0123abcuv")  # which tell twins apart, as in stop1 and stop2
_VALUE = re.compile(r"[-+.,:/\d ]*(\de[-+]?\d+)?|true|false|yes|no|nan", re.IGNORECASE)
# The cells that make an edge go both ways, by their column's name. In any other: "undirected".
_NO, _YES = {"false", "no", "0"}, {"true", "yes", "1"}
_TWO_WAY = {"directed": _NO, "oneway": _NO, "undirected": _YES, "bidirectional": _YES}
_SAMPLE_ROWS, _SAMPLE_COLUMNS = 10_000, 100  # in which the header and the columns are found
_SET_COLUMNS = (
    "Set @graph_columns to the source, the edge and the target, or to the two ends alone: by name "
    "or, with no header, by number, as in 1,2,3. If the cells are split wrongly, set @separator."
)
_AS_IS = "If that is meant, set @graph_as_is."

_Row = tuple[int, list[str]]  # its line in the file, and its cells


def _refusal(path: Path, fault: str, advice: str = _SET_COLUMNS) -> SettingError:
    return SettingError(literal(f"{path}, {fault}. ") + advice)


def _width(cells: list[str]) -> int:
    return min(sum(map(bool, cells)), 3)


def _rows(path: Path, task: "GraphTask") -> Iterator[_Row]:
    """Yields the rows that have any text. By default, the separator is the one that splits best."""
    text = _text_files.read(path, encoding=task.encoding)

    def fit(candidate: str) -> int:
        lines = io.StringIO(text[: 2**16], newline="")
        return sum(map(_width, csv.reader(lines, delimiter=candidate, skipinitialspace=True)))

    separator = task.separator or max(",;\t|", key=fit)
    lines, line = io.StringIO(text, newline=""), 1
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            spans_lines = reader.line_num > line and not task.graph_as_is
            if spans_lines and "".join(cells).count(separator) >= sum(map(bool, cells)) - 1:
                raise _refusal(path, f"lines {line} to {reader.line_num}: quotes join rows", _AS_IS)
            if any(cells := list(map(clean, cells))):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        advice = f"Check the quotes from line {line} on."
        raise _refusal(path, f"line {reader.line_num}: {error}", advice) from None


def _header(rows: list[_Row], given: list[str]) -> int:
    """Returns the number of the header's row. Those above it are a title."""
    wanted = [{name} for name in given] or [_SOURCE, _EDGE, _TARGET]
    for number, (_, cells) in enumerate(rows):
        if all(words.intersection(map(str.lower, cells)) for words in wanted):
            return number
    widths = [_width(cells) for _, cells in rows]
    return widths.index(max(3, 2, 1, key=widths.count))


def _words(cell: str) -> set[str]:
    """Returns the words of "from_stop", "FromStop" or "STOP 1", in lower case."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", cell)}


def _ends(words: dict[int, set[str]]) -> list[int]:
    """Returns the columns that are named as a source and a target, or as twins."""
    exact = [[i for i in words if words[i] == {word}] for word in ("source", "target")]
    usual = [[i for i in words if words[i] & known] for known in (_SOURCE, _TARGET)]
    marked = sorted((i for i in words if words[i] & _MARKS), key=lambda i: min(words[i] & _MARKS))
    twins = [[i] for i in marked if sum(words[i] ^ words[j] <= _MARKS for j in marked) == 2]
    marks = "".join(min(words[i] & _MARKS) for (i,) in twins)
    for found in exact, usual, twins if marks in ("01", "12", "ab", "uv") else []:
        if list(map(len, found)) == [1, 1] and found[0] != found[1]:
            return found[0] + found[1]
    return []


def _are_in_order(words: dict[int, set[str]], below: dict[int, set[str]]) -> bool:
    """Tells whether nothing speaks against these columns as source, any edge's name, and target."""
    source, *edge, target = words
    for place, known in {source: _SOURCE, **dict.fromkeys(edge, _EDGE), target: _TARGET}.items():
        if not words[place] & known and any(other & known for other in words.values()):
            return False
    nodes = below[source] & below[target]  # nodes are what recurs in two columns
    rivals = [below[place] & (below[source] | below[target]) for place in edge]
    return len(rivals[0]) <= len(nodes) if rivals else bool(nodes)


def _columns(path: Path, header: _Row, body: list[_Row], task: "GraphTask") -> list[int]:
    """Returns the places of the source, of any edge's name, and of the target."""
    line, cells = header
    filled = [i for i, cell in enumerate(cells[:_SAMPLE_COLUMNS]) if cell]
    below = {i: {row[i] for _, row in body if i < len(row)} - {""} for i in filled}
    recurs = any(cells[i] in names for i in filled for names in below.values())
    if recurs and not {"source", "target"} <= set(map(str.lower, cells)):
        raise _refusal(path, f"line {line}: this is an edge, not a header")
    directions = set() if task.undirected is False else {"directed", "undirected"}
    filled = [i for i in filled if not set(map(str.lower, below[i])) <= directions]
    values = {i for i in filled if 2 * len([*filter(_VALUE.fullmatch, below[i])]) > len(below[i])}
    # The middle one of three columns names the edges, even in numbers.
    idle = values - set(filled[1:2]) if len(filled) == 3 else values
    words = {i: _words(cells[i]) for i in filled if not (i in idle and _words(cells[i]) & _AMOUNT)}
    if ends := _ends(words):
        others = [i for i in words if i not in ends]
        edges = [i for i in others if words[i] & _EDGE] or [i for i in others if i not in idle]
        if len(edges) > 1:
            raise _refusal(path, f"line {line}: any of {[cells[i] for i in edges]} may name edges")
        return [ends[0], *edges, ends[1]]
    if len(words) in (2, 3) and _are_in_order(words, below):
        source, *_, target = words
        ends_differ = (source in values) != (target in values) and not below[source] & below[target]
        is_title = all(_words(" ".join(body[0][1])) & known for known in (_SOURCE, _TARGET))
        if task.graph_as_is or not (ends_differ or is_title):
            return list(words)
    raise _refusal(path, f"line {line}: the header leaves the columns' order open")


def _layout(path: Path, rows: list[_Row], task: "GraphTask") -> tuple[int, list[str], list[int]]:
    """Returns the number of the first edge's row, the header, and the places of the columns."""
    listed = next(csv.reader([task.graph_columns or ""], skipinitialspace=True))
    given = [clean(name).lower() for name in listed]
    uncommented = [i for i, (_, cells) in enumerate(rows) if cells[0].split()[:1] != ["#"]]
    if given and uncommented and all(re.fullmatch(r"[1-9]\d?", name) for name in given):
        return uncommented[0], [], [int(name) - 1 for name in given]
    first = _header(rows, given) + 1 if rows else 0
    if not (body := [row for row in rows[first:] if row[1] != rows[first - 1][1]]):
        raise _refusal(path, "line 1: expected a header, and rows with three columns or two")
    line, header = rows[first - 1]
    names, wanted = list(map(str.lower, header)), given or ["source", "edge", "target"]
    if all(names.count(name) == 1 for name in wanted):
        return first, header, list(map(names.index, wanted))
    if given:
        raise _refusal(path, f"line {line}: expected each of {given} once, but found {header}")
    return first, header, _columns(path, rows[first - 1], body, task)


def edges(path: Path, task: "GraphTask") -> Iterator[Edge]:
    """Yields the edges in a file, as a graph task's settings say to read it."""
    rows = _rows(path, task)
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    first, header, places = _layout(path, sample, task)
    width = max((place + 1 for place, cell in enumerate(header) if cell), default=None)
    two_way = [
        set() if place in places else _TWO_WAY.get(name.lower(), {"undirected"})
        for place, name in enumerate(header)
    ]
    for line, cells in itertools.chain(sample[first:], rows):
        if cells == header:  # files were joined
            continue
        names = [cells[place] if place < len(cells) else "" for place in places]
        if not all(names):
            raise _refusal(path, f"line {line}: expected a source, an edge and a target: {names}")
        if any(cells[(width := width or len(cells)) :]) and not task.graph_as_is:
            advice = f"Put quotes around a name that holds the separator. {_AS_IS}"
            raise _refusal(path, f"line {line} has more cells than the header has names", advice)
        source, *edge, target = names
        yield Edge(line, source, "".join(edge) or f"to {target}", target)
        is_marked = any(cell.lower() in marks for cell, marks in zip(cells, two_way, strict=False))
        if is_marked if task.undirected is None else task.undirected:
            yield Edge(line, target, "".join(edge) or f"to {source}", source)
