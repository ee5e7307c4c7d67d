"""Where a model is served, with which key, and what a self-hosted server says that it can do."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from ponder.core.codec import dumps
from ponder.core.errors import UsageError
from ponder.core.model import Mode, Profile
from ponder.models.failures import Broken, Failure

Fetch: TypeAlias = Callable[[str, bytes | None], Awaitable[Any]]


class Provider(NamedTuple):
    """A preset: a provider's URL, and the environment variables for its key and URL."""

    url: str
    key_variable: str
    url_variable: str = ""
    prices: str | None = None
    """Its id in genai-prices. Only hosted providers have one."""


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL", "openai"),
    "anthropic": Provider(
        "https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "anthropic"
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY", prices="google"
    ),
    "azure": Provider("", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT", "azure"),
    "ollama": Provider("http://127.0.0.1:11434/v1", "OLLAMA_API_KEY", "OLLAMA_HOST"),
    "openrouter": Provider("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "", "openrouter"),
    "deepseek": Provider("https://api.deepseek.com", "DEEPSEEK_API_KEY", prices="deepseek"),
    "groq": Provider("https://api.groq.com/openai/v1", "GROQ_API_KEY", prices="groq"),
}
_DOWN = (429, 502, 503, 504)
_SECRET_NAME = re.compile("auth|key|token|secret|sig|pass|cookie", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Address:
    """A model's server and key. Its `str()` is the URL without credentials."""

    base: SplitResult = field(repr=False)
    key: str = field(repr=False)
    provider: str | None

    def __str__(self) -> str:
        return f"{self.base.scheme}://{self.base.netloc.rpartition('@')[2]}{self.base.path}"

    @property
    def prices(self) -> str | None:
        """The provider's id in genai-prices, or None for a self-hosted server."""
        return PROVIDERS[self.provider].prices if self.provider else None

    def url(self, path: str, *, root: bool = False) -> str:
        """Return the URL of a path under the API's base, or with `root`, beside its `/v1`."""
        root = root or path.startswith("/v1/")
        prefix = self.base.path.removesuffix("/v1") if root else self.base.path
        return self.base._replace(path=prefix + path).geturl()

    def scrub(self, text: str, headers: Mapping[str, str]) -> str:
        """Remove credentials from an error message, since errors are stored and shown."""
        named = [*headers.items(), *parse_qsl(self.base.query)]
        secrets = [value.split(" ")[-1] for name, value in named if _SECRET_NAME.search(name)]
        for secret in (self.key, unquote(self.base.password or ""), *secrets):
            if len(secret) > 3:
                text = text.replace(secret, "[secret]")
        if self.base.query:
            text = text.replace("?" + self.base.query, "")
        return re.sub(r"://[^/\s]*@", "://", text)


def locate(provider: str | None, base_url: str | None, api_key: str | None, usual: str) -> Address:
    """Fill in a model's address from the environment. `usual` is its API's own provider."""
    base = split_url(base_url or _configured_url(provider or usual))
    hosted_by = _hosted_by(base.hostname or "")
    # A key from the environment never goes to a URL that has nothing to do with its provider.
    owner = provider or (hosted_by if base_url else usual)
    if api_key is None:
        api_key = os.environ.get(PROVIDERS[owner].key_variable, "") if owner else ""
        if hosted_by and not api_key.strip():
            variable = PROVIDERS[owner or hosted_by].key_variable
            raise UsageError(f"{base.hostname} needs a key. Set {variable}, or pass api_key=.")
    return Address(base, api_key.strip(), provider or hosted_by)


def split_url(url: str) -> SplitResult:
    """Parse a base URL, or raise `UsageError` if it is not an HTTP one."""
    try:
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts._replace(path=parts.path.rstrip("/"))
    except ValueError:
        pass
    raise UsageError("A model's base URL must look like http://HOST:PORT/v1 or https://HOST/v1.")


def _configured_url(provider: str) -> str:
    preset = PROVIDERS[provider]
    url = os.environ.get(preset.url_variable, "").strip().rstrip("/")
    if not url and not preset.url:
        raise UsageError(f"Set {preset.url_variable} to your resource's URL, or pass base_url=.")
    if url and provider == "azure":
        return url.removesuffix("/v1").removesuffix("/openai") + "/openai/v1"
    if url and provider == "ollama":
        if "://" not in url:
            url = f"http://{url}" if re.search(r":\d+$", url) else f"http://{url}:11434"
        return url.removesuffix("/v1") + "/v1"
    return url or preset.url


def _hosted_by(host: str) -> str | None:
    if host.endswith((".openai.azure.com", ".services.ai.azure.com")):
        return "azure"
    hosted = (name for name, p in PROVIDERS.items() if p.url.startswith("https:"))
    return next((name for name in hosted if urlsplit(PROVIDERS[name].url).hostname == host), None)


async def probe(fetch: Fetch, model: str) -> Profile:
    """Ask llama.cpp or Ollama about its model. Any other server is assumed to call tools natively.

    A trial completion can't tell: a model whose chat template has no place for tools takes them
    without an error, and never calls one.
    """
    match await _ask(fetch, "/props", None):
        case {"chat_template_caps": {"supports_tools": tools}} as props:
            return _from_props(props, tools)
        case {"chat_template": str(template)} as props:
            return _from_props(props, "tools" in template)
    match await _ask(fetch, "/api/show", dumps({"model": model})):
        case {"capabilities": list(capabilities)} as shown:
            # The model's own context length is of no use: Ollama runs it with a shorter one.
            size = re.search(r"^num_ctx\s+(\d+)", str(shown.get("parameters")), re.MULTILINE)
            context = int(size[1]) if size else None
            mode: Mode = "native" if "tools" in capabilities else "json"
            return Profile(mode, context, images="vision" in capabilities)
    return Profile()


async def _ask(fetch: Fetch, path: str, body: bytes | None) -> Any:
    try:
        return await fetch(path, body)
    except Failure as failure:
        if isinstance(failure, Broken) or failure.status in _DOWN:
            raise
        return None


def _from_props(props: Any, tools: bool) -> Profile:
    modalities = props.get("modalities")  # an older llama.cpp does not say
    blind = isinstance(modalities, dict) and modalities.get("vision") is False
    return Profile("native" if tools else "json", _slot_size(props), images=not blind)


def _slot_size(props: Any) -> int | None:
    match props:
        case {"default_generation_settings": {"n_ctx": int(size)}} if size > 0:
            return size
    return None
