"""Who is calling: turning a request into a `Caller`, and limiting how often each may call."""

from __future__ import annotations

import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

from starlette.requests import Request

from ponder.core import tokens
from ponder.core.errors import UsageError
from ponder.server.errors import Refusal
from ponder.tools.tool import call_off_loop


@dataclass(frozen=True, slots=True)
class Caller:
    """Who sent a request, as your `authenticate` function says.

    A customer reaches only their own threads. An operator reaches every run, and answers the
    pauses that are for staff.
    """

    user: str | None
    """A name of your choice, such as an account's id. Only an operator can be without one."""
    role: Literal["customer", "operator"] = "customer"

    def __post_init__(self) -> None:
        if self.role not in ("customer", "operator"):
            raise UsageError(f'A role is "customer" or "operator", not {self.role!r}.')
        named = isinstance(self.user, str) and self.user
        if not (named or (self.user is None and self.is_operator)):
            raise UsageError(f"A caller's user is text that is not empty, not {self.user!r}.")

    @property
    def is_operator(self) -> bool:
        """Whether the role is "operator"."""
        return self.role == "operator"


Authenticate: TypeAlias = Callable[[Request], Caller | Awaitable[Caller | None] | None]
Identify: TypeAlias = Callable[[Request], Awaitable[Caller]]
"""Gives a request's caller, or raises a `Refusal`."""


def by_token(token: str) -> Identify:
    """Whoever has the token is an operator."""

    async def identify(request: Request) -> Caller:
        if not tokens.has_token(token, request.headers.get("authorization", "")):
            raise Refusal(401, tokens.MISSING, tokens.CHALLENGE)
        return Caller(None, "operator")

    return identify


def by_login(authenticate: Authenticate, requests_per_minute: int) -> Identify:
    """An application's own function says who it is."""
    rate = _Rate(requests_per_minute)

    async def identify(request: Request) -> Caller:
        caller = await call_off_loop(partial(authenticate, request))
        if caller is None:
            raise Refusal(401, "You are not signed in.", tokens.CHALLENGE)
        if not isinstance(caller, Caller):  # not a UsageError, which would blame the client
            raise TypeError(f"authenticate must return a Caller or None, not {type(caller)}")
        if caller.user is not None:
            rate.count(caller.user)
        return caller

    return identify


class _Rate:
    """Lets each user send a minute's requests at once, and then at that rate."""

    def __init__(self, per_minute: int) -> None:
        self._per_minute, self._swept = per_minute, time.monotonic()
        self._paid_until: dict[str, float] = {}

    def count(self, user: str) -> None:
        now = time.monotonic()
        if now - self._swept > 60:
            self._paid_until = {each: at for each, at in self._paid_until.items() if at > now}
            self._swept = now
        until = max(self._paid_until.get(user, now), now) + 60 / self._per_minute
        if (early := until - now - 60) > 1e-6:
            why = f"You have sent more than {self._per_minute:,} requests in a minute."
            raise Refusal(429, why, {"Retry-After": str(math.ceil(early))})
        self._paid_until[user] = until
