"""A paused run meets an engine that has changed."""

import asyncio
import json
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ponder import Agent, Approve, Call, ReplayMismatch, Respond, tool
from ponder.packs import Pack
from ponder.stores import MemoryStore, export, import_run
from ponder.testing import ScriptedModel

formats = pytest.mark.parametrize("format", [1, 2])


class Desk:
    """Runs programs such as "once:a ask:b question:c pay:1", in which each effect's result names
    the effect that it was made for. `done` lists what really ran, or was put to a person."""

    def __init__(self, nesting="top"):
        self.store, self.done, self.nesting = MemoryStore(), [], nesting

    async def perform(self, program, run):
        seen = []
        for step in program.split():
            verb, _, name = step.partition(":")
            if verb == "once":
                seen.append(await run.once(partial(self.note, step), name=name))
            elif verb == "ask":
                seen.append((await run.ask(run.chat(task=step), stage=name)).answer)
            elif verb == "question":
                seen.append((await run.ask_human(step)).value)
            elif verb == "patch":
                seen.append(f"{step}={run.patched(name)}")
            else:
                seen += [result.value for result in await run.act([Call(verb, {"step": step})])]
        return " ".join(seen)

    async def note(self, step: str) -> str:
        self.done.append(step)
        return step

    def agent(self, program, *packs):
        body = partial(self.perform, program)
        tools = [tool(self.note, name="log"), tool(self.note, name="pay", approval=True)]

        async def engine(run):
            if self.nesting == "branch":
                return (await run.gather(body))[0]
            if self.nesting == "sub-agent":
                return (await run.delegate(Agent(engine=body, tools=tools))).output
            return await body(run)

        async def reply(request):
            return await self.note(request.messages[-1].content)

        return Agent(ScriptedModel(reply), engine=engine, tools=tools, store=self.store).use(*packs)

    async def pause(self, program, format=2, *packs):
        """Take a run as far as its last step, which pauses."""
        agent, last = self.agent(program, *packs), program.split()[-1]
        outcome = await agent.run("Go", run_id="r")
        while last not in outcome.pauses[0].prompt:
            outcome = await self.answer(agent, outcome)
        if format == 1:  # which differs in that no effect has a name
            header, *lines = map(json.loads, (await export(self.store, "r")).splitlines())
            for line in lines:
                line.pop("name", None)
                line |= {"format": 1} if "format" in line else {}
            await self.store.delete("r")
            await import_run(self.store, "\n".join(map(json.dumps, [header, *lines])))
        return outcome

    async def answer(self, agent, outcome):
        answers = {p.id: Approve() if p.tool else Respond(p.prompt) for p in outcome.pauses}
        self.done += [pause.prompt for pause in outcome.pauses if not pause.tool]
        return await agent.resume("r", answers)

    async def finish(self, agent, outcome):
        while outcome.status == "paused":
            outcome = await self.answer(agent, outcome)
        return outcome


OLD = "once:a question:b ask:c log:1 question:d once:e pay:2"


@formats
@pytest.mark.parametrize("nesting", ["top", "branch", "sub-agent"])
@pytest.mark.parametrize(
    "new",
    [
        "question:new once:a question:b ask:c log:1 question:d once:e pay:2",
        "once:a question:b ask:c log:1 question:d once:e question:new pay:2",
        "once:a ask:c log:1 once:e pay:2",
        "once:a question:reworded ask:c log:1 question:d once:e pay:2",
        "once:a question:d ask:c log:1 question:b once:e pay:2",
        "question:b ask:c log:1 question:d once:e pay:2",
        "once:a question:b log:1 question:d once:e pay:2",
        "ask:c question:b once:a log:1 once:e question:d pay:2",
        "once:a question:b ask:c log:1 ask:new question:d once:e pay:2",
        "once:a question:b ask:c log:1 question:d once:e pay:2 once:new ask:new",
    ],
)
async def test_a_paused_run_survives_and_only_what_is_new_is_done(new, nesting, format):
    desk = Desk(nesting)
    paused, agent = await desk.pause(OLD, format), desk.agent(new)
    done = await desk.finish(agent, paused)
    assert (done.status, done.output, done.pauses) == ("ok", new, [])
    assert sorted(desk.done) == sorted({*OLD.split(), *new.split()})
    skipped = [each.code for each in done.diagnostics]
    assert skipped == ["effect_skipped"] * len({*OLD.split()} - {*new.split()})
    assert (await agent.replay("r")).output == new


