"""One model call over HTTP, whatever the API: its body, attempts, limits and cost."""

from __future__ import annotations

import asyncio
import re
import time
from abc import ABC, abstractmethod
from asyncio import sleep
from collections.abc import Hashable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from decimal import Decimal
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

from ponder.core.codec import dumps
from ponder.core.errors import ContextOverflow, ModelError, UsageError, describe
from ponder.core.messages import Json, Message, ToolSpec
from ponder.core.model import Completion, OnDelta, Profile, Request
from ponder.core.usage import UNREPORTED, Usage
from ponder.models.bodies import pieces_of
from ponder.models.failures import Audience, Broken, Failure
from ponder.models.logins import LOGINS, Sign
from ponder.models.presets import PROVIDERS
from ponder.models.prices import Listing, Tariff, Tokens, look_up
from ponder.models.providers import Address, locate, probe
from ponder.models.schemas import with_own_names
from ponder.models.settings import Settings
from ponder.models.throttle import Gate, Throttle

if TYPE_CHECKING:
    from ponder.models.connections import Endpoint

Delta: TypeAlias = tuple[Literal["text", "reasoning"], str]

MAX_ERROR_LENGTH = 1000
THINKING_SECONDS, STALL_SECONDS = 1800, 300  # before a reply's text begins, and after

_MALFORMED = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError)


class Reader(ABC):
    """Assembles one reply from a stream's events, or from a whole body."""

    last: ClassVar[frozenset[str]] = frozenset()
    """The types of the events that end a stream."""
    finish: str | None = None
    tokens: Tokens | None = None
    cost: Decimal | None = None
    """What the provider says that it charged, in US dollars."""
    has_text = False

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
        this_one = r"\bschemas?\b|\bgrammar\b"
        whole_field = rf"^(?!.*({this_one})).*\b({field}|json_schema)\b"
        return self.allow("schemas", whole_field) and self.allow(dumps(schema), this_one)

    def allow_strict(self, tools: Sequence[ToolSpec]) -> bool:
        """Whether to have these tools' schemas enforced, which a provider does up to a size."""
        too_much = r"too many (strict|optional|parameters)|too complex|grammar is too large"
        return self.allow(tuple(tool.name for tool in tools), too_much)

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
        self.endpoints: dict[bool, Endpoint] = {}
        """By whether the reply is streamed."""
        self.sign: Sign | None = None
        self.signed: dict[str, str] = {}
        """The latest headers of a login, which must not show in an error."""


