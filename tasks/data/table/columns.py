"""A table's cells as text in DuckDB, before they are parsed."""

import dataclasses
import functools
import re
import textwrap
import unicodedata
from typing import Any, NamedTuple

import numpy as np

from dnc._util.checks import SettingError, literal
from dnc.tasks.data.table import formats
from dnc.tasks.data.table.formats import DATE_FORMATS, date_sql, quoted

_MISSING = ["na", "n/a", "#n/a", "nan", "null", "none", "-", "--", ".", "?"]
_SAMPLE_SIZE = 200


def normalise(name: str) -> str:
    """Returns a name in lower case, with standard characters and single spaces."""
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub(r"^(\d+)\.0$", r"\1", plain)  # as pandas writes an id in a column with gaps


class Categorical(NamedTuple):
    """The distinct values of one column or several."""

    codes: np.ndarray  # each row's index into the other two
    keys: np.ndarray  # normalised and sorted, with a tab between the cells of several columns
    cells: list[list[str]]  # as the file first spells them


class TextTable:
    """The rows below a header: DuckDB's table `cells`, with columns of text c0, c1 and so on."""

    def __init__(self, database: Any, options: Any, header: list[str], separator: str = ""):
        self._database, self.options, self.separator = database, options, separator
        self.columns = [
            Column(self, (name or f"column {place + 1}",), f"c{place}", has_name=bool(name))
            for place, name in enumerate(header)
        ]
        self.target = self.find(options.target, "target")
        markers = str(options.missing_value or "").lower().split(",")
        self.markers = [marker.strip() for marker in markers if marker]
        self.missing_sql = f"({', '.join(map(quoted, [*_MISSING, *self.markers]))})"

    def fetch(self, query: str) -> list[Any]:
        """Returns the rows of a query."""
        return self._database.sql(query).fetchall()

    def floats(self, expression: str) -> np.ndarray:
        """Returns an expression's value in each row, with NaN for NULL."""
        # DuckDB may plan even a plain expression as a join, which keeps no order.
        value = f"coalesce(({expression})::DOUBLE, 'NaN'::DOUBLE)"
        query = f"SELECT {value} AS x FROM cells ORDER BY rowid"
        return np.array(self._database.sql(query).fetchnumpy()["x"])

    @functools.cached_property
    def num_rows(self) -> int:
        return self.fetch("SELECT count(*) FROM cells")[0][0]

    @functools.cached_property
    def has_decimal_commas(self) -> bool:
        """Whether semicolons separate the cells, or any cell is a number such as 0,5."""
        found = r"list_bool_or([regexp_full_match(c, '-?\d+,\d\d?') FOR c IN [*COLUMNS('^c')]])"
        return self.separator == ";" or bool(self.fetch(f"FROM cells WHERE {found} LIMIT 1"))

    def error(self, finding: str, advice: str) -> SettingError:
        """Returns an error about the file. Only `advice` may mark settings."""
        return SettingError(f"{literal(self.options.data)}: {literal(finding)}. {advice}.")

    def find(self, name: str, setting: str) -> "Column":
        """Returns the column that a setting names. An exact match wins over a normalised one."""
        found = [each for each in self.columns if each.name == name]
        found = found or [each for each in self.columns if each.key == normalise(name)]
        if len(found) > 1:
            raise self.error(f"there are two columns named {name}", "Rename one")
        if not found:
            some = textwrap.shorten(", ".join(each.name[:40] for each in self.columns), 300)
            advice = f"Check @{setting}" + ", @separator and @quote" * (len(self.columns) < 2)
            raise self.error(f"there is no column {name!r}. Its columns are: {some}", advice)
        return found[0]

    def listed_in(self, setting: str) -> list["Column"]:
        """Returns the columns that a setting lists with commas. A lone name may have commas too."""
        given = getattr(self.options, setting) or ""
        is_one = normalise(given) in (each.key for each in self.columns)
        names = [given] if is_one else given.split(",")
        return list(dict.fromkeys(self.find(name, setting) for name in names if name.strip()))

    def factorise(self, *columns: "Column") -> Categorical:
        """Returns the distinct values of some columns. An empty cell has the value ""."""
        if not columns:
            return Categorical(np.zeros(self.num_rows, np.int64), np.array([""], object), [[]])
        value = " || chr(9) || ".join(f"coalesce({column.sql}, '')" for column in columns)
        distinct = f"SELECT {value} AS text, min(rowid) AS first FROM cells GROUP BY text"
        texts, firsts = zip(*self.fetch(f"{distinct} ORDER BY first"), strict=True)
        cells = [text.split("\t") for text in texts]
        keys = np.array(["\t".join(map(normalise, each)) for each in cells], object)
        keys, chosen, codes = np.unique(keys, return_index=True, return_inverse=True)
        first_rows = self.floats(f"SELECT first FROM ({distinct}) WHERE text = {value}")
        codes = codes[np.searchsorted(firsts, first_rows)]
        return Categorical(codes, keys, [cells[place] for place in chosen])


