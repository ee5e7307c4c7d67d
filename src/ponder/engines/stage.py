"""A stage of a pattern."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from pydantic import BaseModel, ConfigDict

from ponder.core.errors import UsageError
from ponder.runtime import Chat, ModelSource, Run


@dataclass(frozen=True, kw_only=True)
class Stage:
    """Its name in the trace, its prompt and its model. What is left out keeps its default."""

    name: str = ""
    prompt: str = ""
    model: ModelSource | None = None
    _default_name: str = field(default="", repr=False, compare=False)

    def over(self, default: Stage) -> Stage:
        return Stage(
            name=self.name or default.name,
            prompt=self.prompt or default.prompt,
            model=self.model or default.model,
            _default_name=default._default_name or default.name,
        )

    async def ask(self, run: Run, chat: Chat, output: Any = None, **options: Any) -> Any:
        """The model's answer, of the type `output`; by default, of the agent's."""
        # Its record keeps the default's name, so a stage can be renamed while runs are paused.
        options |= {"model": self.model, "stage": self.name, "name": self._default_name or None}
        reply = await run.ask(chat, output=output, **options)
        return reply.answer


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
