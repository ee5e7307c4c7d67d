"""Letting an agent at its task: the verdict of its `on_input` hooks, and the policy on agents.

A run's own agent has its input screened before that is stored. A sub-agent's hooks come too late
for that, so they screen what it is shown: its task, the history, the messages that steer it, and
the answers to its questions.
"""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from dataclasses import replace
from typing import TypeVar

from ponder.core.codec import as_text
from ponder.core.errors import InputUnchecked
from ponder.core.messages import Json, Message
from ponder.core.pauses import Answer, Approve, Reject, Respond
from ponder.journal.codec import digest, opener_of, read_answer, write_answer, write_message
from ponder.journal.log import reworded
from ponder.journal.records import Admitted, Answered, Screened, Waiting
from ponder.journal.requests import read_screened, write_screened
from ponder.runtime.frame import Frame
from ponder.runtime.halts import Failed, Stopped
from ponder.runtime.hooks import Notice, holds_drafts, masks
from ponder.runtime.inputs import Screen, Source
from ponder.runtime.pauses import ask_about
from ponder.runtime.scope import Pass, Scope
from ponder.runtime.spec import Spec

T = TypeVar("T")

TURNED_DOWN = "A reviewer turned the message down."


async def admit(scope: Scope) -> Admitted:
    """Stop or pause an agent whose task was blocked or needs a review.

    Returns the record to add once its `before` steps have passed the task too.
    """
    frame = scope.frame
    verdict = await _screen_work(scope) if frame.parent else scope.journal.start.verdict
    if verdict and "review" in verdict:
        pause = Waiting(pause="review", prompt=verdict["review"])
        match ask_about(scope, f"{scope.path}#review", pause):
            case Respond(value):
                return _replace_doubted(scope, verdict.get("parts", ["text"]), as_text(value))
            case Reject():
                frame.state.answer = Notice(TURNED_DOWN, checked=True)
                raise Stopped("rejected", frame, blocked=True)
    elif verdict:
        frame.state.answer = Notice(verdict["notice"])
        raise Stopped(verdict["reason"], frame, blocked=True)
    return Admitted()


def _replace_doubted(scope: Scope, parts: Sequence[str], text: str) -> Admitted:
    """Take the reviewed parts out of a task, and put the reviewer's text in its message."""
    frame, start = scope.frame, scope.frame.start or scope.journal.start

    def passed(kind: str, items: Sequence[T]) -> tuple[T, ...]:
        return tuple(each for at, each in enumerate(items) if f"{kind}{at}" not in parts)

    own = next(each for each in reversed(frame.task) if each.role == "user")
    text = text if "text" in parts else f"{own.content}\n\n{text}".lstrip()
    images, files = passed("image", own.images), passed("file", own.files)
    message = Message("user", text, images=images, files=files)
    dropped = [at for at in range(len(frame.task)) if f"message{at}" in parts]
    frame.task = reworded(frame.task, message, dropped)
    context = None if "context" in parts else start.context
    documents = start.documents and [*passed("document", start.documents)]
    frame.start = replace(start, context=context, documents=documents)
    return Admitted(reworded=write_message(message), dropped=dropped or None)


def flags(scope: Scope, spec: Spec) -> Json:
    """The fields of a `Delegated` record that say what the agent's own packs keep from others."""
    inherited = [hook.pack for hook in scope.hooks]
    own = [pack for pack in spec.packs if pack not in inherited]
    guarded = any(pack.before for pack in spec.packs) or any(pack.on_input for pack in own)
    found = {"held": holds_drafts(spec.packs), "guarded": guarded, "masks": masks(own)}
    return {name: flag or None for name, flag in found.items()}


async def shown(scope: Scope, message: Message, source: Source) -> Message:
    """A message that reaches a sub-agent at work, as its hooks and those above it leave it."""
    for frame in reversed(scope.frame.lineage[:-1]) if scope.mode is Pass.LIVE else ():
        if screen := _screen_of(scope, frame):
            if frame not in message.cache:
                (message.cache[frame],) = await _checked(screen.past([message], source))
            message = message.cache[frame]
    return message


async def heard(scope: Scope, answer: Answer) -> Answer:
    """The answer to a sub-agent's question, as its hooks and those above it leave it."""
    screens = [*filter(None, (_screen_of(scope, f) for f in reversed(scope.frame.lineage[:-1])))]
    if not (screens and isinstance(answer, Respond)):
        return answer
    journal, tag = scope.journal, digest(write_answer(answer), "answer")
    if (record := journal.get(Screened, scope.path, tag)) is None:
        scope.go_live()
        passed: Answer = answer
        for screen in screens:
            passed = (
                await _checked(screen.answer(passed)) if isinstance(passed, Respond) else passed
            )
        changed = None if passed == answer else [write_answer(passed)]
        record = journal.add(Screened(value=changed), scope.path, tag)
    return read_answer(Answered(**record.value[0])) if record.value else answer


async def _screen_work(scope: Scope) -> Json | None:
    """Screen a sub-agent's task and history, and return the verdict on the task."""
    frame, journal = scope.frame, scope.journal
    if (screen := _screen_of(scope, frame)) is None:
        return None
    start = frame.start or journal.start
    if (record := journal.get(Screened, scope.path, "input")) is None:
        scope.go_live()
        messages, rest = await _checked(screen.task(frame.task, start))
        changed = {name: value for name, value in rest.items() if value != getattr(start, name)}
        changed["verdict"] = rest["verdict"]
        if messages != list(frame.task):
            changed |= write_screened(journal, frame.task, messages)
        record = journal.add(Screened(value=[changed]), scope.path, "input")
    assert record.value
    changed = dict(record.value[0])
    frame.task = task = read_screened(journal, frame.task, changed)
    changed.pop("messages", None)
    for at in changed.pop("attached", ()):  # its record lacks the attachments
        task[at] = replace(task[at], ref="")
    frame.start = replace(start, **changed)
    if scope.mode is Pass.LIVE:  # only a live model call reads it, and it changes over time
        frame.history = await _checked(screen.past(frame.history))
    return frame.start.verdict


def _screen_of(scope: Scope, frame: Frame) -> Screen | None:
    packs = [h.pack for h in scope.hooks if h.point == "on_input" and h.owner is frame]
    return Screen(packs, frame.spec, scope.journal.start, scope.attempt.deps) if packs else None


async def _checked(screening: Awaitable[T]) -> T:
    try:
        return await screening
    except InputUnchecked as error:
        raise Failed("hook_error", error) from error


def approval(scope: Scope, key: str, name: str) -> Answer:
    """A person's decision on handing work to the agent `name`, if a pack wants one."""
    journal, pause = scope.journal, f"{key}:approval"
    if pause not in journal:
        if not any(name in p.gated_agents for f in scope.frame.lineage for p in f.spec.packs):
            return Approve()
        tool = scope.attempt.tools.get(opener_of(scope.path))
        worker = tool and getattr(tool.function, "worker", None)
        if worker and worker.spec.name == name and journal.call(opener_of(scope.path)).approval:
            return Approve()  # it is used as a tool, and that call was approved
    return ask_about(scope, pause, Waiting(pause="approval"))
