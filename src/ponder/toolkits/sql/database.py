"""Connect to a database through SQLAlchemy, and run statements.

No error message from here repeats a password.
"""

from __future__ import annotations

import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    NullPool,
    SingletonThreadPool,
    StaticPool,
    create_engine,
    inspect,
    make_url,
)
from sqlalchemy.exc import ArgumentError, DBAPIError, NoSuchModuleError, SQLAlchemyError

from ponder.core.errors import MissingExtra, ToolError, UnknownOutcome, UsageError
from ponder.core.extras import needs
from ponder.toolkits.query.result import QueryResult
from ponder.toolkits.query.schema import Column, TableName
from ponder.toolkits.sql.reflection import read_columns, read_comment, read_tables, read_words
from ponder.toolkits.sql.source import CONNECTION_LOST, Statement
from ponder.toolkits.sql.transactions import ENFORCING, Transaction
from ponder.tools.tool import call_off_loop

T = TypeVar("T")

MAX_CONNECTIONS = 8

# A StaticPool hands the same connection to every thread, and to every toolkit.
_ONE_AT_A_TIME = threading.Semaphore()

CONNECT_SECONDS = 10

_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mariadb+pymysql",
}
_EXTRAS = {"psycopg": "postgres", "pymysql": "mysql"}
_NOT_A_URL = (
    "The database URL can't be read. Write it as dialect://user:password@host:port/name, "
    "with any @ or / in the password percent-encoded."
)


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
        return await self._connected(read_tables)

    async def columns(self, table: TableName) -> list[Column]:
        return await self._connected(partial(read_columns, table))

    async def comment(self, table: TableName) -> str:
        return await self._connected(partial(read_comment, table))

    async def words(self) -> dict[TableName, list[str]]:
        return await self._connected(read_words)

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
                raise UnknownOutcome(CONNECTION_LOST) from error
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


def engine_for(database: str | os.PathLike[str] | URL, read_only: bool) -> Engine:
    """An engine that holds no connection between statements, so there is nothing to close."""
    url = _url_of(database)
    if url.get_backend_name() == "sqlite":
        return _sqlite(url, read_only)
    url = url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))
    try:
        if extra := _EXTRAS.get(url.get_driver_name()):
            patience = {"connect_timeout": str(CONNECT_SECONDS)}
            with needs(extra):
                return create_engine(url.set(query={**patience, **url.query}), poolclass=NullPool)
        return create_engine(url, poolclass=NullPool)
    except NoSuchModuleError:
        raise UsageError(f"SQLAlchemy has no dialect called {url.drivername!r}.") from None
    except ModuleNotFoundError as error:
        raise MissingExtra(f"{url.drivername} needs the package {error.name!r}.") from None


def without_password(message: str, url: URL) -> str:
    for password in (url.password, *url.normalized_query.get("password", ())):
        message = message.replace(str(password), "***") if password else message
    return message


def _url_of(database: str | os.PathLike[str] | URL) -> URL:
    if isinstance(database, URL):
        return database
    text = os.fspath(database)
    if "://" not in text:
        if re.search(r"(?i)(password|pwd)\s*=|:.*@", text) and not Path(text).is_file():
            raise UsageError(_NOT_A_URL)
        return URL.create("sqlite", database=text)
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise UsageError(_NOT_A_URL) from None
    if url.host and "@" in f"{url.host}{url.database}":  # the rest of a password
        raise UsageError(_NOT_A_URL)
    return url


def _sqlite(url: URL, read_only: bool) -> Engine:
    if url.database in (None, "", ":memory:"):
        return create_engine(url, poolclass=StaticPool, connect_args={"check_same_thread": False})
    if "uri" not in url.query:
        url = url.set(database=_sqlite_file(str(url.database)).as_uri())
    mode = "ro" if read_only else url.query.get("mode", "rw")  # neither creates a file
    return create_engine(url.update_query_dict({"uri": "true", "mode": mode}), poolclass=NullPool)


def _sqlite_file(name: str) -> Path:
    path = Path(name).expanduser().resolve()
    if not path.is_file():
        raise UsageError(f"There is no SQLite file at {path}.")
    return path
