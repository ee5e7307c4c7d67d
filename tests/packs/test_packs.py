import pytest

from ponder import Agent, Approve, Call, Limits, Reject, Respond, Toolkit, UsageError, tool
from ponder.engines import Supervisor
from ponder.packs import HumanGate, Pack
from ponder.testing import ScriptedModel


def clock() -> str:
    return "noon"


def signing(name, word):
    async def after(run, answer):
        return f"{answer} {word}"

    return Pack(name, after=after)


def codes(outcome):
    return [(found.code, found.level) for found in outcome.diagnostics]


async def test_a_pack_brings_steps_and_tools_to_a_new_agent():
    async def before(run):
        run.brief("It is Friday.")

    plain = Agent(ScriptedModel([Call("clock"), "Noon.", "Bare."]))
    agent = plain.use(
        Pack("time", before=before, tools=[clock]), signing("a", "A"), signing("b", "B")
    )
    outcome = await agent.run("When?")
    assert (outcome.output, outcome.results("clock"), outcome.engine) == (
        "Noon. A B",
        ["noon"],
        "react",
    )
    assert "It is Friday." in plain.model.requests[0].messages[0].content
    assert (await plain.run("When?")).output == "Bare."
    assert plain.model.requests[-1].tools == []


async def test_a_later_pack_replaces_an_earlier_one_of_its_name_and_says_so():
    agent = Agent(ScriptedModel(["Hi"])).use(signing("sign", "old")).use(signing("sign", "new"))
    outcome = await agent.run("Greet")
    assert (outcome.output, codes(outcome)) == ("Hi new", [("pack_replaced", "warning")])
    assert outcome.diagnostics[0].remedy


async def test_defaults_apply_only_where_the_agent_has_nothing_of_its_own():
    model = ScriptedModel(lambda request: "ok")
    defaults = {
        "model": model,
        "goal": "Pack goal",
        "instructions": "Pack rule",
        "engine": "functions",
    }
    outcome = await Agent(goal="Own goal").use(Pack("house", defaults=defaults)).run("Go")
    system = model.requests[0].messages[0].content
    assert ("Own goal" in system, "Pack goal" in system, "Pack rule" in system) == (
        True,
        False,
        True,
    )
    assert outcome.engine == "functions"


async def test_a_runs_limits_outrank_a_packs():
    agent = Agent(ScriptedModel([Call("clock"), "a"] * 2), tools=[clock])
    agent = agent.use(Pack("thrift", defaults={"limits": Limits(turns=1)}))
    assert (await agent.run("Go")).stop_reason == "turns"
    assert (await agent.run("Go", limits=Limits(turns=2))).status == "ok"


@pytest.mark.parametrize(
    ("requirement", "change", "options"),
    [
        ("clock", {"tools": [clock]}, {}),
        ("other", {"packs": [Pack("other")]}, {}),
        ("deps", {}, {"deps": 0}),
        ("thread", {}, {"thread": "t"}),
        ("context", {}, {"context": {"plan": "pro"}}),
    ],
)
async def test_a_missing_requirement_is_reported_and_ends_a_strict_run(
    requirement, change, options
):
    pack, model = Pack("needy", requires=[requirement]), ScriptedModel(["ok", "ok"])
    strict = await Agent(model).use(pack).run("Go", strict=True)
    assert (strict.status, strict.stop_reason, model.requests) == (
        "error",
        "missing_requirement",
        [],
    )
    assert requirement in strict.error
    lax = await Agent(model).use(pack).run("Go")
    assert (lax.status, codes(lax)) == ("ok", [("missing_requirement", "error")])
    met = await Agent(model, **change).use(pack).run("Go", strict=True, **options)
    assert (met.status, codes(met)) == ("ok", [])


@pytest.mark.parametrize(
    ("first", "reason"),
    [
        (Call("clok"), "invalid_call"),
        (Call("clock", {"x": 1}), "invalid_call"),
        ("many", "invalid_output"),
    ],
)
async def test_strict_turns_a_models_slip_into_an_error(first, reason):
    agent = Agent(tools=[clock], output=int)
    assert (await agent.run("Go", model=ScriptedModel([first, 3]))).output == 3
    outcome = await agent.run("Go", model=ScriptedModel([first]), strict=True)
    assert (outcome.status, outcome.stop_reason) == ("error", reason)


def test_mistakes_are_refused():
    with pytest.raises(UsageError, match="not a Pack"):
        Agent().use(clock)
    with pytest.raises(UsageError, match="colour"):
        Pack("x", defaults={"colour": "red"})
    with pytest.raises(UsageError, match="Two tools"):
        Agent(tools=[clock]).use(Pack("x", tools=[clock]))


