import asyncio
import subprocess
import sys
import threading
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import pydantic_ai as ai
import pytest
from langchain_core import tools as lc
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import RunnableConfig
from langchain_core.vectorstores import InMemoryVectorStore
from llama_index.core import MockEmbedding, VectorStoreIndex
from llama_index.core.llms import ImageBlock, TextBlock
from llama_index.core.query_engine import CustomQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.tools import FunctionTool, QueryEngineTool
from llama_index.core.workflow import Context
from pydantic_ai.models.function import FunctionModel

from ponder import Agent, Approve, Call, Image, UsageError, interop
from ponder.core.passages import Passage
from ponder.interop import (
    LangChainModel,
    MCPToolkit,
    PydanticAIModel,
    langchain_retriever,
    langchain_tool,
    llamaindex_retriever,
    llamaindex_tool,
    pydantic_ai_tool,
)
from ponder.packs import RAG
from ponder.testing import ScriptedModel

ADAPTERS = {
    "langchain": lambda function, **options: langchain_tool(lc.tool(function), **options),
    "llamaindex": lambda function, **options: llamaindex_tool(
        FunctionTool.from_defaults(function), **options
    ),
    "pydantic-ai": lambda function, **options: pydantic_ai_tool(ai.Tool(function), **options),
}
every_framework = pytest.mark.parametrize("adapt", ADAPTERS.values(), ids=ADAPTERS)


def price(count: int, context: str = "shop") -> Decimal:
    """What some crates cost."""
    if count < 0:
        raise ValueError("No such count.")
    return Decimal("1.10") * count


async def call(tool, arguments=None, **options):
    """The result's step, and the message that the model got."""
    model = ScriptedModel([Call(tool.name, arguments or {}), "Done."])
    outcome = await Agent(model, tools=[tool]).run("Go", **options)
    (step,) = (step for step in outcome.steps if step.type == "tool_result")
    return step, model.requests[1].messages[-1]


@every_framework
async def test_a_tool_keeps_its_name_schema_and_value(adapt):
    tool = adapt(price)
    assert (tool.name, tool.spec.parameters["required"]) == ("price", ["count"])
    assert "What some crates cost." in tool.description
    assert (await call(tool, {"count": "3", "context": "web"}))[0].result == Decimal("3.30")


@every_framework
async def test_mistakes_and_failures_go_back_to_the_model(adapt):
    assert "Invalid arguments" in (await call(adapt(price), {"count": "many"}))[0].error
    assert (await call(adapt(price), {"count": -1}))[0].error == "ValueError: No such count."


@every_framework
async def test_async_and_blocking_tools_both_run(adapt):
    async def later() -> str:
        """Wait."""
        return "later"

    def where() -> int:
        """Which thread."""
        return threading.get_ident()

    assert (await call(adapt(later)))[0].result == "later"
    assert (await call(adapt(where)))[0].result not in (None, threading.get_ident())


@every_framework
async def test_ponders_options_apply(adapt):
    tool = adapt(price, name="quote", approval=lambda count: count > 2, repeatable=True, timeout=9)
    assert (tool.repeatable, tool.timeout) == (True, 9)
    calls = [Call("quote", {"count": 1}), Call("quote", {"count": 3})]
    agent = Agent(ScriptedModel([calls, "Done."]), tools=[tool])
    paused = await agent.run("Go")
    assert paused.results("quote") == [Decimal("1.10")]
    done = await agent.resume(paused.run_id, {paused.pauses[0].id: Approve()})
    assert done.results("quote") == [Decimal("1.10"), Decimal("3.30")]


@pytest.mark.parametrize(
    "adapter",
    [langchain_tool, llamaindex_tool, pydantic_ai_tool, langchain_retriever, llamaindex_retriever],
)
def test_an_adapter_refuses_what_is_not_its_own(adapter):
    with pytest.raises(UsageError, match="function is not a"):
        adapter(price)


async def test_langchain_artifacts_images_and_errors():
    @lc.tool(response_format="content_and_artifact")
    def chart(call_id: Annotated[str, lc.InjectedToolCallId], config: RunnableConfig):
        """Draw."""
        image = {"type": "image", "base64": "cG5n", "mime_type": "image/png"}
        return [{"type": "text", "text": "Sales:"}, image], {"rows": [1, 2]}

    def fail(text):
        raise lc.ToolException(f"No {text}.")

    step, shown = await call(langchain_tool(chart))
    assert (shown.content, shown.images) == ("Sales:\n[image]", (Image(b"png"),))
    assert step.result["data"] == {"rows": [1, 2]}
    for handled in (False, True):
        simple = langchain_tool(lc.Tool("fail", fail, "Fail.", handle_tool_error=handled))
        assert (await call(simple, {"__arg1": "way"}))[0].error == "No way."


