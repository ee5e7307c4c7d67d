"""The `ask` effect: one usable reply from a model, with corrections until it is one."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import chain
from typing import Any

from ponder.calling import Exchange, Reading, Turn, exchange, repairs
from ponder.core.codec import Fields, decode, encode, preserve
from ponder.core.errors import (
    ContextOverflow,
    ModelError,
    ToolError,
    UnreadableReply,
    Unsupported,
    UsageError,
    describe,
)
from ponder.core.messages import Message
from ponder.core.model import Model, Profile
from ponder.core.prompts import fill
from ponder.core.schema import sketch
from ponder.core.text import READ_RESULT
from ponder.core.usage import Usage
from ponder.core.withheld import is_whole
from ponder.journal import codec
from ponder.journal.codec import retry_key
from ponder.journal.records import Asked, Partial, Received
from ponder.journal.requests import Trail
from ponder.runtime import admission, compaction
from ponder.runtime.ask_hooks import Reply, around_ask
from ponder.runtime.context import (
    CHARS_PER_TOKEN,
    SMALLEST_PAGE,
    Chat,
    Question,
    page_size,
    tokens,
    tool_tokens,
)
from ponder.runtime.dry_run import check_model
from ponder.runtime.frame import Frame
from ponder.runtime.halts import Failed, Stopped
from ponder.runtime.scope import Scope

_FREE = Usage(turns=0, cost=Decimal(0))
_ASKING = ("system", "user")


async def ask(scope: Scope, key: str, question: Question) -> Reply:
    """The model's reply, from the journal or from a live call.

    Each correction is a model call with a key under `key`, so it shifts no later effect.
    """
    chat, journal, refused, tries = question.chat, scope.journal, None, 0
    frames = () if scope.aside else scope.frame.lineage
    chat.window.restored = journal.compaction(key) or chat.window.restored
    if scope.loops.strikes == 1 and question.may_call and not scope.loops.polling:
        chat.add(scope.frame.spec.prompts.loop)
    while True:
        record = journal.get(Asked, retry_key(key, tries))
        if record is None:
            if refused and not _worth_retrying(scope, question, refused, tries):
                text = refused.message.get("content", "")
                raise UnreadableReply(refused.reason or "", refused.problem or "", text)
            scope.go_live()
            _check_limits(scope, question)
            if scope.attempt.inbox and _hears(scope) and _can_answer(scope, question):
                await scope.attempt.check_inbox()
                scope.go_live()
            if (received := len(journal.of_kind(Received))) and _hears(scope):
                await _hear(scope, chat, received)
            record = await _ModelCall(scope, key, tries, question).make()
        elif record.heard:
            await _hear(scope, chat, record.heard)
        message = codec.read_message(record.message, record.key)
        doubted = record.reason == "made_up"  # shown that call, the model would make it again
        if (message.content or message.calls) and not doubted:
            chat.add(message)
        if record.problem is None:
            break
        refused, tries = record, tries + 1
        chat.add(Message("user", record.problem, is_error=doubted))
        for frame in frames:
            frame.state.errors.append(record.problem)
        # Only the answer's form is wrong, or the model has shown that it lacks a call's values.
        if record.reason == "invalid_output" or (doubted and tries > 1):
            question = replace(question, turn=replace(question.turn, tool_choice="none"))
    done = not (message.calls or message.interim)
    thought = record.thought or ("" if done else message.content)
    for frame in frames:
        frame.state.steps += 1
        frame.state.thoughts += [thought] if thought else []
    answer = _answer(scope, record, question) if done else None
    return Reply(thought, message.calls, done, answer, message.reasoning)


def _hears(scope: Scope) -> bool:
    return scope.frame.hears and not scope.aside


def _can_answer(scope: Scope, question: Question) -> bool:
    """Whether a message that is taken in now can still shape the answer. If not, it must wait."""
    above: Scope | None = scope
    while above and not above.pack:
        above = above.parent
    # Later turns see a task as a sub-agent's guard left it, so such a message needs its own run.
    guarded = any(pack.on_input for frame in scope.frame.lineage[:-1] for pack in frame.spec.packs)
    return above is None and question.chat.steerable and not (question.closing or guarded)


async def _hear(scope: Scope, chat: Chat, count: int) -> None:
    """Add to a chat those of the run's first `count` received messages that it lacks."""
    for record in scope.journal.of_kind(Received)[chat.heard : count]:
        message = codec.read_message(record.message, record.key)
        chat.add(await admission.shown(scope, message, "message" if record.id else "history"))
    chat.heard = max(chat.heard, count)


