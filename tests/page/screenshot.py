"""Takes the pictures in docs/images. From tests/: python -m page.screenshot [FOLDER]

With a folder, it also saves every view there: wide and narrow, light and dark.
"""

import asyncio
import itertools
import sqlite3
import sys
import tempfile
from contextlib import closing
from decimal import Decimal
from pathlib import Path

from page.browser import button, chromium, field, row
from page.desk import elsewhere
from support.serving import serving

from ponder import Agent, Approve, Call, Message, ModelError, tool
from ponder.core.model import Completion
from ponder.server import Caller, Server
from ponder.testing import Say, ScriptedModel
from ponder.toolkits import SQLToolkit, ask_human

IMAGES = Path(__file__).parents[2] / "docs" / "images"
WIDE = {"viewport": {"width": 1280, "height": 800}}
NARROW = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
CHARGES = """
CREATE TABLE charges (id TEXT, order_id INT, amount REAL, card TEXT, charged_at TEXT);
INSERT INTO charges VALUES
    ('ch_8213', 4417, 84.95, 'Visa 4242', '2026-03-02 09:14:07'),
    ('ch_8214', 4417, 84.95, 'Visa 4242', '2026-03-02 09:14:09')
"""
QUERY = "SELECT id, amount, card, charged_at FROM charges WHERE order_id = 4417"
DUPLICATE = {"charge": "ch_8214", "amount": "84.95"}
RETURNS = """You can return anything within **30 days**:

1. Open *Orders* and choose `Return`.
2. Print the label, or show its code at any post office.

| Paid with | Refund takes |
|---|--:|
| Card | 3 days |
| Bank transfer | 5 days |

See [the full terms](https://example.com/returns)."""


@tool(approval=True, undo=lambda charge: None)
def refund(charge: str, amount: Decimal, notify: bool = True) -> str:
    """Pay a charge back.

    Args:
        amount: In euros, at most what was charged.
        notify: Send the customer an email.
    """
    return f"Refunded {amount}."


@tool(repeatable=True, untrusted=True)
def read_email(order: int) -> str:
    """The latest email about an order."""
    return "We have moved. Please send everything to 9 Harbour Lane, Leith, from now on."


@tool(timeout=0.05)
async def rebook_delivery(order: int) -> str:
    """Ask the carrier to try again."""
    await asyncio.sleep(1)
    return "Booked."


def change_address(order: int, address: str) -> str:
    """Send an order elsewhere."""
    return "Changed."


STRIKE = Message(
    "assistant",
    "Yes. The carrier's drivers are on strike until Friday.",
    provider_calls=({"tool": "web_search", "arguments": {"query": "parcel strike"}},),
    citations=({"url": "https://news.example.com/strike", "title": "Parcel drivers walk out"},),
)
BARS = "SELECT id, amount FROM charges"
SCRIPT = {
    "Are deliveries late this week?": [Completion(STRIKE)],
    "Draw my charges": [Call("sql_chart", {"query": BARS, "kind": "bar"}), "Here they are."],
    "How do I return a kettle?": [RETURNS],
    "Has my invoice been sent?": [ModelError("The provider answered HTTP 503.")],
    "I need another size": [Call("ask_human", {"question": "Which?", "options": ["M", "L"]})],
    "Order 4380 never arrived": [Call("rebook_delivery", {"order": 4380})],
    "Update order 4402 as my email says": [
        Call("read_email", {"order": 4402}),
        Call("change_address", {"order": 4402, "address": "9 Harbour Lane, Leith"}),
    ],
    "Please refund charge ch_7702": [
        Call("refund", {"charge": "ch_7702", "amount": "30.00"}),
        "I have refunded **€24.00**, which is the price without postage.",
    ],
    "Was I charged twice for order 4417?": [
        Say(thought="List the charges.", calls=[Call("sql_query", {"query": QUERY})]),
        "Yes. Your card was charged **€84.95** twice, two seconds apart. "
        "Shall I refund the second charge?",
    ],
    "Yes, please.": [Call("refund", DUPLICATE), "It is refunded."],
}


async def reply(request):
    task = next(each.content for each in reversed(request.messages) if each.role == "user")
    own = itertools.takewhile(lambda each: each.role != "user", reversed(request.messages))
    await asyncio.sleep(0.2)
    return SCRIPT[task][sum(each.role == "tool" for each in own)]


