"""Fetch web pages from public addresses, and convert HTML to text."""

from __future__ import annotations

import asyncio
import re
import socket
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

import aiohttp

from ponder.core.errors import ToolError, UsageError
from ponder.core.extras import needs
from ponder.tools import Toolkit, tool
from ponder.tools.tool import call_off_loop

with needs("web"), warnings.catch_warnings():
    warnings.filterwarnings("ignore", "SOCKS support")  # for a downloader that is not used here
    import trafilatura

MAX_REDIRECTS = 10

_TEXT = re.compile(r"text/.+|application/(.+\+)?(json|xml|yaml|javascript|x-ndjson)")

_UNICAST_V6 = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Not public, though some releases of Python say that they are. The last is Azure's host service.
_SPECIAL = [ip_network(n) for n in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32")]

MAX_LENGTH = 5_000_000


@dataclass(frozen=True)
class WebPage:
    """The result of `web_fetch`: a page's text, and its URL after any redirects."""

    url: str
    text: str

    def for_model(self) -> str:
        """The text that the model reads."""
        return self.text or "The page has no text."


class WebToolkit(Toolkit):
    """A toolkit with one tool, `web_fetch`, which downloads a web page and returns its text.

    Args:
        allow_private: The private addresses and networks that it may reach, such as
            "10.1.0.0/16", or True for all. By default it reaches only public addresses.
        max_bytes: The largest response body, after decompression.
        timeout: The timeout of the whole download in seconds, redirects included.
        untrusted: Whether a side effect with an argument from a page waits for a person.
        prefix: Text to add before the tool's name.
    """

    def __init__(
        self,
        *,
        allow_private: bool | Iterable[str] = False,
        max_bytes: int = 2_000_000,
        timeout: float = 20,
        untrusted: bool = True,
        prefix: str = "",
    ) -> None:
        if max_bytes < 1 or timeout <= 0:
            raise UsageError("max_bytes and timeout must be above 0.")
        if isinstance(allow_private, bool):
            allow_private = ["0.0.0.0/0", "::/0"] if allow_private else []
        names = [allow_private] if isinstance(allow_private, str) else allow_private
        try:
            self._allowed = [ip_network(name, strict=False) for name in names]
        except ValueError as error:
            raise UsageError(f"allow_private takes addresses and networks: {error}") from None
        self._max_bytes = max_bytes
        self._timeout = timeout
        fetch = tool(self.web_fetch, repeatable=True, category="web", timeout=timeout + 60)
        super().__init__([fetch.replace(untrusted=untrusted)], prefix=prefix)

    async def web_fetch(self, url: str) -> WebPage:
        """Get the text of a web page."""
        if not re.match(r"https?://", url := url.strip(), re.IGNORECASE):
            raise ToolError("The URL must start with http:// or https://.")
        try:
            async with asyncio.timeout(self._timeout), self._session() as session:
                response = await session.get(url, max_redirects=MAX_REDIRECTS)
                async with response:
                    body = await self._body(response)
        except TimeoutError:
            raise ToolError(f"The page did not arrive within {self._timeout:g} s.") from None
        except (aiohttp.ClientError, ValueError) as error:
            raise ToolError(_reason(error)) from error
        return WebPage(str(response.url), await call_off_loop(partial(_text, response, body)))

    def _session(self) -> aiohttp.ClientSession:
        """Open a session for one call, so that no cookie passes between users. It has no proxy."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(socket_factory=self._socket),
            timeout=aiohttp.ClientTimeout(),
            headers={"User-Agent": "Ponder"},
        )

    def _socket(self, target: tuple[Any, ...]) -> socket.socket:
        """Refuse private addresses. This runs after DNS for every connection and redirect."""
        family, kind, protocol, _, (host, *_) = target
        address = ip_address(host)
        if not is_public(address) and not any(address in network for network in self._allowed):
            raise PermissionError(0, "it is a private address, which is not allowed")
        return socket.socket(family, kind, protocol)

    async def _body(self, response: aiohttp.ClientResponse) -> bytes:
        if response.status >= 300:
            raise ToolError(f"The server answered {response.status} {response.reason}.")
        if "Content-Type" in response.headers and not _TEXT.fullmatch(response.content_type):
            raise ToolError(f"That is {response.content_type}, not text.")
        body = bytearray()
        async for chunk in response.content.iter_chunked(1 << 16):
            body += chunk
            if max(len(body), response.content_length or 0) > self._max_bytes:
                raise ToolError(f"The page is larger than the limit of {self._max_bytes:,} bytes.")
        return bytes(body)


def _text(response: aiohttp.ClientResponse, body: bytes) -> str:
    html = "html" in response.content_type
    if html and not response.charset:
        return main_text(body, str(response.url))  # the page names its own encoding
    try:
        text = body.decode(response.charset or "utf-8-sig", errors="replace")
    except LookupError:
        raise ToolError(f"The page is in an unknown encoding, {response.charset}.") from None
    return main_text(text, str(response.url)) if html else text


def _reason(error: Exception) -> str:
    match error:
        case aiohttp.TooManyRedirects():
            return f"The page redirects {MAX_REDIRECTS} times or more."
        case aiohttp.ClientConnectorError():
            return f"Can't connect to {error.host}: {error.os_error.strerror or error.os_error}."
        case aiohttp.RedirectClientError():
            return "The page redirects to something that is not a web address."
        case ValueError():
            return f"That is not a valid URL: {error}"
    return f"The download failed: {error}"


def is_public(address: IPv4Address | IPv6Address) -> bool:
    """Return whether an address is on the public internet."""
    if isinstance(address, IPv6Address):
        if carried := _carried_address(address):
            return is_public(carried)
        return address in _UNICAST_V6 and address.is_global
    special = address.is_multicast or any(address in network for network in _SPECIAL)
    return address.is_global and not special


def _carried_address(address: IPv6Address) -> IPv4Address | None:
    """Return the IPv4 address that a mapped, 6to4 or NAT64 address really reaches."""
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour


@tool(repeatable=True, category="web")
def html_to_text(html: str) -> str:
    """The main text of an HTML page, as Markdown."""
    if len(html) > MAX_LENGTH:
        raise ToolError(f"The HTML is longer than {MAX_LENGTH:,} characters.")
    whole = "<html" in html.lower()
    return main_text(html if whole else f"<html><body>{html}</body></html>")


def main_text(html: str | bytes, url: str | None = None) -> str:
    """Extract a page's main text as Markdown, with links made absolute against `url`."""
    text = trafilatura.extract(
        html, url, output_format="markdown", include_links=True, favor_recall=True
    )
    return text or trafilatura.html2txt(html)
