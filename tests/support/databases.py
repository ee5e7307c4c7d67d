"""Fixtures for tests that run on each kind of store."""

from uuid import uuid4

import pytest
from support.postgres import postgres_server
from support.stores import store_at

from ponder.stores import MemoryStore


@pytest.fixture(scope="session")
def server():
    with postgres_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def where(request):
    return new_database(request.param, request)


def new_database(kind, request):
    if kind == "sqlite":
        return str(request.getfixturevalue("tmp_path") / "runs.db")
    import psycopg

    # A schema is much quicker to make, and to clear away, than a database.
    url, name = request.getfixturevalue("server").url, f"test_{uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
    return f"{url}?options=-csearch_path%3D{name}"


@pytest.fixture
async def connect():
    """Makes stores that are closed when the test ends."""
    stores = []

    def connect(where, **options):
        stores.append(store_at(str(where), **options))
        return stores[-1]

    yield connect
    for store in stores:
        await store.close()


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def any_store(request, connect):
    if request.param == "memory":
        return MemoryStore()
    return connect(new_database(request.param, request))
