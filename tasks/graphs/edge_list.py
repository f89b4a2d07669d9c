"""Reading a graph from an edge list."""

import collections
import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from dnc._util.checks import SettingError, literal
from dnc.tasks.data import text_files
from dnc.tasks.graphs.names import Edge, clean

if TYPE_CHECKING:
    from dnc.tasks.graphs.base import GraphTask

# The words that a header may have for each column.
_SOURCE = {"source", "src", "from", "start", "origin", "subject"}
_EDGE = {"edge", "label", "type", "line", "link", "relation", "relationship", "predicate"}
_TARGET = {"target", "dst", "dest", "to", "end", "destination", "object"}
_EITHER_END = {"head", "tail", "parent", "child"}  # whichever comes first is the source
_AMOUNT = {"weight", "cost", "distance", "length", "minutes", "time", "date", "lat", "lon"}
_MARKS = set("0123abcuv")  # which tell twins apart, as in stop1 and stop2
_VALUE = re.compile(r"[-+.,:/\d ]*(\de[-+]?\d+)?|true|false|yes|no|nan", re.IGNORECASE)
_CLOCK = re.compile(r"(^| )\d\d?:\d\d(:|$)")
# A column gives the edges' directions if its name does, or each of its cells.
_ONE_WAY, _TWO_WAY = {"directed", "forward"}, {"undirected", "mutual", "both"}
_DIRECTION = re.compile(
    r"(?i)(is.?)?((un)?directed|bidirectional|mutual|both|(one|two|both).?ways?|(for|back)ward)"
)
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
    """Counts up to three cells, and among them the nameless one of pandas' index."""
    return min(sum(map(bool, cells[1:])) + bool(cells), 3)


def _rows(path: Path, task: "GraphTask") -> Iterator[_Row]:
    """Yields the rows that have any text. By default, the separator is the one that splits best."""
    text = text_files.read(path, encoding=task.encoding)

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
    """Returns the number of the row that best names the two ends. Those above it are a title."""
    counts = collections.Counter(itertools.chain(*{tuple(cells) for _, cells in rows}))
    usual = max(3, 2, 1, key=[_width(cells) for _, cells in rows].count)

    def likeness(cells: list[str]) -> tuple[bool, ...]:
        names, words = set(map(str.lower, cells)), _words(" ".join(cells))
        is_new = all(counts[cell] == 1 for cell in cells if cell)  # as a node seldom is
        known = (is_new and all(w & end for end in (_SOURCE, _TARGET)) for w in (names, words))
        return names >= set(given or ("source", "target")), _width(cells) >= usual, *known

    return max(range(len(rows)), key=lambda number: likeness(rows[number][1]))


def _words(cell: str) -> set[str]:
    """Returns the words of "from_stop", "FromStop" or "STOP 1", in lower case."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", cell)}


def _ends(words: dict[int, set[str]]) -> list[int]:
    """Returns the columns that are named as a source and a target, or as twins."""
    exact = [[i for i in words if words[i] == {word}] for word in ("source", "target")]
    usual = [[i for i in words if words[i] & known] for known in (_SOURCE, _TARGET)]
    paired = [[i] for i in words if words[i] & _EITHER_END]
    marked = sorted((i for i in words if words[i] & _MARKS), key=lambda i: min(words[i] & _MARKS))
    twins = [[i] for i in marked if sum(words[i] ^ words[j] <= _MARKS for j in marked) == 2]
    marks = "".join(min(words[i] & _MARKS) for (i,) in twins)
    for found in exact, usual, paired, twins if marks in ("01", "12", "ab", "uv") else []:
        if list(map(len, found)) == [1, 1] and found[0] != found[1]:
            return found[0] + found[1]
    return []


def _are_in_order(words: dict[int, set[str]], below: list[set[str]]) -> bool:
    """Tells whether nothing speaks against three columns as the source, the edge and the target."""
    for place, known in zip(words, (_SOURCE, _EDGE, _TARGET | {"next"}), strict=True):
        if not words[place] & known and any(other & known for other in words.values()):
            return False
    sources, names, targets = (below[place] for place in words)
    return len(names & (sources | targets)) <= len(sources & targets)  # nodes are what recurs


def _columns(path: Path, header: _Row, below: list[set], ways: list, as_is: bool) -> list[int]:
    """Returns the places of the source, of any edge's name, and of the target."""
    line, cells = header
    filled = [i for i in range(len(below)) if cells[i]]
    recurs = any(cells[i] in names for i in filled for names in below)
    if recurs and not {"source", "target"} <= set(map(str.lower, cells)):
        raise _refusal(path, f"line {line}: this is an edge, not a header")
    values = {i for i in filled if 2 * len([*filter(_VALUE.fullmatch, below[i])]) > len(below[i])}
    # The middle one of three columns names the edges, whatever it holds.
    middle = filled[1:2] if len(filled) == 3 else []
    idle = [i for i in filled if _words(cells[i]) & _AMOUNT or all(map(_CLOCK.search, below[i]))]
    words = {i: _words(cells[i]) for i in filled if i not in idle + ways or i in middle}
    if ends := _ends(words):
        named = [i for i in words if i not in ends and (words[i] & _EDGE or i in middle)]
        if len(edges := named or [i for i in words if i not in (*ends, *values)]) > 1:
            raise _refusal(path, f"line {line}: any of {[cells[i] for i in edges]} may name edges")
        if named or not any(below[i] & below[end] for i in edges for end in ends):
            return [ends[0], *edges, ends[1]]
    elif len(words) == 3 and _are_in_order(words, below):
        source, _, target = words
        if as_is or (source in values) == (target in values) or below[source] & below[target]:
            return list(words)
    raise _refusal(path, f"line {line}: the header leaves the columns' order open")


