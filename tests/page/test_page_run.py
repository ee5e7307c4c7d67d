"""One run: watching it, looking into it, and stopping, resuming and forking it."""

import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest
from page.browser import button, details, ending, everywhere, field, link, row, send
from page.desk import Desk, Streaming, until, wait_for
from playwright.sync_api import expect

from ponder import Agent, Approve, Limits, Run, tool
from ponder.core.messages import Call
from ponder.testing import Say, ScriptedModel
from ponder.toolkits import SQLToolkit

MARKUP = '<img src="x" onerror="document.title=1"><script>document.title=1</script><b>bold</b>'


@tool(repeatable=True)
def stock(sku: str) -> int:
    """How many are in stock."""
    return 12


def start(page, task):
    """Send a task in a new chat, and open its trace."""
    send(page, task)
    link(page, "Trace").click()


class Hesitant(ScriptedModel):
    """It writes the first words of a reply, and the rest once it is let go."""

    def __init__(self, script, opening):
        super().__init__(script)
        self.opening, self.go_on = opening, threading.Event()

    async def complete(self, request, on_delta=None):
        if not self.go_on.is_set():
            on_delta("text", self.opening)
            await until(self.go_on)
        return await super().complete(request)


def test_start_a_run_watch_it_and_approve_an_edited_call(page, visit):
    paid = []

    @tool(approval=True)
    def refund(order: int, amount: float) -> str:
        """Pay back."""
        paid.append((order, amount))
        return "sent"

    call = Say(thought="This needs a refund.", calls=[Call("refund", {"order": 7, "amount": 90})])
    model = Hesitant([call, "The refund is on its way."], "This needs")
    visit(Agent(model, tools=[refund]))
    start(page, "Refund order 7")

    writing = page.get_by_role("region", name="Being written")
    expect(writing).to_contain_text("This needs")
    expect(page.locator(".title")).to_contain_text("running")
    model.go_on.set()

    button(page, "Edit").click()
    expect(writing).to_have_count(0)
    field(page, "Amount").fill("45.5")
    button(page, "Approve as edited").click()
    expect(ending(page)).to_contain_text("The refund is on its way.")
    expect(row(page, "Approved")).to_contain_text("amount=45.5")
    expect(page.get_by_role("article")).to_have_count(0)
    assert paid == [(7, 45.5)]


def test_markup_stays_text(page, visit):
    @tool(approval=lambda text: not text)
    def echo(text: str) -> object:
        """Say it back."""
        return {"columns": [text], "rows": [[text]]} if text.endswith("!") else text

    calls = [Call("echo", {"text": MARKUP}), Call("echo", {"text": MARKUP + "!"})]
    agent = Agent(
        ScriptedModel([Say(thought=MARKUP, calls=calls), MARKUP]), tools=[echo], store="memory"
    )
    visit(agent, run=agent.run_sync(MARKUP, thread=MARKUP))
    injected = page.locator("main img, main script, main b")

    expect(ending(page)).to_contain_text(MARKUP)
    row(page, "echo").first.click()
    expect(details(page).locator(".prose").first).to_have_text(MARKUP)
    assert injected.count() == 0
    row(page, "echo").last.click()
    expect(page.get_by_role("cell")).to_have_text(MARKUP + "!")
    assert injected.count() == 0
    row(page, "model").last.click()
    expect(details(page).locator("[data-role=user]")).to_contain_text(MARKUP)
    assert injected.count() == 0
    page.get_by_role("link", name="Runs").click()
    expect(page.get_by_role("listitem")).to_contain_text(MARKUP)
    assert injected.count() == 0
    link(page, "Chats").click()
    page.get_by_role("listitem").click()
    expect(page.get_by_role("log")).to_contain_text(MARKUP)
    assert (injected.count(), page.title()) == (0, "Ponder")


