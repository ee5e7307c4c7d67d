import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import NullPool, create_engine, inspect
from support.mariadb import mariadb_server
from support.postgres import postgres_server

SHOP = [
    "CREATE TABLE customer (id INTEGER PRIMARY KEY, name VARCHAR(40))",
    """CREATE TABLE t (
        id INTEGER PRIMARY KEY, note VARCHAR(40), updated_at DATE, customer_id INTEGER,
        FOREIGN KEY (customer_id) REFERENCES customer (id))""",
    "CREATE TABLE secret (code VARCHAR(40))",
    "INSERT INTO customer VALUES (1, 'Ada'), (2, 'Bo')",
    "INSERT INTO secret VALUES ('hidden')",
    "INSERT INTO t VALUES (1, 'drop; it', '2024-02-29', 1), (2, '50% off', NULL, 2), "
    "(3, 'a :b', NULL, 1), " + ", ".join(f"({n}, 'n{n}', NULL, 1)" for n in range(4, 501)),
]


class Shop:
    """A small database, and a way to it that bypasses the toolkit."""

    def __init__(self, kind, url):
        self.kind = kind
        self.url = url
        self.engine = create_engine(url, poolclass=NullPool)
        self.run(*SHOP)

    def run(self, *statements):
        with self.engine.begin() as connection:
            for sql in statements:
                result = connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
            return [list(row) for row in result] if result.returns_rows else None

    def contents(self):
        names = inspect(self.engine).get_table_names()
        return {name: self.run(f"SELECT * FROM {name} ORDER BY 1") for name in names}


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with mariadb_server() as server:
        yield server


@pytest.fixture(scope="session")
def new_shop(request, tmp_path_factory):
    def make(kind):
        if kind == "sqlite":
            return Shop(kind, f"sqlite:///{tmp_path_factory.mktemp('shop') / 'shop.db'}")
        url = request.getfixturevalue(kind).new_database()
        return Shop(kind, url.replace("postgresql:", "postgresql+psycopg:"))

    return make


@pytest.fixture(scope="session", params=["sqlite", "postgres", "mariadb"])
def shop(request, new_shop):
    """Shared between tests, so none may change it."""
    return new_shop(request.param)


@pytest.fixture
def scratch(shop, new_shop):
    return new_shop(shop.kind)


@pytest.fixture(scope="session")
def lite(new_shop):
    return new_shop("sqlite")


@pytest.fixture
def execute(lite):
    """A user's own function, with nothing in its way. It keeps the SQL that it was given."""

    def execute(sql):
        execute.seen.append(sql)
        with closing(sqlite3.connect(lite.engine.url.database)) as connection:
            connection.row_factory = sqlite3.Row
            return connection.execute(sql).fetchall()

    execute.seen = []
    return execute


@pytest.fixture(scope="session")
def data():
    folder = Path(__file__).parents[4] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the evaluation data is not at ../shared/data")
    return folder
