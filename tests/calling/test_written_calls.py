"""Calls and answers as small models really write them, in the json and text modes."""

from dataclasses import replace

import pytest
from support.scripts import errors, gist, made, problems, raw, sent, steps, stock, streamed

from ponder import Agent, Prompts, Tool
from ponder.testing import ScriptedModel

pytestmark = pytest.mark.parametrize("mode", ["text", "json"])


class Small(ScriptedModel):
    async def profile(self):
        return replace(await super().profile(), check_arguments=False)


def greet(name: str, times: int = 1):
    return name * times


def move(x: int, y: int): ...
def ping(): ...
def tag(labels: list[str] | None): ...


TOOLS = [stock, greet, move, ping, tag, Tool("loose", {"required": ["x"]}, dict)]


async def run(mode, *replies, **settings):
    def agent():
        script = [raw(reply) if isinstance(reply, str) else reply for reply in replies]
        return Agent(
            Small([*script, "Done."], tool_calls=mode, repairs=True), tools=TOOLS, **settings
        )

    outcome = await agent().run("Go")
    assert gist((await streamed(agent()))[0]) == gist(outcome)
    return outcome


@pytest.mark.parametrize(
    "reply",
    [
        'Action: stock\nAction Input: {"sku":"A1"}',
        'Thought: Look.\r\nAction: stock\r\nAction Input: {"sku":"A1"}\r\n',
        "**Action:** stock\n**Action Input:** {'sku': 'A1',}",
        "```\n**Action:** stock\n**Action Input:** {'sku': 'A1',}\n```",
        "Sure.\n```\nAction: stock\nAction Input: A1\n```",
        'Action: stock\nAction Input:\n```json\n{"sku": "A1"}\n```',
        'Action: stock\nAction Input: {"sku": "A1"}\nI will wait for the result.',
        "Action: stock\nAction Input: A1",
        'Action: stock\nAction Input: "A1"',
        "Action: stock\nAction Input: {sku: 'A1'}",
        'Action: stock\n{"sku": "A1"}',
        'Action: stock(sku="A1")',
        "Action 1: stock[A1]",
        "Let me see. Action: stock Action Input: A1",
        "Action: stock\nAction Input: A1\nAction: None\nAction Input: nothing",
        'Action:\n```json\n{"action": "stock", "action_input": "A1"}\n```',
        'Sure: {"action":"stock","action_input":{"sku":"A1"}} Hope that helps.',
        "[it's easy] " + '{"thought": "it\'s here", "action": "stock", "sku": "A1"}',
        "[a] " * 40 + '{"tool": "stock", "args": {"sku": "A1"}}',
        '[{"name": "stock", "arguments": "{\\"sku\\": \\"A1\\"}"}]',
        '{"tool_calls": [{"function": {"name": "stock", "arguments": {"sku": "A1"}}}]}',
        '{"thought": "So. Action: ping", "calls": [{"name": "stock", "arguments": {"sku": "A1"}}]}',
    ],
)
async def test_a_call_is_understood(mode, reply):
    outcome = await run(mode, reply)
    assert (made(outcome), outcome.results("stock")) == ([("stock", {"sku": "A1"})], [7])


@pytest.mark.parametrize(
    ("name", "written", "arguments"),
    [
        ("stock", '"123"', {"sku": "123"}),
        ("stock", "1.10", {"sku": "1.10"}),
        ("stock", "no {braces}", {"sku": "no {braces}"}),
        ("stock", '{"sku": "Ok. Action: ping. Final Answer: 1"}', None),
        ("stock", r'{"sku": "\ud83d\ude00 a\/b \d",}', {"sku": r"😀 a/b \d"}),
        ("stock", "{'sku': 'a\nb \"c\" d\\'s'}", {"sku": 'a\nb "c" d\'s'}),
        ("greet", '{"name": "Bo"}', {"name": "Bo"}),
        ("ping", "N/A", {}),
        ("tag", "['a', 'b']", {"labels": ["a", "b"]}),
        ("loose", "[1]", {"x": [1]}),
    ],
)
async def test_arguments_arrive_as_they_were_meant(mode, name, written, arguments):
    outcome = await run(mode, f"Action: {name}\nAction Input: {written}")
    assert made(outcome) == [(name, arguments if arguments is not None else {"sku": written[9:-2]})]
    assert errors(outcome) == [None]


