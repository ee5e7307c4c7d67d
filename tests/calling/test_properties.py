import asyncio
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scripts import ENGINES, MODES, Chunked, gist, made, raw, steps, stock, streamed

from ponder import Agent, Call, Message, Prompts, ReasoningDelta, Restart, TextDelta, Tool
from ponder.calling import parsing
from ponder.runtime.context import pair
from ponder.testing import Say, ScriptedModel

quick = settings(derandomize=True, deadline=None, max_examples=50, database=None)

PIECES = [
    *"{}[]()'\"\\,:=`*# \n\r\0\ud800é1",
    *["Thought: ", "\nAction: ", "\nAction Input: ", "\nObservation: ", "\nFinal Answer: ", ". "],
    *["<think>", "</think>", "<tool_call>", "</tool_call>", "```json\n", "\n```", "stock", "None"],
    *['{"answer": ', '{"thought": "', '{"name": "stock", "arguments": ', '{"calls": [', '"}'],
    *['{"sku": "A1"}', '{"action": "finish"', "null", "NaN", "\\u", "sku=", "Some words"],
]
noise = st.lists(st.sampled_from(PIECES), max_size=12).map("".join) | st.text(max_size=20)
sizes = st.lists(st.integers(1, 9), min_size=1, max_size=4)
data = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | noise,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(noise, inner, max_size=3),
    max_leaves=5,
)
objects = st.dictionaries(noise, data, max_size=3)
words = st.from_regex(r"[A-Za-z0-9é]([a-z ,.\n\"{}<*é]{0,40}[a-z])?", fullmatch=True)


@quick
@given(noise)
def test_a_reader_of_json_fails_only_with_a_value_error(text):
    assert all(isinstance(value, dict | list) for value, _, _ in parsing.find(text))
    with suppress(ValueError):
        json.dumps(parsing.load(text))


@quick
@given(objects)
def test_json_and_python_spellings_give_the_same_value(value):
    for text in (json.dumps(value), json.dumps(value, indent=1, ensure_ascii=False), repr(value)):
        assert parsing.load(text) == value
        assert [found.value for found in parsing.find(f"Here it's: {text} Bye.")] == [value]


@quick
@given(objects.filter(bool), st.floats(0, 0.99))
def test_a_value_that_was_cut_off_is_never_completed(value, share):
    text = json.dumps(value)
    cut = text[: int(len(text) * share)]
    assert all(found.value != value for found in parsing.find(cut))
    with pytest.raises(ValueError):  # noqa: PT011
        parsing.load(cut)


@pytest.mark.parametrize("mode", MODES)
@quick
@given(st.lists(objects, min_size=1, max_size=2), words, words)
def test_what_is_spelled_is_read_back(mode, arguments, thought, answer):
    script = [Say(calls=[Call("f", each) for each in arguments], thought=thought), answer]
    agent = Agent(ScriptedModel(script, tool_calls=mode), tools=[Tool("f", {}, dict)])
    outcome = asyncio.run(agent.run("Go"))
    assert made(outcome) == [("f", each) for each in arguments]
    assert (steps(outcome, "thought")[0].content, outcome.output) == (thought, answer)


@pytest.mark.parametrize("mode", MODES)
@settings(quick, max_examples=100)
@given(
    noise,
    sizes,
    st.sampled_from(ENGINES),
    st.sampled_from([None, int, dict]),
    st.booleans(),
    st.booleans(),
)
def test_any_reply_in_any_pieces_gives_the_unstreamed_result(
    mode, text, cuts, engine, output, armed, repairs
):
    def agent():
        model = Chunked([raw(text), *[1] * 4], cuts, tool_calls=mode, repairs=repairs)
        return Agent(model, tools=[stock] * armed, engine=engine, output=output)

    whole = asyncio.run(agent().run("Go"))
    outcome, reasoning, texts = asyncio.run(streamed(agent()))
    assert whole.stop_reason in (None, "invalid_output")
    assert str(gist(outcome)) == str(gist(whole))
    first = outcome.model_calls[0]
    if first.problem:
        assert reasoning[0] == texts[0] == ""
        return
    thought = "".join(s.content for s in steps(outcome, "thought") if s.key == first.key)
    answer = "" if first.message.calls or first.message.interim else first.message.content
    assert reasoning[0] + texts[0] == first.message.reasoning + thought + answer
    assert texts[0] in (answer, thought + answer)


@pytest.mark.parametrize("mode", MODES)
@quick
@given(words, words, words, sizes, st.sampled_from(ENGINES))
def test_a_well_formed_reply_streams_with_no_markup_and_no_restart(
    mode, thinking, thought, answer, cuts, engine
):
    async def reply(request):
        plain = await ScriptedModel([Say(answer, thought=thought)]).complete(request)
        return raw(f"<think>{thinking}</think>\n{plain.message.content}", *plain.message.calls)

    events = []
    agent = Agent(Chunked(reply, cuts, tool_calls=mode), tools=[stock], engine=engine)
    outcome = asyncio.run(agent.run("Go", on_event=events.append))
    assert not any(isinstance(event, Restart) for event in events)
    assert "".join(e.text for e in events if isinstance(e, TextDelta)) == answer == outcome.output
    reasoning = "".join(e.text for e in events if isinstance(e, ReasoningDelta))
    assert reasoning in (thinking, thinking + thought)


ids = st.sampled_from(["", "a", "b"])
messages = st.one_of(
    st.just(Message("user", "Hi")),
    st.lists(ids, max_size=3).map(
        lambda found: Message("assistant", calls=tuple(Call("f", id=each) for each in found))
    ),
    st.builds(lambda id, text: Message("tool", str(text), call_id=id), ids, st.uuids()),
)


@quick
@given(st.lists(messages, max_size=8))
def test_any_history_is_paired_with_nothing_lost_or_doubled(history):
    paired, waiting = pair(history, Prompts()), []
    for message in paired:
        assert (message.role == "tool") == bool(waiting)
        if waiting:
            assert message.call_id == waiting.pop(0)
        waiting += [call.id for call in message.calls]
    assert not waiting
    text = " ".join(message.content for message in paired)
    assert all(text.count(m.content) == 1 for m in history if m.role == "tool")
