"""The columns of a table that DuckDB holds, read as numbers, dates or categories."""

import functools
import re
import statistics
import textwrap
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dnc._util.checks import SettingError, UserError, literal
from dnc.tasks.data.table import cells as _table_cells
from dnc.tasks.data.table.cells import MARKS, MONEY, SPELLINGS, as_date, as_number

if TYPE_CHECKING:
    from dnc.tasks.data.table.task import Table

_SAMPLE = 200  # a column's first cells, most of which settle its kind


def folded(name: str) -> str:
    """Returns a name without its letter case, and without what a reader cannot see."""
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub(r"^(\d+)\.0$", r"\1", plain)  # as pandas writes an id in a column with gaps


def key(cells: str) -> str:
    """Returns cells with tabs between, each of them `folded`."""
    return "\t".join(map(folded, cells.split("\t")))


class Sheet:
    """The rows below a table's header.

    Attributes:
        names: The columns' names. One that has none is called by its place, as in "column 1".
        types: The type of each column of a Parquet file.
        marks: The decimal mark that each column of numbers has shown. It settles later doubts.
    """

    def __init__(self, database: Any, task: "Table", header: list[str], separator: str = ""):
        self._database, self.task, self.path = database, task, str(task.data)
        self.separator = separator
        self.unnamed = {f"column {n}" for n, name in enumerate(header, 1) if not name}
        self.names = [name or f"column {n}" for n, name in enumerate(header, 1)]
        self.types: dict[str, str] = {}
        self.marks: dict[str, str] = {}
        self.date_spellings = functools.cache(self._date_spellings)
        self._sample = functools.cache(self._first_texts)
        gaps = map(_table_cells.literal, [*_table_cells.MISSING, *task._markers])
        self._gaps = f"({', '.join(gaps)})"
        self._keys = [(name, folded(name)) for name in self.names]
        self.target = self.find(task.target, "target")

    def fetch(self, query: str, most: int = 2**60) -> list[Any]:
        """Returns the first rows of a query."""
        return self._database.sql(f"{query} LIMIT {most}").fetchall()

    @functools.cached_property
    def count(self) -> int:
        return self.fetch("SELECT count(*) FROM sheet")[0][0]

    def floats(self, expression: str) -> np.ndarray:
        """Returns an expression's value in each row, with NaN for NULL."""
        # DuckDB may plan even a plain expression as a join, which keeps no order.
        value = f"coalesce(({expression})::DOUBLE, 'NaN'::DOUBLE)"
        query = f"SELECT {value} AS x FROM sheet ORDER BY rowid"
        return np.array(self._database.sql(query).fetchnumpy()["x"])

    def cell(self, *names: str) -> str:
        """Returns the SQL for the text of a column, or of several with spaces between."""
        cells = [f"c{self.names.index(name)}" for name in names]
        joined = " || ' ' || ".join(rf"regexp_replace({c}, '^(\d+)[.]0$', '\1')" for c in cells)
        return f"({joined})" if len(cells) > 1 else cells[0]

    def _first_texts(self, *names: str) -> list[str]:
        query = f"SELECT {self.cell(*names)} AS x FROM sheet WHERE lower(x) NOT IN {self._gaps}"
        return [text for (text,) in self.fetch(f"{query} ORDER BY rowid", _SAMPLE)]

    def mostly_matches(self, pattern: str, *names: str) -> bool:
        """Tells whether most of a column's first cells that are no gaps hold a pattern."""
        texts = self._sample(*names)
        return 2 * sum(bool(re.search(pattern, text[:100])) for text in texts) > len(texts)

    def doubt(self, finding: str, advice: str) -> SettingError:
        """Returns a refusal. Its finding may hold the user's text, and its advice settings."""
        return SettingError(f"{literal(self.path)}: {literal(finding)}. {advice}.")

    def refuse(self, names: Sequence[str], bad: np.ndarray, rule: str) -> None:
        """Raises for the first row that `bad` marks."""
        if bad.any():
            row = int(bad.argmax())
            [(text,)] = self.fetch(f"SELECT {self.cell(*names)} FROM sheet WHERE rowid = {row}")
            found = f"{' and '.join(names)} is {repr(text[:40]) if text else 'empty'}"
            where = f"{self.path}: in row {row + 1:,} below the header"
            if row == 0 and not bad[3:].any():
                rule += ". If the header has several rows, keep only that of the names"
            raise SettingError(f"{literal(where)}, {literal(found)}, but {rule}.")

    def find(self, given: str, setting: str) -> str:
        """Returns the name of a column, as the file spells it."""
        wanted = folded(given)
        alike = [name for name, plain in self._keys if plain == wanted]
        alike = [name for name in alike if name == given] or alike
        if len(alike) > 1:
            raise UserError(f"{self.path} has two columns named {given}; rename one.")
        if not alike:
            some = textwrap.shorten(", ".join(name[:40] for name in self.names), 300)
            advice = f"Check @{setting}" + ", @separator and @quote" * (len(self.names) < 2)
            raise self.doubt(f"there is no column {given!r}. Its columns are: {some}", advice)
        return alike[0]

    def find_all(self, given: str | None, setting: str) -> list[str]:
        """Returns the columns of a list with commas between, though a name may have one too."""
        parts = (given or "").split(",")
        if given and folded(given) in map(folded, self.names):
            parts = [given]
        return list(dict.fromkeys(self.find(part, setting) for part in parts if part.strip()))

    def holds_numbers(self, name: str) -> bool:
        """Tells whether most of a column's first cells are numbers."""
        return self.mostly_matches(_table_cells.LIKE_A_NUMBER, name)

    def sort_keys(self, name: str) -> np.ndarray:
        """Returns each cell's number or, for a text, that of its digits, its month or its day."""
        readings = ", ".join(as_number(self.cell(name), mark) for mark in MARKS)
        digits = rf"try_cast(regexp_replace({self.cell(name)}, '\D', '', 'g')[:15] AS DOUBLE)"
        named = f"list_position({_table_cells.NAMES_OF_TIMES}, lower({self.cell(name)}))"
        return self.floats(f"coalesce({readings}, {digits}, {named})").clip(-1e30, 1e30)

    def numbers(self, name: str, advice: str = "") -> np.ndarray:
        """Returns a column's numbers, with NaN for those that are missing."""
        signs = [re.findall(f"%|{MONEY}|$", text)[0] for text in self._sample(name)]
        bare = f"trim(replace({self.cell(name)}, '{statistics.mode(signs or [''])}', ''))"
        cell = f"if(lower({self.cell(name)}) IN {self._gaps}, NULL, {bare})"
        unread = f"if({cell} IS NULL, NULL, 'inf'::DOUBLE)"
        readings = {
            mark: self.floats(f"coalesce({as_number(cell, mark)}, {unread})")
            for mark in self._possible_marks(name)
        }
        fewest = min(readings.values(), key=lambda values: np.isinf(values).sum())
        self.refuse([name], np.isinf(fewest), f"it must be a number{advice}")
        whole = [mark for mark, values in readings.items() if not np.isinf(values).any()]
        if self.marks.get(name) in whole:
            whole = [self.marks[name]]
        values, rival = readings[whole[0]], readings[whole[-1]]
        rule = "that is ambiguous; set @decimal_mark to point or comma"
        self.refuse([name], abs(rival - values) > 0, rule)
        if len(whole) == 1:
            self.marks[name] = whole[0]
        return values

    def _possible_marks(self, name: str) -> list[str]:
        """1.234 is a fraction, unless it is money, beside 950, or in a table of decimal commas."""
        if self.types.get(name, "VARCHAR") != "VARCHAR":
            return ["point"]
        if self.task.decimal_mark:
            return [self.task.decimal_mark]
        signs = rf"regexp_matches({self.cell(name)}, ',|^-?\d{{3}}$|[.].*[.]|{MONEY}')"
        is_open = self.marks.get(name) == "comma" or self._has_decimal_commas
        return list(MARKS) if is_open or self.fetch(f"FROM sheet WHERE {signs}", 1) else ["point"]

    @functools.cached_property
    def _has_decimal_commas(self) -> bool:
        found = r"list_bool_or([regexp_full_match(c, '-?\d+,\d\d?') FOR c IN [*COLUMNS('^c')]])"
        return self.separator == ";" or bool(self.fetch(f"FROM sheet WHERE {found}", 1))

    def _date_spellings(self, *names: str) -> list[str]:
        """Returns the ways in which most of a column's first cells can be read as dates."""
        if not self.mostly_matches(f"^(?:{_table_cells.LIKE_A_DATE})$", *names):
            return []
        cells = f"unnest([{', '.join(map(_table_cells.literal, self._sample(*names)))}]) t(cell)"
        tests = (f"count({as_date('cell', spelling)}) / count(*)" for spelling in SPELLINGS)
        [shares] = self.fetch(f"SELECT {', '.join(tests)} FROM {cells}")
        return [each for each, share in zip(SPELLINGS, shares, strict=True) if share > 0.5]

    def categories(self, *names: str) -> tuple[np.ndarray, list[str]]:
        """Returns each row's number among some columns' texts, in order, and those texts.

        Texts that are the same when `folded` are one, in its first spelling. An empty cell is "".
        """
        if not names:
            return np.zeros(self.count, np.int64), [""]
        cell = " || chr(9) || ".join(f"coalesce({self.cell(name)}, '')" for name in names)
        query = f"SELECT {cell} AS text, min(rowid) AS first FROM sheet GROUP BY text"
        texts, firsts = zip(*self.fetch(f"{query} ORDER BY first"), strict=True)
        keys = np.array(list(map(key, texts)), object)
        _, chosen, numbers = np.unique(keys, return_index=True, return_inverse=True)
        rows = self.floats(f"SELECT first FROM ({query}) WHERE text = {cell}")
        return numbers[np.searchsorted(firsts, rows)], [texts[place] for place in chosen]

    def count_texts(self, name: str) -> tuple[int, int]:
        """Returns how many different texts a column has, and how many cells with any."""
        cell = self.cell(name)
        return self.fetch(f"SELECT count(DISTINCT lower({cell})), count({cell}) FROM sheet")[0]
