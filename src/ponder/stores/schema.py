"""The tables, as the migrations that build them. A database's version is how many it has had."""

from ponder.core.errors import NewerFormat
from ponder.stores.database import Connection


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


MIGRATIONS = [first_tables]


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
