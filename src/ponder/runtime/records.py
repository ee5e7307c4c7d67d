"""The stored form of things. docs/journal.md describes the format; a change here changes it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import fields
from decimal import Decimal
from typing import Any, TypeAlias

from ponder.core.codec import as_text, decode, dumps, encode, plain
from ponder.core.errors import describe
from ponder.core.messages import Call, Image, Json, Message
from ponder.core.pauses import Answer, Approve, Reject, Respond, Retry
from ponder.core.usage import Usage

FORMAT = 1

Record: TypeAlias = dict[str, Any]

_ANSWERS = {kind.__name__.lower(): kind for kind in (Approve, Reject, Respond, Retry)}


def digest(*parts: Any, size: int = 8) -> str:
    return hashlib.blake2b(dumps(parts), digest_size=size).hexdigest()


def scope_of(key: str) -> str:
    return key.rpartition("#")[0]


def effect_of(key: str) -> str:
    """The key of the effect that a record belongs to: `#3` for `#3:result`."""
    scope, mark, rest = key.rpartition("#")
    return scope + mark + rest.partition(":")[0]


def within(key: str, scope: str) -> bool:
    return not scope or key.startswith(scope + "#")


def write_message(message: Message) -> Json:
    data = {
        "content": message.content,
        "calls": [[c.name, encode(c.arguments), c.id, c.error] for c in message.calls],
        "images": encode(message.images),
        "reasoning": message.reasoning,
        "opaque": message.opaque,
        "interim": message.interim,
        "call_id": message.call_id,
        "tool": message.tool,
        "is_error": message.is_error,
    }
    return {"role": message.role} | {name: value for name, value in data.items() if value}


def read_message(data: Json, ref: str) -> Message:
    calls = tuple(Call(name, decode(args), *rest) for name, args, *rest in data.get("calls", ()))
    images = tuple(decode(data.get("images", [])))
    values: Json = data | {"calls": calls, "images": images, "ref": ref}
    return Message(**values)


def write_value(value: Any) -> Json:
    """The fields of a tool's result."""
    try:
        text = str(value.for_model()) if hasattr(type(value), "for_model") else None
        return {"value": encode(value), "text": text}
    except Exception as error:  # the tool has run, so this must not read as if it had failed
        return {"value": f"The tool ran, but its result can't be stored: {describe(error)}"}


def result_message(call: Record, result: Record, ref: str) -> Message:
    """A tool's result as the model reads it."""
    value, text = result.get("value"), result.get("text")
    return Message(
        "tool",
        as_text(plain(value)) if text is None else text,
        images=() if isinstance(value, str) else tuple(_images(value)),
        call_id=call["id"],
        tool=call["tool"],
        is_error="error" in result,
        ref=ref,
    )


def _images(data: Any) -> Iterator[Image]:
    if isinstance(data, dict) and data.get("$") == "image":
        yield decode(data)
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _images(item)


def write_usage(usage: Usage) -> list[Any]:
    counts = [usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.reasoning_tokens]
    return [*counts, None if usage.cost is None else str(usage.cost)]


def read_usage(data: list[Any]) -> Usage:
    sent, written, cached, reasoning, cost = data
    return Usage(1, sent, written, cached, reasoning, cost and Decimal(cost))


def write_answer(answer: Answer) -> Json:
    values = {field.name: encode(getattr(answer, field.name)) for field in fields(answer)}
    return {"answer": type(answer).__name__.lower(), **values}


def read_answer(record: Record) -> Answer:
    kind: Any = _ANSWERS[record["answer"]]
    answer: Answer = kind(**{f.name: decode(record.get(f.name)) for f in fields(kind)})
    return answer
