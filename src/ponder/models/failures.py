"""Failed requests: which are worth a retry, after how long, and what a listener is told."""

from __future__ import annotations

import json
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

from ponder.core.codec import dumps
from ponder.core.errors import ModelError
from ponder.core.model import OnDelta

MAX_WAIT = 120.0

_OVERFLOW = re.compile(
    "context_length_exceeded|exceed_context_size|maximum context length|prompt is too long"
    "|exceeds? (the )?(available )?context (limit|window|size|length)"
    "|exceeds the maximum number of tokens|request_too_large|input token count is \\d+"
    "|maximum (model|prompt) length|context size has been exceeded|reduce your message size"
    "|input is too long|too large for model with|exceeded model token limit"
    "|greater than the context length|context length of only|max_new_tokens. must be <=",
    re.IGNORECASE,
)
_SLIP = re.compile("tool_use_failed|json_validate_failed|output_parse_failed")
_DELAY = re.compile(r'"retryDelay"\s*:\s*"(\d+(?:\.\d+)?)s"')  # in the body, at Google
_FINAL = re.compile("invalid_|insufficient_quota|authentication_|permission_|not_found|billing")


class Failure(Exception):
    """One failed attempt. Its text may quote a key, so callers get a scrubbed `ModelError`."""

    def __init__(
        self, text: str, status: int | None = None, *, retry: bool = True, wait: float | None = None
    ) -> None:
        super().__init__(text)
        self.status, self.retry, self.wait = status, retry, wait

    @property
    def overflow(self) -> bool:
        """Whether the request was too long for the model's context window."""
        return self.status != 429 and bool(_OVERFLOW.search(str(self)))

    @property
    def slip(self) -> bool:
        """Whether it is what the model wrote that was refused, and not the request."""
        return bool(_SLIP.search(str(self)))

    @property
    def rate_limit(self) -> bool:
        """Whether the provider wants fewer requests, from every run that uses the model."""
        return self.status in (429, 529) and not self.overflow

    def delay(self, attempt: int) -> float:
        """Return the seconds to wait before a retry: what the server asked, or a back-off."""
        if self.wait is not None:
            return self.wait
        return min(0.5 * 2.0 ** min(attempt, 4), 8) * random.uniform(0.75, 1)


class Broken(Failure):
    """A connection that failed or timed out. If `eager`, the first retry does not wait."""

    def __init__(self, text: str, *, retry: bool = True, eager: bool = False) -> None:
        super().__init__(text, retry=retry)
        self._eager = eager

    def delay(self, attempt: int) -> float:
        return 0 if self._eager and attempt == 0 else super().delay(attempt)


class Audience:
    """Passes a reply's pieces to a listener, and withdraws them if their attempt fails."""

    def __init__(self, on_delta: OnDelta) -> None:
        self._on_delta, self._shown = on_delta, False

    def __call__(self, kind: Literal["text", "reasoning", "restart"], text: str) -> None:
        self._shown = kind != "restart"
        self._on_delta(kind, text)

    def withdraw(self, error: ModelError) -> None:
        """Send a restart, if the listener has seen any of the failed attempt."""
        if self._shown:
            self("restart", str(error))


def refusal(status: int, headers: Mapping[str, str], body: bytes) -> Failure:
    """Return the failure for an HTTP error response."""
    text = body.decode(errors="replace")
    asked = _DELAY.search(text)
    with suppress(ValueError, RecursionError):
        text = _explain(json.loads(text))
    retry = (status in (408, 409, 429) or status >= 500) and "insufficient_quota" not in text
    retry |= bool(_SLIP.search(text))
    retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retry)
    wait = float(asked[1]) if asked else _retry_after(headers)
    if wait is not None and wait > MAX_WAIT:
        text, retry = f"(it asks for a wait of {wait:.0f} s) {text}", False
    return Failure(f"HTTP {status}: {text}", status, retry=retry, wait=wait)


def late_error(error: Any) -> Failure:
    """Return the failure for an error in the body of an HTTP 200 response."""
    code = error.get("code") if isinstance(error, dict) else None
    if isinstance(code, int) and 400 <= code < 600:
        return refusal(code, {}, dumps(error))
    text = _explain(error)
    return Failure(text, retry=not _FINAL.search(text))


def _explain(error: Any) -> str:
    if isinstance(error, list) and len(error) == 1:  # Gemini's form
        error = error[0]
    if isinstance(error, dict):
        error = error.get("error") if isinstance(error.get("error"), dict) else error
        if error.keys() == {"error"}:  # Ollama's
            return str(error["error"])
        if isinstance(message := error.get("message"), str):
            notes = [error.get(key) for key in ("param", "type", "code", "metadata")]
            said = ", ".join(str(note) for note in notes if note and not isinstance(note, int))
            return f"{message} ({said})" if said else message
    return error if isinstance(error, str) else json.dumps(error, ensure_ascii=False)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