def test_a_query_is_a_table_and_a_model_call_has_its_request(page, visit, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.executescript(
            "CREATE TABLE t (id INT, note TEXT); "
            "INSERT INTO t VALUES (9007199254740993, NULL), (2, 'b'), (3, 'c')"
        )
    model = ScriptedModel([Call("sql_query", {"query": "SELECT * FROM t"}), "Three."])
    sql = SQLToolkit(f"sqlite:///{tmp_path}/shop.db", max_rows=2)
    agent = Agent(model, tools=[sql], goal="Count things", store="memory")
    run = agent.run_sync("How many?")
    visit(agent, run=run)

    row(page, "sql_query").click()
    expect(page.get_by_role("columnheader")).to_have_text(["id", "note"])
    expect(page.get_by_role("cell")).to_have_text(["9007199254740993", "NULL", "2", "b"])
    expect(details(page)).to_contain_text("2 rows, and the query had more")

    row(page, "model").last.click()
    sent = [each.content for each in model.requests[1].messages if each.content]
    expect(details(page).locator(".request .prose")).to_have_text(sent)
    expect(row(page, "agent").locator(".tokens")).to_have_text(f"{run.usage.total_tokens:,}")


def test_parallel_agents_nest_and_overlap(page, visit):
    both = asyncio.Barrier(2)

    async def reply(_):
        await both.wait()
        await asyncio.sleep(0.3)
        return "Done."

    workers = [Agent(ScriptedModel(reply), name=name) for name in ("north", "south")]

    async def fan_out(run: Run):
        await run.gather(*(lambda run, each=each: run.delegate(each, "Go") for each in workers))
        return "All done."

    agent = Agent(ScriptedModel([]), engine=fan_out, store="memory")
    visit(agent, run=agent.run_sync("Ask both"))
    rows = page.get_by_role("treeitem")
    expect(rows.locator("strong")).to_have_text(
        ["agent", "north", "model", "south", "model", "Answer"]
    )
    assert [each.get_attribute("aria-level") for each in rows.all()] == list("123232")
    north, south = (each.bounding_box() for each in row(page, "model").locator(".bar").all())
    assert max(north["x"], south["x"]) < min(bar["x"] + bar["width"] for bar in (north, south))


def test_time_spent_paused_is_left_out(page, visit, monkeypatch):
    model = ScriptedModel([Call("stock", {"sku": "A1"}), "Twelve."])
    agent = Agent(model, tools=[tool(stock.function, approval=True)], store="memory")
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: 1e9)
        run = agent.run_sync("Count")
    agent.resume_sync(run.run_id, {run.pauses[0].id: Approve()})
    visit(agent, run=run)
    expect(ending(page)).to_contain_text("Twelve.")
    expect(page.locator(".scale")).to_contain_text("s")
    assert " h " not in page.locator(".run").inner_text().replace(" h ago", "")


class Planner(Desk):
    """It follows one plan, whose first step lasts until `bank` is set."""

    def __init__(self, *settings, **named):
        super().__init__(*settings, **named)
        steps = [
            {"id": "1", "description": "Find it", "tool": "order", "arguments": {"id": 7}},
            {"id": "2", "description": "Spare", "tool": "stock", "arguments": {"sku": "B2"}},
            {"id": "3", "description": "Count", "tool": "stock", "arguments": {"sku": "{{1.sku}}"}},
        ]
        model = Streaming([{"steps": steps}, "Yes."], self.model.pace)
        self.agent = self.agent.replace(model=model, tools=[self.order, stock], engine="plan")

    async def order(self, id: int) -> dict:
        """Look up an order."""
        await until(self.bank)
        return {"sku": "A1"}


@everywhere
@pytest.mark.parametrize("build", [Planner])
def test_the_plan_is_a_live_graph(page, visit, desk):
    desk.bank.clear()
    visit(desk)
    start(page, "Can we replace order 7?")
    button(page, "Plan").click()

    boxes = page.locator(".box")
    expect(boxes.locator(".badge")).to_have_text(["running", "done", "pending"])
    boxes.last.click()
    expect(details(page).locator(".arguments")).to_have_text("sku{{1.sku}}")
    desk.bank.set()
    expect(ending(page)).to_contain_text("Yes.")
    expect(boxes.locator(".badge")).to_have_text(["done"] * 3)
    first, second, third = (each.bounding_box()["x"] for each in boxes.all())
    assert first == second < third
    expect(page.locator(".graph path")).to_have_count(1)
    boxes.last.click()
    expect(details(page).locator(".code")).to_have_text("12")
    expect(details(page).locator(".arguments")).to_have_text("skuA1")


def test_cancel_then_resume(page, visit):
    model = Hesitant(["Finished."], "Well")
    visit(Agent(model))
    start(page, "Think")
    expect(row(page, "model")).to_contain_text("Well")
    button(page, "Cancel run").click()
    button(page.get_by_role("dialog"), "Cancel run").click()
    expect(ending(page)).to_contain_text("Stopped: cancelled")
    expect(row(page, "model")).to_have_count(0)
    model.go_on.set()
    button(page, "Resume").click()
    expect(ending(page)).to_contain_text("Finished.")
    titles = page.get_by_role("treeitem").locator("strong")
    expect(titles).to_have_text(["agent", "Cut short", "Attempt stopped", "model", "Answer"])


@everywhere
def test_a_failed_attempt_stays_in_the_trace(page, visit, desk):
    visit(desk, run=desk.run("Fail once"))
    expect(ending(page)).to_contain_text("Failed: model error")
    expect(ending(page)).to_contain_text("The key is wrong.")
    desk.broken = False
    button(page, "Resume").click()
    for _ in ("live", "stored"):
        expect(ending(page)).to_contain_text("Heard 1: Fail once")
        expect(row(page, "Attempt failed")).to_contain_text("The key is wrong.")
        page.reload()


@everywhere
def test_resume_is_offered_only_where_it_can_work(page, visit, desk):
    limited = desk.run("Count", limits=Limits(turns=1))
    failed = desk.run("Fail", thread="t")
    url = visit(desk, run=failed)
    expect(button(page, "Resume")).to_be_visible()
    desk.run("Never mind", thread="t")
    expect(button(page, "Resume")).to_have_count(0)

    with page.expect_response("**/turn?"):
        page.goto(f"{url}/#/run?id={limited.run_id}")
    expect(row(page, "Answer")).to_contain_text("best answer")
    expect(button(page, "Resume")).to_have_count(0)
    desk.agent.resume_sync(limited.run_id, limits=Limits(turns=5))
    expect(page.locator(".title")).to_contain_text("ok")
    expect(row(page, "Attempt stopped")).to_contain_text("turns")
    expect(row(page, "Answer")).to_have_count(1)


