"""The trace, the pauses and the outcome of a run, all of which are read from its journal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from ponder.core.codec import as_text, decode
from ponder.core.events import (
    AgentFinished,
    AgentStarted,
    Event,
    MessageReceived,
    ModelCall,
    PauseAnswered,
    Step,
)
from ponder.core.messages import Call, Json, Message
from ponder.core.origins import Origin
from ponder.core.outcome import Diagnostic, Outcome
from ponder.core.passages import Passage
from ponder.core.pauses import Pause
from ponder.core.prompts import Prompts
from ponder.core.usage import Usage
from ponder.journal import codec
from ponder.journal.artifacts import artifacts_in
from ponder.journal.codec import effect_of
from ponder.journal.figures import figures
from ponder.journal.log import Journal
from ponder.journal.records import (
    Answered,
    Asked,
    Branched,
    Called,
    Cancel,
    Delegated,
    Diagnosed,
    Emitted,
    End,
    Ending,
    Opening,
    Partial,
    Received,
    Record,
    Result,
    Return,
    Source,
    Superseded,
    Waiting,
)
from ponder.journal.requests import read_ref, read_request
from ponder.journal.transcript import transcript
from ponder.journal.writes import writes

_UNUSABLE = "The reply could not be used."
_UNFINISHED = End(
    status="error",
    stop_reason="unfinished",
    error="The run has not ended: it is still going, or its process died. Resume it.",
)


def outcome(
    journal: Journal,
    prompts: Prompts,
    history: Sequence[Message],
    values: Mapping[str, Any] | None = None,
    work: Sequence[Message] = (),
) -> Outcome[Any]:
    """A run as it stands. `values` has results in their own types, by their records' keys.

    `work` is the part of the history that only sub-agents were shown.
    """
    start, end, values = journal.start, journal.end or _UNFINISHED, values or {}
    as_now = partial(journal.copy, len(journal.records))
    made = Outcome(
        status=end.status,
        output=None if end.output is None else _value(values, end.key, end.output),
        stop_reason=end.stop_reason,
        error=end.error,
        run_id=journal.run_id,
        thread=start.thread,
        user=start.user,
        agent=journal.speaker,
        engine=start.engine,
        pauses=open_pauses(journal),
        seconds=round(journal.seconds(), 3),
        diagnostics=list(_diagnostics(journal)),
        sources={r.number: Passage(**decode(r.passage)) for r in journal.of_kind(Source)},
    )
    deferred = {
        "usage": lambda: _usage(as_now()),
        "artifacts": lambda: artifacts_in(
            [*(r.value for r in as_now().of_kind(Result)), end.output]
        ),
        "writes": lambda: [each.public() for each in writes(as_now(), prompts)],
        "figures": lambda: figures(as_now(), history, end.output),
        "trace": lambda: _trace(Tracer(as_now(), history, values, work)),
        "messages": lambda: [*history, *transcript(as_now(), prompts)],
    }
    for name in deferred:  # `Outcome` computes each when it is first read
        del vars(made)[name]
    vars(made)["_deferred"] = deferred
    return made


def open_pauses(journal: Journal) -> list[Pause]:
    return [read_pause(journal, record) for record in journal.open_pauses()]


def read_pause(journal: Journal, record: Waiting) -> Pause:
    key, effect = record.key, journal[effect_of(record.key)]
    about: tuple[Any, ...] = (None, None, record.prompt)
    tool, arguments, prompt = None, None, ""
    if isinstance(effect, Called) and record.pause != "question":
        call, tool, about = (
            journal.call(effect.key),
            effect.tool,
            (effect.tool, effect.arguments, None),
        )
        if record.pause == "approval":
            arguments = decode(call.proposed)
            prompt = f"Approve {tool}({as_text(arguments)})?"
        else:
            arguments = call.arguments
            prompt = f"{tool} was started but gave no result. It may have run, or may still finish."
    elif isinstance(effect, Delegated):
        tool, arguments = effect.agent, {"task": read_ref(journal, effect.task).content}
        about, prompt = (tool, effect.task, None), f"Approve {tool}({as_text(arguments)})?"
    return Pause(
        # A run id can be used again, and an old approval must not then release another call.
        codec.stable_id(journal.run_id, key, *about, size=6),
        journal.run_id,
        journal.owner(key).agent,
        record.pause,
        prompt if record.prompt is None else record.prompt,
        tool,
        arguments,
        tuple(record.options or ()),
        None if record.deadline is None else datetime.fromtimestamp(record.deadline, UTC),
        journal.start.user,
        journal.start.thread,
        staff=record.pause != "question" and record.approver is None,
        sources=tuple(Origin(**each) for each in record.sources or ()),
        schema=record.schema,
    )


class Tracer:
    """Turns a journal's records into events. Give it each record once, in order."""

    def __init__(
        self,
        journal: Journal,
        history: Sequence[Message],
        values: Mapping[str, Any],
        work: Sequence[Message] = (),
    ) -> None:
        self.journal, self._history, self._values, self._work = journal, history, values, work
        self._unclaimed: dict[str, Usage] = {}  # by agent: usage that no step has carried yet
        self._began = 0.0

    def origin(self, key: str, stage: str | None = None) -> Json:
        """The fields of an event that say where in the run it comes from."""
        owner = self.journal.owner(key)
        parent = "" if owner is self.journal.start else owner.key
        stage = stage or next(filter(None, map(_stage, self.journal.enclosing(key))), None)
        who = {"agent": owner.agent, "engine": owner.engine, "stage": stage}
        return {"run_id": self.journal.run_id, "key": key, "parent": parent, **who}

    def events(self, record: Record) -> Iterator[Event]:
        journal, seconds = self.journal, getattr(record, "seconds", None) or 0.0
        base = self.origin(record.key, _stage(record))
        base |= {"time": record.at - seconds, "seconds": seconds}
        match record:
            case Opening() if not record.queued:  # nobody has taken a queued one up yet
                self._began = record.at
                base["key"] = ""
                task, messages = journal.title, journal.start.messages
                messages = [] if journal.start.verdict and not journal.admitted() else messages
                names = tuple(n for m in messages for n in codec.names_in(m))
                yield AgentStarted(
                    **base, task=task, thread=journal.start.thread, attachments=names
                )
            case Cancel():
                self._began = record.at
            case Asked():
                yield from self._model_call(record, base)
            case Called() | Result():
                yield self._tool_step(record, base)
            case Emitted():
                yield self._step(base, record.type, record.content, result=decode(record.result))
            case Partial():
                yield self._step(base, "response", record.text, error="cancelled")
            case Answered():
                waiting = journal[record.key.removesuffix(record.suffix)]
                assert isinstance(waiting, Waiting)
                pause = read_pause(journal, waiting)
                yield PauseAnswered(**base, pause=pause, answer=codec.read_answer(record))
            case Received(id=str()):
                yield MessageReceived(**base, text=record.message.get("content", ""))
            case Delegated():
                task = read_ref(journal, record.task).content
                yield AgentStarted(**base | _who(record), task=task, speaks=bool(record.speaks))
            case Return():
                opened = journal[effect_of(record.key)]
                assert isinstance(opened, Delegated)
                yield from self._ending(
                    record, base | _who(opened) | {"key": opened.key}, opened.at
                )
            case End():
                yield from self._ending(record, base | {"key": ""}, self._began)

    def without_drafts(self, event: Event) -> Event:
        """An event without any text that a pack has yet to mask or a person to review."""
        journal, held = self.journal, self.journal.is_held(event.key)
        match event:
            case PauseAnswered(pause=pause) if pause.kind == "review":
                # An engine's own review is an effect, and hides nothing unless a pack does.
                hide = held or not effect_of(event.key)[-1].isdigit() or pause.tool
                return replace(event, pause=replace(pause, prompt="")) if hide else event
            case _ if not held:
                return event
            case ModelCall(message=message):
                calls = tuple(Call(call.name, id=call.id) for call in message.calls)
                return replace(
                    event,
                    message=Message("assistant", calls=calls),
                    problem=event.problem and _UNUSABLE,
                    _request=lambda: replace(event.request, messages=()),
                )
            case Step(tool=None, final=False):
                return replace(event, content="", result=None)
            case Step(tool=str()) if journal.call(event.key).called.for_user:
                content = f"{event.tool}({{}})" if event.type == "tool_call" else event.content
                return replace(event, content=content, arguments={})
            case AgentStarted() if event.key:
                return replace(event, task="")
        return event

    def _model_call(self, record: Asked, base: Json) -> Iterator[Event]:
        usage = codec.read_usage(record.usage)
        message = codec.read_message(record.message, record.key)
        yield ModelCall(
            **base,
            model=record.model,
            message=message,
            usage=usage,
            problem=record.problem,
            _request=partial(read_request, self.journal, self._history, record, self._work),
        )
        parent = base["parent"]
        self._unclaimed[parent] = self._unclaimed.get(parent, Usage()) + usage
        if message.provider_calls or message.citations:
            lines = [f"{c['tool']}({as_text(c['arguments'])})" for c in message.provider_calls]
            lines += [f"{page['title']} <{page['url']}>".lstrip() for page in message.citations]
            work = {"calls": [*message.provider_calls], "citations": [*message.citations]}
            yield self._step(base, "provider_call", "\n".join(lines), result=work)
        if thought := message.content if message.calls else record.thought:
            yield self._step(base, "thought", thought)

    def _tool_step(self, record: Called | Result, base: Json) -> Step:
        call = self.journal.call(effect_of(record.key)).called
        arguments = decode(call.arguments if record.arguments is None else record.arguments)
        base |= {"key": call.key, "tool": call.tool, "arguments": arguments}
        if isinstance(record, Called):
            return self._step(base, "tool_call", f"{call.tool}({as_text(arguments)})")
        text, value = codec.result_text(record), _value(self._values, record.key, record.value)
        error = record.detail or record.error
        return self._step(base, "tool_result", text, result=value, error=error)

    def _ending(self, record: Ending, base: Json, began: float) -> Iterator[Event]:
        # A stopped run that was resumed has a better answer further on.
        final = record is self.journal.end
        if record.output is not None and (final or base["key"]):
            output = _value(self._values, record.key, record.output)
            inside = base | {"parent": base["key"]}
            yield self._step(inside, "response", as_text(output), result=output, final=final)
        base |= {"time": began, "seconds": record.at - began}
        why: Json = {"stop_reason": record.stop_reason, "error": record.error}
        yield AgentFinished(**base | why, status=record.status)

    def _step(self, base: Json, type: Any, content: str, **fields: Any) -> Step:
        usage = self._unclaimed.pop(base["parent"], None)
        return Step(**base, type=type, content=content, usage=usage, **fields)


