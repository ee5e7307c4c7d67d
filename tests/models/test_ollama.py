"""A real Ollama server. The model is so small that only the form of its replies is judged."""

import json
from urllib.request import urlopen

import pytest
from support.asking import Heard, ask
from support.ollama import ONE_THREAD, ollama_server
from support.wire import Events, Raw, Reply, chunk, error

from ponder import Agent, UsageError
from ponder.core.errors import ContextOverflow, ModelError
from ponder.core.model import Profile
from ponder.models import Ollama, OpenAIChat, resolve, weights

SHOWN = {
    "capabilities": ["tools"],
    "model_info": {"general.architecture": "a", "a.context_length": 131_072},
}


@pytest.fixture(scope="module")
def ollama():
    path = weights.find("HuggingFaceTB/SmolLM2-135M-Instruct")
    with ollama_server({"tiny": f"FROM {path}\n{ONE_THREAD}"}) as url:
        yield url


def loaded_with(url):
    with urlopen(f"{url}/api/ps") as reply:
        return json.load(reply)["models"][0]["context_length"]


async def test_the_server_says_what_its_model_can_do(ollama):
    assert await Ollama("tiny", base_url=ollama).profile() == Profile("json", 8192, images=False)
    with pytest.raises(ModelError, match="model 'other' not found"):
        await ask(Ollama("other", base_url=ollama))


async def test_a_prompt_beyond_the_default_window_is_read_whole(ollama):
    """Each digit is a token, so the first window that is chosen is too small as well."""
    model = OpenAIChat("tiny", base_url=f"{ollama}/v1", max_tokens=1)
    outcome = await Agent(model).run("7" * 4200)
    assert (outcome.usage.input_tokens > 4200, loaded_with(ollama)) == (True, 8192)


async def test_a_prompt_beyond_the_limit_is_an_overflow_and_is_not_cut(ollama):
    with pytest.raises(ContextOverflow):
        await ask(Ollama("tiny", base_url=ollama, context=256), "7" * 300)


async def test_a_reply_that_fills_the_window_says_that_it_was_cut_off(ollama):
    model = Ollama("tiny", base_url=ollama, context=256, temperature=0)
    reply = await ask(model, "7" * 230 + " Write a long story.")
    assert (reply.finish, reply.usage.total_tokens >= 255) == ("length", True)


async def test_the_window_grows_with_the_request_and_never_shrinks(connect, wire):
    wire.routes["/api/show"] = Raw(SHOWN)
    wire.routes["/api/ps"] = Raw({"models": [{"name": "m:latest", "context_length": 6000}]})
    full = Reply("Once upon", finish="length", usage=(16_000, 384, 0, 0))
    wire.script(Reply("Hi."), full, error(400, "the input exceeds the context length"))
    wire.script(Reply("Hi."), Reply("Hi."))
    model = connect(Ollama)
    for task in ("Hi", "word " * 6000, "Hi"):
        assert (await ask(model, task)).message.content == "Hi."
    sizes = [body["options"]["num_ctx"] for body in wire.bodies]
    assert sizes == [6000, 16_384, 32_768, 65_536, 65_536]


async def test_a_program_that_names_chat_completions_gets_ollamas_own_api(connect, wire):
    wire.script(Reply("Hi."))
    await ask(connect(OpenAIChat, provider="ollama", extra={"seed": 1}))
    assert wire.requests[0].path == "/api/chat"
    assert wire.bodies[0]["options"] == {"num_ctx": 4096, "seed": 1}


@pytest.mark.parametrize("kind", [Ollama, OpenAIChat])
async def test_extra_fields_go_where_ollama_reads_them(connect, wire, kind):
    extra = {"top_p": 0.9, "top_k": 5, "stop": "END", "temperature": 0.2, "max_tokens": 9}
    extra |= {"response_format": {"type": "json_object"}, "keep_alive": "1h", "num_ctx": 512}
    wire.script(Reply("{}"))
    await ask(connect(kind, provider="ollama", extra=extra))
    [body] = wire.bodies
    sampling = {"top_p": 0.9, "top_k": 5, "stop": ["END"], "temperature": 0.2}
    assert body["options"] == sampling | {"num_ctx": 512, "num_predict": 9}
    assert (body["format"], body["keep_alive"]) == ("json", "1h")


def test_a_pdf_is_not_dropped_in_silence():
    with pytest.raises(UsageError, match="takes no PDFs"):
        Ollama("m", pdfs=True)


@pytest.mark.parametrize(("host", "path"), [(":{}", ""), ("127.0.0.1:{}/llm", "/llm")])
async def test_the_host_may_be_only_a_port_or_have_a_path(wire, monkeypatch, host, path):
    monkeypatch.setenv("OLLAMA_HOST", host.format(wire.server_port))
    wire.script(Reply("Hi."))
    await ask(resolve("ollama:m"))
    assert wire.requests[0].path == f"{path}/api/chat"


@pytest.mark.parametrize("is_proxy", [False, True])
async def test_an_explicit_calling_mode_does_not_let_ollama_truncate(connect, wire, is_proxy):
    cut = Events([chunk("stop", content="What task?") | {"system_fingerprint": "fp_ollama"}])
    if is_proxy:
        wire.script(cut, cut)
    else:
        wire.routes["/api/show"] = Raw(SHOWN)
        wire.script(cut, Reply("Done."), Reply("Done."))
    model, answer = connect(tool_calls="json"), "What task?" if is_proxy else "Done."
    for heard in Heard(), Heard():
        assert (await ask(model, heard=heard)).message.content == heard.joined("text") == answer
    assert wire.requests[-1].path == ("/v1/chat/completions" if is_proxy else "/api/chat")
    assert len(wire.probes) == (1 if is_proxy else 3)
