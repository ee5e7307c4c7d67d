"""Adapters for other frameworks, MCP and OpenTelemetry. Each is imported on first use."""

from typing import TYPE_CHECKING

from ponder.core.extras import lazy_exports

_MODULES = {
    "LangChainModel": "langchain_model",
    "LlamaIndexModel": "llamaindex_model",
    "MCPToolkit": "mcp.client",
    "OpenTelemetry": "otel",
    "PydanticAIModel": "pydantic_ai_model",
    "a2a_agent": "a2a.remote",
    "langchain_retriever": "langchain_tools",
    "langchain_tool": "langchain_tools",
    "llamaindex_retriever": "llamaindex_tools",
    "llamaindex_tool": "llamaindex_tools",
    "mcp_server": "mcp.server",
    "mcp_toolkits": "mcp.config",
    "pydantic_ai_tool": "pydantic_ai_tools",
}

if TYPE_CHECKING:
    from ponder.interop.a2a.remote import a2a_agent
    from ponder.interop.langchain_model import LangChainModel
    from ponder.interop.langchain_tools import langchain_retriever, langchain_tool
    from ponder.interop.llamaindex_model import LlamaIndexModel
    from ponder.interop.llamaindex_tools import llamaindex_retriever, llamaindex_tool
    from ponder.interop.mcp.client import MCPToolkit
    from ponder.interop.mcp.config import mcp_toolkits
    from ponder.interop.mcp.server import mcp_server
    from ponder.interop.otel import OpenTelemetry
    from ponder.interop.pydantic_ai_model import PydanticAIModel
    from ponder.interop.pydantic_ai_tools import pydantic_ai_tool
else:
    # Type checkers must not see this, or they would accept any misspelt name.
    __getattr__, __dir__ = lazy_exports(__name__, _MODULES)


__all__ = [
    "LangChainModel",
    "LlamaIndexModel",
    "MCPToolkit",
    "OpenTelemetry",
    "PydanticAIModel",
    "a2a_agent",
    "langchain_retriever",
    "langchain_tool",
    "llamaindex_retriever",
    "llamaindex_tool",
    "mcp_server",
    "mcp_toolkits",
    "pydantic_ai_tool",
]
