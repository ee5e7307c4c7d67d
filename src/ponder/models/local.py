"""A model that runs in this process, on a llama.cpp server for each file of weights."""

from __future__ import annotations

import asyncio
import atexit
import os
import secrets
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from ponder.core.codec import dumps
from ponder.core.errors import ModelError
from ponder.core.extras import needs
from ponder.core.messages import Json
from ponder.core.model import Completion, Mode, OnDelta, Profile, Request
from ponder.core.schema import map_children
from ponder.models.chat import OpenAIChat
from ponder.models.prices import Price
from ponder.models.remote import Options

_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_NOTES = {"description", "default", "examples", "title", "deprecated"}
_KNOWN = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "enum"}
_KNOWN |= {"const", "minItems", "maxItems", "minLength", "maxLength", "minimum", "maximum"}

_servers: dict[tuple[Path, int], Server] = {}
_starting: dict[tuple[str | None, int], Future[Server]] = {}
_running: list[Any] = []
_loading = threading.Lock()


@dataclass(frozen=True, eq=False)
class Local:
    """A model that needs no key and no server. It is fetched and loaded when first used.

    `source` is a GGUF file, a hub repository of GGUF files ("OWNER/NAME", or "OWNER/NAME:Q8_0"
    to pick one) or a SmolLM2 repository. Without it, a small general model is chosen.
    """

    source: str | os.PathLike[str] | None = None
    _: KW_ONLY
    tool_calls: Mode | Literal["auto"] = "auto"
    """How tool calls travel. With "auto", the model's chat template decides."""
    repairs: bool = True
    """Whether to use the repairs for small models. Turn them all off for a strong model."""
    recover_calls: bool = True
    """Set to False to turn off only the repair that runs tool calls written as text."""
    check_arguments: bool = True
    """Set to False to turn off only the repair that questions made-up arguments."""
    temperature: float = 0
    """The sampling temperature. At 0, the model always picks its likeliest token."""
    max_tokens: int = 1024
    """The most tokens in one reply."""
    context: int = 8192
    """The context window in tokens. A model that was trained on fewer gets only those."""
    thinking: bool = False
    """Whether a model that can reason before it answers, such as Qwen3, does."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """More fields for each request, such as `seed` or `top_k`."""
    price: Price | None = None
    """A price to charge for tokens, so that `Limits(cost=)` can be used."""
    _client: list[OpenAIChat] = field(default_factory=list, init=False, repr=False)

    def __post_init__(self) -> None:
        replace(self._unconnected(), context=self.context)  # checks the settings

    @property
    def name(self) -> str:
        """The model's name: "local", or "local:" and its source."""
        return "local" if self.source is None else f"local:{os.fspath(self.source)}"

    async def profile(self) -> Profile:
        """Load the model if need be, and describe it."""
        return await (await self.serve()).profile()

    async def complete(self, request: Request, on_delta: OnDelta | None = None) -> Completion:
        """Load the model if need be, and reply to a request."""
        return await (await self.serve()).complete(request, on_delta)

    async def serve(self) -> OpenAIChat:
        """Load the model and return its client. Other programs can use its URL and API key."""
        if not self._client:
            source = None if self.source is None else os.fspath(self.source)
            server = await asyncio.wrap_future(_start(source, self.context))
            client = replace(
                self._unconnected(), base_url=server.url, api_key=server.key, context=server.context
            )
            self._client.append(client)
        return self._client[0]

    def _unconnected(self) -> OpenAIChat:
        return (OpenAIChat if self.thinking else _CompactJson)(
            self.name,
            tool_calls=self.tool_calls,
            repairs=self.repairs,
            recover_calls=self.repairs and self.recover_calls,
            check_arguments=self.repairs and self.check_arguments,
            temperature=self.temperature,
            max_tokens=self.max_tokens,
            extra={"chat_template_kwargs": {"enable_thinking": self.thinking}, **self.extra},
            price=self.price,
            images=False,  # it is loaded without a vision projector
            pdfs=False,
            stream=True,  # the server then notices at the next token that a caller has gone
            timeout=3600,  # a CPU takes minutes over a long prompt, and others may be ahead
            concurrency=1,
            headers={"connection": "close"},  # as the server does after a stream, unannounced
        )


