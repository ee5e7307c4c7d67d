import asyncio
import contextvars
import subprocess
import sys
import threading

import pytest
from support.scripts import check, errors, stock

from ponder import (
    Agent,
    Call,
    Tool,
    ToolContext,
    ToolError,
    Toolkit,
    ToolRegistry,
    UsageError,
    tool,
)
from ponder.testing import ScriptedModel

USER = contextvars.ContextVar("user")


async def run(calls, *tools, **options):
    return await Agent(ScriptedModel([calls, "Done."]), tools=tools).run("Go", **options)


async def test_a_name_a_schema_and_a_callable_make_a_tool():
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    double = Tool("double", schema, lambda n: 2 * n)
    outcome = await run([Call("double", {"n": "2"}), Call("double")], double)
    assert outcome.results("double") == [4]
    assert "double(n: integer)" in next(filter(None, errors(outcome)))


async def test_a_blocking_tool_runs_off_the_loop_with_context_variables():
    def whose():
        return [USER.get(), threading.current_thread() is threading.main_thread()]

    USER.set("ada")
    assert (await run(Call("whose"), whose)).results("whose") == [["ada", False]]


async def test_a_generator_does_its_work_off_the_loop():
    def blocking():
        yield threading.current_thread() is threading.main_thread()

    async def waiting():
        yield 1

    outcome = await run([Call("blocking"), Call("waiting")], blocking, waiting)
    assert (outcome.results("blocking"), outcome.results("waiting")) == ([[False]], [[1]])


async def test_calls_in_one_turn_run_at_once_and_answer_in_order():
    everyone = threading.Barrier(40, timeout=20)

    def meet(n: int):
        everyone.wait()
        return n

    model = ScriptedModel([[Call("meet", {"n": n}) for n in range(40)], "Done."])
    await Agent(model, tools=[meet]).run("Go")
    results = [m.content for m in model.requests[1].messages if m.role == "tool"]
    assert results == list(map(str, range(40)))


@pytest.mark.parametrize(
    ("raised", "told"),
    [
        (KeyError("k"), "KeyError: 'k'"),
        (ToolError("No such order."), "No such order."),
        (TimeoutError("slow"), "TimeoutError: slow"),
        (StopIteration(), "RuntimeError: the function raised StopIteration"),
    ],
)
async def test_a_tool_that_raises_gives_an_error_and_its_siblings_keep_theirs(raised, told):
    def broken():
        raise raised

    outcome = await run([Call("broken"), check()], broken, stock)
    assert (outcome.status, set(errors(outcome))) == ("ok", {told, None})
    assert outcome.results("stock") == [7]


async def test_a_tool_cannot_change_the_call_in_the_conversation():
    def drain(items):
        items.clear()

    model = ScriptedModel([Call("drain", {"items": [1]}), "Done."])
    await Agent(model, tools=[drain]).run("Go")
    assert model.requests[1].messages[-2].calls[0].arguments == {"items": [1]}


@pytest.mark.parametrize("repeatable", [True, False])
async def test_a_blocking_tool_that_times_out_may_still_finish_and_is_ignored(repeatable):
    release, ended = threading.Event(), threading.Event()

    @tool(timeout=0.02, repeatable=repeatable)
    def slow():
        release.wait(20)
        ended.set()
        return "late"

    outcome = await run(Call("slow"), slow)
    release.set()
    await asyncio.to_thread(ended.wait, 20)
    assert outcome.results("slow") == []
    assert "may still finish" in (errors(outcome)[0] if repeatable else outcome.pauses[0].prompt)


async def test_the_context_has_the_deps_and_a_key_for_each_call():
    @tool(on_repeat="run")
    def look(ctx: ToolContext):
        return [ctx.idempotency_key, ctx.deps, ctx.run_id, ctx.agent, ctx.thread]

    outcome = await run([Call("look")] * 2, look, deps="shop", run_id="r", thread="t")
    first, second = outcome.results("look")
    assert first[0] != second[0]
    assert first[1:] == ["shop", "r", "agent", "t"]


async def test_a_result_may_say_how_the_model_reads_it():
    class Table(list):
        def for_model(self):
            return "2 rows"

    outcome = await run(Call("table"), tool(lambda: Table([1, 2]), name="table"))
    assert (outcome.results("table"), outcome.messages[2].content) == ([[1, 2]], "2 rows")


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_blocking_tool_works_in_a_forked_child():
    program = """if True:
        import os, time
        from ponder import Agent, Call, tool
        from ponder.testing import ScriptedModel
        def go():
            one = tool(lambda: 1, name="one", timeout=2)
            return Agent(ScriptedModel([Call("one"), "Done."]), tools=[one]).run_sync("Go")
        go()
        time.sleep(0.05)
        if os.fork() == 0:
            print(go().results("one"), flush=True)
            os._exit(0)
        os.wait()
    """
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert ran.stdout.strip() == b"[1]"


async def test_a_registry_finds_tools_by_name_and_category():
    counted = tool(stock, category="shop")
    registry = ToolRegistry([counted, Toolkit([stock], prefix="north")])
    assert [each.name for each in registry] == ["stock", "north_stock"]
    assert (registry["stock"], registry.get("none"), len(registry)) == (counted, None, 2)
    assert registry.in_category("shop") == [counted]
    with pytest.raises(KeyError, match="north_stock"):
        registry["none"]
    assert (await run(Call("north_stock", {"sku": "A"}), registry)).results("north_stock") == [7]


def test_a_clash_of_names_adds_nothing():
    registry = ToolRegistry([stock])
    with pytest.raises(UsageError, match="Two tools"):
        registry.add([tool(stock, name="other"), stock])
    assert "other" not in registry


async def test_a_toolkit_briefs_the_model():
    class Shop(Toolkit):
        async def prepare(self):
            return "SKUs look like A1."

    outcome = await run(check(), Shop([stock]))
    assert "SKUs look like A1." in outcome.model_calls[0].request.messages[0].content
