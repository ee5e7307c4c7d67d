"""Removing credentials from a peer's error messages, since errors are stored and shown."""

from __future__ import annotations

import re
from collections.abc import Iterable

SECRET_NAME = re.compile("auth|key|token|secret|sig|pass|cookie", re.IGNORECASE)

_USER = re.compile(r"://[^/\s]*@")
_QUERY = re.compile(r"(?<=[?&])([\w.-]+)=([^&\s'\"]+)")


def secrets_in(named: Iterable[tuple[str, str]]) -> list[str]:
    """The credentials among headers or variables, each without a scheme such as "Bearer"."""
    values = (str(value).split() for name, value in named if SECRET_NAME.search(name))
    return [words[-1] for words in values if words]


def redact(text: str, secrets: Iterable[str]) -> str:
    """Remove these secrets, and those that any URL in the text holds."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) > 3:
            text = text.replace(secret, "[secret]")
    text = _QUERY.sub(lambda m: f"{m[1]}=[secret]" if SECRET_NAME.search(m[1]) else m[0], text)
    return _USER.sub("://", text)
