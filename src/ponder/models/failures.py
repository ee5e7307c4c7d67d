"""What a server's failure means: try again, ask for less, or give up."""

from __future__ import annotations

import json
import random
import re
import time
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from ponder.core.codec import dumps
from ponder.core.messages import Json

MAX_WAIT = 120.0

_OVERFLOW = re.compile(
    "context_length_exceeded|exceed_context_size|maximum context length|prompt is too long"
    "|exceeds? (the )?(available )?context (limit|window|size|length)"
    "|exceeds the maximum number of tokens|request_too_large",
    re.IGNORECASE,
)
_FINAL = re.compile("invalid_|insufficient_quota|authentication_|permission_|not_found|billing")


class Failure(Exception):
    """One attempt failed. Its text may quote a key, so it never leaves this package."""

    def __init__(
        self, text: str, status: int | None = None, *, retry: bool = True, wait: float | None = None
    ) -> None:
        super().__init__(text)
        self.status, self.retry, self.wait = status, retry, wait

    @property
    def overflow(self) -> bool:
        return self.status != 429 and bool(_OVERFLOW.search(str(self)))

    def delay(self, attempt: int) -> float:
        """Seconds until the next attempt. Jitter keeps a crowd of runs from returning at once."""
        if self.wait is not None:
            return self.wait
        return min(0.5 * 2.0 ** min(attempt, 4), 8) * random.uniform(0.75, 1)


class Broken(Failure):
    """The connection failed or went silent. If `eager`, the first retry does not wait."""

    def __init__(self, text: str, *, retry: bool = True, eager: bool = False) -> None:
        super().__init__(text, retry=retry)
        self._eager = eager

    def delay(self, attempt: int) -> float:
        return 0 if self._eager and attempt == 0 else super().delay(attempt)


def refusal(status: int, headers: Mapping[str, str], body: bytes) -> Failure:
    """The failure that an HTTP error stands for."""
    text = body.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        text = _explain(json.loads(text))
    retry = (status in (408, 409, 429) or status >= 500) and "insufficient_quota" not in text
    retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retry)
    wait = _retry_after(headers)
    if wait is not None and wait > MAX_WAIT:
        text, retry = f"(it asks for a wait of {wait:.0f} s) {text}", False
    return Failure(f"HTTP {status}: {text}", status, retry=retry, wait=wait)


def late_error(error: Any) -> Failure:
    """An error that came after HTTP 200, where only its body says what kind it is."""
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


class Options:
    """The parts of one request that it can do without, should the server object to them."""

    def __init__(self, refused: Iterable[Hashable]) -> None:
        self.refused = set(refused)
        self._offered: dict[Hashable, str] = {}

    def allow(self, option: Hashable, named_by: str = "") -> bool:
        """Whether to send an option. `named_by` matches an error that blames it."""
        if option in self.refused:
            return False
        self._offered[option] = named_by or rf"\b{option}\b"
        return True

    def allow_schema(self, schema: Json, field: str) -> bool:
        """An objection to one schema says nothing about the next."""
        whole_field = rf"^(?!.*\bschema\b).*\b({field}|json_schema)\b"
        return self.allow("schemas", whole_field) and self.allow(dumps(schema), r"\bschema\b")

    def withdraw(self, failure: Failure) -> bool:
        """Give up the option that an error names first, if it names one."""
        found = {
            option: match.end()
            for option, pattern in self._offered.items()
            if (match := re.search(pattern, str(failure), re.IGNORECASE | re.DOTALL))
        }
        self._offered.clear()
        if found:
            self.refused.add(min(found, key=found.__getitem__))
        return bool(found)
