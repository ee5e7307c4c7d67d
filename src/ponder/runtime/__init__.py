"""The runtime under every engine. An engine needs only the names exported here."""

from ponder.runtime.asking import Reply
from ponder.runtime.branches import Branch, Branches
from ponder.runtime.chat import Chat, ToolResult
from ponder.runtime.delegation import Report
from ponder.runtime.flow import FlowStep
from ponder.runtime.run import Run
from ponder.runtime.spec import BUILT_IN, Engine, ModelSource, Worker, engine_name

__all__ = [
    "BUILT_IN",
    "Branch",
    "Branches",
    "Chat",
    "Engine",
    "FlowStep",
    "ModelSource",
    "Reply",
    "Report",
    "Run",
    "ToolResult",
    "Worker",
    "engine_name",
]
