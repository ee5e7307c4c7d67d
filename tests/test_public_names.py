"""An exported name is a promise. Adding one, or taking one away, must be done here too."""

import importlib
import inspect
import re
from functools import cached_property
from pathlib import Path

import pytest

import ponder

ROOT = Path(__file__).parent.parent

PUBLIC = {
    "ponder": """
        Agent AgentFinished AgentStarted Approve Call ContextPolicy Diagnostic Event Image
        Limits Message ModelCall ModelError Origin Outcome Pause PauseAnswered PlanStep Policy
        PonderError RunCheck Write
        Prompts ReasoningDelta Reject ReplayMismatch Respond Restart Retry Run RunError State Step
        StoreError TextDelta Tool ToolContext ToolError ToolProgress ToolRegistry Toolkit
        Attachment MessageReceived TranscriptEntry UnknownRun UnreadableReply Usage UsageError
        Artifact Figure UnknownOutcome register_engine tool
    """,
    "ponder.cli": "main",
    "ponder.engines": """
        Autonomous ChainOfThought CodeAct Functions PlanAndExecute ReAct Reflect Stage
        StructuredChat Supervisor Team engine_names register_engine resolve_engine
    """,
    "ponder.evals": """
        Backtest Case Change Comparison Difference Judge Scorer SimulatedUser Standing Trial Turn
        backtest backtest_sync cases_from compare compare_sync exact f1 html_report import_chats
        load_runs number read_cases rows write_cases
    """,
    "ponder.interop": """
        LangChainModel LlamaIndexModel MCPToolkit OpenTelemetry PydanticAIModel a2a_agent
        langchain_retriever
        langchain_tool llamaindex_retriever llamaindex_tool mcp_server mcp_toolkits pydantic_ai_tool
    """,
    "ponder.models": """
        Anthropic Bedrock Fallback Gemini Local Ollama OpenAIChat OpenAIEmbeddings OpenAIResponses
        Price resolve
    """,
    "ponder.packs": """
        Block Guard GuardContext InputContext Redactor Review
        Fact Memories Remember Skills ToolSearch
        Ask Finalising HookContext HumanGate Memory Pack Passage Planning RAG Reply Settings
        TextIndex Tooling ToolResult map_text
    """,
    "ponder.runtime": """
        Ask Branch Branches Chat Engine FlowStep HookContext ModelSource Reply Report Run
        ToolResult Worker engine_name
    """,
    "ponder.server": "Caller Server",
    "ponder.stores": """
        ConversationStore
        Lease MemoryStore PostgresStore RunInfo SQLiteStore Store delete export import_run
        open_store prune
    """,
    "ponder.testing": "Say ScriptError ScriptedModel",
    "ponder.toolkits": """
        SearchResult SlackMessage SlackToolkit WebSearchToolkit
        CSVToolkit DataToolkit DateToolkit FileToolkit HumanToolkit QueryResult SQLToolkit
        WebPage WebToolkit ask_human calculator html_to_text json_query
    """,
    "ponder.toolkits.csv": "CSVFile CSVInfo CSVResult CSVToolkit Column Table",
    "ponder.toolkits.sql": "SQLToolkit",
    "ponder.tools": "Tool ToolContext ToolRegistry ToolSource Toolkit cached tool",
    "ponder.workers": "Client Receipt TemporalError Worker",
}
INTERNAL = {"ponder.calling"}
# What the manual offers from other modules, for engines, models and stores of one's own.
OFFERED = {
    "ponder.core.errors": "Busy InputUnchecked LeaseLost NewerFormat",
    "ponder.core.model": "Completion Model OnDelta Profile Request",
    "ponder.engines.code": "CODE run_script",
    "ponder.engines.cot": "REASON normalise reason vote",
    "ponder.engines.plan": """
        EXECUTE PLAN REPLAN REVIEW SYNTHESISE Progress
        adopt approve execute make_plan review synthesise
    """,
    "ponder.engines.reflect": "CRITIQUE DRAFT REVISE Verdict check critique generate revise",
    "ponder.engines.supervisor": """
        MERGE ROUTE WORK Assignment aggregate choose dispatch route routing_chat
    """,
    "ponder.testing.conversation_contract": "ConversationStoreContract",
    "ponder.testing.store_contract": "StoreContract",
}
AGENT = """
    check_figures
    as_tool cancel configure context_policy description engine explain fork goal instructions
    limits model name on_event output packs pending policy prompts replace replay resume
    resume_stream resume_sync retries run run_sync settings skills spec stop_when store stream tools
    use verbose forget handoffs threads transcript
    check restart undo
"""
RUN = """
    act as_completed ask ask_human attribute brief chat cite conform context delegate deps diagnose
    documents emit gather guard images messages once output output_schema patched permits
    propose recall results set_tool_search shown_tools side_effects sleep steps stop task
    thread tools handed_by store user
    files
    undo
"""


@pytest.mark.parametrize("name", PUBLIC)
def test_a_module_exports_just_what_is_promised(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    assert [each for each in module.__all__ if not hasattr(module, each)] == []


def test_every_package_that_exports_names_is_listed():
    source = Path(ponder.__file__).parent
    exporting = [p for p in source.rglob("__init__.py") if "__all__" in p.read_text("utf-8")]
    names = {".".join(path.parent.relative_to(source.parent).parts) for path in exporting}
    assert names == PUBLIC.keys() | INTERNAL


@pytest.mark.parametrize("name", OFFERED)
def test_what_the_manual_offers_can_be_imported(name):
    module = importlib.import_module(name)
    assert [each for each in OFFERED[name].split() if not hasattr(module, each)] == []


def test_the_manual_and_the_examples_import_only_what_is_promised():
    files = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.py")]
    text = "\n".join(file.read_text("utf-8") for file in files)
    imports = re.findall(r"from (ponder[\w.]*) import (\([^)]*|[\w, ]+)", text)
    used = {(module, name) for module, names in imports for name in re.findall(r"\w+", names)}
    promised = {(m, name) for m, names in (PUBLIC | OFFERED).items() for name in names.split()}
    assert ("ponder", "Agent") in used
    assert used - promised == set()


def test_an_agent_has_just_these_members():
    assert {name for name in dir(ponder.Agent()) if not name.startswith("_")} == {*AGENT.split()}


def test_an_engine_has_just_these_verbs():
    assert {name for name in vars(ponder.Run) if not name.startswith("_")} == {*RUN.split()}


def undocumented(name, value):
    """A dataclass without a docstring is given its signature as one, which does not count."""
    own = value.__doc__ if isinstance(value, type) else inspect.getdoc(value)
    if not own or own.startswith(f"{getattr(value, '__name__', '')}("):
        yield name
    for member, held in vars(value).items() if isinstance(value, type) else ():
        is_code = inspect.isfunction(held) or isinstance(held, property | cached_property)
        if (
            is_code
            and not member.startswith(("_", "test_"))
            and not inspect.getdoc(getattr(value, member))
        ):
            yield f"{name}.{member}"


@pytest.mark.parametrize("module", [*PUBLIC, *OFFERED])
def test_every_public_class_and_function_has_a_docstring(module):
    names = (PUBLIC | OFFERED)[module].split()
    found = {name: getattr(importlib.import_module(module), name) for name in names}
    code = {
        n: each for n, each in found.items() if inspect.isclass(each) or inspect.isfunction(each)
    }
    assert [lack for name, each in code.items() for lack in undocumented(name, each)] == []
