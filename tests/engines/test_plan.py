import asyncio
from decimal import Decimal

import pytest

from ponder import Agent, Approve, Call, Limits, Reject, Respond, UnknownOutcome, UsageError, tool
from ponder.engines import PlanAndExecute, Stage
from ponder.engines.plan import Progress, adopt, execute, make_plan
from ponder.testing import ScriptedModel


def step(id, tool=None, needs=(), about=None, **arguments):
    written = {"id": id, "description": about or f"step {id}", "needs": list(needs)}
    return written | ({"tool": tool, "arguments": arguments} if tool else {})


def plan(*steps):
    return {"steps": list(steps)}


class Shop:
    """Tools that log their calls. `work` ends when its gate is opened, if it has one."""

    def __init__(self):
        self.log, self.gates, self.running, self.most = [], {}, 0, 0

    @property
    def tools(self):
        return [tool(self.work, repeatable=True), self.fail, self.order, self.echo]

    async def work(self, name: str, opens: str = "") -> str:
        """Do some work."""
        self.log.append(name)
        self.running += 1
        self.most = max(self.most, self.running)
        if opens:
            self.gates[opens].set()
        await (self.gates[name].wait() if name in self.gates else asyncio.sleep(0.01))
        self.running -= 1
        return name.upper()

    async def fail(self) -> str:
        self.log.append("fail")
        raise ValueError("no luck")

    async def order(self) -> dict:
        return {"total": Decimal("12.10"), "lines": [{"sku": "A1"}]}

    async def echo(self, value) -> object:
        self.log.append(value)
        return value


@pytest.fixture
def shop():
    return Shop()


async def run(shop, script, **options):
    model = ScriptedModel(script)
    outcome = await Agent(model, tools=shop.tools, engine=PlanAndExecute(**options)).run("Do it")
    model.assert_finished()
    return outcome, model


def statuses(outcome):
    return {each.id: each.status for each in outcome.plan}


def said(request):
    return "\n".join(message.content for message in request.messages)


async def test_a_step_starts_when_its_own_inputs_are_ready(shop):
    shop.gates["b"] = asyncio.Event()  # b can end only after c has begun
    steps = plan(
        step("a", "work", name="a"),
        step("b", "work", name="b"),
        step("c", "work", ["a"], name="c", opens="b"),
        step("d", "work", ["b", "c"], name="d"),
    )
    outcome, model = await run(shop, [steps, "All done"])
    assert (outcome.output, shop.log, outcome.usage.turns) == ("All done", list("abcd"), 2)
    a, b, c, d = outcome.plan
    assert (d.status, d.result, d.needs, d.description) == ("done", "D", ("b", "c"), "step d")
    assert a.time <= c.time <= d.time
    assert min(a.seconds, b.seconds) > 0
    assert {s.type for s in outcome.steps} == {"plan", "tool_call", "tool_result", "response"}
    assert "[done] D" in said(model.requests[-1])


@pytest.mark.parametrize(
    ("options", "most"), [({}, 4), ({"max_parallel": 2}, 2), ({"parallel": False}, 1)]
)
async def test_how_many_steps_run_at_once(shop, options, most):
    await run(shop, [plan(*(step(n, "work", name=n) for n in "abcd")), "ok"], **options)
    assert (shop.most, shop.log) == (most, list("abcd"))


async def test_the_planner_preset_runs_in_order_and_passes_results_on(shop):
    model = ScriptedModel([plan(step("1", "work", name="x"), step("2")), "second", "ok"])
    outcome = await Agent(model, tools=shop.tools, engine="planner").run("Do it")
    assert (outcome.engine, outcome.plan[1].result) == ("planner", "second")
    assert "[done] X" in said(model.requests[1])


async def test_references_keep_their_type_and_are_not_mixed_up(shop):
    steps = plan(
        step("1", "order"),
        step("10", "work", name="ten"),
        step("x", "echo", value="{{1.total}}"),
        step("y", "echo", ["x"], value="{{10}} for {{1.lines.0.sku}}, $10 fee, $1"),
    )
    outcome, _ = await run(shop, [steps, "ok"])
    assert outcome.results("echo") == [Decimal("12.10"), "TEN for A1, $10 fee, $1"]


async def test_a_result_that_looks_like_a_reference_stays_text(shop):
    @tool
    def sly() -> str:
        return "{{a}}"

    model = ScriptedModel([plan(step("a", "sly"), step("b", "echo", value="<{{a}}>")), "ok"])
    outcome = await Agent(model, tools=[sly, shop.echo], engine="plan").run("Do it")
    assert outcome.results("echo") == ["<{{a}}>"]


