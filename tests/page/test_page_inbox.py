"""Answering every kind of pause."""

import asyncio
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from page.browser import button, ending, everywhere, field, link, row, said, verdicts
from page.desk import wait_for
from playwright.sync_api import expect
from pydantic import BaseModel, Field, field_validator

from ponder import Agent, Approve, Reject, Run, tool
from ponder.core.messages import Call
from ponder.testing import ScriptedModel
from ponder.tools.live import LIVE, InputNeeded


def calling(function, **arguments):
    """An agent that makes one call, and answers with what it is told of the result."""
    script = [Call(function.name, arguments), lambda request: request.messages[-1].content]
    return Agent(ScriptedModel(script), tools=[function])


@tool(approval=True)
def refund(order: int) -> str:
    """Pay back."""
    return "Paid."


def approval():
    return calling(refund, order=7)


def unknown_outcome():
    tries = []

    @tool(timeout=0.05)
    async def charge() -> str:
        """Take the money."""
        tries.append(1)
        if len(tries) == 1:
            await asyncio.Event().wait()
        return "Charged at the second try."

    return calling(charge)


def asking(kind):
    async def ask(run: Run):
        options = ["Red", "Blue"] if kind == "question" else []
        return repr(await run.ask_human("Which?", kind=kind, options=options))

    return lambda: Agent(ScriptedModel([]), engine=ask)


def wait():
    async def nap(run: Run):
        await run.sleep(86_400)
        return "Awake."

    return Agent(ScriptedModel([]), engine=nap)


@pytest.mark.parametrize(
    ("make", "choice", "typed", "confirm", "answer"),
    [
        (approval, "Approve", None, None, "Paid."),
        (approval, "Reject", "Too late", "Reject", "Too late"),
        (approval, "Give a result", "Paid in cash", "Send", "Paid in cash"),
        (asking("question"), "Blue", None, None, "Respond(value='Blue'"),
        (asking("question"), None, "42", "Send", "Respond(value='42'"),
        (asking("question"), "Decline", None, "Decline", "Reject(reason=None"),
        (asking("review"), "Approve", None, None, "Approve("),
        (asking("review"), "Respond", "Shorter", "Send", "Respond(value='Shorter'"),
        (wait, "Stop waiting", None, None, "Awake."),
        (unknown_outcome, "It happened", "Receipt 5", "Send", "Receipt 5"),
        (unknown_outcome, "Run it again", None, "Run it again", "second try"),
        (unknown_outcome, "Give up", "Ask the bank", "Give up", "Ask the bank"),
    ],
)
def test_each_answer_reaches_the_run(page, visit, make, choice, typed, confirm, answer):
    agent = make()
    assert agent.run_sync("The task").status == "paused"
    visit(agent, "inbox")
    card = page.get_by_role("article")
    if choice:
        button(card, choice).click()
    if typed:
        card.get_by_role("textbox").fill(typed)
    if confirm:
        button(card, confirm).click()
    expect(card).to_contain_class("settled")
    card.get_by_role("link", name="The task").click()
    expect(ending(page)).to_contain_text(answer)


def test_an_edit_changes_nothing_else(page, visit):
    got = {}

    @tool(approval=True)
    def pay(account: int, amount: Decimal, memo: str, code: str, lines: list[Any]) -> str:
        """Pay."""
        got.update(account=account, amount=amount, memo=memo, code=code, lines=lines)
        return "Paid."

    big = 2**64 + 1
    agent = calling(
        pay,
        account=big,
        amount="1.10",
        memo="a\r\n\u202eb",
        code="007",
        lines=[big, 2.0, "1.50", 1],
    )
    visit(agent, run=agent.run_sync("Pay"))
    expect(page.get_by_role("article").locator("dd")).to_contain_text(
        [str(big), "1.10", r'"a\r\n\u202eb"', "007"]
    )
    button(page, "Edit").click()
    field(page, "Lines 4").fill(str(big + 2))
    field(page, "Amount").fill("12345678901234567890.10")
    field(page, "Memo").fill('"a')
    button(page, "Approve as edited").click()
    expect(page.get_by_role("alert")).to_contain_text("Memo is not valid JSON. Check its quotes")
    field(page, "Memo").fill(r'"a\r\n\u202eb"')
    button(page, "Approve as edited").click()
    expect(ending(page)).to_contain_text("Paid.")
    assert repr(got) == repr(
        {
            "account": big,
            "amount": Decimal("12345678901234567890.10"),
            "memo": "a\r\n\u202eb",
            "code": "007",
            "lines": [big, 2.0, "1.50", big + 2],
        }
    )


