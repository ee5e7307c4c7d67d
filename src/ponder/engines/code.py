"""CodeAct (Wang et al., 2024): the model acts by writing Python that calls the tools."""

import builtins
import keyword
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, ClassVar
from uuid import UUID

from ponder.core.codec import as_text, decode, encode, plain
from ponder.core.errors import ToolError
from ponder.core.extras import needs
from ponder.core.messages import Call, Image
from ponder.core.prompts import fill
from ponder.core.schema import sketch_fields
from ponder.engines.stage import Stage, check_range
from ponder.runtime import BUILT_IN, FlowStep, Run
from ponder.tools import Tool, tool

CODE = Stage(
    name="code",
    prompt=(
        "Solve the task by running short Python scripts. Print what you need to see: no variable "
        "outlives its script. There is no file or network access. A script can call:\n$functions"
    ),
)
MAX_PRINTED = 1_000_000  # bytes


@dataclass(frozen=True, kw_only=True)
class CodeAct:
    name: ClassVar[str] = "code"

    max_steps: int = 10
    timeout: float = 10
    """Seconds that one script may compute for. Time spent in tools does not count."""
    max_memory: int = 100_000_000
    """Bytes."""
    max_calls: int = 200
    """Tool calls in one script."""
    coder: Stage = CODE

    def __post_init__(self) -> None:
        check_range(self, 1, of="max_steps max_memory max_calls")
        check_range(self, 0.001, of="timeout")

    async def __call__(self, run: Run) -> object:
        stage, python = self.coder.over(CODE), [self._python]
        chat = run.chat(fill(stage.prompt, functions=describe_functions(run.tools)))
        for _ in run.steps(self.max_steps):
            reply = await run.ask(chat, tools=python, model=stage.model, stage=stage.name)
            if not reply.calls:
                return reply.answer
            chat.add(await run.act(reply.calls, tools=python, parallel=False))

    def flow(self) -> list[FlowStep]:
        stage = self.coder.over(CODE).name
        return [FlowStep(stage, back_to=stage, acts=True)]

    @cached_property
    def _python(self) -> Tool:
        async def run_python(run: Run, code: str) -> str:
            """Run a Python script."""
            return await run_script(run, code, self.timeout, self.max_memory, self.max_calls)

        return tool(run_python, category=BUILT_IN, scoped=True)


async def run_script(
    run: Run, code: str, timeout: float = 10, max_memory: int = 100_000_000, max_calls: int = 200
) -> str:
    """What a script printed, and its last value. If it fails, raises `ToolError`.

    A script that paused runs again from its first line on a resume, with its calls replayed.
    """
    with needs("code"):
        import pydantic_monty as monty

    now, seed = await run.once(_surroundings)
    limits: Any = {"max_feed_duration_secs": timeout, "max_memory": max_memory}
    limits["max_suspensions"] = 10 * max_calls  # name lookups count as well
    policy: Any = {"datetime": now, "random_start": {"seed": seed}, "sleep": "zero"}
    tools, printed = {_identifier(t.name): t for t in run.tools}, monty.CollectString(MAX_PRINTED)
    try:
        async with (
            monty.AsyncMonty() as pool,
            pool.checkout(limits=limits, os_policy=policy) as box,
        ):
            state: Any = await box.feed_start(_unfenced(code), print_callback=printed)
            while not isinstance(state, monty.MontyComplete):
                if isinstance(state, monty.AsyncNameLookupSnapshot):
                    found = state.variable_name in tools
                    state = await (state.resume(value=_stub(state)) if found else state.resume())
                elif state.is_os_function:
                    state = await state.resume_not_handled()
                elif (max_calls := max_calls - 1) < 0:
                    raise ToolError(f"{printed.output}The script made too many tool calls.")
                else:
                    state = await state.resume(await _serve(run, tools, state))
            value = "" if state.output is None else as_text(state.output)
    except monty.MontyError as error:
        shown = error.display() if hasattr(error, "display") else str(error)
        raise ToolError(printed.output + shown) from error
    return (printed.output + value).strip() or "The script printed nothing."


def describe_functions(tools: Sequence[Tool]) -> str:
    lines = [
        f"- {_identifier(t.name)}({sketch_fields(t.spec.parameters, notes=True)}): {t.description}"
        for t in tools
    ]
    return "\n".join(lines) or "(only Python's own functions)"


async def _serve(run: Run, tools: dict[str, Tool], request: Any) -> dict[str, Any]:
    """Make a script's call through the same dispatch as any other."""
    target = tools.get(request.function_name)
    names = list(target.spec.parameters["properties"]) if target else []
    if target and len(request.args) > len(names):
        return {"exception": TypeError(f"{request.function_name} takes {len(names)} arguments")}
    arguments = dict(zip(names, request.args, strict=False)) | request.kwargs
    call = Call(target.name if target else request.function_name, plain(encode(arguments)))
    (result,) = await run.act([call])
    if result.error:
        return {"exception": RuntimeError(result.error)}
    return {"return_value": _portable(decode(encode(result.value)))}


def _portable(value: Any) -> Any:
    """The sandbox has no UUIDs or images."""
    if isinstance(value, dict):
        return {_portable(key): _portable(item) for key, item in value.items()}
    if isinstance(value, list | set):
        return type(value)(map(_portable, value))
    return as_text(value) if isinstance(value, UUID | Image) else value


async def _surroundings() -> tuple[datetime, int]:
    return datetime.now(UTC), secrets.randbits(32)


def _stub(lookup: Any) -> Any:
    """Stands for a tool that a script uses as a value, as in `look_up = stock`."""

    def function() -> None: ...

    function.__name__ = function.__qualname__ = lookup.variable_name
    return function


def _identifier(name: str) -> str:
    name = re.sub(r"\W|^(?=\d)", "_", name)
    return name + "_" * (keyword.iskeyword(name) or hasattr(builtins, name))


def _unfenced(code: str) -> str:
    return re.sub(r"\A\s*```\w*\n|\n```\s*\Z", "", code)
