"""A listener that shows a run in a terminal."""

from __future__ import annotations

import re
from typing import Any

import rich.console
from rich.text import Text

from ponder.core.events import (
    AgentStarted,
    Event,
    MessageReceived,
    ModelCall,
    ReasoningDelta,
    Restart,
    Step,
    ToolProgress,
)
from ponder.core.outcome import Outcome

MAX_LINES, MAX_CHARACTERS = 12, 1200

_LABELS = {
    "thought": ("thought", "dim"),
    "plan": ("plan", "magenta"),
    "tool_call": ("call", "cyan"),
    "tool_result": ("result", "green"),
    "provider_call": ("provider", "cyan"),
    "reflection": ("review", "yellow"),
    "response": ("reply", "blue"),
}
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text from a model or a tool, with nothing left in it that could command a terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


class Console:
    """Thoughts appear as they are written; other steps when they are complete."""

    drafts = True  # it is for the developer, who is to see what a pack then masks

    def __init__(self, *, answer: bool = True) -> None:
        self._out = rich.console.Console(stderr=True, highlight=False, soft_wrap=True)
        self._answer = answer
        self._writing: str | None = None  # the model call whose thought is on the current line
        self._progress = "", 0.0
        self._written: dict[str, list[str]] = {}  # what has been shown of each

    def __call__(self, event: Event | Outcome[Any]) -> None:
        match event:
            case ReasoningDelta() if not event.parent and not event.key.count("/"):
                if self._writing != event.key:
                    self._line(event, "thought", "dim", "", end="")
                self._writing = event.key
                self._written.setdefault(event.key, []).append(event.text)
                self._out.print(Text(_indented(event.text), "dim"), end="")
            case Restart():
                self._written.pop(event.key, None)
                self._end_line()
            case ModelCall(problem=str(problem)):
                self._line(event, "retry", "yellow", problem)
            case AgentStarted(speaks=True):
                self._line(event, "agent", "magenta", "has the conversation")
            case ToolProgress() if self._is_news(event):
                share = f"{event.done:g}" + (f"/{event.total:g}" if event.total else "")
                self._line(event, "progress", "dim", f"{event.tool}: {share} {event.message}")
            case MessageReceived():
                self._line(event, "message", "magenta", event.text)
            case AgentStarted() if event.key:
                self._line(event, "task", "magenta", event.task)
            case Step(type="thought") if self._shown(event):
                self._end_line()
            case Step(final=True):
                if self._answer:
                    self._line(event, "answer", "bold", event.content, whole=True)
            case Step():
                label, style = ("error", "red") if event.error else _LABELS[event.type]
                self._line(event, label, style, event.error or event.content)
            case Outcome():
                self._end_line()
                if self._answer:
                    self._out.print(summary(event))

    def _is_news(self, progress: ToolProgress) -> bool:
        """A tool may report many times a second, and gets a line in each at most."""
        key, at = self._progress
        if news := progress.key != key or progress.time - at >= 1:
            self._progress = progress.key, progress.time
        return news

    def _shown(self, thought: Step) -> bool:
        """A model's own reasoning may have been shown, and not the thought that followed it."""
        return "".join(self._written.pop(thought.key, ())).endswith(thought.content)

    def _line(
        self, event: Event, label: str, style: str, text: str, end: str = "\n", whole: bool = False
    ) -> None:
        self._end_line()
        shown = text if whole else "\n".join(text[:MAX_CHARACTERS].split("\n")[:MAX_LINES])
        more = f" [{len(text) - len(shown):,} more characters]" if shown != text else ""
        who = (
            f"{printable(event.agent)}: " if event.parent or isinstance(event, AgentStarted) else ""
        )
        body = (_indented(shown), "dim" if label == "thought" else "")
        self._out.print(
            Text.assemble((f"{label:>8}  ", style), (who, "bold"), body, (more, "dim")), end=end
        )

    def _end_line(self) -> None:
        if self._writing is not None:
            self._out.print()
            self._writing = None


def summary(outcome: Outcome[Any]) -> Text:
    """How a run ended and what it took, with a line for each diagnostic."""
    usage, style = outcome.usage, {"ok": "green", "error": "red"}.get(outcome.status, "yellow")
    tokens = "tokens unknown" if usage.total_tokens is None else f"{usage.total_tokens:,} tokens"
    facts = [_count(len(outcome.steps), "step"), _count(usage.turns, "model call"), tokens]
    facts += [f"${usage.cost:.4f}"] if usage.cost else []
    status = outcome.status + (f" ({outcome.stop_reason})" if outcome.stop_reason else "")
    text = Text.assemble(
        (status, style), (f" · {' · '.join(facts)} · {outcome.seconds:.1f} s", "dim")
    )
    if outcome.error:
        text.append(f"\n{printable(outcome.error)}", "red")
    for found in outcome.diagnostics:
        text.append(printable(f"\n{found.level}: {found.message} {found.remedy}"), "yellow")
    return text


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _indented(text: str) -> str:
    return printable(text).replace("\n", "\n" + " " * 10)
