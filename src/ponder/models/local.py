"""A model that runs in this process, on a llama.cpp server for each file of weights."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

from ponder.core.model import Completion, Mode, OnDelta, Profile, Request
from ponder.models import llama_server
from ponder.models.chat import OpenAIChat
from ponder.models.llama_client import LlamaClient
from ponder.models.prices import Price


@dataclass(frozen=True, eq=False)
class Local:
    """A model that needs no key and no server. It is fetched and loaded when first used.

    `source` is a GGUF file, a hub repository of GGUF files ("OWNER/NAME", or "OWNER/NAME:Q8_0"
    to pick one) or one of safetensors, which are converted. Without it, the model is IBM's
    Granite 3.3 2B.
    """

    source: str | os.PathLike[str] | None = None
    _: KW_ONLY
    quantization: str | None = None
    """Which of a repository's GGUF files to take, or what to convert to, such as "Q4_0"."""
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
    reasoning: Literal["low", "medium", "high"] | None = None
    """Has the model think first, for up to 256, 1,024 or 4,096 tokens on top of `max_tokens`."""
    thinking: bool = False
    """Has a model that can think do so for as long as it likes, within `max_tokens`."""
    prompt_cache: bool = False
    """Whether to keep the read system prompt on disk, so that the next process starts sooner."""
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
            starting = llama_server.start(source, self.quantization, self.context)
            server = await asyncio.wrap_future(starting)
            client = replace(
                self._unconnected(),
                base_url=server.url,
                api_key=server.key,
                context=server.context,
                prefixes=server.prefixes if self.prompt_cache else None,
            )
            self._client.append(client)
        return self._client[0]

    def _unconnected(self) -> LlamaClient:
        return LlamaClient(
            self.name,
            tool_calls=self.tool_calls,
            repairs=self.repairs,
            recover_calls=self.repairs and self.recover_calls,
            check_arguments=self.repairs and self.check_arguments,
            temperature=self.temperature,
            max_tokens=self.max_tokens,
            reasoning=self.reasoning,
            thinking=self.thinking,
            extra=self.extra,
            price=self.price,
            images=False,  # it is loaded without a vision projector
            pdfs=False,
            stream=True,  # the server then notices at the next token that a caller has gone
            timeout=3600,  # a CPU takes minutes over a long prompt, and others may be ahead
            concurrency=1,
            headers={"connection": "close"},  # as the server does after a stream, unannounced
        )
