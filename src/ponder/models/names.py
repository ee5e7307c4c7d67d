"""Choosing a model: by its name, or as the first of several that works."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module

from ponder.core.errors import ModelError, UsageError
from ponder.core.model import Completion, Model, OnDelta, Profile, Request
from ponder.models.failures import Audience

_PROXIED = ("openai", "anthropic")


@cache
def resolve(name: str) -> Model:
    """Return the model for a name such as "ollama:qwen3" or "local".

    One name always gives the same object, so its runs share their rate limits and back-off.
    """
    from ponder.models.presets import PROVIDERS

    provider, _, model = name.partition(":")
    if provider == "local":
        from ponder.models.local import Local

        return Local(model or None)
    if provider not in PROVIDERS or not model:
        raise UsageError(
            f'{name!r} does not name a model. Write "local", "local:REPO_OR_FILE" or '
            f'"PROVIDER:NAME", where the provider is one of {", ".join(PROVIDERS)}. '
            "For any other server, use OpenAIChat(NAME, base_url=...)."
        )
    adapter = getattr(import_module("ponder.models"), PROVIDERS[provider].adapter)
    # Without a provider, a URL from the environment may be a server of any kind.
    found: Model = adapter(model, provider=None if provider in _PROXIED else provider)
    return found


@dataclass(frozen=True, init=False)
class Fallback:
    """A model that tries several models in order, moving on when one has used up its retries.

    An agent writes each member's request in that member's own calling mode. Code that calls
    `complete` itself has one request for all, so a member that can't take it is skipped.
    """

    models: tuple[Model, ...]
    """The members, in order of preference."""

    def __init__(self, *models: Model | str) -> None:
        if not models:
            raise UsageError("A Fallback needs at least one model.")
        object.__setattr__(self, "models", tuple(m for given in models for m in _chain(given)))

    @property
    def name(self) -> str:
        """The members' names, joined with " | "."""
        return " | ".join(model.name for model in self.models)

    async def profile(self) -> Profile:
        """Return the profile of the first member that can be reached."""
        for model in self.models[:-1]:
            with suppress(ModelError):
                return await model.profile()
        return await self.models[-1].profile()

    async def complete(self, request: Request, on_delta: OnDelta | None = None) -> Completion:
        """Return the first member's reply that succeeds, or raise the last `ModelError`."""
        native = bool(request.tools) or any(message.calls for message in request.messages)
        needs = {
            "native tool calls": native,
            "images": any(message.images for message in request.messages),
            "PDFs": any(message.files for message in request.messages),
        }
        has = " and ".join(name for name, needed in needs.items() if needed)
        failure = ModelError(f"The request has {has}, and none of {self.name} does.")
        audience = None if on_delta is None else Audience(on_delta)
        for model in self.models:
            try:
                if not has or _can_take(await model.profile(), *needs.values()):
                    return await model.complete(request, audience)
            except ModelError as error:
                failure = error
                if audience:
                    audience.withdraw(error)
        raise failure


def _can_take(profile: Profile, native: bool, images: bool, pdfs: bool) -> bool:
    lacks_calls = native and profile.tool_calls != "native"
    return not (lacks_calls or (images and not profile.images) or (pdfs and not profile.pdfs))


def _chain(given: object) -> tuple[Model, ...]:
    match given:
        case str():
            return (resolve(given),)
        case Fallback():
            return given.models
        case Model():
            return (given,)
    raise UsageError(f"A Fallback takes models and their names, not a {type(given).__name__}.")
