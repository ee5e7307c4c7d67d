"""How the journal is written down: keys, ids, lines, and the stored forms of messages and results.

An effect is something that an engine does, such as a model call or a tool call. Its key is its
scope's path, `#` and a number. Records that belong to it add a suffix: `#2/billing#3:result`.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import fields
from decimal import Decimal
from typing import Any
from urllib.parse import quote

from ponder.core.codec import as_text, decode, dumps, encode, loads, plain, preserve
from ponder.core.errors import NewerFormat, StoreError, describe, describe_for_model
from ponder.core.messages import Attachment, Call, Image, Json, Message
from ponder.core.pauses import Answer, Approve, Reject, Respond, Retry
from ponder.core.usage import Usage
from ponder.journal.artifacts import fill_in
from ponder.journal.records import KINDS, Answered, Called, Record, Result

FORMAT = 3

IMPORTED = "imported"
"""The engine's name in runs that were made of other software's logs."""

CLIENT_TOOL = "client_tool"
"""The name of a pause that waits for the result of a client's tool."""

REFUSED = (400, 413, 422)
"""The HTTP statuses with which a provider refuses what a request holds."""

_LISTS = ("provider_calls", "citations")
_ANSWERS = {kind.__name__.lower(): kind for kind in (Approve, Reject, Respond, Retry)}


# Keys and ids


def effect_key(scope: str, number: int) -> str:
    return f"{scope}#{number}"


def retry_key(ask: str, tries: int) -> str:
    """The key of the model call that corrects the reply at `ask` for the `tries`th time."""
    return f"{ask}:retry{tries}" if tries else ask


def scope_path(effect: str, name: str) -> str:
    """The path of the scope that an effect opens for a sub-agent, branch, tool or hook."""
    return f"{effect}/{quote(name, safe='', errors='surrogatepass')}"


def scope_of(key: str) -> str:
    return key.rpartition("#")[0]


def opener_of(scope: str) -> str:
    """The key of the effect that opened a scope. Empty for the run's own scope."""
    return scope.rpartition("/")[0]


def effect_of(key: str) -> str:
    """The key of the effect that a record belongs to: `#3` for `#3:result`."""
    scope, mark, rest = key.rpartition("#")
    return scope + mark + rest.partition(":")[0]


def within(key: str, scope: str) -> bool:
    """Whether a key lies in a scope, or in any scope below it."""
    return not scope or key.startswith(scope + "#")


def belongs_to(key: str, effect: str) -> bool:
    """Whether a key is an effect's own, one of its records', or lies in a scope that it opened."""
    return (key + ":").startswith((effect + ":", effect + "/"))


def digest(*parts: Any, size: int = 8) -> str:
    return hashlib.blake2b(dumps(parts), digest_size=size).hexdigest()


def stable_id(*parts: Any, size: int) -> str:
    """A hash for ids that leave the process, which must not depend on a library's JSON."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"))
    return hashlib.blake2b(text.encode(), digest_size=size).hexdigest()


# Lines


def write_record(record: Record) -> str:
    data = {"kind": record.kind}
    for name in record.stored:
        if (value := getattr(record, name)) is not None:
            data[name] = value
    return dumps(data).decode()


def read_records(run_id: str, lines: list[str], before: Sequence[Record] = ()) -> list[Record]:
    """Parse stored lines of any format up to this one. Raises `StoreError` if they are damaged.

    If they are not the run's first lines, `before` has the records that they follow.
    """
    try:
        stored = [loads(line) for line in lines]
        newest = max((data.get("format", 0) for data in stored), default=0)
        if newest <= FORMAT:
            records = [KINDS[data.pop("kind")](**data) for data in map(upcast, stored)]
            fill_in(records, lines, before)
            return records
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise StoreError(f"The journal of run {run_id} is damaged: {error!r}") from error
    raise NewerFormat(
        f"Run {run_id} is stored in format {newest}, and this release of Ponder reads "
        f"formats up to {FORMAT}. Upgrade Ponder to open it."
    )


def upcast(data: Json) -> Json:
    """A format 1 record as format 2 has it. Its effects need nothing: they just have no names."""
    if data.get("stop_reason") in ("model_error", "refusal") and "blocked" not in data:
        status = re.search(r"\bHTTP (\d+)", data.get("error", ""))
        refused = data["stop_reason"] == "refusal" or bool(status and int(status[1]) in REFUSED)
        return data | {"blocked": refused}
    return data


# Messages, results, usage and answers


def write_message(message: Message) -> Json:
    return {"role": message.role} | write_reply(message)


def write_reply(message: Message) -> Json:
    """A message without its role, which is "assistant" unless it is stored."""
    data: Json = {"content": message.content} if message.content else {}
    if message.calls:
        data["calls"] = [_write_call(call) for call in message.calls]
    if message.images:
        data["images"] = [encode(image) for image in message.images]
    if message.files:
        data["files"] = [*map(write_file, message.files)]
    for name in _LISTS:
        if value := getattr(message, name):
            data[name] = encode(list(value))
    for name in ("reasoning", "opaque", "interim", "call_id", "tool", "is_error"):
        if value := getattr(message, name):
            data[name] = value
    return data


def write_file(file: Attachment) -> Json:
    data = {"name": file.name, "media_type": file.media_type, "text": file.text}
    return data | {"data": encode(file.data)} if file.data else data


def read_file(data: Json) -> Attachment:
    return Attachment(**decode(data))


def names_in(message: Json) -> list[str]:
    """The names of a stored message's images and files, without decoding them."""
    images = [
        name[0] if (name := image["v"][2:]) else "image" for image in message.get("images", ())
    ]
    return images + [file["name"] or "attachment" for file in message.get("files", ())]


