"""What the adapters for other frameworks' models share: settings, failures and cost."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, get_args

from pydantic import SecretStr

from ponder.core.errors import ContextOverflow, ModelError, UsageError, describe
from ponder.core.messages import Message
from ponder.core.model import Completion, Mode, OnDelta, Profile, Request
from ponder.core.redaction import redact
from ponder.core.usage import UNREPORTED, Usage
from ponder.models.failures import Failure
from ponder.models.prices import Tariff, Tokens
from ponder.models.remote import MAX_ERROR_LENGTH, Options

UNFINISHED = "the reply ended before the model had finished"

_CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"}
_WITHHELD = {"content_filter", "content_filtered", "refusal", "safety", "guardrail_intervened"}


class ForeignModel(ABC):
    """The base of adapters for other frameworks' models, which retry and time out themselves."""

    _overflow: ClassVar[type[Exception]]
    """The exception that the framework raises for a request that is too long."""

    def __init__(self, name: str, origin: str, profile: Profile, tariff: Tariff | None) -> None:
        if profile.tool_calls not in get_args(Mode):
            raise UsageError(
                f"tool_calls is 'auto', 'native', 'json' or 'text', not {profile.tool_calls!r}."
            )
        if profile.context is not None and profile.context <= 0:
            raise UsageError(f"context must be above zero, not {profile.context!r}.")
        if tariff is not None and not callable(tariff):
            raise UsageError(f"price must be a Price(input, output), not {tariff!r}.")
        self.name = name
        self._origin, self._tariff = origin, tariff
        self._profile = replace(profile, priced=tariff is not None)
        self._refused: set[Hashable] = set()

    async def profile(self) -> Profile:
        """Describe the model, from what its framework and the adapter's options say."""
        return self._profile

    async def complete(self, request: Request, on_delta: OnDelta | None = None) -> Completion:
        """Send a request through the framework. Its exceptions become `ModelError`."""
        options = Options(self._refused)
        while True:
            try:
                completion = await self._attempt(request, options, on_delta)
            except Exception as error:
                failure = Failure(describe(error), _status(error))
                if isinstance(error, self._overflow) or failure.overflow:
                    raise self._error(ContextOverflow, failure) from error
                if failure.status not in (None, 400, 422) or not options.withdraw(failure):
                    raise self._error(ModelError, failure) from error
                if on_delta is not None and failure.status is None:  # it may be mid-stream
                    on_delta("restart", "The provider refused one of the request's settings.")
            else:
                self._refused |= options.refused  # only success shows that they were the cause
                return completion

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @abstractmethod
    async def _attempt(
        self, request: Request, options: Options, on_delta: OnDelta | None
    ) -> Completion:
        """Make one call, sending an optional setting only if `options` allows it."""

    def _error(self, kind: type[ModelError], failure: Failure) -> ModelError:
        # A refusal of the key may quote it, and only the framework knows what to look for.
        text = "HTTP 401: the key was refused." if failure.status == 401 else str(failure)
        text = redact(text, self._keys())
        if len(text) > MAX_ERROR_LENGTH:
            text = text[:MAX_ERROR_LENGTH] + "…"
        return kind(f"{self.name}: {text}", status=failure.status)

    def _keys(self) -> list[str]:
        """The keys that the framework's model, or the SDK's client in it, keeps in plain sight."""
        model = getattr(self, "model", None)
        holders = model, getattr(model, "__dict__", {}).get("client")
        fields = (pair for each in holders for pair in getattr(each, "__dict__", {}).items())
        values = (value for name, value in fields if name.endswith("api_key"))
        keys = (each.get_secret_value() if isinstance(each, SecretStr) else each for each in values)
        return [key for key in keys if isinstance(key, str)]

    def _usage(self, tokens: Tokens) -> Usage:
        if not tokens.input and not tokens.output:
            return UNREPORTED
        cost = self._tariff(tokens) if self._tariff else None
        return Usage(1, tokens.input, tokens.output, tokens.cache_read, tokens.reasoning, cost)

    def _opaque(self, original: Any, text: str, call_ids: Sequence[str]) -> dict[str, Any]:
        """Store the framework's own form of a reply, with enough to detect later edits."""
        return {self._origin: {"reply": original, "length": len(text.strip()), "ids": [*call_ids]}}

    def _original(self, message: Message) -> Any:
        """Return what `_opaque` stored, unless the text or the calls' ids have since changed."""
        kept = (message.opaque or {}).get(self._origin)
        if not kept or kept["ids"] != [call.id for call in message.calls]:
            return None
        return kept["reply"] if message.calls or kept["length"] == len(message.content) else None


def finish_of(reasons: Iterable[object]) -> str:
    """Why a reply ended, from the provider's own words, which a framework passes on."""
    words = {str(getattr(reason, "value", reason)).lower() for reason in reasons}
    return "refusal" if words & _WITHHELD else "length" if words & _CUT_OFF else "stop"


def _status(error: BaseException | None) -> int | None:
    """Return the HTTP status of an error, or of the SDK's error that it wraps."""
    if error is None:
        return None
    status = getattr(error, "status_code", None)
    return status if isinstance(status, int) else _status(error.__cause__)
