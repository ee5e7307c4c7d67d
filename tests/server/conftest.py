import json
import time
from contextlib import ExitStack

import httpx
import pytest
from support.serving import serving

from ponder.server import Server

TOKEN = "open-sesame"


class Api(httpx.Client):
    """A caller who has the token."""

    def __init__(self, url, token=TOKEN):
        headers = {"Authorization": f"Bearer {token}"}
        super().__init__(base_url=f"{url}/api", headers=headers, timeout=60, trust_env=False)
        self.url = url

    def read(self, path, **query):
        return _json(self.get(path, params=query), 200)

    def start(self, task="Go", *, wait=True, **body):
        return self.accepted("runs", {"task": task, **body}, wait)

    def answer(self, run, wait=True, **answer):
        answers = {run["pauses"][0]["id"]: answer}
        return self.accepted(f"runs/{run['run_id']}/resume", {"answers": answers}, wait)

    def accepted(self, path, body, wait=True):
        return _json(self.post(path, json=body, params={"wait": wait}), 202)

    def events(self, run):
        return self.read(f"runs/{run['run_id']}/events")["events"]

    def frames(self, run, last=None, **query):
        """Each server-sent event's name and data, as it comes."""
        headers = {} if last is None else {"Last-Event-ID": str(last)}
        path = f"runs/{run['run_id']}/stream"
        with self.stream("GET", path, params=query, headers=headers) as reply:
            assert reply.headers["content-type"].startswith("text/event-stream")
            rest = b""
            for chunk in reply.iter_bytes():
                *blocks, rest = (rest + chunk).split(b"\n\n")
                yield from (_frame(block) for block in blocks if not block.startswith(b":"))

    def until(self, run, status):
        deadline = time.monotonic() + 60
        while (now := self.read(f"runs/{run['run_id']}"))["status"] != status:
            assert time.monotonic() < deadline, now
            time.sleep(0.05)
        return now


def _json(reply, status):
    assert reply.status_code == status, reply.text
    return reply.json()


def _frame(block):
    fields = dict(line.split(": ", 1) for line in block.decode().split("\n"))
    data = json.loads(fields["data"])
    assert fields.get("id") == (str(data["id"]) if "id" in data else None)
    return fields["event"], data


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda url, token=TOKEN: stack.enter_context(Api(url, token))


@pytest.fixture
def serve():
    """Serves an agent, or with `store=` a viewer, until the test ends."""
    with ExitStack() as stack:

        def start(agent=None, **options):
            url = stack.enter_context(serving(Server(agent, token=TOKEN, **options)))
            return stack.enter_context(Api(url))

        yield start
