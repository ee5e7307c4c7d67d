"""The bearer token that guards each of Ponder's HTTP servers."""

from __future__ import annotations

import re
import secrets

from ponder.core.errors import UsageError

MISSING = "Send the server's token, as the header Authorization: Bearer TOKEN."
CHALLENGE = {"WWW-Authenticate": "Bearer"}


def choose_token(given: str | None) -> str:
    """Return the given token if a header can carry it, or a random one if none was given."""
    if given is not None and not (isinstance(given, str) and re.fullmatch("[!-~]+", given)):
        raise UsageError("A token is one or more ASCII letters, digits or marks, with no spaces.")
    return given or secrets.token_urlsafe(24)


def has_token(token: str, authorization: str, otherwise: str = "") -> bool:
    """Check an Authorization header in constant time, or `otherwise` if it has no bearer token."""
    scheme, _, given = authorization.partition(" ")
    given = given if scheme.lower() == "bearer" else otherwise
    return secrets.compare_digest(given.strip().encode(), token.encode())
