"""A reply that is right is taken as it is, and one that only shows a call runs nothing."""

import json
from decimal import Decimal

import pytest
from pydantic import BaseModel
from support.scripts import MODES, Chunked, errors, gist, made, raw, stock, streamed

from ponder import Agent, Call, Restart, TextDelta, tool
from ponder.core.model import Profile
from ponder.testing import ScriptedModel

CALL = '{"name": "stock", "arguments": {"sku": "A1"}}'
TAGGED = f"<tool_call>{CALL}</tool_call>"
LABELLED = 'Action: stock\nAction Input: {"sku": "A1"}'
ANSWERS = {"native": "Four.", "json": '{"answer": "Four."}', "text": "Final Answer: Four."}


async def run(reply, mode="native", *, repairs=False, tools=(stock,), **settings):
    def agent():
        script = [raw(reply) if isinstance(reply, str) else reply, "Asked again."]
        model = ScriptedModel(script, tool_calls=mode, repairs=repairs)
        return Agent(model, tools=tools, **settings)

    outcome = await agent().run("What of A1?")
    assert gist((await streamed(agent(), "What of A1?"))[0]) == gist(outcome)
    return outcome


def test_every_repair_is_off_by_default():
    assert Profile() == Profile().with_repairs(False) != Profile().with_repairs()


@pytest.mark.parametrize(
    "answer",
    [
        f"The log has `{TAGGED}` in it.",
        f"The log has this line:\n{TAGGED}",
        f"{TAGGED} is what the log says.",
        f"```xml\n{TAGGED}\n```",
        f"```json\n{CALL}\n```",
        CALL,
        LABELLED,
        "End the template so:\n```\n</think>\n```\nThen restart.",
        "End the template with\n</think>\nand restart.",
        "Reasoning ends at </think> and the answer follows.",
        "Wrap it: <think>so</think>.",
        "<think> opens a block of reasoning.",
        f"A model writes `{TAGGED}` after </think> only.",
    ],
)
async def test_a_native_answer_is_whole_and_runs_nothing(answer):
    outcome = await run(answer)
    assert (outcome.output, made(outcome)) == (answer, [])


@pytest.mark.parametrize(
    "answer", [f"It has `{TAGGED}` in it.", f"So:\n```\n{TAGGED}\n</think>\n```\nSee?"]
)
async def test_the_repairs_leave_quoted_code_alone_too(answer):
    outcome = await run(answer, repairs=True)
    assert (outcome.output, made(outcome)) == (answer, [])


@pytest.mark.parametrize("mode", ["json", "text"])
@pytest.mark.parametrize(
    "reply",
    [
        f"You could send {CALL}, but I won't.",
        f"For example:\n```json\n{CALL}\n```",
        f"{CALL}\nThat is how a call looks.",
        f"For example:\n```\n{LABELLED}\n```",
        "It went wrong. Action: stock Action Input: A1 was the last line.",
    ],
)
async def test_an_example_amid_prose_is_not_run(mode, reply):
    outcome = await run(reply, mode)
    assert (outcome.output, made(outcome)) == ("Asked again.", [])


@pytest.mark.parametrize("mode", ["json", "text"])
@pytest.mark.parametrize(
    "reply", [CALL, f"```json\n{CALL}\n```", LABELLED, f"Thought: Run\n```\nls\n```\n{LABELLED}"]
)
async def test_a_call_in_proper_form_needs_no_repair(mode, reply):
    assert (await run(reply, mode)).results("stock") == [7]


async def test_an_example_does_not_hide_the_answer_after_it():
    outcome = await run(f"Thought: Like\n```\n{LABELLED}\n```\nFinal Answer: Use ```.", "text")
    assert (outcome.output, made(outcome)) == ("Use ```.", [])


@pytest.mark.parametrize("repairs", [False, True])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("opening", ["", "<think>", "<think>It ends at `</think>`. "])
@pytest.mark.parametrize("ending", [" no need.", " no ", "\n", "", "\n```", " it's `odd"])
@pytest.mark.parametrize("rehearsed", [TAGGED, CALL, f"Maybe\n{LABELLED}"])
async def test_a_rehearsed_call_never_runs(rehearsed, ending, opening, mode, repairs):
    outcome = await run(
        f"{opening}{rehearsed}{ending}</think>{ANSWERS[mode]}", mode, repairs=repairs
    )
    assert made(outcome) == []
    if opening or mode != "native" or CALL in rehearsed:
        assert outcome.output == "Four."


