"""Ready-made tools. Each is imported on first use, so you need only its own extra."""

from typing import TYPE_CHECKING

from ponder.core.extras import lazy_exports

_MODULES = {
    "CSVToolkit": "csv",
    "DataToolkit": "data.toolkit",
    "DateToolkit": "dates",
    "FileToolkit": "files",
    "HumanToolkit": "human",
    "QueryResult": "query.result",
    "SQLToolkit": "sql",
    "SearchResult": "web_search",
    "SlackMessage": "slack",
    "SlackToolkit": "slack",
    "WebPage": "web",
    "WebSearchToolkit": "web_search",
    "WebToolkit": "web",
    "ask_human": "human",
    "calculator": "arithmetic",
    "html_to_text": "web",
    "json_query": "json",
}

if TYPE_CHECKING:
    from ponder.toolkits.arithmetic import calculator
    from ponder.toolkits.csv import CSVToolkit
    from ponder.toolkits.data.toolkit import DataToolkit
    from ponder.toolkits.dates import DateToolkit
    from ponder.toolkits.files import FileToolkit
    from ponder.toolkits.human import HumanToolkit, ask_human
    from ponder.toolkits.json import json_query
    from ponder.toolkits.query.result import QueryResult
    from ponder.toolkits.slack import SlackMessage, SlackToolkit
    from ponder.toolkits.sql import SQLToolkit
    from ponder.toolkits.web import WebPage, WebToolkit, html_to_text
    from ponder.toolkits.web_search import SearchResult, WebSearchToolkit
else:
    # Type checkers must not see this, or they would accept any misspelt name.
    __getattr__, __dir__ = lazy_exports(__name__, _MODULES)


__all__ = [
    "CSVToolkit",
    "DataToolkit",
    "DateToolkit",
    "FileToolkit",
    "HumanToolkit",
    "QueryResult",
    "SQLToolkit",
    "SearchResult",
    "SlackMessage",
    "SlackToolkit",
    "WebPage",
    "WebSearchToolkit",
    "WebToolkit",
    "ask_human",
    "calculator",
    "html_to_text",
    "json_query",
]