@formats
@pytest.mark.parametrize(
    "new",
    [
        "once:a once:a log:1 pay:2",
        "once:a log:9 pay:2",
        "once:a pay:2",
        "once:a pay:2 log:1",
        "once:a log:1 log:3 pay:2",
        "once:a log:1",
    ],
)
async def test_an_ambiguous_change_or_one_to_the_calls_raises_before_anything_runs(new, format):
    desk = Desk()
    paused = await desk.pause("once:a log:1 pay:2", format)
    before = await export(desk.store, "r")
    with pytest.raises(ReplayMismatch):
        await desk.answer(desk.agent(new), paused)
    assert (desk.done, await export(desk.store, "r")) == (["once:a", "log:1"], before)


async def test_format_1_cannot_tell_a_new_once_from_the_one_beside_it_and_says_so():
    desk = Desk()
    paused = await desk.pause("once:a question:b", format=1)
    with pytest.raises(ReplayMismatch, match="can't tell"):
        await desk.agent("once:new once:a question:b").resume(paused.run_id)
    assert desk.done == ["once:a"]


@formats
async def test_a_question_added_to_every_round_of_a_loop_is_asked_in_each(format):
    desk, new = Desk(), "question:sure log:1 question:sure log:2 question:sure pay:3"
    done = await desk.finish(desk.agent(new), await desk.pause("log:1 log:2 pay:3", format))
    assert (done.output, desk.done.count("question:sure")) == (new, 3)


async def test_of_two_equal_questions_the_one_that_stays_keeps_its_own_answer():
    desk = Desk()
    paused = await desk.pause("question:sure log:1 pay:2")
    agent = desk.agent("question:sure log:1 pay:2 question:sure pay:3")
    (pause,) = (await desk.answer(agent, paused)).pauses
    paused = await agent.resume("r", {pause.id: Respond("second")})
    done = await desk.finish(desk.agent("log:1 pay:2 question:sure pay:3"), paused)
    assert done.output == "log:1 pay:2 second pay:3"


async def test_an_open_question_that_is_no_longer_asked_is_declined():
    desk = Desk()
    await desk.pause("log:1 question:a")
    done = await desk.agent("log:1 ask:b log:2 ask:b").resume("r")
    assert (done.output, done.pauses) == ("log:1 ask:b log:2 ask:b", [])


@pytest.mark.parametrize(
    ("before", "after", "kept"),
    [
        (("Ship it?", "ship"), ("Shall we ship it?", "ship"), True),
        (("Ship it?", None), ("Ship it?", "ship"), True),
        (("Ship it?", "ship"), ("Ship it?", None), True),
        (("Ship it?", None), ("Shall we ship it?", None), False),
        (("Are you sure?", "ship"), ("Are you sure?", "delete"), False),
    ],
)
async def test_an_answer_follows_its_questions_name_or_else_its_words(before, after, kept, store):
    def asking(prompt, name):
        async def engine(run):
            return (await run.ask_human(prompt, name=name)).value

        return Agent(engine=engine, store=store)

    (pause,) = (await asking(*before).run("Go")).pauses
    outcome = await asking(*after).resume(pause.run_id, {pause.id: Respond("yes")})
    expected = ("yes", []) if kept else (None, [after[0]])
    assert (outcome.output, [each.prompt for each in outcome.pauses]) == expected


@formats
@pytest.mark.parametrize("change", ["added", "removed"])
async def test_a_pack_can_come_or_go(change, format):
    desk = Desk()

    async def after(run, answer):
        return f"{answer} {await desk.perform('ask:check', run)}"

    async def around_call(ctx, call, proceed):
        await ctx.once(dict)
        return await proceed(call)

    before = partial(desk.perform, "once:clock question:consent")
    packs = [Pack("extra", before=before, after=after, around_call=around_call)]
    old, new = ([], packs) if change == "added" else (packs, [])
    program = "ask:a log:1 once:b pay:2"
    done = await desk.finish(desk.agent(program, *new), await desk.pause(program, format, *old))
    assert done.output == program + " ask:check" * len(new)
    assert len(desk.done) == len(set(desk.done))


@formats
async def test_patched_is_false_only_behind_where_a_run_had_come_to_and_never_changes(format):
    desk = Desk()
    paused = await desk.pause("log:1 pay:2", format)
    agent = desk.agent("question:new patch:a log:1 pay:2 patch:a question:last")
    done = await desk.finish(agent, paused)
    expected = "question:new patch:a=False log:1 pay:2 patch:a=True question:last"
    assert done.output == (await agent.replay("r")).output == expected


@pytest.mark.parametrize("nesting", ["top", "branch", "sub-agent"])
async def test_patched_is_false_at_the_end_of_work_that_had_finished(nesting):
    desk = Desk()

    def release(new):
        async def work(run):
            return await desk.perform("log:1 log:2" if new and run.patched("a") else "log:1", run)

        async def more(run):
            await work(run)
            return await desk.perform("log:3", run) if new and run.patched("b") else "old"

        async def engine(run):
            if nesting == "top":
                return await more(run)
            await (run.gather(more) if nesting == "branch" else run.delegate(more))
            return await desk.perform("pay:4", run)

        return desk.agent("").replace(engine=engine)

    done = await desk.finish(release(new=True), await release(new=False).run("Go", run_id="r"))
    assert (await release(new=True).replay("r")).output == done.output
    assert desk.done == ["log:1"] + ["pay:4"] * (nesting != "top")


