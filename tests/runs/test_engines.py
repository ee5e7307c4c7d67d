import asyncio

import pytest
from support.scripts import ENGINES, MODES, check, errors, gist, made, sent, steps, stock, streamed

from ponder import Agent, Call, Policy, Prompts, UsageError, register_engine, tool
from ponder.engines import Autonomous, Functions, ReAct, StructuredChat
from ponder.testing import Say, ScriptedModel

KINDS = [ReAct, Functions, StructuredChat, Autonomous]


async def first_request(engine, mode="native"):
    model = ScriptedModel(["Done."], tool_calls=mode)
    await Agent(model, tools=[stock], engine=engine).run("Go")
    return model.requests[0]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("engine", ENGINES)
async def test_every_engine_works_in_every_mode(engine, mode):
    def agent():
        script = [Say(calls=[check()], thought="Look it up."), "Seven."]
        return Agent(ScriptedModel(script, tool_calls=mode), tools=[stock], engine=engine)

    whole = agent()
    outcome = await whole.run("How many?")
    assert (outcome.status, outcome.output, outcome.engine) == ("ok", "Seven.", engine)
    assert [s.type for s in outcome.steps] == ["thought", "tool_call", "tool_result", "response"]
    assert [call.request for call in outcome.model_calls] == whole.model.requests
    first, second = whole.model.requests
    assert second.messages[: len(first.messages)] == list(first.messages)
    assert "7" in second.messages[-1].content
    again, _, texts = await streamed(agent(), "How many?")
    assert (gist(again), texts[-1]) == (gist(outcome), "Seven.")


@pytest.mark.parametrize("mode", MODES)
async def test_no_two_engines_send_the_same(mode):
    assert len({sent(await first_request(engine, mode)) for engine in ENGINES}) == 4


async def test_each_engine_asks_in_its_own_way():
    react, functions, structured, autonomous = [await first_request(name) for name in ENGINES]
    assert ReAct().prompt in sent(react)
    assert (sent(functions), [t.name for t in functions.tools]) == ("Go", ["stock"])
    assert (structured.mode, structured.tools, bool(structured.schema)) == ("json", (), True)
    assert [t.name for t in autonomous.tools] == ["stock", "todo", "finish"]
    assert "Thought:" in sent(await first_request("react", "text"))
    assert "Thought:" not in sent(await first_request("functions", "text"))


@pytest.mark.parametrize("kind", KINDS)
async def test_an_engines_prompt_can_be_replaced(kind):
    assert sent(await first_request(kind(prompt="Be odd."))).startswith("Be odd.")


@pytest.mark.parametrize(
    ("engine", "count"),
    [*((engine, 100) for engine in ENGINES), *((kind(max_steps=2), 2) for kind in KINDS)],
)
async def test_every_engine_has_a_bound(engine, count):
    model = ScriptedModel([*map(check, map(str, range(count))), "Best guess."])
    outcome = await Agent(model, tools=[stock], engine=engine).run("Go")
    assert (outcome.stop_reason, outcome.output) == ("max_steps", "Best guess.")
    assert len(made(outcome)) == count


@pytest.mark.parametrize(
    ("engine", "most"),
    [
        (ReAct(), 2),
        (Functions(), 2),
        (Functions(parallel=False), 1),
        (StructuredChat(), 1),
        (Autonomous(), 1),
        (Autonomous(parallel=True), 2),
    ],
)
async def test_calls_overlap_only_where_that_is_allowed(engine, most):
    running, counts = [], []

    async def work():
        running.append(1)
        await asyncio.sleep(0.01)
        counts.append(len(running))
        running.pop()

    model = ScriptedModel([[Call("work")] * 2, "Done."])
    await Agent(model, tools=[tool(work, repeatable=True)], engine=engine).run("Go")
    assert max(counts) == most
    assert not model.requests[0].tools or model.requests[0].parallel == (most == 2)


