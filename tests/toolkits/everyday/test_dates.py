from datetime import UTC, datetime, timedelta

import pytest

from ponder.core.errors import ToolError, UsageError
from ponder.toolkits import DateToolkit

paris = DateToolkit("Europe/Paris")


def test_now_is_in_the_zone_asked_for():
    before = datetime.now(UTC).replace(microsecond=0)
    tokyo = DateToolkit("Asia/Tokyo")
    found = [
        datetime.fromisoformat(t.split()[0]) for t in (tokyo.date_now(), tokyo.date_now("utc"))
    ]
    assert [moment.utcoffset() for moment in found] == [timedelta(hours=9), timedelta(0)]
    assert all(before <= moment <= datetime.now(UTC) for moment in found)


@pytest.mark.parametrize(
    ("start", "amount", "unit", "end"),
    [
        ("2024-01-31", 1, "months", "2024-02-29 (Thursday)"),
        ("2024-02-29 (Thursday)", -1, "years", "2023-02-28 (Tuesday)"),
        ("2024-12-25", 2, "weeks", "2025-01-08 (Wednesday)"),
        ("2024-03-30 12:00", 1, "days", "2024-03-31T12:00:00+02:00 (Sunday)"),
        ("2024-03-30T12:00+01:00", 24, "hours", "2024-03-31T13:00:00+02:00 (Sunday)"),
        ("2024-10-27T02:30+01:00", 10, "minutes", "2024-10-27T02:40:00+01:00 (Sunday)"),
        ("2024-01-01T00:00Z", -1, "minutes", "2023-12-31T23:59:00+00:00 (Sunday)"),
    ],
)
def test_adding_follows_the_calendar_and_the_clocks(start, amount, unit, end):
    assert paris.date_add(start, amount, unit) == end


@pytest.mark.parametrize(
    ("start", "end", "gap"),
    [
        ("2024-02-28", "2024-03-01", "2 days"),
        ("2024-03-01", "2024-02-28", "-2 days"),
        ("2023-06-15", "2024-08-14", "426 days (1 years, 1 months, 30 days)"),
        ("2024-03-30T12:00", "2024-03-31T12:00", "0 days 23:00:00 (23.0 hours)"),
        ("today", "today", "0 days"),
    ],
)
def test_the_time_between(start, end, gap):
    assert paris.date_diff(start, end) == gap


def test_converting_between_zones():
    assert paris.date_convert("2024-07-01 20:00", "Asia/Tokyo") == (
        "2024-07-02T03:00:00+09:00 (Tuesday)"
    )


def test_bad_input_names_its_cause():
    for written in ("03/04/2024", "2023-02-29"):
        with pytest.raises(ToolError, match="not a real date in the form"):
            paris.date_add(written, 1)
    with pytest.raises(ToolError, match="years 1 to 9999"):
        paris.date_add("2024-01-01", 10**30, "years")
    with pytest.raises(ToolError, match="Try Asia/Tokyo"):
        paris.date_now("tokyo")
    with pytest.raises(UsageError, match="No time zone"):
        DateToolkit("Mars/Olympus")


def test_the_tools_take_a_prefix():
    assert DateToolkit(prefix="my").tools[0].name == "my_date_now"


def test_an_abbreviation_is_its_regions_clock_or_is_refused():
    convert = DateToolkit().date_convert
    assert convert("2025-07-01T16:00Z", "EST").startswith("2025-07-01T12:00:00-04:00")
    assert convert("2025-01-01T16:00Z", "pdt").startswith("2025-01-01T08:00:00-08:00")
    with pytest.raises(ToolError, match="America/Denver or America/Phoenix"):
        convert("2025-07-01T16:00Z", "MST")
