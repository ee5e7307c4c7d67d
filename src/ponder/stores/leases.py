"""Leases in a SQL database: taking, renewing and releasing one, and finding its holder dead."""

from __future__ import annotations

import json
import math
import os
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from ponder.core.errors import StoreError
from ponder.core.store import RunInfo, lease_name
from ponder.stores import refusals
from ponder.stores.session import Session, Writer
from ponder.stores.tables import (
    Connection,
    append_records,
    escape,
    extend_records,
    read_info,
    unescape,
)

POLL_SECONDS = 0.5
MAX_DIRECT_CHARS = 100_000  # a longer append would hold up the event loop
MAX_EXTENSION = 32  # records in one statement

_NONCE = os.urandom(8).hex()
_live_tokens: set[str] = set()  # of every store in this process


class Keeper:
    """A writer thread's chores: renewing leases, passing on cancels, and clearing the log."""

    def __init__(self, session: Session, term: float) -> None:
        self.term = term
        self.interval = min(POLL_SECONDS, term / 6)
        self.pid = os.getpid()
        self.is_local = session.database.is_local
        self.leases: dict[str, SQLLease] = {}
        self.writer = Writer(session, chore=self)

    async def take(self, name: str, on_cancel: Callable[[], None]) -> SQLLease:
        lease = SQLLease(self, name, on_cancel)
        try:
            if not self.try_now(lease.take):
                await self.writer.submit(lease.take)
        except BaseException:  # cancelled, or the answer was lost: it may be ours all the same
            lease.end()
            with suppress(RuntimeError):  # the loop has closed
                self.writer.submit(lease.give_up).cancel()
            raise
        if lease.renewed is None:
            lease.end()
            raise refusals.busy(name)
        return lease

    def try_now(self, work: Callable[[Connection], None]) -> bool:
        """Write at once if this is the only run. Several runs gain more by sharing commits."""
        return len(self.leases) <= 1 and self.writer.try_now(work)

    async def request_cancel(self, name: str) -> None:
        request = "UPDATE ponder_leases SET cancelled = 1 WHERE name = ?"
        own = [lease for lease in self._held() if lease.name == name]
        await self.writer.submit(lambda db: db.execute(request, [escape(name)]))
        for lease in own:
            lease.cancel()

    def needed(self) -> bool:
        return bool(self.leases) or self.writer.session.has_deleted

    def run(self, session: Session) -> None:
        with suppress(StoreError):  # the next round tries again, and `check` minds the term
            if self.leases:
                session.run(self._tend)
            if session.has_deleted:
                session.has_deleted = not session.run(lambda db: db.clear_log())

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
    """A lease that lasts for one term after each renewal. One that has ended stays ended."""

    def __init__(self, keeper: Keeper, name: str, on_cancel: Callable[[], None]) -> None:
        self.name = name
        self.token = os.urandom(12).hex()
        self.renewed: tuple[float, float] | None = None
        self._keeper = keeper
        self._row = (escape(name), self.token)
        self._on_cancel: Callable[[], None] | None = on_cancel
        self._released = False
        self._listed: tuple[object, ...] = ()  # the run as this lease last stored it
        keeper.leases[self.token] = self
        _live_tokens.add(self.token)

    async def append(self, run: RunInfo, seq: int, records: Sequence[str], *, sync: bool) -> None:
        self.check()
        keeper = self._keeper
        listed = (run.run_id, run.user, run.thread, run.agent, run.task, run.status)
        usual = listed == self._listed and 0 < len(records) <= MAX_EXTENSION
        work = partial(self._append, run, seq, (*records,), usual and keeper.is_local)
        self._listed = ()
        if sync or sum(map(len, records)) > MAX_DIRECT_CHARS or not keeper.try_now(work):
            await keeper.writer.submit(work, sync=sync)
        self._listed = listed

    def check(self) -> None:
        if not self.is_held():
            raise refusals.lost(self.name)

    async def release(self) -> None:
        if self._released or self._keeper.pid != os.getpid():
            return
        self._released = True
        self.end()
        with suppress(StoreError):
            if not self._keeper.try_now(self.give_up):
                await self._keeper.writer.submit(self.give_up)

    def is_held(self) -> bool:
        if self.renewed is None or self._keeper.pid != os.getpid():
            return False
        if self.age() >= self._keeper.term:
            self.end()
        return self.token in _live_tokens

    def age(self) -> float:
        """Seconds since the last renewal, by two clocks: one can be set back, and one sleeps."""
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

    # The rest runs inside a transaction.

    def take(self, db: Connection) -> None:
        self.renewed, now, name = None, _now(), self._row[0]
        # Look first and lock later, so that a busy lease is refused without waiting on its holder.
        holder = "SELECT token, process, expires < {now} FROM ponder_leases WHERE name = ?"
        for token, process, expired in db.query(holder, [name]):
            if token == self.token or _is_abandoned(token, process):
                db.execute(_DELETE, [name, token])
            elif expired:
                db.execute(_DELETE + " AND expires < {now}", [name, token])
            else:
                return
        db.execute(
            """INSERT INTO ponder_leases (name, token, process, expires)
            VALUES (?, ?, ?, {now} + ?) ON CONFLICT (name) DO NOTHING""",
            [*self._row, this_process(), self._keeper.term],
        )
        if db.query(_FIND, self._row):
            self.renewed = now

    def renew(self, db: Connection) -> None:
        renewal = "UPDATE ponder_leases SET expires = {now} + ? WHERE name = ? AND token = ?"
        db.execute(renewal, [self._keeper.term, *self._row])

    def give_up(self, db: Connection) -> None:
        db.execute(_DELETE, self._row)

    def _append(
        self, run: RunInfo, seq: int, records: Sequence[str], usual: bool, db: Connection
    ) -> None:
        if self.age() >= self._keeper.term:
            raise refusals.lost(self.name)
        if usual and extend_records(db, self._row, run, seq, records):
            return
        db.execute(_FIND + " {for_update}", self._row, or_raise=partial(refusals.lost, self.name))
        append_records(db, run, seq, records)


