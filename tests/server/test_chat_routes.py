"""The routes that the page's chat reads."""

import asyncio
import threading
from base64 import b64encode
from decimal import Decimal

import jsonschema
import pytest
from support.logins import authenticate
from support.serving import serving

from ponder import Agent, Approve, Call, Limits, ModelError, Reject, Respond, Run, tool
from ponder.engines import Supervisor
from ponder.packs import Block, Guard
from ponder.server import Server
from ponder.stores import MemoryStore
from ponder.testing import ScriptedModel
from ponder.toolkits import ask_human

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@tool(approval=True)
def refund(amount: Decimal) -> int:
    """Pay back."""
    return 1


@tool(repeatable=True)
def margin() -> int:
    """What the shop earns."""
    return 4242


def reply(request):
    last = request.messages[-1]
    script = {
        "Refund": [Call("margin"), Call("refund", {"amount": "9.50"})],
        "Margin": Call("margin"),
        "Ask": Call("ask_human", {"question": "Which?"}),
        "Fail": ModelError("The key is sk-123."),
    }
    return "Done." if last.role == "tool" else script.get(last.content, last.content[::-1])


@pytest.fixture
def shop():
    return Agent(ScriptedModel(reply), tools=[refund, margin, ask_human], store="memory")


def names(page):
    return [each["thread"] for each in page["threads"]]


def turn_of(api, run):
    return api.read(f"runs/{run.run_id}/turn")


def test_threads_keep_their_pages_while_others_begin_and_go_on(serve, shop):
    for name in "abcde":
        shop.run_sync(f"First in {name}", thread=name)
    shop.run_sync("No thread")
    api = serve(shop)
    first = api.read("threads", limit=2)
    shop.run_sync("New", thread="f")
    shop.run_sync("Refund", thread="d")  # the one that the next page comes after
    second = api.read("threads", limit=2, before=first["next"])
    third = api.read("threads", limit=2, before=second["next"])
    assert [*map(names, (first, second, third))] == [["e", "d"], ["c", "b"], ["a"]]
    assert third["next"] is None

    shop.run_sync("Hello?", thread="d", on_pending="keep")
    top = api.read("threads")["threads"][0]
    assert (top["thread"], top["title"], top["status"]) == ("d", "First in d", "paused")


def test_a_search_reads_whole_messages_and_answers_but_no_tools_results(serve, shop):
    shop.run_sync("Hello", thread="long")
    shop.run_sync("word " * 100 + "ÉCLAIR (a+b)", thread="long")
    shop.run_sync("lecrap", thread="answer", user="ada")
    shop.run_sync("Margin", thread="tool")
    api = serve(shop)
    found = {
        words: names(api.read("threads", search=words))
        for words in ("éclair hello", "(a+b)", "parcel", "ada", "4242", "parcel hello", ".*")
    }
    assert [*found.values()] == [["long"], ["long"], ["answer"], ["answer"], [], [], []]
    assert api.read("threads", search="éclair")["threads"][0]["match"].endswith("ÉCLAIR (a+b)")
    page = api.read("threads", search="éclair", limit=2)
    assert names(page) == []
    assert names(api.read("threads", search="éclair", before=page["next"])) == ["long"]


def test_a_store_without_users_has_threads_too(serve):
    class Plain:
        def __init__(self):
            inner = MemoryStore()
            for name in ("lease", "request_cancel", "info", "read", "runs", "delete", "close"):
                setattr(self, name, getattr(inner, name))

    agent = Agent(ScriptedModel(reply), store=Plain())
    for name in "aba":
        agent.run_sync("Hello", thread=name)
    assert names(serve(agent).read("threads")) == ["a", "b"]


def test_a_known_turn_is_sent_again_only_once_it_changes(serve, shop):
    shop.run_sync("One", thread="a/../b")
    run = shop.run_sync("Refund", thread="a/../b")
    api = serve(shop)
    turns = api.read("turns", thread="a/../b")["turns"]
    assert [item["type"] for item in turns[0]["items"]] == ["message", "call", "pause"]
    known = ",".join(turn["version"] for turn in turns)
    shop.resume_sync(run.run_id, {run.pauses[0].id: Approve({"amount": "4"}, by="ops")})
    changed, same = api.read("turns", thread="a/../b", known=known)["turns"]
    assert [*same] == ["run_id", "version"]
    *_, pause, call, answer = changed["items"]
    assert pause["answer"] == {"answer": "approve", "arguments": {"amount": "4"}, "by": "ops"}
    assert (call["arguments"], call["state"], answer["text"]) == ({"amount": "4"}, "done", "Done.")


def test_a_customers_turns_hold_nothing_of_the_staffs(connect, shop):
    refunded = shop.run_sync("Refund", thread="t", user="ada")
    shop.resume_sync(refunded.run_id, {refunded.pauses[0].id: Reject("A fraud", by="olga")})
    asked = shop.run_sync("Ask", thread="t", user="ada")
    shop.resume_sync(asked.run_id, {asked.pauses[0].id: Respond("Tier 3", by="olga")})
    shop.run_sync("Fail", thread="t", user="ada")
    secrets = ["4242", "margin", "9.50", "fraud", "olga", "Tier 3", "sk-123"]
    with serving(Server(shop, authenticate=authenticate)) as url:
        for who, shown in [("operator", secrets), ("ada", [])]:
            text = connect(url, who).get("turns", params={"thread": "t", "user": "ada"}).text
            assert [
                secret for secret in secrets if f'{secret}"' in text or f"{secret}." in text
            ] == shown
            assert "Which?" in text