def _layout(path: Path, rows: list[_Row], task: "GraphTask") -> tuple[int, list, list, list]:
    """Returns the first edge's row, the header, an edge's columns, and those of its direction."""
    listed = next(csv.reader([clean(str(task.graph_columns or ""))], skipinitialspace=True))
    given = [name.strip().lower() for name in listed]
    if given and (len(given) not in (2, 3) or len(set(given) - {""}) < len(given)):
        raise _refusal(path, f"expected three columns or two, but was given {given}")
    uncommented = [i for i, (_, cells) in enumerate(rows) if cells[0].split()[:1] != ["#"]]
    if given and uncommented and all(re.fullmatch(r"[1-9]\d?", name) for name in given):
        return uncommented[0], [], [int(name) - 1 for name in given], []
    first = _header(rows, given) + 1 if rows else 0
    if not (body := [cells for _, cells in rows[first:] if cells != rows[first - 1][1]]):
        raise _refusal(path, "line 1: expected a header, and rows with three columns or two")
    line, header = rows[first - 1]
    columns = range(min(len(header), _SAMPLE_COLUMNS))
    below = [{cells[i] for cells in body if i < len(cells)} - {""} for i in columns]
    says = _DIRECTION.fullmatch
    ways = [i for i in columns if below[i] and (says(header[i]) or all(map(says, below[i])))]
    if task.graph_as_is and task.undirected is False:  # then "Directed" is a name like any other
        ways = []
    names, wanted = list(map(str.lower, header)), given or ["source", "edge", "target"]
    if all(names.count(name) == 1 for name in wanted):
        return first, header, list(map(names.index, wanted)), ways
    if given:
        raise _refusal(path, f"line {line}: expected each of {given} once, but found {header}")
    return first, header, _columns(path, rows[first - 1], below, ways, task.graph_as_is), ways


def edges(path: Path, task: "GraphTask") -> Iterator[Edge]:
    """Yields the edges in a file, as a graph task's settings say to read it."""
    rows = _rows(path, task)
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    first, header, places, ways = _layout(path, sample, task)
    width = max((place + 1 for place, cell in enumerate(header) if cell), default=None)
    for line, cells in itertools.chain(sample[first:], rows):
        if cells == header:  # files were joined
            continue
        if not all(names := [cells[place] if place < len(cells) else "" for place in places]):
            raise _refusal(path, f"line {line}: expected a source, an edge and a target: {names}")
        if any(cells[(width := width or len(cells)) :]) and not task.graph_as_is:
            advice = f"Put quotes around a name that holds the separator. {_AS_IS}"
            raise _refusal(path, f"line {line} has more cells than the header has names", advice)
        said = {cells[i].lower() for i in ways if i < len(cells) and i not in places}
        if task.undirected is None and said - _ONE_WAY - _TWO_WAY - {""}:
            fault = f"line {line}: {[header[i] for i in ways]} may give the edge's direction"
            raise _refusal(path, fault, "Set @undirected, or write directed or undirected there.")
        source, *edge, target = names
        yield line, source, "".join(edge) or f"to {target}", target
        if said & _TWO_WAY if task.undirected is None else task.undirected:
            yield line, target, "".join(edge) or f"to {source}", source
