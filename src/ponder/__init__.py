"""Reasoning patterns for LLM agents, as plain functions on one durable runtime."""

from ponder.agent import Agent
from ponder.core.artifacts import Artifact
from ponder.core.controls import ContextPolicy, Limits, Policy, State
from ponder.core.errors import (
    ModelError,
    PonderError,
    ReplayMismatch,
    RunError,
    StoreError,
    ToolError,
    UnknownOutcome,
    UnknownRun,
    UnreadableReply,
    UsageError,
)
from ponder.core.events import (
    AgentFinished,
    AgentStarted,
    Event,
    MessageReceived,
    ModelCall,
    PauseAnswered,
    ReasoningDelta,
    Restart,
    Step,
    TextDelta,
    ToolProgress,
)
from ponder.core.figures import Figure
from ponder.core.messages import Attachment, Call, Image, Message
from ponder.core.origins import Origin
from ponder.core.outcome import Diagnostic, Outcome, PlanStep, Write
from ponder.core.pauses import Approve, Pause, Reject, Respond, Retry
from ponder.core.prompts import Prompts
from ponder.core.usage import Usage
from ponder.engines import register_engine
from ponder.journal.conversation import TranscriptEntry
from ponder.runner.checks import RunCheck
from ponder.runtime import Run
from ponder.tools import Tool, ToolContext, Toolkit, ToolRegistry, tool

__all__ = [
    "Agent",
    "AgentFinished",
    "AgentStarted",
    "Approve",
    "Artifact",
    "Attachment",
    "Call",
    "ContextPolicy",
    "Diagnostic",
    "Event",
    "Figure",
    "Image",
    "Limits",
    "Message",
    "MessageReceived",
    "ModelCall",
    "ModelError",
    "Origin",
    "Outcome",
    "Pause",
    "PauseAnswered",
    "PlanStep",
    "Policy",
    "PonderError",
    "Prompts",
    "ReasoningDelta",
    "Reject",
    "ReplayMismatch",
    "Respond",
    "Restart",
    "Retry",
    "Run",
    "RunCheck",
    "RunError",
    "State",
    "Step",
    "StoreError",
    "TextDelta",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolProgress",
    "ToolRegistry",
    "Toolkit",
    "TranscriptEntry",
    "UnknownOutcome",
    "UnknownRun",
    "UnreadableReply",
    "Usage",
    "UsageError",
    "Write",
    "register_engine",
    "tool",
]
