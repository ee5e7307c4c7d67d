"""The chat: threads, messages, Markdown, files, and what a customer sees."""

import base64
import re
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest
from page.browser import (
    button,
    ending,
    everywhere,
    field,
    link,
    said,
    send,
    set_hidden,
    threads,
    verdicts,
)
from page.desk import Desk
from playwright.sync_api import expect
from pydantic import BaseModel
from support.serving import serving

from ponder import Agent, Approve, Call
from ponder.server import Caller, Server
from ponder.testing import ScriptedModel
from ponder.toolkits import SQLToolkit

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


@everywhere
def test_a_conversation_with_an_approval_in_place(page, visit, desk):
    visit(desk)
    send(page, "Hello")
    expect(said(page, "assistant")).to_have_text(["Heard 1: Hello"])
    send(page, "Refund 90")
    expect(page.get_by_role("list", name="Chats")).to_contain_text("Waiting")
    button(page.get_by_role("log"), "Approve").click()
    expect(said(page, "assistant").last).to_have_text("Result: Paid 90.")
    send(page, "Thanks")
    expect(said(page, "assistant").last).to_have_text("Heard 3: Thanks")

    page.reload()
    expect(threads(page)).to_have_text(["Hello"])
    expect(verdicts(page)).to_have_text(["Approved"])
    link(page, "Trace").nth(1).click()
    expect(ending(page)).to_contain_text("Paid 90.")
    link(page, "Open chat").click()
    expect(said(page, "user")).to_have_text(["Hello", "Refund 90", "Thanks"])
    assert desk.paid == [90]


@pytest.mark.parametrize("setup", ["sqlite", "postgres"])  # a worker's deltas stay on the worker
def test_markdown_is_shown_as_it_is_written(page, visit, desk):
    visit(desk, user="ada")
    send(page, "Say **Bold** first | and *then* the rest")
    writing = page.locator(".writing")
    expect(writing.locator("strong")).to_have_text("Bold")
    page.reload()
    expect(writing).to_have_text("Bold first")
    set_hidden(page, True)
    with page.expect_response("**/stream?*"):
        set_hidden(page, False)
    page.wait_for_event("requestfinished", lambda request: "/api/turns" in request.url)
    expect(writing).to_have_text("Bold first")  # once, though it was sent again
    desk.model.go_on.set()
    expect(said(page, "assistant").locator("em")).to_have_text("then")
    expect(writing).to_have_count(0)


@everywhere
def test_a_message_waits_for_the_turn_before_it_which_can_be_stopped(page, visit, desk):
    visit(desk)
    send(page, "Say Well | done")
    expect(button(page, "Stop")).to_be_visible()
    field(page, "Message").fill("Next")
    field(page, "Message").press("Enter")
    expect(page.get_by_text("It will be sent when this turn ends.")).to_be_visible()
    button(page, "Stop").click()
    expect(said(page, "assistant")).to_have_text(["Heard 2: Next"])
    expect(page.locator(".mishap")).to_have_text("Stopped.")  # and nothing offers to go on


def test_markdown_is_sanitised_and_loads_nothing(page, visit, desk):
    hostile = [
        "![logo](https://example.com/a.png?secret=1) ![inline](data:image/png;base64,AAAA)",
        "[run](javascript:alert(1)) [api](/api/runs) [fine](https://example.com/) report.py",
        '<img src="https://example.com/b.png" onerror="document.title=1"><script>1</script>',
        '<form action="https://example.com"><input name="cookie"></form> <style>*{}</style>',
        "| item | price |\n|---|--:|\n| <b>tea</b> | 2.50 |",
        "```html\n<script>2</script>\n```",
        ">" * 5000 + "[" * 5000,
    ]
    answer = "\n\n".join(hostile)
    agent = Agent(ScriptedModel([answer]), store="memory")
    agent.run_sync("**Not** <i>Markdown</i>", thread="t")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    url = visit(agent, "chat?thread=t")

    shown = said(page, "assistant")
    expect(shown.get_by_role("cell")).to_have_text(["<b>tea</b>", "2.50"])
    expect(shown.get_by_role("cell").last).to_have_css("text-align", "right")
    expect(shown).to_contain_text("<script>1</script>")
    expect(said(page, "user")).to_have_text("**Not** <i>Markdown</i>")
    assert page.get_by_role("log").locator("img, script, form, input, style, b, i").count() == 0
    links = shown.get_by_role("link").all()
    assert {each.get_attribute("href")[:19] for each in links} == {"https://example.com"}
    assert {each.get_attribute("rel") for each in links} == {"noopener noreferrer"}
    assert [each for each in asked if not each.startswith(url)] == []

    for name, copied in [("Copy the code", "<script>2</script>"), ("Copy the answer", answer)]:
        button(page, name).click()
        expect(button(page, name)).to_have_text("Copied")
        assert page.evaluate("() => navigator.clipboard.readText()") == copied


