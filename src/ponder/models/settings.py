"""The settings of a model behind an HTTP API."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, get_args

from ponder.core.codec import dumps
from ponder.core.errors import UsageError
from ponder.core.model import Mode
from ponder.models.presets import PROVIDERS
from ponder.models.prices import Price
from ponder.models.providers import split_url

_OURS = {"model", "messages", "input", "contents", "system", "tools", "stream"}


@dataclass(frozen=True, eq=False, repr=False)
class Settings:
    """The settings that all models behind an HTTP API share."""

    name: str
    """The model's name at its provider."""
    _: KW_ONLY
    provider: str | None = None
    """A preset such as "gemini", which supplies the URL, the key's variable and the prices."""
    base_url: str | None = field(default=None, repr=False)
    """The API's URL, such as "http://127.0.0.1:8080/v1". By default, the provider's."""
    api_key: str | None = field(default=None, repr=False)
    """The API key. By default it is read from the provider's environment variable."""
    credential: Any = field(default=None, repr=False)
    """In the key's place: a credential of azure-identity or google-auth, or a boto3 session."""
    tool_calls: Mode | Literal["auto"] = "auto"
    """How tool calls travel. With "auto", a self-hosted server is asked what its model can do."""
    repairs: bool = False
    """Whether to turn on every repair for small models. See `Profile` for the list."""
    recover_calls: bool | None = None
    """Whether to run a tool call that was written as text or amid prose. None follows `repairs`."""
    check_arguments: bool | None = None
    """Whether to question a first call whose arguments seem made up. None follows `repairs`."""
    strict: bool = False
    """Whether the provider is asked to hold tool arguments to their schemas as it decodes."""
    reasoning: Literal["low", "medium", "high"] | None = None
    """How hard the model thinks before it answers. By default, as the provider has it."""
    provider_tools: Sequence[Mapping[str, Any]] = field(default=(), repr=False)
    """Tools that the provider runs itself, in its own form, such as `{"type": "web_search"}`."""
    temperature: float | None = None
    """The sampling temperature. By default none is sent, as many hosted models refuse it."""
    max_tokens: int | None = None
    """The most tokens in one reply."""
    context: int | None = None
    """The context window in tokens, if neither the server nor the `prices` extra tells."""
    images: bool | None = None
    """Whether the model sees images. By default it is taken to, unless its server denies it."""
    pdfs: bool | None = None
    """Whether PDFs are sent as they are, not as text. By default, where the provider takes them."""
    extra: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """More fields for the body of each request."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """More HTTP headers for each request."""
    stream: bool | None = None
    """Whether to stream replies. By default they are streamed when the run has a listener."""
    timeout: float | None = None
    """The longest wait, in seconds, for a reply or for the next piece of a streamed one. By default
    1,800 while the model may be thinking, and 300 once its text has begun."""
    retries: int = 2
    """How often to retry a failure. A rate limit is not counted while other calls get through."""
    concurrency: int | None = None
    """The most requests under way at once, over all runs that share this object."""
    requests_per_minute: float | None = None
    """The most requests to start in a minute, evenly spaced, over those same runs."""
    price: Price | None = None
    """The price of tokens. By default, a hosted model's price in the `prices` extra."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise UsageError(f"A model needs a name, not {self.name!r}.")
        _choose("tool_calls", self.tool_calls, ("auto", *get_args(Mode)))
        _choose("provider", self.provider, (None, *PROVIDERS))
        _choose("reasoning", self.reasoning, (None, "low", "medium", "high"))
        if not all(isinstance(tool, dict) for tool in self.provider_tools):
            raise UsageError('provider_tools is a list of dicts, such as [{"type": "web_search"}].')
        for setting in ("max_tokens", "context", "timeout", "requests_per_minute"):
            value = getattr(self, setting)
            if value is not None and (isinstance(value, str) or not value > 0):
                raise UsageError(f"{setting} must be above zero, not {value!r}.")
        for setting in ("extra", "headers"):
            if not isinstance(value := getattr(self, setting), Mapping):
                raise UsageError(f"{setting} must be a dict, not {type(value).__name__}.")
        if unset := [name for name, value in self.headers.items() if not isinstance(value, str)]:
            raise UsageError(f"The header {unset[0]} must be text.")
        if self.retries < 0 or (self.concurrency is not None and self.concurrency < 1):
            raise UsageError("retries must be at least 0, and concurrency at least 1.")
        if self.price is not None and not isinstance(self.price, Price):
            raise UsageError(f"price must be a Price(input, output), not {self.price!r}.")
        if taken := sorted(_OURS & self.extra.keys()):
            raise UsageError(f"extra can't set {', '.join(taken)}: Ponder writes that itself.")
        try:
            dumps(dict(self.extra))
        except (TypeError, ValueError) as error:
            raise UsageError(f"extra must be JSON: {error}") from error
        if self.base_url is not None:
            split_url(self.base_url)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def _choose(setting: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise UsageError(f"{setting} must be one of {listed}, not {value!r}.")
