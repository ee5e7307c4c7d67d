"""What a model was sent. Each request is stored as its difference from the one before it.

A record's `sent` is `[settings, earlier request, how many of its messages stay, *new messages]`,
where everything but the count is a reference to another record.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any

from ponder.calling import Turn, write_request
from ponder.core.messages import Json, Message, ToolSpec
from ponder.core.model import Mode, Request
from ponder.core.prompts import Prompts
from ponder.core.text import preview
from ponder.journal import attachments
from ponder.journal.codec import effect_of, read_message, result_message
from ponder.journal.log import Journal
from ponder.journal.records import Admitted, Asked, Received, Record, Result, Shared

_SETTINGS = ("tool_choice", "thought", "parallel", "finish", "as_json", "repeating", "temperature")
_all_but_messages = attrgetter("tools", "output", "prompts", "stop", "tool_trained", *_SETTINGS)


class Trail:
    """The requests of one conversation, as far as the next one is stored against them."""

    __slots__ = ("_key", "_messages", "_settings", "_settings_key")

    def __init__(self) -> None:
        self._settings: object = None
        self._settings_key = ""
        self._key: str | None = None
        self._messages: list[Message] = []

    def write(
        self,
        journal: Journal,
        history: Sequence[Message],
        key: str,
        turn: Turn,
        mode: Mode,
        page: int,
    ) -> list[Any]:
        """The `sent` field for the request `turn`, whose record will have the key `key`."""
        settings = mode, page, _all_but_messages(turn)
        if settings != self._settings:
            self._settings = settings
            self._settings_key = journal.intern(_write_settings(journal, turn, mode, page))
        earlier, before, now = self._key, self._messages, list(turn.messages)
        self._key, self._messages = key, now
        kept = len(before) if before == now[: len(before)] else _common_prefix(before, now)
        added = [m.ref or _store(journal, history, m, page, turn.prompts) for m in now[kept:]]
        return [self._settings_key, earlier, kept, *(_fold(added, history) if history else added)]


def read_request(
    journal: Journal, history: Sequence[Message], ask: Asked, work: Sequence[Message] = ()
) -> Request:
    """Rebuild the request of a model call. `history` and `work` are those of the run's thread."""
    settings = _shared(journal, ask.sent[0])
    tools, output, replaced = (
        settings[name] and _shared(journal, settings[name])
        for name in ("tools", "output", "prompts")
    )
    prompts, earlier = Prompts(**replaced), {each.ref: each for each in (*history, *work)}

    def find(ref: str) -> Message:
        record = journal.get(Record, ref)
        if isinstance(record, Shared) and "attached" in record.value:
            return attachments.restore(record.value, ref, find, prompts)
        return earlier.get(ref) or read_ref(journal, ref)

    messages = [*map(find, _refs(journal, ask, history))]
    page, shared = settings["page"], Shared.suffix
    turn = Turn(
        # A shared message was stored as it was sent; any other is stored whole.
        [m if m.ref.startswith(shared) else preview(m, page, prompts) for m in messages],
        prompts,
        [ToolSpec(*tool) for tool in tools],
        output=output,
        stop=settings.get("stop", True),
        tool_trained=settings.get("tool_trained", False),
        **{name: settings[name] for name in _SETTINGS},
    )
    return write_request(turn, settings["mode"])


def read_ref(journal: Journal, ref: str) -> Message:
    """The message of this run that a reference stands for."""
    if ref.startswith("start:"):
        return read_message(journal.start.messages[int(ref.removeprefix("start:"))], ref)
    match journal.get(Record, ref):
        case Admitted(reworded=dict() as data):
            return read_message(data, ref)
        case Asked(message=data) | Received(message=data) | Shared(value=data):
            return read_message(data, ref)
        case Result() as result:
            return result_message(journal.call(effect_of(ref)).called, result)
    return Message("user", "[This message is no longer in the store.]")


def write_screened(journal: Journal, task: Sequence[Message], new: Sequence[Message]) -> Json:
    """A task as hooks changed it. Messages and attachments that are as they were are not stored."""
    refs, attached = list[str | None](), []
    for at, (own, message) in enumerate(zip(task, new, strict=False)):
        carried = own.images, own.files
        if message != own and any(carried) and (message.images, message.files) == carried:
            message = replace(message, images=(), files=())
            attached.append(at)
        refs.append(None if message == own else journal.ref(message))
    return {"messages": refs} | ({"attached": attached} if attached else {})


def read_screened(journal: Journal, task: Sequence[Message], data: Json) -> list[Message]:
    """A task with the changes that `write_screened` stored, if there are any."""
    new = []
    refs = data.get("messages") or [None] * len(task)
    for at, (own, ref) in enumerate(zip(task, refs, strict=False)):
        message = read_ref(journal, ref) if ref else own
        carries = at in data.get("attached", ())
        new.append(replace(message, images=own.images, files=own.files) if carries else message)
    return new


def _store(
    journal: Journal, history: Sequence[Message], message: Message, page: int, prompts: Prompts
) -> str:
    if message.images or message.files:
        return attachments.store(journal, history, message, page, prompts)
    return journal.ref(message)


def _shared(journal: Journal, key: str) -> Any:
    record = journal[key]
    assert isinstance(record, Shared)
    return record.value


def _write_settings(journal: Journal, turn: Turn, mode: Mode, page: int) -> Json:
    replaced = _replaced(turn.prompts)
    return {name: getattr(turn, name) for name in _SETTINGS} | {
        **({"stop": False} if mode == "text" and not turn.stop else {}),
        **({"tool_trained": True} if turn.tool_trained else {}),
        "mode": mode,
        "page": page,
        "tools": journal.intern([[t.name, t.description, t.parameters] for t in turn.tools]),
        "output": turn.output and journal.intern(turn.output),
        "prompts": replaced and journal.intern(replaced),
    }


@lru_cache(maxsize=64)
def _replaced(prompts: Prompts) -> Json:
    usual = vars(Prompts())
    return {name: getattr(prompts, name) for name in usual if getattr(prompts, name) != usual[name]}


def _common_prefix(before: Sequence[Message], now: Sequence[Message]) -> int:
    return next((i for i, (a, b) in enumerate(zip(before, now, strict=False)) if a != b), len(now))


def _refs(journal: Journal, ask: Asked | None, history: Sequence[Message]) -> list[str]:
    changes = []
    while ask is not None:
        _, earlier, kept, *added = ask.sent
        changes.append((kept, added))
        ask = earlier and journal.get(Asked, earlier)
    refs: list[str] = []
    for kept, added in reversed(changes):
        refs[kept:] = _unfold(added, history)
    return refs


def _fold(refs: list[str], history: Sequence[Message]) -> list[Any]:
    """Write each stretch of the thread's history as [its last message, its length].

    Naming every message in every run would make a thread's size quadratic.
    """
    folded: list[Any] = []
    for mark, group in groupby(refs, key=itemgetter(0)):
        stretch = list(group)
        short = [stretch[-1], len(stretch)]
        folded += [short] if mark == "@" and _unfold([short], history) == stretch else stretch
    return folded


def _unfold(folded: Iterable[Any], history: Sequence[Message]) -> list[str]:
    refs: list[str] = []
    for item in folded:
        if isinstance(item, str):
            refs.append(item)
            continue
        last, length = item
        known = [message.ref for message in history if message.role != "system"]
        end = len(known) if known[-1:] == [last] else known.index(last) + 1 if last in known else 0
        found = known[:end][-length:]
        refs += ["@deleted"] * (length - len(found)) + found
    return refs
