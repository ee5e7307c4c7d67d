import asyncio
import os
import threading
from contextlib import ExitStack, contextmanager, suppress
from uuid import uuid4

import pytest
from page.browser import TOKEN, chromium
from page.desk import Desk, elsewhere
from playwright.sync_api import expect
from support.logins import authenticate
from support.postgres import postgres_server
from support.serving import serving
from support.temporal import temporal_server

from ponder.server import Server
from ponder.stores import PostgresStore
from ponder.workers import Client, Worker

PACE = 0.04  # seconds for each word of a slow model
PATIENCE = 20_000  # milliseconds


# Playwright keeps an event loop running in this thread, so it must be gone before async tests run.
@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE)
    with chromium() as launched:
        yield launched


@pytest.fixture
def servers():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def temporal():
    with temporal_server() as server:
        yield server


@pytest.fixture
def setup():
    """Where the desk runs. A test that is marked `everywhere` gets each of the others too."""
    return "sqlite"


@pytest.fixture
def build():
    """The kind of desk."""
    return Desk


@pytest.fixture
def desk(setup, build, request, servers, tmp_path, monkeypatch):
    """On PostgreSQL its model streams slowly, and with Temporal its runs are also on a worker."""
    if setup == "sqlite":
        return build(tmp_path / "runs.db")
    store = PostgresStore(request.getfixturevalue("postgres").new_database())
    servers.callback(lambda: elsewhere(store.close()))
    if setup == "postgres":
        return build(store, PACE)
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    (tmp_path / "temporal.toml").touch()
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))
    address = request.getfixturevalue("temporal").address
    made = build(store, PACE, name=f"desk-{uuid4().hex[:8]}")  # and so its task queue
    made.workers = Client(made.agent, address)
    servers.enter_context(working(Worker(made.agent, address, drain_seconds=0, outage_seconds=0)))
    return made


@contextmanager
def working(worker):
    stop = threading.Event()

    async def work():
        task = asyncio.create_task(worker.run())
        await asyncio.to_thread(stop.wait)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    thread = threading.Thread(target=lambda: asyncio.run(work()))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(60)


@pytest.fixture
def device():
    return {"viewport": {"width": 1280, "height": 800}}


@pytest.fixture
def page(browser, servers, device):
    """A tab. Its test fails if a script throws, or the content security policy refuses a thing."""
    faults = []

    def heard(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    with browser.new_context(**device) as context:
        context.set_default_timeout(PATIENCE)
        tab = context.new_page()
        tab.on("pageerror", lambda error: faults.append(error.stack))
        tab.on("console", heard)
        yield tab
    assert not faults


@pytest.fixture
def visit(page, servers):
    """Serve a desk, an agent or with `store=` a store, and open the page at a view or a run.

    With `user`, the server has a login, and the page is that user's.
    """

    def open_page(served=None, view="", *, run=None, user=None, **settings):
        if isinstance(served, Desk):
            served, settings["workers"] = served.agent, served.workers
        settings |= {"authenticate": authenticate} if user else {"token": TOKEN}
        url = servers.enter_context(serving(Server(served, **settings)))
        page.goto(f"{url}/?token={user or TOKEN}#/{f'run?id={run.run_id}' if run else view}")
        return url

    return open_page
