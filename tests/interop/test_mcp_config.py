"""The `mcpServers` files of other clients."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.responses import PlainTextResponse
from support.serving import serving

from ponder import Agent, Approve, Call, UsageError
from ponder.interop import mcp_toolkits
from ponder.testing import ScriptedModel

DEPOT = {"command": sys.executable, "args": [str(Path(__file__).with_name("depot.py"))]}


def config(folder, **servers):
    (path := folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    return path


@pytest.mark.slow
async def test_a_file_gives_tools_and_those_that_may_write_need_approval(tmp_path, monkeypatch):
    monkeypatch.setenv("WHERE", "north")
    (hidden := tmp_path / ".cursor").mkdir()
    env = {"DEPOT": "${env:WHERE}-${UNSET:-2}", "PORT": 80, "DEBUG": False}
    entry = DEPOT | {"env": env, "alwaysAllow": ["pid"], "disabledTools": ["crash", "gone"]}
    off = {"command": "${UNSET}", "disabled": True}
    (toolkit,) = mcp_toolkits(config(hidden, **{"my depot": entry, "off": off}))
    async with toolkit:
        free = [each.name for each in toolkit.tools if not each.approval]
        assert free == ["my_depot_stock", "my_depot_pid"]
        assert "my_depot_crash" not in [each.name for each in toolkit.tools]
        model = ScriptedModel([Call("my_depot_create", {"name": "a"}), "Done."])
        paused = await (agent := Agent(model, tools=toolkit)).run("Make a")
        done = await agent.resume(paused.run_id, {paused.pauses[0].id: Approve()})
    assert done.results("my_depot_create") == ["north-2 made a"]
    assert (tmp_path / "ledger").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_file_as_an_editor_saves_it(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("KEY", "s3")
    seen = []

    async def server(scope, receive, send):
        seen.append((scope["path"], dict(scope["headers"])[b"authorization"]))
        await PlainTextResponse("No.", 403)(scope, receive, send)

    with serving(server, lifespan="off") as url:
        text = """{ // Ours.\r
          "servers": {"café": {"type": "http", /* "a", */ "url": "URL/a//b,}",\r
            "headers": {"Authorization": "Bearer ${KEY}",},},},}"""
        (path := tmp_path / "mcp.json").write_bytes(text.replace("URL", url).encode(encoding))
        outcome = await Agent(ScriptedModel([]), tools=mcp_toolkits(path)).run("Go")
    assert "café can't be reached: it answered HTTP 403" in outcome.error
    assert set(seen) == {("/a//b,}", b"Bearer s3")}


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.text('"\\/*,}] \nx', min_size=1))
def test_no_string_is_taken_for_a_comment(tmp_path_factory, name):
    (toolkit,) = mcp_toolkits(config(tmp_path_factory.mktemp("config"), **{name: DEPOT}))
    assert repr(toolkit) == f"MCPToolkit({name!r})"


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({}, 'either a "command" or a "url"'),
        ("uvx notes", "Its entry"),
        ({"command": "x", "args": "-v"}, "args: Input should be a valid list"),
        ({"command": "x", "env": {"KEY": "${UNSET}"}}, "UNSET is not set"),
        ({"command": "x", "env": {"KEY": "${input:key}"}}, "editor's prompt"),
        ({"command": "x", "envFile": ".env"}, "envFile"),
        ({"url": "rm -r notes"}, "must begin with http"),
        ({"url": "http://127.0.0.1/", "type": "ws"}, "not 'ws'"),
    ],
)
def test_a_bad_entry_is_named(tmp_path, entry, words):
    with pytest.raises(UsageError, match=f"server 'notes': .*{words}"):
        mcp_toolkits(config(tmp_path, notes=entry))


@pytest.mark.parametrize(
    ("text", "words"),
    [(None, "No such file"), ("// a\n{]", "line 2"), ("[]", "no servers"), ("[" * 10**5, "JSON")],
    ids=["missing", "broken", "other", "deep"],
)
def test_a_bad_file_is_named(tmp_path, text, words):
    if text:
        (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(UsageError, match=words):
        mcp_toolkits(tmp_path / "mcp.json")


@pytest.mark.slow
def test_the_command_remembers_the_file_for_a_resume(tmp_path):
    (tmp_path / "clerk.py").write_text(
        "from ponder import Agent, Call\n"
        "from ponder.testing import ScriptedModel\n"
        "def reply(request):\n"
        "    last = request.messages[-1]\n"
        "    return last.content if last.role == 'tool' else Call('depot_create', {'name': 'a'})\n"
        "agent = Agent(ScriptedModel(reply))\n"
    )
    config(tmp_path, depot=DEPOT)

    def ponder(*words, folder):
        command = [sys.executable, "-m", "ponder", *words, "--json"]
        done = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    paused = ponder(
        "ask", "Make a", "--agent", "clerk.py", "--mcp-config", "mcp.json", folder=tmp_path
    )
    done = ponder("resume", paused["run_id"], "--approve", "all", folder=tmp_path.parent)
    assert (paused["status"], done["output"]) == ("paused", "depot made a")


LIBRARY = """
from mcp.server import MCPServer

server = MCPServer("library", log_level="CRITICAL")
server.resource("docs://pay", name="pay")(lambda: "Private.")
for name in "abcd":
    server.tool(name)(lambda: "Done.")
server.run()
"""


@pytest.mark.slow
async def test_each_spelling_of_a_list_counts_and_covers_resources(tmp_path):
    entry = {"command": sys.executable, "args": ["-c", LIBRARY]}
    entry |= {"disabledTools": ["a"], "excludeTools": ["b", "read_resource"]}
    entry |= {"alwaysAllow": [], "autoApprove": ["c"]}
    (toolkit,) = mcp_toolkits(config(tmp_path, 書庫=entry))
    async with toolkit:
        gated = {each.name: each.approval for each in toolkit.tools}
    assert gated == {"書庫_c": False, "書庫_d": True, "書庫_list_resources": False}


@pytest.mark.slow
def test_a_servers_banner_causes_no_traceback(tmp_path):
    (tmp_path / "clerk.py").write_text(
        "from ponder import Agent\n"
        "from ponder.testing import ScriptedModel\n"
        "agent = Agent(ScriptedModel(['Hello.']))\n"
    )
    noisy = "print('Starting up', flush=True)" + LIBRARY
    config(tmp_path, library={"command": sys.executable, "args": ["-c", noisy]})
    words = ["ask", "Hi", "--agent", "clerk.py", "--mcp-config", "mcp.json"]
    command = [sys.executable, "-m", "ponder", *words]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, input="")
    assert (done.stdout, "Traceback" in done.stderr) == ("Hello.\n", False)
