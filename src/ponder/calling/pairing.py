"""Providers refuse a history in which a call has no result, or a result no call."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ponder.core.messages import Call, Message
from ponder.core.prompts import Prompts, fill


def pair(messages: Iterable[Message], prompts: Prompts) -> list[Message]:
    """Put one result straight after each call, in call order. A stray result becomes text."""
    paired: list[Message] = []
    results: list[Message | Call] = []  # a call holds the place of its result
    waiting: dict[str, list[int]] = {}  # the calls' positions by id, since ids may repeat
    held: list[Message] = []  # what came between the calls and their results

    for message in messages:
        if message.role == "assistant":
            paired += [*_answered(results, prompts), *held, message]
            results, held, waiting = [*message.calls], [], {}
            for index in reversed(range(len(message.calls))):
                waiting.setdefault(message.calls[index].id, []).append(index)
        elif message.role != "tool":
            held.append(message)
        elif waiting.get(message.call_id):
            results[waiting[message.call_id].pop()] = message
        else:
            text = fill(prompts.result, tool=message.tool or "a tool", result=message.content)
            held.append(replace(message, role="user", content=text, call_id="", ref=""))
    return paired + _answered(results, prompts) + held


def _answered(results: list[Message | Call], prompts: Prompts) -> list[Message]:
    return [_unanswered(each, prompts) if isinstance(each, Call) else each for each in results]


def _unanswered(call: Call, prompts: Prompts) -> Message:
    return Message("tool", prompts.not_run, call_id=call.id, tool=call.name, is_error=True)
