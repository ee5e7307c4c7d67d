"""The list of runs, the keyboard, the token, and servers that are read-only, mounted or gone."""

import re
from pathlib import Path

import pytest
from fastapi import FastAPI
from page.browser import (
    TOKEN,
    button,
    details,
    ending,
    everywhere,
    field,
    link,
    row,
    said,
    send,
    set_hidden,
)
from playwright.sync_api import expect
from support.serving import serving

import ponder.server
from ponder import Agent, Approve, tool
from ponder.core.messages import Call
from ponder.server import Server
from ponder.testing import ScriptedModel


@tool(approval=True)
def refund(order: int) -> str:
    """Pay back."""
    return "Paid."


def reply(request):
    asked = request.messages[-1].content
    return Call("refund", {"order": 7}) if asked.startswith("Refund") else f"Heard: {asked}"


@pytest.fixture
def agent():
    return Agent(ScriptedModel(reply), tools=[refund], store="memory")


@everywhere
def test_runs_are_paged_while_more_arrive_and_are_filtered(page, visit, desk):
    desk.model.pace = 0
    desk.run("Refund 90", thread="ticket")
    for number in range(51):
        desk.run(f"Task {number}")
    visit(desk, "runs")
    tasks = page.locator(".runs .task")
    expect(tasks).to_have_count(50)
    desk.run("Task 51")
    button(page, "Show older").click()
    every = [*(f"Task {number}" for number in range(51, -1, -1)), "Refund 90"]
    expect(tasks).to_have_text(every)
    tasks.last.click()
    expect(page.get_by_role("tree")).to_be_visible()
    page.go_back()
    expect(tasks).to_have_text(every)

    button(page, "paused").click()
    expect(tasks).to_contain_text(["Refund 90"])
    page.get_by_label("Filter by thread").fill("other")
    expect(page.get_by_text("No run matches")).to_be_visible()
    page.get_by_label("Filter by thread").fill("ticket")
    page.reload()
    expect(tasks).to_have_text(["Refund 90"])


def test_the_keyboard_alone_will_do(page, visit, agent):
    press, selected = page.keyboard.press, page.get_by_role("treeitem", selected=True)
    visit(agent, "inbox")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    press("n")
    expect(field(page, "Message")).to_be_focused()
    page.keyboard.type("Refund it, kindly?")  # none of these is a shortcut here
    press("Enter")
    expect(page.get_by_role("article")).to_be_visible()
    for key in ("Escape", "r"):
        press(key)
    expect(page.locator(".runs")).to_be_visible()
    for key in ("j", "Enter"):
        press(key)

    expect(page.get_by_role("tree")).to_be_focused()
    press("a")
    press("Tab")
    expect(button(page, "Approve")).to_be_focused()
    press("Enter")
    expect(ending(page)).to_contain_text("Heard: Paid.")

    expect(page.get_by_role("tree")).to_be_focused()
    for key in ("j", "ArrowDown", "j", "k"):
        press(key)
    expect(selected).to_contain_text("refund")
    press("Enter")
    expect(details(page)).to_be_focused()
    press("f")
    expect(page.get_by_role("dialog", name="Fork from here")).to_be_visible()
    for key in ("Escape", "j", "ArrowLeft", "ArrowLeft"):
        press(key)
    expect(page.get_by_role("treeitem")).to_have_count(1)
    press("ArrowRight")
    expect(row(page, "Answer")).to_be_visible()

    press("r")
    expect(page.get_by_role("listitem")).to_contain_text("Refund it, kindly?")
    press("/")
    expect(page.get_by_label("Filter by thread")).to_be_focused()
    for key in ("Escape", "j", "Enter"):
        press(key)
    expect(ending(page)).to_be_visible()
    press("?")
    expect(page.get_by_role("dialog", name="Keys")).to_be_visible()


def test_the_theme_is_kept(page, visit, agent):
    visit(agent)
    expect(field(page, "Message")).to_be_visible()
    button(page, "Switch light and dark").click()
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_a_viewer_follows_a_store_and_changes_nothing(page, visit, tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    agent = Agent(ScriptedModel(reply), tools=[refund], store=store)
    run = agent.run_sync("Refund it", thread="t")
    visit(store=store)
    expect(page.get_by_text("Read-only")).to_be_visible()
    page.get_by_role("listitem").click()
    expect(page.get_by_role("article")).to_be_visible()
    expect(field(page, "Message")).to_have_count(0)
    link(page, "Trace").click()
    row(page, "refund").click()
    expect(details(page)).to_contain_text("order")
    expect(page.get_by_role("article")).to_contain_text("can't take an answer")
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)

    agent.resume_sync(run.run_id, {run.pauses[0].id: Approve()})
    expect(ending(page)).to_contain_text("Heard: Paid.")


