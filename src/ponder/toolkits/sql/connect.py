"""From a URL or a path to a SQLAlchemy engine. No message here repeats a password."""

from __future__ import annotations

import os
import re
from pathlib import Path

from sqlalchemy import URL, Engine, NullPool, StaticPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError, NoSuchModuleError

from ponder.core.errors import MissingExtra, UsageError
from ponder.core.extras import needs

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
