"""Posting messages to Slack."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import aiohttp

from ponder.core.codec import dumps, loads
from ponder.core.errors import ToolError, UnknownOutcome, UsageError
from ponder.core.messages import Json
from ponder.models.connections import endpoint
from ponder.models.failures import refusal
from ponder.tools import Toolkit, tool

API = "https://slack.com/api"
MAX_TEXT = 40_000  # characters; Slack cuts a longer message short
RETRIES = 2

_DOUBTFUL = ("internal_error", "fatal_error")  # Slack says that these may come after an effect
_ADVICE = {
    "not_in_channel": " Invite the app to the channel.",
    "channel_not_found": " Check the name, and invite the app if the channel is private.",
    "missing_scope": " The token needs the scope chat:write.",
}


@dataclass(frozen=True)
class SlackMessage:
    """A message that `slack_post` posted: its channel's id, and its own id there."""

    channel: str
    ts: str

    def for_model(self) -> str:
        """The text that the model reads."""
        return "Posted."


class SlackToolkit(Toolkit):
    """A toolkit with one tool, `slack_post`. A person approves each message.

    Args:
        channels: The only channels that it may post to, by name or id.
        token: A bot token with the scope `chat:write`. By default `$SLACK_BOT_TOKEN`, unless there
            is a `base_url`.
        approval: Whether a person must approve each message; or a function of `channel` and `text`
            that decides.
        base_url: The URL of Slack's Web API.
        timeout: The longest wait for Slack's reply, in seconds.
        prefix: Text to add before the tool's name.
    """

    def __init__(
        self,
        channels: str | Sequence[str],
        *,
        token: str | None = None,
        approval: bool | Callable[..., bool] = True,
        base_url: str = API,
        timeout: float = 30,
        prefix: str = "",
    ) -> None:
        self._channels = [channels] if isinstance(channels, str) else list(channels)
        if not (self._channels and all(self._channels)) or timeout <= 0:
            raise UsageError("SlackToolkit needs at least one channel, and a timeout above 0.")
        token = token or (os.environ.get("SLACK_BOT_TOKEN") if base_url == API else None)
        if not token:
            raise UsageError("Slack needs a bot token. Pass token=, or set SLACK_BOT_TOKEN.")
        headers = {"authorization": f"Bearer {token.strip()}"}
        headers["content-type"] = "application/json; charset=utf-8"
        self._api, self._timeout = endpoint(base_url, headers), timeout
        post = tool(
            self.slack_post,
            description=f"Post a message to a Slack channel: {', '.join(self._channels)}.",
            approval=approval,
            undo=self._delete,
            category="slack",
            worded=("text",),
            allow_untrusted=("channel",),  # it can only be one of those listed
        )
        super().__init__([post], prefix=prefix)

    async def slack_post(self, channel: str, text: str) -> SlackMessage:
        """Post a message. It can't mention anyone, hide a link's address, or load a preview."""
        if channel not in self._channels:
            raise ToolError(f"The channel must be one of {', '.join(self._channels)}.")
        if not text.strip() or len(text := escape(text, quote=False)) > MAX_TEXT:
            raise ToolError(f"A message has from 1 to {MAX_TEXT:,} characters.")
        quiet = {"unfurl_links": False, "unfurl_media": False}
        reply = await self._call("chat.postMessage", {"channel": channel, "text": text, **quiet})
        return SlackMessage(reply.get("channel", channel), reply.get("ts", ""))

    async def _delete(self, result: SlackMessage) -> None:
        await self._call("chat.delete", {"channel": result.channel, "ts": result.ts})

    async def _call(self, method: str, fields: Json) -> Json:
        """Only a request that Slack has turned away for its rate limit is sent again."""
        for attempt in range(RETRIES + 1):
            response, body = await self._send(method, fields)
            failure = refusal(response.status, response.headers, body)
            if response.status != 429 or not failure.retry or attempt == RETRIES:
                break
            await asyncio.sleep(failure.delay(attempt))
        if 300 <= response.status < 500:
            raise ToolError(f"Slack refused the request with HTTP {response.status}.")
        reply: Json = _parsed(body) if response.status < 300 else {}
        match reply:
            case {"ok": True}:
                return reply
            case {"ok": False, "error": str(error)} if error not in _DOUBTFUL:
                raise ToolError(f"Slack refused the request: {error}.{_ADVICE.get(error, '')}")
        raise UnknownOutcome(f"Slack failed with HTTP {response.status}, perhaps after it acted.")

    async def _send(self, method: str, fields: Json) -> tuple[aiohttp.ClientResponse, bytes]:
        api, limit = self._api, aiohttp.ClientTimeout(self._timeout, connect=self._timeout / 2)
        try:
            async with (
                aiohttp.ClientSession(headers=api.headers, proxy=api.proxy, timeout=limit) as http,
                http.post(api.url / method, data=dumps(fields), allow_redirects=False) as response,
            ):
                return response, await response.read()
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            raise ToolError(f"Can't connect to {api.url.host}. Nothing was sent.") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise UnknownOutcome(f"Slack did not answer ({type(error).__name__}).") from None


def _parsed(body: bytes) -> Any:
    try:
        return loads(body)
    except ValueError:
        return None