def test_only_what_can_go_on_is_resumable(serve, shop):
    limited = shop.run_sync("Margin", limits=Limits(turns=1))
    failed = shop.run_sync("Fail", thread="t")
    api = serve(shop)
    assert [turn_of(api, run)["resumable"] for run in (limited, failed)] == [False, True]
    assert not turn_of(serve(shop.replace(name="other")), failed)["resumable"]
    shop.run_sync("Never mind", thread="t")
    assert not turn_of(api, failed)["resumable"]


def test_attachments_come_back_as_downloads(serve, shop):
    files = {"dot.png": PNG, 'a "b"\r\n€.html': b"<script>alert(1)</script>"}
    sent = [{"name": name, "data": b64encode(data).decode()} for name, data in files.items()]
    api = serve(shop)
    path = "runs/" + api.start("Look", attachments=sent)["run_id"]
    listed = api.read(f"{path}/turn")["items"][0]["attachments"]
    got = {each["name"]: api.get(f"{path}/attachments/{each['number']}") for each in listed}
    assert {name: each.content for name, each in got.items()} == files
    for each in got.values():
        assert each.headers["content-type"] == "application/octet-stream"
        assert each.headers["content-disposition"].startswith("attachment; filename*=UTF-8''")
    assert api.get(f"{path}/attachments/2").status_code == 404


def direct():
    async def pay(run: Run):
        await run.act([Call("refund", {"amount": "1"})])

    return Agent(ScriptedModel([]), tools=[refund], engine=pay)


def planned():
    step = {"id": "1", "description": "Pay", "tool": "refund", "arguments": {"amount": "1"}}
    return Agent(ScriptedModel([{"steps": [step]}]), tools=[refund], engine="plan")


def nested():
    billing = Agent(ScriptedModel([Call("refund", {"amount": "1"})]), name="b", tools=[refund])
    router = ScriptedModel([{"assignments": [{"worker": "b", "task": "Pay"}]}])
    return Agent(router, engine=Supervisor([billing, Agent(name="c")]))


@pytest.mark.parametrize("make", [direct, planned, nested])
def test_a_pause_has_its_tools_schemas_in_any_engine(serve, make):
    agent = make()
    run = agent.run_sync("Pay")
    api = serve(agent)
    schemas = api.read(f"runs/{run.run_id}/pauses/{run.pauses[0].id}/schemas")
    assert schemas == {"arguments": refund.spec.parameters, "result": {"type": "integer"}}
    assert api.get(f"runs/{run.run_id}/pauses/nothing/schemas").status_code == 404


async def test_a_made_up_result_stays_marked_in_a_fork_of_its_fork(serve, shop):
    run = await shop.run("Margin")
    fork = await shop.fork(run.run_id, at=0, result=7)
    again = await shop.fork(fork.run_id, at=-1)
    redone = await shop.fork(fork.run_id, at=0)
    api = serve(shop)
    runs = (run, fork, again, redone)
    states = [[*api.read(f"runs/{each.run_id}")["calls"].values()] for each in runs]
    assert states == [[], ["forked"], ["forked"], []]
    forks = api.read("forks", run=[run.run_id, again.run_id, "nothing"])
    assert forks == {again.run_id: fork.run_id}


def test_the_replies_fit_the_openapi_document(serve, shop):
    run = shop.run_sync("Refund", thread="t")
    shop.resume_sync(run.run_id, {run.pauses[0].id: Approve()})
    api = serve(shop)
    document = api.get(f"{api.url}/openapi.json").json()
    for schema in document["components"]["schemas"].values():
        schema["additionalProperties"] = False
    for route in ("threads", "turns", "runs/{run_id}/turn"):
        [content] = document["paths"][f"/api/{route}"]["get"]["responses"]["200"][
            "content"
        ].values()
        data = api.read(route.format(run_id=run.run_id), thread="t")
        jsonschema.validate(data, content["schema"] | {"components": document["components"]})


def test_a_write_that_a_cancel_cut_off_is_never_shown_as_not_run(serve):
    began = threading.Event()

    @tool(repeatable=True, undo=lambda: None)
    async def upsert() -> str:
        """A write that may be repeated, and so is interrupted."""
        began.set()
        await asyncio.Event().wait()

    api = serve(Agent(ScriptedModel([Call("upsert")]), tools=[upsert]))
    run = api.start(wait=False)
    assert began.wait(60)
    cancelled = api.post(f"runs/{run['run_id']}/cancel").json()
    assert [*cancelled["calls"].values()] == ["unknown"]


def test_a_tool_whose_result_was_withheld_is_shown_to_have_run(serve):
    def pay() -> str:
        """Pay."""
        return "Paid to card 4242."

    guard = Guard(result=lambda *_: Block("It has a card's number."))
    agent = Agent(ScriptedModel([Call("pay"), "Done."]), tools=[pay], packs=[guard])
    assert [*serve(agent).start()["calls"].values()] == ["withheld"]
