import random
from decimal import Decimal

import pytest

from ponder import Agent, Approve, Call, tool
from ponder.engines import Supervisor
from ponder.testing import ScriptedModel
from ponder.toolkits import CSVToolkit

SALES = "region,amount\nNorth,1204.50\nSouth,830.25\n"
TOTAL = {"query": "SELECT sum(amount) FROM data"}


async def checked(result, answer, task="Look."):
    def look():
        return result

    agent = Agent(ScriptedModel([Call("look"), answer]), tools=[look], check_figures=True)
    return await agent.run(task)


def codes(outcome):
    return [each.code for each in outcome.diagnostics]


@pytest.mark.parametrize(
    ("result", "answer"),
    [
        (94213.456, "$94,213.46"),
        (94213.456, "94.213,5 €"),
        (94213.456, "94\u202f213"),
        (94213.456, "94,000"),
        (94213.456, "94.2k"),
        (1234567, "1.2 million"),
        (1234567, "12,34,567"),
        (1234567, "123万円"),
        (123, "about 120"),
        (0.4567, "45.7%"),
        (45.67, "46 percent"),
        (-12.5, "It fell by 12.5."),
        (1.5e-07, "0.00000015"),
        (42, "٤٢"),
        ({"price_cents": 1250}, "$12.50"),
        ({"Milliseconds": 393599}, "6.6 minutes"),
        ({"sizeInBytes": 5 * 2**20}, "5 MB"),
        (["a", "b", "c"], "There are 3."),
        ("[100,200]", "200"),
        ("a,3,400,12", "400"),
        ("2024-05-17", "in 2024"),
        ("card_7504069", "card 7504069"),
    ],
)
async def test_a_figure_is_traced_through_rounding_and_units(result, answer):
    outcome = await checked(result, answer)
    assert ([f.origin for f in outcome.figures], codes(outcome)) == (["result"], [])


@pytest.mark.parametrize(
    ("result", "answer"),
    [
        (94213.456, "94,213.5 or 94,231"),
        (94213.456, "90,000"),
        (123, "120"),
        (6, "There are 7 engineers."),
        (1234567, "1.3 million"),
        (1234567, "1.2 billion"),
        (0.4567, "4.6%"),
        ({"price": 1250}, "$12.50"),
        ("2024-05-17 10:30", "17 orders"),
        ("HAT136", "136 seats"),
    ],
)
async def test_a_wrong_figure_is_not(result, answer):
    outcome = await checked(result, answer)
    assert (outcome.figures[-1].origin, outcome.output) == (None, answer)
    assert outcome.figures[-1].text in outcome.diagnostics[0].message


async def test_dates_ids_citations_and_list_numbers_are_no_figures():
    answer = (
        "1. On May 20, 2024 at 7:30 PM, or 2024-05-21, or 3. März 2025, take HAT136 [2].\n"
        "2) The 3rd, in Q4, is at https://example.com/7/8, on the card ending in 7447."
    )
    assert (await checked("", answer)).figures == []


async def test_arithmetic_on_stated_figures_is_redone():
    outcome = await checked([122, 183, 40], "In all 345: 122, 183 (up 50%) and 40. Not 354.")
    assert [(f.text, f.origin) for f in outcome.figures if f.origin != "result"] == [
        ("345", "computed"),
        ("50", "computed"),
        ("354", None),
    ]


async def test_a_figure_links_to_its_query_and_the_check_is_on_for_data():
    script = [Call("csv_query", TOTAL), "The regions sold 2,034.75, against a goal of 1,900."]
    with CSVToolkit(data=SALES) as sales:
        outcome = await Agent(ScriptedModel(script), tools=[sales]).run("Did we reach 1900?")
    total, goal = outcome.figures
    (step,) = (s for s in outcome.steps if s.type == "tool_result" and s.key == total.key)
    assert (total.tool, total.arguments, step.arguments) == ("csv_query", TOTAL, TOTAL)
    assert outcome.output[total.start : total.end] == "2,034.75"
    assert (goal.origin, codes(outcome)) == ("task", [])
    assert outcome.to_dict()["figures"][0]["key"] == step.key


@pytest.mark.parametrize(
    ("has_data", "option", "told"),
    [(True, None, True), (True, False, False), (False, None, False), (False, True, True)],
)
async def test_where_it_is_on(has_data, option, told):
    with CSVToolkit(data=SALES) as sales:
        tools = [sales] if has_data else []
        outcome = await Agent(ScriptedModel(["7,777"]), tools=tools, check_figures=option).run("?")
    assert codes(outcome) == ["untraced_figure"] * told
    assert outcome.figures[0].origin is None


@pytest.mark.parametrize("as_tool", [True, False])
async def test_a_sub_agent_cannot_vouch_for_a_figure(as_tool):
    answer = "2,034.75 and 5,555"
    with CSVToolkit(data=SALES) as sales:
        model = ScriptedModel([Call("csv_query", TOTAL), answer])
        analyst = Agent(model, tools=[sales], name="analyst", description="Sums.", skills=["sum"])
        if as_tool:
            script = [Call("analyst", {"task": "Is the sum 5555?"}), answer]
            lead = Agent(ScriptedModel(script), tools=[analyst.as_tool()])
        else:
            lead = Agent(ScriptedModel([answer]), engine=Supervisor([analyst], routing="skills"))
        outcome = await lead.run("The sum?")
    assert [f.tool for f in outcome.figures] == ["csv_query", None]
    assert codes(outcome) == ["untraced_figure"]


async def test_earlier_results_count_and_earlier_answers_do_not():
    @tool(approval=True)
    def look():
        return 4321

    model = ScriptedModel([Call("look"), "4321 or 987", "4321 or 987"])
    agent = Agent(model, tools=[look], check_figures=True)
    paused = await agent.run("Look.", thread="t")
    first = await agent.resume(paused.run_id, {paused.pauses[0].id: Approve()})
    second = await agent.run("Again?", thread="t")
    assert [f.origin for f in first.figures + second.figures] == ["result", None, "history", None]
    assert codes(await agent.resume(first.run_id)) == ["untraced_figure"]


async def test_any_rounding_is_traced_and_any_text_is_survived():
    chance = random.Random(0)
    values = [Decimal(chance.randrange(10**9)) / 10**4 for _ in range(100)]
    rounded = [f"{value:,.{chance.randrange(4)}f}" for value in values]
    outcome = await checked(values, "; ".join(rounded))
    assert [(f.text, f.origin) for f in outcome.figures] == [(text, "result") for text in rounded]
    noise = ["".join(chance.choices("0019.,e-: %$a_['\n٤²", k=5000)) for _ in range(2)]
    outcome = await checked(noise[0] + "9" * 9000, noise[1] + " 1," * 900 + "7" * 9000)
    assert all(outcome.output[f.start : f.end] == f.text for f in outcome.figures)
