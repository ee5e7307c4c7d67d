"""JSON as models write it: inside prose or fences, in single quotes, with trailing commas.

Nothing here completes a value that was cut off: half a path is a plausible, wrong path.
"""

from __future__ import annotations

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ponder.core.codec import encode, plain

MAX_FALSE_STARTS = 16  # each may scan to the end of the text

_DECODER = json.JSONDecoder(strict=False)
_OPENER = re.compile(r"[{\[]")
_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[{}\[\]]""", re.DOTALL)
_FENCED = re.compile(r"```[\w-]*[ \t]*\n(.*?)\n?```", re.DOTALL)
_CONSTANTS = {"true": True, "false": False, "null": None}


def unfence(text: str) -> str:
    """The text without a code fence around the whole of it."""
    fenced = _FENCED.fullmatch(text := text.strip())
    return fenced[1].strip() if fenced and "```" not in fenced[1] else text


def load(text: str) -> Any:
    """The one value that is the whole text. Raises ValueError."""
    text = unfence(text)
    try:
        try:
            value = _DECODER.decode(text)
        except ValueError:
            value = _python_literal(text)
        encode(value)  # refuses what is nested too deeply to store
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError("not JSON") from error
    return value


def find(text: str) -> Iterator[Any]:
    """Each outermost object or array in a text."""
    position = false_starts = 0
    while false_starts < MAX_FALSE_STARTS and (opener := _OPENER.search(text, position)):
        end = _closing(text, opener.start())
        if end is None and re.match(r"""[{\[\s]+["']""", text[opener.start() :][:200]):
            return  # cut off: what is complete inside it is only a part
        position = end or opener.end()
        with suppress(ValueError):
            yield load(text[opener.start() : position])
            continue
        false_starts += 1


def _closing(text: str, start: int) -> int | None:
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if depth == 0:
            return token.end()
    return None


def _python_literal(text: str) -> Any:
    if not text.startswith(("{", "[", "'")):
        raise ValueError("not JSON")
    with warnings.catch_warnings(action="ignore"):  # about the model's escapes, not our code
        tree = ast.parse(text, mode="eval")
    if any(isinstance(node, ast.Set) for node in ast.walk(tree)):
        raise ValueError("not JSON")
    return plain(encode(ast.literal_eval(_JsonConstants().visit(tree))))


class _JsonConstants(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_CONSTANTS[node.id]) if node.id in _CONSTANTS else node
