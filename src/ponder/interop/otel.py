"""Export runs as OpenTelemetry traces that follow the GenAI semantic conventions."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

from ponder.core.codec import as_text
from ponder.core.errors import UsageError
from ponder.core.events import AgentFinished, AgentStarted, Event, ModelCall, PauseAnswered, Step
from ponder.core.extras import needs
from ponder.core.messages import Json, Message
from ponder.core.outcome import Outcome

with needs("otel"):
    from opentelemetry import context, trace
    from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer

_NO_OUTCOME_FOLLOWS = ("cancelled", "usage_error")


@dataclass(frozen=True, slots=True)
class _Attempt:
    tree: _Tree
    task: asyncio.Task[Any]
    on_done: Callable[[object], None]


class OpenTelemetry:
    """An `on_event` listener that exports each agent, model call and tool call as a span.

    Any number of agents and concurrent runs can share one listener.

    Args:
        provider: The tracer provider. The default is the global one, which exports nothing until
            you configure it.
        content: Also record prompts, replies, arguments, results and error messages.
        drafts: With `content`, also record the text that a guard or a review has yet to pass.
    """

    deltas = False  # tracing must not change how a model is called

    def __init__(
        self,
        provider: trace.TracerProvider | None = None,
        *,
        content: bool = False,
        drafts: bool = False,
    ):
        if drafts and not content:
            raise UsageError("Spans hold drafts only with content=True.")
        self.drafts = drafts
        self._tracer = trace.get_tracer("ponder", version("ponder-agents"), provider)
        self._content = content
        self._attempts: dict[str, _Attempt] = {}

    def __call__(self, event: Event | Outcome[Any]) -> None:
        attempt = self._attempts.get(event.run_id)
        match event:
            case AgentStarted(key=""):
                self._close(event.run_id)
                self._begin(event)
            case Outcome() if attempt and attempt.tree.ending:  # not a second caller's "busy"
                self._close(event.run_id, event)
            case AgentStarted() | AgentFinished() | ModelCall() | Step() | PauseAnswered() if (
                attempt
            ):
                attempt.tree.add(event)
                if (ending := attempt.tree.ending) and ending.stop_reason in _NO_OUTCOME_FOLLOWS:
                    self._close(event.run_id)

    def _begin(self, start: AgentStarted) -> None:
        def on_done(_: object) -> None:  # an interrupted run may send no last event
            if not tree.ending:
                self._close(start.run_id)

        task = asyncio.current_task()
        assert task
        task.add_done_callback(on_done)
        tree = _Tree(self._tracer, start, self._content)
        self._attempts[start.run_id] = _Attempt(tree, task, on_done)

    def _close(self, run_id: str, outcome: Outcome[Any] | None = None) -> None:
        if attempt := self._attempts.pop(run_id, None):
            attempt.task.remove_done_callback(attempt.on_done)
            attempt.tree.close(outcome)


class _Tree:
    """The spans of a run from its start or a resume until it ends or pauses.

    An event's key names its ancestors: `#2/billing#1` happened inside the effect `#2`. That effect
    may be a tool call or a sub-agent, which has a span, or a group of branches, which has none. If
    no event since the resume has said which, its descendants wait for the outcome, whose trace goes
    back to the start of the run.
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
            about = _present(about | {"gen_ai.tool.name": pause.tool})
            root.add_event("ponder.pause", about, _nanoseconds(now))
        self._end_agent("", now, status, reason, ending.error if ending else None)

    def _place_waiting(self, history: list[Event]) -> None:
        # The outcome's trace has drafts, so it lends only the names of the work.
        for event in [*map(_without_content, history), *self._waiting]:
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
                self._answers |= {key: event.content} if event.content else {}
            case PauseAnswered(pause=pause, answer=answer):
                about = {"ponder.pause.id": pause.id, "ponder.answer": type(answer).__name__}
                self._span("").add_event("ponder.answer", about, _nanoseconds(event.time))

    def _model_call(self, call: ModelCall) -> None:
        about = _model_attributes(call, self._content)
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
            self._span(key).set_attributes(_output_attributes(answer, reason or "stop"))
        if status == "error":
            self._fail(self._span(key), reason or "error", error)
        self._end(key, at, {"ponder.status": status, "ponder.stop_reason": reason})

    def _span(self, key: str) -> Span:
        """Return the span of a tool call or an agent, and open it on first use."""
        if key not in self._spans:
            event = self._work[key]
            if isinstance(event, Step):
                name, about = f"execute_tool {event.tool}", _tool_attributes(event, self._content)
            else:
                name, about = f"invoke_agent {event.agent}", _agent_attributes(event)
            if isinstance(event, AgentStarted) and event.task and self._content:
                about |= _input_attributes(Message("user", event.task))
            self._spans[key], self._unfinished[key] = self._open(name, event, about), None
        return self._spans[key]

    def _open(
        self, name: str, event: Event, about: Json, kind: SpanKind = SpanKind.INTERNAL
    ) -> Span:
        within = self._caller
        if event.key:
            parent = max((key for key in _ancestors(event.key) if key in self._work), key=len)
            within = trace.set_span_in_context(self._span(parent), within)
        about = _present(about | {"gen_ai.conversation.id": self._start.thread})
        began = _nanoseconds(max(event.time, self._start.time))
        return self._tracer.start_span(name, within, kind, about, start_time=began)

    def _end(self, key: str, at: float, about: Json) -> None:
        span = self._span(key)
        span.set_attributes(_present(about))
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


