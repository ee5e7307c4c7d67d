"""`Stage`, and the checks that several engines share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from pydantic import BaseModel, ConfigDict

from ponder.core.errors import UsageError
from ponder.core.messages import Call, Message
from ponder.core.prompts import fill
from ponder.core.text import clip
from ponder.runtime import Chat, ModelSource, Reply, Run, ToolResult
from ponder.tools import Tool

PARTIAL = (
    "The query ran, but it has more rows than were returned. "
    "Make the query compute the answer, or read it in pages with ORDER BY, LIMIT and OFFSET."
)


@dataclass(frozen=True, kw_only=True)
class Stage:
    """The settings of one part of an engine, such as its planner or its critic.

    Whatever you leave out keeps the engine's default, so `Stage(model=...)` changes only the model.
    """

    name: str = ""
    """The stage's name in the trace."""
    prompt: str = ""
    """Its prompt. The engine's field says which `$names` are filled in."""
    model: ModelSource | None = None
    """The model for this stage, in place of the agent's."""
    _default_name: str = field(default="", repr=False, compare=False)

    def over(self, default: Stage) -> Stage:
        """This stage, with whatever it leaves out taken from `default`."""
        return Stage(
            name=self.name or default.name,
            prompt=self.prompt or default.prompt,
            model=self.model or default.model,
            _default_name=default._default_name or default.name,
        )

    async def ask(self, run: Run, chat: Chat, output: Any = None, **options: Any) -> Any:
        """Ask this stage's model for an answer of the type `output`, by default the agent's."""
        return (await self.reply(run, chat, output, **options)).answer

    async def reply(self, run: Run, chat: Chat, output: Any = None, **options: Any) -> Reply:
        """As `ask`, but return the whole reply, for a stage that is offered `tools=`."""
        # Its record keeps the default's name, so a stage can be renamed while runs are paused.
        options |= {"model": self.model, "stage": self.name, "name": self._default_name or None}
        return await run.ask(chat, output=output, **options)


HANDOFF = Stage(
    name="handoff",
    prompt="Choose who takes the user's last message.\n- stay: You answer it yourself.\n$options",
)


def complete_stages(engine: Any, *, but: str = "") -> None:
    """Fill in what each of an engine's stages leaves out, from that field's default."""
    for each in fields(engine):
        if isinstance(each.default, Stage) and each.name != but:
            if not isinstance(given := getattr(engine, each.name), Stage):
                where = f"{type(engine).__name__}({each.name}=...)"
                raise UsageError(
                    f"{where} takes a Stage, such as Stage(prompt=...), not {given!r}."
                )
            object.__setattr__(engine, each.name, given.over(each.default))


def _require_parts(schema: dict[str, Any]) -> None:
    schema.pop("description", None)
    schema["required"] = ["parts", *schema.get("required", ())]


class Itemised(BaseModel):
    """The base class of a reply that splits a task up, which first lists the `parts`.

    Nothing reads them, but without them a small model ends its list of steps after the first.
    """

    model_config = ConfigDict(json_schema_extra=_require_parts)

    parts: list[str] = []


def check_range(engine: object, low: float, high: float = float("inf"), *, of: str) -> None:
    """Refuse an option that is out of range. `of` has the options' names, with spaces between."""
    for name in of.split():
        value = getattr(engine, name)
        if value is not None and not low <= value <= high:
            bounds = f"at least {low}" if high == float("inf") else f"from {low} to {high}"
            raise UsageError(f"{type(engine).__name__}({name}={value!r}): it must be {bounds}.")


async def without_tools(run: Run, engine: str, remedy: str) -> None:
    """Begin the work of an engine that calls no tools.

    If the agent has handoffs, the model first chooses whether to make one, unless the message
    has just been handed to it. If it has other tools, it gets a `tools_unused` diagnostic.
    """
    handoffs = {tool.name: tool for tool in run.tools if tool.role == "handoff"}
    if len(run.tools) > len(handoffs):
        why = f"The {engine} engine calls none of the agent's tools."
        run.diagnose("tools_unused", why, remedy)
    if handoffs and not run.handed_by:
        options = "\n".join(f"- {name}: {tool.description}" for name, tool in handoffs.items())
        choice = {"type": "string", "enum": ["stay", *handoffs]}
        chosen = await HANDOFF.ask(run, run.chat(fill(HANDOFF.prompt, options=options)), choice)
        await run.act([Call(chosen)] if chosen in handoffs else [])


def is_partial(value: Any) -> bool:
    """Whether a tool's result, as plain data, is a query result that was cut at its row limit."""
    return isinstance(value, dict) and "rows" in value and value.get("truncated") is True


def excerpt(text: str, limit: int) -> str:
    """A result for a prompt: all of it, or only its start if it is long enough for `attach`."""
    return text if len(text) <= limit else clip(text, 200)


def attach(results: Sequence[tuple[Call, str]], limit: int) -> list[Message]:
    """The results that are longer than `limit` characters, as tool calls and their results.

    The context policy then shows as much of each as the model has room for. It can't do that for
    text inside a prompt.
    """
    long = [(call, text) for call, text in results if len(text) > limit]
    calls = tuple(replace(call, id=f"result{n:03}") for n, (call, _) in enumerate(long))
    answers = (
        Message("tool", text, call_id=call.id, tool=call.name)
        for call, (_, text) in zip(calls, long, strict=True)
    )
    return [Message("assistant", calls=calls), *answers] if long else []


def shown(run: Run) -> tuple[list[Tool], list[Tool]]:
    """The tools for an engine to list in its prompt; and the search for the rest, if it has one."""
    tools = run.shown_tools
    return [t for t in tools if t.role != "search"], [t for t in tools if t.role == "search"]


def found_by(run: Run, results: Sequence[ToolResult]) -> list[Tool]:
    """The tools that the searches among these results found."""
    listed, search = shown(run)
    searches = [r.value for r in results for each in search if r.call.name == each.name]
    return [t for t in listed if any(isinstance(v, list) and t.name in v for v in searches)]
