"""Answering every kind of pause."""

import asyncio
from decimal import Decimal
from typing import Any

import pytest
from page.browser import button, ending, field, row
from playwright.sync_api import expect

from ponder import Agent, Run, tool
from ponder.core.messages import Call
from ponder.testing import ScriptedModel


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
    lines = field(page, "lines")
    edited = lines.input_value().replace("  1\n", f"  {big + 2}\n")
    lines.fill("[1,")
    button(page, "Approve as edited").click()
    expect(page.get_by_role("alert")).to_contain_text("lines is not valid JSON")
    lines.fill(edited)
    field(page, "amount").fill("12345678901234567890.10")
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
    field(cards, "order").fill("8")

    agent.run_sync("Second")
    expect(cards.get_by_role("link")).to_have_text(["First", "Second"])
    expect(page).to_have_title("(2) Ponder")
    expect(field(cards, "order")).to_have_value("8")

    button(cards.last, "Approve").click()
    expect(cards.get_by_role("status").last).to_have_text("Approved")
    button(page, "Clear answered").click()
    expect(cards.get_by_role("link")).to_have_text(["First"])
    button(cards, "Approve as edited").click()
    expect(page).to_have_title("Ponder")
    cards.get_by_role("link").click()
    expect(row(page, "Approved by ops")).to_contain_text("order=8")


def test_a_double_click_answers_one_pause(page, visit):
    calls = [Call("refund", {"order": 1}), Call("refund", {"order": 2})]
    agent = Agent(ScriptedModel([calls, "Done."]), tools=[refund])
    run = agent.run_sync("Refund both")
    visit(agent, run=run)
    button(page, "Approve").first.click()
    expect(page.get_by_role("article")).to_have_count(1)
    button(page, "Approve").dispatch_event("click", {"detail": 2})
    expect(button(page, "Approve")).to_be_enabled()
    expect(page.locator(".title")).to_contain_text("paused")
    waiting = agent.resume_sync(run.run_id).pauses
    assert [pause.arguments for pause in waiting] == [{"order": 2}]
