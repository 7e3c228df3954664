"""Cells as dates, however they were written."""

import datetime
import re

import dateutil.parser
import numpy as np

from gnnjax.data._columns.numbers import MISSING
from gnnjax.data._file import listed, option
from gnnjax.data._formats.table import Table, factorize

# dateutil finds a date in nearly anything, so a cell must first show a year.
_YEAR = re.compile(
    r"(?<!\d)(1[6-9]|2[01])\d\d(\D|\d{4}T|$)"  # in four digits
    r"|^(\d\d?/\d\d?/|\d\d[.-]\d\d[.-]|\d\d?\W[A-Za-z]{3,}\W)\d\d\b"  # in two, at the end
)
_DAY_AND_MONTH = re.compile(r"^\D{0,12}(\d\d?) ?([/.-]) ?(\d\d?) ?\2")
_DECIMAL = re.compile(r"[+-]?\d*[.,]?\d*([eE][+-]?\d+)?")
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def is_dates(table: Table, column: int) -> bool:
    """Whether most of its values name a year and a month."""
    texts = [text for text in table.sample(column, 100) if text.casefold() not in MISSING]
    shown = [text for text in texts if _YEAR.search(text) and not _DECIMAL.fullmatch(text)]
    days = [_days(text, False) for text in shown]
    return 2 * sum(x == _days(y, False, 2) for x, y in zip(days, shown, strict=True)) > len(texts)


def is_day_first(table: Table, column: int, earlier: bool | None = None) -> bool:
    """By the option, or else by a day past 12, or else as `earlier`, or else by custom."""
    if table.day_first is not None:
        return table.day_first
    found = [x for text in factorize(table.text(column))[1] if (x := _DAY_AND_MONTH.match(text))]
    day, month = (next((x.string for x in found if int(x[i]) > 12), None) for i in (1, 3))
    if day and month:
        raise ValueError(
            f"{table.name}: column {table.names[column]!r} has the day first in {day!r} and the "
            f"month first in {month!r}; mend it, or set {option('day_first')} for the others"
        )
    if day or month:
        return bool(day)
    unclear = next((x for x in found if int(x[1]) != int(x[3])), None)
    if unclear is None or earlier is not None:
        return bool(earlier)
    day_first = unclear[2] != "/"
    table.note(
        f"{table.names[column]!r}: day and month are ambiguous, and {unclear.string!r} was read "
        f"with the {'day' if day_first else 'month'} first; see {option('day_first')}"
    )
    return day_first


def dates(table: Table, column: int, day_first: bool) -> np.ndarray:
    """Days since 1970 in UTC, with NaN for a cell that is no date."""
    codes, texts = factorize(table.text(column))
    days = np.array([_days(text, day_first) for text in texts], np.float64)
    if odd := [
        texts[i] for i in np.flatnonzero(np.isnan(days)) if texts[i].casefold() not in MISSING
    ]:
        table.note(f"{listed(odd)} in {table.names[column]!r}: no date, so taken as missing")
    return days[codes]


def _days(text: str, day_first: bool, default: int = 1) -> float:
    """`default` stands in for a year and a month that the text lacks."""
    try:
        moment = datetime.datetime.fromisoformat(text)  # 100 times as fast as dateutil
    except ValueError:
        try:
            moment = dateutil.parser.parse(
                text,
                default=datetime.datetime(default, default, 1),
                dayfirst=day_first and bool(_DAY_AND_MONTH.match(text)),
                tzinfos=lambda name, offset: offset or 0,
            )
        except (ValueError, ArithmeticError):
            return np.nan
    moment = moment.replace(tzinfo=moment.tzinfo or datetime.UTC)
    return np.nan if moment.year == default else (moment - _EPOCH) / datetime.timedelta(1)
