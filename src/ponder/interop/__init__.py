"""Other frameworks' parts, MCP and OpenTelemetry. Each is imported when first named."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ponder.interop.langchain_model import LangChainModel
    from ponder.interop.langchain_tools import langchain_retriever, langchain_tool
    from ponder.interop.llamaindex_tools import llamaindex_retriever, llamaindex_tool
    from ponder.interop.mcp.server import mcp_server
    from ponder.interop.mcp.toolkit import MCPToolkit
    from ponder.interop.otel.listener import OpenTelemetry
    from ponder.interop.pydantic_ai_model import PydanticAIModel
    from ponder.interop.pydantic_ai_tools import pydantic_ai_tool
else:
    # Type checkers must not see this, or they would accept any misspelt name.
    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__():
        return __all__


_MODULES = {
    "LangChainModel": "langchain_model",
    "MCPToolkit": "mcp.toolkit",
    "OpenTelemetry": "otel.listener",
    "PydanticAIModel": "pydantic_ai_model",
    "langchain_retriever": "langchain_tools",
    "langchain_tool": "langchain_tools",
    "llamaindex_retriever": "llamaindex_tools",
    "llamaindex_tool": "llamaindex_tools",
    "mcp_server": "mcp.server",
    "pydantic_ai_tool": "pydantic_ai_tools",
}

__all__ = [
    "LangChainModel",
    "MCPToolkit",
    "OpenTelemetry",
    "PydanticAIModel",
    "langchain_retriever",
    "langchain_tool",
    "llamaindex_retriever",
    "llamaindex_tool",
    "mcp_server",
    "pydantic_ai_tool",
]
