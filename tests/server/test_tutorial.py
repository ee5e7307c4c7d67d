"""The tutorial's files, commands and messages, as they stand on its page."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.wire import Reply, Wire

from ponder import Call

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text("utf-8")
REAL_MODEL = os.environ.get("PONDER_MODEL")  # read before the fixtures clear it
BLOCKS = dict(re.findall(r'^```\w+ title="(.+?)"\n(.*?)^```$', PAGE, re.MULTILINE | re.DOTALL))


@pytest.fixture
def shell():
    """The reader's environment. With `PONDER_MODEL` set, the test runs on that real model."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment.pop("PONDER_TOKEN", None)
    with Wire() as wire:
        for order, amount in (("1002", 80), ("1001", 25)):
            call = Call("refund", {"order": order, "amount": amount}, order)
            wire.script(Reply(calls=[call]), Reply("It is refunded."))
        scripted = {"PONDER_MODEL": "openai:m", "OPENAI_BASE_URL": wire.url, "OPENAI_API_KEY": "k"}
        yield environment | ({"PONDER_MODEL": REAL_MODEL} if REAL_MODEL else scripted)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_tutorial_leads_to_two_approved_refunds(shell, connect, tmp_path):
    @contextmanager
    def running(title):
        command = f"exec {BLOCKS[title].strip()} --port 0"
        options = {"cwd": tmp_path, "env": shell, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(["bash", "-c", command], **options) as server:
            try:
                url, _, token = server.stdout.readline().strip().partition("?token=")
                yield url.rstrip("/"), token
            finally:
                server.terminate()

    def signed_in(url, token):
        api = connect(url, token)
        api.timeout = 600
        return api

    def approve(api):
        [pause] = api.read("pauses")["pauses"]
        run = api.answer({"run_id": pause["run_id"], "pauses": [pause]}, answer="approve")
        assert run["status"] == "ok", run
        return [e["answer"]["by"] for e in api.events(run) if e["event"] == "pause_answered"]

    refunds = tmp_path / "refunds.txt"
    for name in ("desk.py", "login.py"):
        (tmp_path / name).write_text(BLOCKS[name])
    with running("serve") as address:
        run = signed_in(*address).start(BLOCKS["message"].strip(), thread="chat")
        assert (run["status"], refunds.exists()) == ("paused", False), run
    with running("serve") as address:
        approve(signed_in(*address))
    assert refunds.read_text() == "1002 80\n"

    with running("serve with a login") as (url, _):
        ask = BLOCKS["ask"].replace("http://127.0.0.1:8765", url)
        assert b'"status":"paused"' in subprocess.check_output(["bash", "-c", ask])
        assert approve(signed_in(url, "staff-key")) == ["staff-3"]
    assert refunds.read_text() == "1002 80\n1001 25\n"