def _write_call(call: Call) -> Json:
    data = {"name": call.name, "arguments": encode(call.arguments), "id": call.id}
    return data | {"error": call.error} if call.error else data


def read_message(data: Json, ref: str) -> Message:
    values: Json = {"role": "assistant", **data, "ref": ref}
    if "calls" in data:
        values["calls"] = tuple(map(_read_call, data["calls"]))
    if "images" in data:
        values["images"] = tuple(map(decode, data["images"]))
    if "files" in data:
        values["files"] = tuple(map(read_file, data["files"]))
    for name in _LISTS:
        if name in data:
            values[name] = tuple(decode(data[name]))
    return Message(**values)


def _read_call(data: Json) -> Call:
    return Call(data["name"], decode(data["arguments"]), data["id"], data.get("error"))


def write_result(value: Any) -> Result:
    """The record of a value that a tool returned."""
    try:
        text = str(value.for_model()) if hasattr(type(value), "for_model") else None
        return Result(value=preserve(value), text=text)
    except Exception as error:  # the tool has run, so this must not read as if it had failed
        told, detail = describe_for_model(error), describe(error)
        why = f"The tool ran, but its result can't be stored: {told}"
        return Result(value=why, detail=None if detail == told else detail)


def result_text(result: Result) -> str:
    """A tool's result as the model reads it."""
    if result.text is not None:
        return result.text
    return result.value if isinstance(result.value, str) else as_text(plain(result.value))


def result_message(call: Called, result: Result) -> Message:
    return Message(
        "tool",
        result_text(result),
        images=() if isinstance(result.value, str) else tuple(_images(result.value)),
        call_id=call.id,
        tool=call.tool,
        is_error=result.error is not None,
        ref=call.key + Result.suffix,
    )


def has_images(result: Result) -> bool:
    return any(_images(result.value))


def _images(data: Any) -> Iterator[Image]:
    if isinstance(data, dict) and data.get("$") == "image":
        yield decode(data)
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            if isinstance(item, dict | list):
                yield from _images(item)


def write_usage(usage: Usage) -> Json:
    """A count that the provider did not report is left out."""
    data = {
        "turns": None if usage.turns == 1 else usage.turns,
        "input": usage.input_tokens,
        "output": usage.output_tokens,
        "cached": usage.cached_tokens or None,
        "reasoning": usage.reasoning_tokens or None,
        "cost": None if usage.cost is None else str(usage.cost),
    }
    return {name: value for name, value in data.items() if value is not None}


def read_usage(data: Json) -> Usage:
    cost = Decimal(data["cost"]) if "cost" in data else None
    extra = data.get("cached", 0), data.get("reasoning", 0)
    return Usage(data.get("turns", 1), data.get("input"), data.get("output"), *extra, cost)


def write_answer(answer: Answer) -> Json:
    """The fields of an `Answered` record."""
    values = ((field.name, preserve(getattr(answer, field.name))) for field in fields(answer))
    return {"answer": type(answer).__name__.lower()} | {k: v for k, v in values if v is not None}


def read_answer(record: Answered) -> Answer:
    kind: Any = _ANSWERS[record.answer]
    answer: Answer = kind(**{f.name: decode(getattr(record, f.name)) for f in fields(kind)})
    return answer
