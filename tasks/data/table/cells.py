"""How a table's numbers and dates may be spelt, as DuckDB's expressions that read them."""

import calendar
import re

import numpy as np

MISSING = ["na", "n/a", "#n/a", "nan", "null", "none", "-", "--", ".", "?"]
# For each decimal mark: itself, and what may stand between thousands.
MARKS = {"point": (".", ", "), "comma": (",", ". ")}
MONEY = r"[A-Z]{0,2}[$¢-¥฿₠-₿￥]|USD|EUR|GBP|CHF|JPY|CNY|INR|kr|zł|Kč|円|元"
_SIGNS = f"(?:[+\u2212 %-]|{MONEY})*"
_DIGITS = r"[.,]?\d+( \d{3}|[.,]\d{3}(?=[., ]))*([.,]\d*)?([eE][+-]?\d+)?"
LIKE_A_NUMBER = f"^{_SIGNS}{_DIGITS}{_SIGNS}$"
_NAMES = [name.lower() for name in (*calendar.month_name[1:], *calendar.day_name)]
NAMES_OF_TIMES = [each for name in _NAMES for each in (name, name[:3])]
SPELLINGS = [
    *("ISO", "%Y.%m.%d", "%Y%m%d", "%Y %m %d", "%Y %m %d %H", "%Y-%m-%d %H"),
    *("%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%G-W%V", "%GW%V"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%b %d, %Y", "%B %d, %Y"),
    *("%Y-%m", "%Y/%m", "%Y.%m", "%Y %m", "%Y%m", "%YM%m", "%m/%Y", "%m-%Y", "%m.%Y"),
    *("%b %d %Y", "%b %Y", "%B %Y", "%b-%Y", "%b-%y", "%Y %b", "%Y %B", "%Y-%b", "quarters"),
]
LIKE_A_DATE = (
    r"(\d\d){3,7}([.]0)?|\d{4}[.]\d\d|\d\d[.]\d{4}|\d+[.]\d+[.].*|\d+[A-Za-z]+\d+"
    r"|\w*\d[-/ ].+|\w+[-/ ].*\d.*"
)
_TIME = r"(:\d\d(?:[.]\d+)?(?: [AP]M)?) ?"
ZONE = _TIME + r"(?:(?:GMT|UTC)?[+-]\d[\d:]*|Z|UTC|\w+/[\w/]+)$"
_TIMES_OF_DAY = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_LIKE_AMOUNTS = r"%Y(%[mdHMS])+|%Y[.]%m|%m[.]%Y"
_LAST_OF_TWO_DIGITS = 2039


def literal(text: str) -> str:
    """Returns a text in SQL."""
    return "'" + text.replace("'", "''") + "'"


def as_number(cell: str, mark: str) -> str:
    """Returns a cell's number, which is NULL unless it is written with this decimal mark."""
    decimal, between = MARKS[mark]
    pattern = rf"[+-]?([1-9]\d{{0,2}}([{between}]\d{{3}})+|\d*)([{decimal}]\d*)?([eE][+-]?\d+)?"
    text = f"replace({cell}, '\u2212', '-')"
    plain = f"replace(replace(replace({text}, ' ', ''), '{between[0]}', ''), ',', '.')"
    return f"CASE WHEN regexp_full_match({text}, '{pattern}') THEN try_cast({plain} AS DOUBLE) END"


def _as_timestamp(cell: str, spelling: str) -> str:
    # BST is London's or Dhaka's, so such a time stays local. A stored "iso" takes DuckDB's guess.
    if spelling != "iso":
        cell = rf"regexp_replace({cell}, '{_TIME}[A-Za-z]{{3,5}}$', '\1')"
        spelling = spelling.removesuffix("%Z").strip()
    if spelling.lower() == "iso":
        return f"try_cast({cell} AS TIMESTAMPTZ)"
    if spelling == "quarters":
        cell = rf"regexp_replace({cell}, '^([Qq]\d)[- ]?(\d+)$', '\2\1')"
        year, quarter = f"try_cast({cell}[:4] AS INT)", f"try_cast({cell}[-1] AS INT)"
        date = f"try_cast({year} || '-' || (3 * {quarter} - 2) || '-1' AS TIMESTAMP)"
        return rf"if(regexp_full_match({cell}, '\d{{4}}([- ]|[- ]?[Qq])[1-4]'), {date}, NULL)"
    endings = [""] if re.search("%[HI]", spelling) else _TIMES_OF_DAY
    formats = ", ".join(literal(spelling + ending) for ending in endings)
    if re.fullmatch(_LIKE_AMOUNTS, spelling):  # a date only if it is recent, and has every digit
        date = f"try_strptime(regexp_replace({cell}, '[.]0$', ''), [{formats}])"
        is_whole = f"starts_with({cell}, strftime({date}, '{spelling}'))"
        return f"CASE WHEN {is_whole} AND year({date}) BETWEEN 1700 AND 2099 THEN {date} END"
    date = f"try_strptime({cell}, [{formats}])"
    if "%y" in spelling:  # DuckDB takes 50 for 2050
        return f"({date} - to_years(if(year({date}) > {_LAST_OF_TWO_DIGITS}, 100, 0)))"
    return date


def as_date(cell: str, spelling: str) -> str:
    """Returns a cell's microseconds from 1970, which are NULL unless it is a date so spelt."""
    time = f"epoch_us({_as_timestamp(cell, spelling)})"
    earliest = np.datetime64("1000", "us").astype(np.int64)  # DuckDB takes 81 for a year of %Y
    return f"CASE WHEN {time} >= {earliest} THEN {time} END"
