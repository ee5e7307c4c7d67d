"""An exported name is a promise. Adding one, or taking one away, must be done here too."""

import importlib

import pytest

import ponder

PUBLIC = {
    "ponder": """
        Agent AgentFinished AgentStarted Approve Call Diagnostic Event Image Limits Message
        ModelCall ModelError Outcome Pause PauseAnswered PlanStep Policy PonderError Prompts
        ReasoningDelta Reject ReplayMismatch Respond Restart Retry Run RunError State Step
        StoreError TextDelta Tool ToolContext ToolError ToolRegistry Toolkit UnknownOutcome
        UnknownRun UnreadableReply Usage UsageError register_engine tool
    """,
    "ponder.cli": "main",
    "ponder.engines": """
        Autonomous ChainOfThought CodeAct Functions PlanAndExecute ReAct Reflect Stage
        StructuredChat Supervisor Team engine_names register_engine resolve_engine
    """,
    "ponder.evals": """
        Case Comparison Difference Judge Scorer Standing Trial compare compare_sync exact f1
        html_report number read_cases rows
    """,
    "ponder.interop": """
        LangChainModel MCPToolkit OpenTelemetry PydanticAIModel langchain_retriever langchain_tool
        llamaindex_retriever llamaindex_tool mcp_server pydantic_ai_tool
    """,
    "ponder.models": "Anthropic Fallback Local OpenAIChat OpenAIResponses Price resolve",
    "ponder.packs": """
        Finalising HumanGate Memory Pack Passage Planning RAG Settings TextIndex Tooling
    """,
    "ponder.runtime": """
        BUILT_IN Branch Branches Chat Engine FlowStep ModelSource Reply Report Run ToolResult
        Worker engine_name
    """,
    "ponder.server": "Server",
    "ponder.stores": """
        Lease MemoryStore PostgresStore RunInfo SQLiteStore Store delete export import_run
        open_store prune
    """,
    "ponder.testing": "Say ScriptError ScriptedModel",
    "ponder.toolkits": """
        CSVToolkit DateToolkit FileToolkit HumanToolkit QueryResult SQLToolkit WebPage WebToolkit
        ask_human calculator html_to_text json_query
    """,
    "ponder.toolkits.csv": "CSVFile CSVInfo CSVResult CSVToolkit Column Table",
    "ponder.toolkits.sql": "SQLToolkit",
    "ponder.tools": "Tool ToolContext ToolRegistry ToolSource Toolkit cached tool",
    "ponder.workers": "Client Receipt TemporalError Worker",
}
# What the manual offers for use in engines of one's own.
STAGES = {
    "code": "CODE run_script",
    "cot": "REASON normalise reason vote",
    "plan": """
        EXECUTE PLAN REPLAN REVIEW SYNTHESISE Progress
        adopt approve execute make_plan review synthesise
    """,
    "reflect": "CRITIQUE DRAFT REVISE Verdict check critique generate revise",
    "supervisor": "MERGE ROUTE WORK Assignment aggregate choose dispatch route routing_chat",
}
RUN = """
    act as_completed ask ask_human brief chat cite conform context delegate deps diagnose
    documents emit gather messages once output output_schema propose recall results side_effects
    sleep steps stop task thread tools
"""


@pytest.mark.parametrize("name", PUBLIC)
def test_a_module_exports_just_what_is_promised(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    assert [each for each in module.__all__ if not hasattr(module, each)] == []


@pytest.mark.parametrize("name", STAGES)
def test_a_patterns_stages_can_be_imported(name):
    module = importlib.import_module(f"ponder.engines.{name}")
    assert [each for each in STAGES[name].split() if not hasattr(module, each)] == []


def test_an_engine_has_just_these_verbs():
    assert {name for name in vars(ponder.Run) if not name.startswith("_")} == {*RUN.split()}