def check_stop_when(frame: Frame) -> None:
    """Stop an agent's work if its `stop_when` is true of what it has done so far."""
    if frame.spec.stop_when and frame.state.steps and frame.spec.stop_when(frame.state):
        raise Stopped("stop_when", frame)


def _asked(scope: Scope) -> Iterator[str]:
    """What the user and the agents' authors have written."""
    # An inner engine's instructions include the toolkits' notes, so they are left out.
    for agent in (frame for frame in scope.frame.lineage if not frame.spec.inner):
        yield f"{agent.spec.goal} {agent.spec.instructions}"
        yield from (m.content for m in chain(agent.history, agent.task) if m.role in _ASKING)


def _is_lacking(answer: Any) -> bool:
    """Whether a stored answer lost its class or a hidden field. The model's own text has both."""
    return isinstance(answer, Fields) or not is_whole(answer)


def _answer(scope: Scope, record: Asked, question: Question) -> Any:
    text, shape, values = record.message.get("content", ""), question.shape, scope.attempt.values
    if shape is None:
        return text
    if record.key in values:
        answer = values.pop(record.key)
    elif not record.value or _is_lacking(answer := shape.restore(record.value[0])):
        try:
            answer = shape.validate(decode(record.answer[0]) if record.answer else text)
        except ToolError as error:
            now = f"ask for a type that it does not fit ({error})"
            raise scope.mismatch(record.key, f"the answer {text[:200]!r}", now) from error
    if shape is scope.frame.spec.output:
        scope.frame.validated.append(answer)
    return answer


def _worth_retrying(scope: Scope, question: Question, refused: Asked, tries: int) -> bool:
    reason = refused.reason
    if reason == "made_up":
        return tries <= 2  # only a doubt, so it is not a matter for `retries`
    if reason == "truncated" and not (question.turn.tools or question.shape):
        return False  # the text is of use as it is, and a second try would be cut as well
    if reason == "refusal" or (reason == "invalid_output" and scope.journal.start.strict):
        return False
    return tries <= (0 if question.closing else scope.frame.spec.retries)


def _check_limits(scope: Scope, question: Question) -> None:
    """Whatever can stop a run does so here, before a model call that is not yet recorded."""
    frames = scope.frame.lineage[1:] if question.closing else scope.frame.lineage
    for frame in reversed(frames):
        if limit := frame.budget.exhausted():
            raise Stopped(limit, frame)
        check_stop_when(frame)
    if scope.loops.strikes > 1 and question.may_call and not scope.loops.polling:
        raise Stopped("loop", scope.frame)


