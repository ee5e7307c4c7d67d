"""Import conversations in the form of OpenAI's Chat Completions, as threads of stored runs."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, cast

from ponder.agent import Agent
from ponder.core.codec import as_text, encode, loads
from ponder.core.errors import UsageError
from ponder.core.messages import Json, Message
from ponder.core.store import RunInfo, Store, lease_name, list_runs
from ponder.core.usage import UNREPORTED, Usage
from ponder.evals.cases import read_json
from ponder.evals.selection import opened
from ponder.evals.writes import Tools
from ponder.journal import codec
from ponder.journal.codec import IMPORTED
from ponder.journal.log import Journal, link
from ponder.journal.records import Asked, Called, End, Result, Start, Started
from ponder.runner.leases import check_user
from ponder.runtime.tasks import read_files, read_messages

_FAILED = re.compile(r"\s*(error\b|\{\s*\"error\"\s*:\s*(?!null|false|\"\"|\s))", re.IGNORECASE)
_TIMES = ("created", "created_at", "timestamp", "time")


@dataclass(frozen=True)
class _Chat:
    thread: str
    user: str | None
    model: str
    began: float
    messages: list[Message]
    usage: dict[int, Usage]
    """What each reply cost, where the log says, by the `id` of its message."""


async def import_chats(
    agent: Agent[Any],
    chats: Iterable[Any] | str | os.PathLike[str],
    store: Store | str | os.PathLike[str] | None = None,
    *,
    keep_system: bool = False,
) -> list[str]:
    """Store conversations from other software as an agent's threads, and return the new runs' ids.

    Each user message that got a reply becomes a run, which can be backtested or shown, and its
    thread can go on. Nothing is called. A turn that is already in the store is left as it is.

    Args:
        agent: Gives the runs its name. Its tools say which calls were writes.
        chats: Conversations, or a JSON or JSON Lines file of them, which may be gzipped. Each is a
            list of messages, or a dict with `messages` and any of `id`, `user`, `model`, `created`.
        store: Where to put them. By default, the agent's own store.
        keep_system: Keep system messages. By default the agent's own prompt takes their place.
    """
    tools, now = await Tools.prepared(agent.spec), time.time()
    read: dict[tuple[str | None, str], _Chat] = {}
    threads: dict[tuple[str | None, str], list[Journal]] = {}
    for where, data in _numbered(chats):
        try:
            chat = await _read(data, now, keep_system)
            known = read.setdefault(key := (chat.user, chat.thread), chat)
            if any(a != b for a, b in zip(known.messages, chat.messages, strict=False)):
                raise UsageError(f"another conversation has the id {chat.thread!r} too.")
            # A log of requests has each conversation again and again, a little longer each time.
            if len(chat.messages) >= len(known.messages):
                read[key], threads[key] = chat, [*_runs(chat, agent.name, tools)]
        except ValueError as error:
            raise UsageError(f"Can't import {where}: {error}") from error
    if not any(threads.values()):
        raise UsageError("There is nothing to import: no user message has a reply.")
    async with opened(cast(Store, agent.store) if store is None else store) as target:
        for (user, thread), runs in threads.items():  # before anything is stored
            stored = [run.run_id for run in await list_runs(target, user, thread=thread)][::-1]
            if any(a != b.run_id for a, b in zip(stored, runs, strict=False)):
                raise UsageError(f"The store already has another conversation called {thread!r}.")
        return [each for runs in threads.values() if runs for each in await _store(target, runs)]


def _numbered(chats: Iterable[Any] | str | os.PathLike[str]) -> Iterator[tuple[str, Any]]:
    if not isinstance(chats, str | os.PathLike):
        yield from ((f"conversation {n}", each) for n, each in enumerate(chats, 1))
        return
    try:
        values = [*read_json(Path(chats).expanduser())]
    except (OSError, UsageError) as error:
        why = getattr(error, "strerror", None) or error
        raise UsageError(f"Can't read {chats}: {why}") from error
    if values and all(_is_message(value) for _, value in values):  # one, with a message to a line
        values = [(1, [value for _, value in values])]
    for line, value in values:
        if isinstance(value, list) and not any(map(_is_message, value)):
            yield from ((f"conversation {n} on line {line}", v) for n, v in enumerate(value, 1))
        else:
            yield f"line {line}", value


def _is_message(value: Any) -> bool:
    return isinstance(value, Mapping) and "role" in value


async def _read(data: Any, now: float, keep_system: bool) -> _Chat:
    fields = data if isinstance(data, Mapping) else {"messages": data}
    if not isinstance(given := fields.get("messages"), list) or not all(map(_is_message, given)):
        raise UsageError(
            'a conversation is a list of messages with a "role" each, or has "messages".'
        )
    encode(given)  # refuses what is nested too deeply to store
    given = [*_in_current_form(given)]
    messages = await read_files(read_messages(given))
    usage = {
        id(m): _usage(each["usage"])
        for m, each in zip(messages, given, strict=True)
        if each.get("usage")
    }
    user = None if fields.get("user") is None else str(fields["user"])
    check_user(user)
    name = fields.get("id", fields.get("thread"))
    thread = f"chat-{codec.stable_id(encode(given), size=6)}" if name in (None, "") else str(name)
    when = next((fields[key] for key in _TIMES if fields.get(key) is not None), now)
    kept = [message for message in messages if keep_system or message.role != "system"]
    return _Chat(thread, user, str(fields.get("model") or IMPORTED), _seconds(when), kept, usage)


def _in_current_form(messages: Sequence[Json]) -> Iterator[Json]:
    """Messages with an id for each call, `function_call` as `tool_calls`, a refusal as content."""
    unanswered: list[str] = []
    for number, message in enumerate(messages, 1):
        role, content = message["role"], message.get("refusal") or message.get("content")
        if role not in ("system", "developer", "user", "assistant", "tool", "function"):
            raise UsageError(f"message {number} has the unknown role {role!r}.")
        if role in ("tool", "function"):
            id_ = str(message.get("tool_call_id") or next(iter(unanswered), ""))
            unanswered = [each for each in unanswered if each != id_]
            text = content if _is_text(content) else as_text(content)  # logged before it was dumped
            yield {"role": "tool", "tool_call_id": id_, "content": text}
        else:
            calls = _calls(message, number) if role == "assistant" else []
            unanswered = [call["id"] for call in calls]
            yield message | {"content": content, "tool_calls": calls}


def _calls(message: Json, number: int) -> list[Json]:
    old = message.get("function_call")
    try:
        calls = [{"function": old}] if old else message.get("tool_calls") or []
        if all(isinstance(call["function"]["name"], str) for call in calls):
            ids = (str(call.get("id") or f"call_{number}_{n}") for n, call in enumerate(calls))
            return [call | {"id": id_} for call, id_ in zip(calls, ids, strict=True)]
    except (KeyError, TypeError):
        pass
    raise UsageError(f'each tool call of message {number} needs a "function" with a "name".')


def _is_text(content: Any) -> bool:
    parts = content if isinstance(content, list) and content else [None]
    in_parts = all(isinstance(part, Mapping) and part.get("type") == "text" for part in parts)
    return isinstance(content, str) or in_parts


def _usage(data: Any) -> Usage:
    counts = [
        data.get(name) if isinstance(data, Mapping) else None
        for name in ("prompt_tokens", "completion_tokens")
    ]
    return Usage(1, counts[0], counts[1]) if all(type(n) is int for n in counts) else UNREPORTED


def _seconds(when: Any) -> float:
    with suppress(ValueError, TypeError, OverflowError, OSError):
        if isinstance(when, str) and not when.replace(".", "", 1).isdigit():
            return datetime.fromisoformat(when).timestamp()
        seconds = float(when) / 1000 if float(when) > 1e11 else float(when)  # milliseconds
        return datetime.fromtimestamp(seconds).timestamp()
    raise UsageError(f"its time, {when!r}, is neither ISO 8601 nor seconds since the epoch.")


def _turns(messages: Sequence[Message]) -> list[tuple[list[Message], list[Message]]]:
    """Each task, with the replies and results that it led to. A greeting is part of the first."""
    turns: list[tuple[list[Message], list[Message]]] = [([], [])]
    aside: list[Message] = []  # system messages, which wait for the next task
    for message in messages:
        task, work = turns[-1]
        if message.role == "system":
            aside.append(message)
        elif message.role != "user" and any(each.role == "user" for each in task):
            work.append(message)
        else:
            turns += [([], [])] if work else []
            turns[-1][0].extend([*aside, message])
            aside = []
    return [turn for turn in turns if turn[1]]


def _runs(chat: _Chat, agent: str, tools: Tools) -> Iterator[Journal]:
    previous: Journal | None = None
    for number, (task, work) in enumerate(_turns(chat.messages)):
        asked = [*map(codec.write_message, task)]
        before = previous and previous.run_id
        journal = Journal("chat-" + codec.stable_id(chat.user, chat.thread, before, asked, size=8))
        settings: Json = {"format": codec.FORMAT, "agent": agent, "engine": IMPORTED, "limits": {}}
        start = Start(**settings, model=chat.model, tools=[], messages=asked, thread=chat.thread)
        start.user, start.follows = chat.user, link(previous.info()) if previous else None
        journal.add(start)
        journal.add(End(status="ok", output=_record(journal, work, chat, tools)))
        for record in journal.records:
            record.at = round(chat.began + number / 1000, 3)
        yield (previous := journal)


def _record(journal: Journal, work: Sequence[Message], chat: _Chat, tools: Tools) -> str | None:
    """Add a turn's replies, calls and results to its journal, and return its answer."""
    texts: list[str] = []  # since the last call, which a user reads as one answer
    waiting: list[Called] = []
    for message in work:
        if message.role == "tool":
            called = next((each for each in waiting if each.id == message.call_id), None)
            if called is None:
                raise UsageError(
                    f"a tool message answers {message.call_id!r}, which is no open call."
                )
            waiting.remove(called)
            _add_result(journal, called, message.content, tools)
            continue
        texts += filter(None, [message.content])
        reply = replace(message, content="\n\n".join(texts)) if message.calls else message
        usage = codec.write_usage(chat.usage.get(id(message), UNREPORTED))
        ask = Asked(
            name="", model=chat.model, sent=[], message=codec.write_reply(reply), usage=usage
        )
        journal.add(ask, _next_key(journal))
        for call in message.calls:
            called = Called(tool=call.name, arguments=encode(call.arguments), id=call.id)
            waiting.append(journal.add(called, _next_key(journal)))
            texts = []
    for called in waiting:  # the log ends before its result
        _add_result(journal, called, "", tools)
    return "\n\n".join(texts) or None


