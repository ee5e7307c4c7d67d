"""Finding the numbers in a text, and the values that each can stand for."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

MAX_DIGITS = 40

_MONTH = (
    r"\b(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b"
)
_NAMES = (  # digits that name something, and are no quantity
    r"https?://\S+",
    r"\d{4}-\d\d-\d\d(?:T[\d:.+Z-]{1,24})?|(?:19|20)\d\d-\d\d\b",
    r"(?:\d\d?|\d{4})(?:/\d\d?/|\.\d\d?\.)(?:\d{4}|\d\d?)\b",
    r"\d\d?:\d\d\b(?::\d\d(?:\.\d{1,9})?)?",
    r"[A-Za-z_](?<![A-Za-z_]{2})[A-Za-z_]{0,60}+\d[0-9A-Za-z_]{0,60}+(?![.,]\d)",  # Q3, HAT136
)
_PROSE = (  # and those that do so only in what a model writes for people
    r"```[^`]{1,5000}```",
    r"^[ \t>#*_-]{0,12}\d{1,3}[.)][*_]{0,2}\s",  # an item of a list
    r"(?<!: )(?<!^)\[\d\d?(?:, ?\d\d?){0,9}\]",  # a citation
    rf"{_MONTH}\.? \d\d?\b(?![.,]\d|%)(?: ?(?:-|\u2013|to|and|or) ?\d\d?\b)?(?:, \d{{4}}\b)?",
    rf"\d\d?(?: of)? {_MONTH}(?: \d{{4}}\b)?",
    r"\d\d?(?:\. | de )[^\W\d]{3,10} (?:de )?\d{4}\b|\d{1,4}[年月日]",
    r"\d{1,3}(?:st|nd|rd|th)\b|\d\d? ?[AaPp]\.?[Mm]\b",
    r"(?i:\b(?:(?:ending|ends) (?:in|with)|option|step) [*#]{0,4}|#)\d+",
)
_NUMBER = (
    r"(?P<digits>(?:\d{1,3}(?:[ '\u2019\xa0\u202f]\d{3}\b){1,9}|\d+|\B\.\d+)(?:[.,]\d+)*)"
    r"(?P<power>[eE][+-]?\d\d?\b)?"
)
_IN_DATA = re.compile("|".join([*_NAMES, _NUMBER]))
_IN_PROSE = re.compile("|".join([*_NAMES, *_PROSE, _NUMBER]), re.MULTILINE)
_FORMS = (  # each with its decimal mark
    (re.compile(r"(?:\d*|[1-9]\d{0,2}(?:,\d\d)*(?:[, '\u2019\xa0\u202f]\d{3})+)(?:\.\d+)?"), "."),
    (re.compile(r"(?:\d+|[1-9]\d{0,2}(?:[. \xa0\u202f]\d{3})+)(?:,\d+)?"), ","),
)
_QUOTABLE = re.compile(rf"\d{{4,{MAX_DIGITS}}}")  # the year of a date, or the number in an id
_SCALES = {
    3: r"[kK]\b|thousand\b|千",
    4: "万",
    5: r"lakhs?\b",
    6: r"(?:M|MM|m|mn|Mio|Mln)\b|[Mm]ill[ió]",
    7: r"crores?\b",
    8: "[億亿]",
    9: r"(?:B|bn|Mrd)\b|[Bb]illion|[Mm]illiard",
    12: r"(?:T|tn)\b|[Tt]rillion",
    -2: r"%|％|per ?cent|pp\b",  # noqa: RUF001
}
_SCALE = re.compile(r"\s?(?:" + "|".join(f"({words})" for words in _SCALES.values()) + ")")
_HEDGE = re.compile(
    r"(?i)(?:about|around|roughly|approx\w*\.?|nearly|almost|over|under|than|close to|[~≈])\W{0,4}$"
)
_UNITS: tuple[dict[str, int], ...] = (  # in each family, how many of its smallest unit
    {r"cents?|pence": 1, r"dollars?|euros?|pounds?|usd|eur|gbp": 100},
    {r"ms|milliseconds?": 1, r"secs?|seconds?": 1000, r"mins?|minutes?": 60_000}
    | {r"hrs?|hours?": 3_600_000, r"days?": 86_400_000, r"weeks?": 604_800_000},
    {r"bytes?": 1, r"kb|kilobytes?": 10**3, r"mb|megabytes?": 10**6, r"gb|gigabytes?": 10**9},
    {r"bytes?": 1, r"ki?b|kilobytes?": 2**10, r"mi?b|megabytes?": 2**20, r"gi?b|gigabytes?": 2**30},
    {r"g|grams?": 1, r"kg|kilograms?": 10**3, r"tonnes?": 10**6},
    {r"mm": 1, r"cm": 10, r"m|met(?:re|er)s?": 10**3, r"km|kilomet(?:re|er)s?": 10**6},
)
_CURRENCY = re.compile(r"[$€£] ?$")


@dataclass(frozen=True, slots=True)
class Reading:
    """The values that could have been rounded to a written number: those from `low` to `high`."""

    value: Decimal
    low: Decimal
    high: Decimal
    unit: str | None = None
    """A pattern for the unit that the value is in, if that is not the one that was written."""

    def times(self, factor: Decimal, unit: str | None = None) -> Reading:
        return Reading(self.value * factor, self.low * factor, self.high * factor, unit)


@dataclass(frozen=True, slots=True)
class Written:
    """A number as it stands in prose, without its sign."""

    start: int
    end: int
    readings: list[Reading]
    """The likeliest first. "1,250" can be 1250 or 1.25, and "5%" can be 0.05 or 5."""


def written_in(text: str) -> Iterator[Written]:
    """The quantities in prose. Dates, times, ids, citations and the numbers of a list are none."""
    for found in _IN_PROSE.finditer(text):
        if not (values := _values(found)):
            continue
        start, end = found.span()
        before = text[max(0, start - 20) : start]
        readings = [_rounded(value, hedged=bool(_HEDGE.search(before))) for value in values]
        if scale := _SCALE.match(text, end):
            factor = Decimal(10) ** list(_SCALES)[(scale.lastindex or 0) - 1]
            readings = [*(each.times(factor) for each in readings), *readings]
        after = " dollars" if _CURRENCY.search(before) else text[end : end + 20]
        converted = (each.times(*other) for other in _other_units(after) for each in readings)
        yield Written(start, end, [*readings, *converted])


def values_in(text: str) -> set[Decimal]:
    """Every number that data may be said to hold, without its sign."""
    values = set[Decimal]()
    for found in _IN_DATA.finditer(text):
        if not (digits := found["digits"]):
            values.update(map(Decimal, _QUOTABLE.findall(found[0])))
            continue
        values.update(whole := _values(found))
        # Between cells, a comma or a space can look like one between thousands.
        if not whole or " " in digits or text[found.start() - 1 : found.start()] in ("[", ","):
            cells = (cell for cell in re.split("[, ]", digits) if len(cell) <= MAX_DIGITS)
            values.update(Decimal(cell) for cell in cells if re.fullmatch(r"\d+(\.\d+)?", cell))
    return values


def names_unit(text: str, unit: str) -> bool:
    """Whether a text names a unit, perhaps as part of a column's name such as `price_cents`."""
    return bool(re.search(rf"(?:(?<![A-Za-z])|(?=[A-Z]))(?i:{unit})(?![a-z])", text))


def _values(found: re.Match[str]) -> list[Decimal]:
    digits, values = found["digits"], []
    for form, mark in _FORMS if digits and len(digits) <= MAX_DIGITS else ():
        if form.fullmatch(digits):
            with suppress(ArithmeticError):
                bare = re.sub(rf"[^\d{mark}]", "", digits).replace(mark, ".")
                values.append(Decimal(bare + (found["power"] or "")))
    return list(dict.fromkeys(values))


def _rounded(value: Decimal, *, hedged: bool) -> Reading:
    """A number is as exact as its last digit. Final zeros count, unless it is plainly round."""
    _, digits, place = value.normalize().as_tuple()
    last = int(value.as_tuple().exponent)
    is_round = last == 0 and (hedged or (int(place) >= 3 and len(digits) > 1))
    step = Decimal(10) ** (int(place) if is_round else last)
    return Reading(value, value - step / 2, value + step / 2)


def _other_units(after: str) -> Iterator[tuple[Decimal, str]]:
    for family in _UNITS:
        for unit, size in family.items():
            if re.match(rf"(?i)[ -]?(?:{unit})\b", after):
                yield from ((Decimal(size) / n, other) for other, n in family.items() if n != size)
