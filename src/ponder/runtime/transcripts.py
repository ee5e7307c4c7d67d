"""What a run adds to its thread: its task, its own agent's tool exchanges, and its answer."""

from __future__ import annotations

from collections.abc import Iterator

from ponder.core.codec import as_text, decode
from ponder.core.messages import Call, Message
from ponder.core.prompts import Prompts, fill
from ponder.runtime.journal import Journal
from ponder.runtime.records import Record, read_message, result_message, scope_of


def task_of(journal: Journal) -> list[Message]:
    return [read_message(m, f"start:{i}") for i, m in enumerate(journal.start["messages"])]


def transcript(journal: Journal, prompts: Prompts) -> list[Message]:
    """However the run ended, every call has a result. Each message has a `ref` of its own."""
    messages = task_of(journal)
    for reply, made in _exchanges(journal):
        messages.append(reply)
        for index, call in enumerate(reply.calls):
            record = made.get(call.id)
            if record and (result := journal.get(record["key"] + ":result")):
                messages.append(result_message(record, result, result["key"]))
            else:
                text, ref = _why_none(journal, record, prompts), f"{reply.ref}:unanswered{index}"
                messages.append(
                    Message("tool", text, call_id=call.id, tool=call.name, is_error=True, ref=ref)
                )
    return [*messages, *_answer(journal)]


def _exchanges(journal: Journal) -> list[tuple[Message, dict[str, Record]]]:
    """Each reply with calls, and the records of those that were made, in whichever scope."""
    exchanges: list[tuple[Message, dict[str, Record]]] = []
    wanted: dict[tuple[str, str], dict[str, Record]] = {}
    for record in journal.records:
        key = record["key"]
        if record["kind"] == "ask" and "calls" in record["message"]:
            reply, made = read_message(record["message"], key), dict[str, Record]()
            wanted |= {(call.id, call.name): made for call in reply.calls}
            exchanges += [] if scope_of(key) else [(reply, made)]
        elif record["kind"] == "call":
            if (asked := wanted.pop((record["id"], record["tool"]), None)) is not None:
                asked[record["id"]] = record
            elif not scope_of(key):  # the engine's own idea
                call = Call(record["tool"], decode(record["arguments"]), record["id"])
                exchanges.append((Message("assistant", calls=(call,), ref=key), {call.id: record}))
    return exchanges


def _why_none(journal: Journal, call: Record | None, prompts: Prompts) -> str:
    if call is None:
        return prompts.not_run
    own = (call["key"] + ":", call["key"] + "/")
    for started in journal.of_kind("started"):
        if started["key"].startswith(own) and started["key"] + ":withdrawn" not in journal:
            return prompts.unknown
    answer = journal.get(call["key"] + ":approval:answer")
    if answer and answer["answer"] == "reject":
        return fill(prompts.declined, reason=answer.get("reason", ""))
    return prompts.not_run


def _answer(journal: Journal) -> Iterator[Message]:
    said = (r for r in reversed(journal.records) if r["kind"] in ("ask", "call", "partial"))
    last, end = next((r for r in said if not scope_of(r["key"])), {}), journal.end
    if end and "output" in end:
        text = as_text(decode(end["output"]))
        reply = read_message(last["message"], last["key"]) if "message" in last else None
        # The model's own message has the reasoning that its provider may want back.
        same = reply and reply.content == text and not (reply.calls or reply.interim)
        yield reply if reply and same else Message("assistant", text, ref=end["key"])
    elif last.get("kind") == "partial":
        yield Message("assistant", last["text"], ref=last["key"])
