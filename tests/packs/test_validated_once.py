"""An answer that is plain data, such as a TypedDict, meets its validators once."""

from typing import Annotated

import pytest
from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from ponder import Agent, Approve, Call
from ponder.engines import Supervisor
from ponder.packs import Finalising, Guard, HumanGate, Pack, map_text
from ponder.testing import ScriptedModel


class Refund(TypedDict):
    cents: Annotated[int, Field(le=1000), AfterValidator(lambda euros: euros * 100)]
    note: str


async def signed(_, answer):
    return answer | {"note": "Signed"}


async def loud(_, answer):
    return map_text(answer, str.upper)


def above(agent, **options):
    return Agent(engine=Supervisor([agent], routing="round_robin", **options), output=Refund)


def calling(agent):
    model = ScriptedModel([Call("agent", {"task": "Go"}), {"cents": 1, "note": ""}])
    outer = Agent(model, name="outer", tools=[agent.as_tool()], output=Refund)
    return outer.configure(Finalising(mode="last_result"))


WAYS = {
    "reflect": lambda a: a.replace(engine="reflect").use(HumanGate(review=True)),
    "copy": lambda a: a.use(Pack("sign", after=signed)),
    "mapped": lambda a: a.use(Pack("loud", after=loud)),
    "guard": lambda a: a.use(Guard(output=lambda text: text.replace("ok", "fine"))),
    "stopped": lambda a: a.replace(stop_when=lambda state: state.answer is not None),
    "passed on": lambda a: above(a, pass_through=True),
    "merged": lambda a: above(a, aggregator=lambda reports: reports[0].output),
    "tool": calling,
}


@pytest.mark.parametrize("euros", [5, 500])  # the second would not pass a second time
@pytest.mark.parametrize("way", WAYS)
async def test_validators_run_once(way, euros):
    model = ScriptedModel([{"cents": euros, "note": "ok"}, {"feedback": "", "score": 1}])
    agent = WAYS[way](Agent(model, output=Refund))
    if (outcome := await agent.run("Refund")).pauses:
        outcome = await agent.resume(outcome.run_id, {outcome.pauses[0].id: Approve()})
    assert outcome.output["cents"] == euros * 100


async def test_a_part_that_a_step_changes_is_validated():
    async def raised(_, answer):
        return answer | {"cents": 7}

    agent = Agent(ScriptedModel([{"cents": 5, "note": ""}]), output=Refund)
    assert (await agent.use(Pack("raise", after=raised)).run("Refund")).output["cents"] == 700
