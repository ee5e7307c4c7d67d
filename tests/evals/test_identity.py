"""Which agents count as the same one, when a comparison is continued."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from ponder import Agent, Call
from ponder.engines import ReAct, Supervisor
from ponder.evals.identity import fingerprint
from ponder.models import OpenAIChat
from ponder.packs import RAG
from ponder.testing import ScriptedModel
from ponder.toolkits import CSVToolkit, SQLToolkit

pytestmark = pytest.mark.slow

APP = """
from pydantic import BaseModel
from ponder import Agent
from ponder.engines import Supervisor
from ponder.evals.identity import fingerprint
from ponder.models import OpenAIChat
from ponder.packs import RAG
from ponder.toolkits import CSVToolkit, DateToolkit, SQLToolkit, WebToolkit, calculator

RATES = {"vat": 20, "kinds": {"a", "b", "c"}}

class Answer(BaseModel):
    total: int

def rate():
    return RATES["vat"] + 0

def tax(amount: int) -> int:
    return amount * rate()

tools = [tax, calculator, DateToolkit(), WebToolkit(), CSVToolkit(data="a\\n1"), SQLToolkit("a.db")]
worker = Agent(name="clerk", description="Sums", tools=tools, output=Answer).use(RAG(["text"]))
agent = Agent(OpenAIChat("m", base_url="http://127.0.0.1:1"), engine=Supervisor([worker]))
"""


@pytest.fixture(autouse=True)
def databases(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.db", "b.db"):
        with closing(sqlite3.connect(name)) as database:
            database.execute("CREATE TABLE t(x)")


def of(source):
    exec(source, names := {"__name__": "app"})
    return fingerprint(names["agent"])


def test_it_is_the_same_in_another_process():
    command = [sys.executable, "-c", APP + "print(fingerprint(agent))"]
    first, second = (subprocess.check_output(command) for _ in range(2))
    assert first == second


def test_an_edit_to_code_or_data_makes_another_agent():
    edits = [
        ("amount * rate", "amount + rate"),
        ("+ 0", "+ 1"),
        ("20", "21"),
        ("total: int", "total: float"),
        ("n1", "n2"),
        ("a.db", "b.db"),
        ('"a.db"', '"a.db", max_rows=5'),
        ('"text"', '"other"'),
        ('"m"', '"m", temperature=1'),
    ]
    assert len({of(APP), *(of(APP.replace(*edit)) for edit in edits)}) == len(edits) + 1
    assert of("# A comment\n" + APP) == of(APP)
    assert fingerprint(Agent(engine=ReAct(max_steps=3))) != fingerprint(Agent())


def test_a_new_key_does_not():
    one, other = (OpenAIChat("m", api_key=key, timeout=len(key)) for key in ("old", "newer"))
    assert fingerprint(Agent(one)) == fingerprint(Agent(other))


async def test_nor_does_being_used():
    calls = [Call("sql_query", {"query": "SELECT y FROM t"}), Call("csv_info")]
    with CSVToolkit(data="a\n1") as table:
        agent = Agent(ScriptedModel([calls, "Done."]), tools=[SQLToolkit("a.db"), table])
        agent = agent.use(RAG(["text"]))
        boss = Agent(engine=Supervisor([agent]))
        before = fingerprint(boss)
        assert (await agent.run("text")).output == "Done."
        assert fingerprint(boss) == before
