"""The stored form of things. docs/journal.md describes the format; a change here changes it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from dataclasses import fields
from decimal import Decimal
from typing import Any, TypeAlias

from ponder.core.codec import as_text, decode, dumps, encode, plain, preserve
from ponder.core.errors import describe
from ponder.core.messages import Call, Image, Json, Message
from ponder.core.pauses import Answer, Approve, Reject, Respond, Retry
from ponder.core.usage import Usage

FORMAT = 1

Record: TypeAlias = dict[str, Any]

_ANSWERS = {kind.__name__.lower(): kind for kind in (Approve, Reject, Respond, Retry)}


def compact(data: Json) -> Json:
    return {name: value for name, value in data.items() if value is not None}


def digest(*parts: Any, size: int = 8) -> str:
    return hashlib.blake2b(dumps(parts), digest_size=size).hexdigest()


def stable_id(*parts: Any, size: int) -> str:
    """For ids that leave the process, and so must not depend on a library's way with JSON."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"))
    return hashlib.blake2b(text.encode(), digest_size=size).hexdigest()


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
        "calls": [_write_call(call) for call in message.calls],
        "images": [encode(image) for image in message.images],
        "reasoning": message.reasoning,
        "opaque": message.opaque,
        "interim": message.interim,
        "call_id": message.call_id,
        "tool": message.tool,
        "is_error": message.is_error,
    }
    return {"role": message.role} | {name: value for name, value in data.items() if value}


def _write_call(call: Call) -> Json:
    data = {"name": call.name, "arguments": encode(call.arguments), "id": call.id}
    return data | {"error": call.error} if call.error else data


def read_message(data: Json, ref: str) -> Message:
    calls = tuple(map(_read_call, data.get("calls", ())))
    images = tuple(map(decode, data.get("images", ())))
    values: Json = data | {"calls": calls, "images": images, "ref": ref}
    return Message(**values)


def _read_call(data: Json) -> Call:
    return Call(data["name"], decode(data["arguments"]), data["id"], data.get("error"))


def write_value(value: Any) -> Json:
    """The fields of a tool's result."""
    try:
        text = str(value.for_model()) if hasattr(type(value), "for_model") else None
        return {"value": preserve(value), "text": text}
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


def write_usage(usage: Usage) -> Json:
    """A count that was not reported is left out."""
    data = {
        "input": usage.input_tokens,
        "output": usage.output_tokens,
        "cached": usage.cached_tokens or None,
        "reasoning": usage.reasoning_tokens or None,
        "cost": None if usage.cost is None else str(usage.cost),
    }
    return compact(data)


def read_usage(data: Json) -> Usage:
    cost = Decimal(data["cost"]) if "cost" in data else None
    extra = data.get("cached", 0), data.get("reasoning", 0)
    return Usage(1, data.get("input"), data.get("output"), *extra, cost)


def write_answer(answer: Answer) -> Json:
    values = {field.name: preserve(getattr(answer, field.name)) for field in fields(answer)}
    return compact({"answer": type(answer).__name__.lower(), **values})


def read_answer(record: Record) -> Answer:
    kind: Any = _ANSWERS[record["answer"]]
    answer: Answer = kind(**{f.name: decode(record.get(f.name)) for f in fields(kind)})
    return answer
