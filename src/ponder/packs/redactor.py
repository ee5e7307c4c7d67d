"""`Redactor`: a guard that masks personal data and secrets.

A pattern finds a candidate, and python-stdnum or phonenumbers says whether it is one. Every repeat
in a pattern is bounded, or can start only where a run of its characters does, so time is linear.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, overload

from ponder.core.errors import UsageError
from ponder.core.extras import needs
from ponder.core.messages import Call
from ponder.core.text import map_content, map_text

if TYPE_CHECKING:
    from phonenumbers import PhoneNumber

KINDS = ("secret", "email", "iban", "card", "national_id", "phone")

_GAP = r"[ \u00a0\u202f\u2010-\u2013-]"
# A number that is not part of a longer word, a decimal fraction or a hyphenated code.
_NUMBER = r"(?<![A-Za-z\d])(?<!\d[.-])(?P<it>{})(?![A-Za-z\d]|[.-]\d)"
_FILLER = r"""(?:\\?["']|[\s:=#.,_-]|number|no|is|at|on|me|us|back){0,12}?"""
_PASSWORD = r"password|passwd|passphrase|passcode|pwd"
_KEY = (
    r"secret|(?:api|access|secret|private|account)[ _-]?key|(?:access|refresh|auth|api)[_-]?token"
)
_PREFIXED = (
    r"[spr]k_(?:live|test)_\w{8}|(?:sk|xox[abprs]|xapp|glpat|pypi)-(?=[a-z-]{0,40}[\dA-Z])[\w-]{16}",
    r"(?:gh[pousr]|hf|npm|gsk|whsec|shpat)_[A-Za-z\d]{20}|github_pat_\w{20}|AIza[\w-]{30}",
    r"A[KS]IA[A-Z\d]{16}|SG\.[\w-]{16,30}\.|ya29\.[\w-]{20}|eyJ[\w-]{8,2000}+\.[\w-]{8}",
)
_ISSUED = re.compile(  # the prefixes and lengths of the card networks
    r"4\d{12}(\d{3}){0,2}|(5[0-8]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(35|6\d)\d{14}(\d{3})?"
)
_DATE_OR_AMOUNT = re.compile(r"\d{4}[.-]\d\d?[.-]\d\d?\b|\d\d?[.-]\d\d?[.-]\d{4}\b|\+?\d+\.\d\d?$")
_NATIONAL_IDS = {
    "br.cpf": r"\d{3}\.\d{3}\.\d{3}-\d\d",
    "ch.ssn": r"756\.\d{4}\.\d{4}\.\d\d",
    "cn.ric": r"\d{17}[\dX]",
    "es.dni": r"\d{8}-?[A-Z]",
    "es.nie": r"[XYZ]-?\d{7}-?[A-Z]",
    "fr.nir": r"[12] \d\d \d\d \d[\dAB] \d{3} \d{3} \d\d",
    "it.codicefiscale": r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]",
}
_ID_WORDS = r"ssn|itin|social[ _](?:security|insurance)|national[ _]id|aadhaar|cpf|nhs|passport"


class _Rule(NamedTuple):
    """The group `it` of the pattern is masked if `valid` accepts it, or its first few words."""

    kind: str
    pattern: re.Pattern[str]
    valid: Callable[[str], object] | None = None

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        at, group = 0, "it" if "it" in self.pattern.groupindex else 0
        while at < len(text) and (found := self.pattern.search(text, at)):
            start, length = found.start(group), self._length(found[group] or "")
            if length:
                yield start, start + length
            at = start + length if length else found.start() + 1

    def _length(self, candidate: str) -> int:
        """A card may run on into its expiry date, and an IBAN into the next word."""
        while candidate and self.valid and not self.valid(candidate):
            candidate = candidate.rpartition(" ")[0]
        return len(candidate)


class Redactor:
    """A guard that replaces personal data and secrets with marks such as `[email]` and `[card]`.

    Give it to a `Guard` at any of its four places, or call it on text yourself.

    Args:
        kinds: What to mask, out of "secret", "email", "iban", "card", "national_id" and "phone".
        regions: The countries whose phone numbers are known without a `+`, if written in groups.
        patterns: Your own regular expressions, by the word for their mark. With a group named
            `it`, only that is masked.
    """

    def __init__(
        self,
        kinds: str | Iterable[str] = KINDS,
        *,
        regions: str | Iterable[str] = ("US", "GB"),
        patterns: Mapping[str, str | re.Pattern[str]] | None = None,
    ) -> None:
        with needs("redact"):  # not on import, so that `from ponder.packs import *` needs no extra
            import phonenumbers
            import stdnum  # noqa: F401
        kinds, regions = ([each] if isinstance(each, str) else [*each] for each in (kinds, regions))
        if unknown := {*kinds} - {*KINDS}:
            raise UsageError(f"A Redactor has no kind {min(unknown)!r}. It has: {', '.join(KINDS)}")
        if unknown := {*regions} - phonenumbers.SUPPORTED_REGIONS:
            raise UsageError(f'{min(unknown)!r} is not the code of a country, such as "DE".')
        try:
            own = [_Rule(kind, re.compile(each)) for kind, each in (patterns or {}).items()]
        except re.error as error:
            raise UsageError(f"{error.pattern!r} is not a regular expression: {error}") from error
        self._rules = [*own, *(rule for rule in _rules(regions) if rule.kind in kinds)]

    @overload
    def __call__(self, value: str) -> str: ...
    @overload
    def __call__(self, value: Call) -> Call: ...
    def __call__(self, value: str | Call) -> str | Call:
        """Mask a text, or the arguments of a call."""
        if isinstance(value, Call):
            masked = {name: map_text(each, self) for name, each in value.arguments.items()}
            return replace(value, arguments=masked)
        return map_content(value, partial(self._masked, set()))

    def find(self, text: str) -> set[str]:
        """The kinds that a text holds, for a guard that blocks them."""
        kinds: set[str] = set()
        map_content(text, partial(self._masked, kinds))
        return kinds

    def _masked(self, kinds: set[str], text: str) -> str:
        for rule in self._rules:
            parts, at = list[str](), 0
            for start, end in rule.spans(text):
                parts += text[at:start], f"[{rule.kind}]"
                kinds.add(rule.kind)
                at = end
            text = "".join([*parts, text[at:]])
        return text


def _rules(regions: list[str]) -> Iterator[_Rule]:
    """In this order, so that a part of a key or an IBAN is not taken for a card or a phone."""

    def rule(kind: str, pattern: str, valid: Callable[[str], object] | None = None) -> _Rule:
        return _Rule(kind, re.compile(pattern), valid)

    def after(words: str, what: str) -> str:
        return rf"(?i)(?<![a-z])(?:{words}){_FILLER}(?P<it>{what})(?![^\W_])"

    # No match takes a quote or a backslash at its edge, so JSON stays JSON.
    pem = r"-----{} [A-Z ]{{0,30}}PRIVATE KEY(?: BLOCK)?-----".format
    yield rule("secret", rf'{pem("BEGIN")}(?:[^"\\-]|\\[^"]|-(?!----))*+(?:{pem("END")})?')
    yield rule("secret", r'://[^\s/:@"]{0,100}+:(?P<it>[^\s/"]{1,200})@')
    yield rule("secret", rf"(?<![\w-])(?:{'|'.join(_PREFIXED)})(?:\.?[\w-])*+")
    yield rule("secret", r"\b(?:Bearer|Basic) (?P<it>(?=[A-Za-z]{0,99}[\d=_.+-])[\w.~+/=-]{16,}+)")
    named = rf"""(?i)(?:{_PASSWORD}|{_KEY})\\?["']? ?[=:] ?"""
    yield rule(
        "secret",
        rf"""{named}\\?(["'])(?![,:\]}}])(?P<it>(?:(?!\1)[^\n\\]|\\[^"]){{1,200}}+)\\?\1""",
    )
    yield rule("secret", rf"""{named}(?!null\b|true\b|false\b)(?P<it>[^\s"'\\&,;{{}}\[]{{4,}}+)""")
    unusual = r"(?=\S{0,40}?[\d@#$%^&*_])"  # or "my password is wrong" would lose a word
    yield rule("secret", rf'(?i)(?:{_PASSWORD}|{_KEY}) is:? {unusual}(?P<it>[^\s"\\]{{4,}}+)')
    yield rule("email", r"(?<![\w.+-])[\w.+-]++(?:@|%40)(?:[\w-]{1,63}+\.){1,10}[^\W\d_]{2,24}")
    yield rule("iban", r"(?i)\b[a-z]{2}\d\d(?:[ \u00a0]?[a-z\d]){11,30}\b", _is_iban)
    fours = rf"\d{{4}}{_GAP}(?:\d{{6}}{_GAP}\d{{4,5}}|(?:\d{{4}}{_GAP}){{2}}\d{{4}}(?: \d{{3}})?)"
    yield rule("card", _NUMBER.format(rf"\d{{13,19}}|{fours}"), _is_card)
    for module, pattern in _NATIONAL_IDS.items():
        yield rule(
            "national_id", _NUMBER.format(pattern), import_module(f"stdnum.{module}").is_valid
        )
    american = r"\d{3}-\d\d-\d{4}|\d{3} \d\d \d{4}"  # these two have no check digit
    british = r"[A-CEGHJ-PR-TW-Z][A-CEGHJ-NPR-TW-Z] ?\d\d ?\d\d ?\d\d ?[A-D]"
    yield rule("national_id", _NUMBER.format(f"{american}|{british}"))
    yield rule("national_id", after(_ID_WORDS, r"[a-z]{0,2}\d(?:[ .-]?\d){6,13}"), _is_no_date)
    digits = rf"(?:\((?=\d{{1,5}}\)))?\d(?:(?:{_GAP}|[().]){{0,2}}\d){{6,16}}"
    yield rule("phone", _NUMBER.format(rf"\+{digits}"), _is_international)
    yield rule("phone", after("(?:tele)?phone|tel|mobile|cell|fax|call", digits), _is_no_date)
    if {"US", "CA"} & {*regions}:  # by its form, which leaves no doubt
        form = rf"(?:1{_GAP})?(?:\([2-9]\d\d\) ?|[2-9]\d\d(?:{_GAP}|\.))\d{{3}}(?:{_GAP}|\.)\d{{4}}"
        yield rule("phone", _NUMBER.format(form))
    if others := [each for each in regions if each not in ("US", "CA")]:
        # Not from the middle of a row of numbers, since this check is slow.
        grouped = rf"(?<!\d{_GAP})" + _NUMBER.format(digits)
        yield rule("phone", grouped, partial(_is_national, others))


def _digits(text: str) -> str:
    return "".join(str(int(each)) for each in text if each.isdecimal())


def _is_card(text: str) -> bool:
    from stdnum import luhn

    return bool(_ISSUED.fullmatch(digits := _digits(text)) and luhn.is_valid(digits))


def _is_iban(text: str) -> bool:
    from stdnum import iban

    return len(text) >= 15 and iban.is_valid(text, check_country=False)


def _is_no_date(text: str) -> bool:
    return len(_digits(text)) >= 7 and not _DATE_OR_AMOUNT.match(text)


def _is_international(text: str) -> bool:
    import phonenumbers

    number = _parsed(text, None)
    possible = phonenumbers.ValidationResult.IS_POSSIBLE
    return bool(number and phonenumbers.is_possible_number_with_reason(number) == possible)


def _is_national(regions: list[str], text: str) -> bool:
    """Whether digits are a real number of a region, in groups and with its trunk prefix."""
    import phonenumbers

    if text.isdecimal():
        return False
    for region in regions:
        if not _digits(text).startswith(phonenumbers.ndd_prefix_for_region(region, True) or ""):
            continue
        if (number := _parsed(text, region)) and phonenumbers.is_valid_number(number):
            usual = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL)
            if _digits(usual) == _digits(text):
                return True
    return False


def _parsed(text: str, region: str | None) -> PhoneNumber | None:
    import phonenumbers

    try:
        return phonenumbers.parse(text, region) if _is_no_date(text) else None
    except phonenumbers.NumberParseException:
        return None
