"""A new plan gets fresh values after a write, and still repeats no side effect."""

import pytest

from ponder import Agent, Call, ToolError, tool
from ponder.engines import PlanAndExecute
from ponder.testing import ScriptedModel


class Warehouse:
    def __init__(self):
        self.count, self.reported = 4, []

    @tool(repeatable=True)
    def stock(self) -> int:
        return self.count

    def add(self, count: int) -> None:
        self.count += count

    @tool(repeatable=True)
    def reset(self, count: int) -> None:
        self.count = count

    def report(self, count: int) -> None:
        self.reported.append(count)

    def fax(self) -> None:
        raise ToolError("No answer.")

    async def run(self, *plans, stop_reason=None, **options):
        async def count(run):
            return (await run.act([Call("stock")]))[0].value

        tools = [self.stock, self.add, self.reset, self.report, self.fax]
        model = ScriptedModel([*({"steps": steps} for steps in plans), "Done."])
        agent = Agent(model, tools=tools, engine=PlanAndExecute(executor=count, **options))
        outcome = await agent.run("Restock", run_id="r")
        assert outcome.stop_reason == stop_reason
        assert (await agent.replay("r")).plan == outcome.plan
        return outcome


def step(id, name, needs="", **arguments):
    call = {"tool": name, "arguments": arguments} if name else {}
    return {"id": id, "description": name or "Count the stock", "needs": list(needs), **call}


@pytest.mark.parametrize("read", ["stock", None], ids=["call", "sub-task"])
@pytest.mark.parametrize("id", ["1", "7"])
@pytest.mark.parametrize(("write", "count"), [("add", 10), ("reset", 6)])
async def test_a_read_is_made_again_after_an_earlier_plans_write(read, id, write, count):
    house = Warehouse()
    first = [step("1", read), step("2", write, "1", count=6), step("3", "fax", "2")]
    await house.run(first, [step(id, read), step("8", "report", count="{{" + id + "}}")])
    assert house.reported == [count]


@pytest.mark.parametrize("id", ["1", "7"])
@pytest.mark.parametrize(("needs", "parallel"), [("5", True), ("", False)])
async def test_a_read_is_made_again_after_the_new_plans_own_write(id, needs, parallel):
    house = Warehouse()
    second = [step("5", "add", count=6), step(id, "stock", needs)]
    second += [step("8", "report", count="{{" + id + "}}")]
    await house.run([step("1", "stock"), step("2", "fax")], second, parallel=parallel)
    assert house.reported == [10]


@pytest.mark.parametrize("ids", ["12", "56"])
async def test_a_restated_side_effect_is_not_repeated_with_fresh_inputs(ids):
    def doubling(read, write):
        return [step(read, "stock"), step(write, "add", count="{{" + read + "}}")]

    house = Warehouse()
    second = [*doubling(*ids), step("8", "stock", ids[1]), step("9", "report", count="{{8}}")]
    await house.run([*doubling("1", "2"), step("3", "fax", "2")], second)
    assert (house.count, house.reported) == (8, [8])


async def test_a_reference_to_an_earlier_plans_step_gets_what_that_step_read():
    house = Warehouse()
    first = [step("1", "stock"), step("2", "add", "1", count=6), step("3", "fax", "2")]
    await house.run(first, [step("4", "report", count="{{1}}")])
    assert house.reported == [4]


async def test_with_no_write_a_read_is_reused():
    second = [step("3", "stock"), step("4", "report", count="{{3}}")]
    outcome = await Warehouse().run([step("1", "stock"), step("2", "fax")], second)
    assert outcome.results("stock") == [4]


async def test_in_order_a_read_is_made_again_after_a_repeatable_write_that_did_not_need_it():
    house, first = Warehouse(), [step("1", "stock"), step("2", "reset", count=6), step("3", "fax")]
    await house.run(first, [step("4", "stock"), step("5", "report", count="{{4}}")], parallel=False)
    assert house.reported == [6]


async def test_a_plan_that_gives_up_on_a_failure_still_reads_again():
    first = [step("1", "stock"), step("2", "add", "1", count=6), step("3", "fax", "2")]
    outcome = await Warehouse().run(first, [step("4", "stock")], stop_reason="step_failed")
    assert outcome.results("stock") == [4, 10]
