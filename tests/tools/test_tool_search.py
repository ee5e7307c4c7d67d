"""With many tools, a model is shown a search, and then the tools that it finds."""

import re

import pytest
from support.scenarios import (
    TASK,
    WITHOUT_TOOLS,
    Mortal,
    Shop,
    agent_for,
    bury_the_dead,
    effects_of,
)
from support.scripts import ENGINES, MODES, errors, made, sent, steps

from ponder import Agent, Call, Policy, Tool, Toolkit, UsageError, tool
from ponder.engines import Functions, PlanAndExecute, engine_names
from ponder.packs import Finalising, Pack, Remember, ToolSearch
from ponder.stores import MemoryStore
from ponder.testing import ScriptedModel

SEARCH = Call("search_tools", {"query": "weather forecast"})
WEATHER = Call("sky.getWeather", {"city": "Oslo"})


def filler(count):
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    return [Tool(f"chore_{n}", schema, dict, f"Do chore group{n // 5}. " * 9) for n in range(count)]


@tool(name=WEATHER.name, description="Look outside.")
async def weather(city: str) -> str:
    return "Sleet"


TOOLS = [*filler(200), weather]


def many(script, mode="native", tools=TOOLS, context=None, **options):
    model = ScriptedModel(script, tool_calls=mode, context=context)
    return Agent(model, tools=tools, **options), model


def offered(request):
    listed = re.findall(r"^- ([\w.]+)\(", sent(request), re.M)
    names = [each.name for each in request.tools] + listed
    return [name.replace("sky_", "sky.") for name in names if name not in ("finish", "todo")]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("engine", ENGINES)
async def test_a_found_tool_stays_on_offer(engine, mode):
    agent, model = many([SEARCH, Call("chore_1"), WEATHER, "Sleet."], mode, engine=engine)
    if engine == "autonomous" and mode == "native":
        model._script[-1] = Call("finish", {"answer": "Sleet."})
    outcome = await agent.run("Go")
    assert (outcome.output, errors(outcome)) == ("Sleet.", [None] * 3)
    first, second, *later = map(offered, model.requests)
    assert (first, second) == ([SEARCH.name], [SEARCH.name, WEATHER.name])
    assert later == [[SEARCH.name, WEATHER.name, "chore_1"]] * 2


async def test_a_hundred_tools_are_all_shown_unless_the_pack_says_otherwise():
    async def count(tools, *packs):
        agent, model = many(["Hi."], tools=filler(tools))
        await agent.use(*packs).run("Go")
        return len(model.requests[0].tools)

    assert [await count(100), await count(101)] == [100, 1]
    assert [await count(11, ToolSearch(10)), await count(130, ToolSearch(None))] == [1, 130]


async def test_pinned_tools_handoffs_and_a_packs_own_are_always_shown():
    agent, model = many([Call("transfer_to_b"), "Hi."], handoffs=[Agent(name="b", tools=TOOLS)])
    await agent.use(Remember(), ToolSearch(always=[weather, "chore_3"])).run("Go", user="ada")
    common = [SEARCH.name, "chore_3", WEATHER.name]
    assert [*map(offered, model.requests)] == [
        [*common, f"transfer_to_{n}", "remember", "recall", "forget"] for n in ("b", "agent")
    ]


async def test_a_tool_that_the_thread_has_used_is_on_offer():
    agent, model = many([WEATHER, "Sleet.", "Hi.", "Hi."])
    for thread in "aab":
        await agent.run("Go", thread=thread)
    assert [*map(offered, model.requests[2:])] == [[SEARCH.name, WEATHER.name], [SEARCH.name]]


async def test_a_denied_tool_is_never_found_and_an_error_lists_only_those_on_offer():
    agent, model = many([SEARCH, WEATHER, Call("nope"), "No."], policy=Policy(deny=[weather]))
    outcome = await agent.run("Go")
    assert "No tool matches" in sent(model.requests[1])
    assert [e.partition("are: ")[2] for e in errors(outcome)[1:]] == [SEARCH.name] * 2
    assert offered(model.requests[-1]) == [SEARCH.name]


async def test_an_allow_list_need_not_name_the_search():
    agent, _ = many([SEARCH, "Hi."], policy=Policy(allow=TOOLS[50:]))
    assert steps(await agent.run("Go"), "tool_result")[0].result == [WEATHER.name]


async def test_no_request_has_more_tools_than_a_provider_takes():
    searches = [Call(SEARCH.name, {"query": f"group{n}"}) for n in range(30)]
    agent, model = many([*searches, "Hi."])
    await agent.run("Go")
    last = offered(model.requests[-1])
    assert (len(last), "chore_0" in last, "chore_149" in last) == (121, False, True)


