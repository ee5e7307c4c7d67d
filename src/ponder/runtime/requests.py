"""What a model was sent, stored as references and as a change to the request before it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING

from ponder.calling import Turn, write_request
from ponder.core.messages import Json, Message, ToolSpec
from ponder.core.model import Mode, Request
from ponder.core.prompts import Prompts
from ponder.runtime.history import fold, unfold
from ponder.runtime.journal import Journal
from ponder.runtime.previews import preview
from ponder.runtime.records import effect_of, read_message, result_message

if TYPE_CHECKING:
    from ponder.runtime.chat import Chat
    from ponder.runtime.scope import Scope

_SETTINGS = ("tool_choice", "thought", "parallel", "finish", "as_json", "repeating", "temperature")
_all_but_messages = attrgetter("tools", "output", "prompts", *_SETTINGS)


def write(scope: Scope, key: str, chat: Chat, turn: Turn, mode: Mode) -> list[object]:
    """[settings, the earlier request, how many of its messages stay, *the messages that follow]"""
    journal, settings = scope.journal, (mode, scope.page, _all_but_messages(turn))
    if settings != chat.settings[0]:
        chat.settings = settings, journal.intern(_write_settings(journal, turn, mode, scope.page))
    earlier, before = chat.sent
    chat.sent = key, turn.messages
    kept = _common_prefix(before, turn.messages)
    added = fold([*map(journal.ref, turn.messages[kept:])], scope.attempt.history)
    return [chat.settings[1], earlier, kept, *added]


def _write_settings(journal: Journal, turn: Turn, mode: Mode, page: int) -> Json:
    return {name: getattr(turn, name) for name in _SETTINGS} | {
        "mode": mode,
        "page": page,
        "tools": journal.intern([[t.name, t.description, t.parameters] for t in turn.tools]),
        "output": turn.output and journal.intern(turn.output),
        "prompts": _replaced(turn.prompts) and journal.intern(_replaced(turn.prompts)),
    }


def read(journal: Journal, history: Sequence[Message], key: str) -> Request:
    settings = journal[journal[key]["sent"][0]]["value"]
    tools, output, replaced = (
        settings[name] and journal[settings[name]]["value"]
        for name in ("tools", "output", "prompts")
    )
    prompts = Prompts(**replaced)
    earlier = {each.ref: each for each in history}
    messages = [earlier.get(ref) or message(journal, ref) for ref in _refs(journal, key, history)]
    turn = Turn(
        [preview(each, settings["page"], prompts) for each in messages],
        prompts,
        [ToolSpec(*tool) for tool in tools],
        output=output,
        **{name: settings[name] for name in _SETTINGS},
    )
    return write_request(turn, settings["mode"])


def _common_prefix(before: Sequence[Message], now: Sequence[Message]) -> int:
    if list(before) == now[: len(before)]:
        return len(before)
    return next((i for i, (a, b) in enumerate(zip(before, now, strict=False)) if a != b), len(now))


@lru_cache(maxsize=64)
def _replaced(prompts: Prompts) -> Json:
    usual = vars(Prompts())
    return {name: getattr(prompts, name) for name in usual if getattr(prompts, name) != usual[name]}


def _refs(journal: Journal, key: str | None, history: Sequence[Message]) -> list[str]:
    changes = []
    while key is not None:
        _, key, kept, *added = journal[key]["sent"]
        changes.append((kept, added))
    refs: list[str] = []
    for kept, added in reversed(changes):
        refs[kept:] = unfold(added, history)
    return refs


def message(journal: Journal, ref: str) -> Message:
    if ref.startswith("start:"):
        return read_message(journal.start["messages"][int(ref.removeprefix("start:"))], ref)
    match journal.get(ref):
        case {"kind": "ask", "message": data} | {"kind": "shared", "value": data}:
            return read_message(data, ref)
        case {"kind": "result"}:
            return result_message(journal[effect_of(ref)], journal[ref], ref)
    return Message("user", "[This message is no longer in the store.]")
