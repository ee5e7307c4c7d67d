from decimal import Decimal

import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel, FakeListChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from support.pdfs import pdf

from ponder import (
    Agent,
    Approve,
    Attachment,
    Call,
    Image,
    Message,
    ReasoningDelta,
    TextDelta,
    UsageError,
    tool,
)
from ponder.calling.json_mode import spell
from ponder.core.errors import ContextOverflow
from ponder.core.messages import ToolSpec
from ponder.core.model import Request
from ponder.interop import LangChainModel
from ponder.models import Price

STOCK = {"name": "stock", "args": {"sku": "A1"}, "id": "c1"}
HELLO = [Message("user", "Hello")]


class Chat(BaseChatModel):
    """Each reply is a message, a list of chunks or an exception."""

    replies: list
    seen: list = []  # noqa: RUF012 (pydantic copies it)
    model: str = "chatty"

    @property
    def _llm_type(self):
        return "chat"

    def bind_tools(self, tools, *, parallel_tool_calls=None, **settings):
        return self.bind(tools=tools, parallel=parallel_tool_calls, **settings)

    def _next(self, messages, stop, settings):
        self.seen.append((messages, {"stop": stop, **settings}))
        if isinstance(reply := self.replies.pop(0), Exception):
            raise reply
        return reply

    def _generate(self, messages, stop=None, run_manager=None, **settings):
        return ChatResult(
            generations=[ChatGeneration(message=self._next(messages, stop, settings))]
        )

    def _stream(self, messages, stop=None, run_manager=None, **settings):
        for chunk in self._next(messages, stop, settings):
            yield ChatGenerationChunk(message=chunk)


class Refused(Exception):
    status_code = 400


def stock(sku: str) -> int:
    """How many there are."""
    return 7


def piece(args, name=None, id=None):
    return AIMessageChunk("", tool_call_chunks=[{"name": name, "args": args, "id": id, "index": 0}])


async def test_native_calls_run_and_usage_is_counted():
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
    usage |= {"input_token_details": {"cache_read": 40}, "output_token_details": {"reasoning": 5}}
    calls = [STOCK, {"name": "stock", "args": {}, "id": "c2"}]
    replies = [AIMessage("", tool_calls=calls), AIMessage("Seven.")]
    chat = Chat(replies=[reply.model_copy(update={"usage_metadata": usage}) for reply in replies])
    outcome = await Agent(LangChainModel(chat, price=Price(1, 10)), tools=[stock]).run("How many?")
    assert (outcome.output, outcome.model_calls[0].model) == ("Seven.", "chatty")
    used = outcome.usage
    assert (used.input_tokens, used.cached_tokens, used.reasoning_tokens) == (200, 80, 10)
    assert used.cost == Decimal("0.0006")
    messages, settings = chat.seen[1]
    assert [(m.tool_call_id, m.status) for m in messages[-2:]] == [
        ("c1", "success"),
        ("c2", "error"),
    ]
    assert settings["tools"][0]["function"]["description"] == "How many there are."


async def test_a_stream_gives_reasoning_text_and_calls():
    thought = AIMessageChunk("", additional_kwargs={"reasoning_content": "Hm."})
    first = [thought, piece('{"sku"', "stock", "c1"), piece(': "A1"}')]
    chat = Chat(replies=[first, [AIMessageChunk("Sev"), AIMessageChunk("en.")]])
    *events, outcome = [e async for e in Agent(LangChainModel(chat), tools=[stock]).stream("Hi")]
    assert [e.text for e in events if isinstance(e, ReasoningDelta)] == ["Hm."]
    assert [e.text for e in events if isinstance(e, TextDelta)] == ["Sev", "en."]
    assert (outcome.results("stock"), outcome.usage.input_tokens) == ([7], None)


async def test_arguments_cut_short_are_not_completed_and_run():
    chat = Chat(replies=[[piece('{"sku": "A', "stock", "c1")], [AIMessageChunk("Sorry.")]])
    outcome = await Agent(LangChainModel(chat), tools=[stock], on_event=lambda _: 0).run("Hi")
    assert (outcome.output, outcome.results("stock")) == ("Sorry.", [])