async def test_langchain_records_that_look_like_content_blocks_stay_records():
    rows = [{"type": "file", "name": "a.txt"}, {"type": "text", "text": "b", "size": 1}]
    listing = lc.StructuredTool.from_function(lambda: rows, name="ls", description="List.")
    assert (await call(langchain_tool(listing)))[0].result == rows


async def test_a_model_cannot_fill_an_argument_that_is_hidden_from_it():
    def mine(user: Annotated[str, lc.InjectedToolArg] = "guest") -> str:
        """My orders."""
        return user

    def orders(user: str) -> str:
        return user

    bound = FunctionTool.from_defaults(orders, partial_params={"user": "guest"})
    for tool in (langchain_tool(lc.tool(mine)), llamaindex_tool(bound)):
        assert (await call(tool))[0].result == "guest"
        assert "Invalid arguments" in (await call(tool, {"user": "admin"}))[0].error


def test_a_tool_that_needs_its_frameworks_state_is_refused():
    @lc.tool
    def mine(user: Annotated[str, lc.InjectedToolArg]) -> str:
        """My orders."""

    def stateful(ctx: Context) -> str: ...

    with pytest.raises(UsageError, match="nothing here injects user"):
        langchain_tool(mine)
    with pytest.raises(UsageError, match="workflow's Context"):
        llamaindex_tool(FunctionTool.from_defaults(stateful))


async def test_llamaindex_query_engines_and_images():
    class Oracle(CustomQueryEngine):
        def custom_query(self, query_str):
            return f"About {query_str}."

    def photo():
        return [TextBlock(text="Here:"), ImageBlock(image=b"\xffpng", image_mimetype="image/png")]

    engine = llamaindex_tool(QueryEngineTool.from_defaults(Oracle(), name="ask"))
    assert (await call(engine, {"input": "tea"}))[0].result == "About tea."
    _, shown = await call(llamaindex_tool(FunctionTool.from_defaults(photo)))
    assert (shown.content, shown.images) == ("Here:\n[image]", (Image(b"\xffpng"),))


async def test_a_pydantic_ai_tool_gets_deps_and_keeps_its_guards():
    def greet(ctx: ai.RunContext[str], times: Decimal) -> str:
        if not times:
            raise ai.ModelRetry("Once at least.")
        return f"{ctx.deps} {times!r}"

    def at_most_two(ctx, times):
        if times > 2:
            raise ai.ModelRetry("Too many.")

    def not_for_guests(ctx, definition):
        return None if ctx.deps == "guest" else definition

    tool = pydantic_ai_tool(ai.Tool(greet, prepare=not_for_guests, args_validator=at_most_two))
    assert (await call(tool, {"times": 2}, deps="Ada"))[0].result == "Ada Decimal('2')"
    assert (await call(tool, {"times": 0}, deps="Ada"))[0].error == "Once at least."
    assert (await call(tool, {"times": 3}, deps="Ada"))[0].error == "Too many."
    assert "not available" in (await call(tool, {"times": 1}, deps="guest"))[0].error


async def test_a_pydantic_ai_tools_need_for_approval_carries_over():
    def wipe(ctx: ai.RunContext) -> str:
        if not ctx.tool_call_approved:
            raise ai.ApprovalRequired
        return "wiped"

    assert "needs approval" in (await call(pydantic_ai_tool(ai.Tool(wipe))))[0].error
    gated = pydantic_ai_tool(ai.Tool(wipe, requires_approval=True, timeout=4))
    agent = Agent(ScriptedModel([Call("wipe"), "Done."]), tools=[gated])
    paused = await agent.run("Go")
    done = await agent.resume(paused.run_id, {paused.pauses[0].id: Approve()})
    assert (done.results("wipe"), gated.timeout) == (["wiped"], 4)


async def test_pydantic_ai_images_and_metadata():
    def photo():
        picture = ai.BinaryContent(b"png", media_type="image/png")
        return ai.ToolReturn("Taken.", content=[picture], metadata={"lens": 35})

    step, shown = await call(pydantic_ai_tool(ai.Tool(photo)))
    assert (shown.content, shown.images) == ("Taken.\n[image]", (Image(b"png"),))
    assert step.result["data"] == {"lens": 35}


