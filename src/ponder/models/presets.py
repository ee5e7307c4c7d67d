"""The providers that a name such as "groq:NAME" can choose, and how each differs from the rest."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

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
    find_url: Callable[[str, Any], str] | None = None
    """Makes its URL from a server's, which may be empty, and from the model's `credential`."""
    login: Literal["aws", "azure", "google"] | None = None
    """Whose library signs requests that have no key."""
    cloud: Literal["aws", "azure", "google"] | None = None
    """Whose credentials it may be shown."""
    has_one_api: bool = False
    """Only `adapter` speaks the API at its usual URL."""
    tags: str = "(?!)"
    """Matches the tags of an Ollama model that has this provider's name, as in "mistral:7b"."""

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


def _azure(url: str, _: object) -> str:
    """Read a resource's URL, or that of one of its methods, as Azure's portal shows it."""
    if not url:
        raise UsageError("Set AZURE_OPENAI_ENDPOINT to your resource's URL, or pass base_url=.")
    parts = urlsplit(url)
    path = re.sub(r"/(v1|openai(/(v1|deployments|responses|chat)(/.*)?)?)$", "", parts.path)
    query = "&".join(each for each in parts.query.split("&") if not each.startswith("api-version="))
    return parts._replace(path=path.rstrip("/") + "/openai/v1", query=query).geturl()


def _ollama(url: str, _: object) -> str:
    """Read OLLAMA_HOST, in which the scheme and the port may be left out."""
    if re.fullmatch(r"(.+\.)?ollama\.com|[^/]+:443", url, re.IGNORECASE):
        url = f"https://{url}"
    elif url and "://" not in url:
        host, slash, path = url.partition("/")
        host = f"127.0.0.1{host}" if re.fullmatch(r":\d+", host) else host
        port = "" if re.search(r":\d+$", host) else ":11434"
        url = f"http://{host}{port}{slash}{path}"
    return url and url.removesuffix("/v1") + "/v1"


def _bedrock(url: str, session: object) -> str:
    return url or f"https://bedrock-runtime.{aws_region(session)}.amazonaws.com"


def aws_region(session: object) -> str:
    """The region of a boto3 session, or else the environment's."""
    return getattr(session, "region_name", None) or _word("AWS_REGION", "AWS_DEFAULT_REGION")


def _vertex(url: str, credential: object) -> str:
    project = _word("GOOGLE_CLOUD_PROJECT", usual=getattr(credential, "project_id", None) or "")
    place = _word("GOOGLE_CLOUD_LOCATION", usual="global")
    hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
    url = url or f"https://{hosts.get(place, f'{place}-aiplatform')}.googleapis.com"
    return f"{url}/v1/projects/{project}/locations/{place}/publishers/google"


def _word(*variables: str, usual: str = "") -> str:
    value = next(filter(None, (os.environ.get(name, "").strip() for name in variables)), usual)
    if not re.fullmatch(r"[\w-]+([.:][\w-]+)*", value):
        raise UsageError(f"Set {variables[0]}, which says where the model is served.")
    return value


_AZURE = Provider(
    "",
    "AZURE_OPENAI_API_KEY",
    "AZURE_OPENAI_ENDPOINT",
    "azure",
    "OpenAIResponses",
    hosts=r".+\.(openai|services\.ai)\.azure\.com",
    find_url=_azure,
    cloud="azure",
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
        cloud="google",
    ),
    "vertex": Provider(
        "",
        url_variable="GOOGLE_VERTEX_BASE_URL",
        prices="google",
        adapter="Gemini",
        hosts=r"([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com",
        find_url=_vertex,
        login="google",
        cloud="google",
        has_one_api=True,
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
        cloud="aws",
        has_one_api=True,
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
        "https://api.mistral.ai/v1",
        "MISTRAL_API_KEY",
        prices="mistral",
        short_ids=True,
        tags=r"(latest|instruct|text|v\d|\d+b)\b",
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
