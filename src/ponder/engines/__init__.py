"""The reasoning patterns. Each is a plain async function of a `Run`.

A pattern's stages are functions in its module, for use in engines of your own.
"""

from ponder.engines.autonomous import Autonomous
from ponder.engines.code import CodeAct
from ponder.engines.cot import ChainOfThought
from ponder.engines.functions import Functions
from ponder.engines.plan import PlanAndExecute
from ponder.engines.react import ReAct
from ponder.engines.reflect import Reflect
from ponder.engines.registry import engine_names, register_engine, resolve_engine
from ponder.engines.stage import Stage
from ponder.engines.structured import StructuredChat
from ponder.engines.supervisor import Supervisor
from ponder.engines.team import Team

register_engine("react", ReAct)
register_engine("functions", Functions)
register_engine("structured", StructuredChat)
register_engine("autonomous", Autonomous)
register_engine("cot", ChainOfThought)
register_engine("plan", PlanAndExecute)
register_engine("planner", PlanAndExecute(parallel=False))
register_engine("reflect", Reflect)
register_engine("supervisor", Supervisor)
register_engine("code", CodeAct)

__all__ = [
    "Autonomous",
    "ChainOfThought",
    "CodeAct",
    "Functions",
    "PlanAndExecute",
    "ReAct",
    "Reflect",
    "Stage",
    "StructuredChat",
    "Supervisor",
    "Team",
    "engine_names",
    "register_engine",
    "resolve_engine",
]
