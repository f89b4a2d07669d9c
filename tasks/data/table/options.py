"""The settings that say how a table's file is read."""

import dataclasses
import os
import re

from dnc._util import checks
from dnc._util.checks import SettingError, literal
from dnc.tasks import _base

COLUMN_LISTS = ("time_column", "group_column", "input_columns", "categorical_columns")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The fields of `Table` that the reader needs. `Table` documents them."""

    data: str | os.PathLike[str] = ""
    target: str = ""
    time_column: str | None = None
    group_column: str | None = None
    input_columns: str | None = None
    categorical_columns: str | None = None
    date_format: str | None = None
    decimal_mark: str | None = None
    missing_value: str | float | None = None
    separator: str | None = None
    encoding: str | None = None
    quote: str | None = None
    test_from: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "data", _base.absolute(self.data))
        if self.decimal_mark is not None:
            checks.choice("decimal_mark", self.decimal_mark, ("point", "comma"))
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        for name in "separator", "quote":
            if not re.fullmatch(r"[^\r\n]?", str(mark := getattr(self, name) or "")):
                raise SettingError(f"@{name}={literal(mark)!r} must be one character.")
        if self.target == "":
            raise SettingError("The table task needs @data, and a @target: the column to forecast.")
        for name in "target", "test_from", "date_format", "missing_value", *COLUMN_LISTS:
            if (value := getattr(self, name)) is not None:
                parts = value if isinstance(value, list | tuple) else [value]
                object.__setattr__(self, name, ",".join(map(str, parts)).strip())
