"""The time now, and calendar arithmetic."""

from __future__ import annotations

import calendar
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

from ponder.core.errors import ToolError, UsageError
from ponder.toolkits.spelling import nearest
from ponder.tools import Toolkit, tool

Unit = Literal["years", "months", "weeks", "days", "hours", "minutes"]

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# People write EST all year for the clock in New York. The zone of that name never changes.
_ABBREVIATED = {
    "ET EST EDT": "America/New_York",
    "CT CDT": "America/Chicago",
    "MT MDT": "America/Denver",
    "PT PST PDT": "America/Los_Angeles",
    "AKST AKDT": "America/Anchorage",
    "CEST": "Europe/Paris",
    "EEST": "Europe/Athens",
    "JST": "Asia/Tokyo",
    "KST": "Asia/Seoul",
    "NZST NZDT": "Pacific/Auckland",
    "AEDT": "Australia/Sydney",
    "AEST": "Australia/Sydney or Australia/Brisbane",
    "BST": "Europe/London or Asia/Dhaka",
    "CST": "America/Chicago or Asia/Shanghai",
    "IST": "Asia/Kolkata, Europe/Dublin or Asia/Jerusalem",
    "MST": "America/Denver or America/Phoenix",
}


class DateToolkit(Toolkit):
    """Tools for dates and times: `date_now`, `date_add`, `date_diff` and `date_convert`.

    Args:
        timezone: The zone of "now", and of any time given without an offset: "Europe/Paris".
        prefix: Text to add before each tool's name.
    """

    def __init__(self, timezone: str = "UTC", *, prefix: str = "") -> None:
        try:
            self._zone = _zone(timezone)
        except ToolError as error:
            raise UsageError(str(error)) from None
        methods = (self.date_now, self.date_add, self.date_diff, self.date_convert)
        tools = [tool(method, repeatable=True, category="date") for method in methods]
        super().__init__(tools, prefix=prefix)

    def date_now(self, timezone: str | None = None) -> str:
        """The current date, time and weekday."""
        return _shown(datetime.now(_zone(timezone) if timezone else self._zone))

    def date_add(self, date: str, amount: int, unit: Unit = "days") -> str:
        """Add to an ISO date or time. A negative amount goes back."""
        start = self._read(date)
        try:
            if unit in ("years", "months"):
                return _shown(_add_months(start, amount * 12 if unit == "years" else amount))
            if unit in ("weeks", "days"):  # the same time on the clock, even if the clocks change
                return _shown(start + timedelta(**{unit: amount}))
            moment = self._moment(start)
            later = moment.astimezone(UTC) + timedelta(**{unit: amount})
            return _shown(later.astimezone(moment.tzinfo))
        except (OverflowError, ValueError):
            raise ToolError("The result is outside the years 1 to 9999.") from None

    def date_diff(self, start: str, end: str) -> str:
        """The time from one ISO date or time to another."""
        first, last = self._read(start), self._read(end)
        if not isinstance(first, datetime) and not isinstance(last, datetime):
            return _days_between(first, last)
        seconds = round(self._moment(last).timestamp() - self._moment(first).timestamp())
        days, rest = divmod(abs(seconds), 86_400)
        sign = "-" if seconds < 0 else ""
        return f"{sign}{days} days {timedelta(seconds=rest)} ({round(seconds / 3600, 2)} hours)"

    def date_convert(self, time: str, timezone: str) -> str:
        """An ISO time in another zone, such as Asia/Tokyo."""
        try:
            return _shown(self._moment(self._read(time)).astimezone(_zone(timezone)))
        except OverflowError:
            raise ToolError("The result is outside the years 1 to 9999.") from None

    def _read(self, text: str) -> date:
        text = text.partition("(")[0].strip()  # a result of these tools is fine as input
        if text.lower() in ("now", "today"):
            now = datetime.now(self._zone)
            return now if text.lower() == "now" else now.date()
        try:
            if len(text) <= len("2024-02-29"):
                return date.fromisoformat(text)
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise ToolError(
                f"{text[:40]!r} is not a real date in the form 2024-02-29 or 2024-02-29T14:30."
            ) from None
        local = moment.replace(tzinfo=self._zone)
        return local if moment.utcoffset() in (None, local.utcoffset()) else moment

    def _moment(self, value: date) -> datetime:
        return value if isinstance(value, datetime) else datetime.combine(value, time(), self._zone)


def _zone(name: str) -> tzinfo:
    if name.upper() == "UTC":  # needs no zone database, which Windows lacks
        return UTC
    meant = next((z for short, z in _ABBREVIATED.items() if name.upper() in short.split()), None)
    if meant and " or " in meant:
        raise ToolError(f"{name} can mean {meant}. Name the zone.")
    try:
        return ZoneInfo(meant or name)
    except (LookupError, ValueError, OSError):
        close = nearest(name, sorted(available_timezones())) or ["a name such as Europe/Paris"]
        raise ToolError(f"No time zone {name[:40]!r}. Try {', '.join(close)}.") from None


def _add_months(start: date, months: int) -> date:
    """Add months to a date. A day that the new month lacks becomes its last day."""
    year, index = divmod(start.year * 12 + start.month - 1 + months, 12)
    day = min(start.day, calendar.monthrange(year, index + 1)[1])
    return start.replace(year=year, month=index + 1, day=day)


def _days_between(start: date, end: date) -> str:
    early, late = sorted((start, end))
    months = (late.year - early.year) * 12 + late.month - early.month
    months -= _add_months(early, months) > late
    days = (late - _add_months(early, months)).days
    parts = f" ({months // 12} years, {months % 12} months, {days} days)" if months else ""
    return f"{(end - start).days} days{parts}"


def _shown(value: date) -> str:
    text = value.isoformat(timespec="seconds") if isinstance(value, datetime) else value.isoformat()
    return f"{text} ({_WEEKDAYS[value.weekday()]})"
