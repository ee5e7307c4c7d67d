"""The spans of one attempt at a run: from its start, or a resume, to its end or next pause."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace

from ponder.core.events import AgentFinished, AgentStarted, Event, ModelCall, PauseAnswered, Step
from ponder.core.extras import needs
from ponder.core.messages import Json, Message
from ponder.core.outcome import Outcome
from ponder.interop.otel import attributes

with needs("otel"):
    from opentelemetry import context, trace
    from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer


class Tree:
    """A key spells out its ancestors: `#2/billing#1` happened inside the effect `#2`.

    That effect may be a tool call or a sub-agent, which has a span, or a group of branches, which
    has none. If no event of this attempt has said which, what happened inside it waits for the
    outcome, whose trace goes back to the start of the run.
    """

    def __init__(self, tracer: Tracer, start: AgentStarted, content: bool) -> None:
        self.ending: AgentFinished | None = None
        self._tracer, self._start, self._content = tracer, start, content
        self._caller = context.get_current()
        self._work: dict[str, Event] = {"": start}
        """For each tool call and agent, by its key, an event that names it."""
        self._spans: dict[str, Span] = {}
        self._unfinished: dict[str, None] = {}
        self._answers: dict[str, str] = {}
        self._waiting: list[Event] = []
        self._span("")

    def add(self, event: Event) -> None:
        if isinstance(event, AgentFinished) and not event.key:
            self.ending = event
        elif all(key in self._work for key in _ancestors(event.key)):
            self._place(event)
        else:
            self._waiting.append(event)

    def close(self, outcome: Outcome[object] | None) -> None:
        """End every span. A run that was cancelled, or that raised, has no outcome."""
        self._place_waiting(outcome.trace if outcome else [])
        ending = outcome or self.ending
        status = ending.status if ending else "error"
        reason = ending.stop_reason if ending else "interrupted"
        now = _end_of(self.ending) if self.ending else time.time()
        for key in sorted(self._unfinished, key=len, reverse=True):
            # A call that is still waiting for its approval has not been executed.
            if key and (key in self._spans or status != "paused"):
                self._end(
                    key, now, {"ponder.status": "paused" if status == "paused" else "unfinished"}
                )
        root = self._span("")
        for pause in outcome.pauses if outcome else ():
            about = {"ponder.pause.id": pause.id, "ponder.pause.kind": pause.kind}
            about = attributes.present(about | {"gen_ai.tool.name": pause.tool})
            root.add_event("ponder.pause", about, _nanoseconds(now))
        self._end_agent("", now, status, reason, ending.error if ending else None)

    def _place_waiting(self, history: list[Event]) -> None:
        for event in [*history, *self._waiting]:
            if _names_work(event):
                self._work.setdefault(event.key, event)
        for event in self._waiting:  # with no trace, an event still names the agent that it is in
            if event.parent not in self._work:
                who: Json = {"agent": event.agent, "engine": event.engine, "stage": None}
                self._work[event.parent] = replace(self._start, key=event.parent, task="", **who)
        for event in self._waiting:
            self._place(event)

    def _place(self, event: Event) -> None:
        key = event.key
        match event:
            case ModelCall():
                self._model_call(event)
            case AgentStarted():
                self._work[key] = event
                self._span(key)
            case AgentFinished():
                self._work.setdefault(key, event)
                self._end_agent(key, _end_of(event), event.status, event.stop_reason, event.error)
            case Step(type="tool_call"):
                self._work[key], self._unfinished[key] = event, None
            case Step(type="tool_result"):
                self._work[key] = event  # its span then covers the execution alone
                self._tool_result(event)
            case Step(type="response") if self._content and key == event.parent:
                self._answers[key] = event.content
            case PauseAnswered(pause=pause, answer=answer):
                about = {"ponder.pause.id": pause.id, "ponder.answer": type(answer).__name__}
                self._span("").add_event("ponder.answer", about, _nanoseconds(event.time))

    def _model_call(self, call: ModelCall) -> None:
        about = attributes.of_model_call(call, self._content)
        span = self._open(f"chat {call.model}", call, about, SpanKind.CLIENT)
        if call.problem:
            self._fail(span, "unreadable_reply", call.problem)
        span.end(_nanoseconds(_end_of(call)))

    def _tool_result(self, step: Step) -> None:
        if step.error is not None:
            self._fail(self._span(step.key), "tool_error", step.error)
        result = step.content if self._content else None
        self._end(step.key, _end_of(step), {"gen_ai.tool.call.result": result})

    def _end_agent(
        self, key: str, at: float, status: str, reason: str | None, error: str | None
    ) -> None:
        if key in self._answers:
            answer = Message("assistant", self._answers.pop(key))
            self._span(key).set_attributes(attributes.written(answer, reason or "stop"))
        if status == "error":
            self._fail(self._span(key), reason or "error", error)
        self._end(key, at, {"ponder.status": status, "ponder.stop_reason": reason})

    def _span(self, key: str) -> Span:
        """The span of a tool call or an agent, opened when it is first needed."""
        if key not in self._spans:
            event = self._work[key]
            if isinstance(event, Step):
                name, about = f"execute_tool {event.tool}", attributes.of_tool(event, self._content)
            else:
                name, about = f"invoke_agent {event.agent}", attributes.of_agent(event)
            if isinstance(event, AgentStarted) and event.task and self._content:
                about |= attributes.sent(Message("user", event.task))
            self._spans[key], self._unfinished[key] = self._open(name, event, about), None
        return self._spans[key]

    def _open(
        self, name: str, event: Event, about: Json, kind: SpanKind = SpanKind.INTERNAL
    ) -> Span:
        within = self._caller
        if event.key:
            parent = max((key for key in _ancestors(event.key) if key in self._work), key=len)
            within = trace.set_span_in_context(self._span(parent), within)
        about = attributes.present(about | {"gen_ai.conversation.id": self._start.thread})
        began = _nanoseconds(max(event.time, self._start.time))
        return self._tracer.start_span(name, within, kind, about, start_time=began)

    def _end(self, key: str, at: float, about: Json) -> None:
        span = self._span(key)
        span.set_attributes(attributes.present(about))
        span.end(_nanoseconds(at))
        del self._unfinished[key]

    def _fail(self, span: Span, kind: str, message: str | None) -> None:
        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR, message if self._content else None)  # it may quote data


def _ancestors(key: str) -> Iterator[str]:
    yield ""
    yield from (key[:index] for index, character in enumerate(key) if character == "/")


def _names_work(event: Event) -> bool:
    is_call = isinstance(event, Step) and event.type in ("tool_call", "tool_result")
    return is_call or isinstance(event, AgentStarted | AgentFinished)


def _end_of(event: Event) -> float:
    return event.time + event.seconds


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1000) * 10**6
