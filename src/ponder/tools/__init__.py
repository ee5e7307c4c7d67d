"""Functions as tools, and collections of them."""

from ponder.tools.cached import cached
from ponder.tools.registry import Toolkit, ToolRegistry, ToolSource
from ponder.tools.signature import ToolContext
from ponder.tools.tool import Tool, tool

__all__ = ["Tool", "ToolContext", "ToolRegistry", "ToolSource", "Toolkit", "cached", "tool"]
