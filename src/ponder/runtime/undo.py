"""Undoing writes, the latest first. Each undo is a tool call, and is journaled as any other."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ponder.core.codec import decode
from ponder.core.controls import Limits, Policy
from ponder.core.errors import StoreError, ToolError
from ponder.core.messages import Call
from ponder.core.outcome import Write
from ponder.core.prompts import Prompts, fill
from ponder.journal.codec import effect_of, within
from ponder.journal.records import Result
from ponder.journal.writes import HELD_UP, UNKNOWN, Written, inherited, writes
from ponder.runtime import recording
from ponder.runtime.act import act
from ponder.runtime.flow import reachable
from ponder.runtime.halts import Failed
from ponder.runtime.scope import Scope
from ponder.runtime.spec import Spec
from ponder.tools import Tool, ToolContext, ToolRegistry
from ponder.tools.tool import call_off_loop

INCOMPLETE = "not_all_undone"
"""The stop reason of an undo that leaves a write standing."""

NO_TOOL = "The agent no longer has this tool."
NO_UNDO = "The tool has no undo."
NO_RESULT = "Its undo needs its result, which was not stored."
SHARED = "It was made before the fork, so it is the original run's to undo."
REFUSED = "Its undo refused: "


class Tools:
    """Finds the tool that made a write: the one that a replay met, or else by the names."""

    def __init__(self, spec: Spec, replayed: Mapping[str, Tool | None]) -> None:
        self._spec, self._replayed = spec, replayed

    def of(self, write: Written) -> Tool | None:
        if tool := self._replayed.get(write.ref):
            return tool
        spec = self._spec
        others = (x for x in reachable(spec.lead or spec.engine, spec.tools) if isinstance(x, Spec))
        owners = [each for each in (spec, *others) if each.name == write.agent]
        found = [t for each in owners if (t := ToolRegistry(each.tools).get(write.tool))]
        # Unnamed agents can have different tools of one name, and the wrong undo must not run.
        return found[0] if found and all(t.undo == found[0].undo for t in found) else None

    def obstacle(self, write: Written) -> str | None:
        """Why a write that stands can't be undone."""
        if write.status == "unknown":
            return write.reason or UNKNOWN
        if write.shared:
            return SHARED
        if (tool := self.of(write)) is None:
            return NO_TOOL
        if tool.reversal is None:
            return NO_UNDO
        lost = write.result is None or write.result["error"] is not None
        return NO_RESULT if lost and tool.reversal.needs_result else None


@dataclass(frozen=True)
class Undoing:
    """The engine of a run that undoes another."""

    name: ClassVar[str] = "undo"

    find_tools: Callable[[], Awaitable[Tools]]

    async def __call__(self, run: Any) -> str:
        scope: Scope = run._scope
        listed = inherited(scope.journal)
        with scope:
            try:
                tools = await self.find_tools()
            except StoreError as error:
                raise Failed("store_error", error) from error
            await _reverse(scope, listed, tools)
        prompts, undone = scope.frame.spec.prompts, sum(each.status == "undone" for each in listed)
        if listed:
            run.emit("response", _report(listed, prompts))
        answer = fill(prompts.undo_answer, undone=undone, count=len(listed))
        if undone < len(listed):
            run.stop(INCOMPLETE, answer)
        return answer

    def in_place_of(self, spec: Spec) -> Spec:
        """An agent at this work, which takes no model and passes through none of its packs."""
        bare: dict[str, Any] = dict.fromkeys(("lead", "check", "output", "stop_when"))
        bare |= dict.fromkeys(("models", "tools", "packs", "team"), ())
        bare |= {"policy": Policy(), "limits": Limits()}
        return replace(spec, engine=self, engine_name=self.name, **bare)


async def undo(scope: Scope) -> list[Write]:
    """Undo the writes that a scope has made so far, and say how each of them then stands."""
    journal, spec = scope.journal, scope.frame.lineage[-1].spec
    tools, known = Tools(spec, scope.attempt.tools), writes(journal, spec.prompts)
    carried = {r.carried for r in journal.of_kind(Result, scope.path)}

    async def standing() -> dict[str, Any]:
        reached = scope.reached()
        own = (
            each
            for each in known
            if each.status in ("made", "unknown")
            and (
                (not scope.path or each.ref in carried)
                if each.ref.startswith("@")
                else within(each.ref, scope.path) and reached(each.ref)
            )
        )
        return {each.ref: [each.status, tools.obstacle(each)] for each in own}

    # Recorded, since a replay finds the journal further on, and perhaps other tools.
    recorded, by_ref = await recording.once(scope, standing, "undo"), {w.ref: w for w in known}
    listed = [
        replace(by_ref[ref], status=status, reason=why) for ref, (status, why) in recorded.items()
    ]
    await _reverse(scope, listed, tools)
    return [each.public() for each in listed]


async def _reverse(scope: Scope, listed: Sequence[Written], tools: Tools) -> None:
    """Undo each write that nothing stands in the way of, and note in it how that went.

    After a failure the earlier ones wait: undone out of order, two changes to one thing would end
    with the first still in place.
    """
    failed = False
    for write in reversed([each for each in listed if each.status == "made" and not each.reason]):
        if failed:
            write.reason = HELD_UP
            continue
        compensation = _compensation(write, tools.of(write))
        call = Call(compensation.name, decode(write.arguments) if write.told[0] else {})
        (result,) = await act(scope, [call], {call.name: compensation}, parallel=False)
        state = scope.journal.call(effect_of(result.message.ref))
        write.settle(state)
        failed = write.status == "made" and not (result.error or "").startswith(REFUSED)


def _compensation(write: Written, tool: Tool | None) -> Tool:
    """The tool that undoes one write. It is never repeatable, so it never runs twice unasked."""

    async def compensate(_context: ToolContext[Any], **_: object) -> object:
        try:
            if not (tool and tool.reversal):
                raise ToolError(NO_UNDO if tool else NO_TOOL)
            arguments = tool.defaults | tool.validate(decode(write.arguments))
            needed = tool.reversal.needs_result and write.result
            result = tool.restore(needed["value"]) if needed else None
            context = replace(_context, agent=write.agent, undo_data=decode(write.undo_data) or {})
            value = await call_off_loop(tool.reversal.bind(arguments, result, context))
        except ToolError as error:
            raise ToolError(f"{REFUSED}{error}") from error
        return "Undone." if value is None else value

    compensate.undoes = write.ref  # type: ignore[attr-defined]  # for the call's record
    timeout = tool.timeout if tool else None
    terms: dict[str, Any] = {"on_repeat": "run", "timeout": timeout, "role": "engine"}
    return Tool(f"undo_{write.tool}", {"type": "object"}, compensate, **terms)


def _report(listed: Sequence[Written], prompts: Prompts) -> str:
    """What an undo came to, which is what the thread's later turns are told."""
    undone, left = list[str](), list[str]()
    for write in reversed(listed):
        line = f"- {write.tool}({write.told[0]})"
        if write.status == "undone":
            undone.append(line)
        else:
            left.append(f"{line}: {write.reason}")
    parts = ((prompts.undone, undone), (prompts.not_undone, left))
    return "\n".join(fill(prompt, calls="\n".join(lines)) for prompt, lines in parts if lines)
