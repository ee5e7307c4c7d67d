import asyncio

import pytest

from ponder import Agent, AgentFinished, Approve, Call, Limits, UsageError, tool
from ponder.engines import ReAct, Stage, Supervisor, Team
from ponder.stores import MemoryStore
from ponder.testing import ScriptedModel

TWO_CONCERNS = "The app crashes and I want a refund"


def worker(name, reply=None, **settings):
    model = ScriptedModel(reply or (lambda request: f"{name} did it"))
    return Agent(model, name=name, **settings)


def assign(follow_up=False, **tasks):
    given = [{"worker": name, "task": task} for name, task in tasks.items()]
    return {"assignments": given, "follow_up": follow_up}


def said(request):
    return "\n".join(message.content for message in request.messages)


def desk(workers, script=(), **options):
    return Agent(ScriptedModel(script), name="desk", engine=Supervisor(workers, **options))


@pytest.mark.parametrize("routing", ["llm", "skills"])
async def test_two_concerns_go_to_two_workers_at_once_and_are_merged(routing):
    both = asyncio.Barrier(2)

    def meeting(answer):
        async def reply(request):
            await both.wait()
            return answer

        return reply

    workers = [
        worker("tech", meeting("Update it."), description="Bugs", skills=["crash"]),
        worker("billing", meeting("Refunded."), description="Money", skills=["refunds"]),
        worker("sales", skills=["upgrade"]),
    ]
    routed = [assign(tech="Fix the crash", billing="Refund")] * (routing == "llm")
    agent = desk(workers, [*routed, "Both done."], routing=routing)
    outcome = await agent.run(TWO_CONCERNS)
    assert (outcome.status, outcome.output) == ("ok", "Both done.")
    assert outcome.answers == {"tech": "Update it.", "billing": "Refunded."}
    assert "billing: Refunded." in said(agent.model.requests[-1])
    assert set(outcome.usage.by_agent) == {"desk", "tech", "billing"}


async def test_the_router_sees_the_team_and_workers_do_not_see_the_routing():
    billing = worker("billing", description="Money", skills=["refunds"], instructions="Be kind.")
    agent = desk([billing], [assign(billing="Refund order 7"), "ok"])
    await agent.run(TWO_CONCERNS)
    assert "billing: Money (skills: refunds)" in said(agent.model.requests[0])
    (request,) = billing.model.requests
    _, words, task = (message.content for message in request.messages)
    assert (TWO_CONCERNS in words, task) == (True, "Refund order 7")
    assert "Be kind." in said(request)
    assert "assign" not in said(request)


async def test_a_name_is_matched_loosely_and_an_unknown_one_lists_the_real_ones():
    script = [assign(editor="Edit"), assign(**{"Writer ": "Write"}), "ok"]
    agent = desk([worker("writer")], script)
    assert (await agent.run("Go")).answers == {"writer": "writer did it"}
    assert "The workers are: writer" in agent.model.requests[1].messages[-1].content


@pytest.mark.parametrize("rounds", [2, 4])
async def test_a_repeated_task_shows_the_earlier_result_and_rounds_are_bounded(rounds):
    writer = worker("writer")
    agent = desk([writer], [*[assign(True, writer="Write")] * rounds, "So far"], max_rounds=rounds)
    outcome = await agent.run("Go")
    assert (outcome.stop_reason, outcome.output) == ("max_rounds", "So far")
    assert len(writer.model.requests) == 1
    assert "writer did it" in agent.model.requests[rounds - 1].messages[-1].content


async def test_a_follow_up_round_builds_on_the_first():
    script = [assign(True, finder="Find"), assign(writer="Write it up"), "ok"]
    outcome = await desk([worker("finder"), worker("writer")], script).run("Go")
    assert (outcome.status, list(outcome.answers)) == ("ok", ["finder", "writer"])


async def test_too_many_assignments_are_sent_back():
    script = [assign(a="x", b="y"), assign(a="x"), "ok"]
    outcome = await desk([worker("a"), worker("b")], script, max_assignments=1).run("Go")
    assert list(outcome.answers) == ["a"]


@pytest.mark.parametrize("pass_through", [False, True])
async def test_a_workers_table_survives_a_terse_supervisor(pass_through):
    analyst = worker("analyst", [[[1, 2], [3, 4]]], output=list[list[int]])
    agent = desk([analyst], [assign(analyst="Tabulate"), "Done."], pass_through=pass_through)
    outcome = await agent.run("Go")
    assert outcome.answers["analyst"] == [[1, 2], [3, 4]]
    assert outcome.output == ([[1, 2], [3, 4]] if pass_through else "Done.")


@pytest.mark.parametrize("bound", [{"engine": ReAct(max_steps=1)}, {"limits": Limits(turns=1)}])
async def test_the_supervisor_is_told_that_a_worker_stopped(bound):
    def dig() -> str:
        return "sand"

    digger = worker("digger", [Call("dig"), "Only sand so far"], tools=[dig], **bound)
    agent = desk([digger], [assign(digger="Dig"), assign(), "No gold"])
    outcome = await agent.run("Go")
    assert "digger stopped before finishing" in agent.model.requests[1].messages[-1].content
    assert (outcome.stop_reason, outcome.output) == ("worker_failed", "No gold")


