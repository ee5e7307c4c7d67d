"""A turn that a provider or a pack refuses does not break its thread."""

import pytest
from support.desks import DESKS, Desk, everything, is_summary
from support.scripts import raw

from ponder import Agent, Call, Image, Limits, Message, ModelError, tool
from ponder.core.errors import ContextOverflow
from ponder.packs import Pack
from ponder.testing import ScriptedModel

REFUSALS = {
    "400": ModelError("HTTP 400: not allowed", status=400),
    "413": ModelError("HTTP 413: too large", status=413),
    "overflow": ContextOverflow("too long", status=400),
    "refusal": raw("I won't.", finish="refusal"),
}


def refusing(how):
    return lambda request: REFUSALS.get(how) if "POISON" in everything(request) else None


async def before(run):
    if "POISON" in run.task:
        run.stop("blocked", notice="Not here.")


async def around_ask(ctx, ask, proceed):
    if "POISON" in everything(ask):
        ctx.stop("blocked", notice="Not here.")
    return await proceed(ask)


PACKS = {"before": [Pack("a", before=before)], "hook": [Pack("b", around_ask=around_ask)]}


@pytest.mark.parametrize("how", [*REFUSALS, *PACKS])
@pytest.mark.parametrize("kind", DESKS)
async def test_a_refused_task_is_kept_from_later_turns(kind, how):
    desk = Desk(kind, refusing(how))
    agent = desk.agent(packs=PACKS.get(how, ()))
    await agent.run("Hello. I am Ada.", thread="t")
    await agent.run("Hello. POISON", thread="t")
    desk.requests.clear()
    later = await agent.run("Hello again.", thread="t")
    assert (later.status, later.diagnostics) == ("ok", [])
    assert "Ada" in everything(desk.requests[0])
    assert not any("POISON" in everything(request) for request in desk.requests)


@pytest.mark.parametrize("how", [*REFUSALS, "hook"])
@pytest.mark.parametrize("kind", DESKS)
async def test_a_refused_result_is_kept_from_later_turns_but_its_call_is_known(kind, how):
    desk = Desk(kind, refusing(how), receipt="POISON")
    agent = desk.agent(packs=PACKS.get(how, ()))
    await agent.run("Please refund order 7.", thread="t")
    if kind == "code":  # only the script saw the result, so it is the next turn's note that fails
        assert (await agent.run("Hello.", thread="t")).status != "ok"
    later = [await agent.run("Please refund order 7.", thread="t") for _ in range(2)]
    assert ([(each.status, each.error) for each in later], desk.refunds) == (
        [("ok", None)] * 2,
        [7],
    )


async def test_a_call_that_the_engine_made_first_does_not_keep_a_refused_task():
    async def engine(run):
        await run.act([Call("look")])
        return (await run.ask(run.chat())).answer

    model = ScriptedModel(lambda request: refusing("400")(request) or "Hello.")
    agent = Agent(model, engine=engine, tools=[tool(lambda: 1, name="look", repeatable=True)])
    await agent.run("POISON", thread="t")
    assert (await agent.run("Hello", thread="t")).output == "Hello."


async def recovers(agent):
    """The thread's first answer after two refusals, the second of which blames the history."""
    outcomes = [await agent.run("Hello?", thread="t") for _ in range(4)]
    assert [each.status for each in outcomes] == ["error", "error", "ok", "ok"]
    return everything(agent.model.requests[-1])


async def test_a_thread_gets_over_bad_input_that_an_outage_hid():
    first = iter(["Hello, Ada.", ModelError("down", status=503)])
    agent = Agent(ScriptedModel(lambda r: next(first, None) or refusing("400")(r) or "Hello."))
    await agent.run("I am Ada.", thread="t")
    await agent.run("POISON", thread="t")
    assert "I am Ada." in await recovers(agent)


async def test_a_thread_gets_over_a_bad_result_that_a_limit_kept_from_the_model():
    first = iter([Call("fetch")])
    model = ScriptedModel(lambda r: next(first, None) or refusing("400")(r) or "Hello.")
    agent = Agent(model, tools=[tool(lambda: "POISON", name="fetch")])
    await agent.run("Fetch it", thread="t", limits=Limits(tokens=1))
    assert "fetch({})" in await recovers(agent)


async def test_a_thread_gets_over_an_image_that_has_expired():
    def provider(request):
        has_image = any(message.images for message in request.messages)
        return REFUSALS["400"] if has_image and len(agent.model.requests) > 1 else "A parcel."

    agent = Agent(ScriptedModel(provider))
    await agent.run([Message("user", "What is it?", images=(Image(b"photo"),))], thread="t")
    assert "What is it?\n[An image is left out here.]" in await recovers(agent)


async def test_two_bad_images_do_not_cost_the_thread_a_good_one():
    def provider(request):
        images = [image.source for message in request.messages for image in message.images]
        return REFUSALS["400"] if b"bad" in images else f"I see {len(images)}."

    agent = Agent(ScriptedModel(provider))
    for source in (b"good", b"bad", b"bad"):
        await agent.run([Message("user", "Look.", images=(Image(source),))], thread="t")
    assert (await agent.run("How many?", thread="t")).output == "I see 1."


@pytest.mark.parametrize("failure", [*REFUSALS.values(), ModelError("down", status=503)])
async def test_a_thread_whose_summary_always_fails_is_trimmed_instead(failure):
    desk = Desk("as_tool", lambda r: failure if is_summary(r) else None, context=2000)
    agent = desk.agent()
    await agent.run("Please refund order 7.", thread="t")
    for _ in range(6):
        outcome = await agent.run("Hello. " + "word " * 250, thread="t")
        assert outcome.status == "ok"
    assert {"summary_failed", "context_trimmed"} == {found.code for found in outcome.diagnostics}
    assert "RF-1" in everything(desk.requests[-1])