class RemoteModel(Settings, ABC):
    """The base of the HTTP adapters, which say only how to write a request and read a reply."""

    _shared: _Shared
    _usual_provider: ClassVar[str] = "openai"
    _path: ClassVar[str]
    _pdf_providers: ClassVar[tuple[str, ...]] = ()
    """The providers that take PDFs through this API."""
    _stale: ClassVar[str] = "(?!)"
    """Matches the error for reasoning that the provider will no longer take back."""
    _login: ClassVar[str | None] = None
    """Whose library `credential` is from."""
    _has_tools_of_its_own: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.credential is not None and (self._login is None or self.api_key):
            raise UsageError("credential= is for Azure, Vertex and Bedrock, in place of api_key=.")
        own = PROVIDERS[self._usual_provider]
        preset = PROVIDERS[self.provider] if self.provider and not self.base_url else own
        if preset.has_one_api and preset.adapter != own.adapter:
            raise UsageError(
                f"{type(self).__name__} does not speak the API of {self.provider}. "
                f"Use {preset.adapter}, or pass the base_url= of one that it speaks."
            )
        if self.provider_tools and not self._has_tools_of_its_own:
            raise UsageError(f"{type(self).__name__} takes no provider_tools=.")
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
                patience = self.timeout or STALL_SECONDS
                overdue = len(limited) > self.retries and sent - limited[0] > patience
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
        if message.calls and self._plain_names:
            message = with_own_names(message, request.tools)
        return Completion(message, self._usage(reader), finish)

    def _body(self, request: Request, options: Options, stream: bool) -> list[bytes]:
        fields, extra = self._fields(request, options, stream), self.extra
        if request.temperature is not None and fields.get("temperature") == request.temperature:
            extra = {**extra, "temperature": request.temperature}
        return pieces_of(fields, extra)

    def _basics(self, request: Request, options: Options, stream: bool) -> Json:
        """The fields that OpenAI's and Anthropic's APIs have in common."""
        temperature = self._temperature(request, options)
        return {"model": self.name, "stream": stream or None, "temperature": temperature}

    def _temperature(self, request: Request, options: Options) -> float | None:
        asked = request.temperature is not None and options.allow("temperature")
        return request.temperature if asked else self.temperature

    def _own_tools(self, request: Request) -> list[bytes]:
        """The provider's own tools, unless the model is to call none."""
        return [] if request.tool_choice == "none" else [*map(dumps, self.provider_tools)]

    @property
    def _plain_names(self) -> bool:
        """Whether the provider refuses a parameter's name that is not plain ASCII."""
        return False

    async def _attempt(
        self, body: list[bytes], stream: bool, reader: Reader, audience: Audience | None
    ) -> tuple[Message, str]:
        def timeout() -> float:
            return self.timeout or (STALL_SECONDS if reader.has_text else THINKING_SECONDS)

        endpoints = self._shared.endpoints
        if stream not in endpoints:
            endpoints[stream] = self._connect(self._url(stream))
        endpoint = endpoints[stream]
        if self.credential is not None or self._address.login:
            endpoint = await asyncio.to_thread(self._signed, endpoint, b",".join(body))
        try:
            take = partial(_feed, reader, audience)
            await endpoint.send(body, timeout, take, stream, reader.last)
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

    def _signed(self, endpoint: Endpoint, body: bytes) -> Endpoint:
        shared = self._shared
        try:
            login = LOGINS[self._address.login or self._login or ""]
            shared.sign = shared.sign or login(self.credential)
            shared.signed = signed = shared.sign(str(endpoint.url), body)
        except UsageError:
            raise
        except Exception as error:  # the library has had its own retries
            raise Failure(f"signing in failed: {describe(error)}", retry=False) from None
        return endpoint._replace(headers={**endpoint.headers, **signed})

    def _ask_for_less(self, request: Request, options: Options, failure: Failure) -> bool:
        """Drop from the request what the server objects to, and return whether there was any."""
        if failure.status not in (400, 422) or failure.overflow or failure.slip:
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
        text = self._address.scrub(str(failure), {**self.headers, **self._shared.signed})
        if len(text) > MAX_ERROR_LENGTH:
            text = text[:MAX_ERROR_LENGTH] + "…"
        kind = ContextOverflow if failure.overflow else ModelError
        return kind(f"{self.name} at {self._address}: {text}", status=failure.status)

    def _wants_probe(self) -> bool:
        return self.tool_calls == "auto" and not self._address.prices

    async def _probe(self) -> Profile:
        """Ask a self-hosted server about its model."""
        return await probe(self._fetch) or Profile()

    async def _find_profile(self) -> Profile:
        found, failures, listed = Profile(), 0, Listing(None, None)
        while self._wants_probe():
            try:
                found = await self._probe()
                break
            except Failure as caught:
                failure = caught
            await self._back_off(failure, failures)
            failures += 1
        if provider := self._address.prices:
            listed = await asyncio.to_thread(look_up, provider, self.name)
        self._shared.tariff = self.price or listed.tariff
        profile = Profile(
            tool_calls=found.tool_calls if self.tool_calls == "auto" else self.tool_calls,
            context=self.context or found.context or listed.context,
            tool_trained=found.tool_trained,
            priced=self._shared.tariff is not None or self._address.preset.reports_cost,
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
        timeout = min(self.timeout or 15, 15)
        await endpoint.send([body] if body else [], lambda: timeout, replies.append)
        return replies[0] if replies else None

    def _usage(self, reader: Reader) -> Usage:
        if (tokens := reader.tokens) is None:
            return UNREPORTED
        tariff = self.price or self._shared.tariff
        cost = tariff(tokens) if tariff else None
        if reader.cost is not None and self._address.preset.reports_cost and not self.price:
            cost = reader.cost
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

    def _url(self, stream: bool) -> str:
        return self._address.url(self._path)

    @cached_property
    def _address(self) -> Address:
        where = self.provider, self.base_url, self.api_key, self._usual_provider
        return locate(*where, headers=self.headers, credential=self.credential, cloud=self._login)

    @cached_property
    def _origin(self) -> str:
        """The name of this provider and API, such as "openai/responses"."""
        host = self._address.provider or self._address.base.hostname
        return f"{host}/{self._path.rpartition('/')[2]}"


def _feed(reader: Reader, audience: Audience | None, event: Json) -> None:
    try:
        deltas = list(reader.feed(event))
    except _MALFORMED as error:
        raise _malformed(error) from None
    for kind, text in deltas:
        if text and isinstance(text, str):
            reader.has_text |= kind == "text"
            if audience:
                audience(kind, text)


def _malformed(error: Exception) -> Failure:
    return Failure(f"the reply is not in this API's form ({describe(error)})")


def count(usage: Json, name: str, part: str | None = None) -> int:
    """Return a token count, or a `part` of one, or 0 if the server left it out or sent null."""
    found = usage.get(name)
    return int((found.get(part) if found and part else found) or 0)
