"""Cells as dates, however they were written."""

import datetime
import re

import dateutil.parser
import numpy as np
import pyarrow.compute as pc

from gnnjax.data._columns import short_dates, time_zones
from gnnjax.data._columns.numbers import MISSING
from gnnjax.data._file import listed, option
from gnnjax.data._formats.table import Table, factorize

# dateutil finds a date in nearly anything, so a cell must first show a year.
_YEAR = re.compile(
    r"(?<!\d)(1[6-9]|2[01])\d\d(\D|\d{4}T|$)"  # in four digits
    r"|^(\d\d?/\d\d?/|\d\d[.-]\d\d[.-]|\d\d?\W[A-Za-z]{3,}\W)\d\d\b"  # in two
)
_DAY_AND_MONTH = re.compile(
    r"^\D{0,12}(?P<first>\d\d?) ?(?P<mark>[/.-]) ?(?P<second>\d\d?) ?(?P=mark)"
)
_DECIMAL = re.compile(r"[+-]?\d*[.,]?\d*([eE][+-]?\d+)?")
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_DAY = datetime.timedelta(days=1)


def holds_dates(table: Table, column: int) -> bool:
    """Tells whether most of a column's values name a year and a month."""
    texts = [text for text in table.sample(column, 100) if text.casefold() not in MISSING]
    num_dates = 0
    for text in texts:
        if _YEAR.search(text) and not _DECIMAL.fullmatch(text):
            bare, _ = time_zones.split_offset(text)
            # If the text has both, it does not matter what stands in for them.
            one = _parse_moment(bare, stand_in=1)
            other = _parse_moment(bare, stand_in=2)
            if one is not None and one == other:
                num_dates += 1
    return 2 * num_dates > len(texts)


def infer_day_first(table: Table, column: int, earlier: bool | None = None) -> bool:
    """Tells whether a column's dates have the day first.

    The option decides, or else a day past 12, or else what a saved run found, which is `earlier`.
    Failing those it goes by custom, with a note. It rejects two-digit years that may come first.
    """
    if table.day_first is not None:
        return table.day_first
    if not table.predates_layouts and short_dates.settle_year_first(table, column, earlier):
        return False

    texts = sorted(pc.unique(table.text(column)).to_pylist())
    matches = list(filter(None, map(_DAY_AND_MONTH.match, texts)))
    with_day_first = next((x.string for x in matches if int(x["first"]) > 12), None)
    with_month_first = next((x.string for x in matches if int(x["second"]) > 12), None)
    if with_day_first and with_month_first:
        raise ValueError(
            f"{table.name}: column {table.names[column]!r} has the day first in {with_day_first!r} "
            f"and the month first in {with_month_first!r}; write the dates in one order, or choose "
            f"the order with {option('day_first')}"
        )
    if with_day_first or with_month_first:
        return bool(with_day_first)

    unclear = next((x for x in matches if int(x["first"]) != int(x["second"])), None)
    if unclear is None or earlier is not None:
        return bool(earlier)
    day_first = unclear["mark"] != "/"
    table.note(
        f"{table.names[column]!r}: day and month are ambiguous, and {unclear.string!r} was read "
        f"with the {'day' if day_first else 'month'} first; see {option('day_first')}"
    )
    return day_first


def read_dates(table: Table, column: int, day_first: bool) -> np.ndarray:
    """Returns a column as float64 days since 1970 in UTC, with NaN for a cell that is not a date.

    `day_first` is from `infer_day_first`. A time zone with no unique offset raises an error.
    """
    codes, texts = factorize(table.text(column))
    year_first = False
    if not day_first and not table.predates_layouts:
        year_first = short_dates.need_year_first(texts)

    days = np.full(len(texts), np.nan)
    for code, text in enumerate(texts):
        if table.predates_layouts:
            moment = _parse_moment(text, day_first)
        else:
            try:
                moment = _parse_zoned_moment(text, day_first, year_first)
            except time_zones.UnclearZone as error:
                advice = f"write an offset such as -08:00, or give the column as {option('ignore')}"
                table.refuse_cell(np.argmax(codes == code), column, f"{error}; {advice}")
        if moment is not None:
            days[code] = (moment - _EPOCH) / _DAY

    unread = [texts[code] for code in np.flatnonzero(np.isnan(days))]
    unread = [text for text in unread if text.casefold() not in MISSING]
    if unread:
        table.note(
            f"{listed(unread)} in {table.names[column]!r}: not a valid date, so treated as missing"
        )
    return days[codes]


def _parse_zoned_moment(text: str, day_first: bool, year_first: bool) -> datetime.datetime | None:
    """Returns a text's moment in the time zone that it names, or None if it is not a date.

    A text that names no zone is in UTC. It raises `UnclearZone` for a zone that is unknown or may
    stand for several offsets.
    """
    bare, offset = time_zones.split_offset(text)
    moment = _parse_moment(bare, day_first, year_first)
    if moment is None:
        return None
    if offset is None:
        offset = time_zones.find_offset(bare, moment)
    if offset is None:
        return moment
    return moment.replace(tzinfo=datetime.timezone(offset))


def _parse_moment(
    text: str, day_first: bool = False, year_first: bool = False, stand_in: int = 1
) -> datetime.datetime | None:
    """Returns a text's moment, or None if it has no year or is not a date.

    Only a bare offset such as +02:00 is applied rightly. An abbreviation such as PST is kept as the
    name of a zone with no offset, and a text with neither is in UTC. `stand_in` is the number taken
    for a year or a month that the text lacks.
    """
    try:
        moment = datetime.datetime.fromisoformat(text)  # 100 times as fast as dateutil
    except ValueError:
        try:
            moment = dateutil.parser.parse(
                text,
                default=datetime.datetime(stand_in, stand_in, 1),
                dayfirst=day_first and bool(_DAY_AND_MONTH.match(text)),
                yearfirst=year_first and short_dates.is_short_date(text),
                tzinfos=time_zones.make_zone,
            )
        except (ValueError, ArithmeticError):
            return None
    if moment.year == stand_in:
        return None
    if moment.tzinfo is None:
        return moment.replace(tzinfo=datetime.UTC)
    return moment
