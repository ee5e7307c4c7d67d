"""The trace and the outcome, which are views of the journal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ponder.core.codec import as_text, decode
from ponder.core.events import AgentFinished, AgentStarted, Event, ModelCall, PauseAnswered, Step
from ponder.core.messages import Json, Message
from ponder.core.outcome import Diagnostic, Outcome
from ponder.core.passages import Passage
from ponder.core.prompts import Prompts
from ponder.core.usage import Usage
from ponder.runtime import records, requests
from ponder.runtime.journal import Journal
from ponder.runtime.people import open_pauses, read_pause
from ponder.runtime.records import Record
from ponder.runtime.transcripts import transcript


class Tracer:
    """Turns records into events, one record at a time and in order."""

    def __init__(self, journal: Journal, history: Sequence[Message], values: Mapping[str, Any]):
        self._journal, self._history, self._values = journal, history, values
        self._unclaimed: dict[str, Usage] = {}  # by scope: usage that no step has carried yet
        self._began = 0.0

    def origin(self, key: str, stage: str | None = None) -> Json:
        """The fields that say where an event comes from."""
        owner = self._journal.owner(key)
        parent = "" if owner is self._journal.start else owner["key"]
        stages = (record["stage"] for record in self._journal.enclosing(key) if "stage" in record)
        stage = stage or next(stages, None)
        who = {"agent": owner["agent"], "engine": owner["engine"], "stage": stage}
        return {"run_id": self._journal.run_id, "key": key, "parent": parent, **who}

    def events(self, record: Record) -> Iterator[Event]:
        kind, key = record["kind"], record["key"]
        seconds = record.get("seconds", 0.0)
        base = self.origin(key, record.get("stage"))
        base |= {"time": record["at"] - seconds, "seconds": seconds}
        match kind:
            case "start" | "resume" if "queued" not in record:  # which nobody has taken up yet
                self._began, start = record["at"], self._journal.start
                task = start["messages"][-1].get("content", "")
                base["key"] = ""
                yield AgentStarted(**base, task=task, thread=start.get("thread"))
            case "cancel":
                self._began = record["at"]
            case "ask":
                yield from self._model_call(record, base)
            case "call" | "result":
                yield self._tool_step(record, base)
            case "step":
                result = decode(record.get("result"))
                yield self._step(base, record["type"], record["content"], result=result)
            case "partial":
                yield self._step(base, "response", record["text"], error="cancelled")
            case "answer":
                pause = read_pause(self._journal, self._journal[key.removesuffix(":answer")])
                yield PauseAnswered(**base, pause=pause, answer=records.read_answer(record))
            case "delegate":
                task = requests.message(self._journal, record["task"]).content
                yield AgentStarted(**base | _who(record), task=task)
            case "return":
                opened = self._journal[records.effect_of(key)]
                base |= _who(opened) | {"key": opened["key"]}
                yield from self._ending(record, base, opened["at"])
            case "end":
                yield from self._ending(record, base | {"key": ""}, self._began)

    def _model_call(self, record: Record, base: Json) -> Iterator[Event]:
        key, usage = record["key"], records.read_usage(record["usage"])
        message = records.read_message(record["message"], key)
        yield ModelCall(
            **base,
            model=record["model"],
            message=message,
            usage=usage,
            problem=record.get("problem"),
            _request=partial(requests.read, self._journal, self._history, key),
        )
        parent = base["parent"]
        self._unclaimed[parent] = self._unclaimed.get(parent, Usage()) + usage
        if thought := message.content if message.calls else record.get("thought"):
            yield self._step(base, "thought", thought)

    def _tool_step(self, record: Record, base: Json) -> Step:
        call = self._journal[records.effect_of(record["key"])]
        tool, arguments = call["tool"], decode(record.get("arguments", call["arguments"]))
        base |= {"key": call["key"], "tool": tool, "arguments": arguments}
        if record is call:
            return self._step(base, "tool_call", f"{tool}({as_text(arguments)})")
        text = records.result_message(call, record, "").content
        value = _value(self._values, record, "value")
        return self._step(base, "tool_result", text, result=value, error=record.get("error"))

    def _ending(self, record: Record, base: Json, began: float) -> Iterator[Event]:
        # A stopped run that was resumed has a better answer further on.
        final = record is self._journal.end
        if "output" in record and (final or base["key"]):
            output = _value(self._values, record, "output")
            inside = base | {"parent": base["key"]}
            yield self._step(inside, "response", as_text(output), result=output, final=final)
        base |= {"time": began, "seconds": record["at"] - began}
        ending: Json = {name: record.get(name) for name in ("status", "stop_reason", "error")}
        yield AgentFinished(**base, **ending)

    def _step(self, base: Json, type: Any, content: str, **fields: Any) -> Step:
        usage = self._unclaimed.pop(base["parent"], None)
        return Step(**base, type=type, content=content, usage=usage, **fields)


def _value(values: Mapping[str, Any], record: Record, field: str) -> Any:
    key = record["key"]
    return values[key] if key in values else decode(record.get(field))


def _who(delegate: Record) -> Json:
    return {name: delegate[name] for name in ("agent", "engine", "stage") if name in delegate}


def outcome(
    journal: Journal,
    prompts: Prompts,
    history: Sequence[Message],
    values: Mapping[str, Any] | None = None,
) -> Outcome[Any]:
    """A run as it stands. `values` has results in their own types, by their records' keys."""
    start, end, values = journal.start, journal.end or _UNFINISHED, values or {}
    as_now = partial(journal.copy, len(journal.records))  # the long views are made when read
    return Outcome(
        status=end["status"],
        output=_value(values, end, "output") if "output" in end else None,
        stop_reason=end.get("stop_reason"),
        error=end.get("error"),
        run_id=journal.run_id,
        thread=start.get("thread"),
        agent=start["agent"],
        engine=start["engine"],
        pauses=open_pauses(journal),
        usage=lambda: _usage(as_now()),
        seconds=round(journal.seconds(), 3),
        diagnostics=list(_diagnostics(journal)),
        sources={r["number"]: Passage(**decode(r["passage"])) for r in journal.of_kind("source")},
        trace=lambda: _trace(as_now(), history, values),
        messages=lambda: [*history, *transcript(as_now(), prompts)],
    )


_UNFINISHED: Record = {
    "status": "error",
    "stop_reason": "unfinished",
    "error": "The run has not ended: it is still going, or its process died. Resume it.",
}


def _diagnostics(journal: Journal) -> Iterator[Diagnostic]:
    for record in journal.of_kind("diagnostic"):
        yield Diagnostic(record["code"], record["level"], record["message"], record["remedy"])
    for started in journal.doubts() if journal.end and journal.end["status"] != "paused" else ():
        call = journal[records.effect_of(started["key"])]
        why = f"{call['tool']}({as_text(decode(call['arguments']))}) was interrupted."
        yield Diagnostic("unknown_outcome", "warning", why, "Find out whether it took effect.")


def _trace(journal: Journal, history: Sequence[Message], values: Mapping[str, Any]) -> list[Event]:
    tracer = Tracer(journal, history, values)
    return [event for record in journal.records for event in tracer.events(record)]


def _usage(journal: Journal) -> Usage:
    by_agent: dict[str, Usage] = {}
    for ask in journal.of_kind("ask"):
        agent = journal.owner(ask["key"])["agent"]
        by_agent[agent] = by_agent.get(agent, Usage()) + records.read_usage(ask["usage"])
    return replace(sum(by_agent.values(), Usage()), by_agent=by_agent)