async def test_your_own_definitions_are_sent_in_place_of_generated_ones():
    schema = {"type": "object", "properties": {"sku": {"enum": ["A1"]}}}
    own = {
        "type": "function",
        "function": {"name": "stock", "description": "Mine.", "parameters": schema},
    }
    model = ScriptedModel([check(), "Done."])
    engine = Functions(definitions=[own, {"name": "ghost"}])
    outcome = await Agent(model, tools=[stock], engine=engine).run("Go")
    assert [(t.description, t.parameters) for t in model.requests[0].tools] == [("Mine.", schema)]
    assert outcome.results("stock") == [7]
    assert "ghost" in outcome.diagnostics[0].message


@pytest.mark.parametrize("result", [lambda: 1, lambda: 1 / 0])
async def test_a_required_choice_lasts_until_a_tool_has_run(result):
    model = ScriptedModel(["Guess.", Call("nope"), Call("f"), "Done."])
    engine = Functions(tool_choice="required")
    outcome = await Agent(model, tools=[tool(result, name="f")], engine=engine).run("Go")
    assert [request.tool_choice for request in model.requests] == ["required"] * 3 + ["auto"]
    assert model.requests[1].messages[-1].content == Prompts().call_required
    assert outcome.output == "Done."


@pytest.mark.parametrize("mode", MODES)
async def test_autonomous_thinks_keeps_a_list_and_finishes(mode):
    todo = Call("todo", {"open": ["count"], "done": ["plan"]})
    model = ScriptedModel([Say(thought="Hmm."), todo, "Done."], tool_calls=mode)
    agent = Agent(model, engine=Autonomous(go_on="Next?"), policy=Policy(allow=[]))
    outcome = await agent.run("Go")
    assert (steps(outcome, "thought")[0].content, outcome.output) == ("Hmm.", "Done.")
    assert model.requests[1].messages[-1].content == "Next?"
    assert outcome.results("todo") == ["[x] plan\n[ ] count"]


@pytest.mark.parametrize("arguments", [{}, {"result": "x"}, '{"answer": "ha'])
async def test_a_finish_with_no_answer_is_not_one(arguments):
    model = ScriptedModel([Call("finish", arguments), "Done."])
    assert (await Agent(model, engine="autonomous").run("Go")).output == "Done."


async def test_a_tool_of_yours_may_be_called_finish():
    for engine in ("react", "autonomous"):
        model = ScriptedModel([Call("finish"), "Done."])
        outcome = await Agent(model, tools=[tool(lambda: 1, name="finish")], engine=engine).run(
            "Go"
        )
        assert (outcome.results("finish"), outcome.output) == ([1], "Done.")


@pytest.mark.parametrize("policy", [Policy(deny=["wipe"]), Policy(allow=["stock"])])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("engine", ENGINES)
async def test_a_policy_holds_for_every_engine(engine, mode, policy):
    wiped = []
    model = ScriptedModel([Call("wipe"), "Done."], tool_calls=mode)
    tools = [stock, tool(lambda: wiped.append(1), name="wipe")]
    outcome = await Agent(model, tools=tools, engine=engine, policy=policy).run("Go")
    assert (wiped, "not allowed" in errors(outcome)[0]) == ([], True)
    assert "wipe" not in repr(model.requests[0])


@pytest.mark.parametrize("mode", MODES)
async def test_your_own_engine_is_registered_and_written_with_public_verbs(mode):
    async def look_then_tell(run):
        (found,) = await run.act([check(run.task)])
        run.emit("thought", f"Found {found.value}.")
        chat = run.chat("Report it.")
        chat.add(found)
        return (await run.ask(chat)).answer

    register_engine(f"look-{mode}", look_then_tell)
    model = ScriptedModel(["Seven."], tool_calls=mode)
    outcome = await Agent(model, tools=[stock], engine=f"look-{mode}").run("A1")
    assert (outcome.engine, outcome.output) == (f"look-{mode}", "Seven.")
    assert steps(outcome, "thought")[0].content == "Found 7."
    assert "7" in model.requests[0].messages[-1].content


def test_an_engines_name_must_be_known_and_is_not_taken_over_by_accident():
    with pytest.raises(UsageError, match="react, functions"):
        Agent(engine="raect")
    with pytest.raises(UsageError, match="replace=True"):
        register_engine("react", Functions)
