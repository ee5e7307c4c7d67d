from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from ponder import Agent, Call, UsageError
from ponder.engines import Reflect, Stage
from ponder.testing import ScriptedModel


def score(value, feedback="Be better."):
    return {"feedback": feedback, "score": value}


async def run(script, agent=None, **options):
    model = ScriptedModel(script)
    outcome = await Agent(model, engine=Reflect(**options), **agent or {}).run("Write a line")
    model.assert_finished()
    return outcome, model


def said(request):
    return "\n".join(message.content for message in request.messages)


async def test_it_revises_until_the_threshold_and_keeps_every_draft():
    outcome, model = await run(["one", score(0.4, "Too short."), "two", score(0.9, "Good.")])
    assert (outcome.status, outcome.output) == ("ok", "two")
    assert [(s.type, s.content, s.stage) for s in outcome.steps] == [
        ("response", "one", "draft"),
        ("reflection", "Too short.", "critique"),
        ("response", "two", "revise"),
        ("reflection", "Good.", "critique"),
        ("response", "two", None),
    ]
    assert [s.final for s in outcome.steps] == [False] * 4 + [True]
    assert "Too short." in said(model.requests[2])


async def test_the_threshold_decides():
    outcome, _ = await run(["one", score(0.4)], quality_threshold=0.4)
    assert (outcome.status, outcome.output) == ("ok", "one")


async def test_a_critic_that_never_approves_gets_the_best_draft_marked_so():
    script = ["one", score(0.2), "two", score(0.6, "NOT APPROVED"), "three", score(0.3, "APPROVED")]
    outcome, _ = await run(script, max_revisions=2)
    assert (outcome.status, outcome.stop_reason, outcome.output) == ("stopped", "unapproved", "two")


@pytest.mark.parametrize("critique", ["APPROVED", score(7)])
async def test_an_unreadable_critique_is_never_a_pass(critique):
    outcome, _ = await run(["one", *[critique] * 3], max_revisions=0, quality_threshold=0)
    assert (outcome.stop_reason, outcome.output) == ("unapproved", "one")
    assert [found.code for found in outcome.diagnostics] == ["unreadable_critique"]


async def test_the_critic_is_given_the_criteria():
    _, model = await run(["one", score(1)], criteria=["rhymes", "is short"])
    assert "rhymes; is short" in said(model.requests[1])


def must_be_two(draft):
    assert draft == "two", "it is not two"


async def is_two(draft):
    return draft == "two"


@pytest.mark.parametrize(
    ("verify", "fault"),
    [
        (must_be_two, "it is not two"),
        (is_two, "failed a check"),
        (lambda draft: "" if draft == "two" else "say two", "say two"),
    ],
)
async def test_verify_outranks_the_critic_both_ways(verify, fault):
    outcome, model = await run(["one", score(1), "two"], verify=verify)
    assert (outcome.status, outcome.output) == ("ok", "two")
    assert fault in model.requests[2].messages[-1].content


async def test_a_revision_sees_what_the_tools_did_and_need_not_redo_it():
    paid = []

    def pay(amount: int) -> str:
        paid.append(amount)
        return "receipt 77"

    script = [Call("pay", {"amount": 5}), "Paid.", score(0.1), "Paid, see 77.", score(1)]
    outcome, model = await run(script, {"tools": [pay]})
    assert (outcome.output, paid) == ("Paid, see 77.", [5])
    assert "receipt 77" in said(model.requests[2])
    assert [m.content for m in model.requests[3].messages if m.role == "tool"] == ["receipt 77"]


async def test_verify_gets_the_typed_draft():
    class Sum(BaseModel):
        total: int

    script = [{"total": 3}, score(0.5), {"total": 4}]
    outcome, _ = await run(script, {"output": Sum}, verify=lambda draft: draft.total == 4)
    assert outcome.output == Sum(total=4)


async def test_the_generator_can_be_another_engine_or_an_agent():
    chain = "First this. The answer is by cot."
    assert (await run([chain, score(1)], generator="cot"))[0].output == "by cot"
    poet = Agent(ScriptedModel(["by the poet"]), name="poet")
    assert (await run([score(1)], generator=poet))[0].answers == {"poet": "by the poet"}


async def test_a_draft_that_failed_is_not_judged_or_returned():
    async def broken(run):
        if "review" not in run.task:
            raise RuntimeError("out of ink")
        return "second try"

    outcome, _ = await run([score(1)], generator=broken)
    assert outcome.output == "second try"


async def test_each_stage_has_its_own_name_prompt_and_model():
    models = {
        "drafter": ScriptedModel(["one"]),
        "critic": ScriptedModel([score(0), score(1)]),
        "reviser": ScriptedModel(["two"]),
    }
    stages = {k: Stage(name=f"my {k}", prompt=f"As the {k}", model=m) for k, m in models.items()}
    outcome = await Agent(engine=Reflect(**stages)).run("Write a line")
    assert outcome.output == "two"
    assert {call.stage for call in outcome.model_calls} == {f"my {name}" for name in models}
    for name, model in models.items():
        assert f"As the {name}" in said(model.requests[0])


@pytest.mark.parametrize("found", [["no title"], [], 1])
async def test_a_result_of_verify_that_could_mean_either_is_an_error(found):
    outcome, _ = await run(["one"], verify=lambda draft: found)
    assert (outcome.status, "verify must return" in outcome.error) == ("error", True)


async def test_the_word_of_a_failed_check_can_be_replaced():
    options = {"verify": is_two, "failed_prompt": "Wrong. $fault"}
    _, model = await run(["one", score(1), "two"], **options)
    assert "Wrong. Be better." in said(model.requests[2])


async def test_a_generating_agent_keeps_its_own_type():
    counter = Agent(ScriptedModel([[1, 2]]), name="counter", output=list[int])
    outcome, _ = await run([], generator=counter, verify=lambda draft: draft == [1, 2])
    assert outcome.output == [1, 2]


async def test_the_draft_that_was_verified_is_the_one_returned():
    seen, loud = [], Annotated[str, AfterValidator(lambda text: text + "!")]
    outcome, _ = await run(['"one"'], {"output": loud}, verify=seen.append)
    assert [outcome.output] == seen


async def test_stop_when_sees_the_best_draft():
    agent = {"stop_when": lambda state: state.answer == "one"}
    outcome, _ = await run(["one", score(0.1)], agent)
    assert (outcome.stop_reason, outcome.output) == ("stop_when", "one")


@pytest.mark.parametrize("options", [{"quality_threshold": 8}, {"max_revisions": -1}])
def test_an_option_out_of_range_is_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Reflect(**options)


async def test_the_critic_sees_what_a_follow_up_follows():
    fine = '{"feedback": "Fine.", "score": 1}'
    model = ScriptedModel(["Noted.", fine, "Ada.", fine])
    agent = Agent(model, engine=Reflect())
    await agent.run("I am Ada Lovelace.", thread="t")
    assert (await agent.run("Who am I?", thread="t")).output == "Ada."
    assert "I am Ada Lovelace." in [message.content for message in model.requests[-1].messages]
