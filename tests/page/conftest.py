from contextlib import ExitStack

import pytest
from page.browser import TOKEN, chromium
from playwright.sync_api import expect
from support.serving import serving

from ponder.server import Server

PATIENCE = 12_000  # milliseconds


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


@pytest.fixture
def page(browser, servers):
    """A tab. Its test fails if a script throws, or the content security policy refuses a thing."""
    faults = []

    def heard(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(PATIENCE)
        tab = context.new_page()
        tab.on("pageerror", lambda error: faults.append(error.stack))
        tab.on("console", heard)
        yield tab
    assert not faults


@pytest.fixture
def visit(page, servers):
    """Serve an agent, or with `store=` a store, and open the page at a view or a run."""

    def open_page(agent=None, view="", *, run=None, **settings):
        url = servers.enter_context(serving(Server(agent, token=TOKEN, **settings)))
        page.goto(f"{url}/?token={TOKEN}#/{f'run?id={run.run_id}' if run else view}")
        return url

    return open_page
