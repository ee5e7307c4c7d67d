"""Each command that runs an agent is signalled in the middle of a side effect."""

import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import pytest

APP = """
import asyncio
from pathlib import Path
from ponder import Agent, Call, tool
from ponder.testing import ScriptedModel

def write(line):
    with open("ledger", "a") as ledger:
        print(line, file=ledger)

async def pay(order: int) -> str:
    write(f"began {order}")
    while not Path("gate").exists():
        await asyncio.sleep(0.02)
    write(f"paid {order}")
    return "paid"

def reply(request):
    done = sum(message.role == "tool" for message in request.messages)
    return Call("pay", {"order": done + 1}) if done < 2 else "Done."

agent = Agent(ScriptedModel(reply), name="till", tools=[pay])
"""

CLIENT = {"name": "test", "version": "1"}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": CLIENT}
CALL = {"name": "till", "arguments": {"task": "Pay"}}
SESSION = [
    {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO},
    {"jsonrpc": "2.0", "method": "notifications/initialized"},
    {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": CALL},
]


@pytest.fixture
def start(ledger):
    Path("till.py").write_text(APP)
    Path("cases.jsonl").write_text('{"task": "Pay", "expected": "Done."}')
    started = []

    def launch(command, stdin=""):
        arguments = [sys.executable, "-m", "ponder", *command.split(), "--agent", "till.py"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(process := subprocess.Popen(arguments, text=True, **pipes))
        process.stdin.write(stdin)
        process.stdin.flush()
        return process

    yield launch
    for process in started:
        with process:
            process.kill()


def wait_until_paying(process, ledger):
    while not ledger():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)


def stop(process, ledger, number, notice=None):
    """Signal during the first payment, let that finish, and return the exit status."""
    wait_until_paying(process, ledger)
    process.send_signal(number)
    if notice:
        assert any(notice in line for line in process.stderr)
    else:
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
    Path("gate").touch()
    status = process.wait(60)
    assert ledger() == ["began 1", "paid 1"]
    return status


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_ask_finishes_its_side_effect_and_resumes_with_the_next(start, ledger, number):
    process = start("ask Pay")
    assert stop(process, ledger, number, "Stopping") == 128 + number
    run = re.search(r"ponder resume (\w+)", process.stderr.read())[1]
    resumed = subprocess.run([sys.executable, "-m", "ponder", "resume", run], capture_output=True)
    assert (resumed.stdout, ledger()[2:]) == (b"Done.\n", ["began 2", "paid 2"])


@pytest.mark.parametrize("command", ["chat", "compare cases.jsonl"])
def test_other_commands_stop_in_the_same_way(start, ledger, command):
    assert stop(start(command, "Pay\nPay\n"), ledger, signal.SIGTERM, "Stopping") == 143


def test_a_second_signal_does_not_wait(start, ledger):
    process = start("ask Pay")
    wait_until_paying(process, ledger)
    process.terminate()
    assert any("Stopping" in line for line in process.stderr)
    process.terminate()
    assert (process.wait(60), ledger()) == (-signal.SIGTERM, ["began 1"])


def test_mcp_over_stdio_stops_in_the_same_way(start, ledger):
    process = start("mcp", "".join(json.dumps(message) + "\n" for message in SESSION))
    assert stop(process, ledger, signal.SIGTERM) == 0


def test_mcp_over_http_stops_in_the_same_way(start, ledger):
    process = start("mcp --http 0 --token t")
    url = process.stderr.readline().split()[-1]
    with httpx2.Client(headers={"Authorization": "Bearer t"}, timeout=60) as http:
        http.headers["Mcp-Session-Id"] = http.post(url, json=SESSION[0]).headers["Mcp-Session-Id"]
        http.post(url, json=SESSION[1])
        with http.stream("GET", url), http.stream("POST", url, json=SESSION[2]) as reply:
            assert stop(process, ledger, signal.SIGTERM) == 0
            assert b"Don't repeat it" in reply.read()
    assert "Traceback" not in process.stderr.read()
