"""Attachments during a run: reading on in a long one, and handing them to sub-agents."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ponder.core.messages import Message
from ponder.journal.codec import read_message
from ponder.journal.records import Asked, Received
from ponder.runtime.act import act
from ponder.runtime.ask import ask
from ponder.runtime.ask_hooks import Reply
from ponder.runtime.context import Question
from ponder.runtime.scope import Scope

MAX_READS = 30  # replies that only read on, in a question that has no tools of its own


async def read_on(scope: Scope, question: Question, reply: Reply) -> Reply:
    """Let a model page through long attachments, for an engine that expects no tool calls."""
    if not any(message.files for message in question.chat.messages):
        return reply
    for left in reversed(range(MAX_READS)):
        if not reply.calls:
            break
        question.chat.add(await act(scope, list(reply.calls), {}, True))
        if not left or scope.loops.strikes:
            question = replace(question, turn=replace(question.turn, tool_choice="none"))
        key, _ = scope.claim(Asked, question.name, question.stage or "")
        reply = await ask(scope, key, question)
    return reply


def handed_on(scope: Scope, text: str, *, sees_thread: bool, hears: bool) -> Message:
    """A sub-agent's task, with the attachments of this one.

    Unless it `hears` the messages that steer this run, it gets theirs too. Unless it sees the
    thread, it gets those of earlier turns that `text` names.
    """
    frame, own = scope.frame, [m for m in scope.frame.task if m.role == "user"]
    own += () if hears else _received(scope)
    earlier: Sequence[Message] = () if sees_thread else frame.history
    said = text.casefold() if earlier else ""
    images = [i for m in earlier for i in m.images if i.name and i.name.casefold() in said]
    files = [f for m in earlier for f in m.files if f.name and f.name.casefold() in said]
    images += (image for message in own for image in message.images)
    files += (file for message in own for file in message.files)
    return Message("user", text, images=tuple(images), files=tuple(files))


def _received(scope: Scope) -> Iterator[Message]:
    """The messages that the user sent during the run, if this agent is given them."""
    # A sub-agent's hooks have not seen these.
    is_screened = scope.frame.start is not scope.frame.lineage[-1].start
    for record in scope.journal.of_kind(Received) if scope.frame.hears and not is_screened else ():
        yield read_message(record.message, record.key)
