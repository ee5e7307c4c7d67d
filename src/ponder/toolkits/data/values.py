"""Recognise numbers and dates as people write them, and build the SQL that converts them.

Examples: 1,234.50, 1.234,50, (12.00), £5, 12 kg, 2024-01-31, 1/31/24 5:30 PM, 31 Jan 2024.
"""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import cache, lru_cache

from ponder.toolkits.data.duck import Cast, literal, matches, shown

# These patterns are read both by Python and by DuckDB, so they keep to the syntax of both.
_SPACE = "[ \u2009\u202f]"
_SIGN = "[-+\u2212]"
_EXPONENT = "[eE][-+]?[0-9]{1,3}"
_CURRENCY = "[A-Z]{0,2}[$]|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|[ap]m)"
_UNIT = f"%|°[CF]?|{_CURRENCY}|(?<={_SPACE})(?!{_MONTH})[^\\W\\d_]{{1,8}}(?:/[a-z]{{1,3}}|²|³)?"
_OTHER = {".": ",", ",": "."}
_MAX_EXACT_SCALE = 12


def is_number(value: str) -> bool:
    return any(_parse(value, mark) for mark in _OTHER)


def decimal_marks(values: list[str]) -> set[str]:
    """The decimal marks under which every value is a number."""
    return {mark for mark in _OTHER if all(_parse(value, mark) for value in values)}


def read_numbers(cell: str, values: list[str], mark: str) -> Cast:
    """The cast for values that are all numbers under this decimal mark."""
    found = [match for value in values if (match := _parse(value, mark))]
    if any(re.fullmatch("[+][0-9 ]{9,}|[0-9]{19,}", value) for value in values):
        return Cast("VARCHAR", cell)  # a telephone or account number, not a quantity
    kind, scale = _type([_value(match) for match in found])
    if doubt := _doubt(found) if kind else "its numbers have too many digits":
        return Cast("VARCHAR", cell, warning=f"is text, as {doubt}")

    unit = max(map(_unit, found))
    exponents = any(match["exponent"] for match in found)
    places = "+" if exponents or kind == "DOUBLE" else f"{{1,{scale}}}"
    fraction = f"[{mark}][0-9]{places}" if scale or exponents else ""
    if is_dressed := any(map(_is_dressed, found)):
        pattern, text = _dressed(mark, fraction, unit.replace("$", "[$]")), _undressed(cell, mark)
    else:
        pattern = "[-+]?" + _digits("0|[1-9][0-9]*", fraction) + f"(?:{_EXPONENT})?" * exponents
        text = cell if mark == "." else f"replace({cell}, ',', '.')"
    test, value = matches(cell, pattern), f"TRY_CAST({text} AS {kind})"
    if exponents and kind != "DOUBLE":  # the pattern can't tell whether the cast would round
        test += f" AND {value}::VARCHAR::DOUBLE = TRY_CAST({text} AS DOUBLE)"
    if unit and not re.fullmatch(_CURRENCY, unit):
        test += f" AND (ends_with({cell}, {literal(unit)}) OR {value} = 0)"
    notes = ["decimal commas"] * (mark == "," and bool(fraction))
    notes += ["thousands marks"] * any(map(_is_grouped, found))
    note = f"has {' and '.join(notes)}" if notes else ""
    is_plain = not is_dressed and kind != "DOUBLE" and (mark == "." or not scale)
    sql = f"CASE WHEN {test} THEN {value} END"
    return Cast(kind, sql, note, unit=unit, as_printed="true" * is_plain)


def undecided_numbers(cell: str, example: str) -> Cast:
    """Keep numbers as text while no value shows which mark is the decimal one."""
    pattern = "[^0-9]*(?:[0-9]+|[1-9][0-9]{0,2}[.,][0-9]{3})[^0-9]*"
    return Cast(
        "VARCHAR",
        f"CASE WHEN {matches(cell, pattern)} THEN {cell} END",
        warning=f"is text, as the mark in {shown(example)} could be for decimals or for thousands "
        "(set decimal='.' or ',')",
    )


def number_macro() -> str:
    """`to_number(text)`: the value of a cell that is a number, and NULL for any other."""
    cases = []
    for mark in _OTHER:
        pattern = _dressed(mark, f"[{mark}][0-9]{{1,12}}", f"{_CURRENCY}|%")
        test = f"mark = '{mark}' AND {matches('cell', pattern)}"
        cases.append(f"WHEN {test} THEN TRY_CAST({_undressed('cell', mark)} AS DECIMAL(38, 12))")
    return f"CREATE MACRO to_number(cell, mark := '.') AS CASE {' '.join(cases)} END"


def _whole(mark: str) -> str:
    """Digits before the mark. With a leading zero they are an identifier, not a number."""
    groups = (f"[{_OTHER[mark]}]", _SPACE, "['\u2019]")
    grouped = [f"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+" for group in groups]
    lakhs = ["[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"] if mark == "." else []
    return "|".join(["0|[1-9][0-9]*", *grouped, *lakhs])


