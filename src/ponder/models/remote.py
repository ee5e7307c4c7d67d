"""One model call over HTTP, whatever the API: its body, attempts, limits and cost."""

from __future__ import annotations

import asyncio
import re
import time
from abc import ABC, abstractmethod
from asyncio import sleep
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias, TypeVar

from ponder.core.codec import dumps
from ponder.core.errors import ContextOverflow, ModelError, describe
from ponder.core.messages import Json, Message, ToolSpec
from ponder.core.model import LONG_HISTORY, Completion, OnDelta, Profile, Request, convert_history
from ponder.core.usage import UNREPORTED, Usage
from ponder.models.failures import Audience, Broken, Failure
from ponder.models.prices import Tariff, Tokens, listed_tariff
from ponder.models.providers import Address, locate, probe
from ponder.models.settings import Settings
from ponder.models.throttle import Gate, Throttle

if TYPE_CHECKING:
    from ponder.models.connections import Endpoint

Part = TypeVar("Part", Message, ToolSpec)
Delta: TypeAlias = tuple[Literal["text", "reasoning"], str]

MAX_ERROR_LENGTH = 1000

_MALFORMED = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError)


class Reader(ABC):
    """Assembles one reply from a stream's events, or from a whole body."""

    last: ClassVar[frozenset[str]] = frozenset()
    """The types of the events that end a stream."""
    finish: str | None = None
    tokens: Tokens | None = None

    @abstractmethod
    def feed(self, event: Json) -> Iterable[Delta]:
        """Take an event, and yield what it adds to the text and the reasoning."""

    @abstractmethod
    def message(self, origin: str) -> Message:
        """Return the reply, with whatever must go back to this provider stored under `origin`."""


class Options:
    """The optional fields of one request, which are dropped if the server objects to them."""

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
        """Whether to send a response schema. A server may refuse one schema, or the whole field."""
        whole_field = rf"^(?!.*\bschema\b).*\b({field}|json_schema)\b"
        return self.allow("schemas", whole_field) and self.allow(dumps(schema), r"\bschema\b")

    def withdraw(self, failure: Failure) -> bool:
        """Drop the option that an error names first, and return whether it named one."""
        found = {
            option: match.end()
            for option, pattern in self._offered.items()
            if (match := re.search(pattern, str(failure), re.IGNORECASE | re.DOTALL))
        }
        self._offered.clear()
        if found:
            self.refused.add(min(found, key=found.__getitem__))
        return bool(found)


class _Shared:
    """The state that all calls to one model object share."""

    def __init__(self, concurrency: int | None, per_minute: float | None) -> None:
        self.places = Gate(concurrency) if concurrency else nullcontext()
        self.throttle, self.probing = Throttle(per_minute), Gate(1)
        self.profile: Profile | None = None
        self.tariff: Tariff | None = None
        self.outage: tuple[float, ModelError] | None = None
        self.refused: frozenset[Hashable] = frozenset()