async def test_only_the_schemas_that_are_sent_take_room():
    agent, model = many(["First answer.", "Hi."], context=2000)
    for _ in range(2):
        await agent.run("Go", thread="t")
    assert "First answer." in sent(model.requests[1])


async def test_a_toolkit_can_learn_its_tools_late():
    class Late(Toolkit):
        async def prepare(self):
            self.tools = TOOLS
            return ""

    agent, model = many([SEARCH, "Hi."], tools=Late())
    await agent.run("Go")
    assert offered(model.requests[1]) == [SEARCH.name, WEATHER.name]


@pytest.mark.parametrize("mode", MODES)
async def test_a_script_calls_what_was_found(mode):
    script = Call("run_python", {"code": "print(sky_getWeather('Oslo'))"})
    agent, model = many([SEARCH, script, "Sleet."], mode, engine="code")
    assert errors(await agent.run("Go")) == [None] * 3
    assert "- sky_getWeather(city" in sent(model.requests[1])
    assert not any("chore" in sent(request) for request in model.requests)


@pytest.mark.parametrize("mode", MODES)
async def test_a_planner_searches_but_runs_nothing_else(mode):
    step = {"id": "1", "description": "Look", "tool": WEATHER.name, "arguments": WEATHER.arguments}
    wrong = {"steps": [step | {"tool": "nope"}]}
    script = [SEARCH, WEATHER, wrong, {"steps": [step]}]
    agent, model = many(script, mode, engine=PlanAndExecute(approve_plan=True))
    outcome = await agent.run("Go")
    assert outcome.status == "paused"
    assert "while you plan" in errors(outcome)[1]
    assert "- sky.getWeather(city" in sent(model.requests[1])
    assert not any("chore" in sent(request) for request in model.requests)


async def test_a_planner_that_only_searches_is_stopped():
    def reply(request):
        return (
            Call(SEARCH.name, {"query": f"group{len(request.messages)}"}) if request.tools else {}
        )

    agent, _ = many(reply, engine="plan")
    assert len(made(await agent.run("Go"))) == 5


async def test_a_search_is_neither_the_required_call_nor_the_last_result():
    agent, model = many([SEARCH, WEATHER, SEARCH, "Hi."], engine=Functions(tool_choice="required"))
    assert (await agent.configure(Finalising(mode="last_result")).run("Go")).output == "Sleet"
    assert [r.tool_choice for r in model.requests] == ["required", "required", "auto", "auto"]


async def test_an_engines_own_choice_of_a_few_tools_is_left_alone():
    async def engine(run):
        return (await run.ask(run.chat(), tools=run.tools[:3])).answer

    agent, model = many(["Hi."], engine=engine)
    await agent.run("Go")
    assert offered(model.requests[0]) == ["chore_0", "chore_1", "chore_2"]


async def test_a_search_of_ones_own_and_a_tool_of_the_same_name():
    async def search(query, tools):
        return ["unknown", tools[7], "chore_7", "chore_9", "chore_11"]

    tools = [*TOOLS, weather.replace(name=SEARCH.name)]
    agent, model = many([Call("search_tools_", {"query": "x"}), "Hi."], tools=tools)
    await agent.use(ToolSearch(search=search, k=2)).run("Go")
    assert offered(model.requests[1]) == ["search_tools_", "chore_7", "chore_9"]


async def test_a_hook_can_replace_what_was_found():
    async def hide(ctx, call, proceed):
        return 7

    agent, model = many([SEARCH, "Hi."])
    await agent.use(Pack("hide", around_call=hide)).run("Go")
    assert offered(model.requests[1]) == [SEARCH.name]


async def test_what_was_found_is_on_offer_after_a_crash_anywhere():
    def reply(request):
        return "Hi." if WEATHER.name in offered(request) else SEARCH

    for lives in range(1, 7):
        store = MemoryStore()
        await many(reply, store=Mortal(store, lives))[0].run("Go", run_id="r")
        outcome = await many(reply, store=store)[0].resume("r")
        assert (outcome.output, len(made(outcome))) == ("Hi.", 1)
    await bury_the_dead()


@pytest.mark.parametrize("engine", sorted({*engine_names()} - WITHOUT_TOOLS))
async def test_a_run_that_was_shown_every_tool_resumes_with_the_search(engine):
    shop, store = Shop(), MemoryStore()
    agent = agent_for(engine, shop, store)
    paused = await agent.run(TASK)
    assert (await shop.finish(agent.use(ToolSearch(1)), paused)).status == "ok"
    assert shop.effects == effects_of(engine)


@pytest.mark.parametrize("options", [{"above": -1}, {"k": 0}, {"search": "bm25"}, {"always": 7}])
def test_a_bad_setting_is_refused(options):
    with pytest.raises(UsageError):
        ToolSearch(**options)
