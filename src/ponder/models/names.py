"""Models by name, alone or in a chain."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from ponder.core.errors import UsageError
from ponder.core.model import Model
from ponder.models.anthropic import Anthropic
from ponder.models.chat import OpenAIChat
from ponder.models.local import Local
from ponder.models.providers import PROVIDERS
from ponder.models.responses import OpenAIResponses


@cache
def resolve(name: str) -> Model:
    """The model that "openai:NAME" or "local" stands for. One name always gives one object."""
    provider, _, model = name.partition(":")
    if provider == "local":
        return Local(model or None)
    if provider not in PROVIDERS or not model:
        raise UsageError(
            f'{name!r} does not name a model. Write "local", "local:REPO_OR_FILE" or '
            f'"PROVIDER:NAME", where the provider is one of {", ".join(PROVIDERS)}. '
            "For any other server, use OpenAIChat(NAME, base_url=...)."
        )
    match provider:
        case "openai":
            return OpenAIResponses(model)
        case "anthropic":
            return Anthropic(model)
        case "azure":
            return OpenAIResponses(model, provider=provider)
    return OpenAIChat(model, provider=provider)


@dataclass(frozen=True, init=False)
class Fallback:
    """Models in order of preference. When one fails, its retries included, the next is asked."""

    models: tuple[Model, ...]

    def __init__(self, *models: Model | Fallback | str) -> None:
        if not models:
            raise UsageError("A Fallback needs at least one model.")
        object.__setattr__(self, "models", tuple(m for given in models for m in _chain(given)))

    @property
    def name(self) -> str:
        return " | ".join(model.name for model in self.models)


def _chain(given: object) -> tuple[Model, ...]:
    match given:
        case str():
            return (resolve(given),)
        case Fallback():
            return given.models
        case Model():
            return (given,)
    raise UsageError(f"A Fallback takes models and their names, not a {type(given).__name__}.")
