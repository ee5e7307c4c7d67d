"""Other frameworks' parts, recognised without importing those frameworks."""

from ponder.core.errors import UsageError

_ADAPTERS = {
    ("langchain_core", "BaseTool"): "langchain_tool",
    ("langchain_core", "BaseChatModel"): "LangChainModel",
    ("langchain_core", "RunnableBinding"): "LangChainModel",
    ("llama_index", "BaseTool"): "llamaindex_tool",
    ("pydantic_ai", "Tool"): "pydantic_ai_tool",
    ("pydantic_ai", "Model"): "PydanticAIModel",
}


def refuse_foreign(part: object) -> None:
    """Raise, naming the adapter, if this is a tool or model that needs one."""
    for base in type(part).__mro__:
        if adapter := _ADAPTERS.get((base.__module__.partition(".")[0], base.__name__)):
            name = type(part).__name__
            raise UsageError(f"Wrap this {name} in ponder.interop.{adapter}(...).")
