"""The runtime under every engine. An engine or a hook needs only the names exported here."""

from ponder.runtime.ask_hooks import Ask, Reply
from ponder.runtime.branches import Branch, Branches
from ponder.runtime.context import Chat, ToolResult
from ponder.runtime.flow import FlowStep
from ponder.runtime.perform import Report
from ponder.runtime.run import Engine, HookContext, Run
from ponder.runtime.spec import ModelSource, Worker, engine_name

__all__ = [
    "Ask",
    "Branch",
    "Branches",
    "Chat",
    "Engine",
    "FlowStep",
    "HookContext",
    "ModelSource",
    "Reply",
    "Report",
    "Run",
    "ToolResult",
    "Worker",
    "engine_name",
]
