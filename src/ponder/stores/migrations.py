"""The tables of a SQL store, as the steps that make them."""

from __future__ import annotations

from ponder.core.errors import NewerFormat
from ponder.stores.tables import Connection


def first_tables(db: Connection) -> None:
    db.execute(
        """CREATE TABLE ponder_runs (
            number {serial},
            run_id TEXT NOT NULL UNIQUE,
            thread TEXT,
            agent TEXT NOT NULL,
            task TEXT NOT NULL,
            status TEXT NOT NULL,
            created DOUBLE PRECISION NOT NULL,
            updated DOUBLE PRECISION NOT NULL
        )"""
    )
    db.execute(
        "CREATE INDEX ponder_runs_thread ON ponder_runs (thread, number) WHERE thread IS NOT NULL"
    )
    db.execute("CREATE INDEX ponder_runs_status ON ponder_runs (status, number)")
    # Not WITHOUT ROWID: SQLite would then give each record over 1 KB a page of its own.
    db.execute(
        """CREATE TABLE ponder_records (
            run BIGINT NOT NULL,
            seq INTEGER NOT NULL,
            record TEXT NOT NULL,
            PRIMARY KEY (run, seq)
        )"""
    )
    db.execute(
        """CREATE TABLE ponder_leases (
            name TEXT NOT NULL PRIMARY KEY,
            token TEXT NOT NULL,
            process TEXT NOT NULL,
            expires DOUBLE PRECISION NOT NULL,
            cancelled INTEGER NOT NULL DEFAULT 0
        )"""
    )


def users_and_items(db: Connection) -> None:
    db.execute("ALTER TABLE ponder_runs ADD COLUMN user_id TEXT")
    # Each index is partial, so a run with no user is in no more of them than before.
    db.execute("DROP INDEX ponder_runs_thread")
    db.execute(
        """CREATE INDEX ponder_runs_thread ON ponder_runs (thread, number)
        WHERE thread IS NOT NULL AND user_id IS NULL"""
    )
    db.execute(
        """CREATE INDEX ponder_runs_user_thread ON ponder_runs (user_id, thread, number)
        WHERE thread IS NOT NULL AND user_id IS NOT NULL"""
    )
    db.execute(
        "CREATE INDEX ponder_runs_user ON ponder_runs (user_id, number) WHERE user_id IS NOT NULL"
    )
    db.execute(
        """CREATE TABLE ponder_items (
            number {serial},
            user_id TEXT NOT NULL,
            space TEXT NOT NULL,
            key TEXT NOT NULL,
            value TEXT NOT NULL,
            UNIQUE (user_id, space, key)
        )"""
    )
    db.execute(
        "CREATE INDEX ponder_items_steered ON ponder_items (value, user_id) WHERE space = 'steered'"
    )
    # A sample would outlive the user whom it quotes.
    db.never_sample("ponder_runs", ["run_id", "user_id", "thread", "task"])
    db.never_sample("ponder_records", ["record"])
    db.never_sample("ponder_items", ["user_id", "space", "key", "value"])
    db.never_sample("ponder_leases", ["name"])


MIGRATIONS = [first_tables, users_and_items]
"""A database's version is the number of these that it has had."""


def migrate(db: Connection, name: str) -> None:
    """Bring the tables up to date. When they already are, nothing is written or locked."""
    if db.has_table("ponder_migrations") and _version(db, name) == len(MIGRATIONS):
        return
    with db.transaction(sync=False):
        db.lock_schema()
        db.execute("CREATE TABLE IF NOT EXISTS ponder_migrations (version INTEGER PRIMARY KEY)")
        done = _version(db, name)
        for version, migration in enumerate(MIGRATIONS[done:], start=done + 1):
            migration(db)
            db.execute("INSERT INTO ponder_migrations VALUES (?)", [version])


def _version(db: Connection, name: str) -> int:
    version: int = db.query("SELECT coalesce(max(version), 0) FROM ponder_migrations")[0][0]
    if version > len(MIGRATIONS):
        raise NewerFormat(
            f"The store at {name} has version {version} of the tables, and this release of "
            f"Ponder knows versions up to {len(MIGRATIONS)}. Upgrade Ponder to use it."
        )
    return version