class _CompactJson(OpenAIChat):
    """A client that asks llama.cpp for JSON on one line, which leaves no room for thinking.

    llama.cpp's own grammar for a schema allows indentation and a fence, on which a small model
    spends up to half its tokens. Its other grammar engine, llguidance, can forbid them.
    """

    def _fields(self, request: Request, options: Options, stream: bool) -> Json:
        if request.schema and not request.tools and (grammar := _one_line_grammar(request.schema)):
            fields = super()._fields(replace(request, schema=None), options, stream)
            return fields | {"grammar": grammar}
        return super()._fields(request, options, stream)


class _Unsure(Exception):
    """llguidance might refuse this schema, and llama.cpp would then decode with no constraint."""


def _one_line_grammar(schema: Json) -> str | None:
    """Return a grammar for a schema that uses only the plainest keywords, or else None."""
    try:
        guided = _plain(schema) | {"x-guidance": _LAYOUT}
    except _Unsure:
        return None
    return "%llguidance {}\nstart: %json " + dumps(guided).decode()


def _plain(schema: Json) -> Json:
    node = {key: value for key, value in schema.items() if key not in _NOTES}
    if node.keys() - _KNOWN or node.get("enum") == [] or isinstance(node.get("items"), list):
        raise _Unsure
    if "properties" in node:  # left open, a small model adds fields until it is cut off
        if "anyOf" in node or not node["properties"].keys() >= set(node.get("required", ())):
            raise _Unsure
        node.setdefault("additionalProperties", False)
    return map_children(node, _plain)


@dataclass(frozen=True, slots=True)
class Server:
    """A running llama.cpp server."""

    url: str
    key: str = field(repr=False)
    context: int


def _start(source: str | None, context: int) -> Future[Server]:
    """Fetch and load a model. The thread is a daemon, so that Ctrl-C can end a long download."""
    fresh = Future[Server]()
    fresh.set_running_or_notify_cancel()  # a caller that gives up does not cancel it for the others
    started = _starting.setdefault((source, context), fresh)

    def work() -> None:
        try:
            settle = partial(fresh.set_result, _serve(source, context))
        except Exception as error:
            settle = partial(fresh.set_exception, error)
        del _starting[source, context]
        settle()

    if started is fresh:
        threading.Thread(target=work, name="ponder-local", daemon=True).start()
    return started


def _serve(source: str | None, context: int) -> Server:
    with needs("local"):
        import xllamacpp  # type: ignore[import-untyped]

        from ponder.models import weights

    path = weights.find(source)
    with _loading:
        if (path, context) not in _servers:
            _servers[path, context] = _load(xllamacpp, path, context)
        return _servers[path, context]


def _load(xllamacpp: Any, path: Path, context: int) -> Server:
    # Loading holds the GIL, and so every event loop. Waiting for the disk here does not.
    with path.open("rb", buffering=0) as file:
        buffer = bytearray(2**22)
        while file.readinto(buffer):
            pass
    key = secrets.token_urlsafe()
    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.n_ctx = context
    params.api_keys = [key]
    params.ui = False
    params.endpoint_slots = False
    params.verbosity = 0
    params.warmup = False
    params.cache_ram_mib = 2048
    try:
        server = xllamacpp.Server(params)
    except RuntimeError as error:
        raise ModelError(f"llama.cpp could not load {path}: {error}") from error
    _running.append(server)
    return Server(server.listening_address + "/v1", key, context)


@atexit.register
def _stop() -> None:
    """Stop the servers, whose native threads must end before the interpreter does."""
    with _loading:
        _running.clear()