class RemoteModel(Settings, ABC):
    """The base of the HTTP adapters, which say only how to write a request and read a reply."""

    _shared: _Shared
    _usual_provider: ClassVar[str] = "openai"
    _path: ClassVar[str]
    _pdf_providers: ClassVar[tuple[str, ...]] = ()
    """The providers that take PDFs through this API."""
    _stale: ClassVar[str]
    """Matches the error for reasoning that the provider will no longer take back."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "_shared", _Shared(self.concurrency, self.requests_per_minute))

    @abstractmethod
    def _reader(self) -> Reader:
        """Return a reader for one reply."""

    @abstractmethod
    def _fields(self, request: Request, options: Options, stream: bool) -> Json:
        """Return the fields of a request's body."""

    async def profile(self) -> Profile:
        """Describe the model. The first call may ask a self-hosted server what it can do."""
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
        """Send a request, with retries. Raises `ModelError` once they are used up."""
        shared, throttle, failures = self._shared, self._shared.throttle, 0
        options, rounds, limited = Options(shared.refused), throttle.rounds, []
        audience = None if on_delta is None else Audience(on_delta)
        stream = on_delta is not None if self.stream is None else self.stream
        while True:
            body, reader = self._body(request, options, stream), self._reader()
            async with shared.places:
                if throttle.active:
                    await throttle.wait()
                sent = throttle.under_way[reader] = time.monotonic()
                try:
                    message, finish = await self._attempt(body, stream, reader, audience)
                    break
                except Failure as caught:
                    failure = caught
                finally:
                    del throttle.under_way[reader]
            if failure.rate_limit and failure.retry:
                retried = failures + throttle.refused(sent, rounds)
                limited.append(sent)
                overdue = len(limited) > self.retries and sent - limited[0] > self.timeout
                if retried >= self.retries or overdue:
                    throttle.release()
                    raise self._error(failure)
                throttle.hold(failure.delay(retried))
            elif not self._ask_for_less(request, options, failure):
                await self._back_off(failure, failures)
                failures += 1
            if audience:
                audience.withdraw(self._error(failure))
        throttle.served = time.monotonic()
        if throttle.active:
            throttle.succeeded()
        if options.refused:  # only success shows that they were the cause
            shared.refused |= options.refused
        if shared.profile is None and reader.tokens and self._address.prices:
            await self.profile()  # it finds the price
        return Completion(message, self._usage(reader.tokens), finish)

    def _body(self, request: Request, options: Options, stream: bool) -> list[bytes]:
        fields = {"model": self.name, "stream": stream or None, "temperature": self.temperature}
        fields |= self._fields(request, options, stream)
        if request.temperature is not None and options.allow("temperature"):
            return _pieces(fields, {**self.extra, "temperature": request.temperature})
        return _pieces(fields, self.extra)

    async def _attempt(
        self, body: list[bytes], stream: bool, reader: Reader, audience: Audience | None
    ) -> tuple[Message, str]:
        try:
            take = partial(_feed, reader, audience)
            await self._endpoint.send(body, self.timeout, take, stream, reader.last)
        except Broken:
            if reader.finish is None:  # otherwise only the usage is lost
                raise
        if reader.finish is None:
            raise Failure("the reply ended before the model had finished")
        try:
            message = reader.message(self._origin)
        except _MALFORMED as error:
            raise _malformed(error) from None
        words = [reader.finish]
        for call in message.calls:
            words += call.name, call.id
        if set(map(type, words)) != {str}:
            raise Failure("the reply has a call's name, an id or a finish reason that is not text")
        return message, reader.finish

    def _ask_for_less(self, request: Request, options: Options, failure: Failure) -> bool:
        """Drop from the request what the server objects to, and return whether there was any."""
        if failure.status not in (400, 422) or failure.overflow:
            return False
        signed = [message for message in request.messages if self._opaque(message)]
        if not (signed and re.search(self._stale, str(failure), re.IGNORECASE)):
            return options.withdraw(failure)
        for message in request.messages:  # a cached prefix holds the reasoning too
            if message.role == "assistant":
                message.cache.clear()
                message.cache["stale", self._origin] = True
        return True

    async def _back_off(self, failure: Failure, retried: int) -> None:
        if retried >= self.retries or failure.overflow or not failure.retry:
            raise self._error(failure)
        await sleep(failure.delay(retried))

    def _error(self, failure: Failure) -> ModelError:
        text = self._address.scrub(str(failure), self.headers)
        if len(text) > MAX_ERROR_LENGTH:
            text = text[:MAX_ERROR_LENGTH] + "…"
        kind = ContextOverflow if failure.overflow else ModelError
        return kind(f"{self.name} at {self._address}: {text}", status=failure.status)

    async def _find_profile(self) -> Profile:
        found, failures = Profile(), 0
        while self.tool_calls == "auto" and not self._address.prices:
            try:
                found = await probe(self._fetch, self.name)
                break
            except Failure as caught:
                failure = caught
            await self._back_off(failure, failures)
            failures += 1
        self._shared.tariff = self.price
        if (provider := self._address.prices) and not self.price:
            self._shared.tariff = await asyncio.to_thread(listed_tariff, provider, self.name)
        profile = Profile(
            tool_calls=found.tool_calls if self.tool_calls == "auto" else self.tool_calls,
            context=self.context or found.context,
            priced=self._shared.tariff is not None,
            images=found.images if self.images is None else self.images,
            pdfs=self._address.provider in self._pdf_providers if self.pdfs is None else self.pdfs,
        ).with_repairs(self.repairs)
        chosen: Json = {
            "recover_calls": self.recover_calls,
            "check_arguments": self.check_arguments,
        }
        return replace(profile, **{name: on for name, on in chosen.items() if on is not None})

    async def _fetch(self, path: str, body: bytes | None) -> Any:
        replies: list[Any] = []
        endpoint = self._connect(self._address.url(path, root=True))
        await endpoint.send([body] if body else [], min(self.timeout, 15), replies.append)
        return replies[0] if replies else None

    def _usage(self, tokens: Tokens | None) -> Usage:
        if tokens is None:
            return UNREPORTED
        tariff = self.price or self._shared.tariff
        cost = tariff(tokens) if tariff else None
        return Usage(1, tokens.input, tokens.output, tokens.cache_read, tokens.reasoning, cost)

    def _opaque(self, message: Message) -> Any:
        """Return what this provider wants back with a message, such as signed reasoning."""
        if not message.opaque or ("stale", self._origin) in message.cache:
            return None
        return message.opaque.get(self._origin)

    def _credentials(self) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if (key := self._address.key) else {}

    def _connect(self, url: str) -> Endpoint:
        from ponder.models.connections import endpoint

        return endpoint(url, {**self._credentials(), **self.headers})

    @cached_property
    def _endpoint(self) -> Endpoint:
        return self._connect(self._address.url(self._path))

    @cached_property
    def _address(self) -> Address:
        return locate(self.provider, self.base_url, self.api_key, self._usual_provider)

    @cached_property
    def _origin(self) -> str:
        """The name of this provider and API, such as "openai/responses"."""
        host = self._address.provider or self._address.base.hostname
        return f"{host}/{self._path.rpartition('/')[2]}"