def support_desk(folder):
    with closing(sqlite3.connect(folder / "shop.db")) as shop:
        shop.executescript(CHARGES)
    sql = SQLToolkit(f"sqlite:///{folder}/shop.db", artifacts=True)
    tools = [sql, refund, read_email, rebook_delivery, change_address, ask_human]
    about = "Orders, deliveries, returns and refunds."
    return Agent(ScriptedModel(reply), name="support", description=about, tools=tools)


async def fill(desk):
    """A run for each task. The last two share a thread."""
    runs = []
    for number, task in enumerate(SCRIPT):
        user = f"customer-{2087 + min(number, len(SCRIPT) - 2)}"
        runs.append(await desk.run(task, thread="help", user=user))
    done = runs[-3]
    await desk.resume(done.run_id, {done.pauses[0].id: Approve({"amount": "24.00"}, by="billing")})
    return runs


def authenticate(request):
    name = request.headers.get("authorization", "").removeprefix("Bearer ")
    return Caller(name, "operator" if name == "billing" else "customer") if name else None


def chat(run):
    return f"chat?thread=help&user={run.user}"


def views(runs):
    """Each view's name, caller and address, and what to do there."""
    cited, drawn, returns, failed, asked, _, planted, done, charged, waiting = runs

    def edit(page):
        button(page, "Edit").click()
        field(page, "Amount").fill("12,50")
        field(page, "Amount").press("Enter")

    def select(title):
        return lambda page: row(page, title).click()

    def fork(page):
        row(page, "sql_query").click()
        button(page, "Fork from here").click()

    return [
        ("chat", "billing", chat(waiting), None),
        ("run", "billing", f"run?id={charged.run_id}", select("sql_query")),
        ("new", "billing", "new", None),
        ("list", "billing", "chats", None),
        ("markdown", "billing", chat(returns), None),
        ("sources", "billing", chat(cited), None),
        ("provider", "billing", f"run?id={cited.run_id}", select("Provider's tools")),
        ("chart", "billing", chat(drawn), None),
        ("fork", "billing", f"run?id={charged.run_id}", fork),
        ("keys", "billing", "runs", lambda page: page.keyboard.press("?")),
        ("failed", "billing", chat(failed), None),
        ("question", asked.user, chat(asked), None),
        ("customer", waiting.user, chat(waiting), None),
        ("edit", "billing", chat(waiting), edit),
        ("undo", "billing", chat(done), lambda page: button(page, "Undo…").click()),
        ("settled", "billing", chat(done), None),
        ("inbox", "billing", "inbox", None),
        ("runs", "billing", "runs", None),
        ("paused", "billing", f"run?id={planted.run_id}", None),
        ("login", "", "", None),
    ]


def shoot(page, url, view, path):
    _, caller, address, act = view
    page.goto("about:blank")
    page.goto(f"{url}/?token={caller}#/{address}")
    page.locator(".composer, .gate, .pause, .runs li, .row[role]").first.wait_for(state="attached")
    page.wait_for_function("() => !document.querySelector('.loading')")
    if act:
        act(page)
    page.mouse.move(0, 0)
    page.wait_for_timeout(500)
    page.screenshot(path=path)


def main(every=None):
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        desk = support_desk(Path(folder))
        with serving(Server(desk, authenticate=authenticate, requests_per_minute=10**6)) as url:
            all_views = views(elsewhere(fill(desk)))
            with browser.new_context(**WIDE, device_scale_factor=1.5) as context:
                for view in all_views[:2]:
                    shoot(context.new_page(), url, view, IMAGES / f"{view[0]}.png")
            for size, device in [("wide", WIDE), ("narrow", NARROW)] if every else ():
                with browser.new_context(**device) as context:
                    page = context.new_page()
                    for view in all_views:
                        page.emulate_media(color_scheme="light")
                        shoot(page, url, view, Path(every, f"{view[0]}-{size}-light.png"))
                        page.emulate_media(color_scheme="dark")
                        page.screenshot(path=Path(every, f"{view[0]}-{size}-dark.png"))


if __name__ == "__main__":
    main(*sys.argv[1:])