def test_another_agents_run_can_be_cancelled_but_not_answered_or_forked(page, visit, tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    other = Agent(ScriptedModel(reply), name="other", tools=[refund], store=store)
    other.run_sync("Refund it")
    visit(other.replace(name="served"), "runs")
    page.get_by_role("listitem").click()
    row(page, "refund").click()
    expect(details(page)).to_contain_text("order")
    expect(page.get_by_role("main").get_by_role("button")).to_have_text(["Cancel run"])
    page.get_by_role("link", name="Inbox").click()
    expect(page.get_by_role("article")).to_contain_text("can't take an answer")


def test_the_token_leaves_the_address_and_a_wrong_one_is_asked_for_again(page, visit, agent):
    url = visit(agent)
    expect(field(page, "Message")).to_be_visible()
    assert TOKEN not in page.url

    page.goto(f"{url}/?token=wr%E2%82%ACng")
    expect(page.get_by_role("alert")).to_contain_text("refused")
    page.get_by_label("Token").fill(f"{url}/?token={TOKEN}")
    button(page, "Open").click()
    expect(field(page, "Message")).to_be_visible()


def test_an_unknown_run_is_named(page, visit, agent):
    visit(agent, "run?id=nothing")
    expect(page.get_by_text("No such run")).to_be_visible()


def test_mounted_under_a_prefix(page, servers, agent):
    app = FastAPI()
    app.mount("/tools/desk", Server(agent, token=TOKEN))
    url = servers.enter_context(serving(app))
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(f"{url}/tools/desk?token={TOKEN}")
    send(page, "Hello")
    expect(said(page, "assistant")).to_have_text("Heard: Hello")
    assert [each for each in asked if not each.startswith(f"{url}/tools/desk")] == []


def test_a_dropped_stream_picks_up_where_it_left_off(page, visit, agent):
    run = agent.run_sync("Refund it")
    visit(agent, run=run)
    expect(page.get_by_role("article")).to_be_visible()
    with page.expect_event("requestfailed", lambda request: "/stream" in request.url):
        set_hidden(page, True)
    page.context.set_offline(True)
    set_hidden(page, False)
    banner = page.get_by_text("Reconnecting")
    expect(banner).to_be_visible()
    agent.resume_sync(run.run_id, {run.pauses[0].id: Approve()})
    page.context.set_offline(False)
    expect(ending(page)).to_contain_text("Heard: Paid.")
    expect(banner).to_be_hidden()
    titles = page.get_by_role("treeitem").locator("strong")
    expect(titles).to_have_text(["agent", "model", "refund", "Approved", "model", "Answer"])
    expect(page.locator(".meta")).to_contain_text("2 model calls")


PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
# A link inside a sentence is as large as its words.
SMALL_TARGETS = """() =>
    [...document.querySelectorAll("a, button, input, select, summary, .row[role]")]
    .filter((each) => each.checkVisibility() && !each.matches(".said a, .source a"))
    .filter((each) => Math.min(each.offsetWidth, each.offsetHeight) < 44)
    .map((each) => each.outerHTML)"""


@pytest.mark.parametrize("device", [PHONE])
def test_on_a_phone_every_view_fits_and_can_be_tapped(page, visit, desk):
    desk.run("Count", thread="t" * 100, user="u" * 100)
    run = desk.run("Refund 90 " + "x" * 300, thread="t" * 100, user="u" * 100)
    url = visit(desk)
    chat = f"chat?thread={run.thread}&user={run.user}"
    views = {"": ".composer", "runs": ".runs", "inbox": ".pause", chat: ".pause"}
    for view, part in (views | {f"run?id={run.run_id}": ".row[role]", "chats": "li"}).items():
        page.goto(f"{url}/#/{view}")
        expect(page.locator(part).first).to_be_visible()
        for element in page.locator("html, main, .scroll").all():
            assert element.evaluate("(element) => element.scrollWidth") <= 360, view
        assert page.evaluate(SMALL_TARGETS) == [], view

    page.get_by_role("listitem").tap()
    button(page, "Edit").tap()
    expect(field(page, "Amount")).to_be_visible()
    assert page.evaluate(SMALL_TARGETS) == []
    link(page, "All chats").tap()
    expect(page.get_by_role("listitem")).to_be_visible()


def test_the_source_is_tidy_and_self_contained():
    folder = Path(ponder.server.__file__).parent / "page"
    for path in (each for each in folder.rglob("*") if each.is_file()):
        if path.parent.name == "vendor":
            continue
        source = path.read_text("utf-8")
        assert max(map(len, source.splitlines())) <= 100, path
        assert not re.search(r"innerHTML|https?://(?!www\.w3\.org/2000/svg)", source), path
