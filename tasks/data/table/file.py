"""Loading a user's file into DuckDB, as a table `sheet` of texts in the columns c0, c1 and on."""

import contextlib
import csv
import glob
import gzip
import io
import itertools
import re
import statistics
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dnc._util import machine
from dnc._util.checks import SettingError, UserError, literal
from dnc.tasks.data.table import cells as _table_cells
from dnc.tasks.data.table.sheet import Sheet, folded

if TYPE_CHECKING:
    from dnc.tasks.data.table.task import Table

MOST_ROWS = 50_000_000
MOST_COLUMNS = 1000
_ROWS_FOR_A_HEADER = 100
_HEAD = 130_000  # characters, which is within the limit of `csv` for one cell
_SEPARATORS = "\t,;|"  # A lone column gets the first, and so keeps its decimal commas.
# DuckDB drops the rows after a quote that is never closed, so a last line closes it.
_LAST_LINE = '(end)"'
_READ = """FROM read_csv(
    {0}, sep = {1}, quote = {2}, escape = {2}, columns = {columns}, header = false,
    auto_detect = false, null_padding = true, parallel = false, allow_quoted_nulls = false)"""


@contextlib.contextmanager
def opened(task: "Table") -> Iterator[Sheet]:
    """Gives the rows of a task's file that have any text."""
    try:
        import duckdb
    except ImportError:
        raise UserError("Tables need DuckDB: pip install '.[table]'.") from None
    path = Path(task.data)
    if not path.is_file() or not path.stat().st_size:
        raise UserError(f"{path} is empty or is not a file; expected a CSV, TSV or Parquet file.")
    machine.require_memory(4.0 * path.stat().st_size, str(path), "use fewer rows or columns")
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "temp_directory": "",
        "memory_limit": f"{max(machine.usable_memory() // 2, 2**26)}B",
        "threads": machine.usable_cores(),
    }
    try:
        with duckdb.connect(config=settings) as database:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            if path.suffix.lower() in (".parquet", ".pq"):
                file = database.read_parquet(glob.escape(str(path)))
                sheet = Sheet(database, task, file.columns)
                sheet.types = dict(zip(sheet.names, map(str, file.types), strict=True))
                yield _load(sheet, file, len(file))
            else:
                yield _load_text(database, task)
    except duckdb.OutOfMemoryException:
        raise UserError(f"{path} does not fit in memory; use fewer rows or columns.") from None
    except (UnicodeError, LookupError):
        found = literal(f"{path} is not {task.encoding or 'UTF-8'} text")
        raise SettingError(f"{found}; set @encoding, as in cp1252 or utf-16.") from None
    except (duckdb.Error, EOFError, gzip.BadGzipFile, zlib.error) as error:
        cause = " ".join(line[:100] for line in str(error).splitlines()[:3])
        raise SettingError(
            f"{literal(path)} cannot be read ({literal(cause)}). No row may have more cells than "
            "the header has names: name each column, put one @separator between cells, and quote "
            "a cell that holds it, doubling any quote in it. For plain quotes, set @quote=''."
        ) from error


def _header(head: str, task: "Table", quote: str) -> tuple[str, list[str], int]:
    """Returns the separator, the columns' names, and the number of lines above the data."""
    target, candidates = folded(task.target), []
    for mark in task.separator or _SEPARATORS:
        lines = io.StringIO(head + "\n")
        reader = csv.reader(lines, delimiter=mark, quotechar=quote or None, skipinitialspace=True)
        first = itertools.islice(reader, _ROWS_FOR_A_HEADER)
        rows = [([" ".join(cell.split()) for cell in cells], reader.line_num) for cells in first]
        usual = statistics.median([len(cells) for cells, _ in rows if cells] or [0])
        # The header names the target, is as wide as the other rows, and has the most words.
        for cells, end in rows:
            fit = min(len(cells), usual), -abs(len(cells) - usual)
            likeness = target in map(folded, cells), fit, sum(c[:1].isalpha() for c in cells)
            candidates.append((likeness, mark, cells, end))
    _, separator, names, end = max(candidates, key=lambda each: each[0])
    width = max((place for place, name in enumerate(names, 1) if name), default=0)
    return separator, names[:width], end


