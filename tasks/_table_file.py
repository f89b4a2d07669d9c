"""Reading a table with DuckDB, and its columns as numbers, dates or categories."""

import contextlib
import functools
import glob
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dnc import _machine
from dnc._checks import SettingError, UserError
from dnc.tasks import _table_cells

MOST_ROWS = 50_000_000
MOST_COLUMNS = 1000
_ROWS_FOR_A_HEADER = 100
_SPARE_COLUMNS = 4  # in which to see that a row has more cells than the header
_MOST_NAMED = 12
# Everything comes as text, a title too, so that one set of rules reads every kind of file.
_CSV: dict[str, Any] = dict(
    header=False,
    all_varchar=True,
    null_padding=True,
    parallel=False,  # which padding needs, if a cell has a line break
    strict_mode=False,  # for mixed line ends
    quotechar='"',
    comment="",
    allow_quoted_nulls=False,
    hive_partitioning=False,
)
_MAJORITY = 0.5  # the share of a column's first cells that settles its kind


def folded(name: str) -> str:
    """Returns a name without its letter case, and without what a reader cannot see."""
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub(r"^(\d+)\.0$", r"\1", plain)  # as pandas writes an id in a column with gaps


@contextlib.contextmanager
def opened(path: str, target: str) -> Iterator["Sheet"]:
    """Gives the table whose header has a column `target`."""
    try:
        import duckdb
    except ImportError:
        raise UserError("Tables need DuckDB: pip install '.[table]'.") from None
    wanted = "a Parquet file, or a CSV or TSV file in UTF-8"
    if not Path(path).is_file() or not Path(path).stat().st_size:
        raise UserError(f"{path} is empty or is not a file; expected {wanted}.")
    _machine.require_memory(4.0 * Path(path).stat().st_size, path, "use fewer rows or columns")
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "temp_directory": "",
        "memory_limit": f"{max(_machine.usable_memory() // 2, 2**26)}B",
        "threads": _machine.usable_cores(),
    }
    try:
        with duckdb.connect(config=settings) as database:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            yield Sheet(database, path, target)
    except duckdb.OutOfMemoryException:
        raise UserError(f"{path} does not fit in memory; use fewer rows or columns.") from None
    except (duckdb.Error, UnicodeError) as error:
        cause = " ".join(str(error).splitlines()[:2])[:300]
        raise UserError(f"{path} cannot be read ({cause}). It must be {wanted}.") from error


