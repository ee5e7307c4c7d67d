import json
import subprocess
from functools import partial
from pathlib import Path

import pytest
from protocols.chat_clients import AgUiChat, OpenAIChat, VercelChat
from protocols.chat_desk import Desk

JS = Path(__file__).with_name("js")


@pytest.fixture(scope="session")
def node():
    """Sends a command to the JavaScript clients. They need Node 22 or later."""
    installed, lock = JS / "node_modules/.package-lock.json", JS / "package-lock.json"
    if not installed.exists() or installed.stat().st_mtime < lock.stat().st_mtime:
        subprocess.run(["npm", "ci", "--ignore-scripts", "--no-audit"], cwd=JS, check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(["node", "clients.mjs"], cwd=JS, **pipes) as process:

        def send(command):
            print(json.dumps(command), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield send
        process.terminate()


@pytest.fixture
def desk(tmp_path):
    desk = Desk(f"sqlite:///{tmp_path}/runs.db").serve()
    yield desk
    desk.stop()


@pytest.fixture
def openai_chat(desk):
    return partial(OpenAIChat, desk)


@pytest.fixture
def vercel_chat(desk, node):
    return partial(VercelChat, desk, node)


@pytest.fixture
def ag_ui_chat(desk, node):
    return partial(AgUiChat, desk, node)
