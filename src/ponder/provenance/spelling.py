"""Whether a text has a value, however either is spelled.

There are two tests, so that a doubt ends in asking a person. Untrusted text need only resemble
a value to be suspected. Trusted text must state it to vouch for it, so `bob.smith@corp.com`
does not speak for `smith@corp.com`.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cached_property
from itertools import islice, starmap
from typing import TypeAlias

_Place: TypeAlias = tuple[str, int, int]
"""A text, and where a value begins and ends in it."""

_SHORT, _LONG = 6, 12  # letters and digits; from there on, a likeness is less and less by chance
_AROUND = 60  # characters on each side of a quoted value

_PUNCTUATION = bytes(code for code in range(128) if not chr(code).isalnum())
_OTHER_PUNCTUATION = re.compile(r"[^\x00-\x7f\w]+")
# No reader sees these, but a model reads the last range as ASCII.
_UNSEEN = re.compile("[\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff\U000e0020-\U000e007e]")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)")

_UNSPACED = r"\u0e00-\u0eff\u2e80-\ud7ff"  # scripts in which no space ends a word
_LETTER = rf"[^\W_{_UNSPACED}]"  # or digit
_WORD = re.compile(rf"[{_UNSPACED}]|{_LETTER}(?:[^\s{_UNSPACED}]*{_LETTER})?")
_MID_WORD = re.compile(rf"(?<={_LETTER}){_LETTER}")
_JOINED_BEFORE = re.compile(rf"(?<={_LETTER}[-._+])(?<!\bwww\.)")
_JOINED_AFTER = re.compile(rf"[-._+@]{_LETTER}")

_NUMERAL = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d{1,30})?", re.ASCII)
_DIGITS = re.compile(r"[0-9.,]+")
# Not a piece of a word, a date or a time.
_FIGURES = re.compile(r"(?<![\w.])(?<!\d[-:/,])\d++(?:[.,]\d++)*+(?![-:/]\d|[a-z]+\d)", re.ASCII)
_GROUPED = re.compile(r"([1-9]\d{0,2}([.,])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")

_SCHEME = re.compile(r"(?:https?://|mailto:)?(?:www\.)?")
_DOMAIN = r"(?:[\w-]++\.)+[^\W\d_]{2,}+"
_MAY_HAVE_PARTS = re.compile(r"[.:]\S|'|\d\D?\d\D?\d|\d[a-zA-Z_-]")  # a quicker test
_PARTS = re.compile(
    rf"""(?<![\w.+-])(?:
        (?P<mail>[\w.+-]++@{_DOMAIN})
      | (?P<url>(?:https?://(?P<host>[^\s/?#<>"')\]]++)|(?P<domain>{_DOMAIN}))[^\s<>"')\]]*+)
      | \d{{4}}-\d\d-\d\d(?:[t ]\d\d:\d\d)?  # a date tells nobody where to send anything
      | (?P<code>\+?[a-z_-]*+\d[\w-]*+(?:\ \d[\w-]*+)*+)
    ) | [=(,]\ ?'(?P<literal>[^'\n]{{1,200}})'  # as in SQL
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)


def fold(text: str) -> str:
    """A text without differences of case, of Unicode form, or in what can't be seen."""
    if text.isascii():
        return text.lower()
    seen = _UNSEEN.sub(lambda m: chr(ord(m[0]) - 0xE0000) if m[0] > "\uffff" else "", text)
    return unicodedata.normalize("NFKC", seen).casefold()


def _bare(folded: str) -> bytes:
    """Only the letters and digits."""
    letters = folded if folded.isascii() else _OTHER_PUNCTUATION.sub("", folded)
    return letters.encode().translate(None, _PUNCTUATION)


class Value:
    """A string or a number to look for."""

    def __init__(self, written: str) -> None:
        self.written = written
        text = " ".join(fold(written).split())
        if text.startswith(("http", "www.", "mailto:")):
            text = _SCHEME.sub("", text, count=1).rstrip("/")
        self.number = _plain(text.lstrip("-")) if _NUMERAL.fullmatch(text) else None
        self.text = self.number or text
        self.bare = _bare(self.text)
        """Its letters and digits. Any text that has the value has these in a row."""

    def words(self) -> Iterator[Value]:
        """Its words, without the punctuation around them."""
        return (value for value in map(Value, _WORD.findall(self.written)) if value.bare)

    def parts(self) -> Iterator[Value]:
        """The addresses, links and codes within it, which do harm even in a model's own words."""
        written = self.written if self.written.isascii() else fold(self.written)
        for found in _PARTS.finditer(written) if _MAY_HAVE_PARTS.search(written) else ():
            code = found["code"] or ""
            # Its groups may be one code, as in an IBAN, or several in a row.
            codes = (c for c in (code, *code.split()) if len(c) >= _SHORT and _digits(c) >= 3)
            named = found.group("mail", "url", "host", "domain", "literal")
            for part in dict.fromkeys(filter(None, [*named, *codes])):
                if (value := Value(part.rstrip(".,;:!?"))).bare:
                    yield value

    def spread(self, gap: str) -> re.Pattern[str]:
        """A pattern for its first letters and digits, with any number of `gap` between them."""
        return re.compile(f"{gap}*+".join(self.bare.decode()[:40]), re.IGNORECASE)