@tool(category="money")
def pay(amount: int) -> str:
    return "paid"


@pytest.mark.parametrize(
    ("gate", "waiting"),
    [
        (HumanGate(), ["clock", "pay", "pay"]),
        (HumanGate("clock"), ["clock"]),
        (HumanGate([pay]), ["pay", "pay"]),
        (HumanGate(categories=["money"]), ["pay", "pay"]),
        (HumanGate(when=lambda tool, arguments: arguments.get("amount", 0) > 5), ["pay"]),
    ],
)
@pytest.mark.parametrize("nested", [False, True])
async def test_a_gate_holds_calls_by_tool_category_or_predicate(gate, waiting, nested):
    calls = [Call("clock"), Call("pay", {"amount": 1}), Call("pay", {"amount": 9})]
    agent = Agent(ScriptedModel([calls, "ok"]), tools=[clock, pay], name="clerk")
    if nested:
        agent = Agent(engine=Supervisor([agent], routing="round_robin", pass_through=True))
    agent = agent.use(gate)
    paused = await agent.run("Go", strict=True)
    assert [pause.tool for pause in paused.pauses] == waiting
    outcome = await agent.resume(paused.run_id, {pause.id: Approve() for pause in paused.pauses})
    assert (outcome.output, outcome.results("pay")) == ("ok", ["paid", "paid"])


async def test_a_gate_on_a_misspelt_tool_is_reported():
    outcome = await Agent(ScriptedModel(["ok"]), tools=[pay]).use(HumanGate("pya")).run("Go")
    assert "'pya'" in outcome.diagnostics[0].message


@pytest.mark.parametrize(
    ("answers", "status", "output"),
    [
        ([Approve()], "ok", "draft"),
        ([Respond("mine")], "ok", "mine"),
        ([Reject("Too curt"), Approve()], "ok", "rewritten"),
        ([Reject()], "stopped", "A reviewer turned the answer down."),
        ([Reject("No"), Reject("Still no")], "stopped", "A reviewer turned the answer down."),
    ],
)
async def test_the_final_answer_can_be_reviewed(answers, status, output):
    model = ScriptedModel([Call("clock"), "draft", "rewritten"])
    agent = Agent(model, tools=[clock]).use(HumanGate(review=True, max_rewrites=1))
    outcome = await agent.run("Go")
    assert [(pause.kind, pause.prompt) for pause in outcome.pauses] == [("review", "draft")]
    for answer in answers:
        assert outcome.output is None
        outcome = await agent.resume(outcome.run_id, {outcome.pauses[0].id: answer})
    assert (outcome.status, outcome.output) == (status, output)


async def test_a_toolkit_stands_for_its_tools_in_a_gate():
    kit = Toolkit([pay], prefix="shop")
    agent = Agent(ScriptedModel([Call("shop_pay", {"amount": 1}), "ok"]), tools=[kit])
    assert (await agent.use(HumanGate([kit])).run("Go")).status == "paused"


def test_an_async_predicate_is_refused():
    async def always(tool, arguments):
        return True

    for make in (lambda: HumanGate(when=always), lambda: Pack("x", gate=always)):
        with pytest.raises(UsageError, match="plain function"):
            make()


async def test_an_answer_of_a_type_that_was_turned_down_does_not_come_back():
    agent = Agent(ScriptedModel(lambda request: 41), output=int).use(HumanGate(review=True))
    paused = await agent.run("Go")
    outcome = await agent.resume(paused.run_id, {paused.pauses[0].id: Reject()})
    assert (outcome.stop_reason, outcome.output) == ("rejected", None)


async def test_the_reviewer_sees_the_answer_in_its_final_form():
    async def vague(run):
        return "about forty"

    agent = Agent(ScriptedModel([41]), engine=vague, output=int).use(HumanGate(review=True))
    paused = await agent.run("Go")
    outcome = await agent.resume(paused.run_id, {paused.pauses[0].id: Approve()})
    assert (paused.pauses[0].prompt, outcome.output) == ("41", 41)


async def test_a_setting_that_equals_the_default_still_outranks_a_packs():
    pack = Pack("thrift", defaults={"engine": "cot", "limits": Limits(turns=1)})
    agent = Agent(ScriptedModel([Call("clock"), "a"]), tools=[clock], engine="react").use(pack)
    outcome = await agent.run("Go", limits=Limits())
    assert (outcome.status, outcome.engine) == ("ok", "react")


def test_a_packs_tools_can_come_from_a_generator():
    pack = Pack("time", tools=(each for each in [clock]))
    assert Agent().use(pack).replace(name="copy").explain()["tools"][0]["name"] == "clock"
