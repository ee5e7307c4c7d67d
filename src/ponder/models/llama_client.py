"""The client of the llama.cpp server that `Local` starts, and what only that server can do."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from os.path import commonprefix
from typing import Any, Literal

from ponder.core.codec import dumps
from ponder.core.errors import UsageError
from ponder.core.messages import Json, Message
from ponder.core.model import Completion, OnDelta, Profile, Request
from ponder.models import grammars, templates
from ponder.models.chat import OpenAIChat
from ponder.models.chat_reader import ChatReader
from ponder.models.failures import Failure
from ponder.models.prefixes import Prefixes
from ponder.models.providers import probe, rendered
from ponder.models.remote import Delta, Options, Reader
from ponder.models.templates import CallForm

BUDGETS = {"low": 256, "medium": 1024, "high": 4096}  # tokens of thought


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LlamaClient(OpenAIChat):
    """A client that holds replies to grammars, and carries the calls that a template drops."""

    thinking: bool = False
    prefixes: Prefixes | None = None
    """Where the start of each prompt is kept for other processes, if anywhere."""

    _form: list[CallForm] = field(default_factory=list, init=False)
    """The model's own form of calls, if Ponder must write and read them."""

    async def complete(self, request: Request, on_delta: OnDelta | None = None) -> Completion:
        await self.profile()
        form = self._form[0] if self._form else None
        if form:
            messages = [form.write(each) if each.calls else each for each in request.messages]
            if form.reminder and request.tools and messages[0].role == "system":
                messages[0] = Message("system", f"{messages[0].content}\n\n{form.reminder}")
            request = replace(request, messages=messages)
        if self.prefixes:
            await self._recall(self.prefixes, request)
        if not (form and request.tools):
            return await super().complete(request, on_delta)
        relay = None if on_delta is None else _TextOnly(form, on_delta)
        reply = await super().complete(request, relay)
        return replace(reply, message=form.read(reply.message))

    def _wants_probe(self) -> bool:
        return True

    async def _probe(self) -> Profile:
        found, render = await probe(self._fetch) or Profile(), partial(rendered, self._fetch)
        if self.reasoning and not await templates.can_think(render):
            raise UsageError(f"{self.name} has no way to think first, so give it no reasoning.")
        if found.tool_calls == "native":
            return replace(found, tool_trained=True)
        form = await templates.own_form(render)
        if form and self.tool_calls == "native":
            self._form.append(form)
        return replace(found, tool_trained=form is not None)

    def _reader(self) -> Reader:
        return _Reader()

    def _fields(self, request: Request, options: Options, stream: bool) -> Json:
        thinks, grammar = bool(self.thinking or self.reasoning), None
        template: Json = {"enable_thinking": thinks}
        if self._form and request.tools:
            # As `tools` they would bring llama.cpp's parser, which knows no form for them.
            # They stay when none may be called, or the whole prompt would be read again.
            template["tools"] = [each for tool in request.tools for each in self._tool(tool)]
            if not (thinks or request.schema):
                grammar = grammars.for_calls(request, self._form[0])
            request = replace(request, tools=())
        if request.schema and not request.tools and not thinks:
            grammar = grammars.for_schema(request.schema)
            request = replace(request, schema=None) if grammar else request
        fields = super()._fields(request, options, stream)
        if fields.pop("reasoning_effort") and self.reasoning:
            fields["thinking_budget_tokens"] = budget = BUDGETS[self.reasoning]
            fields["max_tokens"] += budget
        if "tools" in fields:
            fields["parallel_tool_calls"] = request.parallel  # here it is off unless asked for
        return fields | {
            "chat_template_kwargs": template,
            "grammar": grammar,
            "return_progress": True,
        }

    async def _recall(self, prefixes: Prefixes, request: Request) -> None:
        """Have the server hold the part of the prompt that comes before the first question."""
        system = [message for message in request.messages[:1] if message.role == "system"]
        bodies = [
            b",".join(
                self._body(replace(request, messages=[*system, question]), Options(()), False)
            )
            for question in (Message("user", "a"), Message("user", "b"))
        ]
        async with self._shared.places:
            try:
                prompts = [await rendered(self._fetch, body) or "" for body in bodies]
                start = commonprefix(prompts)  # noqa: RUF071  (they are not paths)
                await prefixes.recall(start, self._fetch, partial(self._read, start))
            except (Failure, OSError):
                return  # the request reads it all, and reports whatever is really wrong

    async def _read(self, prompt: str) -> None:
        body = {"prompt": prompt, "n_predict": 0, "stream": True, "return_progress": True}
        server = self._connect(self._address.url("/completion", root=True))
        await server.send([dumps(body)], lambda: self.timeout or 0, _Progress(), True)


class _TextOnly:
    """Passes on the deltas of a reply, less what may turn out to be calls."""

    def __init__(self, form: CallForm, on_delta: OnDelta) -> None:
        self._form, self._on_delta, self._text, self._sent = form, on_delta, "", 0

    def __call__(self, kind: Literal["text", "reasoning", "restart"], piece: str) -> None:
        if kind == "text":
            self._text += piece
            piece = self._text[self._sent : self._form.start(self._text)]
            self._sent += len(piece)
        elif kind == "restart":
            self._text, self._sent = "", 0
        if piece or kind == "restart":
            self._on_delta(kind, piece)


class _Progress:
    """Shows on a terminal how far a long prompt has been read."""

    def __init__(self) -> None:
        self._bar: Any = None

    def __call__(self, event: Json) -> None:
        if not (read := event.get("prompt_progress")):
            return
        if self._bar is None:
            from tqdm import tqdm  # type: ignore[import-untyped]

            left = read["total"] - read["cache"]
            self._bar = tqdm(None, "Reading", left, False, unit="token", delay=2, disable=None)
        self._bar.update(read["processed"] - read["cache"] - self._bar.n)
        if read["processed"] >= read["total"]:
            self._bar.close()


class _Reader(ChatReader):
    def __init__(self) -> None:
        super().__init__()
        self._progress = _Progress()

    def feed(self, event: Json) -> Iterator[Delta]:
        self._progress(event)
        return super().feed(event)
