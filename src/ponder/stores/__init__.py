"""Where journals are kept: in memory, in a SQLite file or in PostgreSQL."""

from ponder.core.store import Lease, RunInfo, Store
from ponder.stores.memory import MemoryStore
from ponder.stores.postgres import PostgresStore
from ponder.stores.sqlite import SQLiteStore
from ponder.stores.upkeep import delete, export, import_run, prune
from ponder.stores.urls import open_store

__all__ = [
    "Lease",
    "MemoryStore",
    "PostgresStore",
    "RunInfo",
    "SQLiteStore",
    "Store",
    "delete",
    "export",
    "import_run",
    "open_store",
    "prune",
]
