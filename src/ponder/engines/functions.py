"""Function calling: the model calls tools directly, with no reasoning asked of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ponder.core.errors import UsageError
from ponder.core.messages import ToolSpec
from ponder.runtime import Run


@dataclass(frozen=True)
class Functions:
    """Plain function calling: the model calls tools until it answers, and writes no thoughts."""

    name: ClassVar[str] = "functions"

    max_steps: int = 100
    """The most model calls, after which the run stops with its best answer."""
    prompt: str = ""
    """The start of the system prompt, before the agent's goal and instructions."""
    tool_choice: Literal["auto", "required"] = "auto"
    """With "required", the model can't answer until a tool has run."""
    parallel: bool = True
    """With False, the model is asked for one call a turn, and calls run in order."""
    definitions: Sequence[Mapping[str, Any]] | None = None
    """Function definitions in OpenAI's form, to send in place of those made from the tools."""

    def __post_init__(self) -> None:
        if self.tool_choice not in ("auto", "required"):
            raise UsageError(f'tool_choice is "auto" or "required", not {self.tool_choice!r}.')

    async def __call__(self, run: Run) -> object:
        """Work on the task of `run`, and return the answer. An `Agent` calls this."""
        chat = run.chat(self.prompt)
        tools = self._offer(run)
        for _ in run.steps(self.max_steps):
            reply = await run.ask(
                chat, tools=tools, tool_choice=self.tool_choice, parallel=self.parallel
            )
            if not reply.calls:
                return reply.answer
            chat.add(await run.act(reply.calls, parallel=self.parallel))

    def _offer(self, run: Run) -> list[ToolSpec]:
        permitted = {tool.name: tool.spec for tool in run.tools}
        if self.definitions is None:
            return list(permitted.values())
        functions = [definition.get("function", definition) for definition in self.definitions]
        if any("name" not in function for function in functions):
            raise UsageError("Each function definition needs the name of one of the agent's tools.")
        for name in {function["name"] for function in functions} - set(permitted):
            why = f"The definition {name!r} matches no permitted tool, so it was not sent."
            run.diagnose("unknown_tool", why, "Give the agent a tool of that name.")
        return [
            ToolSpec(f["name"], f.get("description", ""), _parameters(f))
            for f in functions
            if f["name"] in permitted
        ]


def _parameters(function: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": {}, **function.get("parameters", {})}