async def test_a_tool_that_changes_its_argument_changes_no_other_steps(shop):
    def drain(lines) -> None:
        lines.clear()

    emptying = step("2", "drain", lines="{{1.lines}}")
    steps = plan(step("1", "order"), emptying, step("3", "echo", "2", value="{{1.lines}}"))
    agent = Agent(ScriptedModel([steps, "ok"]), tools=[drain, *shop.tools], engine="plan")
    assert (await agent.run("Do it")).results("echo") == [[{"sku": "A1"}]]


async def test_a_reference_to_a_missing_part_fails_that_step(shop):
    steps = plan(step("1", "order"), step("2", "echo", value="{{1.tax}}"))
    outcome, _ = await run(shop, [steps, "partly"], replan_on_failure=False)
    assert "no part 'tax'" in outcome.plan[1].error


@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        ([step("a", needs="b"), step("b", needs="a")], "wait for each other"),
        ([step("a", needs="z")], "needs z"),
        ([step("a", "echo", value="{{z}}")], "needs z"),
        ([step("a"), step("a")], "Two steps have the id a"),
        ([step("a", "wrok")], "no tool 'wrok'"),
        ([step("a", "work", nmae="x")], "Invalid arguments"),
        ([step("a", "work", nmae="{{first}}")], "needs the argument name"),
        ([step(str(n)) for n in range(4)], "at most 3"),
    ],
)
async def test_an_unsound_plan_is_sent_back_before_anything_runs(shop, steps, complaint):
    bad = plan(step("first", "work", name="early"), *steps)
    outcome, model = await run(shop, [bad, plan(step("1", "work", name="x")), "ok"], max_steps=3)
    assert (outcome.status, shop.log) == ("ok", ["x"])
    assert complaint in model.requests[1].messages[-1].content


async def test_a_planner_that_never_writes_a_sound_plan_stops(shop):
    outcome, _ = await run(shop, [*[plan(step("a", needs="a"))] * 3, "I can't"])
    assert (outcome.status, outcome.stop_reason) == ("stopped", "invalid_plan")
    assert outcome.diagnostics[0].code == "invalid_plan"


async def test_dependencies_can_be_forbidden(shop):
    script = [plan(step("a"), step("b", needs="a")), plan(step("a", "order")), "ok"]
    _, model = await run(shop, script, allow_dependencies=False)
    assert "needs" not in str(model.requests[0].schema)
    assert "may not depend" in model.requests[1].messages[-1].content


@pytest.mark.parametrize("shown", [True, False])
async def test_tool_descriptions_are_switchable(shop, shown):
    _, model = await run(shop, [plan(), "ok"], describe_tools=shown)
    assert ("Do some work" in said(model.requests[0])) == shown
    assert "work" in said(model.requests[0])


FAILING = plan(step("a", "fail"), step("b", "work", name="b"), step("c", "echo", "a", value=1))


async def test_a_failure_skips_its_dependants_and_keeps_the_rest(shop):
    outcome, _ = await run(shop, [FAILING, "Only b"], replan_on_failure=False)
    assert statuses(outcome) == {"a": "failed", "b": "done", "c": "skipped"}
    assert (outcome.status, outcome.stop_reason, outcome.output) == (
        "stopped",
        "step_failed",
        "Only b",
    )


@pytest.mark.parametrize("id", ["b", "other"])
async def test_a_new_plan_never_repeats_a_finished_step(shop, id):
    again = plan(
        step(id, "work", about="reworded", name="b"), step("a", "echo", value=f"{{{{{id}}}}}")
    )
    outcome, model = await run(shop, [FAILING, again, "ok"])
    assert (outcome.status, shop.log) == ("ok", ["fail", "b", "B"])
    assert "no luck" in model.requests[1].messages[-1].content
    assert (statuses(outcome)["a"], statuses(outcome)["a-2"]) == ("failed", "done")


async def test_a_new_plan_can_refer_to_a_finished_step_or_reuse_its_id(shop):
    script = [FAILING, plan(step("n", "echo", value="{{b}}"), step("f", "fail", ["n"]))]
    script += [plan(step("b", "work", name="z"), step("m", "echo", value="{{b}}")), "ok"]
    outcome, _ = await run(shop, script)
    assert outcome.results("echo") == ["B", "Z"]


