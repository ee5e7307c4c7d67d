"""Leases in a SQL database: taking one, keeping it, and giving it up."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from ponder.core.errors import StoreError
from ponder.core.store import RunInfo
from ponder.stores import journals, refusals
from ponder.stores.database import Connection, escape
from ponder.stores.io_threads import Writer
from ponder.stores.process import has_died, this_process
from ponder.stores.session import Session

POLL_SECONDS = 0.5

_live_tokens: set[str] = set()  # of every store in this process


class Keeper:
    """Renews a store's leases from its writer thread, and passes on requests to cancel."""

    def __init__(self, session: Session, term: float) -> None:
        self.term = term
        self.interval = min(POLL_SECONDS, term / 6)
        self.pid = os.getpid()
        self.leases: dict[str, SQLLease] = {}
        self.writer = Writer(session, chore=self)

    async def take(self, name: str, on_cancel: Callable[[], None]) -> SQLLease:
        lease = SQLLease(self, name, on_cancel)
        try:
            taken = await self.writer.submit(lease.take)
        except BaseException:  # cancelled, or the answer was lost: it may be ours all the same
            lease.end()
            with suppress(RuntimeError):  # the loop has closed
                self.writer.submit(lease.give_up).cancel()
            raise
        if not taken:
            lease.end()
            raise refusals.busy(name)
        return lease

    async def request_cancel(self, name: str) -> None:
        request = "UPDATE ponder_leases SET cancelled = 1 WHERE name = ?"
        own = [lease for lease in self._held() if lease.name == name]
        await self.writer.submit(lambda db: db.execute(request, [escape(name)]))
        for lease in own:
            lease.cancel()

    def needed(self) -> bool:
        return bool(self.leases)

    def run(self, session: Session) -> None:
        with suppress(StoreError):  # the next round tries again, and `check` minds the term
            session.run(self._tend)

    def _tend(self, db: Connection) -> None:
        leases, now = self._held(), _now()
        if due := [lease for lease in leases if lease.age() > self.term / 3]:
            with db.transaction(sync=False):
                for lease in due:
                    lease.renew(db)
        ours = "SELECT token, cancelled FROM ponder_leases WHERE process = ?"
        cancelled = dict(db.query(ours, [this_process()]))
        for lease in due:
            if lease.token in cancelled:
                lease.renewed = now
        for lease in leases:
            if lease.token not in cancelled:
                lease.end()
            elif cancelled[lease.token]:
                lease.cancel()

    def _held(self) -> list[SQLLease]:
        return [lease for lease in self.leases.copy().values() if lease.is_held()]


class SQLLease:
    """Held for one term from when it was last renewed. Once it has ended it never comes back."""

    def __init__(self, keeper: Keeper, name: str, on_cancel: Callable[[], None]) -> None:
        self.name = name
        self.token = os.urandom(12).hex()
        self.renewed: tuple[float, float] | None = None
        self._keeper = keeper
        self._row = (escape(name), self.token)
        self._on_cancel: Callable[[], None] | None = on_cancel
        self._released = False
        keeper.leases[self.token] = self
        _live_tokens.add(self.token)

    async def append(self, run: RunInfo, seq: int, records: Sequence[str], *, sync: bool) -> None:
        self.check()
        await self._keeper.writer.submit(partial(self._append, run, seq, (*records,)), sync=sync)

    def check(self) -> None:
        if not self.is_held():
            raise refusals.lost(self.name)

    async def release(self) -> None:
        if self._released or self._keeper.pid != os.getpid():
            return
        self._released = True
        self.end()
        with suppress(StoreError):
            await self._keeper.writer.submit(self.give_up)

    def is_held(self) -> bool:
        if self.renewed is None or self._keeper.pid != os.getpid():
            return False
        if self.age() >= self._keeper.term:
            self.end()
        return self.token in _live_tokens

    def age(self) -> float:
        """By two clocks: one can be set back, and the other stops while the machine sleeps."""
        if self.renewed is None:
            return math.inf
        return max(time.monotonic() - self.renewed[0], time.time() - self.renewed[1])

    def end(self) -> None:
        self._keeper.leases.pop(self.token, None)
        _live_tokens.discard(self.token)
        self._on_cancel = None

    def cancel(self) -> None:
        on_cancel, self._on_cancel = self._on_cancel, None
        if on_cancel:
            with suppress(Exception):  # such as a closed loop; other leases depend on this thread
                on_cancel()

    # The rest runs on the writer thread, inside a transaction.

    def take(self, db: Connection) -> bool:
        self.renewed, now, name = None, _now(), self._row[0]
        # Look first and lock later, so that a busy lease is refused without waiting on its holder.
        holder = "SELECT token, process, expires < {now} FROM ponder_leases WHERE name = ?"
        for token, process, expired in db.query(holder, [name]):
            if token == self.token or _is_abandoned(token, process):
                db.execute(_DELETE, [name, token])
            elif expired:
                db.execute(_DELETE + " AND expires < {now}", [name, token])
            else:
                return False
        db.execute(
            """INSERT INTO ponder_leases (name, token, process, expires)
            VALUES (?, ?, ?, {now} + ?) ON CONFLICT (name) DO NOTHING""",
            [*self._row, this_process(), self._keeper.term],
        )
        if db.query(_FIND, self._row):
            self.renewed = now
        return self.renewed is not None

    def renew(self, db: Connection) -> None:
        renewal = "UPDATE ponder_leases SET expires = {now} + ? WHERE name = ? AND token = ?"
        db.execute(renewal, [self._keeper.term, *self._row])

    def give_up(self, db: Connection) -> None:
        db.execute(_DELETE, self._row)

    def _append(self, run: RunInfo, seq: int, records: Sequence[str], db: Connection) -> None:
        lost = partial(refusals.lost, self.name)
        if self.age() >= self._keeper.term:
            raise lost()
        db.execute(_FIND + " {for_update}", self._row, or_raise=lost)
        journals.append(db, run, seq, records)


_FIND = "SELECT 1 FROM ponder_leases WHERE name = ? AND token = ?"
_DELETE = "DELETE FROM ponder_leases WHERE name = ? AND token = ?"


def _is_abandoned(token: str, process: str) -> bool:
    """Whether the holder has died, or is this process, which failed to record a release."""
    return token not in _live_tokens if process == this_process() else has_died(process)


def _now() -> tuple[float, float]:
    return time.monotonic(), time.time()
