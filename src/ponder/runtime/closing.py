"""The best answer so far, for work that was stopped."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ponder.calling import Turn
from ponder.core.codec import as_text
from ponder.core.errors import ToolError, UnreadableReply, describe
from ponder.core.outcome import Diagnostic
from ponder.core.prompts import fill
from ponder.runtime.asking import ask
from ponder.runtime.halts import Failed
from ponder.runtime.model_calls import Question
from ponder.runtime.records import write_value
from ponder.runtime.scope import Scope

SPENT = {"seconds", "tokens", "cost"}  # these buy no further model call
NOTE_LENGTH = 1000


async def best_effort(scope: Scope, reason: str) -> Any:
    state, shape = scope.frame.state, scope.frame.spec.output
    if state.answer is not None:
        with suppress(ToolError):
            return shape.validate(state.answer) if shape else state.answer
    # Its key depends on how far the work got, so a run that gets further writes a new one.
    asks = scope.journal.of_kind("ask", scope.path)
    key = f"{scope.path}#closing{sum('#closing' not in ask['key'] for ask in asks)}"
    budget, recorded = scope.frame.budget, key in scope.journal
    question = _question(scope)
    if recorded or (question.models and not {reason, budget.exhausted()} & SPENT):
        try:
            async with asyncio.timeout(None if recorded else budget.seconds_left):
                return (await ask(scope, key, question)).answer
        except Failed as failure:
            why = f"The best answer so far could not be written: {describe(failure.error)}"
            scope.attempt.diagnose(Diagnostic("closing_failed", "warning", why, "Resume the run."))
        except (UnreadableReply, TimeoutError):
            pass
    latest = state.observations or state.thoughts
    return _text(latest[-1]) if latest and not shape else None


def _text(value: Any) -> str:
    return write_value(value).get("text") or as_text(value)


def _question(scope: Scope) -> Question:
    frame = scope.frame
    question = frame.question
    if question is None:  # the work went on in other scopes, so tell the model what came of it
        chat = scope.attempt.make_run(scope).chat()
        question = Question(chat, Turn((), frame.spec.prompts), None, frame.spec.models)
        if found := [*frame.state.observations, *filter(None, [frame.state.answer])]:
            notes = "\n".join(_text(item)[:NOTE_LENGTH] for item in found[-10:])
            question.chat.add(fill(frame.spec.prompts.found, notes=notes))
    question.chat.add(frame.spec.prompts.wrap_up)
    shape = frame.spec.output
    turn = replace(question.turn, tool_choice="none", output=shape.schema if shape else None)
    return replace(question, turn=turn, shape=shape, closing=True)
