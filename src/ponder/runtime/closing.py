"""The best answer so far, for work that was stopped."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ponder.calling import Turn
from ponder.core.errors import ToolError, UnreadableReply, describe
from ponder.core.prompts import fill
from ponder.journal.codec import result_text, within, write_result
from ponder.journal.records import Delegated, Result, Return
from ponder.runtime.answers import validated
from ponder.runtime.ask import ask
from ponder.runtime.context import Question
from ponder.runtime.halts import Failed, Stopped
from ponder.runtime.hooks import Notice
from ponder.runtime.scope import Scope

SPENT = {"seconds", "tokens", "cost"}  # these limits buy no further model call
NOTE_LENGTH = 1000


async def best_effort(scope: Scope, reason: str, blocked: bool) -> Any:
    """The answer that the engine proposed, or else one more model call's, or else None.

    A tool's result or a thought is never handed over, since it was written for the model alone.
    """
    frame, answer, shape = scope.frame, scope.frame.state.answer, scope.frame.spec.output
    if isinstance(answer, Notice):
        return answer
    if answer is not None:
        with suppress(ToolError):
            return validated(shape, answer, frame.validated) if shape else answer
    if blocked:  # a closing call would show the model what a pack has just refused
        return None
    key, question = scope.journal.closing_key(scope.path), _question(scope)
    recorded, frame.unguarded = key in scope.journal, None
    if not recorded and (not question.models or {reason, frame.budget.exhausted()} & SPENT):
        return None
    try:
        async with asyncio.timeout(None if recorded else frame.budget.seconds_left):
            return (await ask(scope, key, question)).answer
    except Failed as failure:
        why = f"The best answer so far could not be written: {describe(failure.error)}"
        scope.warn("closing_failed", why, "Resume the run.")
    except Stopped as stop:
        if stop.frame is not frame:
            raise
        frame.blocked = stop.blocked
        return frame.state.answer if isinstance(frame.state.answer, Notice) else None
    except (UnreadableReply, TimeoutError):
        pass
    return None


def _observations(scope: Scope) -> list[Any]:
    """What tools and sub-agents gave, less the inner work of a sub-agent that guards its answer."""
    journal, values = scope.journal, scope.attempt.values

    def is_open(key: str) -> bool:
        above = journal.enclosing(key)
        inside = (r for r in above if isinstance(r, Delegated) and within(r.key, scope.path))
        return not any(each.held or each.masks for each in inside)

    records = [*journal.of_kind(Result, scope.path), *journal.of_kind(Return, scope.path)]
    known = {id(values[r.key]) for r in records if r.key in values and is_open(r.key)}
    return [each for each in scope.frame.state.observations if id(each) in known]


def _question(scope: Scope) -> Question:
    frame, spec = scope.frame, scope.frame.spec
    question = frame.question
    if question is None:  # the work went on in other scopes, so tell the model what came of it
        chat = scope.attempt.make_run(scope).chat()
        question = Question(chat, Turn((), spec.prompts), None, spec.models)
        if found := [*_observations(scope), *filter(None, [frame.state.answer])]:
            notes = "\n".join(result_text(write_result(item))[:NOTE_LENGTH] for item in found[-10:])
            question.chat.add(fill(spec.prompts.found, notes=notes))
    question.chat.add(spec.prompts.wrap_up)
    schema = spec.output.schema if spec.output else None
    turn = replace(question.turn, tool_choice="none", output=schema)
    return replace(question, turn=turn, shape=spec.output, closing=True, final=frame.speaks)
