"""One model call over HTTP, whatever the API: its attempts, limits and cost."""

from __future__ import annotations

import itertools
import re
import time
from abc import ABC, abstractmethod
from asyncio import sleep, to_thread
from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from ponder.core.errors import ContextOverflow, ModelError, describe
from ponder.core.messages import Json, Message
from ponder.core.model import Completion, OnDelta, Profile, Request
from ponder.core.usage import UNREPORTED, Usage
from ponder.models import wire
from ponder.models.failures import Broken, Failure, Options
from ponder.models.prices import Tariff, Tokens, listed_tariff
from ponder.models.probe import probe
from ponder.models.providers import Address, locate
from ponder.models.settings import Settings
from ponder.models.throttle import Gate, Pace

if TYPE_CHECKING:
    from ponder.models.transport import Endpoint

T = TypeVar("T")

MAX_ERROR_LENGTH = 1000


@dataclass(slots=True)
class _Shared:
    """What all the calls to one model have in common."""

    places: AbstractAsyncContextManager[None]
    pace: Pace | None
    probing: Gate = field(default_factory=lambda: Gate(1))
    profile: Profile | None = None
    tariff: Tariff | None = None
    outage: tuple[float, ModelError] | None = None
    refused: frozenset[Hashable] = frozenset()


class RemoteModel(Settings, ABC):
    """An adapter says how its API writes a request and reads a reply. The rest is here."""

    _shared: _Shared
    _usual_provider: ClassVar[str] = "openai"
    _path: ClassVar[str]
    _reader: ClassVar[type[wire.Reader]]
    _stale: ClassVar[str]
    """Matches the error for reasoning that the provider will no longer take back."""

    def __post_init__(self) -> None:
        super().__post_init__()
        pace = Pace(self.requests_per_minute) if self.requests_per_minute else None
        places = Gate(self.concurrency) if self.concurrency else nullcontext()
        object.__setattr__(self, "_shared", _Shared(places, pace))

    @abstractmethod
    def _fields(self, request: Request, options: Options, stream: bool) -> Json:
        """The body of a request."""

    async def profile(self) -> Profile:
        shared = self._shared
        if shared.profile is None:
            asked = time.monotonic()
            async with shared.probing:
                if shared.outage and shared.outage[0] > asked:  # it failed while we waited
                    raise ModelError(str(shared.outage[1]), status=shared.outage[1].status)
                try:
                    shared.profile = shared.profile or await self._find_profile()
                except ModelError as error:
                    shared.outage = time.monotonic(), error
                    raise
        return shared.profile

    async def complete(self, request: Request, on_delta: OnDelta | None = None) -> Completion:
        shared, attempts = self._shared, itertools.count()
        options, audience = Options(shared.refused), _Audience(on_delta)
        stream = on_delta is not None if self.stream is None else self.stream
        while True:
            body = self._body(request, options, stream)
            try:
                async with shared.places:
                    completion = await self._attempt(body, stream, audience)
            except Failure as caught:
                failure = caught
            else:
                shared.refused |= options.refused  # only success shows that they were the cause
                return completion
            if not self._ask_for_less(request, options, failure):
                await self._back_off(failure, next(attempts))
            audience.withdraw(self._error(failure))

    def _body(self, request: Request, options: Options, stream: bool) -> bytes:
        fields = {"model": self.name, "stream": stream or None, "temperature": self.temperature}
        fields |= self._fields(request, options, stream)
        if request.temperature is not None and options.allow("temperature"):
            return wire.body(fields, {**self.extra, "temperature": request.temperature})
        return wire.body(fields, self.extra)

    async def _attempt(self, body: bytes, stream: bool, audience: _Audience) -> Completion:
        if self._shared.pace:
            await self._shared.pace.wait()
        reader = self._reader()
        events = self._endpoint.exchange(body, stream=stream, last=reader.last)
        try:
            async with aclosing(events):
                async for event in events:
                    audience.show(_read(reader.deltas, event))
        except Broken:
            if reader.finish is None:  # else all that is lost is the usage
                raise
        if reader.finish is None:
            raise Failure("the reply ended before the model had finished")
        message = _read(reader.message, self._origin)
        words = [reader.finish, *(word for call in message.calls for word in (call.name, call.id))]
        if not all(isinstance(word, str) for word in words):
            raise Failure("the reply has a call's name, an id or a finish reason that is not text")
        return Completion(message, await self._usage(reader.tokens), reader.finish)

    def _ask_for_less(self, request: Request, options: Options, failure: Failure) -> bool:
        """Take out of the request what the server objects to, if it can do without."""
        if failure.status not in (400, 422) or failure.overflow:
            return False
        signed = [message for message in request.messages if self._opaque(message)]
        if signed and re.search(self._stale, str(failure), re.IGNORECASE):
            for message in signed:
                message.cache.clear()  # its encoded forms hold the reasoning
                message.cache["stale", self._origin] = True
            return True
        return options.withdraw(failure)

    async def _back_off(self, failure: Failure, attempt: int) -> None:
        if attempt >= self.retries or failure.overflow or not failure.retry:
            raise self._error(failure)
        await sleep(failure.delay(attempt))

    def _error(self, failure: Failure) -> ModelError:
        text = self._address.scrub(str(failure), self.headers)
        if len(text) > MAX_ERROR_LENGTH:
            text = text[:MAX_ERROR_LENGTH] + "…"
        kind = ContextOverflow if failure.overflow else ModelError
        return kind(f"{self.name} at {self._address}: {text}", status=failure.status)

    async def _find_profile(self) -> Profile:
        found, attempts = Profile(), itertools.count()
        while self.tool_calls == "auto" and not self._address.prices:
            try:
                found = await probe(self._fetch, self.name)
                break
            except Failure as caught:
                failure = caught
            await self._back_off(failure, next(attempts))
        self._shared.tariff = self.price
        if (provider := self._address.prices) and not self.price:
            self._shared.tariff = await to_thread(listed_tariff, provider, self.name)
        profile = Profile(
            tool_calls=found.tool_calls if self.tool_calls == "auto" else self.tool_calls,
            context=self.context or found.context,
            priced=self._shared.tariff is not None,
        ).with_repairs(self.repairs)
        chosen: Json = {
            "recover_calls": self.recover_calls,
            "check_arguments": self.check_arguments,
        }
        return replace(profile, **{name: on for name, on in chosen.items() if on is not None})

    async def _fetch(self, path: str, body: bytes | None) -> Any:
        url = self._address.url(path, root=True)
        return await self._connect(url, min(self.timeout, 15)).fetch(body)

    async def _usage(self, tokens: Tokens | None) -> Usage:
        if tokens is None:
            return UNREPORTED
        if self._shared.profile is None and self._address.prices:
            await self.profile()
        tariff = self.price or self._shared.tariff
        cost = tariff(tokens) if tariff else None
        return Usage(1, tokens.input, tokens.output, tokens.cache_read, tokens.reasoning, cost)

    def _opaque(self, message: Message) -> Any:
        """What this provider wants back with a message."""
        if not message.opaque or ("stale", self._origin) in message.cache:
            return None
        return message.opaque.get(self._origin)

    def _credentials(self) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if (key := self._address.key) else {}

    def _connect(self, url: str, timeout: float) -> Endpoint:
        from ponder.models.transport import Endpoint

        return Endpoint(url, {**self._credentials(), **self.headers}, timeout)

    @cached_property
    def _endpoint(self) -> Endpoint:
        return self._connect(self._address.url(self._path), self.timeout)

    @cached_property
    def _address(self) -> Address:
        return locate(self.provider, self.base_url, self.api_key, self._usual_provider)

    @cached_property
    def _origin(self) -> str:
        """Names this provider and API, such as "openai/responses"."""
        host = self._address.provider or self._address.base.hostname
        return f"{host}/{self._path.rpartition('/')[2]}"


class _Audience:
    """Passes a reply's pieces on, and withdraws them if their attempt fails."""

    def __init__(self, on_delta: OnDelta | None) -> None:
        self._on_delta, self._shown = on_delta, False

    def show(self, deltas: list[wire.Delta]) -> None:
        for kind, text in deltas:
            if self._on_delta is not None and text and isinstance(text, str):
                self._shown = True
                self._on_delta(kind, text)

    def withdraw(self, error: ModelError) -> None:
        if self._on_delta is not None and self._shown:
            self._shown = False
            self._on_delta("restart", str(error))


def _read(read: Callable[[Any], T], argument: object) -> T:
    """Whatever a reader trips over is the server's failure."""
    try:
        return read(argument)
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
        raise Failure(f"the reply is not in this API's form ({describe(error)})") from None