def test_a_querys_rows_and_a_typed_answer_are_tables(page, visit, tmp_path):
    class Row(BaseModel):
        name: str

    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.executescript("CREATE TABLE t (id INT); INSERT INTO t VALUES (9007199254740993), (2)")
    script = [Call("sql_query", {"query": "SELECT id FROM t"}), [{"name": "a"}, {"name": "b"}]]
    tools = [SQLToolkit(f"sqlite:///{tmp_path}/shop.db")]
    visit(Agent(ScriptedModel(script), tools=tools, output=list[Row]))
    send(page, "Which?")
    expect(page.get_by_role("cell")).to_have_text(["9007199254740993", "2", "a", "b"])


@everywhere
def test_files_are_attached_shown_and_downloaded(page, visit, desk, tmp_path):
    (tmp_path / "dot.png").write_bytes(PNG)
    (tmp_path / "größe.csv").write_text("size\n€5\n", "utf-8")
    (tmp_path / "data.bin").write_bytes(bytes(100))
    visit(desk)
    page.locator("input[type=file]").set_input_files(sorted(tmp_path.glob("[dg]*.*")))
    field(page, "Message").fill("Look")
    button(page, "Send").click()
    expect(page.get_by_role("alert")).to_contain_text("data.bin")
    button(page, "Remove data.bin").click()
    send(page, "Look")

    expect(page.get_by_role("img", name="dot.png")).to_have_js_property("naturalWidth", 1)
    with page.expect_download() as saved:
        button(page, "Download größe.csv").click()
    assert saved.value.path().read_text("utf-8") == "size\n€5\n"
    expect(said(page, "assistant")).to_contain_text("Look")
    assert desk.model.requests[-1].messages[-1].images[0].source == PNG


@everywhere
def test_a_message_goes_to_the_thread_in_view_whatever_the_search(page, visit, desk):
    desk.run("About tea", thread="a b&c")
    desk.run("About cups", thread="a b&c", user="ada")
    desk.run("And a saucer", thread="a b&c", user="ada")
    visit(desk)
    expect(threads(page)).to_have_text(["About cups", "About tea"])
    threads(page).last.click()
    page.get_by_label("Search chats").fill("SAUCER")
    expect(threads(page)).to_have_text(["About cups"])
    expect(page.locator(".match")).to_have_text("And a saucer")
    send(page, "Green")
    expect(said(page, "assistant")).to_have_text(["Heard 1: About tea", "Heard 2: Green"])

    threads(page).click()
    expect(page.get_by_text("This is sent as ada.")).to_be_visible()
    send(page, "Blue")
    expect(said(page, "assistant").last).to_have_text("Heard 3: Blue")
    page.get_by_label("Search chats").fill("nothing")
    expect(page.get_by_text("No chat matches")).to_be_visible()


@everywhere
def test_sending_again_after_a_network_error_runs_the_task_once(page, visit, desk):
    def lose_the_reply(route):
        if route.request.method == "POST":
            route.fetch()
        route.abort()

    visit(desk)
    page.route("**/api/runs?", lose_the_reply, times=1)
    field(page, "Message").fill("Count")
    button(page, "Send").click()
    expect(page.get_by_role("alert")).to_contain_text("did not answer")
    page.reload()
    expect(field(page, "Message")).to_have_value("Count")
    button(page, "Send").click()
    expect(said(page, "assistant")).to_have_text(["Result: 12"])

    # In a thread, the page sees for itself that the message has arrived.
    page.route("**/api/runs?", lose_the_reply, times=1)
    send(page, "Count")
    expect(said(page, "assistant")).to_have_count(2)
    expect(page.get_by_role("alert")).to_have_count(0)
    link(page, "Runs").click()
    expect(page.locator(".runs .task")).to_have_text(["Count", "Count"])


