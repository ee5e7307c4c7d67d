"""Journals in PostgreSQL."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from ponder.core.errors import StoreError, UsageError
from ponder.core.extras import needs
from ponder.stores.sql import LEASE_SECONDS, RETRY_SECONDS, SQLStore

if TYPE_CHECKING:
    import psycopg

# The URL can override these. They bound the wait for a server that has dropped off the network.
_DEFAULTS: dict[str, Any] = {
    "fallback_application_name": "ponder",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
_URL = re.compile(r"postgres(ql)?://([^@/]*@)?[^@?]*(\?.*)?")
_SCHEMA_LOCK = int.from_bytes(b"ponder")
_TABLES = ["ponder_leases", "ponder_items", "ponder_runs", "ponder_records"]  # smallest first

REWRITE_BYTES = 200_000_000

_log = logging.getLogger("ponder")


class PostgresStore(SQLStore):
    """A store in the PostgreSQL database at `url`, which many machines can share.

    A writer that goes silent loses its lease after `lease_seconds`, by the server's clock.
    Calls are retried for up to `retry_seconds` while the server is down. Erasing a user locks
    and rewrites each table of up to `rewrite_bytes`, and logs a warning about any larger one.
    """

    def __init__(
        self,
        url: str,
        *,
        lease_seconds: float = LEASE_SECONDS,
        retry_seconds: float = RETRY_SECONDS,
        rewrite_bytes: float = REWRITE_BYTES,
    ) -> None:
        if not rewrite_bytes >= 0:
            raise UsageError(f"rewrite_bytes must be 0 or more, not {rewrite_bytes}.")
        stall_seconds, silence_seconds = min(lease_seconds / 3, 5), max(retry_seconds, 3)
        server = PostgresServer(url, stall_seconds, silence_seconds, rewrite_bytes)
        super().__init__(server, lease_seconds, retry_seconds)


class PostgresServer:
    """Makes connections that time out both ways: on a stalled client and on a silent server."""

    is_local = False

    def __init__(
        self, url: str, stall_seconds: float, silence_seconds: float, rewrite_bytes: float
    ) -> None:
        settings: dict[str, Any] = {**_DEFAULTS, **_parse(url), "client_encoding": "utf8"}
        self._settings = settings
        self._stall_seconds = stall_seconds
        self._silence_seconds = silence_seconds
        self._rewrite_bytes = rewrite_bytes
        self._reached = False
        address = ":".join(str(settings[key]) for key in ("host", "port") if key in settings)
        self.name = f"postgresql://{address}/{settings.get('dbname', '')}"

    def connect(self) -> PostgresConnection:
        import psycopg

        seconds = self._silence_seconds

        class Impatient(psycopg.Connection[Any]):
            def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
                return super().wait(_unless_silent(gen, seconds), *args, **kwargs)

        raw = Impatient.connect(autocommit=True, **self._settings)
        self._reached = True
        return PostgresConnection(
            psycopg.ClientCursor(raw), self._stall_seconds, seconds, self._rewrite_bytes
        )

    def may_pass(self, error: Exception) -> bool:
        import psycopg

        if not self._reached:
            return False  # a server that never answered is more likely mistyped than restarting
        if not isinstance(error, psycopg.Error) or error.sqlstate is None:
            return isinstance(error, psycopg.OperationalError | TimeoutError)
        # A lost connection, a deadlock, a lock timeout, a shutdown, a stall, a demoted primary.
        return error.sqlstate.startswith(("08", "40", "55P03", "57P", "25P03", "25006"))


class PostgresConnection:
    """Sends the statements that need no answer together, as one message.

    That saves round trips. Unlike a pipeline, it also leaves no moment at which a frozen
    client holds locks while the server's idle timeout is not running.
    """

    def __init__(
        self,
        cursor: psycopg.ClientCursor[Any],
        stall_seconds: float,
        silence_seconds: float,
        rewrite_bytes: float,
    ) -> None:
        self._cursor = cursor
        self._waiting: list[tuple[str, Callable[[], StoreError] | None]] = []
        self._stall_ms = max(round(stall_seconds * 1000), 100)
        self._rewrite_ms = round(min(silence_seconds * 0.8, 86_400) * 1000)
        self._rewrite_bytes = rewrite_bytes

    @contextmanager
    def transaction(self, *, sync: bool, direct: bool = False) -> Iterator[None]:
        # Every commit is flushed, `sync` or not. The server can crash while its clients live
        # on, and must not then forget a lease or a record that they go on to build upon.
        self.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
        self.execute("SET LOCAL idle_in_transaction_session_timeout = ?", [self._stall_ms])
        self.execute(
            """SELECT set_config('synchronous_commit', 'on', true)
            WHERE current_setting('synchronous_commit') = 'off'"""
        )
        try:
            yield
            self._send()
            self._cursor.execute("COMMIT")
        except StoreError:  # after any other error the connection is closed
            self._waiting.clear()
            self._cursor.connection.rollback()
            raise

    def query(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        self.execute(sql, values)
        self._send()
        return self._cursor.fetchall()

    def execute(
        self,
        sql: str,
        values: Sequence[object] = (),
        *,
        or_raise: Callable[[], StoreError] | None = None,
    ) -> None:
        self._waiting.append((self._cursor.mogrify(_spell(sql), values), or_raise))

    def changes(self, sql: str, values: Sequence[object]) -> int:
        self.execute(sql, values)
        self._send()
        return self._cursor.rowcount

    def has_table(self, name: str) -> bool:
        return self.query("SELECT to_regclass(?)", [name]) != [(None,)]

    def lock_schema(self) -> None:
        self.execute("SELECT pg_advisory_xact_lock(?)", [_SCHEMA_LOCK])

    def never_sample(self, table: str, columns: Sequence[str]) -> None:
        changes = ", ".join(f"ALTER {column} SET STATISTICS 0" for column in columns)
        self.execute(f"ALTER TABLE {table} {changes}")

    def clear_log(self) -> bool:
        return True  # the log belongs to the whole server

    def scrub_steps(self) -> Sequence[Callable[[], bool]]:
        """Only a rewrite will do: VACUUM frees a dead row's room, but leaves its bytes there."""
        [(now,)] = self.query("SELECT mod(txid_current(), 4294967296)::text")
        facts = """SELECT pg_total_relation_size(oid), pg_has_role(relowner, 'USAGE')
            FROM pg_class WHERE oid = ?::regclass"""
        steps = []
        for table in _TABLES:
            [(size, is_ours)] = self.query(facts, [table])
            if is_ours and size <= self._rewrite_bytes:
                steps.append(partial(self._rewrite, table, now))
            else:
                _log.warning(
                    "An erased user's text may stay in the files of the table %s, which %s. "
                    "To clear it, run VACUUM FULL %s at a quiet time.",
                    table,
                    "is larger than rewrite_bytes" if is_ours else "belongs to another role",
                    table,
                )
        return steps

    def _rewrite(self, table: str, since: str) -> bool:
        """Rewrite a table. Returns whether all rows deleted before transaction `since` are gone."""
        import psycopg

        # Rows that an older snapshot can see are copied, and `relfrozenxid` tells how old that is.
        done = "SELECT age(relfrozenxid) <= age(?::xid) FROM pg_class WHERE oid = ?::regclass"
        try:
            with self.transaction(sync=True):
                self.execute("SET LOCAL lock_timeout = '200ms'")  # all others queue behind us
                self.execute("SET LOCAL statement_timeout = ?", [self._rewrite_ms])
                # Unlike VACUUM FULL this runs in a transaction, so no setting leaks into a pool.
                self.execute(f"CLUSTER {table} USING {table}_pkey")
                return self.query(done, [since, table]) == [(True,)]
        except psycopg.errors.LockNotAvailable:
            self._cursor.connection.rollback()
            return False

    def is_stale(self) -> bool:
        return self._cursor.connection.closed

    def close(self) -> None:
        self._cursor.connection.close()

    def _send(self) -> None:
        """Run what is waiting, and leave the cursor on the last statement's result."""
        waiting, self._waiting = self._waiting, []
        statements = ["SET LOCAL lock_timeout = '2s'", *(sql for sql, _ in waiting)]
        if waiting:
            self._cursor.execute(";".join(statements))
        for _, or_raise in waiting:
            self._cursor.nextset()
            if or_raise and self._cursor.rowcount < 1:
                raise or_raise()


