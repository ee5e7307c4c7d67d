"""How each database is made to keep a statement read-only and within its time.

Settings last for one statement and are then put back, since the connection may be a user's.
"""

from __future__ import annotations

import math
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar

from sqlalchemy import Connection, CursorResult, text

from ponder.toolkits.sql.guard import split_explain


@dataclass
class Transaction:
    """The fallback, for a database that has no class below: it can only roll a read back."""

    connection: Connection
    writes: bool
    timeout: float | None
    grace: ClassVar[float] = 1
    """Seconds that the server has to apply its own timeout, before it is interrupted."""

    @contextmanager
    def open(self) -> Iterator[None]:
        yield
        if self.writes:
            self.connection.commit()

    def read(self, sql: str, count: int) -> CursorResult[Any]:
        """A result from which `count` rows can be fetched without loading the rest."""
        return self.send(sql)

    def interrupt(self) -> None:
        """Stop the running statement. Called from another thread."""

    def send(self, sql: str, *, stream: bool = False) -> CursorResult[Any]:
        options = {"no_parameters": True, "stream_results": stream}  # so `%` and `:x` are text
        return self.connection.exec_driver_sql(sql, execution_options=options)

    @property
    def driver(self) -> Any:
        return self.connection.connection.dbapi_connection

    @contextmanager
    def _explicit(self, begin: str | None) -> Iterator[None]:
        """Send the transaction's statements explicitly, since an autocommit driver would not."""
        if begin:
            self.send(begin)
        try:
            yield
            if self.writes:
                self.send("COMMIT")
        finally:
            self._restore("ROLLBACK")

    def _restore(self, sql: str) -> None:
        if not self.connection.invalidated:
            try:
                self.send(sql)
            except Exception:
                self.connection.invalidate()  # in an unknown state, it must not be used again


class SQLite(Transaction):
    grace = 0

    @contextmanager
    def open(self) -> Iterator[None]:
        with ExitStack() as undo:
            if self.driver.text_factory is str:  # SQLite stores any bytes as text
                undo.callback(setattr, self.driver, "text_factory", str)
                self.driver.text_factory = partial(str, encoding="utf-8", errors="replace")
            if self.writes:
                with super().open():
                    yield
                return
            was = self.send("PRAGMA query_only").scalar_one()
            undo.callback(self._restore, f"PRAGMA query_only = {was}")
            self.send("PRAGMA query_only = 1")
            # ATTACH and VACUUM INTO would create files, even on a read-only connection.
            limit = sqlite3.SQLITE_LIMIT_ATTACHED
            undo.callback(self.driver.setlimit, limit, self.driver.setlimit(limit, 0))
            if not self.driver.in_transaction:  # inside one, the journal mode can't be changed
                self.send("BEGIN")
                undo.callback(self._roll_back)
            yield

    def interrupt(self) -> None:
        self.driver.interrupt()

    def _roll_back(self) -> None:
        if not self.connection.invalidated and self.driver.in_transaction:
            self._restore("ROLLBACK")


class PostgreSQL(Transaction):
    @contextmanager
    def open(self) -> Iterator[None]:
        with self._explicit("BEGIN" if self.driver.autocommit else None), self._lenient():
            if not self.writes:
                self.send("SET TRANSACTION READ ONLY")
            if self.timeout:
                self.send(f"SET LOCAL statement_timeout = {math.ceil(self.timeout * 1000)}")
            yield

    def read(self, sql: str, count: int) -> CursorResult[Any]:
        # A read-only transaction allows `COMMIT; DELETE ...` and `COPY ... TO`. A cursor opened
        # like this takes one statement that returns rows, whichever driver carries it.
        self.connection.execute(text("SELECT set_config('ponder.query', :q, true)"), {"q": sql})
        self.send(
            "DO $$ DECLARE rows refcursor := 'ponder'; "
            "BEGIN OPEN rows NO SCROLL FOR EXECUTE current_setting('ponder.query'); END $$"
        )
        return self.send(f"FETCH {count} FROM ponder")

    def interrupt(self) -> None:
        self.driver.cancel()

    @contextmanager
    def _lenient(self) -> Iterator[None]:
        """Have psycopg give as text each date or interval that Python's types can't hold."""
        with ExitStack() as undo:
            if adapters := getattr(self.driver, "adapters", None):
                for name in ("date", "time", "timetz", "timestamp", "timestamptz", "interval"):
                    usual = adapters.get_loader(adapters.types[name].oid, 0)
                    undo.callback(adapters.register_loader, name, usual)
                    adapters.register_loader(name, _or_text(usual))
            yield


@cache
def _or_text(usual: type[Any]) -> type[Any]:
    from psycopg import DataError
    from psycopg.adapt import Loader

    class OrText(Loader):
        def __init__(self, oid: int, context: Any = None) -> None:
            super().__init__(oid, context)
            self.usual = usual(oid, context)

        def load(self, data: Any) -> Any:
            text = bytes(data).decode()
            with suppress(DataError, NotImplementedError):  # infinity, 24:00, or a year BC
                if "year" not in text and "mon" not in text:  # these have no fixed number of days
                    return self.usual.load(data)
            return text

    return OrText


class MySQL(Transaction):
    @contextmanager
    def open(self) -> Iterator[None]:
        self._id = self.send("SELECT CONNECTION_ID()").scalar_one()
        mariadb = getattr(self.connection.dialect, "is_mariadb", False)
        with ExitStack() as self._undo:
            if self.timeout and mariadb:
                self._set("max_statement_time", self.timeout)
            elif self.timeout:
                self._set("max_execution_time", math.ceil(self.timeout * 1000))
            if not self.writes:  # for the session, because DDL ends a transaction before it runs
                self._set("tx_read_only" if mariadb else "transaction_read_only", 1)
            with self._explicit("START TRANSACTION"):
                yield

    def read(self, sql: str, count: int) -> CursorResult[Any]:
        # A read-only session allows INTO OUTFILE, and statements that make it writable again.
        # The server accepts none of them as a subquery, so it is asked to parse this as one.
        subquery = f"SELECT EXISTS (\n{split_explain(sql)[1]}\n)"
        self.connection.execute(text("PREPARE ponder FROM :q"), {"q": subquery})
        self.send("DEALLOCATE PREPARE ponder")
        self._set("sql_select_limit", count)
        return self.send(sql, stream=True)

    def interrupt(self) -> None:
        pool = self.connection.engine.pool.recreate()  # the engine's own may have none to spare
        with ExitStack() as stack:
            stack.callback(pool.dispose)
            other = stack.enter_context(closing(pool.connect()))
            other.cursor().execute(f"KILL QUERY {self._id}")

    def _set(self, variable: str, value: float) -> None:
        was = self.send(f"SELECT @@SESSION.{variable}").scalar_one()
        self._undo.callback(self._restore, f"SET SESSION {variable} = {was}")
        self.send(f"SET SESSION {variable} = {value}")


ENFORCING: dict[str, type[Transaction]] = {
    "sqlite": SQLite,
    "postgresql": PostgreSQL,
    "mysql": MySQL,
    "mariadb": MySQL,
}