class Text:
    """A message, a result or a document to look in."""

    def __init__(self, written: str) -> None:
        self.written, self._folded = written, fold(written)
        self.bare = _bare(self._folded)

    def resembles(self, value: Value) -> bool:
        """Whether it has the value, perhaps with other spaces and punctuation."""
        if value.bare not in self.bare:
            return False
        if len(value.bare) >= _LONG or (value.number and self._has_number(value.number)):
            return True
        if len(value.bare) < _SHORT:
            return not value.number and any(starmap(_is_whole, self._places(value.text)))
        return any(starmap(_is_whole, self._spread(value, r"[\W_]")))

    def states(self, value: Value) -> bool:
        """Whether it has this very value, and not just a longer one that holds it."""
        if value.bare not in self.bare:
            return False
        if value.number and self._has_number(value.number):
            return True
        if not value.number and any(starmap(_stands_alone, self._places(value.text))):
            return True
        # People group the digits of an account or a telephone as they like.
        if not re.fullmatch(r"[\w ()+-]{,40}", value.text) or _digits(value.text) < _SHORT:
            return False
        return any(starmap(_stands_alone, self._spread(value, "[ ()-]")))

    def without(self, pieces: Iterable[str]) -> Text:
        """The rest of it. Nothing is left if some piece can't be found."""
        spans = []
        for piece in filter(None, (" ".join(fold(each).split()) for each in pieces)):
            if not (found := [p[1:] for p in _places(self._one_line, piece) if _is_whole(*p)]):
                return Text("")
            spans += found
        kept, at = [], 0
        for start, end in sorted(spans):
            kept.append(self._one_line[at:start])
            at = max(at, end)
        return Text(" | ".join([*kept, self._one_line[at:]]))

    def quote(self, value: Value) -> str:
        """The words around a value, on one line."""
        spread = value.spread(r"[\W_]")
        for text in (" ".join(self.written.split()), self._one_line):
            spans = [found.span() for found in islice(spread.finditer(text), 1000)]
            whole = (span for span in spans if _is_whole(text, *span))
            if span := next(whole, spans[0] if spans else None):
                start, end = max(0, span[0] - _AROUND), span[1] + _AROUND
                words = text[start:end]
                if start:
                    words = "…" + words[text.find(" ", start, span[0]) + 1 - start :]
                return words if end >= len(text) else words.rpartition(" ")[0] + "…"
        return ""

    @cached_property
    def _one_line(self) -> str:
        return " ".join(self._folded.split())

    def _places(self, words: str) -> Iterator[_Place]:
        return _places(self._one_line if " " in words else self._folded, words)

    def _spread(self, value: Value, gap: str) -> Iterator[_Place]:
        if not value.number:
            yield from self._places(value.text)  # which spares compiling a pattern
        text = self._one_line
        yield from ((text, *found.span()) for found in value.spread(gap).finditer(text))

    def _has_number(self, number: str) -> bool:
        # However its digits are grouped, the last three before the point stand together.
        text, units, end = self._folded, number.partition(".")[0][-3:], 0
        while (at := text.find(units, end)) >= 0:
            start = end + len(text[end:at].rstrip("0123456789.,"))
            end = rest.end() if (rest := _DIGITS.match(text, at)) else at + 1
            start = end - len(text[start:end].lstrip(".,"))
            found = _FIGURES.match(text, start)
            if found and (found[0] == number or number in _readings(found[0])):
                return True
        return False


def unescaped(text: str) -> str:
    """A text that is JSON, with the characters that its escapes stand for."""
    is_json = "\\" in text and text.startswith(("{", "[", '"'))
    return _ESCAPE.sub(_unescaped, text) if is_json else text


def _places(text: str, words: str) -> Iterator[_Place]:
    at = -1
    while (at := text.find(words, at + 1)) >= 0:
        yield text, at, at + len(words)


def _is_whole(text: str, start: int, end: int) -> bool:
    return not (_MID_WORD.match(text, start) or _MID_WORD.match(text, end))


def _stands_alone(text: str, start: int, end: int) -> bool:
    joined = _JOINED_BEFORE.match(text, start) or _JOINED_AFTER.match(text, end)
    return not joined and _is_whole(text, start, end)


def numeral(number: float) -> str:
    """A number as people write it, with no exponent."""
    return format(Decimal(repr(number)), "f")


def _readings(figures: str) -> Iterator[str]:
    """The numbers that some digits can stand for: 1,200.50 and 1.200,50 are the same."""
    if grouped := _GROUPED.fullmatch(figures):
        yield _plain(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or ''}")
        figures = figures if "," not in figures else ""
    elif re.fullmatch(r"\d+,\d\d?", figures):
        yield _plain(figures.replace(",", "."))
    yield from (_plain(each) for each in figures.split(",") if _NUMERAL.fullmatch(each))


def _plain(number: str) -> str:
    return number.rstrip("0").rstrip(".") if "." in number else number


def _digits(text: str) -> int:
    return sum(map(str.isdigit, text))


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else " " if code in "nrtbf" else code
