"""What a client, such as a web page, adds to a run: its context, and tools that it carries out.

A call of such a tool pauses as a question, so what guards questions and answers guards these too.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from typing import Any

from ponder.core.codec import as_text, decode, loads
from ponder.core.errors import ToolError, UsageError
from ponder.core.messages import Json, Message, ToolSpec
from ponder.core.pauses import Reject
from ponder.core.prompts import Prompts, fill
from ponder.journal.codec import CLIENT_TOOL
from ponder.journal.records import Start, Waiting
from ponder.tools import Tool

MOST_TOOLS = 128


def write_tools(specs: Sequence[ToolSpec], taken: Container[str]) -> list[Json]:
    """Tools as a run stores them. Raises `UsageError` for one that the run could not offer."""
    if len(specs) > MOST_TOOLS:
        raise UsageError(f"A client can have {MOST_TOOLS} tools, not {len(specs):,}.")
    written: dict[str, Json] = {}
    for spec in specs:
        if spec.name in taken or spec.name in written:  # or its results could pass for the other's
            raise UsageError(f"The client's tool {spec.name!r} has the name of another. Rename it.")
        fields = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
        written[_tool(**fields).name] = fields  # type: ignore[arg-type]
    return list(written.values())


def tools_of(start: Start) -> Iterator[Tool]:
    return (_tool(**fields) for fields in decode(start.client_tools or []))


def context_of(start: Start, prompts: Prompts) -> list[Message]:
    """The message, if any, that goes before the task."""
    text = start.client_context
    return [Message("user", fill(prompts.client_context, context=text))] if text else []


def call_in(pause: Waiting) -> tuple[str, Json] | None:
    """If a pause waits for a client's tool: its name, and its arguments as guards left them."""
    if pause.name != CLIENT_TOOL:
        return None
    name, _, rest = (pause.prompt or "").partition("(")
    with suppress(ValueError):
        if isinstance(arguments := loads(rest.removesuffix(")")), dict):
            return name, arguments
    return None


def _tool(name: str, description: str, parameters: Json) -> Tool:
    async def ask(run: Any, /, **arguments: Any) -> object:
        answer = await run.ask_human(f"{name}({as_text(arguments)})", name=CLIENT_TOOL)
        if isinstance(answer, Reject):
            raise ToolError(answer.reason or "The client did not run it.")
        return answer.value

    return Tool(name, parameters, ask, description, category="client", scoped=True, role="question")