@everywhere
def test_typed_text_outlives_navigation(page, visit, desk):
    desk.run("Hello", thread="one")
    desk.run("Refund 90", thread="two")
    visit(desk)
    field(page, "Message").fill("For a new chat")
    threads(page).last.click()
    expect(said(page, "user")).to_have_text(["Hello"])
    field(page, "Message").fill("For the first")
    threads(page).first.click()
    button(page, "Reject").click()
    field(page, "Reason").fill("Too late")
    expect(field(page, "Message")).to_have_value("")

    page.get_by_role("link", name="Inbox").click()
    expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
    expect(field(page, "Reason")).to_have_value("Too late")
    link(page, "Chats").click()
    page.reload()
    expect(field(page, "Message")).to_have_value("For a new chat")
    threads(page).last.click()
    expect(field(page, "Message")).to_have_value("For the first")


def test_the_next_message_answers_a_question(page, visit, desk):
    visit(desk)
    send(page, "Ask me")
    expect(page.get_by_role("article")).to_contain_text("Which colour?")
    expect(page.get_by_role("main").get_by_role("textbox")).to_have_count(1)
    field(page, "Message").fill("Green")
    field(page, "Message").press("Enter")
    expect(said(page, "assistant")).to_have_text(["Result: Green"])
    expect(verdicts(page)).to_have_text(["Answered Green"])


def test_long_lists_of_threads_and_turns_come_in_parts(page, visit):
    desk = Desk()
    for number in range(32):
        desk.run(f"Thread {number}", thread=f"t{number}")
    for number in range(22):
        desk.run(f"Turn {number}", thread="long")
    visit(desk, "chat?thread=long")
    expect(said(page, "user")).to_have_count(20)
    expect(said(page, "assistant").last).to_be_in_viewport()
    button(page, "Show earlier").click()
    expect(said(page, "user")).to_have_text([f"Turn {number}" for number in range(22)])

    expect(threads(page)).to_have_count(30)
    desk.run("Again", thread="t0")
    button(page, "Show more").click()
    expect(threads(page)).to_have_text(
        ["Thread 0", "Turn 0", *(f"Thread {number}" for number in range(31, 0, -1))]
    )


def test_one_of_several_agents_is_chosen_for_a_new_chat(page, visit, desk):
    other = Agent(ScriptedModel(["Sales here.", "Still sales."]), name="sales")
    visit([desk.agent, other.replace(store=desk.agent.store)])
    page.get_by_label("Agent").select_option("sales")
    send(page, "Hello")
    send(page, "Again")
    expect(said(page, "assistant")).to_have_text(["Sales here.", "Still sales."])


@everywhere
def test_a_customer_sees_only_what_a_customer_may_do(page, visit, desk):
    desk.run("Bob's business", thread="t", user="bob")
    refused = []
    page.on("response", lambda reply: reply.status >= 400 and refused.append(reply.url))
    visit(desk, "inbox", user="ada")
    send(page, "Refund 90")
    expect(page.get_by_role("log")).to_contain_text("This waits for our staff.")
    send(page, "Close my account")
    card = page.get_by_role("article")
    expect(card.get_by_role("button")).to_have_text(["Approve", "Reject"])
    button(card, "Approve").click()
    expect(said(page, "assistant")).to_have_text(["Result: Closed."])

    [pause] = [each for each in desk.pending() if each.staff]
    desk.agent.resume_sync(pause.run_id, {pause.id: Approve({"amount": Decimal(45)}, by="olga")})
    expect(said(page, "assistant")).to_have_count(2)
    expect(said(page, "assistant").first).to_have_text("Result: Closed.")  # the late one is last
    send(page, "Fail")
    expect(page.locator(".mishap")).to_contain_text("Something went wrong on our side.")

    expect(threads(page)).to_have_text(["Refund 90"])
    expect(page.get_by_role("link")).to_have_text(["Ponder", "New chat", re.compile("Refund 90")])
    assert not re.search("olga|refund|key is wrong", page.locator("body").inner_text())
    assert (refused, desk.paid) == ([], [45])


def test_the_sites_own_cookie_signs_the_page_in(page, servers, desk):
    def by_cookie(request):
        assert "authorization" not in request.headers
        return Caller("olga", "operator") if request.cookies.get("session") == "s" else None

    desk.run("Refund 90", thread="t", user="ada")
    url = servers.enter_context(serving(Server(desk.agent, authenticate=by_cookie)))
    page.goto(f"{url}/#/inbox")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.context.add_cookies([{"name": "session", "value": "s", "url": url}])
    page.reload()
    button(page, "Approve").click()
    expect(field(page, "Answer as")).to_have_count(0)
    link(page, "Refund 90").click()
    expect(verdicts(page)).to_have_text(["Approved by olga"])
