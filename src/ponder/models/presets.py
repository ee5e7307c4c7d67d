"""The providers that a name such as "groq:NAME" can choose, and how each differs from the rest."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from ponder.core.errors import UsageError


class Provider(NamedTuple):
    """A preset: where a provider is, how one signs in, and its quirks."""

    url: str
    key_variable: str = ""
    url_variable: str = ""
    prices: str | None = None
    """Its id in genai-prices. Only hosted providers have one."""
    adapter: str = "OpenAIChat"
    """The class that a name with this provider stands for."""
    hosts: str = ""
    """Matches its host names, if it has more than the one in `url`."""
    find_url: Callable[[str], str] | None = None
    """Makes its URL from the value of `url_variable`, which may be empty."""
    login: Literal["aws", "azure", "google"] | None = None
    """Whose library signs requests that have no key."""

    # Quirks of Chat Completions
    always_reasoning: bool = False
    """Each earlier tool call must come with `reasoning_content`, if only empty."""
    short_ids: bool = False
    """A call's id must be nine letters or digits."""
    nests_effort: bool = False
    """The effort goes in `reasoning`, not in `reasoning_effort`."""
    claude: str = ""
    """Matches the names of the models that cache only what is marked, and want plain names."""
    reports_cost: bool = False


def _azure(url: str) -> str:
    if not url:
        raise UsageError("Set AZURE_OPENAI_ENDPOINT to your resource's URL, or pass base_url=.")
    return url.removesuffix("/v1").removesuffix("/openai") + "/openai/v1"


def _ollama(url: str) -> str:
    """Read OLLAMA_HOST, in which the scheme and the port may be left out."""
    if re.fullmatch(r"(.+\.)?ollama\.com|[^/]+:443", url, re.IGNORECASE):
        url = f"https://{url}"
    elif url and "://" not in url:
        url = f"http://{url}" if re.search(r":\d+$", url) else f"http://{url}:11434"
    return url and url.removesuffix("/v1") + "/v1"


def _bedrock(url: str) -> str:
    return (
        url or f"https://bedrock-runtime.{_word('AWS_REGION', 'AWS_DEFAULT_REGION')}.amazonaws.com"
    )


def _vertex(url: str) -> str:
    project, place = _word("GOOGLE_CLOUD_PROJECT"), _word("GOOGLE_CLOUD_LOCATION", usual="global")
    hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
    url = url or f"https://{hosts.get(place, f'{place}-aiplatform')}.googleapis.com"
    return f"{url}/v1/projects/{project}/locations/{place}/publishers/google"


def _word(*variables: str, usual: str = "") -> str:
    value = next(filter(None, (os.environ.get(name, "").strip() for name in variables)), usual)
    if not re.fullmatch(r"[\w-]+([.:][\w-]+)*", value):
        raise UsageError(f"Set {variables[0]}, or pass base_url=.")
    return value


_AZURE = Provider(
    "",
    "AZURE_OPENAI_API_KEY",
    "AZURE_OPENAI_ENDPOINT",
    "azure",
    "OpenAIResponses",
    hosts=r".+\.(openai|services\.ai)\.azure\.com",
    find_url=_azure,
)

PROVIDERS = {
    "openai": Provider(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        "OPENAI_BASE_URL",
        "openai",
        "OpenAIResponses",
    ),
    "anthropic": Provider(
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_BASE_URL",
        "anthropic",
        "Anthropic",
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        prices="google",
        adapter="Gemini",
    ),
    "vertex": Provider(
        "",
        url_variable="GOOGLE_VERTEX_BASE_URL",
        prices="google",
        adapter="Gemini",
        hosts=r"([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com",
        find_url=_vertex,
        login="google",
    ),
    "bedrock": Provider(
        "",
        "AWS_BEARER_TOKEN_BEDROCK",
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        "aws",
        "Bedrock",
        hosts=r"bedrock-runtime(-fips)?\.[\w-]+\.amazonaws\.com",
        find_url=_bedrock,
        login="aws",
    ),
    "azure": _AZURE,
    "azure-entra": _AZURE._replace(key_variable="", login="azure"),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        prices="openrouter",
        nests_effort=True,
        claude="~?anthropic/",
        reports_cost=True,
    ),
    "deepseek": Provider(
        "https://api.deepseek.com", "DEEPSEEK_API_KEY", prices="deepseek", always_reasoning=True
    ),
    "moonshot": Provider(
        "https://api.moonshot.ai/v1", "MOONSHOT_API_KEY", prices="moonshotai", always_reasoning=True
    ),
    "groq": Provider("https://api.groq.com/openai/v1", "GROQ_API_KEY", prices="groq"),
    "mistral": Provider(
        "https://api.mistral.ai/v1", "MISTRAL_API_KEY", prices="mistral", short_ids=True
    ),
    "xai": Provider("https://api.x.ai/v1", "XAI_API_KEY", prices="x-ai"),
    "together": Provider(
        "https://api.together.xyz/v1",
        "TOGETHER_API_KEY",
        prices="together",
        hosts=r"api\.together\.(ai|xyz)",
    ),
    "ollama": Provider(
        "http://127.0.0.1:11434/v1",
        "OLLAMA_API_KEY",
        "OLLAMA_HOST",
        adapter="Ollama",
        hosts=r"ollama\.com",
        find_url=_ollama,
    ),
    "vllm": Provider("http://127.0.0.1:8000/v1", "VLLM_API_KEY", "VLLM_BASE_URL"),
    "lmstudio": Provider("http://127.0.0.1:1234/v1", "LMSTUDIO_API_KEY", "LMSTUDIO_BASE_URL"),
}

UNKNOWN = Provider("")
"""A server that is none of these."""
