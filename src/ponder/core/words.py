"""Splitting text of any script into the terms that a search compares."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator

_SYLLABIC = "\u3005\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U000323af"  # Han, Hangul
_UNSPACED = _SYLLABIC + "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff"  # Thai to kana
_LATIN = "0-9a-z\xaa-\u02af"
# These are compiled on first use, since their ranges make that slow.
_RUN = f"([{_LATIN}]+)|([{_UNSPACED}]+)|([^ {_LATIN}{_UNSPACED}]+)"
_SYLLABLE = f"[{_SYLLABIC}]"
# What people leave out as they type: accents, Hebrew and Arabic vowels, and invisible joiners.
_OPTIONAL = re.compile(
    "[\xad\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670"
    "\u200c\u200d\ufe00-\ufe0f]"
)
_ALIKE = dict(zip("ıđðøłæœةىیک", [*"iddol", "ae", "oe", *"هييك"], strict=True))
_HUMP = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


class _Folding(dict[int, str]):
    """A table for `str.translate`: letters and digits in their plain form, and all else a space."""

    def __missing__(self, code: int) -> str:
        bare = _OPTIONAL.sub("", unicodedata.normalize("NFD", chr(code).casefold()))
        folded = self[code] = "".join(map(_plain, unicodedata.normalize("NFC", bare)))
        return folded


_FOLDING = _Folding()


def terms(text: str) -> Iterator[str]:
    """A text's terms, without case or accents.

    In Latin letters they are its words. In other scripts they are overlapping pieces, which find a
    word that has no spaces around it, or another prefix or ending, with no dictionary.
    """
    folded = unicodedata.normalize("NFKC", text).translate(_FOLDING)
    if folded.isascii():
        yield from folded.split()
        return
    for latin, unspaced, other in re.findall(_RUN, folded):
        if latin:
            yield latin
        elif unspaced:
            yield from _pieces(unspaced, 2)
            yield from re.findall(_SYLLABLE, unspaced) if len(unspaced) > 1 else ()
        else:
            yield from _pieces(other, 3)


def with_names_split(text: str) -> str:
    """A text, and then the words of each name such as `getWeather`. "GitHub" is so still found."""
    names = (word for word in text.split() if not (word.islower() or word[1:].islower()))
    return " ".join([text, *(_HUMP.sub(" ", name) for name in names if _HUMP.search(name))])


def _pieces(run: str, size: int) -> list[str]:
    return [run[at : at + size] for at in range(len(run) - size + 1)] or [run]


def _plain(character: str) -> str:
    if character.isdecimal():
        return str(int(character))
    is_word = unicodedata.category(character)[0] in "LMN"  # in Indic scripts, marks are vowels
    return _ALIKE.get(character, character) if is_word else " "
