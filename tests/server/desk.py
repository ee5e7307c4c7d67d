"""A user's module. The model calls the tools that its task names, one a turn."""

import asyncio
import logging
import uuid
import warnings
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI

from ponder import Agent, Call, ToolContext, tool
from ponder.server import Caller, Server
from ponder.testing import ScriptedModel

HOSTILE = "\x1b]0;owned\x07\x1b[2J\x9b1m"


def write(line):
    with Path("ledger").open("a") as ledger:
        ledger.write(f"{line}\n")


async def _opened():
    while not Path("gate").exists():
        await asyncio.sleep(0.02)


def pay(ctx: ToolContext) -> str:
    write(f"pay {ctx.deps}")
    return "paid"


@tool(approval=True)
def refund() -> str:
    write("refund")
    return "refunded"


async def ship() -> str:
    write("ship")
    await _opened()
    return "shipped"


@tool(repeatable=True)
async def think() -> str:
    write("think")
    await _opened()
    return "thought"


def echo(text: str) -> str:
    print("printed", text)
    warnings.warn(f"warned {text}", stacklevel=1)
    logging.getLogger("desk").warning("logged %s", text)
    return text


@tool(repeatable=True)
def recite() -> str:
    return uuid.uuid4().hex * 30_000


def reply(request):
    results = [message.content for message in request.messages if message.role == "tool"]
    task = next(message.content for message in request.messages if message.role == "user")
    name = next(iter(task.split()[len(results) :]), None)
    return Call(name, {"text": HOSTILE} if name == "echo" else {}) if name else " ".join(results)


def complain(event):
    if getattr(event, "type", None) == "tool_result":
        raise ValueError(f"raised {event.content}")


class Unprintable(Exception):
    pass


def broken():
    class Store:
        lease = request_cancel = info = read = delete = close = print

        async def runs(self, **_):
            raise Unprintable(f"uncaught {HOSTILE}")

    return Agent(store=Store())


agent = Agent(ScriptedModel(reply), tools=[pay, refund, ship, think], name="desk", store="runs.db")
noisy = agent.replace(tools=[echo], on_event=complain)
wordy = agent.replace(tools=[recite])
sales = agent.replace(name="sales")
unnamed = agent.replace(name="agent")
deps = "till"


def authenticate(request):
    return Caller("ada") if request.headers.get("authorization") == "Bearer ada" else None


def app():
    resources = {}

    @asynccontextmanager
    async def lifespan(_):
        resources["till"] = "their till"
        yield
        write("closed")

    theirs = FastAPI(lifespan=lifespan)
    server = Server(agent, token="open-sesame", deps_for=lambda run: resources["till"])
    server.mount(theirs, "/agent")
    return theirs