def _stage(record: Record) -> str | None:
    return record.stage if isinstance(record, Asked | Delegated | Branched | Emitted) else None


def _value(values: Mapping[str, Any], key: str, stored: Any) -> Any:
    return values[key] if key in values else decode(stored)


def _who(delegated: Delegated) -> Json:
    who = {"agent": delegated.agent, "engine": delegated.engine}
    return who | {"stage": delegated.stage} if delegated.stage else who


def _diagnostics(journal: Journal) -> Iterator[Diagnostic]:
    for record in journal.of_kind(Diagnosed):
        yield Diagnostic(record.code, record.level, record.message, record.remedy)
    for mark in journal.of_kind(Superseded)[-1:]:
        why = f"The run {mark.run_id} {'undoes' if mark.how == 'undo' else 'restarts'} this one."
        yield Diagnostic("superseded", "info", why, "See that run for how its writes stand.")
    for call in journal.doubts() if journal.end and journal.end.status != "paused" else ():
        why = f"{call.called.tool}({as_text(call.arguments)}) was interrupted."
        yield Diagnostic("unknown_outcome", "warning", why, "Find out whether it took effect.")


def _trace(tracer: Tracer) -> list[Event]:
    return [event for record in tracer.journal.records for event in tracer.events(record)]


def _usage(journal: Journal) -> Usage:
    by_agent: dict[str, Usage] = {}
    for ask in journal.of_kind(Asked):
        agent = journal.owner(ask.key).agent
        by_agent[agent] = by_agent.get(agent, Usage()) + codec.read_usage(ask.usage)
    return replace(sum(by_agent.values(), Usage()), by_agent=by_agent)