def test_a_run_whose_steps_come_after_its_status_is_drawn_when_they_do(page, visit, desk):
    def status_alone(route):
        whole = route.fetch(url=route.request.url.replace("follow=true", "follow=false"))
        status = next(each for each in whole.text().split("\n\n") if "event: run\n" in each)
        route.fulfill(response=whole, body=f"{status}\n\n")

    page.route("**/stream?*", status_alone, times=1)
    visit(desk, run=desk.run("Fail"))
    expect(button(page, "Resume")).to_be_visible()
    expect(page.get_by_role("treeitem").first).to_be_visible()


def test_a_resume_that_comes_too_late_names_no_missing_button(page, visit, desk):
    def come_second(route):
        desk.run("Never mind", thread="t")
        route.continue_()

    visit(desk, run=desk.run("Fail", thread="t"))
    page.route("**/resume?", come_second)
    button(page, "Resume").click()
    expect(page.get_by_role("alert")).to_contain_text("its thread has moved on")
    expect(page.get_by_role("alert")).not_to_contain_text("Fork")
    expect(button(page, "Resume")).to_have_count(0)


@everywhere
def test_a_side_effect_that_cancel_cut_off_is_shown_as_unknown(page, visit, desk):
    visit(desk, run=desk.run("Ship it"))
    button(page, "Cancel run").click()
    button(page.get_by_role("dialog"), "Cancel run").click()
    expect(ending(page)).to_contain_text("ship(order=7) was started")
    expect(row(page, "ship")).to_contain_text("outcome unknown")
    assert desk.shipped == [7]


@everywhere
def test_a_side_effect_that_cancel_waited_for_is_shown_as_done(page, visit, desk):
    desk.bank.clear()
    visit(desk, run=desk.run("Refund 90"))
    button(page, "Approve").click()
    wait_for(lambda: desk.paid)
    desk.stalls = True  # so that it is still going when the cancel comes
    button(page, "Cancel run").click()
    with page.expect_request("**/cancel?"):
        button(page.get_by_role("dialog"), "Cancel run").click()
    desk.bank.set()
    expect(ending(page)).to_contain_text("Stopped: cancelled")
    expect(ending(page).get_by_role("listitem")).to_contain_text('refund(order=7, amount="90")')
    row(page, "refund").click()
    expect(details(page)).to_contain_text("Paid 90.")


@everywhere
def test_a_fork_and_its_made_up_result_are_marked(page, visit, desk):
    run = desk.run("Count")
    visit(desk, run=run)
    row(page, "stock").click()
    button(page, "Fork from here").click()
    page.get_by_label("Give this call a result instead").check()
    expect(field(page, "Result")).to_have_value("12")
    field(page, "Result").fill("0")
    button(page, "Fork").click()
    expect(ending(page)).to_contain_text("Result: 0")
    expect(page.locator(".title .badge")).to_have_text(["fork", "ok"])
    expect(row(page, "stock")).to_contain_text("made up")
    row(page, "stock").click()
    expect(details(page)).to_contain_text("The tool did not run.")

    link(page, run.run_id).click()
    expect(ending(page)).to_contain_text("Result: 12")
    expect(row(page, "stock")).not_to_contain_text("made up")
    link(page, "Runs").click()
    expect(page.locator(".runs .task")).to_have_text(["forkCount", "Count"])


def test_a_long_run_draws_only_the_rows_in_sight(page, visit):
    async def count(run: Run):
        for number in range(1000):
            await run.act([Call("echo", {"text": f"item {number}"})])
            run.emit("thought", f"Seen {number}")
        return "Counted."

    async def echo(text: str) -> str:
        """Say it back."""
        return text

    agent = Agent(ScriptedModel([]), tools=[echo], engine=count, store="memory")
    run = agent.run_sync("Count")
    assert len(run.steps) > 2000
    visit(agent, run=run)
    expect(ending(page)).to_contain_text("Counted.")
    expect(row(page, "echo").first).to_contain_text("item 0")
    page.keyboard.press("End")
    expect(row(page, "echo").last).to_contain_text("item 999")
    expect(row(page, "Answer")).to_be_in_viewport()
    assert page.locator("main *").count() < 1000


def test_a_huge_result_is_shown_a_part_at_a_time(page, visit):
    def dump() -> str:
        """Everything."""
        return "word " * 200_000

    agent = Agent(ScriptedModel([Call("dump"), "Long."]), tools=[dump], store="memory")
    visit(agent, run=agent.run_sync("Dump it"))
    row(page, "dump").click()
    button(page, "Show more (20,000 of 1,000,000 characters)").click()
    expect(button(page, "Show more (40,000 of 1,000,000 characters)")).to_be_attached()
