"""A run as one turn of a chat: its messages, tool calls and pauses, in order.

A customer gets the messages and their own pauses. Tool calls are for operators.
"""

from __future__ import annotations

from collections.abc import Iterator

from ponder.core.artifacts import Artifact
from ponder.core.codec import as_data, as_text, decode, dumps
from ponder.core.messages import Attachment, Json
from ponder.core.prompts import Prompts
from ponder.core.store import Store
from ponder.core.text import clip
from ponder.journal import codec
from ponder.journal.history import load_history
from ponder.journal.log import CallState, Journal
from ponder.journal.records import (
    Answered,
    Called,
    Diagnosed,
    Received,
    Record,
    Superseded,
    Waiting,
)
from ponder.journal.views import outcome, read_pause
from ponder.runner import threads
from ponder.server import citations, sight, views
from ponder.server.access import Access, was_stopped_with_staff
from ponder.server.errors import FAILED

_LATEST_CALLS = 50
_LONGEST_RESULT, _LARGEST_TABLE = 2000, 200_000  # characters and bytes; the trace has the rest

# A limit, a refusal or an invalid answer is in the journal, so a resume would end there again.
_PASSING = {"cancelled", "interrupted", "model_error", "store_error", "hook_error", "toolkit_error"}
_FIXABLE = {"engine_error", "usage_error"}


async def turn(access: Access, journal: Journal) -> Json:
    run, end, whole = journal.info(), journal.end, access.caller.is_operator
    items = [*_items(journal, whole), *await _ending(access, journal)]
    if journal.start.undoes:  # nobody typed its task, and its writes say what came of it
        items = [item for item in items if item["type"] == "pause"]
    error = end and end.error
    about = views.shown(run) | {
        "stop_reason": end and end.stop_reason,
        "error": error if whole else error and FAILED,
        "resumable": await _is_resumable(access, journal),
        "items": items,
    }
    if not whole:
        return about
    fork, made = journal.start.fork, outcome(journal, Prompts(), ()).writes
    kin = views.succession(journal) | {"fork_of": fork and fork["of"]}
    return about | kin | {"writes": as_data(made)}


def is_shown(access: Access, journal: Journal) -> bool:
    """A customer did not ask for an undo, and sees a restarted run in the one that follows it."""
    return access.caller.is_operator or not (journal.start.undoes or journal.was_restarted)


def artifacts(access: Access, journal: Journal) -> list[Artifact]:
    """A customer gets the files that tools made only with the answer, which guards have passed."""
    end = journal.end
    if access.caller.is_operator or (end and end.output is not None and not end.blocked):
        return outcome(journal, Prompts(), ()).artifacts
    return []


def attachments(journal: Journal) -> list[Attachment]:
    """The files of a run's messages, in the order in which its turn numbers them."""
    return [file for _, _, message in _messages(journal) for file in _files(message)]


async def _is_resumable(access: Access, journal: Journal) -> bool:
    run, end = journal.info(), journal.end
    reasons = _PASSING | _FIXABLE if access.caller.is_operator else _PASSING
    if not end or end.blocked or end.stop_reason not in reasons or run.agent not in access.agents:
        return False
    if journal.start.undoes or journal.of_kind(Superseded):
        return False
    if not access.caller.is_operator and was_stopped_with_staff(journal):
        return False
    return not await threads.moved_on(access.store, run)


def _items(journal: Journal, whole: bool) -> Iterator[Json]:
    said: dict[Record, list[Json]] = {}
    number = 0
    for record, key, message in _messages(journal):
        files = [_file(each, at) for at, each in enumerate(_files(message), number)]
        number += len(files)
        item = _message(key, record, message["role"], message.get("content", ""))
        said.setdefault(record, []).append(item | {"attachments": files})
    calls = _calls(journal) if whole else {}
    for record in journal.records:
        yield from said.get(record, ())
        if record in calls:
            yield _call(journal, calls[record], record)
        elif isinstance(record, Waiting):
            yield _pause(journal, record, whole)


