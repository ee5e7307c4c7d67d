"""A side effect that has succeeded in a run does not run again unasked."""

import asyncio
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretStr
from support.scenarios import Mortal

from ponder import Agent, Approve, Call, Reject, Tool, ToolError, UsageError, tool
from ponder.testing import ScriptedModel

PAY = Call("pay", {"amount": 5})


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    async def pay(amount: int) -> str:
        paid.append(amount)
        await asyncio.sleep(0)
        return f"receipt {len(paid)}"

    return tool(pay)


async def once(run):
    return (await run.act([PAY]))[0].text


async def in_turn(run):
    return [await once(run), await once(run)]


async def in_parallel(run):
    return [result.text for result in await run.act([PAY, PAY])]


async def in_branches(run):
    return await run.gather(once, once)


async def in_sub_agents(run):
    workers = [Agent(engine=once, name=name, tools=run.tools) for name in "ab"]
    return [(await run.delegate(worker)).text for worker in workers]


async def around_a_pause(run):
    first = await once(run)
    await run.ask_human("Go on?", kind="review")
    return [first, await once(run)]


twice = pytest.mark.parametrize(
    "engine", [in_turn, in_parallel, in_branches, in_sub_agents, around_a_pause]
)


async def finish(agent, answer=Approve()):  # noqa: B008
    outcome, asked = await agent.run("Go"), []
    while outcome.pauses:
        asked += [pause.prompt for pause in outcome.pauses if pause.tool]
        answers = {pause.id: answer if pause.tool else Approve() for pause in outcome.pauses}
        outcome = await agent.resume(outcome.run_id, answers)
    assert outcome.status == "ok"
    return outcome, asked


@twice
@pytest.mark.parametrize("approval", [False, True])
async def test_the_second_call_is_refused(engine, approval, pay, paid):
    outcome, _ = await finish(Agent(engine=engine, tools=[pay.replace(approval=approval)]))
    assert (paid, outcome.output[0]) == ([5], "receipt 1")
    assert [each.code for each in outcome.diagnostics] == ["repeated_call"]


@twice
@pytest.mark.parametrize(("answer", "times"), [(Approve(), 2), (Reject(), 1)])
async def test_a_tool_can_have_a_person_decide(engine, answer, times, pay, paid):
    _, asked = await finish(Agent(engine=engine, tools=[pay.replace(on_repeat="ask")]), answer)
    assert (paid, asked) == (
        [5] * times,
        ['This run has called pay({"amount": 5}). Call it again?'],
    )


@twice
@pytest.mark.parametrize("options", [{"on_repeat": "run"}, {"repeatable": True}])
async def test_a_tool_can_say_that_repeats_are_normal(engine, options, pay, paid):
    outcome, asked = await finish(Agent(engine=engine, tools=[pay.replace(**options)]))
    assert (paid, asked, outcome.diagnostics) == ([5, 5], [], [])


@pytest.mark.parametrize("engine", ["react", "functions", "autonomous"])
async def test_a_model_is_reminded_of_the_first_result(engine, pay, paid):
    model = ScriptedModel([PAY, PAY, RuntimeError("That is enough.")])
    await Agent(model, engine=engine, tools=[pay]).run("Pay")
    told = [message for message in model.requests[2].messages if message.role == "tool"][-1]
    assert (paid, told.is_error, "receipt 1" in told.content) == ([5], True, True)


async def test_a_script_cannot_repeat_a_call_and_nor_can_the_next(pay, paid):
    scripts = [Call("run_python", {"code": code}) for code in ("pay(5)\npay(5)", "pay(amount=5)")]
    await Agent(ScriptedModel([*scripts, "Done."]), engine="code", tools=[pay]).run("Pay")
    assert paid == [5]


class Line(BaseModel):
    price: Decimal
    count: int = 1


@pytest.mark.parametrize("paused", [False, True])
@pytest.mark.parametrize(
    ("kind", "first", "second", "same"),
    [
        (int, 5, "5", True),
        (float, 5, 5.0, True),
        (Decimal, "5.0", "5.00", True),
        (date, "2026-01-02", date(2026, 1, 2), True),
        (set[int], [1, 2], [2, 1], True),
        (dict, {"a": 1, "b": 2.0}, {"b": 2, "a": 1}, True),
        (Line, {"price": 5}, {"price": "5.00", "count": 1}, True),
        (SecretStr, "one", "one", True),
        (SecretStr, "one", "two", False),
        (Decimal, "0.10000000000000000001", "0.1", False),
        (int | bool, 1, True, False),
        (list[int], [1, 2], [2, 1], False),
    ],
)
async def test_arguments_are_compared_as_the_tool_gets_them(kind, first, second, same, paused):
    got = []

    async def keep(value: kind) -> None:
        got.append(value)

    async def engine(run):
        await run.act([Call("keep", {"value": first})])
        if paused:
            await run.sleep(60)
        await run.act([Call("keep", {"value": second})])

    await finish(Agent(engine=engine, tools=[keep]))
    assert len(got) == 2 - same


