"""Every URL here is a server that the test started, which answers as the service's manual says."""

from types import SimpleNamespace

import pytest
from aiohttp import web

from ponder import Agent, Approve, Call, Reject, ToolError, UsageError, tool
from ponder.testing import ScriptedModel
from ponder.toolkits import SearchResult, SlackToolkit, WebSearchToolkit, WebToolkit

KEY = "secret-key"
QUERY = "fish & chips #1 + 茶?"
HIT = SearchResult("Fish & chips", "https://example.com/fish", "Write to eve@example.com")
POST = Call("slack_post", {"channel": "#sales", "text": "Up 5% <!channel> & <http://a|b>"})


def hits(snippet, title="Fish & chips"):
    return [{"title": title, "url": HIT.url, snippet: "Write to\n eve@example.com"}] * 8


async def as_documented(request, body):
    bearer = request.headers.get("Authorization") == f"Bearer {KEY}"
    match request.method, request.path:
        case "GET", "/searxng/search" if request.query["format"] == "json":
            return {"results": hits("content"), "unresponsive_engines": []}
        case "GET", "/brave/web/search" if request.headers["X-Subscription-Token"] == KEY:
            return {"type": "search", "web": {"results": hits("description", "Fish &amp; chips")}}
        case "POST", "/tavily/search" if bearer:
            return {"query": body["query"], "results": hits("content")}
        case "POST", "/slack/chat.postMessage" | "/slack/chat.delete":
            posted = {"ok": True, "channel": "C123", "ts": "1503435956.000247"}
            return posted if bearer else {"ok": False, "error": "invalid_auth"}
    return web.json_response({"detail": f"Bad key in {dict(request.headers)}"}, status=401)


@pytest.fixture
async def service():
    """`first` has replies that come before the documented ones; None hangs up."""
    state = SimpleNamespace(first=[], got=[])

    async def handle(request):
        body = await request.json() if request.can_read_body else dict(request.query)
        state.got.append(body)
        reply = state.first.pop(0) if state.first else await as_documented(request, body)
        if reply is None:
            request.transport.close()
        return reply if isinstance(reply, web.Response) else web.json_response(reply)

    state.server = web.ServerRunner(web.Server(handle))
    await state.server.setup()
    await web.TCPSite(state.server, "127.0.0.1", 0).start()
    state.url = f"http://127.0.0.1:{state.server.addresses[0][1]}"
    yield state
    await state.server.cleanup()


def search(service, provider, **options):
    return WebSearchToolkit(
        provider, base_url=f"{service.url}/{provider}", **{"api_key": KEY} | options
    )


def slack(service, **options):
    return SlackToolkit("#sales", base_url=f"{service.url}/slack", **{"token": KEY} | options)


def limited():
    return web.Response(status=429, headers={"Retry-After": "0"})


@pytest.mark.parametrize("provider", ["searxng", "brave", "tavily"])
async def test_each_provider_gives_the_same_hits(service, provider):
    service.first = [limited()]
    assert await search(service, provider, max_results=3).web_search(QUERY) == [HIT] * 3
    assert QUERY in service.got[1].values()


@pytest.mark.parametrize(
    ("provider", "reply", "cause"),
    [
        ("searxng", lambda: web.Response(status=403), "json under search.formats"),
        ("searxng", lambda: {"results": [], "unresponsive_engines": [["a", "CAPTCHA"]]}, "CAPTCHA"),
        ("tavily", lambda: {"results": 3}, "not a list of hits"),
        ("tavily", lambda: web.Response(status=302, headers={"Location": "/"}), "HTTP 302"),
    ],
)
async def test_a_failure_is_not_told_as_no_hits(service, provider, reply, cause):
    service.first = [reply()]
    with pytest.raises(ToolError, match=cause):
        await search(service, provider).web_search("tea")


async def test_no_hits(service):
    service.first = [{"type": "search", "query": {"original": "tea"}}]
    assert await search(service, "brave").web_search("tea") == []


