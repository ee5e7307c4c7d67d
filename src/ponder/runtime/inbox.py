"""A thread's inbox: the messages that were accepted while it was busy, in the order they came."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, replace

from ponder.core.codec import dumps, loads
from ponder.core.errors import UsageError
from ponder.core.store import ConversationStore, Store, holds_conversations
from ponder.journal.codec import read_records, write_record
from ponder.journal.log import Journal
from ponder.journal.records import Received, Start

STEERED = "steered"
"""The space that says, by a message's id, which run took it in."""


@dataclass(eq=False)
class Mail:
    """A message for a thread, as the run that it will be unless another run takes it in."""

    id: str
    start: Start
    on_busy: str = "reject"
    on_pending: str = "refuse"

    def steers(self, journal: Journal) -> bool:
        """Whether a run may take this in. What brings more than messages needs a run of its own."""
        start = self.start
        plain = start.context is None and start.documents is None and start.verdict is None
        plain &= [message["role"] for message in start.messages] == ["user"]
        same = start.agent == journal.start.agent and self.id != journal.run_id
        return self.on_busy == "steer" and plain and same

    def as_taken_by(self, journal: Journal) -> Start:
        """This, with the message that a run took in under its id."""
        taken = (each.message for each in journal.of_kind(Received) if each.id == self.id)
        return replace(journal.start, messages=[*taken], context=None, documents=None, sent=None)


class Inbox:
    """The waiting messages of one thread. Anyone adds to them, and its writer takes them out."""

    def __init__(self, store: ConversationStore, thread: str, user: str | None) -> None:
        self.store, self._user, self._space = store, user, f"inbox:{thread}"
        self._lock = asyncio.Lock()

    @classmethod
    def of(cls, store: Store, thread: str | None, user: str | None) -> Inbox | None:
        """A thread's inbox. None if there is no thread, or the store can't hold one."""
        return cls(store, thread, user) if thread and holds_conversations(store) else None

    async def read(self) -> list[Mail]:
        waiting = []
        for id_, text in (await self.store.items(self._user, self._space)).items():
            line, on_busy, on_pending = loads(text)
            (start,) = read_records(id_, [line])
            assert isinstance(start, Start)
            waiting.append(Mail(id_, start, on_busy, on_pending))
        return waiting

    async def add(self, mail: Mail) -> None:
        text = dumps([write_record(mail.start), mail.on_busy, mail.on_pending]).decode()
        await self.store.put(self._user, self._space, mail.id, text)

    async def remove(self, id_: str) -> None:
        await self.store.remove(self._user, self._space, [id_])

    async def deliver(self, journal: Journal) -> None:
        """Move the messages that steer into the journal of the run that is going."""
        async with self._lock:
            await self._deliver(journal, await self.read())

    async def _deliver(self, journal: Journal, waiting: list[Mail]) -> None:
        known = {each.id for each in journal.of_kind(Received)}
        for mail in waiting:
            if mail.id not in known and mail.steers(journal):
                journal.add(Received(message=mail.start.messages[0], id=mail.id))
        await self.sign_for(journal, waiting)

    async def sign_for(self, journal: Journal | None, waiting: list[Mail]) -> list[Mail]:
        """Take out those messages that a run has, once it is safely stored, and return the rest.

        A crash can come between any two of these writes, so whoever comes next does this again.
        """
        if not (journal and waiting):
            return waiting
        known = {journal.run_id, *(each.id for each in journal.of_kind(Received))}
        for mail in (each for each in waiting if each.id in known):
            await journal.flush()
            if mail.id != journal.run_id:
                await self.store.put(self._user, STEERED, mail.id, journal.run_id)
            await self.remove(mail.id)
        return [mail for mail in waiting if mail.id not in known]

    async def taker(self, id_: str) -> str | None:
        """The run that took a message in, if one did."""
        return (await self.store.items(self._user, STEERED, [id_])).get(id_)


def check_same(stored: Start, sent: Start, run_id: str) -> None:
    """Raise `UsageError` unless a run that is sent again is the one that has its id."""
    # Hooks can make one task into two, and two into one.
    task = ["sent"] if stored.sent and sent.sent else ["messages", "context", "documents"]
    for name in ("agent", "user", "dry_run", "thread", *task):
        if getattr(stored, name) != getattr(sent, name):
            what = "task" if name in ("messages", "sent") else name
            raise UsageError(f"Run {run_id} exists, with another {what}. Use a new run_id.")
