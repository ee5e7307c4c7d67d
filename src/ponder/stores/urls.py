"""Opening a store by its URL or path."""

from __future__ import annotations

import os
from weakref import WeakValueDictionary

from ponder.core.errors import UsageError
from ponder.core.store import Store
from ponder.stores.memory import MemoryStore

_shared: WeakValueDictionary[object, Store] = WeakValueDictionary()


def open_store(url_or_path: str | os.PathLike[str]) -> Store:
    """Return the store for "sqlite:///runs.db", "postgresql://…", a file's path or "memory".

    Nothing is opened until the store is used. A database has one store in a process, so that
    agents share its connections and its commits. Each "memory" is a new one.
    """
    if not isinstance(url_or_path, str):
        return _sqlite(url_or_path)
    if url_or_path in ("memory", ":memory:", "sqlite:///:memory:"):
        return MemoryStore()
    scheme, is_url, rest = url_or_path.partition("://")
    if not is_url and not scheme.startswith(("sqlite:", "postgres:", "postgresql:")):
        return _sqlite(url_or_path)
    if scheme == "sqlite" and rest.startswith("/") and "?" not in rest:
        return _sqlite(rest[1:])
    if scheme in ("postgresql", "postgres", "postgresql+psycopg"):
        from ponder.stores.postgres import PostgresStore

        url = f"postgresql://{rest}"
        return _shared.setdefault(url, PostgresStore(url))
    raise UsageError(
        f"Can't open this {scheme.partition(':')[0]!r} URL as a store. Use sqlite:///relative.db, "
        "sqlite:////absolute.db (with no options), postgresql://host/name, a path, or 'memory'."
    )


def _sqlite(path: str | os.PathLike[str]) -> Store:
    from ponder.stores.sqlite import SQLiteStore

    store = SQLiteStore(path)
    return _shared.setdefault(store.path, store)