def _without_content(event: Event) -> Event:
    if isinstance(event, Step):
        return replace(event, arguments=None)
    return replace(event, task="") if isinstance(event, AgentStarted) else event


def _end_of(event: Event) -> float:
    return event.time + event.seconds


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1000) * 10**6


def _agent_attributes(event: Event) -> Json:
    return _origin(event, "invoke_agent") | {"ponder.engine": event.engine}


def _tool_attributes(step: Step, content: bool) -> Json:
    named = {"gen_ai.tool.name": step.tool, "gen_ai.tool.type": "function"}
    arguments = as_text(step.arguments) if content and step.arguments is not None else None
    return _origin(step, "execute_tool") | named | {"gen_ai.tool.call.arguments": arguments}


def _model_attributes(call: ModelCall, content: bool) -> Json:
    usage = call.usage
    finish = "error" if call.problem else "tool_call" if call.message.calls else "stop"
    found = _origin(call, "chat") | {
        "gen_ai.request.model": call.model,
        "gen_ai.response.finish_reasons": [finish],
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        "ponder.cost": None if usage.cost is None else float(usage.cost),
    }
    if content:
        found |= _input_attributes(*call.request.messages) | _output_attributes(
            call.message, finish
        )
    return found


def _input_attributes(*messages: Message) -> Json:
    return {"gen_ai.input.messages": as_text([_message(message) for message in messages])}


def _output_attributes(message: Message, finish: str) -> Json:
    return {"gen_ai.output.messages": as_text([_message(message) | {"finish_reason": finish}])}


def _present(attributes: Json) -> Json:
    return {name: value for name, value in attributes.items() if value is not None}


def _origin(event: Event, operation: str) -> Json:
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.agent.name": event.agent,
        "ponder.run_id": event.run_id,
        "ponder.key": event.key or None,
        "ponder.stage": event.stage,
    }


def _message(message: Message) -> Json:
    parts: list[Any] = []
    if message.reasoning:
        parts.append({"type": "reasoning", "content": message.reasoning})
    if message.role == "tool":
        response = {"id": message.call_id, "response": message.content}
        parts.append({"type": "tool_call_response", **response})
    elif message.content:
        parts.append({"type": "text", "content": message.content})
    parts += [{"type": "text", "content": "[image]"} for _ in message.images]
    parts += [{"type": "text", "content": "[file]"} for _ in message.files]
    parts += [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.calls
    ]
    return {"role": message.role, "parts": parts}