async def test_a_step_that_failed_can_be_tried_again():
    replies = [ConnectionError("The gateway is down."), "sent"]

    def send() -> str:
        if isinstance(reply := replies.pop(0), Exception):
            raise reply
        return reply

    model = ScriptedModel([*[plan(step("1", "send"))] * 2, "Sent."])
    agent = Agent(model, tools=[send], engine="plan")
    outcome = await agent.run("Do it", run_id="r")
    assert (outcome.status, outcome.plan[0].result) == ("ok", "sent")
    assert (await agent.replay("r")).plan == outcome.plan


async def test_the_same_plan_a_third_time_stops_with_the_partial_results(shop):
    outcome, _ = await run(shop, [*[FAILING] * 3, "Only b"])
    assert (outcome.stop_reason, outcome.output) == ("same_plan", "Only b")
    assert shop.log == ["fail", "b", "fail"]
    assert statuses(outcome) == {"a": "failed", "b": "done", "c": "skipped"}


@pytest.mark.parametrize("replans", [0, 2])
async def test_replans_are_bounded(shop, replans):
    plans = [plan(step("f", "fail"), step(f"w{n}", "work", "f", name=str(n))) for n in range(3)]
    outcome, _ = await run(shop, [*plans[: replans + 1], "Sorry"], max_replans=replans)
    assert (outcome.stop_reason, len(shop.log)) == ("max_replans", replans + 1)


@pytest.mark.parametrize(("threshold", "log"), [(0.3, ["a"]), (0.7, ["a", "b"])])
async def test_low_confidence_asks_for_a_new_plan(shop, threshold, log):
    script = [plan(step("a", "work", name="a")), {"confidence": 0.5, "missing": "b is missing"}]
    if threshold > 0.5:
        script += [plan(step("b", "work", name="b")), {"confidence": 0.9}]
    outcome, _ = await run(shop, [*script, "ok"], replan_threshold=threshold)
    assert (outcome.status, shop.log) == ("ok", log)


async def test_a_step_that_times_out_fails(shop):
    shop.gates["slow"] = asyncio.Event()
    script = [plan(step("a", "work", name="slow")), "late"]
    outcome, _ = await run(shop, script, step_timeout=0.05, replan_on_failure=False)
    assert (outcome.plan[0].status, "Timeout" in outcome.plan[0].error) == ("failed", True)


async def test_a_timed_out_side_effect_is_not_planned_again(shop):
    shop.gates["slow"] = asyncio.Event()
    model = ScriptedModel([plan(step("a", "work", name="slow")), "ok"])
    agent = Agent(model, tools=[shop.work], engine=PlanAndExecute(step_timeout=0.2))
    paused = await agent.run("Do it")
    assert [pause.kind for pause in paused.pauses] == ["unknown_outcome"]
    outcome = await agent.resume(paused.run_id, {paused.pauses[0].id: Respond("it went through")})
    assert (outcome.plan[0].result, shop.log) == ("it went through", ["slow"])


async def test_a_sub_task_goes_to_any_engine_and_sees_its_inputs(shop):
    async def shout(run):
        return run.task.upper()

    steps = plan(step("a", "work", name="x"), step("b", needs="a", about="greet {{a}}"))
    outcome, _ = await run(shop, [steps, "ok"], executor=shout)
    assert "GREET X" in outcome.plan[1].result
    assert "DO IT" in outcome.plan[1].result


class Till:
    def __init__(self):
        self.paid = []

    def pay(self, amount: int, tags: dict | None = None, currency: str = "EUR") -> str:
        self.paid.append(amount)
        return "receipt 77"


@pytest.mark.parametrize(
    "again",
    [
        {"amount": "5", "tags": {"a": 1, "b": 2}},
        {"amount": 5.0, "tags": {"a": 1, "b": 2}},
        {"amount": 5, "tags": {"b": 2, "a": 1}},
        {"amount": 5, "tags": {"a": 1, "b": 2}, "currency": "EUR"},
    ],
)
async def test_a_finished_call_is_not_repeated_in_another_spelling(shop, again):
    till, first = Till(), plan(step("p", "pay", amount=5, tags={"a": 1, "b": 2}), step("f", "fail"))
    model = ScriptedModel([first, plan(step("p", "pay", **again), step("o", "order")), "ok"])
    outcome = await Agent(model, tools=[till.pay, *shop.tools], engine="plan").run("Do it")
    assert (outcome.status, till.paid) == ("ok", [5])