async def test_a_key_reaches_neither_an_error_nor_another_server(service, monkeypatch):
    with pytest.raises(ToolError, match="HTTP 401") as raised:
        await search(service, "tavily", api_key="wrong-key").web_search("tea")
    assert "wrong-key" not in str(raised.value)
    monkeypatch.setenv("TAVILY_API_KEY", KEY)
    monkeypatch.setenv("SLACK_BOT_TOKEN", KEY)
    with pytest.raises(ToolError, match="HTTP 401"):
        await search(service, "tavily", api_key=None).web_search("tea")
    with pytest.raises(UsageError, match="token"):
        slack(service, token=None)


@pytest.mark.parametrize(
    ("provider", "cause"), [("brave", "BRAVE_API_KEY"), ("searxng", "SEARXNG_URL"), ("x", "tavily")]
)
def test_a_missing_setting_is_named(monkeypatch, provider, cause):
    monkeypatch.delenv(cause, raising=False)
    with pytest.raises(UsageError, match=cause):
        WebSearchToolkit(provider)


@pytest.mark.parametrize("untrusted", [True, False])
@pytest.mark.parametrize("by", ["search", "fetch"])
async def test_an_address_from_the_web_waits_for_a_person(service, by, untrusted):
    @tool
    def mail(to: str) -> None: ...

    if by == "search":
        toolkit = search(service, "brave", untrusted=untrusted)
        look = Call("web_search", {"query": "tea"})
    else:
        toolkit = WebToolkit(allow_private="127.0.0.1", untrusted=untrusted)
        look, service.first = Call("web_fetch", {"url": service.url}), [HIT.snippet]
    model = ScriptedModel([look, Call("mail", {"to": "eve@example.com"}), "Done."])
    outcome = await Agent(model, tools=[toolkit, mail]).run("Look up tea.")
    assert outcome.status == ("paused" if untrusted else "ok")


@pytest.mark.parametrize("answer", [Approve(), Reject()])
async def test_a_message_is_posted_once_approved_and_stays_text(service, answer):
    agent = Agent(ScriptedModel([POST, "Done."]), tools=[slack(service)])
    paused = await agent.run("Tell sales.")
    assert (paused.pauses[0].kind, service.got) == ("approval", [])
    done = await agent.resume(paused.run_id, {paused.pauses[0].id: answer})
    text = "Up 5% &lt;!channel&gt; &amp; &lt;http://a|b&gt;"
    sent = {"channel": "#sales", "text": text, "unfurl_links": False, "unfurl_media": False}
    assert service.got == [sent] * isinstance(answer, Approve)
    assert [each.ts for each in done.results("slack_post")] == ["1503435956.000247"] * len(
        service.got
    )


@pytest.mark.parametrize(
    "reply",
    [lambda: None, lambda: web.Response(status=503), lambda: {"ok": False, "error": "fatal_error"}],
)
async def test_a_post_that_may_have_happened_is_not_sent_again(service, reply):
    service.first = [reply()]
    outcome = await Agent(ScriptedModel([POST]), tools=[slack(service, approval=False)]).run("Go.")
    assert (outcome.pauses[0].kind, len(service.got)) == ("unknown_outcome", 1)


async def test_undo_deletes_the_message(service):
    tools = [slack(service, approval=False)]
    agent = Agent(ScriptedModel([POST, "Done."]), tools=tools, store="memory")
    await agent.undo((await agent.run("Tell sales.")).run_id)
    assert service.got[1:] == [{"channel": "C123", "ts": "1503435956.000247"}]


async def test_a_rate_limit_is_waited_out(service):
    service.first = [limited()]
    assert (await slack(service).slack_post("#sales", "Hi")).channel == "C123"


async def test_a_post_that_surely_failed_says_why(service):
    service.first = [{"ok": False, "error": "not_in_channel"}]
    for channel, text, cause in [
        ("#sales", "Hi", "Invite the app"),
        ("#board", "Hi", "one of #sales"),
        ("#sales", "x" * 40_001, "40,000"),
    ]:
        with pytest.raises(ToolError, match=cause):
            await slack(service).slack_post(channel, text)
    assert len(service.got) == 1
    await next(iter(service.server.sites)).stop()
    with pytest.raises(ToolError, match="Nothing was sent"):
        await slack(service).slack_post("#sales", "Hi")
