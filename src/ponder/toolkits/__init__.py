"""Ready-made tools. Each is imported when first named, so none loads another's libraries."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ponder.toolkits.csv import CSVToolkit
    from ponder.toolkits.human import HumanToolkit, ask_human
    from ponder.toolkits.query import QueryResult
    from ponder.toolkits.sql import SQLToolkit
else:
    # Type checkers must not see this, or they would accept any misspelt name.
    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__():
        return __all__


_MODULES = {
    "CSVToolkit": "csv",
    "HumanToolkit": "human",
    "QueryResult": "query",
    "SQLToolkit": "sql",
    "ask_human": "human",
}

__all__ = ["CSVToolkit", "HumanToolkit", "QueryResult", "SQLToolkit", "ask_human"]