@pytest.mark.parametrize(
    ("provider", "ending"),
    [
        ("openai", {"finish_reason": "stop"}),
        ("openai", {"status": "completed"}),
        ("anthropic", {"stop_reason": "end_turn"}),
    ],
)
async def test_a_stream_that_closes_early_is_no_answer(provider, ending):
    half = AIMessageChunk("Seven", response_metadata={"model_provider": provider})
    chat = Chat(replies=[[half], [half, AIMessageChunk("ty.", response_metadata=ending)]])
    agent = Agent(LangChainModel(chat), on_event=lambda _: 0)
    failed = await agent.run("How many?")
    assert (failed.stop_reason, failed.output) == ("model_error", None)
    assert (await agent.resume(failed.run_id)).output == "Seventy."


async def test_a_call_that_langchain_could_not_parse_is_still_understood():
    loose = {"name": "stock", "args": "{'sku': 'A1',}", "id": "c1", "error": "not JSON"}
    chat = Chat(replies=[AIMessage("", invalid_tool_calls=[loose]), AIMessage("Seven.")])
    assert (await Agent(LangChainModel(chat), tools=[stock]).run("Hi")).results("stock") == [7]


async def test_provider_data_goes_back_untouched_after_a_resume(tmp_path):
    blocks = [
        {"type": "thinking", "thinking": "Look it up.", "signature": "s1"},
        {"type": "redacted_thinking", "data": b"\xff\x00"},
        {"type": "tool_use", "id": "c1", "name": "stock", "input": {"sku": "A1"}},
    ]
    extras, origin = {"signatures": {"c1": "s2"}}, {"model_provider": "anthropic"}
    ended = origin | {"stop_reason": "tool_use"}
    signed = AIMessage(
        blocks, tool_calls=[STOCK], additional_kwargs=extras, response_metadata=ended
    )
    chat = Chat(replies=[signed, AIMessage("Seven.")])
    agent = Agent(LangChainModel(chat), tools=[tool(stock, approval=True)], store=tmp_path / "db")
    paused = await agent.run("How many?")
    await agent.resume(paused.run_id, {paused.pauses[0].id: Approve()})
    resent = chat.seen[1][0][-2]
    assert (resent.content, resent.additional_kwargs) == (blocks, extras)
    assert resent.response_metadata == origin
    assert paused.model_calls[0].message.reasoning == "Look it up."


async def test_text_that_was_cut_does_not_come_back_with_provider_data():
    invented = "Action: stock\nAction Input: A1\nObservation: 99\nFinal Answer: 99"
    chat = Chat(
        replies=[AIMessage([{"type": "text", "text": invented}]), AIMessage("Final Answer: 7")]
    )
    outcome = await Agent(LangChainModel(chat, tool_calls="text"), tools=[stock]).run("How many?")
    assert outcome.output == "7"
    assert "99" not in str([message.content for message in chat.seen[1][0]])


async def test_a_pdf_goes_whole_if_the_models_profile_takes_it():
    chat = Chat(replies=[AIMessage("84.20")], profile={"pdf_inputs": True, "image_inputs": False})
    agent = Agent(LangChainModel(chat))
    await agent.run("Total?", attachments=Attachment(pdf("Total"), name="a.pdf"))
    block = chat.seen[0][0][-1].content[0]
    assert (block["type"], block["extras"]) == ("file", {"filename": "a.pdf"})
    assert "can't see images" in (await agent.run("Look.", attachments=Image(b"png"))).error


async def test_images_reach_the_model_from_a_task_and_from_a_tool():
    def photo() -> Image:
        return Image(b"png")

    chat = Chat(
        replies=[
            AIMessage("", tool_calls=[{**STOCK, "name": "photo", "args": {}}]),
            AIMessage("A."),
        ]
    )
    task = [Message("user", "What is it?", images=(Image("https://example.com/a.png"),))]
    await Agent(LangChainModel(chat), tools=[photo]).run(task)
    asked, _, result, shown = chat.seen[1][0][-4:]
    assert asked.content[1] == {"type": "image", "url": "https://example.com/a.png"}
    assert result.type == "tool"
    assert shown.content[1] == {"type": "image", "base64": "cG5n", "mime_type": "image/png"}


