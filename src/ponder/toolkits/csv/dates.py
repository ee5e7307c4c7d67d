"""Dates as people write them: 2024-01-31, 31/01/2024, 1/31/24 5:30 PM, 31 Jan 2024."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime
from functools import cache, lru_cache

from ponder.toolkits.csv.cast import Cast, matches
from ponder.toolkits.csv.names import literal, shown

_NUMERIC = [f"%d{mark}%m{mark}{year}" for year in ("%Y", "%y") for mark in "/.-"]
_DAYS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d-%b-%Y", "%d-%b-%y", "%d %b %y", "%d/%b/%Y"),
    *("%d %b %Y", "%b %d, %Y", "%b %d %Y", "%d %B %Y", "%B %d, %Y", "%B %d %Y"),
]
_CLOCKS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f"]
_TIMES = [
    "",
    *(gap + clock + zone for gap in " T" for clock in _CLOCKS for zone in ("", "Z", "%z")),
    *(" %I:%M %p", " %I:%M:%S %p"),
]
_FIELDS = {
    "%Y": "[1-9][0-9]{3}",
    "%y": "[0-9]{2}",
    "%b": "[A-Za-z]{3}",
    "%B": "[A-Za-z]{4,9}",
    "%f": "[0-9]{1,6}",
    "%p": "[AaPp][Mm]",
    "%z": "[-+][0-9]{2}:?[0-9]{2}",
    "%M": "[0-9]{2}",
    "%S": "[0-9]{2}",
    ".": "[.]",
}


def is_date(value: str) -> bool:
    return bool(_format(value, True) or _format(value, False))


def day_orders(values: list[str]) -> set[bool]:
    """The settings of `day_first` under which every value is a date."""
    return {first for first in (True, False) if all(_format(value, first) for value in values)}


def needs_order(value: str) -> bool:
    return _format(value, True) != _format(value, False)


def read_dates(cell: str, values: list[str], day_first: bool) -> Cast:
    """The cast for values that are all dates in this order."""
    formats = sorted({form for value in values if (form := _format(value, day_first))})
    zoned = {form.endswith(("Z", "%z")) for form in formats}
    if len(zoned) > 1:
        return Cast("VARCHAR", cell, warning="is text, as only some of its times have a zone")
    kind = "TIMESTAMP" if any("%M" in form for form in formats) else "DATE"
    cases = " ".join(
        f"WHEN {matches(cell, _pattern(form))} THEN {_convert(cell, form, kind)}"
        for form in formats
    )
    notes = [f"has dates written {', '.join(formats)}"] * (formats != ["%Y-%m-%d"])
    notes += ["given in UTC"] * (True in zoned)
    short_years = any("%y" in form for form in formats)
    warning = "has two-digit years, read as 1969 to 2068" if short_years else ""
    return Cast(kind, f"CASE {cases} END", ", ".join(notes), warning)


def undecided_dates(cell: str, values: list[str], example: str) -> Cast:
    """Text, for as long as no value shows whether the day or the month comes first."""
    both = " AND ".join(f"{read_dates(cell, values, first).sql} NOTNULL" for first in (True, False))
    return Cast(
        "VARCHAR",
        f"CASE WHEN {both} THEN {cell} END",
        warning=f"is text, as {shown(example)} could have the day or the month first "
        "(set day_first=)",
    )


def _convert(cell: str, form: str, kind: str) -> str:
    if form == "%Y-%m-%d":  # a cast is several times faster
        return f"TRY_CAST({cell} AS DATE)::{kind}"
    return f"try_strptime({cell}, {literal(form)})::{kind}"


@lru_cache(maxsize=4096)
def _format(value: str, day_first: bool) -> str | None:
    if not 6 <= len(value) <= 45:
        return None
    for form in _formats_like(value, day_first):
        with suppress(ValueError):
            datetime.strptime(value, form)
            return form
    return None


def _formats_like(value: str, day_first: bool) -> list[str]:
    numeric = _NUMERIC if day_first else ["%m" + f[2] + "%d" + f[5:] for f in _NUMERIC]
    return [
        day + time
        for day in _DAYS + numeric
        if (start := _compiled(day).match(value))
        for time in _TIMES
        if _compiled(time).fullmatch(value, start.end())
    ]


def _pattern(form: str) -> str:
    # With one digit each, 1.2.10 is more likely a version and 3-1-10 a score.
    digits = "[0-9]{2}" if re.match(r"%[dm][.-]%[dm][.-]%y", form) else "[0-9]{1,2}"
    return re.sub(r"%.|\.", lambda field: _FIELDS.get(field[0], digits), form)


@cache
def _compiled(form: str) -> re.Pattern[str]:
    return re.compile(_pattern(form))
