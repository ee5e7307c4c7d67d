import asyncio
import gc
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from ponder import (
    Agent,
    Approve,
    Call,
    Image,
    Policy,
    Retry,
    Tool,
    ToolError,
    UnknownOutcome,
    UsageError,
    tool,
)
from ponder.interop import MCPToolkit
from ponder.testing import ScriptedModel

pytestmark = pytest.mark.slow

DEPOT = [sys.executable, Path(__file__).with_name("depot.py")]
OLDER = [sys.executable, Path(__file__).with_name("older_server.py")]


def calling(tools, *calls, **options):
    return Agent(ScriptedModel([*calls, "Done."]), tools=tools, **options)


def results(outcome):
    return [step for step in outcome.steps if step.type == "tool_result"]


async def pid_of(toolkit):
    return int((await calling([toolkit], Call("pid")).run("Go")).results("pid")[0])


def alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def wait_until(condition):
    for _ in range(2000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")


def ledger(folder):
    path = folder / "ledger"
    return path.read_text().split() if path.exists() else []


@contextmanager
def http_depot(folder, port=0):
    with subprocess.Popen([*DEPOT, str(port)], cwd=folder, stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


def url(port):
    return f"http://127.0.0.1:{port}/mcp"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("depot")


@pytest.fixture(scope="module")
def depot_url(folder):
    with http_depot(folder) as port:
        yield url(port)


@pytest.fixture(scope="module", params=["stdio", "http"])
def depot(request, folder, depot_url):
    over_stdio = request.param == "stdio"
    toolkit = MCPToolkit(DEPOT, cwd=folder) if over_stdio else MCPToolkit(depot_url)
    yield toolkit
    asyncio.run(toolkit.close())


async def test_a_plain_agent_gets_the_servers_tools_and_instructions(depot):
    agent = calling([depot], Call("stock", {"sku": "A1"}))
    outcome = await agent.run("How many?")
    first = agent.model.requests[0]
    assert outcome.results("stock") == [7]
    assert "Counts are in crates." in first.messages[0].content
    assert (first.tools[0].name, first.tools[0].description) == ("stock", "How many there are.")
    assert first.tools[0].parameters["required"] == ["sku"]


async def test_a_servers_errors_go_back_to_the_model(depot):
    calls = [Call("refuse"), Call("refuse", {"by_protocol": True}), Call("stock")]
    outcome = await calling([depot], *calls).run("Go")
    flagged, refused, invalid = (step.error for step in results(outcome))
    assert (outcome.status, flagged, refused) == ("ok", "No such crate.", "Not on Sundays.")
    assert "Expected: stock(sku: string)" in invalid


async def test_content_that_is_not_text_is_kept(depot):
    agent = calling([depot], Call("media", {"size": 500_000}))
    (parts,) = (await agent.run("Show me")).results("media")
    shown = agent.model.requests[1].messages[-1]
    assert shown.images == (Image(b"png" * 500_000, "image/png"),)
    for words in ("The crate:", "audio/wav, 3 bytes", "Fragile.", "a.pdf", "file:///more.txt"):
        assert words in shown.content
    assert (parts[1], parts[2]["data"], parts[4]["data"]) == (shown.images[0], b"wav", b"pdf")


async def test_the_model_reads_the_text_and_the_caller_gets_the_data_too(depot):
    outcome = await calling([depot], Call("report")).run("Go")
    assert results(outcome)[0].content == "Two rows."
    assert outcome.results("report") == [{"content": "Two rows.", "data": {"rows": [1, 2]}}]


async def test_hints_make_a_tool_repeatable_only_on_a_trusted_server(depot_url):
    async with MCPToolkit(depot_url) as plain, MCPToolkit(depot_url, trusted=True) as trusted:
        assert not any(each.repeatable for each in plain.tools)
        assert [t.name for t in trusted.tools if t.repeatable] == ["stock", "create", "crash"]
        assert [t.name for t in trusted.tools if not t.is_write] == ["stock"]


@pytest.mark.parametrize(
    ("options", "reads", "others"),
    [
        ({}, 2, 1),
        ({"on_repeat": "refuse"}, 1, 1),
        ({"on_repeat": "run"}, 2, 2),
        ({"on_repeat": {"pid": "run", "stock": "refuse"}, "trusted": True}, 1, 2),
        ({"repeatable": ["pid"]}, 2, 2),
    ],
)
async def test_which_calls_may_be_made_again(depot_url, options, reads, others):
    async with MCPToolkit(depot_url, **options) as toolkit:
        calls = [Call("stock", {"sku": "A1"}), Call("pid")] * 2
        outcome = await calling([toolkit], *calls).run("Go")
    assert (len(outcome.results("stock")), len(outcome.results("pid"))) == (reads, others)


@pytest.mark.parametrize(
    "approval", [True, ["create"], "create", {"create": lambda name: name.startswith("gate")}]
)
async def test_a_call_waits_for_its_approval(depot_url, folder, approval):
    name = f"gate{len(ledger(folder))}"
    async with MCPToolkit(depot_url, approval=approval, prefix="d") as toolkit:
        agent = calling([toolkit], Call("d_create", {"name": name}))
        paused = await agent.run("Go")
        assert name not in ledger(folder)
        await agent.resume(paused.run_id, {paused.pauses[0].id: Approve()})
        assert ledger(folder).count(name) == 1
        assert toolkit.tools[0].approval is (approval is True)


async def test_only_picks_tools_and_a_misspelt_name_is_refused(depot_url):
    async with MCPToolkit(depot_url, only=["stock"]) as toolkit:
        assert [each.name for each in toolkit.tools] == ["stock"]
    for options in ({"only": ["creat"]}, {"approval": ["creat"]}):
        with pytest.raises(UsageError, match=r"no tool 'creat'\. It has: stock, create"):
            await MCPToolkit(depot_url, **options).__aenter__()


async def test_two_servers_that_offer_one_name_are_both_usable(depot_url, tmp_path):
    north = MCPToolkit(DEPOT, prefix="north", env={"DEPOT": "north"}, cwd=tmp_path)
    async with north, MCPToolkit(depot_url) as south, MCPToolkit(depot_url) as twin:
        calls = [Call("north_create", {"name": "a"}), Call("create", {"name": "b"})]
        outcome = await calling([north, south], calls).run("Go")
        assert outcome.results("north_create") == ["north made a"]
        assert outcome.results("create") == ["depot made b"]
        with pytest.raises(UsageError, match="prefix="):
            Agent(tools=[south, twin])


async def test_an_older_server_with_pages_and_a_foreign_pattern():
    async with MCPToolkit(shlex.join(map(str, OLDER))) as toolkit:
        assert [each.name for each in toolkit.tools] == ["pid", "files.create"]
        outcome = await calling([toolkit], Call("files.create", {"word": "été"})).run("Go")
        assert outcome.results("files.create") == ["été"]


async def test_toolkits_close_in_any_order_and_from_any_task():
    first, second = MCPToolkit(OLDER), MCPToolkit(OLDER)
    pids = [await pid_of(first), await pid_of(second)]
    await asyncio.create_task(first.close())
    assert [alive(pid) for pid in pids] == [False, True]
    assert await pid_of(second) == pids[1]
    await asyncio.gather(second.close(), second.close())
    assert not alive(pids[1])


def test_one_server_process_serves_blocking_runs_and_several_loops():
    toolkit = MCPToolkit(OLDER)
    pids = {asyncio.run(pid_of(toolkit)), asyncio.run(pid_of(toolkit))}
    pids.add(int(calling([toolkit], Call("pid")).run_sync("Go").results("pid")[0]))
    asyncio.run(toolkit.close())
    assert len(pids) == 1
    assert not alive(*pids)


async def test_concurrent_first_runs_start_one_server():
    toolkit = MCPToolkit(OLDER)
    assert len(set(await asyncio.gather(*(pid_of(toolkit) for _ in range(5))))) == 1
    await toolkit.close()


def test_a_forgotten_toolkit_ends_its_server():
    pid = asyncio.run(pid_of(MCPToolkit(OLDER)))
    wait_until(lambda: gc.collect() >= 0 and not alive(pid))


def test_a_server_that_lingers_does_not_outlive_the_program():
    program = (
        "import asyncio, sys; from ponder.interop import MCPToolkit\n"
        "kept = MCPToolkit(sys.argv[1:]); asyncio.run(kept.prepare())\n"
        "print(asyncio.run(kept.tools[0]()))"
    )
    command = [sys.executable, "-W", "error", "-c", program, *OLDER, "--linger"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=50)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert not alive(int(ended.stdout))


async def test_a_command_that_died_between_calls_is_started_again():
    async with MCPToolkit(OLDER) as toolkit:
        before = await pid_of(toolkit)

        def kill_then_call(_):
            os.kill(before, signal.SIGKILL)
            return Call("pid")

        outcome = await calling([toolkit], kill_then_call).run("Go")
        assert outcome.status == "ok"
        assert int(outcome.results("pid")[0]) != before


async def test_an_http_server_that_is_away_fails_plainly_and_is_used_once_it_is_back(tmp_path):
    with http_depot(tmp_path) as port:
        toolkit = MCPToolkit(url(port), only=["create"])
        await toolkit.prepare()
    away = await calling(list(toolkit.tools), Call("create", {"name": "a"})).run("Go")
    assert away.status == "ok"
    assert "can't be reached" in results(away)[0].error
    with http_depot(tmp_path, port):
        back = await calling([toolkit], Call("create", {"name": "b"})).run("Go")
        await toolkit.close()
    assert (back.results("create"), ledger(tmp_path)) == (["depot made b"], ["b"])


async def test_a_server_that_dies_in_a_call_pauses_the_run_and_nothing_is_repeated(tmp_path):
    with http_depot(tmp_path) as port:
        for toolkit in (MCPToolkit(url(port)), MCPToolkit(DEPOT, cwd=tmp_path)):
            before = len(ledger(tmp_path))
            async with toolkit:
                outcome = await calling([toolkit], Call("crash")).run("Go")
            assert [pause.kind for pause in outcome.pauses] == ["unknown_outcome"]
            assert "gave no result" in outcome.diagnostics[0].message
            assert len(ledger(tmp_path)) == before + 1


async def test_a_call_that_times_out_is_in_doubt_and_the_server_stays_usable(depot_url):
    async with MCPToolkit(depot_url) as patient:
        pid = await pid_of(patient)
        hasty = [each.replace(timeout=0.2) for each in patient.tools]
        outcome = await calling(hasty, Call("stall")).run("Go")
        assert [pause.kind for pause in outcome.pauses] == ["unknown_outcome"]
        assert await pid_of(patient) == pid
    async with MCPToolkit(depot_url, timeout=45) as toolkit:
        assert {each.timeout for each in toolkit.tools} == {45}


async def test_closing_in_the_middle_of_a_call_does_not_hang(depot, folder):
    before = len(ledger(folder))
    running = asyncio.create_task(calling([depot], Call("stall")).run("Go"))
    await asyncio.to_thread(wait_until, lambda: len(ledger(folder)) > before)
    await depot.close()
    assert [pause.kind for pause in (await running).pauses] == ["unknown_outcome"]


@pytest.fixture
def gateway():
    """An older HTTP server, with sessions, behind a proxy that gives up on the tool `slow`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            server.keys.add(self.headers["x-key"])
            status, result = self.answer(request["method"], request.get("params") or {})
            body = json.dumps({"jsonrpc": "2.0", "id": request.get("id"), "result": result})
            self.send_response(status)
            self.send_header("content-type", "application/json" if status == 200 else "text/html")
            self.send_header("mcp-session-id", server.session)
            self.end_headers()
            self.wfile.write(body.encode())

        def answer(self, method, params):
            if method == "initialize":
                about = {"capabilities": {}, "serverInfo": {"name": "old", "version": "1"}}
                return 200, {"protocolVersion": "2025-06-18", **about}
            if self.headers["mcp-session-id"] != server.session:
                return 404, None
            if method == "tools/list":
                listed = [{"name": n, "inputSchema": {"type": "object"}} for n in ("fast", "slow")]
                return 200, {"tools": listed}
            if method == "tools/call":
                server.calls.append(params["name"])
                return 504 if params["name"] == "slow" else 200, {"content": []}
            return 200 if method == "ping" else 202, {}

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.keys, server.calls, server.session = set(), [], "first"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


async def test_a_lost_session_is_renewed_and_a_gateway_timeout_is_in_doubt(gateway):
    def restart_then_call(_):
        gateway.session = "second"
        return Call("fast")

    async with MCPToolkit(url(gateway.server_port), headers={"x-key": "k"}) as toolkit:
        outcome = await calling([toolkit], restart_then_call, Call("slow")).run("Go")
    assert [pause.kind for pause in outcome.pauses] == ["unknown_outcome"]
    assert (gateway.calls, gateway.keys) == (["fast", "slow"], {"k"})


async def test_a_server_that_does_not_start_ends_the_run_as_an_error(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = f"http://me:secret@127.0.0.1:{unused.getsockname()[1]}/secret?key=secret"
        silent = [sys.executable, "-c", "import sys; sys.stdin.read()", "secret"]
        cases = {
            "ConnectError": MCPToolkit(closed),
            "No such file": MCPToolkit([tmp_path / "missing"]),
            "Connection closed": MCPToolkit([sys.executable, "-c", "pass"]),
            "no answer in 0.2 s": MCPToolkit(silent, connect_timeout=0.2),
        }
        for words, toolkit in cases.items():
            outcome = await calling([toolkit]).run("Go")
            assert (outcome.status, outcome.stop_reason) == ("error", "toolkit_error")
            assert words in outcome.error
            assert "secret" not in outcome.error


async def test_a_run_cancelled_while_the_server_starts_leaves_no_process(tmp_path):
    script = "import os, sys; open('ledger', 'w').write(str(os.getpid())); sys.stdin.read()"
    toolkit = MCPToolkit([sys.executable, "-c", script], cwd=tmp_path)
    opening = asyncio.create_task(toolkit.__aenter__())
    await asyncio.to_thread(wait_until, lambda: ledger(tmp_path))
    opening.cancel()
    await asyncio.wait([opening])
    assert not alive(int(*ledger(tmp_path)))


@pytest.mark.parametrize(
    ("server", "options", "words"),
    [
        ("", {}, "URL, or a command"),
        ("ws://127.0.0.1/mcp", {}, "URL, or a command"),
        ("say 'oops", {}, "No closing quotation"),
        ("serve", {"headers": {}}, "headers= is for"),
        ("http://127.0.0.1/mcp", {"env": {}}, "env= and cwd="),
        ("serve", {"timeout": 0}, "above 0"),
        ("serve", {"approval": lambda: True}, "a list of names"),
    ],
)
def test_bad_settings_are_refused_at_once(server, options, words):
    with pytest.raises(UsageError, match=words):
        MCPToolkit(server, **options)


@pytest.mark.parametrize("repeatable", [False, True])
async def test_any_tool_can_say_that_its_outcome_is_unknown(repeatable):
    tries = []

    @tool(repeatable=repeatable)
    def pay() -> str:
        tries.append(1)
        if len(tries) == 1:
            raise UnknownOutcome("The bank hung up.")
        return "paid"

    agent = calling([pay], Call("pay"))
    outcome = await agent.run("Go")
    if repeatable:
        assert results(outcome)[0].error == "The bank hung up."
    else:
        assert (await agent.resume(outcome.run_id)).status == "paused"
        outcome = await agent.resume(outcome.run_id, {outcome.pauses[0].id: Retry()})
        assert (outcome.results("pay"), len(tries)) == (["paid"], 2)


async def test_a_toolkit_stands_for_its_tools_in_a_policy_once_it_is_connected():
    depot = MCPToolkit(DEPOT)
    with pytest.raises(UsageError, match=r"await toolkit.prepare\(\)"):
        Policy(deny=[depot])
    async with depot:
        assert Policy(deny=[depot]).deny == tuple(each.name for each in depot.tools) != ()


def test_a_schema_with_a_constant_makes_a_tool():
    kind = {"oneOf": [{"const": "box", "title": "Box"}, {"const": 1}]}
    pack = Tool("pack", {"type": "object", "properties": {"kind": kind, "const": {}}}, dict)
    assert pack.validate({"kind": "box", "const": 2}) == {"kind": "box", "const": 2}
    assert pack.spec.parameters["properties"]["kind"]["oneOf"][0]["const"] == "box"
    with pytest.raises(ToolError, match="kind"):
        pack.validate({"kind": "bag"})
