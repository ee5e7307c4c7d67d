"""Answers to a run that is going, such as a second approval while the first tool runs.

Only a run's writer can add to its journal. So the sender puts the answers in the store, the writer
takes them in, and the sender reads from the journal what came of them.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Self

from ponder.core.codec import dumps, loads
from ponder.core.errors import StoreError
from ponder.core.pauses import Answer
from ponder.core.store import ConversationStore, Store, holds_conversations
from ponder.journal.codec import read_answer, write_answer
from ponder.journal.log import Journal
from ponder.journal.records import Answered, Waiting
from ponder.journal.views import read_pause
from ponder.runtime.halts import cancel, uninterrupted
from ponder.runtime.pauses import Answers, match_answers

LOOK_SECONDS = 0.2


@asynccontextmanager
async def posted(
    store: ConversationStore, journal: Journal, answers: Sequence[tuple[Waiting, Answer]]
) -> AsyncIterator[None]:
    """Offer answers to the run's writer, for as long as the block lasts."""
    user, space, key = journal.start.user, _space(journal), os.urandom(8).hex()
    by_id = {read_pause(journal, pause).id: write_answer(answer) for pause, answer in answers}
    try:
        await store.put(user, space, key, dumps(by_id).decode())
        yield
    finally:
        with suppress(StoreError):
            await uninterrupted(store.remove(user, space, [key]))


def verdict(journal: Journal, sent: Answers) -> Answers:
    """What came of posted answers, now that the journal has one for each of their pauses."""
    lost = {
        read_pause(journal, pause).id: answer
        for pause, answer in sent.fresh
        if (first := journal.get(Answered, pause.key)) and read_answer(first) != answer
    }
    late = match_answers(journal, lost)
    overruled = late.overruled and len(lost) == len(sent.fresh)
    return Answers(late=sent.late + late.late, overruled=overruled)


class Mailbox:
    """Takes in the answers that are posted during one attempt. With no open pause it is idle."""

    def __init__(self, store: Store, journal: Journal) -> None:
        self._store, self._journal = store, journal
        self._looking: list[asyncio.Task[None]] = []
        self.has_answers = False

    async def __aenter__(self) -> Self:
        self._wait()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._timer.cancel()
        if self._looking:
            await cancel(self._looking)

    def _wait(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(LOOK_SECONDS, self._wake)

    def _wake(self) -> None:
        if self._journal.open_pauses() and holds_conversations(self._store):
            self._looking = [asyncio.create_task(self._look(self._store))]
        else:
            self._wait()

    async def _look(self, store: ConversationStore) -> None:
        journal = self._journal
        with suppress(StoreError):  # the run meets it at its own next write
            for text in (await store.items(journal.start.user, _space(journal))).values():
                given = loads(text)
                for pause in journal.open_pauses():
                    if answer := given.get(read_pause(journal, pause).id):
                        journal.add(Answered(**answer), pause.key)
                        self.has_answers = True
            await journal.flush()  # which also shows a pause that has just come up
        self._wait()


def _space(journal: Journal) -> str:
    """With the run's age, since its id can be used again once it is deleted."""
    return f"answers:{journal.info().created}:{journal.run_id}"
