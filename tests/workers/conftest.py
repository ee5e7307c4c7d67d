import asyncio
import os
from contextlib import asynccontextmanager
from uuid import uuid4

import pytest
from support.postgres import postgres_server
from support.temporal import temporal_server

from ponder import Agent
from ponder.stores import PostgresStore
from ponder.workers import Client, Worker


@pytest.fixture(scope="session")
def temporal():
    with temporal_server() as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(autouse=True)
def _no_settings_of_the_user(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    (tmp_path / "temporal.toml").touch()
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))


@pytest.fixture
def url(postgres):
    import psycopg

    name = f"test_{uuid4().hex}"
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
    return f"{postgres.url}?options=-csearch_path%3D{name}"


@pytest.fixture
async def store(url):
    store = PostgresStore(url)
    yield store
    await store.close()


@pytest.fixture
def hire(temporal, store):
    """Makes the client of an agent. Its name, and so its task queue, is the test's own."""
    name = f"agent-{uuid4().hex[:8]}"

    def hire(model=None, **options):
        return Client(Agent(model, **{"name": name, "store": store} | options), temporal.address)

    return hire


@pytest.fixture
def working(temporal):
    """A worker in this process. Leaving the block drains it."""

    @asynccontextmanager
    async def working(client, **options):
        worker = Worker(client.agent, temporal.address, **{"drain_seconds": 0} | options)
        task = asyncio.create_task(worker.run())
        try:
            async with asyncio.timeout(120):
                yield task
        finally:
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    return working
