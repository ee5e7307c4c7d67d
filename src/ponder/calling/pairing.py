"""Providers refuse a history in which a call has no result, or a result no call."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ponder.core.messages import Call, Message
from ponder.core.prompts import Prompts, fill


def pair(messages: Iterable[Message], prompts: Prompts) -> list[Message]:
    """Put one result straight after each call, in call order. A stray result becomes text."""
    paired: list[Message] = []
    calls: tuple[Call, ...] = ()
    results: dict[str, Message] = {}
    held: list[Message] = []  # what came between the calls and their results

    def close() -> None:
        paired.extend(results.get(call.id) or answer(call, prompts.not_run) for call in calls)
        paired.extend(held)

    for message in messages:
        if message.role == "assistant":
            close()
            paired.append(message)
            calls, results, held = message.calls, {}, []
        elif message.role != "tool":
            held.append(message)
        elif message.call_id not in results and message.call_id in [call.id for call in calls]:
            results[message.call_id] = message
        else:
            text = fill(prompts.result, tool=message.tool or "a tool", result=message.content)
            held.append(replace(message, role="user", content=text, call_id="", ref=""))
    close()
    return paired


def answer(call: Call, error: str) -> Message:
    return Message("tool", error, call_id=call.id, tool=call.name, is_error=True)
