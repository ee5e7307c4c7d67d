"""Turn any exception into an HTTP status and a `{"detail": ...}` body."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException as Refusal

from ponder.core.codec import dumps
from ponder.core.errors import Busy, PonderError, StoreError, UnknownRun, UsageError

__all__ = ["HANDLED", "Refusal", "Reply", "detail", "explain", "refuse"]

HANDLED = (Refusal, RequestValidationError, PonderError, Exception)

_STATUSES = {UnknownRun: 404, Busy: 409, UsageError: 422, StoreError: 503, PonderError: 500}
_MOST_PROBLEMS, _LONGEST = 5, 2000


class Reply(JSONResponse):
    def render(self, content: Any) -> bytes:
        return dumps(content)  # which copes with half a surrogate pair


def refuse(status: int, why: str, headers: Mapping[str, str] | None = None) -> Reply:
    return Reply({"detail": why[:_LONGEST]}, status, headers)


async def explain(_: Request, error: Exception) -> Reply:
    """Handle an exception from a route, and return its error response."""
    match error:
        case Refusal():
            return refuse(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            return refuse(422, " ".join(map(_problem, error.errors()[:_MOST_PROBLEMS])))
        case PonderError():
            status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
            return refuse(status, detail(error))
    return refuse(500, detail(error))


def detail(error: Exception) -> str:
    """Return the message for a client. An unexpected exception's own text is withheld."""
    if not isinstance(error, PonderError):
        return "The server failed. Its log says why."
    return str(error).partition(" To keep runs")[0]  # that advice is for a programmer


def _problem(found: Mapping[str, Any]) -> str:
    place, *path = found["loc"]
    return f"{'.'.join(map(str, path)) or place}: {found['msg']}."
