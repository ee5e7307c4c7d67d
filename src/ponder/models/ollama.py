"""The adapter for Ollama's own API, the only one in which a request can set the context window."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ponder.core.codec import dumps
from ponder.core.errors import ContextOverflow, ModelError, Unsupported, UsageError
from ponder.core.messages import Call, Image, Json, Message, ToolSpec
from ponder.core.model import Completion, OnDelta, Profile, Request
from ponder.models.bodies import Items, encoded, history
from ponder.models.failures import Audience, late_error
from ponder.models.formats import inline_image
from ponder.models.prices import Tokens
from ponder.models.providers import ask
from ponder.models.remote import Delta, Options, Reader, RemoteModel, count
from ponder.models.schemas import portable

SMALLEST = 4096
REPLY_TOKENS, THINKING_TOKENS, IMAGE_TOKENS = 2048, 8192, 1500

_OPTIONS = re.compile(
    r"seed|stop|(top|min|typical)_p|top_k|\w+_penalty|repeat_last_n|num_\w+|main_gpu|use_mmap"
)


@dataclass(slots=True)
class _Window:
    """The context that the model is run with. It only grows, as each change loads it again."""

    size: int = SMALLEST
    thinks: bool = False


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Ollama(RemoteModel):
    """A model on an Ollama server: the one in `OLLAMA_HOST`, or else this machine's.

    Each request gets a context window that holds it, up to `context` or the model's own limit, and
    is never truncated. Ollama's options go in `extra`, as in `{"seed": 1}` or under "options".
    """

    _window: _Window = field(default_factory=_Window, init=False)

    _usual_provider = "ollama"
    _path = "/api/chat"
    _has_tools_of_its_own = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pdfs:
            raise UsageError("Ollama takes no PDFs. Without pdfs=True, it is sent their text.")
        extra = _in_own_form(self.extra)
        for setting in {"temperature", "max_tokens"} & extra.keys():
            object.__setattr__(self, setting, extra.pop(setting))
        object.__setattr__(self, "extra", extra)

    async def complete(self, request: Request, on_delta: OnDelta | None = None) -> Completion:
        """Send a request, with retries, and with a larger window if it turns out not to fit."""
        window, most = self._window, (await self.profile()).context
        room = self.max_tokens or (THINKING_TOKENS if window.thinks else REPLY_TOKENS)
        wanted = 1 << (_estimate(request) + room - 1).bit_length()
        audience, had_more = None if on_delta is None else Audience(on_delta), False
        while True:
            size = window.size = min(max(window.size, wanted), most or 2**24)
            may_grow = most is not None and size < most and "num_ctx" not in self._given
            try:
                reply = await super().complete(request, audience)
            except ContextOverflow:
                if not may_grow:
                    raise
            else:
                is_full = reply.finish == "length" and (reply.usage.total_tokens or 0) >= size - 1
                if had_more or not (is_full and may_grow):  # a model that loops fills any window
                    return reply
                had_more = True
            wanted = 2 * size
            if audience:
                audience.withdraw(ModelError("The reply needs a larger context window."))

    @property
    def _given(self) -> Json:
        return dict(self.extra.get("options", {}))

    async def _probe(self) -> Profile:
        shown = await ask(self._fetch, "/api/show", dumps({"model": self.name})) or {}
        can, info = shown.get("capabilities", ["tools", "vision"]), shown.get("model_info") or {}
        own = re.search(r"^num_ctx\s+(\d+)", str(shown.get("parameters")), re.MULTILINE)
        loaded = (await ask(self._fetch, "/api/ps", None) or {}).get("models") or ()
        names = self.name, f"{self.name}:latest"
        sizes = [each.get("context_length", 0) for each in loaded if each.get("name") in names]
        self._window.size = max(SMALLEST, int(own[1]) if own else 0, *sizes)
        self._window.thinks = "thinking" in can
        longest = info.get(f"{info.get('general.architecture')}.context_length")
        most = self._given.get("num_ctx") or longest
        return Profile("native" if "tools" in can else "json", most, images="vision" in can)

    def _wants_probe(self) -> bool:
        return True

    def _reader(self) -> Reader:
        return OllamaReader()

    def _fields(self, request: Request, options: Options, stream: bool) -> Json:
        settings = {
            "num_ctx": self._window.size,
            "num_predict": self.max_tokens,
            "temperature": self._temperature(request, options),
        }
        fields: Json = {
            "model": self.name,
            "messages": history(request.messages, "ollama", _messages),
            "stream": stream,
            "truncate": False,
            "shift": False,
            "format": request.schema,
            # No `stop`: it would replace the model's own, and Ponder cuts the reply anyway.
            "options": {name: value for name, value in settings.items() if value is not None},
        }
        if self.reasoning:  # most models can only have it on or off
            fields["think"] = self.reasoning if options.allow("levels", "think value") else True
        if request.tools and request.tool_choice != "none":
            fields["tools"] = Items(encoded(tool, "ollama", _tool) for tool in request.tools)
        return fields


def _in_own_form(given: Mapping[str, Any]) -> Json:
    """Ollama skips a field that it does not know, so those of Chat Completions are translated."""
    extra = dict(given)
    options = {name: extra.pop(name) for name in given if _OPTIONS.fullmatch(name)}
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    if effort := extra.pop("reasoning_effort", None):
        extra["think"] = effort != "none" and effort
    match extra.pop("response_format", None):
        case {"json_schema": {"schema": schema}}:
            extra["format"] = schema
        case {"type": "json_object"}:
            extra["format"] = "json"
    return extra | {"options": options | dict(extra.get("options") or {})}


def _estimate(request: Request) -> int:
    """The prompt's tokens, erring on the high side."""
    messages = request.messages
    size = sum(len(m.content.encode(errors="replace")) + len(m.reasoning) + 30 for m in messages)
    size += sum(len(str(call.arguments)) + 60 for message in messages for call in message.calls)
    size += sum(len(encoded(tool, "ollama", _tool)) for tool in request.tools)
    return size // 3 + IMAGE_TOKENS * sum(len(message.images) for message in messages)


