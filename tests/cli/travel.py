"""A user's agent, and its next release, in which `upgrade` takes another argument."""

import os
import signal
from pathlib import Path

from ponder import Agent, Call, tool
from ponder.stores import SQLiteStore
from ponder.testing import ScriptedModel


def write(line):
    with Path("ledger").open("a") as ledger:
        ledger.write(line + "\n")


def cancel(city):
    write(f"cancel {city}")
    if os.environ.get("DIE"):
        os.kill(os.getpid(), signal.SIGKILL)


@tool(undo=cancel)
def book(city: str) -> None:
    write(f"book {city}")


def email() -> None:
    write("email")


def upgrade_to(floor: int) -> None:
    write(f"upgrade {floor}")


def reply(request):
    takes = {spec.name: spec.parameters["properties"] for spec in request.tools}
    words = [m.content for m in request.messages if m.role == "user"][-1].splitlines()[-1].split()
    given = {"city": "Oslo", "floor": 9}
    calls = [Call(word, {name: given[name] for name in takes[word]}) for word in words]
    return [*calls, "Done."][sum(m.role == "tool" for m in request.messages)]


upgrade = tool(lambda: write("upgrade"), name="upgrade", approval=True)
agent = Agent(ScriptedModel(reply), tools=[book, email, upgrade], name="travel")
newer = agent.replace(tools=[book, email, tool(upgrade_to, name="upgrade", approval=True)])
other = Agent(ScriptedModel(reply), name="other")
brief = agent.replace(store=SQLiteStore("brief.db", lease_seconds=2))
