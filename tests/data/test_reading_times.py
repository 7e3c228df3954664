"""Time zones and two-digit years are read right, or are refused."""

import dataclasses
import datetime
from pathlib import Path

import numpy as np
import pytest

from gnnjax import data
from gnnjax.data._file import FileBeforeLayouts
from tests.data.tables import features_of, read_texts

EPOCH = datetime.date(1970, 1, 1)
DAILY = [datetime.date(2020, 1, 1) + datetime.timedelta(day) for day in range(500)]
MONTHLY = [datetime.date(2020 + month // 12, 1 + month % 12, 1) for month in range(48)]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_times(cells, **formats):
    rows = "".join(f'{i},{i + 1},"{cell}"\n' for i, cell in enumerate(cells))
    found = read_texts(f"source,target,when\n{rows}", formats=formats, time="when", directed=True)
    return found.inputs["edge_time"]


def read_feature(cells, **options):
    rows = "".join(f'{i},"{cell}"\n' for i, cell in enumerate(cells))
    return read_texts("source,target\n0,1\n", f"id,when\n{rows}", **options)


def count_days(days):
    return [(day - EPOCH).days for day in days]


@pytest.mark.parametrize(
    ("text", "hour"),
    [
        ("2024-03-01 10:00 GMT+0200", 8),
        ("2024-03-01 10:00 UTC+2", 8),
        ("2024-03-01 10:00 utc-3", 13),
        ("2024-03-01T10:00:00UTC+05:30", 4.5),
        ("2024-03-01 10:00 (UTC+01:00)", 9),
        ("2024-03-01 GMT-2", 2),
        ("March 1, 2024 10:00 PM GMT +2", 20),
        ("Fri Mar 01 2024 10:00:00 GMT+0200 (Eastern European Standard Time)", 8),
        ("Fri Mar 01 10:00:00 GMT-08:00 2024", 18),
        ("2024-03-01 10:00:00 +0100 CET", 9),
        ("Fri, 01 Mar 2024 10:00:00 -0800 (PST)", 18),
        ("Fri Mar 1 10:00:00 CET 2024", 9),
        ("2024-03-01 10:00 EST", 15),
        ("01-MAR-2024 10:00 GMT", 10),
        ("March 1, 2024 10:00 Z", 10),
    ],
)
def test_a_time_zone_is_applied(text, hour):
    midnight, moment = read_times(["2024-03-01 00:00", text])
    assert 24 * (moment - midnight) == pytest.approx(hour)


@pytest.mark.parametrize("zone", ["PST", "IST", "CST", "XYZ", "EST+5"])
def test_a_time_zone_with_no_one_offset_is_refused(zone):
    cells = ["2024-03-01 09:00", f"2024-03-01 10:00 {zone}"]
    for read in (read_times, read_feature):
        with pytest.raises(ValueError, match=r"line 3: .* has the time zone .* write an offset"):
            read(cells)


@pytest.mark.parametrize("spelling", ["%y-%m-%d", "%y/%m/%d", "%y.%m.%d", "%y-%m-%d 00:00"])
@pytest.mark.parametrize("days", [DAILY, MONTHLY, DAILY[:5]])
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_year_that_may_come_first_is_asked_for(spelling, days, shuffled):
    if shuffled:
        days = list(np.random.default_rng(0).permutation(days))
    cells = [day.strftime(spelling) for day in days]
    with pytest.raises(ValueError, match=r"--day-first.* no for the year first"):
        read_times(cells)
    assert read_times(cells, day_first=False).tolist() == count_days(days)


def test_a_year_that_may_come_before_a_months_name_is_refused():
    with pytest.raises(ValueError, match="year first or last"):
        read_times([day.strftime("%y-%b-%d") for day in DAILY])


@pytest.mark.parametrize("spelling", ["%d-%m-%y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y"])
def test_a_year_that_comes_last_needs_no_option(spelling):
    assert read_times([day.strftime(spelling) for day in DAILY]).tolist() == count_days(DAILY)


def test_a_year_that_can_be_no_day_comes_first():
    days = [datetime.date(1999, 1, 2) + datetime.timedelta(7 * week) for week in range(200)]
    assert read_times([day.strftime("%y-%m-%d") for day in days]).tolist() == count_days(days)


def test_a_saved_run_remembers_that_the_year_comes_first():
    cells = [day.strftime("%y-%m-%d") for day in DAILY]
    found = read_feature(cells, formats={"day_first": False})
    again = read_feature(cells[:2], schema=found.schema)
    assert features_of(again).tolist() == features_of(found)[:2].tolist()


def test_a_run_saved_before_layouts_reads_zones_as_it_did():
    schema = read_feature(["2024-03-01", "2025-03-01"]).schema
    Path("nodes").write_text("id,when\n0,2024-03-01 12:00 PST\n1,2024-03-01 12:00 GMT+6\n")
    earlier = dataclasses.replace(schema, layout=None)
    found = data.read("edges", FileBeforeLayouts("nodes"), schema=earlier)
    assert features_of(found).ravel().tolist() == [19783.5, 19783.75]


def test_two_spellings_of_one_day_do_not_settle_where_the_year_is():
    with pytest.raises(ValueError, match="day_first"):
        read_times(["10-01-05", "15-1-02", "15-01-02", "20-02-04"])
