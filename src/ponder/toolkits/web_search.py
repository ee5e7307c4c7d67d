"""Searching the web through SearXNG, Brave or Tavily."""

from __future__ import annotations

import asyncio
import html
import os
import re
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlencode

from ponder.core.codec import dumps
from ponder.core.errors import ToolError, UsageError
from ponder.models.connections import endpoint
from ponder.models.failures import Failure
from ponder.models.providers import Address, split_url
from ponder.tools import Toolkit, tool

MAX_QUERY = 400  # characters, as Brave and Tavily have it
MAX_SNIPPET = 600
RETRIES = 2

_HOSTED = {
    "brave": ("https://api.search.brave.com/res/v1", "BRAVE_API_KEY"),
    "tavily": ("https://api.tavily.com", "TAVILY_API_KEY"),
}


@dataclass(frozen=True)
class SearchResult:
    """One page that `web_search` found."""

    title: str
    url: str
    snippet: str


class WebSearchToolkit(Toolkit):
    """A toolkit with one tool, `web_search`, which gives the title, URL and snippet of each hit.

    Args:
        provider: The search service.
        base_url: Your SearXNG server; by default `$SEARXNG_URL`. For the others, a gateway.
        api_key: By default `$BRAVE_API_KEY` or `$TAVILY_API_KEY`, unless there is a `base_url`.
        max_results: The most hits for one query, up to 20.
        timeout: The longest wait for one reply, in seconds.
        untrusted: Whether a side effect with an argument from the hits waits for a person.
        prefix: Text to add before the tool's name.
    """

    def __init__(
        self,
        provider: Literal["searxng", "brave", "tavily"],
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        max_results: int = 5,
        timeout: float = 20,
        untrusted: bool = True,
        prefix: str = "",
    ) -> None:
        if provider not in ("searxng", *_HOSTED):
            raise UsageError(f'The provider is "searxng", "brave" or "tavily", not {provider!r}.')
        if not 1 <= max_results <= 20 or timeout <= 0:
            raise UsageError("max_results is from 1 to 20, and timeout must be above 0.")
        self._provider, self._count, self._timeout = provider, max_results, timeout
        self._address = _locate(provider, base_url, api_key)
        search = tool(self.web_search, repeatable=True, category="web", untrusted=untrusted)
        super().__init__([search.replace(worded=("query",))], prefix=prefix)

    async def web_search(self, query: str) -> list[SearchResult]:
        """Search the web."""
        if not (query := " ".join(query.split())) or len(query) > MAX_QUERY:
            raise ToolError(f"A query has from 1 to {MAX_QUERY} characters.")
        reply = await self._send(*self._request(query))
        try:
            # Brave leaves the section out if it has no hits.
            section = reply.get("web", {"results": []}) if self._provider == "brave" else reply
            hits = [self._hit(each) for each in section["results"] if each.get("url")]
        except (LookupError, TypeError, AttributeError):
            raise ToolError(f"The reply from {self._address} is not a list of hits.") from None
        if not hits and (failed := reply.get("unresponsive_engines")):
            raise ToolError(f"Nothing was found, and these search engines failed: {failed}")
        return hits[: self._count]

    def _request(self, query: str) -> tuple[str, dict[str, str], bytes]:
        """The URL, the headers and the body."""
        address, fields = self._address, dict[str, Any]()
        headers = {"authorization": f"Bearer {address.key}"} if address.key else {}
        match self._provider:
            case "tavily":
                body = dumps({"query": query, "max_results": self._count})
                return address.url("/search"), headers, body
            case "brave":
                path, headers = "/web/search", {"x-subscription-token": address.key}
                fields = {"q": query, "count": self._count, "text_decorations": "false"}
            case _:
                # To SearXNG a word that begins with !! is a command, to redirect to another site.
                path, fields = "/search", {"q": re.sub(r"(?<!\S)!+", "", query), "format": "json"}
        joint = "&" if address.base.query else "?"
        return address.url(path) + joint + urlencode(fields, errors="replace"), headers, b""

    async def _send(self, url: str, headers: dict[str, str], body: bytes) -> Any:
        server, replies = endpoint(url, headers | {"accept": "application/json"}), list[Any]()
        for attempt in range(RETRIES + 1):
            try:
                await server.send([body] if body else [], lambda: self._timeout, replies.append)
                return replies[0] if replies else None
            except Failure as caught:
                failure = caught
            if not failure.retry or attempt == RETRIES:
                break
            await asyncio.sleep(failure.delay(attempt))
        why = self._address.scrub(str(failure), {})[:300]
        if (self._provider, failure.status) == ("searxng", 403):
            why = "HTTP 403. Its settings.yml must list json under search.formats."
        raise ToolError(f"The search at {self._address} failed: {why}")

    def _hit(self, hit: dict[str, Any]) -> SearchResult:
        texts = hit.get("title") or "", hit.get("description") or hit.get("content") or ""
        title, snippet = (
            " ".join((html.unescape(text) if self._provider == "brave" else text).split())
            for text in texts
        )
        return SearchResult(title[:MAX_SNIPPET], str(hit["url"]), snippet[:MAX_SNIPPET])


def _locate(provider: str, base_url: str | None, api_key: str | None) -> Address:
    usual, variable = _HOSTED.get(provider, (os.environ.get("SEARXNG_URL", ""), ""))
    if not (base_url or usual):
        raise UsageError("SearXNG needs your server's URL. Set SEARXNG_URL, or pass base_url=.")
    if variable and not base_url:  # a key from the environment goes only to its own provider
        api_key = api_key or os.environ.get(variable)
        if not api_key:
            raise UsageError(f"{provider} needs a key. Set {variable}, or pass api_key=.")
    try:
        base = split_url(base_url or usual)
    except UsageError:
        raise UsageError("A search server's URL must look like http://HOST:PORT.") from None
    base = base._replace(path=base.path.removesuffix("/search"))
    return Address(base, (api_key or "").strip(), None)
