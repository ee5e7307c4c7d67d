"""A stage of a pattern."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ponder.core.errors import UsageError
from ponder.runtime import Chat, ModelSource, Run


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