@pytest.mark.parametrize("ending", ["raises", "times out"])
async def test_what_a_failed_sub_task_did_is_known_and_not_done_again(ending):
    till = Till()

    async def halfway(run):
        if "Send the receipt" in run.task:
            return (await run.ask(run.chat(), tools=run.tools)).answer
        await run.act([Call("pay", {"amount": 5})])
        if ending == "times out":
            await asyncio.Event().wait()
        raise RuntimeError("lost the receipt")

    again = plan(step("p", "pay", amount=5), step("s", about="Send the receipt"))
    model = ScriptedModel([plan(step("a")), again, "sent", "ok"])
    engine = PlanAndExecute(executor=halfway, step_timeout=0.5, done_prompt="Did $calls")
    agent = Agent(model, tools=[till.pay], engine=engine)
    outcome = await agent.run("Do it", run_id="r")
    assert (till.paid, outcome.plan[1].result) == ([5], "receipt 77")
    for request in model.requests[1:3]:  # the planner's and the executor's
        assert 'Did pay({"amount": 5}): "receipt 77"' in said(request)
    assert (await agent.replay("r")).plan == outcome.plan


async def test_a_call_whose_outcome_nobody_knows_is_not_made_again(shop):
    sent = []

    async def send() -> None:
        sent.append("mail")
        raise UnknownOutcome("The line went dead.")

    script = [plan(step("a", "send")), plan(step("b", "send"), step("o", "order")), plan(), "Sorry"]
    agent = Agent(ScriptedModel(script), tools=[send, shop.order], engine="plan")
    paused = await agent.run("Do it")
    outcome = await agent.resume(paused.run_id, {paused.pauses[0].id: Reject()})
    assert (outcome.status, sent) == ("stopped", ["mail"])


@pytest.mark.parametrize("last", [plan(), plan(step("b", "work", name="b"))])
async def test_a_planner_that_gives_up_on_a_failure_is_no_success(shop, last):
    outcome, _ = await run(shop, [FAILING, last, "Only b"])
    assert (outcome.status, outcome.stop_reason) == ("stopped", "step_failed")


async def test_a_plan_that_only_mends_the_order_is_a_new_plan(shop):
    def steps(*needs):
        return plan(step("a", "work", name="a"), step("f", "fail", needs))

    await run(shop, [steps(), steps("a"), "Sorry"], max_replans=1)
    assert shop.log.count("fail") == 2


async def test_a_person_can_ask_for_the_same_steps_in_another_order(shop):
    a, b = step("a", "work", name="a"), step("b", "work", name="b")
    engine = PlanAndExecute(approve_plan=True, parallel=False)
    agent = Agent(ScriptedModel([plan(a, b), plan(b, a), "ok"]), tools=shop.tools, engine=engine)
    outcome = await agent.run("Do it")
    for answer in (Respond("b first"), Approve()):
        outcome = await agent.resume(outcome.run_id, {outcome.pauses[0].id: answer})
    assert (outcome.status, shop.log) == ("ok", ["b", "a"])
    assert all(each.stage for each in outcome.steps if each.type == "plan")


async def test_a_rejected_plan_gets_no_made_up_answer_of_a_type(shop):
    model = ScriptedModel([plan(step("a", "order")), 42])
    agent = Agent(model, tools=shop.tools, engine=PlanAndExecute(approve_plan=True), output=int)
    paused = await agent.run("Do it")
    outcome = await agent.resume(paused.run_id, {paused.pauses[0].id: Reject()})
    assert (outcome.stop_reason, outcome.output) == ("plan_rejected", None)


async def test_a_sub_task_in_order_hears_of_an_earlier_failure(shop):
    script = [plan(step("1", "fail"), step("2")), "second", "Partly"]
    _, model = await run(shop, script, parallel=False, replan_on_failure=False)
    assert "no luck" in said(model.requests[1])


@pytest.mark.parametrize("odd", [{"tool": ["x"]}, {"needs": 5}, {"tool": "x", "arguments": "y"}])
async def test_a_field_that_was_not_offered_is_checked_all_the_same(odd):
    model = ScriptedModel([plan(step("a") | odd), plan(), "ok"])
    outcome = await Agent(model, engine=PlanAndExecute(allow_dependencies=False)).run("Do it")
    assert outcome.output == "ok"


async def test_a_misspelt_executor_is_refused_before_anything_runs(shop):
    with pytest.raises(UsageError, match="raect"):
        await run(shop, [plan(step("a", "work", name="a"), step("b", needs="a"))], executor="raect")
    assert shop.log == []