_FIND = "SELECT 1 FROM ponder_leases WHERE name = ? AND token = ?"
_DELETE = "DELETE FROM ponder_leases WHERE name = ? AND token = ?"


def revoke(db: Connection, user: str) -> list[str]:
    """Delete the leases on a user's threads and runs, and return their tokens.

    Lapsed leases go too, since one on a run that stored nothing has no known user.
    """
    threads, runs, tokens = lease_name("", "", user), lease_name("", None), []
    rows = db.query("SELECT name, token, process, expires < {now} FROM ponder_leases")
    for stored, token, process, expired in rows:
        name = unescape(stored)
        run = read_info(db, name.removeprefix(runs)) if name.startswith(runs) else None
        if name.startswith(threads) or (run and run.user == user) or _is_abandoned(token, process):
            db.execute(_DELETE, [stored, token])
            tokens.append(token)
        elif expired:
            db.execute(_DELETE + " AND expires < {now}", [stored, token])
    return tokens


def _is_abandoned(token: str, process: str) -> bool:
    """Whether the holder has died, or is this process, which failed to record a release."""
    return token not in _live_tokens if process == this_process() else has_died(process)


def _now() -> tuple[float, float]:
    return time.monotonic(), time.time()


class Process(NamedTuple):
    """A name for a process, by which another on the same machine can tell that it has died."""

    place: str
    """Equal for two processes only if a pid means the same to both. Empty if that is unknown."""
    pid: int
    started: str
    """Tells the process from a later one with its pid. Empty if that is unknown."""
    nonce: str
    """Makes the whole name unique even where the rest is unknown."""


def this_process() -> str:
    return _identify(os.getpid())


def has_died(process: str) -> bool:
    """In doubt the answer is no, which only makes a taker wait for the lease to expire."""
    other, own = Process(*json.loads(process)), Process(*json.loads(this_process()))
    if not own.place or other.place != own.place:
        return False
    try:
        os.kill(other.pid, 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    try:
        state, started = _state_and_start(other.pid)
    except OSError:  # there is no /proc, or it hides other users' processes
        return False
    return state in "ZX" or started != other.started


@cache
def _identify(pid: int) -> str:
    try:
        place, started = _linux_place(), _state_and_start(pid)[1]
    except OSError:
        place, started = socket.gethostname() if sys.platform == "darwin" else "", ""
    return json.dumps(Process(place, pid, started, _NONCE))


def _linux_place() -> str:
    """Containers can share a host name, and do share a boot, but each has its own pids."""
    if Path("/proc/self").readlink().name != str(os.getpid()):
        return ""  # this /proc belongs to another namespace
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    links = [Path("/proc/self/ns/pid"), *Path("/proc/self/ns").glob("time")]
    return " ".join([socket.gethostname(), boot, *(str(link.readlink()) for link in links)])


def _state_and_start(pid: int) -> tuple[str, str]:
    after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    return after_name[0], after_name[19]
