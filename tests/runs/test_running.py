import asyncio
import contextvars
import json
import subprocess
import sys
from contextlib import aclosing

import pytest
from support.scripts import MODES, Chunked, check, raw, sent, steps, stock

from ponder import (
    Agent,
    Call,
    ModelError,
    Outcome,
    Prompts,
    ReasoningDelta,
    Restart,
    RunError,
    Step,
    TextDelta,
    Usage,
    UsageError,
    tool,
)
from ponder.testing import Say, ScriptedModel, ScriptError

USER = contextvars.ContextVar("user")


def counting(**settings):
    def reply(request):
        answered = request.messages[-1].role == "tool"
        return "Seven." if answered else Say(calls=[check()], thought="Checking.")

    return Agent(ScriptedModel(reply), tools=[stock], **settings)


def test_run_sync_awaits_async_tools_and_keeps_context_variables():
    async def whose():
        return USER.get()

    def go():
        USER.set("ada")
        return Agent(ScriptedModel([Call("whose"), "Done."]), tools=[whose]).run_sync("Go")

    assert contextvars.copy_context().run(go).results("whose") == ["ada"]


async def test_run_sync_works_inside_a_running_loop_twice():
    agent = counting()
    assert [agent.run_sync("Go").output for _ in range(2)] == ["Seven."] * 2


def test_a_blocking_tool_may_run_an_agent_and_an_async_one_is_told_to_await():
    def blocking():
        return counting().run_sync("Go").output

    async def waiting():
        return counting().run_sync("Go").output

    model = ScriptedModel([Call("blocking"), Call("waiting"), "Done."])
    outcome = Agent(model, tools=[blocking, waiting]).run_sync("Go")
    assert outcome.results("blocking") == ["Seven."]
    assert "await run(" in steps(outcome, "tool_result")[1].error


async def test_a_stream_names_its_agents_and_marks_the_final_answer():
    model = ScriptedModel([Say(calls=[Call("clerk", {"task": "Count."})], thought="Asking."), "7."])
    boss = Agent(model, name="boss", tools=[counting(name="clerk").as_tool()])
    *events, outcome = [event async for event in boss.stream("Go")]
    texts = {}
    for event in events:
        if isinstance(event, TextDelta):
            texts[event.agent] = texts.get(event.agent, "") + event.text
    assert texts == {"boss": "Asking.7.", "clerk": "Checking.Seven."}
    responses = [e for e in events if isinstance(e, Step) and e.type == "response"]
    assert [(e.agent, e.final) for e in responses] == [("clerk", False), ("boss", True)]
    assert [e for e in events if not isinstance(e, TextDelta | Restart)] == outcome.trace
    withdrawn = {e.key for e in events if isinstance(e, Restart)}
    final = [e for e in events if isinstance(e, TextDelta) and e.final]
    assert "".join(e.text for e in final if e.key not in withdrawn) == "7."
    (start,) = [e for e in events if e.agent == "clerk" and hasattr(e, "task")]
    assert {s.parent for s in outcome.steps if s.agent == "clerk"} == {start.key}


async def test_no_piece_of_a_think_tag_leaks():
    agent = Agent(Chunked([raw("<think>hm</think>Yes")], [4, 9, 7]))
    deltas = [(type(e), e.text) async for e in agent.stream("Go") if hasattr(e, "text")]
    assert deltas == [(ReasoningDelta, "hm"), (TextDelta, "Yes")]


@pytest.mark.parametrize("mode", MODES)
async def test_an_answer_streams_as_it_is_written(mode):
    agent = Agent(ScriptedModel(["word " * 2000 + "end"], tool_calls=mode), tools=[stock])
    pieces = [event.text async for event in agent.stream("Go") if isinstance(event, TextDelta)]
    assert len(pieces) > 100
    assert "".join(pieces) == "word " * 2000 + "end"


async def test_listeners_sync_and_async_hear_everything_in_order():
    first, second = [], []

    async def slow(event):
        await asyncio.sleep(0)
        second.append(event)

    outcome = await counting(on_event=first.append).run("Go", on_event=slow)
    assert first == second
    assert first[-1] is outcome


@pytest.mark.timeout(20)
@pytest.mark.parametrize("raised", [ValueError, asyncio.CancelledError])
async def test_a_listener_that_raises_is_logged_and_breaks_nothing(raised, caplog):
    async def broken(event):
        raise raised

    assert (await counting().run("Go", on_event=broken)).status == "ok"
    assert "listener raised" in caplog.text


@pytest.mark.parametrize("mode", MODES)
async def test_verbose_shows_each_step_once_and_no_control_codes(mode, capsys):
    async def thinking(request):
        reply = await ScriptedModel([Say(calls=[check()], thought="Checking.")]).complete(request)
        return raw(reply.message.content, *reply.message.calls, reasoning="Hm.")

    model = ScriptedModel([thinking, "[red]Seven\x1b[2J"], tool_calls=mode)
    await Agent(model, tools=[stock], verbose=True).run("Go")
    out, err = capsys.readouterr()
    shown = ["Hm.", "Checking.", 'stock({"sku": "A1"})', "[red]Seven\\x1b[2J", "2 model calls"]
    assert (out, [err.count(text) for text in shown]) == ("", [1] * 5)


