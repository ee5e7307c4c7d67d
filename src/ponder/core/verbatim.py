"""Any value as one text for a check to read, and the value that an edit of that text stands for."""

from __future__ import annotations

import json
import re
from typing import Any

from ponder.core.artifacts import AS_SHOWN, Artifact
from ponder.core.codec import as_data, as_text
from ponder.core.text import distinct, map_text

_ESCAPE = re.compile(r"\\(u00[01][0-9a-f]|.)")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_read = json.JSONDecoder(strict=False, object_pairs_hook=distinct).decode


def verbatim(value: Any) -> str:
    """Text as it is, and anything else as JSON in which a line break is a line break.

    Its escape ends in the letter n, which would hide the start of the next word from a pattern.
    """
    if isinstance(data := as_data(value), str):
        return data
    return _ESCAPE.sub(
        lambda found: found[0] if found[1] in '"\\' else _read(f'"{found[0]}"'), as_text(data)
    )


def edited(value: Any, text: str) -> Any:
    """What `text` stands for, as an edit of `verbatim(value)`: itself if it is no longer JSON.

    If only strings were changed, the other parts of the value keep their types.
    """
    if text == (before := verbatim(value)):
        return value
    if isinstance(value, Artifact):
        return edited([value], verbatim([text]))[0]
    if isinstance(as_data(value), str):
        return text
    try:
        data = _read(text)
    except (ValueError, RecursionError):
        return text
    pairs = zip(_STRING.findall(before), _STRING.findall(text), strict=False)
    changes = {_read(old): _read(new) for old, new in pairs if old != new}
    for was, now in [[*map(AS_SHOWN.fullmatch, pair)] for pair in changes.items()]:
        changes |= dict(zip(was.groups(), now.groups(), strict=True)) if was and now else {}
    typed = map_text(value, lambda each: changes.get(each, each))
    return typed if verbatim(typed) == verbatim(data) else data