@pytest.mark.parametrize("listener", [None, lambda event: None])
@pytest.mark.parametrize(
    ("mode", "replies"),
    [
        ("auto", ["Action: stock\nAction Input: A1", "Final Answer: Seven."]),
        ("json", [spell("So.", [Call("stock", {"sku": "A1"})], None), spell("So.", [], "Seven.")]),
    ],
)
async def test_a_model_that_cannot_bind_tools_still_calls_them(mode, replies, listener):
    model = LangChainModel(FakeListChatModel(responses=replies), tool_calls=mode)
    outcome = await Agent(model, tools=[stock], on_event=listener).run("How many?")
    assert (outcome.output, outcome.results("stock")) == ("Seven.", [7])


async def test_settings_are_passed_on_and_a_refused_one_is_given_up():
    chat = Chat(replies=[Refused("temperature is not supported"), AIMessage("A"), AIMessage("B")])
    model, tools = LangChainModel(chat), [ToolSpec("stock", "", {"type": "object"})]
    request = Request(HELLO, tools, "required", parallel=False, stop=["\n"], temperature=0.9)
    await model.complete(request)
    await model.complete(request)
    first = chat.seen[0][1]
    assert (first["tool_choice"], first["parallel"], first["stop"]) == ("any", False, ["\n"])
    assert [settings.get("temperature") for _, settings in chat.seen] == [0.9, None, None]


async def test_a_bound_model_keeps_its_own_settings():
    chat = Chat(replies=[AIMessage("Hello.")])
    await Agent(LangChainModel(chat.bind(seed=3)), tools=[stock]).run("Hi")
    assert (chat.seen[0][1]["seed"], len(chat.seen[0][1]["tools"])) == (3, 1)


async def test_a_failure_ends_the_run_as_an_error_that_resumes():
    agent = Agent(LangChainModel(Chat(replies=[Refused("No."), AIMessage("Hello.")])))
    failed = await agent.run("Hi")
    assert (failed.error, failed.exception.status) == ("chatty: Refused: No.", 400)
    assert (await agent.resume(failed.run_id)).output == "Hello."


@pytest.mark.parametrize("error", [ContextOverflowError("Big."), Refused("prompt is too long")])
async def test_an_overflow_is_recognised(error):
    with pytest.raises(ContextOverflow):
        await LangChainModel(Chat(replies=[error])).complete(Request(HELLO))


@pytest.mark.parametrize(
    ("metadata", "finish"),
    [
        ({"finish_reason": "length"}, "length"),
        ({"finish_reason": "MAX_TOKENS"}, "length"),
        ({"incomplete_details": {"reason": "max_output_tokens"}}, "length"),
        ({"stop_reason": "refusal"}, "refusal"),
        ({"stop_reason": "end_turn"}, "stop"),
    ],
)
async def test_each_providers_word_for_the_ending_is_understood(metadata, finish):
    model = LangChainModel(Chat(replies=[AIMessage("Well", response_metadata=metadata)]))
    assert (await model.complete(Request(HELLO))).finish == finish


async def test_the_profile_comes_from_the_model_unless_it_is_given():
    chat = Chat(replies=[], profile={"max_input_tokens": 4000, "tool_calling": False})
    profile = await LangChainModel(chat).profile()
    assert (profile.tool_calls, profile.context) == ("text", 4000)
    assert (await LangChainModel(chat, context=900).profile()).context == 900
    with pytest.raises(UsageError, match="not a LangChain chat model"):
        LangChainModel("openai:gpt-5")
    with pytest.raises(UsageError, match="can't bind tools"):
        LangChainModel(FakeListChatModel(responses=[]), tool_calls="native")
