"""Typed answers, from however a model wrote them."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ponder.calling import literals
from ponder.core.messages import Json
from ponder.core.schema import KINDS, allows, embed


def as_object(schema: Json) -> Json:
    """Providers want an object at the root of a schema."""
    return schema if schema.get("type") == "object" else embed({"answer": schema})


def unwrapped(value: Any, output: Json) -> Any:
    """The answer inside `{"answer": ...}`, unless that is the form of the answer itself."""
    wrapped = isinstance(value, dict) and list(value) == ["answer"]
    own = output.get("type") == "object" and "answer" in output.get("properties", ["answer"])
    return value["answer"] if wrapped and not own else value


def from_text(text: str, output: Json) -> Any:
    """The value of the wanted type in a text. Failing that, the text, for validation to judge."""
    with suppress(ValueError):
        value = literals.load(text)
        answer = unwrapped(value, output)
        if answer is not value or _fits(value, output):
            return answer
    if allows(output, "string"):
        return text
    found = (unwrapped(value, output) for value in literals.find(text))
    return next((value for value in found if _fits(value, output)), text)


def is_bare(text: str, output: Json) -> bool:
    """Whether a reply is just the object that was asked for, with no envelope around it."""
    with suppress(ValueError):
        value = literals.load(text)
        fields = output.get("properties", {}).keys() - {"thought", "answer", "calls", "action"}
        return isinstance(value, dict) and bool(value) and value.keys() <= fields
    return False


def _fits(value: Any, output: Json) -> bool:
    return allows(output, KINDS.get(type(value), "object"))
