"""Time zones that dateutil would misread: GMT+2, whose sign it turns, and names such as PST."""

import datetime
import functools
import re
import zoneinfo

_WORD = re.compile("[A-Za-z]{2}")
_FROM_UTC = re.compile(
    r"\(?(?<![a-z/])(?:GMT|UTC?) ?(?P<sign>[-+\u2212]) ?(?P<hours>[01]?\d):?(?P<minutes>[0-5]\d)?"
    r"(?![\d:.])\)?(?: \(.*\))?",  # JavaScript adds the zone's full name in brackets
    re.IGNORECASE,
)
_NAME_AFTER_OFFSET = re.compile(r"(?<= [+-]\d{4}) [A-Z]{2,5}$")  # as Go writes: +0200 CEST
_NAME_BEFORE_OFFSET = re.compile(r":\d\d(?:\.\d+)?(?: ?[AP]M)? *([A-Z]{3,5}[+-][\d:.]+)")


class UnclearZone(ValueError):
    """A text's time zone stands for no one offset. The message goes on from the text."""


def split_offset(text: str) -> tuple[str, datetime.timedelta | None]:
    """Returns a text without its GMT+0200 or UTC-5, and that offset, or None if it has none."""
    if not _WORD.search(text):
        return text, None  # most dates, which the searches below would slow down
    match = _FROM_UTC.search(text)
    if match is None:
        return _NAME_AFTER_OFFSET.sub("", text), None
    offset = datetime.timedelta(hours=int(match["hours"]), minutes=int(match["minutes"] or 0))
    if match["sign"] != "+":
        offset = -offset
    bare = f"{text[: match.start()].strip()} {text[match.end() :].strip()}"
    return bare.strip(), offset


def make_zone(name: str | None, seconds: int | None) -> datetime.timezone:
    """Returns the zone for what dateutil found. It keeps a name only if no offset came with it."""
    if seconds is None and name:
        return datetime.timezone(datetime.timedelta(0), name)
    return datetime.timezone(datetime.timedelta(seconds=seconds or 0))


def find_offset(text: str, moment: datetime.datetime) -> datetime.timedelta | None:
    """Returns the offset of the abbreviation that `make_zone` left in a text's `moment`.

    Returns None if there is none, so that the moment is right as it is.

    Raises:
        UnclearZone: Unless the tz database has just one offset of that name in that year.
    """
    if moment.tzinfo is datetime.UTC:
        return None
    signed = _NAME_BEFORE_OFFSET.search(text)
    if signed:
        # POSIX counts EST+5 to the west, and everyone else to the east.
        raise UnclearZone(f"has the time zone {signed[1]}, which may mean east or west of UTC")
    name = moment.tzname() or "UTC"
    if name.startswith("UTC"):  # Python's name for any bare offset
        return None
    offsets = _list_offsets(moment.year).get(name, set())
    if not offsets:
        raise UnclearZone(f"has the time zone {name}, which is not known")
    if len(offsets) > 1:
        meanings = " or ".join(str(datetime.timezone(offset)) for offset in sorted(offsets))
        raise UnclearZone(f"has the time zone {name}, which may be {meanings}")
    (offset,) = offsets
    return offset


@functools.cache
def _list_offsets(year: int) -> dict[str, set[datetime.timedelta]]:
    """Returns the offsets that each zone abbreviation had in January or July of that year."""
    offsets: dict[str, set[datetime.timedelta]] = {}
    for zone in _load_zones():
        for month in (1, 7):  # winter and summer time
            moment = datetime.datetime(year, month, 15, tzinfo=zone)
            offset = moment.utcoffset()
            assert offset is not None
            offsets.setdefault(str(moment.tzname()), set()).add(offset)
    return offsets


@functools.cache
def _load_zones() -> list[zoneinfo.ZoneInfo]:
    """Returns the zones of the system's tz database, which are none if it has no such database."""
    return [zoneinfo.ZoneInfo(key) for key in zoneinfo.available_timezones()]
