"""Turn any exception into an HTTP status and a `{"detail": ...}` body."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException as Refusal

from ponder.core.codec import dumps
from ponder.core.errors import (
    Busy,
    MissingExtra,
    PonderError,
    ReplayMismatch,
    StoreError,
    UnknownRun,
    UsageError,
)

__all__ = [
    "FAILED",
    "HANDLED",
    "Refusal",
    "Reply",
    "detail",
    "explain",
    "is_from_operator",
    "refuse",
]

HANDLED = (Refusal, RequestValidationError, PonderError, Exception)
FAILED = "Something went wrong on our side."

_STATUSES = {UnknownRun: 404, Busy: 409, UsageError: 422, StoreError: 503, PonderError: 500}
_MOST_PROBLEMS, _LONGEST = 5, 2000

_log = logging.getLogger("ponder.server")


class Reply(JSONResponse):
    def render(self, content: Any) -> bytes:
        return dumps(content)  # which copes with half a surrogate pair


def refuse(status: int, why: str, headers: Mapping[str, str] | None = None) -> Reply:
    return Reply({"detail": why[:_LONGEST]}, status, headers)


async def explain(request: Request, error: Exception) -> Reply:
    """Handle an exception from a route, and return its error response."""
    match error:
        case Refusal():
            return refuse(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            return refuse(422, " ".join(map(_problem, error.errors()[:_MOST_PROBLEMS])))
        case PonderError():
            status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
            return refuse(status, detail(error, for_operator=is_from_operator(request)))
    return refuse(500, detail(error, for_operator=is_from_operator(request)))


def is_from_operator(request: Request) -> bool:
    caller = getattr(request.state, "caller", None)  # there is none if the login itself failed
    return bool(caller and caller.is_operator)


def detail(error: Exception, *, for_operator: bool) -> str:
    """Return the message for a client. An unexpected exception's own text is withheld.

    A customer is told what is wrong with their request, but nothing of the store or the code.
    """
    if not isinstance(error, PonderError):
        return "The server failed. Its log says why."
    is_ours = isinstance(error, ReplayMismatch | MissingExtra)
    if not for_operator and (is_ours or not isinstance(error, UsageError | Busy)):
        _log.warning("A customer's request failed: %r", str(error))
        return FAILED
    return str(error).partition(" To keep runs")[0]  # that advice is for a programmer


def _problem(found: Mapping[str, Any]) -> str:
    place, *path = found["loc"]
    return f"{'.'.join(map(str, path)) or place}: {found['msg']}."
