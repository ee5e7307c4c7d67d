"""One turn with a model, before and after a calling mode has had its say."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ponder.core.messages import Call, Json, Message, ToolSpec
from ponder.core.model import ToolChoice
from ponder.core.prompts import Prompts


@dataclass(frozen=True, slots=True)
class Turn:
    """What an engine asks for, whatever the mode."""

    messages: Sequence[Message]
    prompts: Prompts
    tools: Sequence[ToolSpec] = ()
    tool_choice: ToolChoice = "auto"
    output: Json | None = None
    """The answer's schema; None for text."""
    thought: bool = False
    """Ask for a thought before each call or answer."""
    parallel: bool = True
    finish: bool = False
    """An answer must be declared as one. Other text is a thought."""
    as_json: bool = False
    """Use JSON for calls and answers even where the model has another way."""
    repeating: bool = False
    """The model has just repeated a call to no purpose."""
    temperature: float | None = None

    @property
    def opening(self) -> bool:
        """The user has just spoken: since then there has been no result and no correction."""
        others = (each for each in reversed(self.messages) if each.role != "user" or each.is_error)
        last = next(others, None)
        return last is None or not (last.role == "tool" or last.interim or last.is_error)


@dataclass(frozen=True, slots=True)
class Reading:
    """What a reply turned out to be: calls, an answer, a thought alone, or a problem."""

    thought: str = ""
    calls: tuple[Call, ...] = ()
    done: bool = False
    answer: Any = None
    problem: str | None = None
    """What to tell the model, so that it does better."""
    reason: str = "unreadable"
    """The stop reason, should it not do better."""