@pytest.mark.parametrize("routing", ["llm", "skills", lambda task, workers: None])
async def test_no_matching_worker_is_said(routing):
    agent = desk([worker("billing", skills=["refund"])], [assign()], routing=routing)
    outcome = await agent.run("What is the weather?")
    assert (outcome.status, outcome.stop_reason) == ("stopped", "no_worker")
    assert "No available worker" in outcome.output


async def who(agent, task="Go"):
    return "".join((await agent.run(task)).answers)


async def test_round_robin_across_runs_with_workers_coming_and_going():
    supervisor = Supervisor([worker("a"), worker("b")], routing="round_robin", pass_through=True)
    agent = Agent(engine=supervisor)
    assert await asyncio.gather(*(who(agent) for _ in range(4))) == list("abab")
    supervisor.team.register(worker("c"))
    supervisor.team.set_available("a", False)
    assert [await who(agent) for _ in range(3)] == list("cbc")
    supervisor.team.set_available("a", True)
    assert await who(agent) == "a"


async def test_load_balancing_avoids_a_worker_that_another_run_keeps_busy():
    began, release = asyncio.Event(), asyncio.Event()

    async def slow(request):
        began.set()
        await release.wait()
        return "finally"

    team = Team([worker("slow", slow), worker("quick")])
    agent = Agent(engine=Supervisor(team, routing="load_balanced", pass_through=True))
    first = asyncio.create_task(who(agent))
    await began.wait()
    assert [await who(agent) for _ in range(3)] == ["quick"] * 3
    release.set()
    assert await first == "slow"
    assert (
        sorted(await asyncio.gather(*(who(agent) for _ in range(4))))
        == ["quick"] * 2 + ["slow"] * 2
    )


async def test_a_resumed_run_stays_with_its_worker():
    @tool(approval=True)
    def refund() -> str:
        return "refunded"

    workers = [worker("a", [Call("refund"), "done"], tools=[refund]), worker("b")]
    supervisor = Supervisor(workers, routing="round_robin", pass_through=True)
    agent = Agent(engine=supervisor)
    paused = await agent.run("Go")
    supervisor.team.set_available("a", False)
    outcome = await agent.resume(paused.run_id, {paused.pauses[0].id: Approve()})
    assert (paused.pauses[0].agent, outcome.answers) == ("a", {"a": "done"})


async def test_a_rule_routes_and_a_function_merges():
    def rule(task, workers):
        return [each for each in workers if each.name in task]

    def join(reports):
        return " + ".join(report.output for report in reports)

    agent = desk([worker("a"), worker("b"), worker("c")], routing=rule, aggregator=join)
    assert (await agent.run("c, a")).output == "a did it + c did it"
    assert await who(desk([worker("a")], routing=lambda *_: "A", aggregator=join)) == "a"


async def test_an_unavailable_worker_is_not_offered_to_the_router():
    agent = desk(
        [worker("a"), worker("b", description="Away")], [assign(b="x"), assign(a="x"), "ok"]
    )
    agent.engine.team.set_available("b", False)
    assert await who(agent) == "a"
    assert "Away" not in said(agent.model.requests[0])


async def test_each_stage_has_its_own_name_prompt_and_model():
    models = {
        "router": ScriptedModel([assign(a="x")]),
        "work": ScriptedModel(["did it"]),
        "aggregator": ScriptedModel(["ok"]),
    }
    stages = {k: Stage(name=f"my {k}", prompt=f"As the {k}", model=m) for k, m in models.items()}
    outcome = await Agent(engine=Supervisor([Agent(name="a")], **stages)).run("Go")
    assert [call.stage for call in outcome.model_calls] == [f"my {name}" for name in models]
    for name, model in models.items():
        assert f"As the {name}" in said(model.requests[0])


async def test_a_run_resumes_without_a_worker_that_it_never_used():
    @tool(approval=True)
    def refund() -> str:
        return "refunded"

    billing, store = worker("billing", [Call("refund"), "done"], tools=[refund]), MemoryStore()
    first = desk([billing, worker("temp")], [assign(billing="Refund")]).replace(store=store)
    paused = await first.run("Go")
    answers = {paused.pauses[0].id: Approve()}
    with pytest.raises(UsageError, match="No worker is called 'billing'"):
        await desk([worker("temp")]).replace(store=store).resume(paused.run_id, answers)
    outcome = await desk([billing], ["ok"]).replace(store=store).resume(paused.run_id, answers)
    assert (outcome.output, outcome.results("refund")) == ("ok", ["refunded"])


async def test_a_worker_who_leaves_between_rounds_gets_no_new_task():
    def leave(request):
        agent.engine.team.set_available("b", False)
        return "done"

    script = [assign(True, a="x"), assign(b="y"), assign(), "ok"]
    agent = desk([worker("a", leave), worker("b")], script)
    assert await who(agent) == "a"


@pytest.mark.parametrize("again", ["refund  order 7.", ""])
async def test_a_task_in_another_spelling_is_the_same_task(again):
    billing = worker("billing")
    script = [assign(True, billing="Refund order 7"), assign(billing=again), "ok"]
    await desk([billing], script).run("Refund order 7")
    assert len(billing.model.requests) == 1