@dataclasses.dataclass(eq=False)
class Column:
    """A column of text, or several that are joined. Most of its first cells decide its kind."""

    table: TextTable
    names: tuple[str, ...]
    sql: str  # the expression for its cell in a row
    has_name: bool = True
    parquet_type: str = ""
    decimal_mark: str = ""  # the one that it has shown, in this file or in that of training

    def __post_init__(self) -> None:
        self.name = " and ".join(self.names)
        self.key = normalise(self.name)

    @functools.cached_property
    def sample(self) -> list[str]:
        """The first cells that are not missing."""
        query = f"SELECT {self.sql} AS x FROM cells WHERE lower(x) NOT IN {self.table.missing_sql}"
        first = self.table.fetch(f"{query} ORDER BY rowid LIMIT {_SAMPLE_SIZE}")
        return [text for (text,) in first]

    def mostly_matches(self, pattern: str) -> bool:
        """Tells whether a regular expression is found in most of the sample."""
        matches = sum(bool(re.search(pattern, text[:100])) for text in self.sample)
        return 2 * matches > len(self.sample)

    @property
    def is_numeric(self) -> bool:
        return self.mostly_matches(formats.LIKE_A_NUMBER)

    @functools.cached_property
    def date_formats(self) -> list[str]:
        """The formats in which most of the sample are dates."""
        if not self.mostly_matches(formats.LIKE_A_DATE):
            return []
        sample = f"unnest([{', '.join(map(quoted, self.sample))}]) t(cell)"
        tests = (f"count({date_sql('cell', each)}) / count(*)" for each in DATE_FORMATS)
        [shares] = self.table.fetch(f"SELECT {', '.join(tests)} FROM {sample}")
        return [each for each, share in zip(DATE_FORMATS, shares, strict=True) if share > 0.5]

    def count_texts(self) -> tuple[int, int]:
        """Returns the number of distinct texts, and of cells that are not empty."""
        counts = f"count(DISTINCT lower({self.sql})), count({self.sql})"
        return self.table.fetch(f"SELECT {counts} FROM cells")[0]

    def parse(self, parsers: dict[str, str], rule: str, missing: str = "false") -> dict[str, Any]:
        """Returns the values in each format that fits every cell, or refuses the first misfit.

        `parsers` has the SQL for each format, and `missing` that for the cells which become NaN.
        """
        parsed = {
            name: self.table.floats(f"if({missing}, NULL, coalesce(({sql})::DOUBLE, 'inf'))")
            for name, sql in parsers.items()
        }
        self.refuse(min(map(np.isinf, parsed.values()), key=np.count_nonzero), rule)
        return {name: values for name, values in parsed.items() if not np.isinf(values).any()}

    def refuse(self, is_bad: np.ndarray, rule: str) -> None:
        """Raises an error that quotes the first bad cell, if there is one."""
        if is_bad.any():
            row = int(is_bad.argmax())
            [(text,)] = self.table.fetch(f"SELECT {self.sql} FROM cells WHERE rowid = {row}")
            found = f"{self.name} is {repr(text[:40]) if text else 'empty'}"
            where = f"{self.table.options.data}: in row {row + 1:,} below the header"
            if row == 0 and not is_bad[3:].any():
                rule += ". If the header has several rows, keep only that of the names"
            raise SettingError(f"{literal(where)}, {literal(found)}, but {rule}.")


def join(columns: list[Column]) -> Column | None:
    """Returns some columns as one, with spaces between their cells; or None if there are none."""
    if len(columns) < 2:
        return columns[0] if columns else None
    sql = " || ' ' || ".join(rf"regexp_replace({c.sql}, '^(\d+)[.]0$', '\1')" for c in columns)
    return dataclasses.replace(columns[0], names=tuple(c.name for c in columns), sql=f"({sql})")