class _ModelCall:
    """One live model call: fitting the context, hooks, fallbacks, streaming and the record."""

    def __init__(self, scope: Scope, effect: str, tries: int, question: Question) -> None:
        self.scope, self.question, self.effect = scope, question, effect
        self.key, self.window = retry_key(effect, tries), question.chat.window
        self.began = time.monotonic()
        self.text: list[str] = []
        self.streamed = False
        self.usage: Usage | None = None
        """The usage of the requests so far. A hook can make several, or none."""
        self.sent: tuple[Model, Profile, Turn] | None = None

    async def make(self) -> Asked:
        scope = self.scope
        if not self.question.models:
            raise UsageError(
                'There is no model. Give one to the Agent, or as run(..., model="local").'
            )
        for frame in scope.frame.lineage:
            frame.budget.asking += 1
        try:
            await scope.attempt.flush()
            record = scope.journal.add(self._record(await self._with_any_model()), self.key)
        except BaseException as error:
            if self.text and isinstance(error, asyncio.CancelledError):
                scope.journal.add(Partial(text="".join(self.text)), self.key)
            self._account_for_discarded()
            raise
        finally:
            for frame in scope.frame.lineage:
                frame.budget.asking -= 1
        if "calls" not in record.message:  # calls are stored along with their start
            await scope.attempt.flush()
        return record

    async def _with_any_model(self) -> Exchange:
        failure: Exception | None = None
        for model in self.question.models:
            try:
                return await self._with(model, await model.profile())
            except UsageError:
                raise
            except Exception as error:
                # Where the one model that could take an attachment is down, that is the cause.
                failure = failure if failure and isinstance(error, Unsupported) else error
                self._withdraw(describe(error))
                if model is not self.question.models[-1]:
                    why = f"{model.name} failed, so the next model was used: {describe(error)}"
                    self.scope.warn("model_fallback", why, "Check that provider.")
        assert failure
        refused = isinstance(failure, ModelError) and failure.status in codec.REFUSED
        blocked = refused or isinstance(failure, ContextOverflow)
        raise Failed("model_error", failure, blocked=blocked) from failure

    async def _with(self, model: Model, profile: Profile) -> Exchange:
        """Call one model, with less and less of the chat for as long as it finds that too long."""
        scope, window, loops = self.scope, self.window, self.scope.loops
        if loops.strikes and loops.polling and profile.curb_repeats and self.question.may_call:
            if loops.strikes > 1:
                raise Stopped("loop", scope.frame)
            self.question.chat.add(scope.frame.spec.prompts.loop)
        turn = await self._fit(profile)
        while True:
            self.sent = model, profile, turn
            try:
                if scope.hooks:
                    stage = self.question.stage
                    return await around_ask(scope, self.key, model, turn, stage, self._request)
                return await self._request(model, turn)
            except ContextOverflow:
                self._withdraw("The request was too long.")
                window.overflow = window.size
                turn = await self._fit(profile)
                if window.size >= window.overflow:
                    raise

    async def _request(self, model: Model, turn: Turn) -> Exchange:
        assert self.sent
        scope, audience = self.scope, self.scope.attempt.audience
        profile = self.sent[1] if model is self.sent[0] else await model.profile()
        if not profile.priced and any(frame.spec.limits.cost for frame in scope.frame.lineage):
            raise UsageError(
                f"Limits(cost=) can't be kept, because the price of {model.name} is unknown. "
                "Install the `prices` extra, give the model a price, or limit tokens instead."
            )
        if scope.attempt.stand_in or scope.journal.start.dry_run:
            check_model(model)
        if self.streamed:
            self._withdraw("The request is made again.")
        streams = audience is not None and audience.wants_deltas and not scope.held
        reply = await exchange(model, profile, turn, self._on_delta if streams else None)
        self.sent = model, profile, turn
        self.usage = reply.usage if self.usage is None else self.usage + reply.usage
        return reply

    async def _fit(self, profile: Profile) -> Turn:
        """The request, with as much of the chat as the context policy lets into this model."""
        scope, window, asked = self.scope, self.window, self.question.turn
        policy, tools = scope.frame.context_policy, asked.tools
        if profile.hide_shortcuts:
            offered = {tool.name for tool in tools}
            scope.hidden = {tool.name for tool in tools if tool.shortcut_for in offered}
            tools = [tool for tool in tools if tool.name not in scope.hidden]
        page, room = policy.result_chars or page_size(profile.context), None
        if profile.context:
            room = int(profile.context * policy.fill) - sum(map(tool_tokens, tools))
        if window.overflow:
            room = min(room or window.overflow, window.overflow // 2)
            page = max(SMALLEST_PAGE, min(page, window.overflow * CHARS_PER_TOKEN) // 4)
        window.update(window.page_for(page))
        if window.attached:
            await window.show_attachments(profile, room)
        if window.noted != (state := (scope.journal.setbacks, bool(tools))):
            window.noted, past = state, scope.attempt.past
            if scope.journal.side_effects or past.runs or past.summarised:
                compaction.write_note(scope, self.question, room)
        if room is not None and window.size > room:
            await compaction.make_room(scope, self.effect, self.question, room)
            for frame in scope.frame.lineage:  # a summary may have spent what was left
                if (limit := frame.budget.exhausted()) in ("tokens", "cost"):
                    raise Stopped(str(limit), frame)
        scope.page = window.page
        if window.attached:
            self._warn_of_attachments()
        reads = (window.paged and tools) or (window.clipped and not scope.aside)
        if reads and all(tool.name != READ_RESULT for tool in tools):
            tools = [*tools, compaction.reader_spec(asked.prompts.read_result)]
        repeating = scope.loops.repeated and profile.curb_repeats
        form = asked.thought, asked.parallel, asked.finish, asked.as_json
        what = asked.prompts, tools, asked.tool_choice, asked.output
        stop = profile.recover_calls
        shown = window.shown.copy()
        if scope.frame.examples and not profile.show_examples:
            shown[0] = repairs.without_examples(shown[0], scope.frame.examples)
        if (note := window.note) and scope.hooks:
            shown[shown.index(note)] = await admission.shown(scope, note, "history")
        return Turn(shown, *what, *form, repeating, asked.temperature, stop, profile.tool_trained)

    def _record(self, reply: Exchange) -> Asked:
        assert self.sent
        scope, question, (model, profile, turn) = self.scope, self.question, self.sent
        reading, message = self._checked(reply.reading, profile), self._with_ids(reply.message)
        if reading.problem:
            self._withdraw(reading.problem)
            message = replace(message, calls=(), interim=True, opaque=None)
        usage, estimate = self.usage or _FREE, None
        if usage.input_tokens is None or usage.output_tokens is None:
            estimate = self.window.size + tokens(message)
            self._warn_of_limits(model)
        answer = value = None
        if reading.done and question.shape:
            answer, valid = [encode(reading.answer)], scope.attempt.values[self.key]
            value = None if [encode(valid)] == answer else [preserve(valid)]
        where = scope.journal, scope.attempt.history, self.key
        return Asked(
            name=question.name,
            model=model.name,
            stage=question.stage,
            sent=self.window.trail.write(*where, turn, profile.tool_calls, scope.page),
            message=codec.write_reply(message),
            thought=None if message.calls else reading.thought or None,
            answer=answer,
            value=value,
            problem=reading.problem,
            reason=reading.reason if reading.problem else None,
            usage=codec.write_usage(usage),
            estimate=estimate,
            heard=question.chat.heard or None,
            window=self.window.overflow,
            seconds=round(time.monotonic() - self.began, 3),
        )

    def _account_for_discarded(self) -> None:
        """A hook threw the model's reply away, but it was paid for all the same."""
        if self.usage and self.sent:
            model, profile, turn = self.sent
            where = self.scope.journal, self.scope.attempt.history, self.key
            sent = Trail().write(*where, turn, profile.tool_calls, self.scope.page)
            why, usage = "A hook discarded this reply.", codec.write_usage(self.usage)
            record = Asked(model=model.name, sent=sent, message={}, problem=why, usage=usage)
            self.scope.journal.add_discarded(record, self.key)

    def _checked(self, reading: Reading, profile: Profile) -> Reading:
        """Hold a reply to what was asked, since a server may not."""
        turn, shape, count = self.question.turn, self.question.shape, len(reading.calls)
        if turn.tool_choice == "none" and not (reading.done or reading.problem):
            return Reading(problem=turn.prompts.wrap_up)
        if count > 1 and count > (limit := self.scope.frame.limit("calls_per_reply") or count):
            wrong = fill(turn.prompts.too_many_calls, limit=limit, count=count)
            return Reading(problem=wrong, reason="too_many_calls")
        if reading.done and turn.tool_choice == "required":
            return Reading(problem=turn.prompts.call_required)
        doubtful = reading.done and profile.recover_answers
        if doubtful and (problem := repairs.no_answer(turn, reading.answer, _asked(self.scope))):
            return Reading(problem=problem)
        if reading.done and shape:
            try:
                self.scope.attempt.values[self.key] = shape.validate(decode(encode(reading.answer)))
            except ToolError as error:
                wrong = fill(turn.prompts.invalid_output, problem=error, shape=sketch(shape.schema))
                return Reading(problem=wrong, reason="invalid_output")
        return reading

    def _with_ids(self, message: Message) -> Message:
        """Some servers give calls no id, or the same one."""
        ids = {call.id for call in message.calls}
        if len(ids) == len(message.calls) and "" not in ids:
            return message
        stem = "call_" + codec.digest(self.scope.journal.run_id, self.key, size=5)
        calls = (replace(call, id=f"{stem}_{i}") for i, call in enumerate(message.calls))
        return replace(message, calls=tuple(calls))

    def _on_delta(self, kind: str, text: str) -> None:
        if kind == "restart":
            self.text.clear()
        elif kind == "text":
            self.text.append(text)
        self.streamed = kind != "restart"
        if audience := self.scope.attempt.audience:
            audience.delta(self.key, self.question, kind, text)

    def _withdraw(self, reason: str) -> None:
        if self.streamed:
            self._on_delta("restart", reason)

    def _warn_of_attachments(self) -> None:
        for name in self.window.clipped:
            why = f"{name} is long, so the model was shown its start, and can read on."
            self.scope.warn("attachment_paged", why, "To show it whole, use a larger context.")
        for name in self.window.left_out:
            why = f"The model can't take {name}, and was told so in its place."
            self.scope.warn("attachment_left_out", why, "Use a model that takes it.")

    def _warn_of_limits(self, model: Model) -> None:
        for frame in self.scope.frame.lineage:
            for name, effect in (("tokens", "rests on an estimate"), ("cost", "can't count it")):
                if getattr(frame.spec.limits, name):
                    why = f"{model.name} reported no usage, so the limit on {name} {effect}."
                    self.scope.warn("usage_unknown", why, "Limit turns as well.")
