"""A user's agents. The model reads a task such as `refund 5, refund 9` as the calls to make."""

import asyncio
import os
import signal
import sys
from pathlib import Path

from ponder import Agent, Call, Limits, ToolContext, register_engine, tool
from ponder.engines import ReAct
from ponder.packs import Pack, Planning
from ponder.testing import ScriptedModel
from ponder.toolkits.human import ask_human

print("Opening the shop")

HOSTILE = "\x1b]0;owned\x07\x1b[2J\x9b1m[bold red]x[/nope]"


def write(line):
    with Path("ledger").open("a") as ledger:
        ledger.write(line + "\n")


@tool(approval=True)
def refund(amount: int, note: str = "") -> str:
    write(f"refund {amount} {note}".strip())
    return f"refunded {amount}"


def ship() -> str:
    first = not Path("ledger").exists()
    write("ship")
    if first:
        os.kill(os.getpid(), signal.SIGKILL)
    return "shipped"


@tool(repeatable=True)
async def think() -> str:
    if not Path("ledger").exists():
        write("think")
        print("thinking hard", file=sys.stderr, flush=True)
        await asyncio.sleep(60)
    return "thought it over"


def owner(ctx: ToolContext[str]) -> str:
    print("Looking up the owner")
    return ctx.deps


def reply(request):
    last = request.messages[-1]
    if last.role == "tool":
        return " | ".join(m.content for m in request.messages if m.role == "tool")
    calls = [call(*words.split()) for words in last.content.split(", ")]
    said = [message.content for message in request.messages if message.role == "user"]
    return calls if all(calls) else "heard " + " + ".join(said)


def call(word, *rest):
    match word:
        case "refund":
            return Call("refund", {"amount": int(rest[0]), "note": "ok" if rest[1:] else ""})
        case "hostile":
            return Call("refund", {"amount": 1, "note": HOSTILE})
        case "colour":
            return Call("ask_human", {"question": "Which colour?", "options": ["red", "blue"]})
        case "ship" | "think" | "owner":
            return Call(word)


async def editorial(run):
    await run.sleep(3600)
    verdict = await run.ask_human("Publish this draft?", kind="review")
    return getattr(verdict, "value", "as it was")


async def find_owner():
    return "the co-op"


register_engine("hasty", ReAct(max_steps=1), replace=True)
agent = Agent(ScriptedModel(reply), tools=[refund, ship, think, owner, ask_human], name="shop")
stored = agent.replace(store="shop.db")
editor = agent.replace(engine=editorial)
frugal = agent.use(Pack("frugal", defaults={"limits": Limits(turns=1)}))
patient = agent.configure(Planning(max_steps=50))
modelless = Agent(name="modelless")


def build():
    return agent.replace(name="built")
