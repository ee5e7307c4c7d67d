"""What an engine asks of a model, and what the reply means, in any calling mode."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ponder.core.messages import Call, Json, Message, ToolSpec
from ponder.core.model import ToolChoice
from ponder.core.prompts import Prompts

PLACEHOLDER = "..."
"""Stands for a value in the examples that a prompt shows."""


@dataclass(slots=True)
class Turn:
    """One request to a model, before it is written in a particular calling mode."""

    messages: Sequence[Message]
    prompts: Prompts
    tools: Sequence[ToolSpec] = ()
    tool_choice: ToolChoice = "auto"
    output: Json | None = None
    """The JSON Schema of the answer, or None if the answer is text."""
    thought: bool = False
    """Whether to ask for a thought before each tool call or answer."""
    parallel: bool = True
    finish: bool = False
    """Whether the model must mark its answer as final. Any other text is then a thought."""
    as_json: bool = False
    """Whether to use json mode even if the model has native tool calls."""
    repeating: bool = False
    """Whether the model is stuck on one tool call. Native and json mode then allow no call."""
    temperature: float | None = None
    stop: bool = False
    """Whether text mode has the server stop at an invented result. That can cut an answer short,
    or cut off the `</think>` that marks a call as rehearsed."""
    tool_trained: bool = False
    """As in the model's `Profile`."""

    @property
    def can_call(self) -> bool:
        """Whether the reply may be a tool call."""
        # Left free, a small model repeats a call that worked until it runs out of steps.
        return bool(self.tools) and self.tool_choice != "none" and not self.repeating

    @property
    def opening(self) -> bool:
        """Whether no tool result and no correction has come since the user's latest message."""
        others = (each for each in reversed(self.messages) if each.role != "user" or each.is_error)
        last = next(others, None)
        return last is None or not (last.role == "tool" or last.interim or last.is_error)

    @property
    def after_result(self) -> str:
        """What follows a tool's result in json mode."""
        if self.finish:
            return self.prompts.after_step
        parts = [self.prompts.after_result]
        if self.tool_trained:
            parts += [self.prompts.look_further, self.prompts.values_only if self.output else ""]
        return " ".join(filter(None, parts))

    def example_call(self) -> Call:
        """Return a call for the prompt to show. It names a real tool, as small models copy it."""
        if not self.tools:
            return Call("TOOL")
        first = self.tools[0]
        return Call(first.name, dict.fromkeys(first.parameters.get("required", ()), PLACEHOLDER))

    def example_thoughts(self) -> tuple[str, str]:
        """Return the thoughts that the prompt shows before its example call and answer."""
        if not self.thought:
            return "", ""
        return self.prompts.thought_before_call, self.prompts.thought_before_answer


@dataclass(slots=True)
class Reading:
    """A parsed reply: tool calls, an answer (`done`), a thought alone, or a `problem`."""

    thought: str = ""
    calls: tuple[Call, ...] = ()
    done: bool = False
    answer: Any = None
    problem: str | None = None
    """The correction to send to the model, if its reply can't be used."""
    reason: str = "unreadable"
    """The run's stop reason if the retries don't fix `problem`."""