@pytest.mark.parametrize("new", ["once:new once:a log:1 pay:2", "log:1 pay:2"])
async def test_replay_reports_what_a_resume_would_let_pass(new):
    desk = Desk()
    await desk.finish(desk.agent("once:a log:1 pay:2"), await desk.pause("once:a log:1 pay:2"))
    with pytest.raises(ReplayMismatch):
        await desk.agent(new).replay("r")


FREE = [f"{verb}:{name}" for verb in ("once", "ask", "question") for name in "abc"]


@st.composite
def programs(draw):
    """The calls stay as they are, and any other effects come, go and move between them."""
    steps = draw(st.lists(st.sampled_from(FREE), unique=True))
    first, second = sorted(draw(st.integers(0, len(steps))) for _ in range(2))
    return " ".join([*steps[:first], "log:1", *steps[first:second], "pay:2", *steps[second:]])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(programs(), min_size=2, max_size=4), st.sampled_from(["top", "sub-agent"]))
def test_under_any_deploys_each_effect_gets_its_own_result_and_runs_once(releases, nesting):
    async def main():
        desk = Desk(nesting)
        outcome = await desk.pause(releases[0] + " pay:3")
        for number, program in enumerate(releases[1:], 4):
            calls = " ".join(f"pay:{n}" for n in range(3, number + 1))
            agent = desk.agent(f"{program} {calls}")
            while f"pay:{number}" not in outcome.pauses[-1].prompt:
                outcome = await desk.answer(agent, outcome)
        done = await desk.finish(agent, outcome)
        assert (done.status, done.output) == ("ok", f"{program} {calls}")
        assert len(desk.done) == len(set(desk.done))

    asyncio.run(main())


async def test_the_answer_to_a_removed_round_of_a_loop_does_not_go_to_a_later_round():
    desk = Desk()
    paused = await desk.pause("question:sure log:1 question:sure pay:2")
    outcome = await desk.answer(desk.agent("log:1 question:sure pay:2 question:sure log:3"), paused)
    assert (outcome.status, "log:3" in desk.done) == ("paused", False)


async def test_the_reply_to_a_removed_unnamed_ask_does_not_go_to_one_after_a_call():
    def release(*tasks):
        async def engine(run):
            for task in tasks:
                await run.ask(run.chat(task=task))
            await desk.perform("pay:1", run)
            return (await run.ask(run.chat(task="the letter"))).answer

        return desk.agent("").replace(engine=engine)

    desk = Desk()
    paused = await release("the triage").run("Go", run_id="r")
    assert (await desk.answer(release(), paused)).output == "the letter"


async def test_of_questions_with_one_name_each_keeps_the_answer_to_its_own_words():
    def release(*prompts):
        async def engine(run):
            return [(await run.ask_human(prompt, name="sure")).value for prompt in prompts]

        return desk.agent("").replace(engine=engine)

    desk, old = Desk(), ("Small?", "Large?")
    paused = await desk.answer(release(*old), await release(*old).run("Go", run_id="r"))
    assert (await desk.answer(release("Large?"), paused)).output == ["Large?"]


async def test_a_pack_that_ran_under_a_pause_can_be_rolled_back():
    desk, program = Desk(), "ask:a pay:1 ask:a"
    paused = await desk.pause("ask:a pay:1")
    await desk.agent(program, Pack("extra", before=partial(desk.perform, "once:clock"))).resume("r")
    assert (await desk.answer(desk.agent(program), paused)).output == program


@pytest.mark.parametrize("added", ["ask", "once", "both"])
async def test_the_answer_to_a_hooks_question_stays_with_its_model_call(added):
    async def consent(ctx, request, proceed):
        await ctx.ask_human("Send this to the provider?", kind="review")
        return await proceed(request)

    async def screen(run):
        if added != "ask":
            await run.once(dict)
        if added != "once":
            await run.ask(run.chat(task="The whole file"))

    model = ScriptedModel(lambda request: "Hello.")
    old = Agent(model).use(Pack("consent", around_ask=consent))
    new, (pause,) = old.use(Pack("screen", before=screen)), (await old.run("Hi")).pauses
    outcome = await new.resume(pause.run_id, {pause.id: Approve()})
    if added != "once":
        assert model.requests == []
        outcome = await new.resume(pause.run_id, {outcome.pauses[0].id: Approve()})
    assert (outcome.output, model.requests[-1].messages[-1].content) == ("Hello.", "Hi")
    assert (await new.replay(pause.run_id)).output == "Hello."
