"""CodeAct (Wang et al., 2024): the model acts by writing Python that calls the tools."""

import builtins
import keyword
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, ClassVar
from uuid import UUID

from ponder.core.artifacts import Artifact
from ponder.core.codec import Fields, as_text, decode, encode, plain, preserve
from ponder.core.errors import ToolError
from ponder.core.extras import needs
from ponder.core.messages import Call, Image
from ponder.core.prompts import fill
from ponder.core.schema import sketch_fields
from ponder.core.withheld import Masked, is_whole
from ponder.engines.stage import (
    PARTIAL,
    Stage,
    check_range,
    complete_stages,
    found_by,
    is_partial,
    shown,
)
from ponder.runtime import FlowStep, Run
from ponder.toolkits.query.whole import FOR_SCRIPT
from ponder.tools import Tool, tool

CODE = Stage(
    name="code",
    prompt=(
        "Solve the task by running short Python scripts. Each thought is a few words: what you "
        "need next. Print what you need to see: no variable outlives its script. There is no "
        "file or network access. A script can call:\n$functions"
    ),
)
DESCRIPTION = "Run a Python script."
FOUND = "A script can now call:\n$functions"
MAX_PRINTED = 1_000_000  # bytes
_READS_FLAG = re.compile(r"""(\[|\.get\()\s*["']truncated["']""")
_RESERVED = {*keyword.kwlist, *dir(builtins)}


@dataclass(frozen=True, kw_only=True)
class CodeAct:
    """Has the model act by writing Python scripts that call the tools as functions.

    Scripts run in a sandbox with no file or network access. Their tool calls are validated,
    approved and journaled like any others. It needs the `code` extra.
    """

    name: ClassVar[str] = "code"

    max_steps: int = 100
    """The most model calls, after which the run stops with its best answer."""
    timeout: float = 10
    """Seconds that one script may compute for. Time spent in tools does not count."""
    max_memory: int = 100_000_000
    """The most memory that one script may use, in bytes."""
    max_calls: int = 200
    """The most tool calls in one script."""
    coder: Stage = CODE
    """Writes the scripts. `$functions` in its prompt lists the tools."""
    description: str = DESCRIPTION
    """The description of `run_python`, the tool that runs a script."""
    found_prompt: str = FOUND
    """Lists the `$functions` that a search found, for an agent with many tools."""
    done_prompt: str = ""
    """Replaces `Prompts.done`, the note that tells a model of earlier side effects in `$calls`."""

    def __post_init__(self) -> None:
        complete_stages(self)
        check_range(self, 1, of="max_steps max_memory max_calls")
        check_range(self, 0.001, of="timeout")

    async def __call__(self, run: Run) -> object:
        """Work on the task of `run`, and return the answer. An `Agent` calls this."""
        stage, (listed, search) = self.coder, shown(run)
        chat = run.chat(fill(stage.prompt, functions=_signatures(run, listed)))
        own = [*search, self._python]
        for _ in run.steps(self.max_steps):
            reply = await run.ask(
                chat, tools=own, thought=True, model=stage.model, stage=stage.name, name=""
            )
            if not reply.calls:
                return reply.answer
            chat.add(results := await run.act(reply.calls, tools=own, parallel=False))
            if search and (found := found_by(run, results)):
                chat.add(fill(self.found_prompt, functions=_signatures(run, found)))

    def flow(self) -> list[FlowStep]:
        """The engine's stages, as `Agent.explain` shows them."""
        stage = self.coder.name
        return [FlowStep(stage, back_to=stage, acts=True)]

    @cached_property
    def _python(self) -> Tool:
        async def run_python(run: Run, code: str) -> str:
            return await run_script(run, code, self)

        return replace(tool(run_python, description=self.description, scoped=True), role="engine")


DEFAULTS = CodeAct()


async def run_script(run: Run, code: str, options: CodeAct = DEFAULTS) -> str:
    """Run a script, and return what it printed and its last value. Raises `ToolError` if it fails.

    A script that paused runs again from its first line on a resume, with its calls replayed.
    """
    with needs("code"):
        import pydantic_monty as monty

    now, seed = await run.once(_surroundings)
    calls_left, objects = options.max_calls, dict[str, Any]()
    limits: Any = {"max_feed_duration_secs": options.timeout, "max_memory": options.max_memory}
    limits["max_suspensions"] = 10 * calls_left  # name lookups count as well
    policy: Any = {"datetime": now, "random_start": {"seed": seed}, "sleep": "zero"}
    tools, printed = _functions(run.tools), monty.CollectString(MAX_PRINTED)
    try:
        async with (
            monty.AsyncMonty() as pool,
            pool.checkout(limits=limits, os_policy=policy) as box,
        ):
            state: Any = await box.feed_start(_showing(_unfenced(code)), print_callback=printed)
            while not isinstance(state, monty.MontyComplete):
                if isinstance(state, monty.AsyncNameLookupSnapshot):
                    found = state.variable_name in tools
                    state = await (state.resume(value=_stub(state)) if found else state.resume())
                elif state.is_os_function:
                    state = await state.resume_not_handled()
                elif (calls_left := calls_left - 1) < 0:
                    raise ToolError(f"{printed.output}The script made too many tool calls.")
                else:
                    state = await state.resume(await _serve(run, tools, state, code, objects))
            value = "" if state.output is None else as_text(state.output)
    except monty.MontyError as error:
        shown = error.display() if hasattr(error, "display") else str(error)
        raise ToolError(printed.output + shown) from error
    return (printed.output + value).strip() or "The script printed nothing."


