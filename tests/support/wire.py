"""A scripted model server on loopback that speaks every adapter's API, and fails on request.

    with Wire() as wire:
        wire.script(Reply(calls=[Call("stock", {"sku": "A1"}, "c1")]), Reply("Seven."))
        model = OpenAIChat("m", base_url=wire.url, tool_calls="native")

A `Reply` is written in the API of the path that was asked, streamed if that was asked.
"""

import json
import re
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from support import wire_forms, wire_natives
from support.wire_forms import chunk

__all__ = ["Events", "Raw", "Reply", "Wire", "chunk", "error"]

WRITERS = wire_forms.WRITERS | wire_natives.WRITERS


@dataclass
class Reply:
    text: str = ""
    calls: Any = ()
    reasoning: str = ""
    signature: str = "sig-1"
    finish: str = "stop"
    """Or "length", or "refusal"."""
    usage: Any = (100, 20, 0, 0)
    """Input, output, cached and reasoning tokens."""
    fault: str | None = None
    """Just before its end the reply is "cut", "ends" cleanly, "stalls", "pings" or "errs"."""
    wait: Any = None
    """Called before answering."""


@dataclass
class Raw:
    """A body as it is given: JSON data or bytes."""

    body: Any
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Events:
    """A stream as it is given: JSON data for each event, or bytes to send unframed."""

    events: list
    fault: str | None = None


def error(status, message="Something went wrong.", headers=None, **fields):
    """An HTTP error. Unless `headers` are given, it may be retried at once."""
    headers = {"retry-after": "0"} if headers is None else headers
    return Raw({"error": {"message": message, **fields}}, status, headers)


@dataclass
class Seen:
    path: str
    headers: dict
    raw: bytes
    port: int
    at: float = field(default_factory=time.monotonic)

    @property
    def body(self):
        return json.loads(self.raw) if self.raw else None


class Wire(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, oracle=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.oracle = oracle
        """Checks each request, and each `Reply` as it was written."""
        self.steps, self.requests, self.probes, self.problems = deque(), [], [], []
        self.routes = {}
        """Replies for paths such as /props: one, or a list to go through."""
        self.hung_up = threading.Event()

    def script(self, *steps):
        """Add replies. A function among them is given the request's body and returns one."""
        self.steps.extend(steps)

    @property
    def bodies(self):
        return [request.body for request in self.requests]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.002,), daemon=True).start()
        return self

    def __exit__(self, *raised):
        self.shutdown()
        self.server_close()
        assert not self.problems, self.problems


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_POST(self):
        wire, path = self.server, urlsplit(self.path).path
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(self.path, headers, raw, self.client_address[1])
        method = re.split("[/:]", path)[-1]
        self.api = api = wire_natives.STREAMED.get(method, method)
        if api not in WRITERS:
            wire.probes.append(seen)
            step = wire.routes.get(path, error(404))
            return self.send(step.pop(0) if isinstance(step, list) else step)
        wire.requests.append(seen)
        try:
            step = self.next_step(api, seen.body, api != method or seen.body.get("stream"))
        except Exception as problem:
            wire.problems.append(problem)
            step = error(418, repr(problem))
        return self.send(step)

    do_GET = do_POST

    def next_step(self, api, body, stream):
        oracle = self.server.oracle
        assert self.server.steps, "the script has run out"
        step = self.server.steps.popleft()
        step = step(body) if callable(step) else step
        if not isinstance(step, Reply):
            return step
        whole, events, late_error = WRITERS[api](step)
        if oracle:
            oracle.check_request(api, body)
            oracle.check_reply(api, whole, events)
        if step.wait:
            step.wait()
        if not step.fault:
            done = [b"data: [DONE]\n\n"] if api == "completions" else []
            return Events(events + done) if stream else Raw(whole)
        if not stream:
            half = json.dumps(whole).encode()[:40]
            return Raw(late_error) if step.fault == "errs" else _Partial([half], step.fault)
        native = api in wire_natives.WRITERS
        last_piece = 1 if native else max(i for i, e in enumerate(events) if _is_piece(e))
        return Events(events[:last_piece] + [late_error] * (step.fault == "errs"), step.fault)

    def send(self, step):
        if isinstance(step, Raw):
            data = step.body if isinstance(step.body, bytes) else json.dumps(step.body).encode()
            headers = {"content-type": "application/json", "content-length": len(data)}
            self.start(step.status, headers | step.headers)
            self.wfile.write(data)
            return
        kind, frame = wire_natives.FRAMES.get(self.api, ("text/event-stream", _frame))
        kind = "application/json" if isinstance(step, _Partial) else kind
        self.start(200, {"content-type": kind, "transfer-encoding": "chunked"})
        for event in step.events:
            self.chunk(event if isinstance(event, bytes) else frame(event))
        if step.fault in ("stalls", "pings"):
            self.hold(b" " if isinstance(step, _Partial) else _PING, step.fault == "pings")
        if step.fault in ("cut", "stalls", "pings"):
            self.close_connection = True
        else:
            self.chunk(b"")

    def hold(self, ping, pinging):
        """Keep the reply open until the client gives up."""
        with suppress(ConnectionError):
            while pinging:
                self.chunk(ping)
                time.sleep(0.01)
            self.rfile.read(1)
        self.server.hung_up.set()

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def chunk(self, data):
        try:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        except ConnectionError:  # a quick client can be gone before the reply stalls
            self.server.hung_up.set()
            raise


class _Partial(Events):
    """The start of a body that is not a stream."""


_PING = b': still here\n\nevent: ping\ndata: {"type": "ping"}\n\n'


def _frame(event):
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _is_piece(event):
    if "choices" in event:
        return any(choice["delta"] for choice in event["choices"])
    return event["type"].endswith((".delta", "block_delta"))
