"""A thread's history. Each run names the one that it follows; none is replayed or rewritten."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ponder.core.codec import as_text, decode
from ponder.core.messages import Call, Message
from ponder.core.prompts import Prompts, fill
from ponder.core.store import Store
from ponder.runtime.journal import Journal
from ponder.runtime.records import Record, read_message, result_message, scope_of


@dataclass
class History:
    runs: dict[str, list[Message]] = field(default_factory=dict)
    """What each run added, oldest first, from where the summary leaves off."""
    summary: str = ""

    def messages(self, prompts: Prompts) -> list[Message]:
        summary = [Message("system", fill(prompts.summary, summary=self.summary), ref="@summary")]
        return summary * bool(self.summary) + [m for added in self.runs.values() for m in added]


async def load(store: Store, journal: Journal) -> History:
    """Walk back from a run, as far as the latest summary reaches."""
    found: list[Journal] = []
    summary = _summary(journal)
    previous = journal.start.get("follows")
    while previous and not (summary and previous == summary["through"]):
        earlier = await Journal.load(store, previous)
        if not earlier.records:
            break  # deleted or pruned
        found.append(earlier)
        summary, previous = summary or _summary(earlier), earlier.start.get("follows")
        if any(previous == seen.run_id for seen in (journal, *found)):
            break  # a deleted run's id was used again
    runs = {
        run.run_id: [replace(m, ref=f"@{run.run_id}/{i}") for i, m in enumerate(contribution(run))]
        for run in reversed(found)
    }
    return History(runs, summary["text"] if summary else "")


def _summary(journal: Journal) -> Record | None:
    return next(reversed(list(journal.of_kind("summary"))), None)


def task_of(journal: Journal) -> list[Message]:
    return [read_message(m, f"start:{i}") for i, m in enumerate(journal.start["messages"])]


def contribution(journal: Journal) -> list[Message]:
    """A run's task, its root scope's tool exchanges and its answer. Every call has a result."""
    messages, reply = task_of(journal), None
    root = [r for r in journal.records if r["kind"] in _SAID and not scope_of(r["key"])]
    for index, record in enumerate(root):
        if record["kind"] == "ask":
            reply = read_message(record["message"], record["key"])
            if reply.calls:
                following = root[index + 1 : index + 1 + len(reply.calls)]
                made = {r["id"]: r for r in following if r["kind"] == "call"}
                messages += [reply, *(_result(journal, c, made.get(c.id)) for c in reply.calls)]
        elif record["kind"] == "call" and not (
            reply and record["id"] in [c.id for c in reply.calls]
        ):
            call = Call(record["tool"], decode(record["arguments"]), record["id"])
            messages += [Message("assistant", calls=(call,)), _result(journal, call, record)]
    return [*messages, *_answer(journal, reply, root[-1] if root else None)]


_SAID = ("ask", "call", "partial")


def _result(journal: Journal, call: Call, record: Record | None) -> Message:
    prompts, key = Prompts(), record["key"] if record else ""
    if record and (result := journal.get(key + ":result")):
        return result_message(record, result, result["key"])
    answer = journal.get(key + ":approval:answer")
    if key + ":started1" in journal:
        text = prompts.unknown
    elif answer and answer["answer"] == "reject":
        text = fill(prompts.declined, reason=answer.get("reason", ""))
    else:
        text = prompts.not_run
    return Message("tool", text, call_id=call.id, tool=call.name, is_error=True)


def _answer(journal: Journal, reply: Message | None, last: Record | None) -> Iterator[Message]:
    if journal.end and "output" in journal.end:
        text = as_text(decode(journal.end["output"]))
        # The model's own message has the reasoning that its provider may want back.
        same = reply and reply.content == text and not (reply.calls or reply.interim)
        yield reply if reply and same else Message("assistant", text)
    elif last and last["kind"] == "partial":
        yield Message("assistant", last["text"])