def _signatures(run: Run, tools: Sequence[Tool]) -> str:
    lines = [
        f"- {name}({sketch_fields(t.spec.parameters, notes=True)}): {t.description}"
        for name, t in _functions(run.tools).items()
        if t in tools
    ]
    return "\n".join(lines) or "(only Python's own functions)"


async def _serve(
    run: Run, tools: dict[str, Tool], request: Any, code: str, objects: dict[str, Any]
) -> dict[str, Any]:
    """Make a script's call through the same dispatch as any other."""
    target = tools.get(request.function_name)
    names = list(target.spec.parameters.get("properties", ())) if target else []
    if target and len(request.args) > len(names):
        return {"exception": TypeError(f"{request.function_name} takes {len(names)} arguments")}
    arguments = dict(zip(names, request.args, strict=False))
    if twice := arguments.keys() & request.kwargs.keys():
        return {"exception": TypeError(f"{request.function_name} got {min(twice)!r} twice")}
    arguments |= request.kwargs
    written = _sendable(decode(encode(arguments)))
    handed = {name: _handed_on(item, objects) for name, item in written.items()}
    differs = objects and (preserve(handed) != preserve(written) or not is_whole(handed))
    if differs and run.patched("script_objects"):
        written = handed
    call = Call(target.name if target else request.function_name, written)
    # A scoped tool, such as an agent, has a model read what its own tools return.
    asked = FOR_SCRIPT.set(bool(target and not target.scoped))
    try:
        (result,) = await run.act([call])
    finally:
        FOR_SCRIPT.reset(asked)
    if result.error:
        return {"exception": RuntimeError(result.error)}
    value = decode(preserve(result.value))
    # A script that reads the flag knows that it may have only the first rows.
    if is_partial(value) and not _READS_FLAG.search(code) and run.patched("partial_rows"):
        return {"exception": RuntimeError(f"{PARTIAL} The limit is {len(value['rows'])} rows.")}
    _remember(value, objects)
    return {"return_value": _portable(value)}


def _remember(value: Any, objects: dict[str, Any]) -> None:
    """File each model, dataclass or mask in a result under the data that a script gets for it."""
    if isinstance(value, Fields | Masked):
        objects[repr(_sendable(_portable(value)))] = value
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _remember(item, objects)


def _handed_on(value: Any, objects: dict[str, Any]) -> Any:
    """A result that a script passes on unchanged is that object, and is not validated again."""
    if objects and isinstance(value, str):
        return objects.get(repr(value), value)  # so that a mask is refused as one
    if objects and isinstance(value, dict):
        return objects.get(repr(value)) or {k: _handed_on(v, objects) for k, v in value.items()}
    return [_handed_on(item, objects) for item in value] if isinstance(value, list) else value


def _sendable(value: Any) -> Any:
    """As JSON, like any model's arguments. Bytes stay bytes: their base64 would be other bytes."""
    if isinstance(value, dict):
        return {as_text(key): _sendable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_sendable, value))
    return value if isinstance(value, bytes) else plain(encode(value))


def _portable(value: Any) -> Any:
    """The sandbox has no UUIDs or files, and a set's order would differ in another process."""
    if isinstance(value, dict):
        return {_portable(key): _portable(item) for key, item in value.items()}
    if isinstance(value, tuple):  # a named one, unless it is a key
        items = map(_portable, value)
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, list | set):
        return list(map(_portable, value if isinstance(value, list) else sorted(value, key=repr)))
    return as_text(value) if isinstance(value, UUID | Image | Artifact) else value


async def _surroundings() -> tuple[datetime, int]:
    return datetime.now(UTC), secrets.randbits(32)


def _stub(lookup: Any) -> Any:
    """Stands for a tool that a script uses as a value, as in `look_up = stock`."""

    def function() -> None: ...

    function.__name__ = function.__qualname__ = lookup.variable_name
    return function


def _functions(tools: Sequence[Tool]) -> dict[str, Tool]:
    """The tools by their names in a script. A name that is taken gets underscores."""
    own, functions = {each.name for each in tools}, dict[str, Tool]()
    for each in tools:
        name = re.sub(r"\W|^(?=\d)", "_", each.name)
        while name in _RESERVED or name in functions or (name != each.name and name in own):
            name += "_"
        functions[name] = each
    return functions


def _unfenced(code: str) -> str:
    return re.sub(r"\A\s*```\w*\n|\n```\s*\Z", "", code)


def _showing(code: str) -> str:
    """Have a script that would show nothing end on the variable that its last line assigns."""
    line = code.rstrip().rpartition("\n")[2]
    name, equals, value = line.partition(" = ")
    is_alone = value.count("(") == value.count(")") and not re.search(";|'''|\"\"\"", value)
    assigns = equals and name.isidentifier() and is_alone
    return f"{code}\n{name}" if assigns and "print" not in code else code
