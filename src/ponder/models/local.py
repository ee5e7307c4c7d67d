"""A model that runs in this process, on llama.cpp."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

from ponder.core.messages import Json
from ponder.core.model import Completion, Mode, OnDelta, Profile, Request
from ponder.models import llama
from ponder.models.chat import OpenAIChat
from ponder.models.failures import Options
from ponder.models.grammar import one_line_grammar
from ponder.models.prices import Price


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
    max_tokens: int = 1024
    context: int = 8192
    """Tokens to make room for. A model that was trained on fewer gets only those."""
    thinking: bool = False
    """Whether a model that can reason before it answers, such as Qwen3, does."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """More fields for each request, such as `seed` or `top_k`."""
    price: Price | None = None
    _client: list[OpenAIChat] = field(default_factory=list, init=False, repr=False)

    def __post_init__(self) -> None:
        replace(self._unconnected(), context=self.context)  # checks the settings

    @property
    def name(self) -> str:
        return "local" if self.source is None else f"local:{os.fspath(self.source)}"

    async def profile(self) -> Profile:
        return await (await self.serve()).profile()

    async def complete(self, request: Request, on_delta: OnDelta | None = None) -> Completion:
        return await (await self.serve()).complete(request, on_delta)

    async def serve(self) -> OpenAIChat:
        """Load the model, and give its client, whose `base_url` and `api_key` others may use."""
        if not self._client:
            source = None if self.source is None else os.fspath(self.source)
            server = await asyncio.wrap_future(llama.start(source, self.context))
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
            stream=True,  # the server then notices at the next token that a caller has gone
            timeout=3600,  # a CPU takes minutes over a long prompt, and others may be ahead
            concurrency=1,
            headers={"connection": "close"},  # as the server does after a stream, unannounced
        )


class _CompactJson(OpenAIChat):
    """Its grammar holds from the first token, so it leaves no room for thinking."""

    def _fields(self, request: Request, options: Options, stream: bool) -> Json:
        if request.schema and not request.tools and (grammar := one_line_grammar(request.schema)):
            fields = super()._fields(replace(request, schema=None), options, stream)
            return fields | {"grammar": grammar}
        return super()._fields(request, options, stream)