def langchain_store():
    store = InMemoryVectorStore(DeterministicFakeEmbedding(size=8))
    store.add_documents([Document("Returns take 30 days.", metadata={"source": "returns.md"})])
    return store


def llamaindex_index():
    node = TextNode(text="We ship on Mondays.", metadata={"file_name": "shipping.md"})
    return VectorStoreIndex([node], embed_model=MockEmbedding(embed_dim=8), transformations=[str])


async def test_retrievers_give_passages_with_their_sources():
    found = await langchain_retriever(langchain_store().as_retriever())("returns")
    assert found == [Passage("Returns take 30 days.", "returns.md", {"source": "returns.md"})]
    (found,) = await llamaindex_retriever(llamaindex_index().as_retriever())("shipping")
    assert (found.text, found.source) == ("We ship on Mondays.", "shipping.md")
    assert found.metadata["score"] == pytest.approx(1)
    with pytest.raises(UsageError, match=r"as_retriever\(\)"):
        langchain_retriever(langchain_store())


async def test_a_blocking_llamaindex_retriever_runs_off_the_loop():
    class Where(BaseRetriever):
        def _retrieve(self, query_bundle):
            return [NodeWithScore(node=TextNode(text=str(threading.get_ident()), id_="n1"))]

    (found,) = await llamaindex_retriever(Where())("anything")
    assert (found.source, found.text != str(threading.get_ident())) == ("n1", True)


async def test_one_agent_mixes_every_kind_of_part():
    seen = []

    def plan(messages, info):
        seen.append(str(messages))
        calls = [(f"price_{n}", {"count": n + 1}) for n in range(3)]
        calls += [("search_documents", {"query": "ship"}), ("files_create", {"word": "tea"})]
        calls += [("writer", {"task": "Sum up."})]
        wire_name = {t.name.rpartition("_")[0]: t.name for t in info.function_tools}
        parts = [ai.ToolCallPart(wire_name.get(name, name), args) for name, args in calls]
        return ai.ModelResponse(parts if len(seen) == 1 else [ai.TextPart("See [1] and [2].")])

    tools = [adapt(price, name=f"price_{n}") for n, adapt in enumerate(ADAPTERS.values())]
    writer = Agent(LangChainModel(FakeListChatModel(responses=["All is well."])), name="writer")
    async with MCPToolkit([sys.executable, Path(__file__).with_name("older_server.py")]) as server:
        agent = Agent(PydanticAIModel(FunctionModel(plan)), tools=[tools, server, writer.as_tool()])
        agent = agent.use(
            RAG(langchain_retriever(langchain_store().as_retriever())),
            RAG(llamaindex_retriever(llamaindex_index().as_retriever()), mode="tool", name="ship"),
        )
        outcome = await agent.run("What are your terms?")
    assert outcome.output == "See [1] and [2].", outcome.error
    assert [outcome.results(f"price_{n}")[0] for n in range(3)] == [price(1), price(2), price(3)]
    assert outcome.results("files.create") + outcome.results("writer") == ["tea", "All is well."]
    assert "[1] (returns.md) Returns take 30 days." in seen[0]
    assert "[2] (shipping.md) We ship on Mondays." in seen[1]


def test_importing_interop_loads_none_of_the_packages():
    heavy = "{'langchain_core', 'llama_index', 'pydantic_ai', 'mcp', 'opentelemetry'}"
    program = f"import sys, ponder.interop, ponder.cli.app; print(*sys.modules.keys() & {heavy})"
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b""
    assert [getattr(interop, name).__name__ for name in dir(interop)] == interop.__all__


def test_a_missing_extra_names_its_install_command():
    program = """
import sys, ponder.interop
sys.modules.update(mcp=None, mcp_types=None, opentelemetry=None)
for name in ("MCPToolkit", "mcp_server", "OpenTelemetry"):
    try:
        getattr(ponder.interop, name)
    except ImportError as error:
        print(error)
"""
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert (said.count("ponder-agents[mcp]"), said.count("ponder-agents[otel]")) == (2, 1)


async def test_a_sequential_pydantic_ai_tool_does_not_overlap_itself():
    account = {"balance": 0}

    async def deposit(amount: int) -> int:
        before = account["balance"]
        await asyncio.sleep(0.05)
        account["balance"] = before + amount
        return account["balance"]

    model = ScriptedModel([[Call("deposit", {"amount": n}) for n in (1, 2, 4)], "Done."])
    await Agent(model, tools=[pydantic_ai_tool(ai.Tool(deposit, sequential=True))]).run("Go")
    assert account == {"balance": 7}