@pytest.mark.parametrize("how", ["cancel", "close", "break"])
async def test_stopping_with_three_tools_running_leaves_no_task(how, caplog):
    everyone, cancelled = asyncio.Barrier(4), []

    @tool(repeatable=True)
    async def wait():
        try:
            await everyone.wait()
            await asyncio.Event().wait()
        finally:
            cancelled.append(1)

    agent = Agent(ScriptedModel([[Call("wait")] * 3]), tools=[wait])

    async def until_running(events):
        async for event in events:
            if isinstance(event, Step):
                await everyone.wait()
                break

    if how == "cancel":
        task = asyncio.create_task(agent.run("Go"))
        await everyone.wait()
        task.cancel()
        await asyncio.wait([task])
    elif how == "close":
        async with aclosing(agent.stream("Go")) as events:
            await until_running(events)
    else:
        await until_running(agent.stream("Go"))
        for _ in range(100):  # Python closes an abandoned generator on later turns of the loop
            await asyncio.sleep(0)
    assert (len(cancelled), asyncio.all_tasks()) == (3, {asyncio.current_task()})
    assert not caplog.text


async def test_an_outcome_carries_the_trace_whatever_its_status():
    model = ScriptedModel([Say(calls=[check()], usage=Usage(1, 9, 1)), ModelError("down")])
    outcome = await Agent(model, tools=[stock]).run("Go")
    assert (outcome.status, outcome.stop_reason, outcome.error) == ("error", "model_error", "down")
    assert (outcome.results("stock"), outcome.steps[0].usage.total_tokens) == ([7], 10)
    assert json.loads(json.dumps(outcome.to_dict()))["steps"][1]["result"] == 7
    with pytest.raises(RunError, match="down") as raised:
        outcome.raise_for_status()
    assert isinstance(raised.value.outcome, Outcome)


async def test_runs_of_one_agent_share_nothing():
    agent = counting()
    outcomes = await asyncio.gather(*(agent.run(f"Task {n}") for n in range(5)))
    assert [(o.messages[0].content, o.usage.turns) for o in outcomes] == [
        (f"Task {n}", 2) for n in range(5)
    ]


async def test_imported_messages_are_paired_and_their_results_named():
    calls = [{"id": id, "function": {"name": "stock", "arguments": "{}"}} for id in "ab"]
    task = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Count."}]},
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "tool_call_id": "b", "content": "7"},
    ]
    model = ScriptedModel(["Done."])
    await Agent(model, tools=[stock]).run(task)
    results = [(m.tool, m.call_id, m.content) for m in model.requests[0].messages[-2:]]
    assert results == [("stock", "a", Prompts().not_run), ("stock", "b", "7")]
    assert "Be brief." in sent(model.requests[0])


@pytest.mark.parametrize(
    "task", ["", " \n", [], None, 3, ["Hi"], [{"role": "boss", "content": "Hi"}]]
)
async def test_a_task_that_is_not_one_is_refused(task):
    with pytest.raises(UsageError, match="task"):
        await counting().run(task)


async def test_a_script_that_runs_out_or_is_left_over_fails_loudly():
    with pytest.raises(ScriptError, match="one more"):
        await Agent(ScriptedModel([check()]), tools=[stock]).run("Go")
    model = ScriptedModel(["One.", "Two."])
    await Agent(model).run("Go")
    with pytest.raises(ScriptError, match="Two"):
        model.assert_finished()


async def test_an_assertion_in_a_script_reaches_the_test():
    def expects_more(request):
        assert request.tools, "no tools"

    with pytest.raises(ScriptError, match="no tools"):
        await Agent(ScriptedModel(expects_more)).run("Go")


def test_a_script_is_a_list_and_its_mode_is_a_real_one():
    with pytest.raises(UsageError, match="list"):
        ScriptedModel("Hello")
    with pytest.raises(UsageError, match="native"):
        ScriptedModel([], tool_calls="auto")


async def test_a_recorded_run_replays_with_its_parallel_steps():
    ran = []
    count = tool(lambda: ran.append(1), name="count")
    model = ScriptedModel([[Call("count"), Call("clerk", {"task": "Count."})], "Done."])
    agent = Agent(model, tools=[count, counting(name="clerk").as_tool()])
    await agent.run("Go", run_id="r")
    assert ((await agent.replay("r")).output, ran) == ("Done.", [1])


def test_importing_loads_nothing_heavy():
    program = "import sys, ponder, ponder.testing; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"aiohttp", "rich", "typer", "griffe", "duckdb", "sqlalchemy", "numpy"} & {*loaded}
