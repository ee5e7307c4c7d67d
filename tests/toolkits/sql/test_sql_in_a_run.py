import asyncio
from datetime import date

from ponder import Agent, Approve, Call, Reject
from ponder.testing import ScriptedModel
from ponder.toolkits import QueryResult, SQLToolkit


def query(sql):
    return Call("sql_query", {"query": sql})


async def test_the_model_repairs_its_query_and_the_rows_reach_the_caller(shop):
    sql = "SELECT updated_at FROM t WHERE id = 1"
    model = ScriptedModel([query("SELECT updated FROM t"), query(sql), "On the leap day."])
    outcome = await Agent(model, tools=[SQLToolkit(shop.url)]).run("When?")

    day = "2024-02-29" if shop.kind == "sqlite" else date(2024, 2, 29)
    assert outcome.results("sql_query") == [QueryResult(sql, ["updated_at"], [[day]])]
    assert "customer(id, name)" in model.requests[0].messages[0].content
    assert "nearest: t.updated_at" in model.requests[1].messages[-1].content
    assert "updated_at\n2024-02-29" in model.requests[2].messages[-1].content


async def test_a_write_waits_for_a_person(new_shop):
    shop = new_shop("sqlite")
    script = [query("SELECT 1"), query("DROP TABLE t"), query("DELETE FROM secret"), "Done."]
    toolkit = SQLToolkit(shop.url, read_only=False, approval=True)
    agent, before = Agent(ScriptedModel(script), tools=[toolkit]), shop.contents()

    outcome = await agent.run("Tidy up.")
    for answer in (Reject(), Approve()):
        assert (outcome.status, shop.contents()) == ("paused", before)
        outcome = await agent.resume(outcome.run_id, {outcome.pauses[0].id: answer})
    assert (outcome.status, shop.contents()) == ("ok", before | {"secret": []})


async def test_a_function_that_hangs_is_given_up_on():
    async def execute(sql):
        await asyncio.Event().wait()

    model = ScriptedModel([query("SELECT 1"), "No answer."])
    outcome = await Agent(model, tools=[SQLToolkit(execute, timeout=0.05)]).run("Count.")
    assert outcome.status == "ok"
    assert "0.05" in model.requests[1].messages[-1].content


async def test_a_database_that_refuses_the_login_ends_the_run_before_any_model_call(postgres):
    model = ScriptedModel([])
    toolkit = SQLToolkit(postgres.url.replace(postgres.password, "hunter2"))
    outcome = await Agent(model, tools=[toolkit]).run("Count.")
    assert (outcome.status, model.requests) == ("error", [])
    assert "Can't connect to the database" in str(outcome.error)
    assert "hunter2" not in repr(outcome)
