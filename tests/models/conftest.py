import asyncio
import os
import re

import pytest
from support import oracle
from support.wire import Wire

from ponder.models import Anthropic, OpenAIChat, OpenAIResponses, resolve

_SETTINGS = re.compile(
    "(OPENAI|ANTHROPIC|GEMINI|GOOGLE|AWS|AZURE|OLLAMA|OPENROUTER|GROQ|DEEPSEEK|MISTRAL|MOONSHOT"
    "|XAI|TOGETHER|VLLM|LMSTUDIO)_"
)


@pytest.fixture(autouse=True)
def no_real_providers(request, monkeypatch):
    """Only a live test sees the keys and servers of whoever runs the suite."""
    if "live:" not in request.node.name:
        for name in filter(_SETTINGS.match, list(os.environ)):
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    resolve.cache_clear()
    yield
    resolve.cache_clear()


@pytest.fixture
def wire():
    with Wire(oracle) as server:
        yield server


@pytest.fixture(params=[OpenAIChat, OpenAIResponses, Anthropic])
def adapter(request):
    return request.param


@pytest.fixture
def connect(wire):
    """Makes a model that talks to the scripted server."""

    def make(kind=OpenAIChat, name="m", **settings):
        return kind(name, **{"base_url": wire.url, "tool_calls": "native"} | settings)

    return make


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def waits(monkeypatch):
    """The pauses between attempts, which are noted here and not taken."""
    noted, sleep = [], asyncio.sleep

    async def note(seconds):
        noted.append(seconds)
        await sleep(0)

    monkeypatch.setattr("ponder.models.remote.sleep", note)
    monkeypatch.setattr("ponder.models.throttle.sleep", note)
    return noted
