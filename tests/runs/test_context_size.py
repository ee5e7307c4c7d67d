import re

import pytest
from support.scripts import MODES, errors, sent

from ponder import Agent, Call, ContextPolicy, Message, tool
from ponder.testing import ScriptedModel

TRIM = ContextPolicy(summarise_at=None)
HUGE = "".join(f"line {n}\n" for n in range(180_000))


def read_on(request, **arguments):
    id, offset = re.findall(r'id="(\w+)", offset=(\d+)', sent(request))[-1]
    return Call("read_result", {"id": id, "offset": int(offset)} | arguments)


@pytest.mark.parametrize("mode", MODES)
async def test_a_huge_result_is_previewed_and_can_be_read_on(mode):
    script = [Call("dump"), read_on, lambda request: read_on(request, find="line 150000"), "Done."]
    model = ScriptedModel(script, tool_calls=mode, context=16_000)
    outcome = await Agent(model, tools=[tool(lambda: HUGE, name="dump")]).run("Go")
    assert outcome.results("dump") == [HUGE]
    preview = model.requests[1].messages[-1].content
    assert (len(preview) < 9000, str(len(HUGE)) in preview) == (True, True)
    following, found = outcome.results("read_result")
    assert following.startswith(HUGE[8000:16_000])
    assert found.startswith("line 150000\n")
    assert found in sent(model.requests[3])
    assert [call.request for call in outcome.model_calls] == model.requests


@pytest.mark.parametrize("wrong", [{"id": "r0"}, {"offset": 10**9}, {"find": "absent"}])
async def test_reading_what_is_not_there_is_an_error_result(wrong):
    model = ScriptedModel([Call("dump"), lambda request: read_on(request, **wrong), "Done."])
    assert errors(await Agent(model, tools=[tool(lambda: HUGE, name="dump")]).run("Go"))[1]


async def test_an_id_from_an_earlier_run_still_means_the_same_result():
    first = [Call("dump", {"letter": "a"}), "Done."]
    second = [Call("dump", {"letter": "b"}), lambda _: read_on(model.requests[1]), "Done."]
    model = ScriptedModel(first + second)
    tools = [tool(lambda letter: letter * 30_000, name="dump")]
    agent = Agent(model, tools=tools, context_policy=ContextPolicy(result_chars=24_000))
    await agent.run("One", thread="t")
    assert (await agent.run("Two", thread="t")).results("read_result") == ["a" * 6000]


async def test_a_tool_of_yours_called_read_result_is_not_offered_twice():
    model = ScriptedModel([Call("read_result"), "Done."])
    await Agent(model, tools=[tool(lambda: HUGE, name="read_result")]).run("Go")
    assert len(model.requests[1].tools) == 1


async def test_a_long_run_is_trimmed_by_whole_exchanges_and_says_so():
    script = [[Call("page", {"n": n}), Call("page", {"n": -n})] for n in range(30)]
    model = ScriptedModel([*script, "Done."], context=2000)
    tools = [tool(lambda n: f"{n} " * 100, name="page", repeatable=True)]
    outcome = await Agent(model, tools=tools, context_policy=TRIM, goal="Be exact.").run("Count.")
    for request in model.requests:
        assert len(sent(request)) < 2000 * 3
        assert ("Be exact." in sent(request), request.messages[1].content) == (True, "Count.")
        asked = [call.id for message in request.messages for call in message.calls]
        assert asked == [m.call_id for m in request.messages if m.role == "tool"]
    assert "-29 -29" in sent(model.requests[-1])
    assert [found.code for found in outcome.diagnostics] == ["context_trimmed"]
    assert (len(outcome.results("page")), len(outcome.messages)) == (60, 92)
    assert [call.request for call in outcome.model_calls] == model.requests


async def test_a_long_imported_history_keeps_its_latest_question():
    turns = [Message(role, f"{n} " * 100) for n in range(40) for role in ("user", "assistant")]
    model = ScriptedModel(["Done."], context=2000)
    await Agent(model, context_policy=TRIM).run([*turns, Message("user", "And now?")])
    assert len(sent(model.requests[0])) < 2000 * 3
    assert model.requests[0].messages[-2:] == [turns[-1], Message("user", "And now?")]