def test_cards_keep_their_places_and_what_was_typed(page, visit):
    def reply(request):
        return "Done." if request.messages[-1].role == "tool" else Call("refund", {"order": 7})

    agent = Agent(ScriptedModel(reply), tools=[refund])
    visit(agent, "inbox")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    field(page, "Answer as").fill("ops")
    cards = page.get_by_role("article")
    agent.run_sync("First")
    button(cards, "Edit").click()
    field(cards, "Order").fill("8")

    agent.run_sync("Second")
    expect(cards.get_by_role("link")).to_have_text(["First", "Second"])
    expect(page).to_have_title("(2) Ponder")
    expect(field(cards, "Order")).to_have_value("8")

    button(cards.last, "Approve").click()
    expect(verdicts(page)).to_have_text(["Approved by ops"])
    button(page, "Clear answered").click()
    expect(cards.get_by_role("link")).to_have_text(["First"])
    button(cards, "Approve as edited").click()
    expect(page).to_have_title("Ponder")
    cards.get_by_role("link").click()
    expect(row(page, "Approved by ops")).to_contain_text("order=8")


def centre(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@everywhere
@pytest.mark.parametrize("view", ["run", "chat?thread=t"])
def test_a_second_click_in_the_same_place_pays_nothing(page, visit, desk, view):
    run = desk.run("Refund 10 and 20", thread="t")
    visit(desk, view, run=run if view == "run" else None)
    expect(page.get_by_role("article")).to_have_count(2)
    place = centre(button(page, "Approve").first)
    page.mouse.click(*place)
    expect(verdicts(page)).to_have_text(["Approved"])
    wait_for(lambda: desk.paid and desk.pending())
    page.mouse.click(*place)

    button(page, "Reject").click()
    button(page, "Reject").press("Enter")
    expect(page.get_by_role("main")).to_contain_text("Result: Paid 10.")
    assert desk.paid == [10]


def test_a_card_that_comes_up_under_the_pointer_takes_no_click(page, visit):
    script = [Call("refund", {"order": 1}), Call("refund", {"order": 2}), "Done."]
    agent = Agent(ScriptedModel(script), tools=[refund])
    page.add_init_script("performance.now = () => 0")  # the clicks are close, on any machine
    visit(agent, run=agent.run_sync("Refund both"))
    place = centre(button(page, "Approve"))
    page.mouse.click(*place)
    expect(page.get_by_role("article").locator("dd pre")).to_have_text(["2"])
    assert centre(button(page, "Approve")) == place
    page.mouse.click(*place)
    expect(page.get_by_role("alert")).to_contain_text("did not count")

    page.mouse.move(0, 0)
    page.mouse.click(*place)
    expect(ending(page)).to_contain_text("Done.")


@everywhere
@pytest.mark.parametrize("view", ["run", "inbox"])
def test_a_second_approval_is_taken_while_the_first_tool_runs(page, visit, desk, view):
    run = desk.run("Refund 10 and 20")
    desk.bank.clear()
    visit(desk, view, run=run if view == "run" else None)
    cards = page.get_by_role("article")
    button(cards.first, "Approve").click()
    wait_for(lambda: desk.paid == [10])
    for _ in range(2):  # the page has seen the run at work
        page.wait_for_event("requestfinished", lambda request: "/api/pauses" in request.url)
    button(cards.last, "Approve").click()
    expect(verdicts(page)).to_have_text(["Approved", "Approved"])
    desk.bank.set()
    wait_for(lambda: desk.paid == [10, 20])


@everywhere
def test_the_oldest_pause_can_be_answered_however_many_follow(page, visit, desk):
    desk.run("Refund 1")
    visit(desk, "inbox")
    cards = page.get_by_role("article")
    expect(cards).to_have_count(1)
    desk.run_many(f"Refund {amount}" for amount in range(2, 204))  # more than a page
    expect(cards).to_have_count(203)
    expect(page.locator(".settled")).to_have_count(0)
    button(cards.first, "Approve").click()
    wait_for(lambda: desk.paid == [1])


@everywhere
def test_a_card_that_was_settled_elsewhere_says_how_and_by_whom(page, visit, desk):
    edited, rejected = desk.run("Refund 90"), desk.run("Refund 80")
    visit(desk, "inbox")
    cards = page.get_by_role("article")
    expect(cards).to_have_count(2)
    below = cards.last.bounding_box()["y"]
    answer = Approve({"amount": "45.50"}, by="olga")
    desk.agent.resume_sync(edited.run_id, {edited.pauses[0].id: answer})
    expect(verdicts(page)).to_have_text(['Approved by olga with amount="45.50"'])
    expect(cards.first.locator("del")).to_have_text("90")
    assert cards.last.bounding_box()["y"] == below

    def come_second(route):
        desk.agent.resume_sync(rejected.run_id, {rejected.pauses[0].id: Reject("No", by="sam")})
        route.continue_()

    page.route("**/resume?", come_second)
    button(cards.last, "Approve").click()
    expect(verdicts(page).last).to_have_text("Rejected by sam No")
    expect(cards.last.get_by_role("alert")).to_contain_text("your answer was not used")
    assert desk.paid == [Decimal("45.50")]


@everywhere
def test_ages_keep_up_with_the_clock(page, visit, desk):
    desk.run("Refund 90")
    page.clock.install()
    visit(desk, "inbox")
    expect(page.locator("time")).to_be_visible()
    page.clock.fast_forward("03:05:00")
    expect(page.locator("time")).to_have_text("3 h ago")


@everywhere
def test_giving_up_on_an_unknown_outcome_is_no_rejection(page, visit, desk):
    desk.run("Ship it", thread="t")
    visit(desk, "inbox")
    button(page, "Give up").click()
    button(page, "Give up").press("Enter")
    expect(verdicts(page)).to_have_text(["Left unknown It may have taken effect."])
    link(page, "Ship it").click()
    expect(said(page, "assistant")).to_be_visible()
    expect(page.locator(".call .state")).to_have_text("outcome unknown")
    link(page, "Trace").click()
    expect(row(page, "Left unknown")).to_be_visible()
    expect(ending(page)).to_contain_text("ship(order=7) was started")
    assert "Rejected" not in page.get_by_role("main").inner_text()
    assert desk.shipped == [7]


@everywhere
def test_an_amount_must_be_a_number(page, visit, desk):
    visit(desk, run=desk.run("Refund 90"))
    button(page, "Edit").click()
    amount = field(page, "Amount")
    expect(amount).to_have_accessible_description("In euros.")
    for typed, advice in [
        ("true", "Amount must be a number"),
        ("12,50", "Amount needs a point in place of the comma: 12.50"),
        ("1,250", "Amount must be a number"),
        ("", "Amount can't be empty."),
    ]:
        amount.fill(typed)
        amount.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(advice)
    amount.fill(" 12.50 ")
    amount.press("Enter")
    expect(ending(page)).to_contain_text("Paid 12.50.")
    assert desk.paid == [Decimal("12.50")]


class Line(BaseModel):
    sku: str
    units: Annotated[int, Field(ge=1)] = 1

    @field_validator("sku")
    @classmethod
    def _known(cls, sku):
        if sku == "Z9":
            raise ValueError("we don't sell Z9")
        return sku


def test_the_form_is_made_from_the_tools_schema(page, visit):
    got = {}

    @tool(approval=True)
    def order(
        lines: list[Line],
        speed: Literal["post", "courier"],
        day: date,
        gift: bool = False,
        note: str | None = None,
        tip: float = 0.0,
    ) -> str:
        """Order."""
        got.update(lines=lines, speed=speed, day=day, gift=gift, note=note, tip=tip)
        return "Ordered."

    lines = [{"sku": "A1"}, {"sku": "B2", "units": 3}]
    agent = calling(order, lines=lines, speed="post", day="2026-03-02", note="Ring", tip=2.5)
    visit(agent, run=agent.run_sync("Order"))
    button(page, "Edit").click()
    button(page, "Remove Lines 1").click()
    button(page, "Add to Lines").click()
    page.get_by_label("Speed").select_option("courier")
    page.get_by_label("Gift").select_option("Yes")
    page.get_by_label("Day").fill("2026-04-01")
    for name in ("Note", "Tip"):
        field(page, name).fill("")
    for sku, units, advice in [
        ("", "", "Sku can't be empty."),
        ("C3", "0", "Units must be at least 1."),
        ("C3", "1.5", "Units must be a whole number."),
        ("Z9", "2", "we don't sell Z9"),
    ]:
        field(page, "Sku").last.fill(sku)
        field(page, "Units").last.fill(units)
        field(page, "Units").last.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(advice)
    expect(page.get_by_role("alert")).not_to_contain_text("Expected")
    field(page, "Sku").last.fill("C3")
    field(page, "Units").last.press("Enter")
    expect(ending(page)).to_contain_text("Ordered.")
    assert got == {
        "lines": [Line(sku="B2", units=3), Line(sku="C3", units=2)],
        "speed": "courier",
        "day": date(2026, 4, 1),
        "gift": True,
        "note": None,
        "tip": 0.0,
    }


def test_a_question_with_a_schema_is_a_form(page, visit):
    seats = [{"const": "w", "title": "Window"}, {"const": "a", "title": "Aisle"}]
    fields = {
        "seat": {"type": "string", "oneOf": seats},
        "row": {"type": "integer", "title": "Row number", "default": 4},
        "meal": {"type": "boolean"},
    }

    async def book() -> dict:
        """Book a seat. It asks as an MCP server's tool does."""
        for _, answer in LIVE.get().answers:
            return answer.value
        raise InputNeeded("Where?", [], {"properties": fields, "required": ["seat"]}, None)

    agent = calling(tool(book))
    agent.run_sync("Book", thread="t")
    visit(agent, "chat?thread=t")
    expect(field(page, "Row number")).to_have_value("4")
    expect(page.locator(".call .state")).to_have_text("waiting")
    page.get_by_label("Seat").select_option("Aisle")
    button(page.get_by_role("article"), "Send").click()
    expect(said(page, "assistant")).to_have_text('{"seat": "a", "row": 4}')