# Writing a request


class Items(list[bytes]):
    """An array in a request's body, whose items are already encoded as JSON."""


def encoded(part: Part, form: Hashable, write: Callable[[Part], list[Json]]) -> bytes:
    """Encode a message or a tool as items of a JSON array, and cache the result under `form`."""
    data: bytes | None = part.cache.get(form)
    if data is None:
        data = part.cache[form] = dumps(write(part))[1:-1]
    return data


def history(
    messages: Sequence[Message], form: str, write: Callable[[Sequence[Message]], list[bytes]]
) -> Items:
    """Encode a conversation. In a long one, `write` sees only what the last request lacked."""
    short = len(messages) < LONG_HISTORY
    return Items(write(messages) if short else convert_history(messages, form, write))


def array(items: Iterable[bytes]) -> bytes:
    """Join encoded items into a JSON array."""
    return b"[%b]" % b",".join(filter(None, items))


def _pieces(fields: Json, extra: Mapping[str, Any]) -> list[bytes]:
    """Encode a body without its None fields, as pieces that have a comma between them."""
    for name, value in extra.items():
        both = isinstance(value, dict) and isinstance(fields.get(name), dict)
        fields[name] = fields[name] | value if both else value
    plain, arrays = {}, []
    for name, value in fields.items():
        if type(value) is Items:
            items = [*filter(None, value)] or [b""]
            items[0] = b'"%b":[%b' % (name.encode(), items[0])
            items[-1] += b"]"
            arrays += items
        elif value is not None:
            plain[name] = value
    pieces = [dumps(plain)[:-1], *arrays]
    pieces[-1] += b"}"
    return pieces


# Reading the reply


def _feed(reader: Reader, audience: Audience | None, event: Json) -> None:
    try:
        deltas = list(reader.feed(event))
    except _MALFORMED as error:
        raise _malformed(error) from None
    if audience:
        for kind, text in deltas:
            if text and isinstance(text, str):
                audience(kind, text)


def _malformed(error: Exception) -> Failure:
    return Failure(f"the reply is not in this API's form ({describe(error)})")


def count(usage: Json, name: str, part: str | None = None) -> int:
    """Return a token count, or a `part` of one, or 0 if the server left it out or sent null."""
    found = usage.get(name)
    return int((found.get(part) if found and part else found) or 0)
