"""The command line's vocabulary: shared options, exit statuses, and errors worded as flags."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import wraps
from typing import Annotated, Any, Literal, get_type_hints

import typer

from ponder.core.errors import UsageError
from ponder.core.outcome import Outcome

CSV_OPTIONS = (
    *("separator", "encoding", "quote", "escape", "skip_rows"),
    *("header", "decimal", "day_first", "missing", "as_text"),
)
DATA_OPTIONS = ("data", "csv", "db", "artifacts", *CSV_OPTIONS)
"""The options that give an agent its query tools."""

RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id.", show_default=False)]

EXIT = {"ok": 0, "error": 1, "paused": 3, "stopped": 4}
BAD_INPUT = 2

_PHRASES = {
    "header=False": "--no-header",
    "header=True": "--header",
    "as_text=True": "--as-text '*'",
    "day_first=": "--day-first or --month-first",
    "Pass its content as data=": "Save its content in one",
    " Pass a file's content as data=.": "",
    " with CSVFile(path, name=...)": "",
    ", or pass api_key=": "",
    "OpenAIChat(NAME, base_url=...)": "--model NAME --base-url URL",
    ', or pass on_pending="reject" to decline what it waits for': "",
    ', or name its encoding: Attachment(data, "text/plain; charset=cp1252")': "",
    ' To go on while it waits, pass on_pending="keep".': "",
    "tools= with": "the --agent, --data, --csv or --db that has",
}
_ANSWER = re.compile(r"\b(Approve|Reject|Respond|Retry)\((?:value)?\)|(?<=\(\)), not \w+\(.*\)\.$")
_KEYWORD = re.compile(rf"(?<= )({'|'.join(CSV_OPTIONS)}|base_url|model|deps)=(?=(')|[ ,.)]|$)")


def option(help: str, metavar: str | None = None, *flags: str) -> Any:
    """Declare a Typer option whose help text does not show its default."""
    return typer.Option(*flags, help=help, metavar=metavar, show_default=False)


OF_THE_MODEL = ("base_url", "tool_calls", "repairs", "reasoning", "quantization")
"""The options that change a setting of the model."""

AsJson = Annotated[bool, option("Print only JSON on standard output.", None, "--json")]
Thread = Annotated[str | None, option("Continue the conversation of this name.", "NAME")]
User = Annotated[str | None, option("The user whom the conversation belongs to.", "NAME")]
OfUser = Annotated[str | None, option("See only this user's runs.", "NAME", "--user")]
By = Annotated[str | None, option("Who is deciding; by default, your login name.", "NAME")]
AgentName = Annotated[
    str | None, option("Your own Agent, as module:name or file.py:name.", "NAME", "--agent")
]
StoreUrl = Annotated[
    str | None, option("Where runs are kept: a SQLite file or a PostgreSQL URL.", "URL", "--store")
]


@dataclass(frozen=True)
class Setup:
    """The options that build an agent. Each is None unless the user gave it."""

    data: Annotated[
        list[str] | None,
        option(
            "CSV, Excel, JSON, Parquet or SQLite; a folder; a glob. Repeatable.",
            "PATH",
        ),
    ] = None
    csv: Annotated[list[str] | None, option("A CSV file to query. Repeatable.", "FILE")] = None
    db: Annotated[str | None, option("A database to query: a URL or a SQLite file.", "URL")] = None
    docs: Annotated[
        list[str] | None,
        option("PDF, Word, HTML or Markdown to answer from, or a folder. Repeatable.", "PATH"),
    ] = None
    embeddings: Annotated[
        str | None, option("Search --docs by meaning too: local or PROVIDER:NAME.", "NAME")
    ] = None
    mcp_config: Annotated[
        str | None, option("A JSON file of mcpServers, whose tools the agent gets.", "FILE")
    ] = None
    artifacts: Annotated[
        bool | None, option("Whether to offer charts and exports. By default only --data does.")
    ] = None
    agent: AgentName = None
    deps: Annotated[
        str | None, option("The tools' deps, or a function that makes them: module:name.", "NAME")
    ] = None
    engine: Annotated[str | None, option("The reasoning pattern, such as react.", "NAME")] = None
    store: StoreUrl = None

    model: Annotated[str | None, option("local, local:REPO_OR_FILE or PROVIDER:NAME.", "NAME")] = (
        None
    )
    base_url: Annotated[
        str | None, option("An OpenAI-compatible server that has --model.", "URL")
    ] = None
    tool_calls: Annotated[
        Literal["auto", "native", "json", "text"] | None, option("How tool calls travel.")
    ] = None
    repairs: Annotated[bool | None, option("Whether to repair a small model's replies.")] = None
    reasoning: Annotated[
        Literal["low", "medium", "high"] | None, option("How hard the model thinks.")
    ] = None
    quantization: Annotated[
        str | None, option("The precision of a local model, such as Q4_0.", "NAME")
    ] = None

    max_steps: Annotated[int | None, option("Stop after this many engine steps.", "N")] = None
    max_turns: Annotated[int | None, option("Stop after this many model calls.", "N")] = None
    max_tokens: Annotated[int | None, option("Stop after this many tokens in all.", "N")] = None
    max_cost: Annotated[float | None, option("Stop after this many US dollars.", "N")] = None
    max_seconds: Annotated[float | None, option("Stop after this many seconds.", "N")] = None

    separator: Annotated[str | None, option(r"CSV: between cells; \t is a tab.", "CHAR")] = None
    encoding: Annotated[str | None, option("CSV: the text encoding.", "NAME")] = None
    quote: Annotated[str | None, option("CSV: around a cell; '' for nothing.", "CHAR")] = None
    escape: Annotated[str | None, option("CSV: before a literal quote.", "CHAR")] = None
    skip_rows: Annotated[int | None, option("CSV: rows above the header.", "N")] = None
    header: Annotated[bool | None, option("CSV: whether a row names the columns.")] = None
    decimal: Annotated[Literal[".", ","] | None, option("CSV: the decimal mark.")] = None
    day_first: Annotated[
        bool | None, option("CSV: how to read 01/02/2026.", None, "--day-first/--month-first")
    ] = None
    missing: Annotated[
        list[str] | None, option("CSV: a value that means NULL. Repeatable.", "TEXT")
    ] = None
    as_text: Annotated[
        list[str] | None, option("CSV: a column to keep as written, or '*'. Repeatable.", "NAME")
    ] = None

    def given(self) -> dict[str, Any]:
        """Return the options that the user gave, by name."""
        return {name: value for name, value in vars(self).items() if value is not None}


def with_setup(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command all the options of `Setup`. They arrive as its `setup` parameter."""
    hints = get_type_hints(Setup, include_extras=True)
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
        for name, hint in hints.items()
    ]
    signature = inspect.signature(command, eval_str=True)
    parameters = [p for p in signature.parameters.values() if p.name != "setup"] + shared

    @wraps(command)
    def gathered(**values: Any) -> None:
        setup = Setup(**{field.name: values.pop(field.name) for field in fields(Setup)})
        command(setup=setup, **values)

    gathered.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    gathered.__annotations__ = {p.name: p.annotation for p in parameters}
    return gathered


def flag(name: str) -> str:
    """Return the flag for a parameter's name, such as `--max-steps` for `max_steps`."""
    return "--" + name.replace("_", "-")


def check_needs(name: str, value: object, **others: object) -> None:
    """Refuse any of the `others` options that was given without the option `name`."""
    for other, given in others.items():
        if given is not None and value is None:
            raise UsageError(f"{flag(other)} goes with {flag(name)}.")


def in_flags(message: str) -> str:
    """Reword a library message, so that it names flags in place of keyword arguments."""
    for phrase, instead in _PHRASES.items():
        message = message.replace(phrase, instead)
    message = _ANSWER.sub(lambda found: flag(found[1].lower()) if found[1] else ".", message)
    return _KEYWORD.sub(lambda found: flag(found[1]) + " " * bool(found[2]), " " + message)[1:]


def reworded(outcome: Outcome[Any]) -> Outcome[Any]:
    """Return the outcome with `in_flags` applied to its error and its remedies."""
    diagnostics = [replace(each, remedy=in_flags(each.remedy)) for each in outcome.diagnostics]
    return replace(outcome, error=in_flags(outcome.error or ""), diagnostics=diagnostics)
