"""Importing Chat Completions logs, and backtesting on them."""

import gzip
import json
import random
from contextlib import suppress

import pytest

from ponder import Agent, Call, UsageError, tool
from ponder.evals import backtest, import_chats
from ponder.stores import MemoryStore
from ponder.testing import ScriptedModel


def user(text):
    return {"role": "user", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def calls(name, result, text=None, id="call_1", **arguments):
    call = {"id": id, "type": "function"}
    call["function"] = {"name": name, "arguments": json.dumps(arguments)}
    reply = {"role": "assistant", "content": text, "tool_calls": [call]}
    return [reply, {"role": "tool", "tool_call_id": id, "content": result}]


CHAT = [
    {"role": "system", "content": "The old prompt."},
    user("Where is order 7?"),
    *calls("order", '{"id":7,"total":40}', "Let me look.", id="c"),
    says("It was delivered."),
    user("Refund it"),
    *calls("refund", "Error: try again", euros=40),
    *calls("refund", "Refunded.", euros=40),
    says("Done.") | {"usage": {"prompt_tokens": 5, "completion_tokens": 2}},
    user("Bye"),
]


def agent_saying(*script):
    def order() -> dict:
        raise AssertionError

    def refund(euros: int) -> str:
        raise AssertionError

    tools = [tool(order, repeatable=True), refund]
    return Agent(ScriptedModel(script), tools=tools, store=MemoryStore())


async def said(agent):
    (run, *_) = await agent.store.runs()
    return [entry.text for entry in await agent.transcript(run.thread, user=run.user)]


async def test_an_imported_conversation_is_a_thread_that_can_be_backtested_and_go_on():
    refund = Call("refund", {"euros": 40})
    agent = agent_saying(Call("order"), "It was delivered.", refund, refund, "Done.", "Welcome.")
    chat = {"id": "t", "user": 12, "created": "2025-03-01T09:00:00Z", "messages": CHAT}
    assert len(await import_chats(agent, [chat])) == 2
    first, second = (await backtest(agent, concurrency=1)).turns
    assert [(t.verdict, t.score, len(t.writes)) for t in (first, second)] == [
        ("same", 1, 0),
        ("same", 1, 2),
    ]
    assert (second.name, f"{second.time:%F %H}") == ("12/t #2", "2025-03-01 09")
    assert first.new.results("order") == [{"id": 7, "total": 40}]
    await agent.run("Thanks", thread="t", user="12")
    system, *history = agent.model.requests[-1].messages
    assert [m.content for m in history[:-1]] == [m["content"] or "" for m in CHAT[1:-1]]
    assert "The old prompt" not in system.content


async def test_system_messages_can_be_kept():
    agent = agent_saying("A", "B")
    await import_chats(agent, [CHAT], keep_system=True)
    await backtest(agent, concurrency=1)
    assert all("The old prompt." in str(request.messages) for request in agent.model.requests)


async def test_importing_again_adds_only_later_turns():
    agent, longer = agent_saying("A"), [*CHAT, says("Bye.")]
    await import_chats(agent, [{"id": "t", "messages": CHAT[:5]}, {"id": "t", "messages": CHAT}])
    assert await import_chats(agent, [{"id": "t", "messages": CHAT}]) == []
    (last,) = await import_chats(agent, [{"id": "t", "messages": longer}])
    await backtest(agent, runs=[last])
    assert agent.model.requests[0].messages[1].content == "Where is order 7?"
    with pytest.raises(UsageError, match="already has another conversation"):
        await import_chats(agent, [{"id": "t", "messages": [user("Other"), says("One")]}])


@pytest.mark.parametrize(
    "write",
    [
        lambda: json.dumps({"messages": CHAT}).encode(),
        lambda: json.dumps(CHAT, indent=2).encode("utf-16"),
        lambda: json.dumps([CHAT]).encode("utf-8-sig"),
        lambda: json.dumps([{"messages": CHAT}], indent=1).replace("\n", "\r\n").encode(),
        lambda: "\n".join(map(json.dumps, CHAT)).encode(),
        lambda: gzip.compress(json.dumps({"messages": CHAT}).encode() + b"\n\n"),
    ],
)
async def test_files_as_people_save_them(tmp_path, write):
    (path := tmp_path / "log.json").write_bytes(write())
    await import_chats(agent := agent_saying(), path)
    assert await said(agent) == ["Where is order 7?", "It was delivered.", "Refund it", "Done."]


async def test_greetings_parts_refusals_and_the_old_function_calls():
    old = {"role": "assistant", "function_call": {"name": "refund", "arguments": '{"euros": 4}'}}
    chat = [says("Hello!"), user([{"type": "text", "text": "Hi"}]), user("Refund me"), old]
    chat += [{"role": "function", "name": "refund", "content": {"ok": True}}, says("One.")]
    chat += [says("Two."), user("More"), {"role": "assistant", "content": None, "refusal": "No."}]
    await import_chats(agent := agent_saying("A", "B"), [chat])
    assert await said(agent) == ["Hello!", "Hi", "Refund me", "One.\n\nTwo.", "More", "No."]
    turn = (await backtest(agent)).turns[0]
    assert (str(turn.writes[0]), turn.old.results("refund")) == ("refund(euros=4)", [{"ok": True}])


@pytest.mark.parametrize(
    ("bad", "why"),
    [
        ({"turns": []}, "line 2: a conversation is a list"),
        ({"messages": [{"role": "robot"}]}, "unknown role 'robot'"),
        ({"messages": [user("Hi"), calls("order", "7")[1]]}, "no open call"),
        ({"messages": CHAT, "created": "Tuesday"}, "its time"),
        ({"messages": [user("Other"), says("One")], "id": "t"}, "the id 't' too"),
    ],
)
async def test_one_bad_conversation_is_named_and_nothing_is_stored(tmp_path, bad, why):
    lines = [{"id": "t", "messages": CHAT}, bad]
    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    with pytest.raises(UsageError, match=why):
        await import_chats(agent := agent_saying(), path)
    assert await agent.store.runs() == []


async def test_a_damaged_conversation_is_imported_or_refused_and_never_crashes():
    def damaged(value, rng):
        if rng.random() < 0.02:
            return rng.choice([None, 7, "", "x", [], {}, [None], {"type": "text"}, True])
        if isinstance(value, dict):
            return {k: damaged(v, rng) for k, v in value.items() if rng.random() > 0.01}
        if isinstance(value, list):
            return [damaged(item, rng) for item in value if rng.random() > 0.03]
        return value

    for seed in range(300):
        agent = agent_saying().replace(model=ScriptedModel(lambda _: "Hi."))
        chat = damaged(
            {"id": "t", "user": "u", "created": 1, "messages": CHAT}, random.Random(seed)
        )
        added = []
        with suppress(UsageError):
            added = await import_chats(agent, [chat])
        if added:
            assert (await backtest(agent)).conclusive, seed


def support_chat(rng):
    """A conversation with reads, writes, failures and reused call ids."""
    messages = []
    for turn in range(rng.randint(1, 5)):
        messages.append(user(f"Request {turn}"))
        for step in range(rng.randint(0, 4)):
            name = rng.choice(["get_order", "get_user", "find", "cancel_order", "update_bags"])
            result = rng.choice(['{"ok": true}', "Error: no", "", "12.50"])
            messages += calls(name, result, item=f"{turn}-{step}", pay=[{"amount": 5 * step}])
        messages.append(says(f"Answer {turn}"))
    return messages


async def test_a_backtest_finds_just_the_changes_that_are_planted(tmp_path, benchmark):
    rng = random.Random(1)
    chats = ({"id": f"chat {n}", "messages": support_chat(rng)} for n in range(25))
    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, chats)))
    tally = await benchmark("tau_backtest").measure(path, MemoryStore())
    assert not any(n for name, n in tally.items() if name.startswith(("wrong", "tools"))), tally
    assert sum(name.startswith("planted") for name in tally) == 4
    assert tally["own replies: answers the same"] == tally["turns imported"] > 50
