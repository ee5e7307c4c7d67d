"""The `ask` effect: one usable reply from a model, with corrections until it is one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ponder.core.codec import decode
from ponder.core.errors import ToolError, UnreadableReply
from ponder.core.messages import Call, Message
from ponder.runtime.halts import Stopped
from ponder.runtime.model_calls import Question, call_model
from ponder.runtime.records import Record, read_message
from ponder.runtime.scope import Frame, Scope


@dataclass(frozen=True, slots=True)
class Reply:
    """Calls to make, or an answer. With `finish=True` it can also be a thought alone."""

    thought: str
    calls: tuple[Call, ...]
    done: bool
    answer: Any
    """Set when `done`; of the type that was asked for."""


async def ask(scope: Scope, key: str, question: Question) -> Reply:
    """Each correction is a model call with a key under `key`, so it shifts no later effect."""
    chat, refused, tries = question.chat, None, 0
    if scope.loops.strikes == 1 and question.may_call:
        chat.add(scope.frame.spec.prompts.loop)
    while True:
        here = f"{key}:retry{tries}" if tries else key
        record = scope.journal.get(here)
        if record is None:
            if refused and not _worth_retrying(scope, question, refused, tries):
                text = refused["message"].get("content", "")
                raise UnreadableReply(refused["reason"], refused["problem"], text)
            scope.go_live()
            _gate(scope, question)
            record = await call_model(scope, here, question)
        message = read_message(record["message"], here)
        doubted = record.get("reason") == "made_up"  # shown that call, it would make it again
        if (message.content or message.calls) and not doubted:
            chat.add(message)
        if "problem" not in record:
            break
        refused, tries = record, tries + 1
        chat.add(Message("user", record["problem"], is_error=doubted))
        for frame in scope.frame.lineage:
            frame.state.errors.append(record["problem"])
        if record["reason"] == "invalid_output":  # the work is done; only its form is wrong
            question = replace(question, turn=replace(question.turn, tool_choice="none"))
    done = not (message.calls or message.interim)
    thought = record.get("thought", "" if done else message.content)
    for frame in scope.frame.lineage:
        frame.state.steps += 1
        frame.state.thoughts += [thought] if thought else []
    answer = _answer(scope, record, question) if done else None
    if done and question.shape is scope.frame.spec.output:
        scope.frame.validated.append(answer)
    return Reply(thought, message.calls, done, answer)


def _answer(scope: Scope, record: Record, question: Question) -> Any:
    text = record["message"].get("content", "")
    if question.shape is None:
        return text
    try:
        return question.shape.validate(decode(record["answer"][0]) if "answer" in record else text)
    except ToolError as error:
        now = f"ask for a type that it does not fit ({error})"
        raise scope.mismatch(record["key"], f"the answer {text[:200]!r}", now) from error


def _worth_retrying(scope: Scope, question: Question, refused: Record, tries: int) -> bool:
    reason = refused["reason"]
    if reason == "made_up":
        return tries == 1  # only a doubt, so it is not a matter for `retries`
    if reason == "truncated" and not (question.turn.tools or question.shape):
        return False  # the text is of use as it is, and a second try would be cut as well
    if reason == "refusal" or (reason == "invalid_output" and scope.attempt.strict):
        return False
    return tries <= (0 if question.closing else scope.frame.spec.retries)


def _gate(scope: Scope, question: Question) -> None:
    """Whatever can stop a run does so here, before a model call that is not yet recorded."""
    frames = scope.frame.lineage[1:] if question.closing else scope.frame.lineage
    for frame in reversed(frames):
        if limit := frame.budget.exhausted():
            raise Stopped(limit, frame)
        check_stop_when(frame)
    if scope.loops.strikes > 1 and question.may_call:
        raise Stopped("loop", scope.frame)


def check_stop_when(frame: Frame) -> None:
    if frame.spec.stop_when and frame.state.steps and frame.spec.stop_when(frame.state):
        raise Stopped("stop_when", frame)
