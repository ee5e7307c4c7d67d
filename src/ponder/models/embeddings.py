"""Embedding models: which one a name stands for, and those behind an OpenAI-compatible API."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from ponder.core.codec import dumps
from ponder.core.errors import ModelError, UsageError
from ponder.core.extras import needs
from ponder.models.failures import Failure
from ponder.models.presets import PROVIDERS
from ponder.models.providers import locate

LOCAL = "ibm-granite/granite-embedding-107m-multilingual"
MAX_TEXT = 8000  # characters; providers refuse a text that is too long for the model
_WITHOUT = ("anthropic", "azure-entra", "bedrock", "vertex")


def resolve_embeddings(name: str) -> Callable[[list[str]], Any]:
    """The model for "local", "local:REPO_OR_FOLDER" or "PROVIDER:NAME"."""
    provider, _, model = name.partition(":") if isinstance(name, str) else ("", "", "")
    if provider == "local":
        with needs("embeddings"):
            from ponder.models.encoder import load
        return load(model or LOCAL)
    if provider not in PROVIDERS or not model:
        raise UsageError(
            f'{name!r} does not name an embedding model. Write "local", "local:REPO_OR_FOLDER" or '
            '"PROVIDER:NAME", as in "openai:text-embedding-3-small".'
        )
    return OpenAIEmbeddings(model, provider=provider)


@dataclass(frozen=True, eq=False)
class OpenAIEmbeddings:
    """An embedding model behind OpenAI's `/embeddings` API, which most providers and servers have.

    Await a call with a list of texts, to get a vector for each.
    """

    name: str
    """The model's name at its provider."""
    _: KW_ONLY
    provider: str | None = None
    """A preset such as "gemini" or "ollama", which supplies the URL and the key's variable."""
    base_url: str | None = field(default=None, repr=False)
    """The API's URL, such as "http://127.0.0.1:8080/v1". By default, the provider's."""
    api_key: str | None = field(default=None, repr=False)
    """By default it is read from the provider's environment variable."""
    timeout: float = 120
    """The longest wait for one reply, in seconds."""
    retries: int = 4
    """How often to retry an outage or a rate limit."""

    def __post_init__(self) -> None:
        if self.provider not in (None, *PROVIDERS) or self.provider in _WITHOUT:
            raise UsageError(f"{self.provider!r} is not a provider of embeddings.")

    async def __call__(self, texts: Sequence[str]) -> list[list[float]]:
        from ponder.models.connections import endpoint

        address = locate(self.provider, self.base_url, self.api_key, "openai")
        headers = {"authorization": f"Bearer {address.key}"} if address.key else {}
        server, failures = endpoint(address.url("/embeddings"), headers), 0
        body = dumps({"model": self.name, "input": [text[:MAX_TEXT] for text in texts]})
        while True:
            replies: list[Any] = []
            try:
                await server.send([body], lambda: self.timeout, replies.append)
                return _vectors(replies, len(texts))
            except Failure as caught:
                failure = caught
            if failures >= self.retries or not failure.retry:
                why = address.scrub(str(failure), {})[:1000]
                raise ModelError(f"{self.name} at {address}: {why}", status=failure.status)
            await asyncio.sleep(failure.delay(failures))
            failures += 1


def _vectors(replies: list[Any], count: int) -> list[list[float]]:
    try:
        # Some servers leave out an index of 0.
        vectors = {each.get("index", 0): each["embedding"] for each in replies[0]["data"]}
        return [vectors[at] for at in range(count)]
    except (LookupError, TypeError, AttributeError):
        raise Failure("the reply has no embedding for some text", retry=False) from None