def _next_key(journal: Journal) -> str:
    return codec.effect_key("", len(journal.effects("")) + 1)


def _add_result(journal: Journal, called: Called, text: str, tools: Tools) -> None:
    if called.tool not in tools or tools.writes(journal.call(called.key)):
        journal.add(Started(), called.key)
    result = Result(error=text, text=text) if _FAILED.match(text) else _result(text)
    result.seconds = 0.0
    journal.add(result, called.key)


def _result(text: str) -> Result:
    """A script or a plan gets JSON as data, while a model reads it as it was logged."""
    with suppress(ValueError, RecursionError):
        result = Result(value=encode(loads(text)))
        result.text = None if codec.result_text(result) == text else text
        return result
    return Result(value=text)


async def _store(store: Store, runs: Sequence[Journal]) -> list[str]:
    start, added = runs[0].start, []
    lease = await store.lease(lease_name("", start.thread, start.user), lambda: None)
    try:
        previous: RunInfo | None = None
        for journal in runs:
            if (info := await store.info(journal.run_id)) is None:
                # A run that an earlier import stored has the time of that import.
                journal.start.follows, info = link(previous) if previous else None, journal.info()
                lines = [*map(codec.write_record, journal.records)]
                await lease.append(info, 0, lines, sync=False)
                added.append(journal.run_id)
            previous = info
    finally:
        await lease.release()
    return added
