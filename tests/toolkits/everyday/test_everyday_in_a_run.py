from decimal import Decimal

from ponder import Agent, Approve, Call, ToolContext
from ponder.testing import ScriptedModel
from ponder.toolkits import DateToolkit, FileToolkit, calculator, json_query
from ponder.tools import cached


async def test_an_agent_reads_calculates_and_writes_once_approved(tmp_path):
    calls = [
        Call("json_query", {"data": '{"price": 19.99}', "query": "price"}),
        Call("calculator", {"expression": "19.99 * 3"}),
        Call("date_add", {"date": "2024-02-01", "amount": 30}),
        Call("file_write", {"path": "bill.txt", "text": "59.97"}),
    ]
    tools = [json_query, calculator, DateToolkit(), FileToolkit(tmp_path)]
    agent = Agent(ScriptedModel([*calls, "Saved."]), tools=tools)

    paused = await agent.run("Write the bill.")
    assert (paused.status, list(tmp_path.iterdir())) == ("paused", [])
    outcome = await agent.resume(paused.run_id, {paused.pauses[0].id: Approve()})
    assert (tmp_path / "bill.txt").read_text() == "59.97"
    assert [outcome.results(call.name) for call in calls[:3]] == [
        [19.99],
        [Decimal("59.97")],
        ["2024-03-02 (Saturday)"],
    ]


async def test_a_cached_tool_serves_each_user_their_own_result():
    @cached
    def whoami(ctx: ToolContext[str]) -> str:
        return ctx.deps

    agent = Agent(ScriptedModel([Call("whoami", {}), "You."] * 2), tools=[whoami])
    for user in ("ada", "bo"):
        assert (await agent.run("Who am I?", deps=user)).results("whoami") == [user]
