"""A stage of a pattern."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from pydantic import BaseModel, ConfigDict

from ponder.core.codec import as_text
from ponder.core.errors import UsageError
from ponder.core.prompts import fill
from ponder.runtime import Chat, ModelSource, Run, ToolResult

DONE = "These calls were already made. Do not make them again:\n$calls"


@dataclass(frozen=True, kw_only=True)
class Stage:
    """Its name in the trace, its prompt and its model. What is left out keeps its default."""

    name: str = ""
    prompt: str = ""
    model: ModelSource | None = None

    def over(self, default: Stage) -> Stage:
        return Stage(
            name=self.name or default.name,
            prompt=self.prompt or default.prompt,
            model=self.model or default.model,
        )

    async def ask(self, run: Run, chat: Chat, output: Any = None, **options: Any) -> Any:
        """The model's answer, of the type `output`; by default, of the agent's."""
        reply = await run.ask(chat, output=output, model=self.model, stage=self.name, **options)
        return reply.answer


def complete_stages(engine: Any, *, but: str = "") -> None:
    """Fill in what each of an engine's stages leaves out, from that field's default."""
    for field in fields(engine):
        if isinstance(field.default, Stage) and field.name != but:
            if not isinstance(given := getattr(engine, field.name), Stage):
                where = f"{type(engine).__name__}({field.name}=...)"
                raise UsageError(
                    f"{where} takes a Stage, such as Stage(prompt=...), not {given!r}."
                )
            object.__setattr__(engine, field.name, given.over(field.default))


def already_done(prompt: str, results: Iterable[ToolResult]) -> str:
    """Side effects, for a model that might otherwise repeat them. Empty if there are none."""
    calls = "\n".join(
        f"{each.call.name}({clip(as_text(each.call.arguments), 300)}): {clip(each.text, 300)}"
        for each in results
    )
    return calls and fill(prompt, calls=calls)


def clip(text: str, length: int = 6000) -> str:
    return f"{text[:length]} [{len(text) - length} more characters]" if text[length:] else text


def paragraphs(*parts: str | None) -> str:
    return "\n\n".join(filter(None, parts))


def _require_parts(schema: dict[str, Any]) -> None:
    schema.pop("description", None)
    schema["required"] = ["parts", *schema.get("required", ())]


class Itemised(BaseModel):
    """The base of a reply that splits a task up. A small model ends a list of objects after the
    first, unless it has just named the parts. So it is asked to, though nothing reads them."""

    model_config = ConfigDict(json_schema_extra=_require_parts)

    parts: list[str] = []


def check_range(engine: object, low: float, high: float = float("inf"), *, of: str) -> None:
    """Refuse an option that is out of range. `of` has the options' names, with spaces between."""
    for name in of.split():
        value = getattr(engine, name)
        if value is not None and not low <= value <= high:
            bounds = f"at least {low}" if high == float("inf") else f"from {low} to {high}"
            raise UsageError(f"{type(engine).__name__}({name}={value!r}): it must be {bounds}.")


def warn_of_tools(run: Run, engine: str, remedy: str) -> None:
    if run.tools:
        run.diagnose(
            "tools_unused", f"The {engine} engine calls none of the agent's tools.", remedy
        )
