"""Where a model is served, with which key, and what a self-hosted server says that it can do."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from ponder.core.errors import UsageError
from ponder.core.model import Profile
from ponder.core.redaction import SECRET_NAME, redact, secrets_in
from ponder.models.failures import Broken, Failure
from ponder.models.presets import PROVIDERS, UNKNOWN, Provider

Fetch: TypeAlias = Callable[[str, bytes | None], Awaitable[Any]]


_DOWN = (429, 502, 503, 504)


@dataclass(frozen=True, slots=True)
class Address:
    """A model's server and key. Its `str()` is the URL without credentials."""

    base: SplitResult = field(repr=False)
    key: str = field(repr=False)
    provider: str | None
    login: str | None = None
    """Whose library signs its requests, if they have no key."""

    def __str__(self) -> str:
        return f"{self.base.scheme}://{self.base.netloc.rpartition('@')[2]}{self.base.path}"

    @property
    def preset(self) -> Provider:
        return PROVIDERS[self.provider] if self.provider else UNKNOWN

    @property
    def prices(self) -> str | None:
        """The provider's id in genai-prices, or None for a self-hosted server."""
        return self.preset.prices

    def url(self, path: str, *, root: bool = False) -> str:
        """Return the URL of a path under the API's base, or with `root`, beside its `/v1`."""
        root = root or path.startswith(("/v1/", "/api/"))
        prefix = self.base.path.removesuffix("/v1") if root else self.base.path
        path, _, query = path.partition("?")
        query = "&".join(filter(None, [self.base.query, query]))
        return self.base._replace(path=prefix + path, query=query).geturl()

    def scrub(self, text: str, headers: Mapping[str, str]) -> str:
        """Remove credentials from an error message, since errors are stored and shown."""
        named = [*headers.items(), *parse_qsl(self.base.query)]
        if self.base.query:
            text = text.replace("?" + self.base.query, "")
        return redact(text, [self.key, unquote(self.base.password or ""), *secrets_in(named)])


def locate(
    provider: str | None,
    base_url: str | None,
    api_key: str | None,
    usual: str,
    *,
    headers: Iterable[str] = (),
    credential: object = None,
    cloud: str | None = None,
) -> Address:
    """Fill in a model's address from the environment.

    `usual` is its API's own provider, and `cloud` is whose library its `credential` is from.
    """
    api_key = api_key if credential is None else ""
    if credential is not None and not (provider or base_url):
        provider = next(name for name, preset in PROVIDERS.items() if preset.login == cloud)
    base = split_url(base_url or _configured_url(provider or usual, credential))
    hosted_by = _hosted_by(base.hostname or "")
    for name in filter(None, (provider, hosted_by)):
        named = PROVIDERS[name]
        if credential is not None and named.cloud != cloud:
            raise UsageError(f"credential= would give your {cloud} token to {name}. Use api_key=.")
        # A cloud's URL may name only its server. A gateway with a key may serve at its root.
        if not base.path and named.find_url and (name == hosted_by or named.login):
            found = named.find_url(base._replace(query="").geturl(), credential)
            base = split_url(found)._replace(query=base.query)
    # A key from the environment never goes to a URL that has nothing to do with its provider.
    owner = provider or (hosted_by if base_url else usual)
    preset, login = PROVIDERS[owner] if owner else UNKNOWN, None
    if api_key is None:
        api_key = os.environ.get(preset.key_variable, "").strip()
        login = None if api_key else preset.login
        in_a_header = any(map(SECRET_NAME.search, headers))
        if hosted_by and not (api_key or login or in_a_header):
            variable = PROVIDERS[owner or hosted_by].key_variable
            raise UsageError(f"{base.hostname} needs a key. Set {variable}, or pass api_key=.")
    return Address(base, api_key.strip(), provider or hosted_by, login)


def split_url(url: str) -> SplitResult:
    """Parse a base URL, or raise `UsageError` if it is not an HTTP one."""
    try:
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts._replace(path=parts.path.rstrip("/"))
    except ValueError:
        pass
    raise UsageError("A model's base URL must look like http://HOST:PORT/v1 or https://HOST/v1.")


def _configured_url(provider: str, credential: object) -> str:
    preset = PROVIDERS[provider]
    url = os.environ.get(preset.url_variable, "").strip().rstrip("/")
    return (preset.find_url(url, credential) if preset.find_url else url) or preset.url


def _hosted_by(host: str) -> str | None:
    for name, preset in PROVIDERS.items():
        usual = preset.url.startswith("https:") and urlsplit(preset.url).hostname == host
        if usual or (preset.hosts and re.fullmatch(preset.hosts, host)):
            return name
    return None


async def probe(fetch: Fetch) -> Profile | None:
    """What llama.cpp says of its model, or None if the server is another.

    A trial completion can't tell: a model whose chat template has no place for tools takes them
    without an error, and never calls one.
    """
    match await ask(fetch, "/props", None):
        case {"chat_template_caps": {"supports_tools": listed} as caps} as props:
            claimed = listed and caps.get("supports_tool_calls", True)
        case {"chat_template": str(template)} as props:
            claimed = "tool_calls" in template
        case _:
            return None
    from ponder.models.templates import carries_calls

    return _from_props(
        props, claimed and await carries_calls(partial(rendered, fetch)) is not False
    )


async def rendered(fetch: Fetch, body: bytes) -> str | None:
    """The prompt that llama.cpp makes of a request, or None if it won't say."""
    prompt = (await ask(fetch, "/apply-template", body) or {}).get("prompt")
    return prompt if isinstance(prompt, str) else None


async def ask(fetch: Fetch, path: str, body: bytes | None) -> Any:
    """A server's answer to a question about itself, or None if it does not know the path."""
    try:
        answer = await fetch(path, body)
    except Failure as failure:
        if isinstance(failure, Broken) or failure.status in _DOWN:
            raise
        return None
    return answer if isinstance(answer, dict) else None


def _from_props(props: Any, tools: bool) -> Profile:
    modalities = props.get("modalities")  # an older llama.cpp does not say
    blind = isinstance(modalities, dict) and modalities.get("vision") is False
    return Profile("native" if tools else "json", _slot_size(props), images=not blind)


def _slot_size(props: Any) -> int | None:
    match props:
        case {"default_generation_settings": {"n_ctx": int(size)}} if size > 0:
            return size
    return None
