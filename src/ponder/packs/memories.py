"""One user's long-term memories, kept as items of a store."""

from __future__ import annotations

import json
import re
import time
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from ponder.core.errors import UsageError
from ponder.core.passages import Passage
from ponder.core.store import ConversationStore
from ponder.packs.documents.given import Retriever, retrieve
from ponder.tools.tool import call_off_loop

MAX_TOPIC = 100  # characters
WRITES_KEPT = 8  # idempotency keys for each topic


@dataclass(frozen=True, slots=True)
class Fact:
    """Something that is remembered about a user."""

    topic: str
    """What it is about, such as "home city". A user has one fact for each topic."""
    text: str
    updated: float
    """When it was last written, in seconds since the epoch."""
    untrusted: tuple[str, ...] = ()
    """The words in it that the model had only from untrusted text."""


@dataclass(frozen=True)
class Memories:
    """What is remembered about one user, to read and to edit. `Remember.of` returns it.

    Topics that differ only in case, spaces, hyphens or underscores are the same topic.
    """

    _store: ConversationStore
    _user: str
    _space: str
    _index: Callable[[list[Passage]], Retriever]
    _max_facts: int
    _max_chars: int

    async def all(self) -> list[Fact]:
        """Return every fact, in the order in which their topics were first stored."""
        stored = json.loads(f"[{','.join((await self._items()).values())}]")  # one call is faster
        return [
            Fact(each["topic"], each["text"], each["updated"], tuple(each.get("untrusted", ())))
            for each in stored
        ]

    async def search(self, query: str, k: int = 5, *, among: Sequence[Fact] = ()) -> list[Fact]:
        """Return the `k` facts that best match a query, the best first: of all, or `among` some."""
        facts = {fact.topic: fact for fact in among or await self.all()}
        if not facts:
            return []
        passages = [Passage(fact.text, topic) for topic, fact in facts.items()]
        found = await retrieve(await call_off_loop(partial(self._index, passages)), query)
        # Only what the store holds now is returned, whatever a retriever has kept.
        return list(islice((facts.pop(p.source) for p in found if p.source in facts), k))

    async def set(
        self,
        topic: str,
        text: str,
        *,
        idempotency_key: str | None = None,
        untrusted: Sequence[str] = (),
    ) -> None:
        """Store a fact in place of the topic's last. Raises `UsageError` past a limit.

        A write that is repeated with its `idempotency_key` does not undo a later one.
        """
        topic, text = _line("topic", topic, MAX_TOPIC), _line("fact", text, self._max_chars)
        key, items = _key(topic), await self._items()
        writes = json.loads(items[key])["writes"] if key in items else []
        if idempotency_key in writes:
            return
        if key in items or len(items) < self._max_facts:
            writes = [*writes, *filter(None, [idempotency_key])][-WRITES_KEPT:]
            item = {"topic": topic, "text": text, "updated": time.time(), "writes": writes}
            item |= {"untrusted": [*untrusted]} if untrusted else {}
            await self._store.put(self._user, self._space, key, json.dumps(item))
            # Another writer may have taken the last place meanwhile.
            if key in items or key not in [*await self._items()][self._max_facts :]:
                return
            await self.forget(topic)
        raise UsageError(f"The memory is full, at {self._max_facts} facts. Forget one first.")

    async def forget(self, topic: str) -> bool:
        """Remove a topic's fact, and return whether there was one."""
        found = await self._store.items(self._user, self._space, [_key(topic)])
        await self._store.remove(self._user, self._space, found)
        return bool(found)

    async def _items(self) -> dict[str, str]:
        return await self._store.items(self._user, self._space)


def _key(topic: str) -> str:
    return " ".join(re.split(r"[\s_-]+", unicodedata.normalize("NFKC", topic).casefold())).strip()


def _line(name: str, text: str, limit: int) -> str:
    if not isinstance(text, str) or not text.strip():
        raise UsageError(f"A {name} is text that is not empty, not {text!r}.")
    if len(text) > limit:
        raise UsageError(f"A {name} has at most {limit} characters, not {len(text)}. Shorten it.")
    return " ".join(text.split())
