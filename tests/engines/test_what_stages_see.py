"""Each stage is shown what it needs: earlier side effects, images, and results in full."""

import pytest

from ponder import Agent, Call, Image, Message, tool
from ponder.engines import CodeAct, PlanAndExecute, Reflect, Supervisor
from ponder.testing import ScriptedModel
from ponder.toolkits import CSVToolkit, SQLToolkit

NOTE = 'pay({"amount": 5}): "receipt 77"'
PAY = Call("pay", {"amount": 5})
PHOTO = Image(b"a dented box")
PASS, FAIL = ({"feedback": "Hm.", "score": score} for score in (1, 0))
LONG = "Filler. " * 3000 + "The fee is 90."


def pay(amount: int) -> str:
    return "receipt 77"


@tool(repeatable=True)
def contract() -> str:
    return LONG


def said(request):
    return "\n".join(message.content for message in request.messages)


def step(id, name=None, needs="", **arguments):
    call = {"tool": name, "arguments": arguments} if name else {}
    return {"id": id, "description": f"Step {id}", "needs": list(needs), **call}


def script(code):
    return Call("run_python", {"code": code})


async def test_a_script_is_mended_knowing_what_the_failed_one_did():
    model = ScriptedModel([script("contract()\npay(5)\n1 / 0"), "Paid."])
    await Agent(model, tools=[pay, contract], engine=CodeAct(done_prompt="Did $calls")).run("Go")
    assert f"Did {NOTE}" in [message.content for message in model.requests[1].messages]


async def test_a_later_sub_task_knows_of_a_step_that_it_does_not_need():
    steps = [step("1", "pay", amount=5), step("2", "contract", "1"), step("3", None, "2")]
    model = ScriptedModel([{"steps": steps}, "Read.", "Done."])
    engine = PlanAndExecute(done_prompt="Did $calls")
    await Agent(model, tools=[pay, contract], engine=engine).run("Go")
    assert f"Did {NOTE}" in said(model.requests[1])


async def test_a_later_rounds_worker_knows_what_a_finished_worker_did():
    first, second = ScriptedModel([PAY, "Settled."]), ScriptedModel(["Mailed."])
    team = [Agent(first, name="a", tools=[pay]), Agent(second, name="b", tools=[pay])]
    rounds = [{"assignments": [{"worker": n, "task": "Go"}], "follow_up": n == "a"} for n in "ab"]
    engine = Supervisor(team, done_prompt="Did $calls")
    await Agent(ScriptedModel([*rounds, "Done."]), engine=engine).run("Go")
    assert f"Did {NOTE}" in said(second.requests[0])


@pytest.mark.parametrize("engine", ["react", "code"])
async def test_a_revision_knows_what_the_draft_did(engine):
    call = PAY if engine == "react" else script("x = pay(5)")
    model = ScriptedModel([call, "Paid.", FAIL, "Paid, thanks.", PASS])
    outcome = await Agent(model, tools=[pay], engine=Reflect(generator=engine)).run("Go")
    assert outcome.output == "Paid, thanks."
    assert "receipt 77" in said(model.requests[3])


ASSIGNED = {"assignments": [{"worker": "claims", "task": "Look"}]}


@pytest.mark.parametrize(
    ("engine", "replies"),
    [
        ("reflect", ["Dented.", FAIL, "Badly dented.", PASS]),
        ("cot", ["The answer is dented."]),
        (Supervisor([Agent(name="claims")]), [ASSIGNED, "Dented.", "Dented."]),
        (
            PlanAndExecute(replan_threshold=0.5),
            [{"steps": [step("1")]}, "Dented.", {"confidence": 1}, "Dented."],
        ),
    ],
)
async def test_every_stage_sees_the_tasks_image(engine, replies):
    model = ScriptedModel(replies)
    await Agent(model, engine=engine).run([Message("user", "What is wrong?", images=(PHOTO,))])
    seen = [[image for m in request.messages for image in m.images] for request in model.requests]
    assert seen == [[PHOTO]] * len(replies)


LONG_RUNS = [
    ("reflect", [Call("contract"), "90.", PASS]),
    (
        PlanAndExecute(replan_threshold=0.5),
        [{"steps": [step("1", "contract"), step("2", None, "1")]}, "90.", {"confidence": 1}, "90."],
    ),
]


@pytest.mark.parametrize("mode", ["native", "json", "text"])
@pytest.mark.parametrize(("engine", "replies"), LONG_RUNS)
@pytest.mark.parametrize(("context", "whole"), [(200_000, True), (4000, False)])
async def test_a_long_result_is_shown_as_far_as_it_fits(engine, replies, context, whole, mode):
    model = ScriptedModel(replies, context=context, tool_calls=mode)
    agent = Agent(model, tools=[contract], engine=engine)
    outcome = await agent.run("What is the fee?", run_id="r")
    assert (outcome.status, outcome.output) == ("ok", "90.")
    for request in model.requests[1:]:
        assert ("The fee is 90." in said(request), "Filler. " * 100 in said(request)) == (
            whole,
            True,
        )
        assert len(said(request)) < 3 * context
    assert (await agent.replay("r")).output == "90."


@pytest.fixture(params=["csv", "sql"])
def sales(request):
    """A query tool that returns two of three rows."""
    if request.param == "sql":
        toolkit = SQLToolkit(lambda sql: [(1,), (2,), (4,)], schema="data(n)", max_rows=2)
    else:
        toolkit = CSVToolkit(data="n\n1\n2\n4\n", max_rows=2)
    return toolkit.tools[0].replace(name="query")


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("len(query('SELECT n FROM data')['rows'])", "more rows than were returned"),
        ("r = query('SELECT n FROM data')\nprint(len(r['rows']), r['truncated'])", "2 True"),
    ],
)
async def test_a_script_gets_some_of_the_rows_only_if_it_checks_for_that(code, told):
    page = tool(lambda query: {"rows": [[1], [2]], "truncated": True}, name="query")
    model = ScriptedModel([script(code), "ok"])
    await Agent(model, tools=[page], engine="code").run("Go")
    assert told in model.requests[1].messages[-1].content


@pytest.mark.parametrize(
    ("reference", "kept"),
    [
        ("{{1}}", []),
        ("{{1.rows}}", []),
        ("All: {{1.rows}}", []),
        ("{{1.rows.-1}}", []),
        ("{{1.rows.0}}", [[1]]),
        ("{{1.columns}}", [["n"]]),
    ],
)
async def test_a_plan_does_not_hand_on_some_of_the_rows_as_all(sales, reference, kept):
    steps = [step("1", "query", query="SELECT n FROM data"), step("2", "keep", value=reference)]
    tools = [sales, tool(lambda value: value, name="keep")]
    engine = PlanAndExecute(replan_on_failure=False)
    outcome = await Agent(ScriptedModel([{"steps": steps}, "ok"]), tools=tools, engine=engine).run(
        "Go"
    )
    assert outcome.results("keep") == kept
    assert kept or "more rows than were returned" in outcome.plan[1].error