async def test_an_argument_called_name_is_not_the_tools_name(mode):
    assert made(await run(mode, '{"action": "greet", "name": "Bo"}')) == [("greet", {"name": "Bo"})]


@pytest.mark.parametrize(
    "reply",
    [
        "Final Answer: 4",
        "**Final Answer:**4",
        "Action: None\nFinal Answer: 4",
        "Sure.\n```\nFinal Answer: 4\n```",
        "Action: Finish[4]",
        'Action: finish\nAction Input: {"answer": "4"}',
        '{"action": "Final Answer", "action_input": "4"}',
        '{"thought": "Easy.", "answer": 4}',
    ],
)
async def test_an_answer_is_understood(mode, reply):
    outcome = await run(mode, reply)
    assert (outcome.status, outcome.output, made(outcome)) == ("ok", "4", [])


async def test_an_answer_may_hold_json_and_labels(mode):
    answer = '{"name": "stock"}\nAction: wait'
    assert (await run(mode, f"Final Answer: {answer}")).output == answer


async def test_an_invented_result_is_neither_used_nor_stored(mode):
    outcome = await run(
        mode, "Action: stock\nAction Input: A1\nObservation 1: 99\nFinal Answer: 99"
    )
    assert (outcome.results("stock"), outcome.output) == ([7], "Done.")
    assert "99" not in sent(outcome.model_calls[1].request)
    assert "99" not in "".join(message.content for message in outcome.messages)


async def test_a_bare_value_for_two_parameters_gets_the_expected_shape(mode):
    assert "{x: integer, y: integer}" in errors(await run(mode, "Action: move\nAction Input: 3"))[0]


@pytest.mark.parametrize(
    "reply", ["Action: None", "Hmm, let me see.", '{"action": "stock", "action_input": {"sku": "A']
)
async def test_an_unreadable_reply_is_corrected_within_a_bound(mode, reply):
    prompts = Prompts(unreadable="Like so: $call")
    mended = await run(mode, reply, prompts=prompts)
    assert (mended.output, made(mended)) == ("Done.", [])
    assert mended.model_calls[1].request.messages[-1].content.startswith("Like so: ")
    stopped = await run(mode, reply, reply, retries=1)
    assert (stopped.status, stopped.stop_reason, stopped.output) == ("stopped", "unreadable", reply)


async def test_a_reply_cut_off_in_its_arguments_runs_nothing(mode):
    outcome = await run(mode, raw("Action: stock\nAction Input: A", finish="length"))
    assert (made(outcome), problems(outcome)) == ([], [Prompts().cut_off])


async def test_a_call_that_was_complete_before_the_cut_runs(mode):
    reply = raw("Action: stock\nAction Input: A1\nObservation: and on and", finish="length")
    assert (await run(mode, reply)).results("stock") == ([7] if mode == "text" else [])


async def test_only_what_follows_a_think_block_is_read(mode):
    reply = '<think>Final Answer: no {"answer": 1}</think>Thought: Sure.\nFinal Answer: yes'
    outcome = await run(mode, reply)
    assert (outcome.output, steps(outcome, "thought")[0].content) == ("yes", "Sure.")


async def test_braces_and_dollars_in_instructions_are_sent_as_written(mode):
    text = 'Reply like {"ok": true} for {region}, at $5 or $$ or $tools'
    outcome = await run(mode, instructions=text, goal=text)
    assert sent(outcome.model_calls[0].request).count(text) == 2
