"""The formats of numbers and dates, and the SQL that parses a cell in each."""

import calendar
import re

import numpy as np

# For each decimal mark: its character, and those that may separate thousands.
DECIMAL_MARKS = {"point": (".", ", "), "comma": (",", ". ")}
CURRENCY = r"[A-Z]{0,2}[$¢-¥฿₠-₿￥]|USD|EUR|GBP|CHF|JPY|CNY|INR|kr|zł|Kč|円|元"
_SIGNS = f"(?:[+\u2212 %-]|{CURRENCY})*"
_DIGITS = r"[.,]?\d+( \d{3}|[.,]\d{3}(?=[., ]))*([.,]\d*)?([eE][+-]?\d+)?"
LIKE_A_NUMBER = f"^{_SIGNS}{_DIGITS}{_SIGNS}$"

_FULL_NAMES = [name.lower() for name in (*calendar.month_name[1:], *calendar.day_name)]
MONTHS_AND_DAYS = [each for name in _FULL_NAMES for each in (name, name[:3])]
DATE_FORMATS = [
    *("ISO", "%Y.%m.%d", "%Y%m%d", "%Y %m %d", "%Y %m %d %H", "%Y-%m-%d %H"),
    *("%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%G-W%V", "%GW%V"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%b %d, %Y", "%B %d, %Y"),
    *("%Y-%m", "%Y/%m", "%Y.%m", "%Y %m", "%Y%m", "%YM%m", "%m/%Y", "%m-%Y", "%m.%Y"),
    *("%b %d %Y", "%b %Y", "%B %Y", "%b-%Y", "%b-%y", "%Y %b", "%Y %B", "%Y-%b", "quarters"),
]
LIKE_A_DATE = (
    r"^((\d\d){3,7}([.]0)?|\d{4}[.]\d\d|\d\d[.]\d{4}|\d+[.]\d+[.].*|\d+[A-Za-z]+\d+"
    r"|\w*\d[-/ ].+|\w+[-/ ].*\d.*)$"
)
_END_OF_TIME = r"(:\d\d(?:[.]\d+)?(?: [AP]M)?) ?"
TIME_ZONE = _END_OF_TIME + r"(?:(?:GMT|UTC)?[+-]\d[\d:]*|Z|UTC|\w+/[\w/]+)$"
_TIMES_OF_DAY = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_NUMERIC_FORMATS = r"%Y(%[mdHMS])+|%Y[.]%m|%m[.]%Y"
_LAST_TWO_DIGIT_YEAR = 2039


def quoted(text: str) -> str:
    """Returns a text as a string literal of SQL."""
    return "'" + text.replace("'", "''") + "'"


def number_sql(cell: str, mark: str) -> str:
    """Returns SQL for a cell's number, which is NULL unless it has this decimal mark or none."""
    decimal, between = DECIMAL_MARKS[mark]
    pattern = rf"[+-]?([1-9]\d{{0,2}}([{between}]\d{{3}})+|\d*)([{decimal}]\d*)?([eE][+-]?\d+)?"
    text = f"replace({cell}, '\u2212', '-')"
    plain = f"replace(replace(replace({text}, ' ', ''), '{between[0]}', ''), ',', '.')"
    return f"CASE WHEN regexp_full_match({text}, '{pattern}') THEN try_cast({plain} AS DOUBLE) END"


def _timestamp_sql(cell: str, date_format: str) -> str:
    # BST may be London's zone or Dhaka's, so abbreviations are dropped. Only "iso" lets DuckDB
    # guess, as the splits in checkpoints that name that format were cut at the guessed times.
    if date_format != "iso":
        cell = rf"regexp_replace({cell}, '{_END_OF_TIME}[A-Za-z]{{3,5}}$', '\1')"
        date_format = date_format.removesuffix("%Z").strip()
    if date_format.upper() == "ISO":
        return f"try_cast({cell} AS TIMESTAMPTZ)"
    if date_format == "quarters":
        cell = rf"regexp_replace({cell}, '^([Qq]\d)[- ]?(\d+)$', '\2\1')"
        year, quarter = f"try_cast({cell}[:4] AS INT)", f"try_cast({cell}[-1] AS INT)"
        date = f"try_cast({year} || '-' || (3 * {quarter} - 2) || '-1' AS TIMESTAMP)"
        return rf"if(regexp_full_match({cell}, '\d{{4}}([- ]|[- ]?[Qq])[1-4]'), {date}, NULL)"
    endings = [""] if re.search("%[HI]", date_format) else _TIMES_OF_DAY
    formats = ", ".join(quoted(date_format + ending) for ending in endings)
    if re.fullmatch(_NUMERIC_FORMATS, date_format):  # an amount could pass for such a date
        date = f"try_strptime(regexp_replace({cell}, '[.]0$', ''), [{formats}])"
        has_digits = f"starts_with({cell}, strftime({date}, '{date_format}'))"
        return f"CASE WHEN {has_digits} AND year({date}) BETWEEN 1700 AND 2099 THEN {date} END"
    date = f"try_strptime({cell}, [{formats}])"
    if "%y" in date_format:  # DuckDB takes 50 for 2050
        return f"({date} - to_years(if(year({date}) > {_LAST_TWO_DIGIT_YEAR}, 100, 0)))"
    return date


def date_sql(cell: str, date_format: str) -> str:
    """Returns SQL for a cell's microseconds from 1970, which is NULL unless it has this format."""
    time = f"epoch_us({_timestamp_sql(cell, date_format)})"
    earliest = np.datetime64("1000", "us").astype(np.int64)  # DuckDB takes 81 for a year of %Y
    return f"CASE WHEN {time} >= {earliest} THEN {time} END"
