"""The system's Chromium, and the parts of the page that tests look at."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright
from support.servers import require

TOKEN = "a-token-for-the-page"
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

everywhere = pytest.mark.parametrize("setup", ["sqlite", "postgres", "temporal"])


@contextmanager
def chromium():
    """Where none is installed the test is skipped, or fails if CI is set."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    require(path, "Chromium is not installed: no chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[*OFFLINE, "--disable-gpu"])
        try:
            yield browser
        finally:
            browser.close()


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def field(within, name):
    return within.get_by_role("textbox", name=name, exact=True)


def row(page, title):
    """The rows of the timeline with this title."""
    return page.get_by_role("treeitem").filter(has=page.locator(f'strong:text-is("{title}")'))


def details(page):
    return page.get_by_role("region", name="Details")


def ending(page):
    return page.get_by_role("region", name="Outcome")


def send(page, text):
    field(page, "Message").fill(text)
    field(page, "Message").press("Enter")
    expect(field(page, "Message")).to_have_value("")
    expect(said(page, "user").last).to_contain_text(text.split("\n")[0])


def said(page, role):
    """The chat's messages from the "user" or the "assistant", without one being written."""
    return page.locator(f'.said[data-role="{role}"]:not(.writing)')


def threads(page):
    return page.get_by_role("list", name="Chats").locator(".name")


def link(within, name):
    return within.get_by_role("link", name=name, exact=True)


def verdicts(page):
    return page.locator(".verdict > span")


def set_hidden(page, hidden):
    """The page hangs up while its tab is hidden."""
    page.evaluate(
        """(value) => {
            Object.defineProperty(document, "hidden", { value, configurable: true });
            document.dispatchEvent(new Event("visibilitychange"));
        }""",
        hidden,
    )