def _load_text(database: Any, task: "Table") -> Sheet:
    """DuckDB reads a copy without the header. By itself it knows few encodings, and no titles."""
    quote = '"' if task.quote is None else task.quote
    reader: Any = gzip.open if str(task.data).lower().endswith(".gz") else open
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        with (
            reader(task.data, "rt", encoding=task.encoding or "utf-8") as text,
            path.open("w", encoding="utf-8", newline="") as copy,
        ):
            head = text.read(_HEAD).removeprefix("\ufeff")
            separator, names, above = _header(head, task, quote)
            sheet = Sheet(database, task, names, separator)
            copy.write("\n" * above + "".join(head.split("\n", above)[above:]))
            lines = head.count("\n") - above
            while part := text.read(2**22):
                copy.write(part)
                lines += part.count("\n")
                machine.require_memory(4.0 * copy.tell(), sheet.path, "use fewer rows or columns")
            copy.write("\n" + _LAST_LINE)
        columns = {f"c{place}": "VARCHAR" for place in range(len(names))}
        given = map(_table_cells.literal, (glob.escape(str(path)), separator, quote))
        _load(sheet, database.sql(_READ.format(*given, columns=columns)), lines)
    _refuse_stray_quotes(sheet)
    return sheet


def _load(sheet: Sheet, file: Any, length: int) -> Sheet:
    width, is_text = len(sheet.names), not sheet.types
    if width > MOST_COLUMNS or length > MOST_ROWS:
        limits = f"{MOST_ROWS:,} rows or {MOST_COLUMNS:,} columns"
        raise UserError(f"{sheet.path} has more than {limits}; keep fewer.")
    texts = (f"translate(#{n + 1}::VARCHAR, '\u00a0\u202f\t', '   ')" for n in range(width))
    cells = [f"nullif(trim({text}), '') AS c{place}" for place, text in enumerate(texts)]
    # In a lone column, nothing else marks a gap.
    cells.append(f"{width} = 1 AND (#1::VARCHAR = '' OR {not is_text}) AS is_gap")
    filled = f"coalesce({', '.join(f'c{place}' for place in range(width))}) IS NOT NULL"
    # Files that were joined repeat their header.
    is_header = f"{sheet.cell(sheet.target)} = {_table_cells.literal(sheet.target)}"
    is_extra = f"({is_header} OR c0 = '{_LAST_LINE}') IS TRUE"
    rows = file.project(", ".join(cells)).limit(2**60)  # or the filter would trim them again
    rows.filter(f"({filled} OR is_gap) AND NOT {is_extra}").to_table("sheet")
    if not sheet.count:
        raise UserError(f"{sheet.path} has no rows below its header.")
    return sheet


def _refuse_stray_quotes(sheet: Sheet) -> None:
    """Two ditto marks are standard quoting too, of one cell that holds all the rows between."""
    width, mark = len(sheet.names), re.escape(sheet.separator)
    cells = "SELECT rowid, unnest([*COLUMNS('^c')]) AS cell FROM sheet"
    for row, cell in sheet.fetch(f"FROM ({cells}) WHERE contains(cell, chr(10))"):
        has_row = len(re.split(mark, cell)) >= width and re.search(rf"\d{mark}|{mark}-?\d", cell)
        if cell.endswith(_LAST_LINE[:-1]) or (sheet.task.quote is None and (has_row or width == 1)):
            raise sheet.doubt(
                f"a quote in row {row + 1:,} below the header takes in the rows that follow",
                "Remove it; or set @quote='' if quotes are plain text, or '\"' if that is one cell",
            )
