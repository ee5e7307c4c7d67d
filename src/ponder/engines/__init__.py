"""The reasoning patterns. Each is a plain async function of a `Run`.

A pattern's stages are functions in its module, for use in engines of your own.
"""

from typing import TYPE_CHECKING

from ponder.core.extras import lazy_exports
from ponder.engines.registry import engine_names, register_engine, resolve_engine

_MODULES = {
    "Autonomous": "autonomous",
    "ChainOfThought": "cot",
    "CodeAct": "code",
    "Functions": "functions",
    "PlanAndExecute": "plan",
    "ReAct": "react",
    "Reflect": "reflect",
    "Stage": "stage",
    "StructuredChat": "structured",
    "Supervisor": "supervisor",
    "Team": "team",
}

if TYPE_CHECKING:
    from ponder.engines.autonomous import Autonomous
    from ponder.engines.code import CodeAct
    from ponder.engines.cot import ChainOfThought
    from ponder.engines.functions import Functions
    from ponder.engines.plan import PlanAndExecute
    from ponder.engines.react import ReAct
    from ponder.engines.reflect import Reflect
    from ponder.engines.stage import Stage
    from ponder.engines.structured import StructuredChat
    from ponder.engines.supervisor import Supervisor
    from ponder.engines.team import Team
else:
    __getattr__, __dir__ = lazy_exports(__name__, _MODULES)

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
