"""What the query toolkits do only for a small model, and leave alone for a strong one."""

import sqlite3
from contextlib import closing

import pytest

from ponder import Agent, Call, ToolError
from ponder.engines import Reflect
from ponder.testing import ScriptedModel
from ponder.toolkits import CSVToolkit, SQLToolkit

QUERY = "SELECT count(*) FROM pets"
PETS = "name,kind,age\nRex,dog,3\nTom,cat,5\n"


@pytest.fixture(params=["sql", "csv"])
def pets(request, tmp_path):
    """Makes a toolkit over one table, given its options."""
    with closing(sqlite3.connect(tmp_path / "pets.db")) as db:
        db.executescript("CREATE TABLE pets (name, kind, age); INSERT INTO pets VALUES (1, 2, 3);")
    (tmp_path / "pets.csv").write_text(PETS)
    kind, name = (SQLToolkit, "pets.db") if request.param == "sql" else (CSVToolkit, "pets.csv")
    return lambda **options: kind(tmp_path / name, **options)


@pytest.mark.parametrize("engine", ["react", Reflect(verify=lambda draft: True)])
@pytest.mark.parametrize("small", [True, False])
async def test_only_a_small_model_is_shown_example_queries(pets, engine, small):
    model = ScriptedModel(["Two."], repairs=small)
    outcome = await Agent(model, tools=pets(), engine=engine).run("How many?")
    system = model.requests[0].messages[0].content
    assert ("? SELECT" in system, "pets(name, kind, age)" in system) == (small, True)
    assert outcome.model_calls[0].request.messages[0].content == system


async def test_your_own_examples_are_shown_to_every_model(pets):
    model = ScriptedModel(["Two."])
    await Agent(model, tools=pets(examples=f"How many? {QUERY}")).run("Hi")
    assert QUERY in model.requests[0].messages[0].content


@pytest.mark.parametrize("small", [True, False])
async def test_a_small_model_is_not_offered_a_list_of_the_tables_that_it_sees(pets, small):
    model = ScriptedModel(["Two."], repairs=small)
    await Agent(model, tools=pets()).run("How many?")
    names = {tool.name for tool in model.requests[0].tools}
    assert names.isdisjoint({"sql_list_tables", "csv_info"}) is small


@pytest.mark.parametrize("mode", ["native", "json", "text"])
@pytest.mark.parametrize(
    ("output", "query", "answer"),
    [
        (str, QUERY, "Two."),
        (str, f"```sql\n{QUERY}\n```", "Two."),
        (list[str], [QUERY], ["2"]),
        (list[str], [QUERY, QUERY], ["2"]),
    ],
)
async def test_a_query_is_not_an_answer(pets, mode, output, query, answer):
    toolkit = pets()
    call = Call(toolkit.tools[0].name, {"query": QUERY})
    model = ScriptedModel([query, call, answer], tool_calls=mode, repairs=True)
    agent = Agent(model, tools=toolkit, output=output)
    outcome = await agent.run("How many?", run_id="r")
    assert (outcome.output, len(outcome.results(call.name))) == (answer, 1)
    assert (await agent.replay("r")).output == answer


async def test_a_model_that_only_ever_gives_the_query_does_not_end_ok(pets):
    model = ScriptedModel(lambda request: QUERY, repairs=True)
    outcome = await Agent(model, tools=pets()).run("How many?")
    assert outcome.stop_reason == "unreadable"


@pytest.mark.parametrize(
    ("small", "instructions", "tasks"),
    [
        (False, None, ["How many?"]),
        (True, "Reply with SQL alone.", ["How many?"]),
        (True, None, ["Write a query that lists them.", "And to count them?"]),
    ],
)
async def test_a_query_that_may_be_wanted_stays_the_answer(pets, small, instructions, tasks):
    model = ScriptedModel([QUERY] * len(tasks), repairs=small)
    agent = Agent(model, tools=pets(), instructions=instructions)
    assert [(await agent.run(task, thread="t")).output for task in tasks] == [QUERY] * len(tasks)


async def test_a_select_with_no_table_is_not_told_that_its_column_is_misspelt(pets):
    run = pets().tools[0]
    with pytest.raises(ToolError, match="No column age in that SELECT"):
        await run("SELECT age - (SELECT min(age) FROM pets)")
