"""A live model call: fitting the context, falling back, streaming, and writing the record."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ponder.calling import Exchange, Reading, Turn, exchange
from ponder.core.codec import encode
from ponder.core.errors import ContextOverflow, ToolError, UsageError, describe
from ponder.core.messages import Message
from ponder.core.model import Model, Profile
from ponder.core.outcome import Diagnostic
from ponder.core.prompts import fill
from ponder.core.schema import sketch
from ponder.core.shape import Shape
from ponder.runtime import records, requests
from ponder.runtime.chat import CHARS_PER_TOKEN, Chat, tokens, tool_tokens
from ponder.runtime.halts import Failed
from ponder.runtime.previews import READER, SMALLEST_PAGE, page_size, reader_spec
from ponder.runtime.records import Record
from ponder.runtime.scope import Scope


@dataclass(frozen=True, slots=True)
class Question:
    chat: Chat
    turn: Turn
    """Its messages are filled in for each model, since what fits depends on the model."""
    shape: Shape | None
    models: Sequence[Model]
    stage: str | None = None
    closing: bool = False
    """This asks for the best answer so far, so the limit that led to it does not apply."""

    @property
    def may_call(self) -> bool:
        return bool(self.turn.tools) and self.turn.tool_choice != "none"


async def call_model(scope: Scope, key: str, question: Question) -> Record:
    if not question.models:
        raise UsageError('There is no model. Give one to the Agent, or as run(..., model="local").')
    for frame in scope.frame.lineage:
        frame.budget.turns += 1
    await scope.attempt.flush()
    call = _Call(scope, key, question)
    try:
        record = await call.with_any_model()
    except asyncio.CancelledError:
        if call.text:
            partial = f"{key}:partial{len(scope.journal.records)}"
            scope.journal.add("partial", partial, text="".join(call.text))
        raise
    for frame in scope.frame.lineage:
        frame.budget.charge(record)
    if not record["message"].get("calls"):  # calls are stored along with their start
        await scope.attempt.flush()
    return record


class _Call:
    def __init__(self, scope: Scope, key: str, question: Question) -> None:
        self.scope, self.key, self.question = scope, key, question
        self.began = time.monotonic()
        self.text: list[str] = []
        self.streamed = False

    async def with_any_model(self) -> Record:
        for model in self.question.models:
            try:
                profile = await model.profile()
                turn, reply = await self._with(model, profile)
            except UsageError:
                raise
            except Exception as error:
                failure = error
                self._withdraw(describe(error))
                if model is not self.question.models[-1]:
                    why = f"{model.name} failed, so the next model was used: {describe(error)}"
                    self._warn("model_fallback", why, "Check that provider.")
            else:
                return self._record(model, profile, turn, reply)
        raise Failed("model_error", failure) from failure

    async def _with(self, model: Model, profile: Profile) -> tuple[Turn, Exchange]:
        if not profile.priced and any(f.budget.limits.cost for f in self.scope.frame.lineage):
            raise UsageError(
                f"Limits(cost=) can't be kept, because the price of {model.name} is unknown. "
                "Install the `prices` extra, give the model a price, or limit tokens instead."
            )
        on_delta = self._on_delta if self.scope.attempt.on_delta else None
        chat, context = self.question.chat, profile.context
        room, page = chat.shrunk or (context and context * 3 // 4, page_size(context))
        turn = self._fit(profile, room, page)
        try:
            return turn, await exchange(model, profile, turn, on_delta)
        except ContextOverflow:
            self._withdraw("The request was too long.")
            size = sum(map(tokens, turn.messages))
            chat.shrunk = size // 2, max(SMALLEST_PAGE, min(page, size * CHARS_PER_TOKEN) // 4)
            turn = self._fit(profile, *chat.shrunk)
            return turn, await exchange(model, profile, turn, on_delta)

    def _fit(self, profile: Profile, room: int | None, page: int) -> Turn:
        chat, turn = self.question.chat, self.question.turn
        offered = () if profile.tool_calls == "native" else {tool.name for tool in turn.tools}
        if hidden := {tool.name for tool in turn.tools if tool.shortcut_for in offered}:
            turn = replace(turn, tools=[tool for tool in turn.tools if tool.name not in hidden])
        self.scope.page, self.scope.hidden = page, hidden
        messages = chat.view(room and room - sum(map(tool_tokens, turn.tools)), page)
        if chat.trimmed:
            why = "The conversation outgrew the context, so the model was not sent all of it."
            self._warn("context_trimmed", why, "Use a larger context, or smaller tool results.")
        names = [tool.name for tool in turn.tools] if chat.longest_result > page else []
        if names and READER.name not in names:
            turn = replace(turn, tools=[*turn.tools, reader_spec(turn.prompts.read_result)])
        return replace(turn, messages=messages)

    def _record(self, model: Model, profile: Profile, turn: Turn, reply: Exchange) -> Record:
        reading, message = self._checked(reply.reading), self._with_ids(reply.message)
        if reading.problem:
            self._withdraw(reading.problem)
            message = replace(message, calls=(), interim=True, opaque=None)
        estimate = None
        if reply.usage.total_tokens is None:
            estimate = sum(map(tokens, [*turn.messages, message]))
            self._warn_of_limits(model)
        sent = requests.write(self.scope, self.key, self.question.chat, turn, profile.tool_calls)
        return self.scope.journal.add(
            "ask",
            self.key,
            model=model.name,
            stage=self.question.stage,
            sent=sent,
            message=records.write_message(message),
            thought=None if message.calls else reading.thought or None,
            answer=[encode(reading.answer)] if reading.done and self.question.shape else None,
            problem=reading.problem,
            reason=reading.reason if reading.problem else None,
            usage=records.write_usage(reply.usage),
            estimate=estimate,
            seconds=round(time.monotonic() - self.began, 3),
        )

    def _checked(self, reading: Reading) -> Reading:
        """Hold a reply to what was asked, since a server may not."""
        turn, shape = self.question.turn, self.question.shape
        if turn.tool_choice == "none" and not (reading.done or reading.problem):
            return Reading(problem=turn.prompts.wrap_up)
        if reading.done and turn.tool_choice == "required":
            return Reading(problem=turn.prompts.call_required)
        if reading.done and shape:
            try:
                shape.validate(reading.answer)
            except ToolError as error:
                wrong = fill(turn.prompts.invalid_output, problem=error, shape=sketch(shape.schema))
                return Reading(problem=wrong, reason="invalid_output")
        return reading

    def _with_ids(self, message: Message) -> Message:
        """Some servers give calls no id, or the same one."""
        ids = [call.id for call in message.calls]
        if all(ids) and len(set(ids)) == len(ids):
            return message
        stem = "call_" + records.digest(self.scope.journal.run_id, self.key, size=5)
        calls = (replace(call, id=f"{stem}_{i}") for i, call in enumerate(message.calls))
        return replace(message, calls=tuple(calls))

    def _on_delta(self, kind: str, text: str) -> None:
        if kind == "restart":
            self.text.clear()
        elif kind == "text":
            self.text.append(text)
        self.streamed = kind != "restart"
        if self.scope.attempt.on_delta:
            self.scope.attempt.on_delta(self.key, self.question.stage, kind, text)

    def _withdraw(self, reason: str) -> None:
        if self.streamed:
            self._on_delta("restart", reason)

    def _warn_of_limits(self, model: Model) -> None:
        for frame in self.scope.frame.lineage:
            for name, effect in (("tokens", "rests on an estimate"), ("cost", "can't count it")):
                if getattr(frame.budget.limits, name):
                    why = f"{model.name} reported no usage, so the limit on {name} {effect}."
                    self._warn("usage_unknown", why, "Limit turns as well.")

    def _warn(self, code: str, message: str, remedy: str) -> None:
        self.scope.attempt.diagnose(Diagnostic(code, "warning", message, remedy))
