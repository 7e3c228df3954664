"""Dates with a two-digit year, such as 20-01-02, whose year may come first or last."""

import datetime
import itertools
import re
from typing import NamedTuple

import dateutil.parser
import pyarrow.compute as pc

from gnnjax.data._file import option
from gnnjax.data._formats.table import Table

_SHORT_DATE = re.compile(r"(\d\d?)([-/. ])(\d\d?|[A-Za-z]{3,})\2(\d\d?)(?!\d)")
_MONTH_NAMES = dateutil.parser.parserinfo()
_SHARE_OF_TYPOS = 0.1  # an order is not ruled out by so few impossible dates
_MANY_DAYS = 20  # distinct days of the month that a long column of dates is sure to have


class _Fields(NamedTuple):
    """A short date's three fields as they were written. The middle may be a month's name."""

    first: str
    middle: str
    last: str


def is_short_date(text: str) -> bool:
    """Tells whether a text starts with a date that has no four-digit year."""
    return _SHORT_DATE.match(text) is not None


def need_year_first(texts: list[str]) -> bool:
    """Tells whether short dates in digits that do not start with the day start with the year.

    They do if they cannot start with the month.
    """
    dates = [date for date in _split_dates(texts) if date.middle.isdecimal()]
    if not dates:
        return False
    return _measure_fit(dates, "ymd") > _measure_fit(dates, "mdy") + _SHARE_OF_TYPOS


def settle_year_first(table: Table, column: int, earlier: bool | None) -> bool:
    """Tells whether a column has short dates with the year first, and raises if that is unclear.

    `earlier` is whether a saved run's dates had the day first, or None if there is no such run.
    """
    texts = pc.unique(table.text(column)).to_pylist()  # in the order of the rows
    dates = _split_dates(texts)
    if not dates:
        return False
    if earlier is not None:
        return not earlier and need_year_first(texts)

    year_first = _measure_fit(dates, "ymd")
    year_last = max(_measure_fit(dates, "dmy"), _measure_fit(dates, "mdy"))
    if year_first > year_last + _SHARE_OF_TYPOS:
        return True
    if year_first == 0 or year_last > year_first + _SHARE_OF_TYPOS or _show_year_last(dates):
        return False

    example = next(filter(is_short_date, texts))
    advice = f"write the year in four digits, or set {option('day_first')} to yes for the day first"
    if need_year_first(texts):
        advice += ", or to no for the year first"
    elif dates[0].middle.isdecimal():
        advice += ", or to no for the month first"
    raise ValueError(
        f"{table.name}: in column {table.names[column]!r}, dates such as {example!r} may have the "
        f"year first or last; {advice}"
    )


def _split_dates(texts: list[str]) -> list[_Fields]:
    """Returns the fields of the short dates among the texts, in the order that they first appear.

    Fields that are written alike count once. The list is empty if under half of the texts are short
    dates.
    """
    matches = list(filter(None, map(_SHORT_DATE.match, texts)))
    if 2 * len(matches) < len(texts):
        return []
    return [_Fields(*fields) for fields in dict.fromkeys(x.group(1, 3, 4) for x in matches)]


def _read_date(fields: _Fields, field_order: str) -> datetime.date | None:
    """Returns the date that the fields give in a `field_order` such as "ymd", or None if none.

    The year must have two digits. Its century is of no account here, and is taken as this one.
    """
    parts = dict(zip(field_order, fields, strict=True))
    if len(parts["y"]) != 2:
        return None
    try:
        month = _MONTH_NAMES.month(parts["m"]) or int(parts["m"])
        return datetime.date(2000 + int(parts["y"]), month, int(parts["d"]))
    except ValueError:
        return None


def _measure_fit(dates: list[_Fields], field_order: str) -> float:
    """Returns the fraction of the dates that exist in a `field_order`. There must be some."""
    return sum(_read_date(date, field_order) is not None for date in dates) / len(dates)


def _show_year_last(dates: list[_Fields]) -> bool:
    """Tells whether dates that exist in both orders show that their year comes last.

    They do if the first field varies as days do, the last varies less, and the order of the rows
    does not speak for the year first.
    """
    firsts = {int(date.first) for date in dates}
    lasts = {int(date.last) for date in dates}
    varies_as_days = len(firsts) >= min(len(dates) / 2, _MANY_DAYS)
    if not varies_as_days or max(lasts) - min(lasts) >= max(firsts) - min(firsts):
        return False
    if not _are_sorted(dates, "ymd"):
        return True
    return _are_sorted(dates, "dmy") or _are_sorted(dates, "mdy")


def _are_sorted(dates: list[_Fields], field_order: str) -> bool:
    """Tells whether the dates never fall or never rise, when read in a `field_order` like "ymd".

    It is false if any of them does not exist when it is read so.
    """
    days = list(filter(None, (_read_date(date, field_order) for date in dates)))
    # Two spellings of one day, such as 20-1-02 and 20-01-02, neither rise nor fall.
    directions = {one < other for one, other in itertools.pairwise(days) if one != other}
    return len(days) == len(dates) and len(directions) <= 1