def _digits(whole: str, fraction: str) -> str:
    return f"(?:(?:{whole})(?:{fraction})?|{fraction})" if fraction else f"(?:{whole})"


def _signed(before: str, digits: str, after: str) -> list[str]:
    """The places that a sign can take. Accountants put a negative amount in brackets."""
    return [
        f"{_SIGN}?{before}{digits}{after}",
        f"{before}{_SIGN}{digits}{after}",
        f"{before}{digits}-{after}",
        f"[(]{before}{digits}{after}[)]",
        f"{before}[(]{digits}[)]{after}",
    ]


def _dressed(mark: str, fraction: str, unit: str) -> str:
    """The pattern of a number that may have thousands marks, and a unit that matches `unit`."""
    before, after = (f"(?:(?:{unit}){_SPACE}?)?", f"(?:{_SPACE}?(?:{unit}))?") if unit else ("", "")
    return "|".join(_signed(before, _digits(_whole(mark), fraction), after))


def _undressed(cell: str, mark: str) -> str:
    sign = f"if(regexp_matches({cell}, '[-(\u2212]'), '-', '')"
    return f"{sign} || replace(regexp_replace({cell}, '[^0-9{mark}]', '', 'g'), ',', '.')"


@cache
def _patterns(mark: str) -> list[re.Pattern[str]]:
    before = f"(?:(?P<before>{_CURRENCY}){_SPACE}?)?"
    digits = f"(?=[{mark}]?[0-9])(?P<whole>{_whole(mark)})?(?:[{mark}](?P<fraction>[0-9]+))?"
    digits += f"(?P<exponent>{_EXPONENT})?"
    return [re.compile(p) for p in _signed(before, digits, f"(?:{_SPACE}?(?P<after>{_UNIT}))?")]


def _parse(value: str, mark: str) -> re.Match[str] | None:
    if len(value) <= 60:
        for pattern in _patterns(mark):
            if match := pattern.fullmatch(value):
                return match
    return None


def _value(match: re.Match[str]) -> Decimal:
    whole = re.sub("[^0-9]", "", match["whole"] or "0")
    return Decimal(f"{whole}.{match['fraction'] or ''}{match['exponent'] or ''}")


def _unit(match: re.Match[str]) -> str:
    return str(match["before"] or match["after"] or "")


def _is_grouped(match: re.Match[str]) -> bool:
    return not (match["whole"] or "0").isdigit()


def _is_dressed(match: re.Match[str]) -> bool:
    return _is_grouped(match) or bool(_unit(match) or re.search("[(\u2212]|-$", match.string))


def _type(values: list[Decimal]) -> tuple[str, int]:
    """The narrowest type that holds every value, if there is one, and its decimal places."""
    scale = max(0, *(-int(value.as_tuple().exponent) for value in values))
    width = scale + max(1, *(value.adjusted() + 1 for value in values))
    digits = max(len(value.as_tuple().digits) for value in values)
    if (scale > _MAX_EXACT_SCALE or width > 38) and digits <= 17:  # a program printed floats
        return ("DOUBLE" if all(abs(v.adjusted()) < 308 for v in values) else ""), scale
    if scale == 0 and width <= 18:
        return "BIGINT", 0
    return (f"DECIMAL({18 if width <= 18 else 38},{scale})" if width <= 38 else ""), scale


def _doubt(found: list[re.Match[str]]) -> str:
    """Return the reason, if any, that these numbers can't be trusted as one numeric column."""
    units = {_unit(match): match.string for match in found if _unit(match) or _value(match)}
    units |= {match["after"]: match.string for match in found if match["after"]}
    if any(re.fullmatch(_CURRENCY, unit) for unit in units):
        units.pop("", None)  # a currency is often written only on the first row
    if len(units) > 1:
        return f"its units differ: {' and '.join(map(shown, list(units.values())[:2]))}"
    powers = [match.string for match in found if match["exponent"]]
    if powers and any(map(_is_dressed, found)):
        return f"{shown(powers[0])} is not written like its other numbers"
    if any(match["fraction"] or _unit(match) or _is_grouped(match) for match in found):
        return ""
    codes = (m.string for m in found if re.search("[0-9][eE][0-9]|[(]|-$", m.string))
    return next((f"{shown(code)} may not be a number" for code in codes), "")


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
    # DuckDB also prints years of other lengths, and infinity.
    as_printed = f"strlen({cell}) = 10 AND {cell} >= '1'" * (formats == ["%Y-%m-%d"])
    return Cast(kind, f"CASE {cases} END", ", ".join(notes), warning, as_printed=as_printed)


def undecided_dates(cell: str, values: list[str], example: str) -> Cast:
    """Keep dates as text while no value shows whether the day or the month comes first."""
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
