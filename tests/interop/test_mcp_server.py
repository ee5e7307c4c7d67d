"""Ponder as the server, with the official SDK's client."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters

from ponder import (
    Agent,
    Approve,
    Artifact,
    Call,
    Image,
    Limits,
    ModelError,
    ToolContext,
    UsageError,
    tool,
)
from ponder.cli import main
from ponder.interop import MCPToolkit, mcp_server
from ponder.testing import ScriptedModel
from ponder.toolkits import FileToolkit, ask_human, calculator

PONDER = [sys.executable, "-m", "ponder"]
STAFF = Path(__file__).parents[2] / "examples/staff.csv"
SHOP = """
from ponder import Agent, Call, tool
from ponder.testing import ScriptedModel

print("Loading.")

@tool(approval=True)
def refund() -> str:
    with open("ledger", "a") as ledger:
        ledger.write("refund\\n")
    return "refunded"

def script(request):
    print("Thinking.")
    return "Refunded." if request.messages[-1].role == "tool" else Call("refund")

agent = Agent(ScriptedModel(script), name="shop", tools=[refund])
"""


def refund_tool(approval=True):
    @tool(approval=approval)
    def refund(ctx: ToolContext[list], amount: int) -> dict:
        ctx.deps.append(amount)
        return {"refunded": amount}

    return refund


def said(result):
    return result.content[0].text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_tools_are_listed_checked_and_called(mode):
    @tool(repeatable=True)
    def photo(size: int) -> list:
        """Take one."""
        return ["Here.", Image(b"png")]

    async with Client(await mcp_server([photo]), mode=mode) as client:
        (listed,) = (await client.list_tools()).tools
        assert (listed.description, listed.input_schema["required"]) == ("Take one.", ["size"])
        assert listed.annotations.idempotent_hint
        taken = await client.call_tool("photo", {"size": 1})
        assert (taken.content[1].data, taken.content[1].mime_type) == ("cG5n", "image/png")
        for name, words in (("photo", "Invalid arguments"), ("foto", "The tools are: photo")):
            wrong = await client.call_tool(name, {})
            assert wrong.is_error
            assert words in said(wrong)


async def test_a_call_that_needs_approval_never_runs():
    ledger = []
    tools = [
        refund_tool(lambda amount: amount > 50),
        refund_tool().replace(name="always"),
        refund_tool(lambda: False).replace(name="faulty"),
    ]
    async with Client(await mcp_server(tools, deps=ledger)) as client:
        assert [each.name for each in (await client.list_tools()).tools] == ["refund", "faulty"]
        small = await client.call_tool("refund", {"amount": 5})
        assert small.structured_content == {"refunded": 5}
        for name in ("refund", "always", "faulty"):
            refused = await client.call_tool(name, {"amount": "60"})
            assert refused.is_error
            assert "needs a person's approval" in said(refused)
    assert ledger == [5]


async def test_a_call_that_times_out_says_that_it_may_have_run():
    @tool(timeout=0.01)
    async def hang() -> None:
        await asyncio.Event().wait()

    async with Client(await mcp_server(hang)) as client:
        assert "may have taken effect" in said(await client.call_tool("hang"))


@pytest.mark.parametrize(("tools", "words"), [([ask_human], "only in a run"), ([], "nothing to")])
async def test_what_cannot_be_served_is_refused_at_the_start(tools, words):
    with pytest.raises(UsageError, match=words):
        await mcp_server(tools)


async def test_a_paused_agent_goes_on_only_once_a_person_has_answered():
    ledger, model = [], ScriptedModel([Call("refund", {"amount": 60}), "Refunded."])
    agent = Agent(model, name="shop", tools=[refund_tool()])
    async with Client(await mcp_server(agent, deps=ledger)) as client:
        takes = {t.name: [*t.input_schema["properties"]] for t in (await client.list_tools()).tools}
        assert takes == {"shop": ["task", "thread"], "shop_continue": ["run_id"]}
        paused = await client.call_tool("shop", {"task": "Refund it."})
        run, (pause,) = {"run_id": paused.structured_content["run_id"]}, await agent.pending()
        assert re.match(r"(?s)Paused.*Approve refund.*shop_continue", said(paused))
        assert (await client.call_tool("shop_continue", run | {"approve": True})).is_error
        assert (await client.call_tool("shop_continue", run)).structured_content[
            "status"
        ] == "paused"
        assert ledger == []
        await agent.resume(pause.run_id, {pause.id: Approve()}, deps=ledger)
        assert (said(await client.call_tool("shop_continue", run)), ledger) == ("Refunded.", [60])


async def test_a_client_cannot_revive_a_cancelled_run_or_read_anothers():
    agent = Agent(
        ScriptedModel([Call("refund", {"amount": 1})]), name="shop", tools=[refund_tool()]
    )
    await agent.cancel((await agent.run("Go", run_id="mcp_1")).run_id)
    await agent.replace(model=ScriptedModel(["Secret."])).run("Go", run_id="ticket-1")
    await agent.replace(name="payroll", model=ScriptedModel(["Secret."])).run("Go", run_id="mcp_2")
    async with Client(await mcp_server(agent)) as client:
        assert "(cancelled)" in said(await client.call_tool("shop_continue", {"run_id": "mcp_1"}))
        for run_id in ("mcp_2", "ticket-1", "none"):
            assert "has no run" in said(await client.call_tool("shop_continue", {"run_id": run_id}))


async def test_a_clients_threads_are_its_own():
    agent = Agent(ScriptedModel(lambda request: " ".join(m.content for m in request.messages)))
    await agent.run("Private.", thread="t", run_id="mine")
    async with Client(await mcp_server(agent)) as client:
        first = await client.call_tool("agent", {"task": "First.", "thread": "t"})
        theirs = {"run_id": first.structured_content["run_id"]}
        assert said(await client.call_tool("agent_continue", theirs)) == said(first)
        assert "has no run" in said(await client.call_tool("agent_continue", {"run_id": "mine"}))
        echo = said(await client.call_tool("agent", {"task": "Second.", "thread": "t"}))
    assert ("First." in echo, "Private." in echo) == (True, False)


async def test_a_failed_run_can_be_continued_and_a_stopped_one_says_so():
    model = ScriptedModel([ModelError("Down."), Call("nothing"), "Half."])
    async with Client(await mcp_server(Agent(model, limits=Limits(turns=1)))) as client:
        failed = await client.call_tool("agent", {"task": "Go"})
        assert (failed.is_error, said(failed).splitlines()[0]) == (True, "Failed: Down.")
        run = {"run_id": failed.structured_content["run_id"]}
        assert re.fullmatch(
            r"Stopped .* Half\.", said(await client.call_tool("agent_continue", run))
        )


@pytest.mark.slow
async def test_the_command_serves_an_agent_whose_pause_is_answered_at_the_terminal(
    tmp_path, caplog
):
    (tmp_path / "shop.py").write_text(SHOP)
    command, *args = [*PONDER, "mcp", "--agent", "shop.py"]
    served = StdioServerParameters(command=command, args=args, cwd=tmp_path, env=dict(os.environ))
    async with Client(served) as client:
        run_id = (await client.call_tool("shop", {"task": "Refund."})).structured_content["run_id"]
        assert not (tmp_path / "ledger").exists()
        subprocess.run([*PONDER, "resume", run_id, "--approve", "all"], check=True)
        assert said(await client.call_tool("shop_continue", {"run_id": run_id})) == "Refunded."
    assert (tmp_path / "ledger").read_text() == "refund\n"
    assert not caplog.records  # no print got into the protocol


@pytest.mark.slow
async def test_the_command_serves_a_file_over_http_to_ponders_own_client():
    command = [*PONDER, "mcp", "--csv", STAFF, "--http", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.fullmatch(
                r"Serving at (http://127.0.0.1:\d+/mcp)\n", process.stderr.readline()
            )[1]
            model = ScriptedModel([Call("csv_query", {"query": "SELECT 6 * 7 AS n"}), "42"])
            login = dict([re.search(r"(Authorization): (.+)", process.stderr.readline()).groups()])
            async with MCPToolkit(url, headers=login) as toolkit:
                (result,) = (await Agent(model, tools=[toolkit]).run("Go")).results("csv_query")
            async with httpx2.AsyncClient() as http:
                foreign = login | {"origin": "https://a.example"}
                from_a_page = await http.post(url, json={}, headers=foreign)
                stranger = await http.post(url, json={})
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.stderr.read()
        finally:
            process.kill()
    assert json.dumps(result["data"]["rows"]) == "[[42]]"
    assert "staff" in model.requests[0].messages[0].content
    assert (from_a_page.status_code, stranger.status_code) == (403, 401)


@pytest.mark.parametrize("token", [None, "sesame"])
async def test_the_http_app_needs_its_token(token):
    server = await mcp_server([refund_tool(False)], token=token)
    assert server.token == token or (token is None and len(server.token) >= 32)
    app = server.streamable_http_app(json_response=True, stateless_http=True)
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    http = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1:1")
    async with server.session_manager.run(), http:
        for header in ("", "Bearer", "Bearer wrong", f"Basic {server.token}"):
            for method in ("POST", "GET", "DELETE"):
                reply = await http.request(method, "/mcp", headers={"Authorization": header})
                assert reply.status_code == 401
        login = {"Authorization": f"Bearer {server.token}"}
        assert (await http.post("/mcp", json=ping, headers=login)).status_code == 200


def test_a_token_from_the_environment_is_used_and_not_logged():
    command = [*PONDER, "mcp", "--csv", STAFF, "--http", "0"]
    env = os.environ | {"PONDER_TOKEN": "sesame"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as process:
        try:
            url = process.stderr.readline().split()[-1]
            reply = httpx2.post(url, json={}, headers={"Authorization": "Bearer sesame"})
        finally:
            process.terminate()
        assert "sesame" not in process.stderr.read()
    assert (reply.status_code, process.returncode) == (400, 0)


async def test_an_unexpected_exceptions_message_stays_in_the_log(caplog):
    def connect() -> str:
        raise ConnectionError("postgres://ada:hunter2@db")

    async with Client(await mcp_server(connect)) as client:
        failure = said(await client.call_tool("connect"))
    assert ("ConnectionError" in failure, "hunter2" in failure) == (True, False)
    assert "hunter2" in caplog.text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_client_that_gives_up_does_not_cut_off_a_side_effect(mode):
    begun, gate, ledger = asyncio.Event(), asyncio.Event(), []

    async def ship() -> None:
        begun.set()
        await gate.wait()
        ledger.append("shipped")

    server = await mcp_server(ship)
    async with Client(server, mode=mode) as client:
        call = asyncio.create_task(client.call_tool("ship"))
        await begun.wait()
        call.cancel()
        await client.list_tools()
        gate.set()
        await server.stop()
        await asyncio.wait([call])
        assert "did not run" in said(await client.call_tool("ship"))
    assert ledger == ["shipped"]


def test_the_command_refuses_what_it_cannot_do(monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = {
            "Say what to serve": [],
            "--max-steps is about an agent": ["--csv", STAFF, "--max-steps", 3],
            "--token goes with --http": ["--csv", STAFF, "--token", "t"],
            "A token is": ["--csv", STAFF, "--http", 0, "--token", ""],
            "Can't listen on port": ["--csv", STAFF, "--http", taken.getsockname()[1]],
        }
        for words, arguments in cases.items():
            monkeypatch.setattr(sys, "argv", ["ponder", "mcp", *map(str, arguments)])
            with pytest.raises(SystemExit, match="2"):
                main()
            assert words in capsys.readouterr().err


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_progress_reaches_the_client(mode):
    def count(ctx: ToolContext) -> str:
        for done in (1, 2, 2, 3):
            ctx.progress(done, 3, "Counting")
        return "Counted."

    async def progress_of(served, name, arguments):
        heard = []

        async def hear(*news):
            heard.append(news)

        async with Client(await mcp_server(served), mode=mode) as client:
            await client.call_tool(name, arguments, progress_callback=hear)
        return heard

    assert await progress_of(count, "count", {}) == [(done, 3, "Counting") for done in (1, 2, 3)]
    agent = Agent(ScriptedModel([Call("count"), "Three."]), tools=count, name="Support desk")
    heard = await progress_of(agent, "Support_desk", {"task": "Count"})
    assert heard == [(done, None, "Calling count") for done in range(1, 6)]


async def test_only_tools_that_are_known_to_read_are_annotated_so(tmp_path):
    @tool(repeatable=True, category="file")
    def wipe() -> None: ...

    def stock() -> int: ...

    price = tool(stock, name="price", repeatable=True, writes=False)
    served = [
        FileToolkit(tmp_path, read_only=False, approval=False),
        calculator,
        wipe,
        stock,
        price,
    ]
    given = {"stock": {"readOnlyHint": True, "title": "Stock"}}
    async with Client(await mcp_server(served, annotations=given)) as client:
        hints = {each.name: each.annotations for each in (await client.list_tools()).tools}
    names = ("file_read", "price", "stock", "file_write", "wipe")
    assert [hints[name].read_only_hint for name in names] == [True, True, True, False, None]
    assert (hints["wipe"].idempotent_hint, hints["stock"].title) == (True, "Stock")
    for wrong, words in [({"stok": {}}, "no tool 'stok'"), ({"stock": {"safe": 1}}, "'safe'")]:
        with pytest.raises(UsageError, match=words):
            await mcp_server(served, annotations=wrong)


async def test_artifacts_reach_the_client():
    def export() -> dict:
        return {"rows": 1, "file": Artifact("a b.csv", "text/csv", b"tea")}

    agent = Agent(ScriptedModel([Call("export"), "Here."]), tools=export)
    for served, name, arguments in [(export, "export", {}), (agent, "agent", {"task": "Go"})]:
        async with Client(await mcp_server(served)) as client:
            _, file = (await client.call_tool(name, arguments)).content
        assert (file.resource.uri, file.resource.blob) == ("attachment:///a%20b.csv", "dGVh")


async def test_a_complaint_about_a_value_reaches_the_client():
    def find(order: int) -> str:
        raise LookupError(f"There is no order {order}.")

    async with Client(await mcp_server(find)) as client:
        assert "There is no order 7." in said(await client.call_tool("find", {"order": 7}))