def _unless_silent(exchange: Generator[Any, Any, Any], seconds: float) -> Generator[Any, Any, Any]:
    """psycopg's exchange with the server, given up when nothing arrives for `seconds`.

    Keepalives can't do this: the machine of a hung server still answers them.
    """
    heard, ready = time.monotonic(), None
    try:
        while True:
            if ready := (yield exchange.send(ready)):
                heard = time.monotonic()
            elif time.monotonic() - heard > seconds:
                raise TimeoutError(f"the server did not answer for {seconds:g} seconds")
    except StopIteration as done:
        return done.value


def _parse(url: str) -> dict[str, Any]:
    with needs("postgres"):
        import psycopg.conninfo

    # libpq's own complaints quote the URL, and a stray @ or / puts the password in another part.
    if _URL.fullmatch(url):
        with suppress(psycopg.Error, UnicodeError):
            return psycopg.conninfo.conninfo_to_dict(url)
    raise UsageError(
        "The PostgreSQL URL can't be read. Write it as postgresql://user:password@host:port/name, "
        "with only libpq's options, and with any @, / or % in the password percent-encoded."
    )


@lru_cache(maxsize=128)
def _spell(sql: str) -> str:
    return sql.replace("?", "%s").format(
        now="extract(epoch FROM clock_timestamp())",
        serial="BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        for_update="FOR UPDATE",
    )
