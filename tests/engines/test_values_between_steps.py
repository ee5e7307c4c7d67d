"""A result reaches a later step of a plan, or a script, as the model would read it."""

from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BaseModel, computed_field

from ponder import Agent, Call
from ponder.testing import ScriptedModel


class Shelf(NamedTuple):
    reserved: int
    free: int


class Bill(BaseModel, extra="forbid"):
    cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]

    @computed_field
    @property
    def tax(self) -> int:
        return self.cents // 5


def shelf() -> Shelf:
    return Shelf(3, 9)


def bill() -> Bill:
    return Bill(cents=5)


def note(bill: Bill, numbers: list[int], pair: list[int]) -> list[int]:
    return [bill.cents, *numbers, *pair]


async def test_a_plan_hands_on_objects_names_and_positions():
    arguments = {
        "bill": "{{b}}",
        "numbers": ["{{s.0}}", "{{s.free}}", "{{b.tax}}"],
        "pair": "{{s}}",
    }
    steps = [
        {"id": "s", "description": "Count", "tool": "shelf"},
        {"id": "b", "description": "Price", "tool": "bill"},
        {"id": "n", "description": "Note", "tool": "note", "arguments": arguments},
    ]
    model = ScriptedModel([{"steps": steps}, "Noted."])
    agent = Agent(model, tools=[shelf, bill, note], engine="plan", store="memory")
    outcome = await agent.run("Go")
    assert outcome.results("note") == [[500, 3, 9, 100, 3, 9]]
    assert (await agent.replay(outcome.run_id)).status == "ok"


async def test_a_script_reads_names_positions_and_computed_fields():
    code = "s = shelf()\nprint(s[0], s.free, bill()['tax'])"
    model = ScriptedModel([Call("run_python", {"code": code}), "Read."])
    await Agent(model, tools=[shelf, bill], engine="code").run("Go")
    assert model.requests[-1].messages[-1].content == "3 9 100"


async def test_a_script_hands_on_a_result_without_its_validators_running_again():
    model = ScriptedModel([Call("run_python", {"code": "note(bill(), [], [])"}), "Noted."])
    agent = Agent(model, tools=[bill, note], engine="code", store="memory")
    outcome = await agent.run("Go")
    assert outcome.results("note") == [[500]]
    assert (await agent.replay(outcome.run_id)).status == "ok"