async def test_the_next_round_knows_what_an_unfinished_worker_did():
    def refund(order: int) -> str:
        return "receipt 77"

    script = [Call("refund", {"order": 7}), "So far", "Mailed"]
    billing = worker("billing", script, tools=[refund], engine=ReAct(max_steps=1))
    rounds = [assign(billing="Refund and mail"), assign(billing="Try again"), "ok"]
    agent = desk([billing], rounds, done_prompt="Did $calls", again_prompt="Next? $reports")
    outcome = await agent.run("Go")
    assert agent.model.requests[1].messages[-1].content.startswith("Next?")
    for request in (agent.model.requests[1], billing.model.requests[2]):
        assert 'Did refund({"order": 7}): "receipt 77"' in said(request)
    assert [found.code for found in outcome.diagnostics] == ["worker_failed"]


async def test_a_router_that_cannot_be_read_loses_no_finished_work():
    script = [assign(True, a="x"), *["{garbage"] * 3, "a did it, at least"]
    outcome = await desk([worker("a")], script).run("Go")
    assert (outcome.stop_reason, outcome.output) == ("invalid_routing", "a did it, at least")


async def test_with_no_worker_no_answer_of_a_type_is_made_up():
    outcome = await desk([], [42], routing="skills").replace(output=int).run("Go")
    assert (outcome.stop_reason, outcome.output) == ("no_worker", None)


async def test_its_other_texts_can_be_replaced():
    options = {"unknown_prompt": "Not $name", "no_worker_notice": "Nobody."}
    agent = desk([worker("a")], [assign(b="x"), assign()], **options)
    assert (await agent.run("Go")).output == "Nobody."
    assert "Not b" in said(agent.model.requests[1])


async def test_a_worker_is_free_as_soon_as_its_own_task_ends():
    finished, release = asyncio.Event(), asyncio.Event()

    async def slow(request):
        await release.wait()
        return "finally"

    def listen(event):
        if isinstance(event, AgentFinished) and event.agent == "quick":
            finished.set()

    team = Team([worker("slow", slow), worker("quick")])
    both = desk(team, ["ok"], routing=lambda task, workers: workers)
    first = asyncio.create_task(both.run("Go", on_event=listen))
    await finished.wait()
    chosen = team.next_up(["slow", "quick"], by_load=True)
    release.set()
    await first
    assert chosen == "quick"


async def test_routing_without_a_model_is_in_the_trace():
    agent = desk([worker("a")], ["ok"], routing="round_robin", router=Stage(name="triage"))
    assert (await agent.run("Go")).steps[0].stage == "triage"
    with pytest.raises(UsageError, match="router"):
        desk([], routing="skills", router=Stage(prompt="Choose well."))


async def test_a_team_that_hands_work_to_itself_comes_to_an_end():
    agent = desk([], routing="round_robin")
    agent.engine.team.register(agent)
    assert (await asyncio.wait_for(agent.run("Go"), 5)).stop_reason == "max_depth"


def test_mistakes_in_a_team_are_refused():
    with pytest.raises(UsageError, match="Two workers"):
        Supervisor([worker("a"), worker("A")])
    with pytest.raises(UsageError, match="routing"):
        Supervisor([], routing="random")
    with pytest.raises(UsageError, match="There are: a"):
        Team([worker("a")]).set_available("b", False)


async def test_a_worker_with_its_supervisor_s_name_is_among_the_answers():
    supervisor = Supervisor([Agent(ScriptedModel(["mine"]))], routing="round_robin")
    outcome = await Agent(ScriptedModel(["merged"]), engine=supervisor).run("Go")
    assert (outcome.output, outcome.answers) == ("merged", {"agent": "mine"})


async def test_a_failed_task_is_tried_again_without_repeating_its_side_effect():
    refunds = []

    def refund() -> None:
        refunds.append(7)

    async def unsteady(run):
        (result,) = await run.act([Call("refund")])
        if not result.error:
            raise ConnectionError("the mail server is down")
        return "Mailed"

    billing = Agent(name="billing", tools=[refund], engine=unsteady)
    agent = desk([billing], [assign(billing="Refund")] * 2, pass_through=True)
    outcome = await agent.run("Go")
    assert (outcome.status, outcome.output, refunds) == ("ok", "Mailed", [7])


async def test_a_look_up_is_made_again_after_a_side_effect_but_the_side_effect_is_not():
    counter = worker("counter", ["3 left", "13 left"])
    buyer = worker("buyer", [Call("buy"), "Bought"], tools=[tool(lambda: "ok", name="buy")])
    rounds = [assign(True, counter="Count"), assign(True, buyer="Buy")]
    agent = desk([counter, buyer], [*rounds, assign(counter="Count", buyer="Buy"), "ok"])
    outcome = await agent.run("Go")
    assert (outcome.status, outcome.answers) == ("ok", {"counter": "13 left", "buyer": "Bought"})
    assert "3 left" not in said(agent.model.requests[-1]).replace("13 left", "")
