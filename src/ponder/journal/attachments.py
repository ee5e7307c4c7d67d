"""Storing each attachment once.

It is stored in the message that brought it. Any other message that carries it, such as a worker's
task, has `{"in": that message's reference, "at": its place there}` in its stead, and `"page"` if
only the start of its text was sent. One that no message brought gets a shared record of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ponder.core.messages import Attachment, Image, Json, Message
from ponder.core.prompts import Prompts
from ponder.core.text import first_page
from ponder.journal.codec import effect_of, read_message, result_message, write_message
from ponder.journal.log import Journal
from ponder.journal.records import Received, Result


def store(
    journal: Journal, history: Sequence[Message], message: Message, page: int, prompts: Prompts
) -> str:
    """Store a message without its attachments, and return the reference to it."""

    def locate(item: Image | Attachment) -> Json:
        for holder in _holders(journal, history):
            for at, held in enumerate(_attached(holder)):
                if held == item:
                    return {"in": holder.ref, "at": at}
                if isinstance(held, Attachment) and first_page(held, page, prompts) == item:
                    return {"in": holder.ref, "at": at, "page": page}
        alone = _carrying(Message("user"), [item])
        return {"in": journal.intern(write_message(alone)), "at": 0}

    bare = write_message(_carrying(message, []))
    return journal.intern(bare | {"attached": [*map(locate, _attached(message))]})


def restore(data: Json, ref: str, find: Callable[[str], Message], prompts: Prompts) -> Message:
    """A message that `store` wrote. `find` gives the message that a reference stands for."""
    items: list[Any] = []
    for place in data["attached"]:
        # There is none if the run that held it has been deleted.
        held: Any = _attached(find(place["in"]))[place["at"] : place["at"] + 1]
        items += [first_page(f, place["page"], prompts) for f in held] if "page" in place else held
    return _carrying(read_message({k: v for k, v in data.items() if k != "attached"}, ref), items)


def _holders(journal: Journal, history: Sequence[Message]) -> Iterator[Message]:
    yield from (message for message in reversed(history) if message.images or message.files)
    yield from journal.task()
    yield from (read_message(each.message, each.key) for each in journal.of_kind(Received))
    for result in journal.of_kind(Result):
        yield result_message(journal.call(effect_of(result.key)).called, result)


def _attached(message: Message) -> tuple[Image | Attachment, ...]:
    return (*message.images, *message.files)


def _carrying(message: Message, items: Sequence[Image | Attachment]) -> Message:
    images = tuple(item for item in items if isinstance(item, Image))
    return replace(
        message, images=images, files=tuple(i for i in items if not isinstance(i, Image))
    )
