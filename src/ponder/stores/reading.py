"""Look at a store without any way of changing it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, cast

from ponder.core.errors import UsageError
from ponder.core.store import Store
from ponder.stores.migrations import MIGRATIONS, _version
from ponder.stores.sql import SQLStore
from ponder.stores.tables import Connection, Database
from ponder.stores.urls import open_store

_WRITES = ("lease", "request_cancel", "delete", "put", "remove", "erase")


def read_only(store: Store | str | os.PathLike[str]) -> Store:
    """A view of a store, or of the one at a URL or path, that raises `UsageError` for any write.

    Opening a database in the usual way makes its file and upgrades its tables, after which the
    release that runs in production would refuse it. This view refuses to do either.
    """
    opened = open_store(store) if isinstance(store, str | os.PathLike) else store
    return opened if isinstance(opened, _ReadOnly) else cast(Store, _ReadOnly(opened))


class _ReadOnly:
    def __init__(self, store: Store) -> None:
        self._name = repr(store)
        if isinstance(store, SQLStore):
            store = SQLStore(_AsItIs(store._database), store._lease_seconds, store._retry_seconds)
        self._store = store

    def __repr__(self) -> str:
        return self._name

    def __getattr__(self, name: str) -> Any:
        return self._refuse if name in _WRITES else getattr(self._store, name)

    async def _refuse(self, *_: object) -> None:
        raise UsageError(f"{self._name} was opened only for reading.")


class _AsItIs:
    """Connects only to a database whose tables need no change."""

    def __init__(self, database: Database) -> None:
        self.name, self.is_local, self._database = database.name, database.is_local, database

    def connect(self) -> Connection:
        missing = UsageError(f"There is no store at {self.name}.")
        if self.is_local and not Path(self.name).is_file():
            raise missing
        db = self._database.connect()
        try:
            if not db.has_table("ponder_migrations"):
                raise missing
            if _version(db, self.name) < len(MIGRATIONS):
                raise UsageError(
                    f"The store at {self.name} is from an earlier release, and to read it would "
                    "be to upgrade it. Make a copy, and upgrade that: ponder runs --store COPY"
                )
        except BaseException:
            db.close()
            raise
        return db

    def may_pass(self, error: Exception) -> bool:
        return self._database.may_pass(error)
