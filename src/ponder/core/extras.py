"""Other packages: importing them on first use, and recognising their objects without an import."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module

from ponder.core.errors import MissingExtra, UsageError

_ADAPTERS = {
    ("langchain_core", "BaseTool"): "langchain_tool",
    ("langchain_core", "BaseChatModel"): "LangChainModel",
    ("langchain_core", "RunnableBinding"): "LangChainModel",
    ("llama_index", "BaseTool"): "llamaindex_tool",
    ("llama_index", "LLM"): "LlamaIndexModel",
    ("pydantic_ai", "Tool"): "pydantic_ai_tool",
    ("pydantic_ai", "Model"): "PydanticAIModel",
}


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Wrap the imports of an extra, so that a missing one gives the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This needs the package {error.name!r}, from Ponder's {extra!r} extra. "
            f'Install it with: pip install "ponder-agents[{extra}]" '
            f'(in a checkout: pip install ".[{extra}]")'
        ) from error


def lazy_exports(
    package: str, modules: Mapping[str, str]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return a package's `__getattr__` and `__dir__`, to import each name on its first use."""

    def get(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        found = getattr(import_module(f"{package}.{modules[name]}"), name)
        setattr(sys.modules[package], name, found)
        return found

    return get, lambda: sys.modules[package].__all__


def refuse_foreign(part: object) -> None:
    """Raise a `UsageError` that names the adapter, if this is another framework's tool or model."""
    for base in type(part).__mro__:
        if adapter := _ADAPTERS.get((base.__module__.partition(".")[0], base.__name__)):
            name = type(part).__name__
            raise UsageError(f"Wrap this {name} in ponder.interop.{adapter}(...).")
