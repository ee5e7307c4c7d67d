"""A database reached through SQLAlchemy."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, SingletonThreadPool, StaticPool, inspect
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from ponder.core.errors import ToolError, UsageError
from ponder.toolkits.query import QueryResult
from ponder.toolkits.sql import reflect
from ponder.toolkits.sql.connect import without_password
from ponder.toolkits.sql.source import Column, Statement, TableName
from ponder.toolkits.sql.transactions import ENFORCING, Transaction
from ponder.tools.tool import call_off_loop

T = TypeVar("T")

MAX_CONNECTIONS = 8

# A StaticPool hands the same connection to every thread, and to every toolkit.
_ONE_AT_A_TIME = threading.Semaphore()


class Database:
    def __init__(self, engine: Engine, dialect: str, timeout: float | None) -> None:
        if engine.dialect.is_async:
            raise UsageError(
                f"{engine.url.drivername} is an async driver. "
                "Use a blocking one, or pass an async function that runs a query."
            )
        if isinstance(engine.pool, SingletonThreadPool):
            raise UsageError(
                "Tools run in threads, and this engine gives each thread its own empty database. "
                'Create it with poolclass=StaticPool, connect_args={"check_same_thread": False}.'
            )
        self.dialect = dialect
        self.enforced = engine.dialect.name in ENFORCING
        self._engine = engine
        self._timeout = timeout
        self._transaction = ENFORCING.get(engine.dialect.name, Transaction)
        shared = isinstance(engine.pool, StaticPool)
        self._turn = _ONE_AT_A_TIME if shared else threading.Semaphore(MAX_CONNECTIONS)

    async def run(self, statement: Statement, max_rows: int) -> QueryResult:
        abandoned = threading.Event()
        try:
            return await self._connected(partial(self._run, statement, max_rows, abandoned))
        finally:
            abandoned.set()  # if the caller was cancelled, this stops the statement

    async def default_schema(self) -> str | None:
        known = getattr(self._engine.dialect, "default_schema_name", None)
        return known or await self._connected(lambda c: inspect(c).default_schema_name)

    async def tables(self) -> list[TableName]:
        return await self._connected(reflect.tables)

    async def columns(self, table: TableName) -> list[Column]:
        return await self._connected(partial(reflect.columns, table))

    async def _connected(self, work: Callable[[Connection], T]) -> T:
        def in_thread() -> T:
            with self._turn, self._connect() as connection:
                try:
                    return work(connection)
                except SQLAlchemyError as error:
                    raise ToolError(_message(error)) from error

        result: T = await call_off_loop(in_thread)
        return result

    def _connect(self) -> Connection:
        try:
            return self._engine.connect()
        except SQLAlchemyError as error:
            reason = without_password(_message(error), self._engine.url)
        raise ToolError(f"Can't connect to the database: {reason}")  # unchained, for the password

    def _run(
        self, statement: Statement, max_rows: int, abandoned: threading.Event, conn: Connection
    ) -> QueryResult:
        transaction = self._transaction(conn, statement.writes, self._timeout)
        deadline = time.monotonic() + (self._timeout or math.inf)

        def overdue() -> bool:
            return abandoned.is_set() or time.monotonic() > deadline + transaction.grace

        if abandoned.is_set():
            raise ToolError("The statement was cancelled before it ran.")
        try:
            with transaction.open(), _interrupting(transaction, when=overdue):
                columns, rows = _fetch(transaction, statement.sql, max_rows + 1)
        except DBAPIError as error:
            if error.connection_invalidated and statement.writes:
                raise ToolError(
                    "The connection was lost, so the change may or may not have been made. "
                    "Check with a query before you try again."
                ) from error
            if time.monotonic() >= deadline:
                raise ToolError(
                    f"The query timed out after {self._timeout:g} s and was stopped. "
                    "Filter it, or check that each join has a condition."
                ) from error
            raise
        return QueryResult(statement.sql, columns, rows[:max_rows], len(rows) > max_rows)


def _fetch(transaction: Transaction, sql: str, count: int) -> tuple[list[str], list[list[Any]]]:
    with transaction.send(sql) if transaction.writes else transaction.read(sql, count) as result:
        if not result.returns_rows:
            return ["rows_changed"], [[max(result.rowcount, 0)]]
        return list(result.keys()), [list(row) for row in result.fetchmany(count)]


@contextmanager
def _interrupting(transaction: Transaction, when: Callable[[], bool]) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.05):  # again and again: an interrupt between statements is lost
            if when():
                with suppress(Exception):  # the server's own timeout still holds
                    transaction.interrupt()

    watcher = threading.Thread(target=watch, name="ponder-sql-watch", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _message(error: SQLAlchemyError) -> str:
    """The database's own words, without the statement and the links that wrappers add."""
    cause = getattr(error, "orig", None) or error
    lines = str(cause.args[-1] if cause.args else cause).strip().splitlines() or [repr(cause)]
    advice = [line for line in lines[1:] if line.startswith(("HINT:", "DETAIL:"))]
    return " ".join(" ".join([lines[0], *advice]).split())[:1000]