def _tool(tool: ToolSpec) -> list[Json]:
    function = {"name": tool.name, "description": tool.description, "parameters": portable(tool)}
    return [{"type": "function", "function": function}]


def _messages(messages: Sequence[Message]) -> list[bytes]:
    return [encoded(message, "ollama", _message) for message in messages]


def _message(message: Message) -> list[Json]:
    calls = [{"function": {"name": c.name, "arguments": c.arguments}} for c in message.calls]
    parts = {
        "tool_calls": calls,
        "thinking": calls and message.reasoning,
        "tool_name": message.tool,
        "images": [*map(_image, message.images)],
    }
    given = {name: value for name, value in parts.items() if value}
    return [{"role": message.role, "content": message.content, **given}]


def _image(image: Image) -> str:
    if inline := inline_image(image):
        return inline[1]
    raise Unsupported("Ollama takes an image's bytes, and not its URL.")


class OllamaReader(Reader):
    """Reads a reply of Ollama's chat API, in which each tool call comes whole."""

    def __init__(self) -> None:
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[Call] = []

    def feed(self, event: Json) -> Iterator[Delta]:
        if event.get("error"):
            raise late_error(event["error"])
        message = event["message"]
        self._reasoning.append(message.get("thinking") or "")
        self._text.append(message.get("content") or "")
        yield "reasoning", self._reasoning[-1]
        yield "text", self._text[-1]
        for call in message.get("tool_calls") or ():
            function = call["function"]
            self._calls.append(Call(function["name"], function["arguments"], call.get("id") or ""))
        if event.get("done"):
            self.finish = event.get("done_reason") or "stop"
            self.tokens = Tokens(count(event, "prompt_eval_count"), count(event, "eval_count"))

    def message(self, origin: str) -> Message:
        text, reasoning = "".join(self._text), "".join(self._reasoning)
        return Message("assistant", text, tuple(self._calls), reasoning=reasoning)
