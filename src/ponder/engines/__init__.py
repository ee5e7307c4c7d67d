"""The reasoning patterns. Each is a plain async function of a `Run`."""

from ponder.engines.autonomous import Autonomous
from ponder.engines.functions import Functions
from ponder.engines.react import ReAct
from ponder.engines.registry import engine_names, register_engine, resolve_engine
from ponder.engines.structured import StructuredChat

for _engine in (ReAct, Functions, StructuredChat, Autonomous):
    register_engine(_engine.name, _engine)

__all__ = [
    "Autonomous",
    "Functions",
    "ReAct",
    "StructuredChat",
    "engine_names",
    "register_engine",
    "resolve_engine",
]