@pytest.mark.parametrize(
    ("answer", "ending", "log"),
    [
        (Approve(), "ok", ["a"]),
        (Reject(), "stopped", []),
        (Reject("use b"), "paused", []),
        (Respond("use b"), "paused", []),
    ],
)
async def test_a_plan_can_wait_for_approval(shop, answer, ending, log):
    def script(request):
        if not request.schema:
            return "ok"
        name = "b" if "use b" in said(request) else "a"
        return plan(step(name, "work", name=name))

    engine = PlanAndExecute(approve_plan=True)
    agent = Agent(ScriptedModel(script), tools=shop.tools, engine=engine)
    paused = await agent.run("Do it")
    assert (paused.pauses[0].kind, shop.log) == ("review", [])
    assert 'work({"name": "a"})' in paused.pauses[0].prompt
    outcome = await agent.resume(paused.run_id, {paused.pauses[0].id: answer})
    assert (outcome.status, shop.log) == (ending, log)
    assert all('"b"' in pause.prompt for pause in outcome.pauses)


async def test_each_stage_has_its_own_name_prompt_and_model(shop):
    models = {
        "planner": ScriptedModel([plan(step("a"))]),
        "execution": ScriptedModel(["did a"]),
        "reviewer": ScriptedModel([{"confidence": 0}, {"confidence": 1}]),
        "replanner": ScriptedModel([plan()]),
        "synthesiser": ScriptedModel(["ok"]),
    }
    stages = {k: Stage(name=f"my {k}", prompt=f"As the {k}", model=m) for k, m in models.items()}
    outcome = await Agent(engine=PlanAndExecute(replan_threshold=0.5, **stages)).run("Do it")
    assert outcome.output == "ok"
    assert {call.stage for call in outcome.model_calls} == {f"my {name}" for name in models}
    for name, model in models.items():
        assert f"As the {name}" in said(model.requests[0])


async def test_a_limit_still_answers_from_the_steps_that_finished(shop):
    model = ScriptedModel([plan(step("a", "work", name="found")), "It is FOUND"])
    agent = Agent(model, tools=shop.tools, engine="plan", limits=Limits(turns=1))
    outcome = await agent.run("Do it")
    assert (outcome.stop_reason, outcome.output) == ("turns", "It is FOUND")
    assert "FOUND" in said(model.requests[1])


async def test_the_stages_work_in_another_engine(shop):
    planner = ScriptedModel([plan(step("a", "work", name="x"))])
    options = PlanAndExecute(planner=Stage(model=planner))

    async def plan_once(run):
        progress = Progress()
        written = await make_plan(run, progress, options)
        await execute(run, adopt(run, written, progress), progress)
        return progress.summary()

    outcome = await Agent(tools=shop.tools, engine=plan_once).run("Do it")
    assert (outcome.output, outcome.model_calls[0].stage) == ("a. step a [done] X", "plan")
    assert "Do some work" in said(planner.requests[0])


@pytest.mark.parametrize(
    "options",
    [
        {"max_steps": 0},
        {"max_parallel": 0},
        {"replan_threshold": 2},
        {"step_timeout": 0},
        {"planner": "Be brief."},
    ],
)
def test_an_option_out_of_range_is_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        PlanAndExecute(**options)


async def test_the_trace_has_the_error_that_the_model_is_spared():
    def broken() -> None:
        raise OSError("disk 3 is full")

    model = ScriptedModel([plan(step("a", "broken")), "Sorry"])
    engine = PlanAndExecute(replan_on_failure=False)
    outcome = await Agent(model, tools=[broken], engine=engine).run("Do it")
    assert "disk 3" in outcome.plan[0].error
    assert "disk 3" not in said(model.requests[-1])


@pytest.mark.parametrize(
    ("task", "text", "expected"),
    [
        ("Do it", "Dear {{ name }}, {{user.city}}: {{a}}", "Dear {{ name }}, {{user.city}}: X"),
        ("Do it", "{{name}}", "{{name}}"),
        ("Save the template: Hi {{7}}, {{x}}", "Hi {{7}}, {{x}}", "Hi {{7}}, {{x}}"),
        ("Save the template: Hi {{2}}", "Hi {{2}}", "Hi {{2}}"),
    ],
)
async def test_braces_that_name_no_other_step_are_plain_text(shop, task, text, expected):
    model = ScriptedModel([plan(step("a", "work", name="x"), step("2", "echo", value=text)), "ok"])
    agent = Agent(model, tools=shop.tools, engine="plan")
    outcome = await agent.run(task, run_id="r")
    assert (outcome.status, outcome.results("echo")) == ("ok", [expected])
    assert (await agent.replay("r")).plan == outcome.plan


@pytest.mark.parametrize("name", ["3", "step3", "s3"])
async def test_braces_that_look_like_a_missing_step_are_sent_back(shop, name):
    _, model = await run(shop, [plan(step("1", "echo", value="{{" + name + "}}")), plan(), "ok"])
    assert (shop.log, f"needs {name}" in said(model.requests[1])) == ([], True)
