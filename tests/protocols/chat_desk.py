"""An agent behind a server that can be restarted, for the tests of the chat protocols."""

import asyncio
import ssl
import threading
import time
from contextlib import ExitStack

import httpx
from support.serving import serving

from ponder import Agent, Call, tool
from ponder.server import Caller, Server
from ponder.testing import Say, ScriptedModel
from ponder.toolkits import ask_human

ARGUMENTS = {
    "stock": {"sku": "A1"},
    "pay": {"euros": 5},
    "book": {"seat": "4C"},
    "refund": {"euros": 60},
    "crash": {},
    "ask_human": {"question": "Which colour?", "options": ["red", "blue"]},
    "paint": {"colour": "teal"},
    "clerk": {"task": "book"},
}
LOOPBACK = {"timeout": 60, "trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
SECRET = "postgres://app:hunter2@db"


def authenticate(request):
    name = request.headers.get("authorization", "").removeprefix("Bearer ")
    if name in ("ada", "bob", "staff"):
        return Caller(name, "operator" if name == "staff" else "customer")
    return None


class Model(ScriptedModel):
    """Calls the tools named in the last message, those joined by + at once. Its answer is
    numbered, and says what the user has said and the tools have given since."""

    def __init__(self):
        super().__init__(self._reply)
        self.gate, self.outages, self.answers = threading.Event(), 0, 0

    def _reply(self, request):
        asked = [m.content for m in request.messages if m.role == "user" and not m.is_error]
        asked = [text for text in asked if "\n" not in text]  # not the note of side effects
        last = max(i for i, m in enumerate(request.messages) if m.content == asked[-1])
        since = request.messages[last:]
        steps = [word for word in asked[-1].split() if word.split("+")[0] in ARGUMENTS]
        if left := steps[sum(bool(m.calls) for m in since) :]:
            calls = [Call(name, ARGUMENTS[name]) for name in left[0].split("+")]
            return Say(calls=calls, thought="One moment." if "politely" in asked[-1] else "")
        if self.outages:
            self.outages -= 1
            return ConnectionError(f"No route to {SECRET}")
        self.answers += 1
        results = "".join(f" Got {m.content}" for m in since if m.role == "tool")
        pause = " Wait for it." if "slowly" in asked[-1] else ""
        return f"#{self.answers} Heard {' | '.join(asked)}.{results}{pause}"

    async def complete(self, request, on_delta=None):
        completion = await super().complete(request)
        first, waits, rest = completion.message.content.partition(" for it.")
        if on_delta and first:
            on_delta("text", first)
        while waits and not self.gate.is_set():
            await asyncio.sleep(0.01)
        if on_delta and waits:
            on_delta("text", waits + rest)
        return completion


class Desk:
    def __init__(self, store):
        self.model, self.ledger, self._store = Model(), [], store
        self._serving = ExitStack()

        @tool(repeatable=True, public=True)
        def stock(sku: str) -> dict:
            return {"units": 7}

        def pay(euros: int) -> str:
            self.ledger.append("pay")
            return "paid"

        @tool(approval=True, approver="user")
        def book(seat: str) -> str:
            self.ledger.append(f"book {seat}")
            return "booked"

        @tool(approval=True)
        def refund(euros: int) -> str:
            self.ledger.append("refund")
            return "refunded"

        def crash() -> str:
            raise RuntimeError(SECRET)

        tools = [stock, pay, book, refund, crash, ask_human]
        self.agent = Agent(self.model, tools=tools, name="desk")

    def serve(self, *agents, **options):
        """Start a new server with a new connection to the store, in place of any before it."""
        self.stop()
        self._agents, self._options = agents or [self.agent], options
        store = self.agent.replace(store=self._store).store
        served = [agent.replace(store=store) for agent in self._agents]
        self.server = Server(served, authenticate=authenticate, **options)
        self.url = self._serving.enter_context(serving(self.server))
        self._serving.callback(lambda: asyncio.run(store.close()))
        self._serving.callback(self.server.end_streams)
        return self

    def restart(self):
        self.serve(*self._agents, **self._options)

    def stop(self):
        self._serving.close()

    def http(self, method, path, user="staff", headers=(), **options):
        headers = {"Authorization": f"Bearer {user}", **dict(headers)}
        return httpx.request(method, self.url + path, headers=headers, **LOOPBACK, **options)

    def runs(self):
        """The oldest first."""
        return self.http("GET", "/api/runs").json()["runs"][::-1]

    def settle(self):
        deadline = time.monotonic() + 60
        while any(run["status"] == "running" for run in self.runs()):
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def decide(self, answer):
        """Answer the one open pause, as a member of staff."""
        (pause,) = self.http("GET", "/api/pauses").json()["pauses"]
        path, answers = f"/api/runs/{pause['run_id']}/resume", {pause["id"]: {"answer": answer}}
        self.http("POST", path + "?wait=true", json={"answers": answers}).raise_for_status()

    def sent(self):
        """All that the model was sent in its last call."""
        return "\n".join(message.content for message in self.model.requests[-1].messages)