@pytest.mark.parametrize("repairs", [False, True])
@pytest.mark.parametrize("mode", ["json", "text"])
@pytest.mark.parametrize(
    "reply",
    [
        f"Thought: no final answer: yet\n{LABELLED}\nNo.</think>It is four.",
        f"{CALL}\nFinal Answer: no.</think>It is four.",
        f"{LABELLED}\nSkip `stock`</think>```\nFinal Answer: 4\n```",
    ],
)
async def test_a_rehearsed_call_does_not_run_whatever_follows(reply, mode, repairs):
    assert made(await run(reply, mode, repairs=repairs)) == []


@pytest.mark.parametrize("repairs", [False, True])
@pytest.mark.parametrize("mode", ["json", "text"])
async def test_a_closing_tag_may_be_an_argument_or_part_of_an_answer(mode, repairs):
    text = "A1 ends\n</think>\nor so.</think> Then go on."
    assert made(await run(Call("stock", {"sku": text}), mode, repairs=repairs)) == [
        ("stock", {"sku": text})
    ]
    model = ScriptedModel([text], tool_calls=mode, repairs=repairs)
    assert (await Agent(model, tools=[stock]).run("Go")).output == text


@pytest.mark.parametrize("ending", ["\n", "."])
async def test_prose_before_a_lone_closing_tag_is_reasoning_for_a_small_model(ending):
    assert (await run(f"Two and two{ending}</think>Four.", repairs=True)).output == "Four."


async def test_text_that_proves_to_be_reasoning_is_withdrawn_at_once():
    events, answer = [], "Four, as any child knows."
    model = Chunked([raw(f"Two and two.</think>{answer}")], [3], repairs=True)
    await Agent(model).run("Go", on_event=events.append)
    restart = next(i for i, event in enumerate(events) if isinstance(event, Restart))
    pieces = [event.text for event in events[restart:] if isinstance(event, TextDelta)]
    assert ("".join(pieces), max(map(len, pieces)) <= 4) == (answer, True)


async def test_an_answer_rehearsed_in_json_is_not_streamed():
    events = []
    model = Chunked(
        [raw('Say {"answer": "Five."}?</think>{"answer": "Four."}')], [3], tool_calls="json"
    )
    await Agent(model, tools=[stock]).run("Go", on_event=events.append)
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "Four."


@pytest.mark.parametrize("repairs", [False, True])
@pytest.mark.parametrize("mode", MODES)
async def test_a_name_in_another_case_is_not_guessed(mode, repairs):
    outcome = await run(Call("Stock", {"sku": "A1"}), mode, repairs=repairs)
    assert "does not exist" in errors(outcome)[0]
    assert "stock" in errors(outcome)[0]
    assert outcome.results("stock") == []


@pytest.mark.parametrize("mode", MODES)
async def test_two_equal_calls_in_a_reply_are_two_calls(mode):
    calls = [Call("stock", {"sku": "A1"})] * 2
    outcome = await run(calls, mode, tools=[tool(stock, repeatable=True)])
    assert outcome.results("stock") == [7, 7]


class Pin(BaseModel):
    version: str
    weight: float


async def test_a_number_keeps_its_digits_where_text_is_wanted():
    got = []

    def install(version: str | None, also: list[str], pin: Pin, price: Decimal):
        got.extend([version, also, pin, price])

    price = "0.12345678901234567891"
    written = f'{{"version": 3.10, "also": [1.50, 1e3], "price": {price}, '
    written += '"pin": {"version": 2.0, "weight": 2.50}}'
    await run(raw("", Call("install", written)), tools=[install])
    assert got[:4] == ["3.10", ["1.50", "1e3"], Pin(version="2.0", weight=2.5), Decimal(price)]


@pytest.mark.parametrize("reply", ['{"answer": 3.10}', "Final Answer: 3.10"])
async def test_an_answer_keeps_its_digits(reply):
    assert (await run(reply, "json")).output == "3.10"


async def test_a_typed_answer_keeps_its_digits():
    outcome = await run('{"version": 3.10, "weight": 1.0}', output=Pin)
    assert outcome.output == Pin(version="3.10", weight=1)


@pytest.mark.parametrize(
    ("reply", "repairs", "output"),
    [
        ("As [1] shows, there are none.", False, [2]),
        ("Not\n[1]\nbut\n[3]", False, [2]),
        ("They are:\n```json\n[1]\n```", False, [1]),
        ("They are [1], I think.", True, [2]),
    ],
)
async def test_a_typed_answer_is_not_picked_out_of_a_sentence(reply, repairs, output):
    model = ScriptedModel([reply, json.dumps([2])], repairs=repairs)
    assert (await Agent(model, output=list[int]).run("Go")).output == output


async def test_a_label_inside_an_answer_without_tools_does_not_cut_it():
    answer = "A ReAct reply ends like this:\nFinal Answer: 4"
    assert (await run(answer, "text", tools=[])).output == answer