async def _ending(access: Access, journal: Journal) -> list[Json]:
    """The answer, and the files that go with it."""
    items, last = [], journal.end or journal.records[-1]
    if (end := journal.end) and end.output is not None:
        output = decode(end.output)
        item = _message(end.key, end, "assistant", as_text(output))
        item["data"] = None if isinstance(output, str) else as_data(output)
        item["pages"] = citations.pages(journal, unchecked=access.caller.is_operator)
        if access.caller.is_operator:
            item["figures"] = await _figures(access.store, journal)
            item["passages"] = citations.passages(journal)
        items.append(item | {"agent": journal.speaker})
    if files := [_file(each, at) for at, each in enumerate(artifacts(access, journal))]:
        key = f"artifacts{len(files)}"
        items.append({"type": "artifacts", "key": key, "time": last.at, "files": files})
    return items


async def _figures(store: Store, journal: Journal) -> list[Json]:
    """The answer's figures that a call gave, and if the run has warned of any, those from nowhere.

    Only the second kind needs the thread's history, which is slow to read."""
    prompts = Prompts()
    warned = any(each.code == "untraced_figure" for each in journal.of_kind(Diagnosed))
    history = (await load_history(store, journal, prompts)).messages(prompts) if warned else ()
    figures = outcome(journal, prompts, history).figures
    return [as_data(f) for f in figures if f.origin == "result" or (warned and f.origin is None)]


def _messages(journal: Journal) -> Iterator[tuple[Record, str, Json]]:
    """The stored messages that a person can have seen, each with its record and a key."""
    for at, message in enumerate(journal.start.messages):
        if message["role"] == "user" or (message["role"] == "assistant" and "calls" not in message):
            yield journal.start, f"start:{at}", message
    yield from ((each, each.key, each.message) for each in journal.of_kind(Received) if each.id)


def _message(key: str, record: Record, role: str, text: str) -> Json:
    about = {"type": "message", "key": key, "time": record.at, "role": role, "text": text}
    lists: Json = {"attachments": [], "figures": [], "pages": [], "passages": []}
    return about | lists | {"agent": None, "data": None}


def _files(message: Json) -> Iterator[Attachment]:
    """A message's images and files. An image that was given by its URL has no bytes."""
    read = codec.read_message(message, "")
    for image in read.images:
        data = image.source if isinstance(image.source, bytes) else b""
        yield Attachment(data, image.media_type, image.name or "image")
    for file in read.files:
        name = file.name or "attachment"
        if file.data:
            yield Attachment(file.data, file.media_type, name)
        else:  # only its text is kept
            yield Attachment((file.text or "").encode(errors="replace"), "text/plain", name)


def _file(file: Attachment | Artifact, number: int) -> Json:
    about = {"name": file.name, "media_type": file.media_type}
    return about | {"size": len(file.data), "number": number}


def _calls(journal: Journal) -> dict[Record, CallState]:
    """The calls to show, by the record at which each belongs: after its approval, if it has one."""
    calls = [journal.call(called.key) for called in journal.of_kind(Called)]
    calls = [call for call in calls if not (call.called.handoff or call.called.for_user)]
    latest = calls[-_LATEST_CALLS:]
    notable = [c for c in calls if views.call_state(journal, c) in ("unknown", "forked")]
    return {
        call.decision or call.called: call
        for call in (*notable, *latest)
        if not call.approval or (call.decision and call.decision.answer == "approve")
    }


def _call(journal: Journal, call: CallState, record: Record) -> Json:
    result = call.result
    return {
        "type": "call",
        "key": call.called.key,
        "time": record.at,
        "tool": call.called.tool,
        "arguments": as_data(call.arguments),
        "state": views.call_state(journal, call),
        "result": _result(call),
        "error": result and (result.detail or result.error),
    }


def _result(call: CallState) -> Json | str | None:
    """A query's rows, or else the start of the text that the model read."""
    if call.result is None or call.result.error is not None:
        return None
    data = as_data(decode(call.result.value))
    is_table = isinstance(data, dict) and {"columns", "rows"} <= data.keys()
    if is_table and len(dumps(data)) <= _LARGEST_TABLE:
        return dict(data)
    return clip(codec.result_text(call.result), _LONGEST_RESULT)


def _pause(journal: Journal, record: Waiting, whole: bool) -> Json:
    pause, answered = views.pause(read_pause(journal, record)), journal.get(Answered, record.key)
    answer = answered and views.answer(codec.read_answer(answered))
    if not whole:
        pause = sight.customers_pause(pause)
        answer = answer and sight.customers_answer(pause, answer)
    item = {"type": "pause", "key": record.key, "time": record.at, "pause": pause}
    return item | {"answer": answer, "answered": answered and answered.at}