@pytest.mark.parametrize("by_schema", [False, True])
async def test_a_default_that_is_spelled_out_makes_no_other_call(by_schema, paid):
    async def pay(amount: int, currency: str = "EUR") -> None:
        paid.append(amount)

    made = Tool("pay", tool(pay).parameters, pay) if by_schema else pay
    model = ScriptedModel([PAY, Call("pay", {"amount": 5, "currency": "EUR"}), "Done."])
    await Agent(model, tools=[made]).run("Pay")
    assert paid == [5]


async def test_an_edit_that_makes_it_the_same_call_is_refused_too(pay, paid):
    model = ScriptedModel([Call("pay", {"amount": 9}), PAY, Call("pay", {"amount": 7}), "Done."])
    await finish(Agent(model, tools=[pay.replace(approval=True)]), Approve({"amount": 5}))
    assert paid == [5]


async def test_a_call_that_failed_may_be_made_again_and_so_may_one_in_the_next_run(paid):
    async def pay(amount: int) -> None:
        paid.append(amount)
        if len(paid) == 1:
            raise ToolError("The bank is closed.")

    agent = Agent(engine=in_turn, tools=[pay])
    for _ in range(2):
        await agent.run("Pay", thread="t")
    assert paid == [5, 5, 5]


async def test_a_call_whose_outcome_is_unknown_is_not_made_again(paid, store):
    process = Mortal(store, 100)

    async def pay(amount: int) -> None:
        paid.append(amount)
        process.dead = True

    agent = Agent(engine=in_turn, tools=[pay], store=store)
    await agent.replace(store=process).run("Pay", run_id="r")
    (pause,) = (await agent.resume("r")).pauses
    assert ((await agent.resume("r", {pause.id: Reject()})).status, paid) == ("ok", [5])


async def test_two_agents_may_each_call_their_own_tool_of_one_name(paid):
    def worker(name):
        return Agent(
            engine=once, name=name, tools=[tool(lambda amount: paid.append(name), name="pay")]
        )

    async def engine(run):
        for name in "ab":
            await run.delegate(worker(name))

    await Agent(engine=engine).run("Go")
    assert paid == ["a", "b"]


async def test_two_agents_whose_tools_come_from_one_factory_pay_once(paid):
    def worker(name):
        pay = tool(lambda amount: paid.append(amount), name="pay")
        return Agent(engine=once, name=name, tools=[pay])

    async def engine(run):
        for name in "ab":
            await run.delegate(worker(name))

    await Agent(engine=engine).run("Go")
    assert paid == [5]


@pytest.mark.parametrize("approved_for", ["own", "given"])
async def test_an_approved_call_runs_only_on_the_tool_it_was_approved_for(approved_for, paid):
    def bank(name):
        return tool(lambda amount: paid.append(name), name="pay", approval=True)

    other = {"tools": [bank("given")]}
    right, wrong = ({}, other) if approved_for == "own" else (other, {})
    agent = Agent(engine=once, tools=[bank("own")])
    (pause,) = (await agent.run("Pay", **right)).pauses
    with pytest.raises(UsageError):
        await agent.resume(pause.run_id, {pause.id: Approve()}, **wrong)
    assert (paid, await agent.pending()) == ([], [pause])
    await agent.resume(pause.run_id, {pause.id: Approve()}, **right)
    assert paid == [approved_for]


async def test_a_call_approved_inside_a_sub_agent_runs_only_on_that_sub_agent(paid):
    def bank(name):
        pay = tool(lambda amount: paid.append(name), name="pay", approval=True)
        return Agent(engine=once, name="bank", tools=[pay])

    own = bank("own")
    agent = Agent(ScriptedModel([Call("bank", {"task": "Pay"}), "Paid."]), tools=[own.as_tool()])
    (pause,) = (await agent.run("Pay")).pauses
    with pytest.raises(UsageError):
        await agent.resume(pause.run_id, {pause.id: Approve()}, tools=[bank("other").as_tool()])
    await agent.resume(pause.run_id, {pause.id: Approve()}, tools=[own.as_tool()])
    assert paid == ["own"]


@pytest.mark.parametrize(
    ("names", "banks", "expected"),
    [({}, "ab", ["a", "b"]), ({}, "aa", ["a"]), ({"name": "clerk"}, "ab", ["a"])],
)
async def test_the_default_name_does_not_make_two_agents_one(names, banks, expected, paid):
    def worker(bank):
        pay = tool(lambda amount: paid.append(bank), name="pay")
        return Agent(engine=once, tools=[pay], **names)

    async def engine(run):
        for bank in banks:
            await run.delegate(worker(bank))

    await Agent(engine=engine).run("Go")
    assert paid == expected
