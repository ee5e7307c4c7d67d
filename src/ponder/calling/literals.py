"""JSON as models write it: inside prose or fences, in single quotes, with trailing commas.

Nothing here completes a value that was cut off: half a path is a plausible, wrong path.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from ponder.core.codec import MAX_DEPTH, encode

MAX_NESTING = 50  # leaves room for the records and replies that a value is put in
MAX_UNCLOSED = 16  # each costs a scan to the end of the text

_DECODER = json.JSONDecoder(strict=False)
_FENCED = re.compile(r"```[\w-]*+[ \t\r]*+\n(.*)```", re.DOTALL)
_OPENER = re.compile(r"[{\[]")
_DATA = re.compile(r"""[{\[\s]++(?:["']|[-\d.]++\s*+,|\w++:\s*+["'{\[\d])""")

# An escaped quote or an apostrophe starts no string, which also keeps a scan linear.
_STRING = r"""(?<!\\)"(?:[^"\\]|\\.)*+"|(?<![\w\\])'(?:[^'\\]|\\.)*+'"""
_BRACKET = re.compile(_STRING + r"|[{}\[\]]", re.DOTALL)
_LOOSE = re.compile(
    rf"(?P<string>{_STRING})|\b(?P<key>\w++)\s*+[:=]|,(?=\s*+[)\]}}])|[()]|\b(?:True|False|None)\b",
    re.DOTALL,
)
_ESCAPE = re.compile(r'\\(?:u[\da-fA-F]{4}|x[\da-fA-F]{2}|U00[\da-fA-F]{6}|.)|"', re.DOTALL)
_IN_JSON = {",": "", "(": "[", ")": "]", "True": "true", "False": "false", "None": "null"}


def unfence(text: str) -> str:
    """The text without a code fence around the whole of it."""
    fenced = _FENCED.fullmatch(text := text.strip())
    return fenced[1].strip() if fenced and "\n```" not in fenced[1] else text


def load(text: str) -> Any:
    """The one value that is the whole text. Raises ValueError."""
    text = unfence(text)
    try:
        try:
            return shallow(_DECODER.decode(text))
        except json.JSONDecodeError:
            if not text.startswith(("{", "[", "'")):
                raise
            return shallow(_DECODER.decode(_LOOSE.sub(_as_json, text)))
    except RecursionError as error:
        raise ValueError("nested too deeply") from error


def shallow(value: Any) -> Any:
    """The value, or a ValueError if it is nested too deeply to store."""
    encode(value, depth=MAX_DEPTH - MAX_NESTING)
    return value


def find(text: str) -> Iterator[Any]:
    """Each outermost object or array in a text."""
    position = unclosed = 0
    while unclosed < MAX_UNCLOSED and (opener := _OPENER.search(text, position)):
        end = closing(text, opener.start())
        if end is None:
            if _DATA.match(text, opener.start()):
                return  # cut off: what is complete inside it is only a part
            position, unclosed = opener.end(), unclosed + 1
            continue
        try:
            value = load(text[opener.start() : (position := end)])
        except ValueError:
            continue
        yield value


def closing(text: str, start: int) -> int | None:
    """Where the object or array that opens at `start` ends, if it does."""
    depth = 0
    for token in _BRACKET.finditer(text, start):
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if depth == 0:
            return token.end()
    return None


def _as_json(token: re.Match[str]) -> str:
    """A piece of a Python or JavaScript literal."""
    if token["string"]:
        return '"' + _ESCAPE.sub(_as_json_escape, token["string"][1:-1]) + '"'
    return f'"{token["key"]}":' if token["key"] else _IN_JSON[token[0]]


def _as_json_escape(found: re.Match[str]) -> str:
    escape = found[0]
    if len(escape) > 2:
        return json.dumps(chr(int(escape[2:], 16)))[1:-1]
    if escape[-1] in "'\"":
        return json.dumps(escape[-1])[1:-1]
    return escape if escape[1] in "\\/bfnrt" else "\\" + escape  # as in a pattern: \d