class Sheet:
    """The rows below a table's header that have any text.

    Attributes:
        names: The columns' names. One that has none is called by its place, as in "column 1".
        count: The number of rows.
        marks: The decimal mark that each column of numbers has shown. It settles later doubts.
    """

    def __init__(self, database: Any, path: str, target: str) -> None:
        self._database, self.path = database, path
        self._spellings: dict[str, list[str]] = {}
        self.marks: dict[str, str] = {}
        if Path(path).suffix.lower() in (".parquet", ".pq"):
            file = database.read_parquet(glob.escape(path))
            above, header = 0, file.columns
        else:
            read = functools.partial(database.read_csv, glob.escape(path), **_CSV)
            above, header = _header(read().limit(_ROWS_FOR_A_HEADER).fetchall(), target)
            # Without names to spare, DuckDB would drop the cells that a late row has too many.
            file = read(names=[f"c{place}" for place in range(len(header) + _SPARE_COLUMNS)])
        if len(header) > MOST_COLUMNS:
            raise UserError(f"{path} has more than {MOST_COLUMNS:,} columns; keep fewer.")
        self.unnamed = {f"column {n}" for n, name in enumerate(header, 1) if not name}
        self.names = [name or f"column {n}" for n, name in enumerate(header, 1)]
        self._keys = [(name, folded(name)) for name in self.names]
        self.target = self.find(target, "target")
        self._load(file, above)
        self._refuse_long_rows()

    def _load(self, file: Any, above: int) -> None:
        width, seen = len(self.names), min(len(file.columns), len(self.names) + _SPARE_COLUMNS)
        spaces = "'\u00a0'", "'\u202f'", "chr(9)"
        texts = [f"#{place + 1}::VARCHAR" for place in range(seen)]
        for space in spaces:
            texts = [f"replace({text}, {space}, ' ')" for text in texts]
        texts = [f"nullif(trim({text}), '')" for text in texts]
        cells = [f"{text} AS c{place}" for place, text in enumerate(texts[:width])]
        cells.append(f"coalesce({', '.join(texts[width:] or ['NULL'])}) AS extra")
        filled = f"coalesce({', '.join(f'c{place}' for place in range(width))}, extra) IS NOT NULL"
        if width == 1:  # where nothing else marks a gap; an empty line of text is no row
            is_text = file.columns[0] == "c0"
            cells.append(f"#1 IS NOT NULL OR {not is_text} AS is_row")
            filled = "is_row"
        # Files that were joined repeat their header.
        is_data = (
            f"{self._cell([self.target])} IS DISTINCT FROM {_table_cells.literal(self.target)}"
        )
        rows = file.project(", ".join(cells)).limit(2**60, above)  # which skips the title
        rows.filter(f"{filled} AND {is_data}").limit(MOST_ROWS + 1).to_table("sheet")
        (self.count,) = self._first("SELECT count(*) FROM sheet")
        if not self.count:
            raise UserError(f"{self.path} has no rows below its header.")
        if self.count > MOST_ROWS:
            raise UserError(f"{self.path} has more than {MOST_ROWS:,} rows; keep fewer.")

    def _refuse_long_rows(self) -> None:
        if found := self._first(
            "SELECT rowid + 1, extra FROM sheet WHERE extra IS NOT NULL ORDER BY 1"
        ):
            raise UserError(
                f"{self.path}: row {found[0]:,} below the header has a cell, {found[1][:40]!r}, "
                f"after the last column, {self.names[-1]}. Name every column, and put quotes "
                "around a cell that holds the separator, as a decimal comma may."
            )

    def _first(self, query: str) -> Any:
        return next(iter(self._database.sql(f"{query} LIMIT 1").fetchall()), None)

    def _floats(self, expression: str) -> np.ndarray:
        # DuckDB may plan even a plain expression as a join, which keeps no order.
        value = f"coalesce(({expression})::DOUBLE, 'NaN'::DOUBLE)"
        query = f"SELECT {value} AS x FROM sheet ORDER BY rowid"
        return np.array(self._database.sql(query).fetchnumpy()["x"])

    def _cell(self, names: Sequence[str]) -> str:
        """Returns the SQL for the text of a column, or of several with spaces between."""
        return "(" + " || ' ' || ".join(f"c{self.names.index(name)}" for name in names) + ")"

    def _present(self, name: str) -> str:
        cell = self._cell([name])
        return (
            f"(CASE WHEN NOT list_contains({_table_cells.MISSING}, lower({cell})) THEN {cell} END)"
        )

    def _sample(self, cell: str) -> str:
        return f"(SELECT {cell} AS cell FROM sheet WHERE cell IS NOT NULL ORDER BY rowid LIMIT 200)"

    def refuse(self, names: Sequence[str], bad: np.ndarray, rule: str) -> None:
        """Raises for the first row that `bad` marks."""
        if bad.any():
            row = int(bad.argmax())
            (text,) = self._first(f"SELECT {self._cell(names)} FROM sheet WHERE rowid = {row}")
            raise SettingError(
                f"{self.path}: in row {row + 1:,} below the header, {' and '.join(names)} is "
                f"{repr(text[:40]) if text else 'empty'}, but {rule}."
            )

    def find(self, given: str, setting: str) -> str:
        """Returns the name of a column, as the file spells it."""
        wanted = folded(given)
        alike = [name for name, key in self._keys if key == wanted]
        alike = [name for name in alike if name == given] or alike
        if len(alike) > 1:
            raise UserError(f"{self.path} has two columns named {given}; rename one.")
        if not alike:
            some = ", ".join(name[:40] for name in self.names[:_MOST_NAMED])
            raise SettingError(
                f"{self.path} has no column {given!r}, for @{setting}. Its columns are: {some}"
                + (", ..." if len(self.names) > _MOST_NAMED else ".")
                + (" Is a quote left open?" if len(self.names) == 1 and "," in some else "")
            )
        return alike[0]

    def find_all(self, given: str | None, setting: str) -> list[str]:
        """Returns the columns of a list with commas between, though a name may have one too."""
        parts = (given or "").split(",")
        if given and folded(given) in map(folded, self.names):
            parts = [given]
        return list(dict.fromkeys(self.find(part, setting) for part in parts if part.strip()))

    def holds_numbers(self, name: str) -> bool:
        """Tells whether most of a column's first cells are numbers."""
        readings = ", ".join(_table_cells.as_number("cell", mark) for mark in _table_cells.MARKS)
        query = (
            f"SELECT count(coalesce({readings})), count(*) FROM {self._sample(self._present(name))}"
        )
        numbers, cells = self._first(query)
        return numbers > _MAJORITY * cells

    def numbers(self, name: str, decimal_mark: str | None, advice: str = "") -> np.ndarray:
        """Returns a column's numbers, with NaN for those that are missing."""
        cell, readings = self._present(name), {}
        unread = f"if({cell} IS NULL, NULL, 'inf'::DOUBLE)"
        for mark in [decimal_mark] if decimal_mark else self._possible_marks(name):
            readings[mark] = self._floats(
                f"coalesce({_table_cells.as_number(cell, mark)}, {unread})"
            )
        fewest = min(readings.values(), key=lambda values: np.isinf(values).sum())
        self.refuse([name], np.isinf(fewest), f"it must be a number, or empty{advice}")
        whole = [mark for mark, values in readings.items() if not np.isinf(values).any()]
        if self.marks.get(name) in whole:
            whole = [self.marks[name]]
        values, rival = readings[whole[0]], readings[whole[-1]]
        rule = "that is ambiguous; set @decimal_mark to point or comma"
        self.refuse([name], abs(rival - values) > 0, rule)
        self.refuse([name], abs(values) > 1e30, "numbers must be within 1e30 of 0")
        if len(whole) == 1:
            self.marks[name] = whole[0]
        return values

    def _possible_marks(self, name: str) -> list[str]:
        """1.234 is a fraction, unless the table has decimal commas, or its column has 950 too."""
        cell = self._cell([name])
        signs = rf"contains({cell}, ',') OR regexp_full_match({cell}, '-?\d{{3}}|.*[.].*[.].*')"
        is_open = self.marks.get(name) == "comma" or self._has_decimal_commas
        if is_open or self._first(f"SELECT 1 FROM sheet WHERE {signs}"):
            return list(_table_cells.MARKS)
        return ["point"]

    @functools.cached_property
    def _has_decimal_commas(self) -> bool:
        cells = (f"c{place}" for place in range(len(self.names)))
        tests = (rf"(contains({c}, ',') AND regexp_full_match({c}, '-?\d+,\d\d?'))" for c in cells)
        return bool(self._first(f"SELECT 1 FROM sheet WHERE {' OR '.join(tests)}"))

    def date_spellings(self, names: Sequence[str]) -> list[str]:
        """Returns the ways in which most of a column's first cells can be read as dates."""
        if (cell := self._cell(names)) not in self._spellings:
            self._spellings[cell] = self._spellings_in(self._sample(cell))
        return self._spellings[cell]

    def _spellings_in(self, sample: str) -> list[str]:
        cells = [cell for (cell,) in self._database.sql(f"FROM {sample}").fetchall()]
        if sum(bool(_table_cells.LIKE_A_DATE.fullmatch(cell)) for cell in cells) <= _MAJORITY * len(
            cells
        ):
            return []
        shares = ", ".join(
            f"count({_table_cells.as_date('cell', each)}) / count(*)"
            for each in _table_cells.SPELLINGS
        )
        found = self._first(f"SELECT {shares} FROM {sample}")
        return [
            each
            for each, share in zip(_table_cells.SPELLINGS, found, strict=True)
            if share > _MAJORITY
        ]

    def dates(self, names: Sequence[str], spelling: str, without_zones: bool = False) -> np.ndarray:
        """Returns microseconds from 1970, with NaN where a cell is not a date of this spelling."""
        cell = self._cell(names)
        if without_zones:
            cell = rf"regexp_replace({cell}, '{_table_cells.ZONE}', '\1')"
        return self._floats(_table_cells.as_date(cell, spelling))

    def date(self, text: str, spelling: str) -> float | None:
        """Returns one date, as `dates` would."""
        return self._first(f"SELECT {_table_cells.as_date(_table_cells.literal(text), spelling)}")[
            0
        ]

    def has_zones(self, names: Sequence[str]) -> bool:
        """Tells whether times name their zone, so that `dates` puts them into UTC."""
        zoned = f"regexp_matches(cell, '{_table_cells.ZONE}')"
        return bool(self._first(f"SELECT 1 FROM {self._sample(self._cell(names))} WHERE {zoned}"))

    def categories(self, name: str) -> tuple[np.ndarray, list[str]]:
        """Returns each row's number among a column's texts, which are in order, and those texts.

        Texts that are the same when `folded` are one, in its first spelling. An empty cell is "".
        """
        cell = f"coalesce({self._cell([name])}, '')"
        query = f"SELECT {cell} AS text, min(rowid) AS first FROM sheet GROUP BY text"
        spelt = self._database.sql(f"{query} ORDER BY first").fetchall()
        keys = [folded(text) for text, _ in spelt]
        _, chosen, numbers = np.unique(
            np.array(keys, object), return_index=True, return_inverse=True
        )
        joined = f"SELECT first FROM sheet JOIN ({query}) ON {cell} = text ORDER BY sheet.rowid"
        firsts = self._database.sql(joined).fetchnumpy()["first"]
        places = np.searchsorted([first for _, first in spelt], firsts)
        return numbers[places], [spelt[place][0] for place in chosen]

    def count_texts(self, name: str) -> tuple[int, int]:
        """Returns how many different texts a column has, and how many cells with any."""
        cell = self._cell([name])
        return self._first(f"SELECT count(DISTINCT lower({cell})), count({cell}) FROM sheet")


def _header(rows: list[tuple[Any, ...]], target: str) -> tuple[int, list[str]]:
    """Returns the number of rows down to the header, and its names. Those above are a title."""
    texts = [[" ".join((cell or "").split()) for cell in row] for row in rows] or [[]]

    def likeness(place: int) -> tuple[bool, int]:
        cells = list(filter(None, texts[place]))
        return folded(target) in map(folded, cells), len(cells)

    place = max(range(len(texts)), key=likeness)
    width = max((n for n, cell in enumerate(texts[place], 1) if cell), default=0)
    return place + 1, texts[place][:width]
