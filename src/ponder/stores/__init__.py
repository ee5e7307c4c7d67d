"""Where journals are kept: in memory, in a SQLite file or in PostgreSQL."""

from typing import TYPE_CHECKING

from ponder.core.extras import lazy_exports
from ponder.core.store import ConversationStore, Lease, RunInfo, Store
from ponder.stores.memory import MemoryStore
from ponder.stores.urls import open_store

if TYPE_CHECKING:
    from ponder.stores.postgres import PostgresStore
    from ponder.stores.sqlite import SQLiteStore
    from ponder.stores.upkeep import delete, export, import_run, prune
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {"PostgresStore": "postgres", "SQLiteStore": "sqlite"}
        | dict.fromkeys(["delete", "export", "import_run", "prune"], "upkeep"),
    )

__all__ = [
    "ConversationStore",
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
