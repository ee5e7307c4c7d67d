import asyncio
from typing import Annotated

import pytest
from pydantic import AfterValidator

from ponder import Agent
from ponder.engines import ChainOfThought, Stage
from ponder.testing import ScriptedModel


def chain(answer):
    return f"First this.\n\nThen that. The answer is {answer}"


def listed(answer, steps=3):
    return {"steps": [f"step {n}" for n in range(steps)], "answer": answer}


async def run(script, agent=None, **options):
    model = ScriptedModel(script)
    outcome = await Agent(model, engine=ChainOfThought(**options), **agent or {}).run("6 x 7?")
    return outcome, model


def vote(outcome):
    return next(step.result for step in outcome.steps if step.type == "reflection")


@pytest.mark.parametrize("steps", [1, 3, 5])
async def test_each_step_is_a_thought_and_then_comes_the_answer(steps):
    outcome, model = await run([listed("42", steps)], steps=steps)
    assert [step.type for step in outcome.steps] == ["thought"] * steps + ["response"]
    assert (outcome.output, model.requests[0].temperature) == ("42", None)


async def test_too_few_steps_are_sent_back():
    outcome, _ = await run([listed("41", 1), listed("42")], steps=3)
    assert outcome.output == "42"


async def test_the_prompt_name_and_model_can_be_replaced():
    _, model = await run([chain("42")], prompt="Count {slowly} $steps")
    assert "Count {slowly} step by step" in model.requests[0].messages[0].content
    stage = Stage(name="ponder", model=ScriptedModel([chain("42")] * 2))
    outcome, _ = await run([], reasoner=stage, samples=2, vote_stage="ballot")
    assert {step.stage for step in outcome.steps} == {"ponder", "ballot", None}


async def test_each_paragraph_of_prose_is_a_thought():
    outcome, _ = await run([chain("42.")])
    assert [step.content for step in outcome.steps] == [
        "First this.",
        "Then that. The answer is 42.",
        "42",
    ]


@pytest.mark.parametrize(
    ("prose", "output", "answer"),
    [
        ("The answer is 42", int, 42),
        ("So **the answer is:** $1,200.50.", float, 1200.5),
        ("The answer is 3? No. The answer is **4**.", int, 4),
        ("The answer is $1,200", str, "$1,200"),
        ("The answer is true.", bool, True),
        ("The answer is A*", str, "A*"),
        ("The answer is **A***.", str, "A*"),
        ("**The answer is A***", str, "A*"),
        ("**So the answer is 4.**", int, 4),
        ("**The answer is 4**.", int, 4),
        ("*The answer is Paris.*", str, "Paris"),
        ("2 * 3 = 6, so the answer is **kwargs", str, "**kwargs"),
        ("The answer is *.py", str, "*.py"),
        ("The answer is *", str, "*"),
        ("The answer is 2**10.\n", str, "2**10"),
        ("The answer is Washington, D.C.", str, "Washington, D.C."),
        ("The answer is cd ..", str, "cd .."),
        ("The answer is B.", str, "B"),
        ("It never concludes", str, "It never concludes"),
    ],
)
async def test_the_answer_is_read_from_the_end_of_the_prose(prose, output, answer):
    outcome, _ = await run([prose], {"output": output})
    assert (outcome.output, outcome.usage.turns) == (answer, 1)


async def test_an_answer_that_does_not_fit_is_recast_before_it_votes():
    script = [chain("42 cups"), 42, chain("42")]
    outcome, model = await run(script, {"output": int}, samples=2, max_parallel=1)
    assert (outcome.output, vote(outcome)["votes"]) == (42, {"42": 2})
    assert "42 cups" in model.requests[1].messages[-1].content


async def test_an_answer_with_parts_is_recast_from_the_whole_chain():
    outcome, model = await run([chain("as above"), {"a": 1}], {"output": dict[str, int]})
    assert outcome.output == {"a": 1}
    assert "First this." in model.requests[1].messages[-1].content


async def test_the_winner_is_validated_once():
    doubled = Annotated[int, AfterValidator(lambda number: number * 2)]
    script = [chain(answer) for answer in (1, 2, 3)]
    outcome, _ = await run(script, {"output": doubled}, samples=3, max_parallel=1)
    assert outcome.output == 2


async def test_the_majority_wins_however_it_writes_the_number():
    script = [chain(answer) for answer in ("7", "1,000", "9", "$1000.00", "1000.")]
    outcome, model = await run(script, samples=5, max_parallel=1, temperature=0.9)
    assert outcome.output == "1,000"
    assert vote(outcome) == {"agreement": 0.6, "votes": {"1,000": 3, "7": 1, "9": 1}}
    assert {request.temperature for request in model.requests} == {0.9}


async def test_chains_run_at_once_and_stop_when_the_lead_cannot_be_caught():
    everyone, cancelled = asyncio.Barrier(5), []

    async def reply(request):
        if await everyone.wait() < 3:
            return chain("42")
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(True)

    outcome, _ = await run(reply, samples=5)
    assert (outcome.output, outcome.usage.turns, len(cancelled)) == ("42", 3, 2)
    assert vote(outcome)["agreement"] == 1


async def test_chains_that_wait_their_turn_are_never_asked_for():
    _, model = await run([chain("42")] * 9, samples=9, max_parallel=1)
    assert len(model.requests) in (5, 6)  # the next may have begun as the vote was counted


async def test_answers_can_be_grouped_by_a_key():
    script = [chain("no"), chain("yes, sure"), chain("yes, of course")]
    outcome, _ = await run(script, samples=3, max_parallel=1, vote_key=lambda text: text[:2])
    assert outcome.output == "yes, sure"


async def test_an_unreadable_chain_loses_only_its_own_vote():
    script = ["???", listed("42"), listed("42")]
    outcome, _ = await run(script, {"retries": 0}, steps=3, samples=3, max_parallel=1)
    assert (outcome.output, outcome.diagnostics[0].code) == ("42", "sample_lost")
    outcome, _ = await run(["???"] * 3, {"retries": 0}, steps=3, samples=3)
    assert outcome.status == "error"


async def test_tools_that_it_will_not_use_are_reported():
    def clock() -> str:
        return "noon"

    outcome, _ = await run([chain("42")], {"tools": [clock]})
    assert [found.code for found in outcome.diagnostics] == ["tools_unused"]


async def test_a_single_chain_uses_a_temperature_that_is_given():
    _, model = await run([chain("42")], temperature=0.2)
    assert model.requests[0].temperature == 0.2


async def test_the_order_of_an_answers_fields_does_not_split_the_vote():
    script = [listed(answer) for answer in ({"a": 9}, {"a": 1, "b": 2}, {"b": 2, "a": 1})]
    outcome, _ = await run(script, {"output": dict[str, int]}, steps=3, samples=3, max_parallel=1)
    assert outcome.output == {"a": 1, "b": 2}
