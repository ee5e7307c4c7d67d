"""What a restarted run does about the writes that were made before it began again."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from ponder.core.codec import as_text, decode, encode
from ponder.core.messages import Json
from ponder.core.prompts import Prompts
from ponder.journal.history import History
from ponder.journal.log import CallState, Journal
from ponder.journal.records import Result
from ponder.journal.transcript import SideEffect
from ponder.journal.writes import Written, inherited
from ponder.runtime.flow import tool_names
from ponder.runtime.scope import Scope
from ponder.tools import Tool


def told_of_writes(past: History, journal: Journal) -> History:
    """A restarted run's history, with those of its earlier writes that no thread tells it of."""
    known = {(each.tool, each.arguments, each.result) for each in past.side_effects()}
    told = ((each.tool, each.told[0], each.told[1]) for each in _standing(journal))
    news = [SideEffect(*each) for each in told if each not in known]
    return replace(past, summarised=[*past.summarised, *news])


def carried(
    journal: Journal, call: CallState, tool: Tool, valid: Json, prompts: Prompts
) -> Result | None:
    """The result that the same call had before the restart. The tool then does not run again."""
    same = [each for each in _standing(journal) if _is_same(each, call, tool, valid)]
    if tool.repeatable:  # one that was under way can be tried again, with the same key
        same = [each for each in same if each.status == "made"]
    used = _carried(journal)
    unused = [each for each in same if each.ref not in used]
    if (write := next(iter(unused if tool.may_repeat else unused or same), None)) is None:
        return None
    lacking = prompts.unknown if write.status == "unknown" else prompts.withheld
    return Result(**write.result or {"error": lacking}, carried=write.ref)


def doubt(scope: Scope, call: CallState, tool: Tool) -> str | None:
    """What to ask a person, if a write may be an earlier one over again in other words."""
    journal, root = scope.journal, scope.frame.lineage[-1]
    used, restarts = _carried(journal), journal.start.restarts or {}
    unused = [each for each in _standing(journal) if each.ref not in used]
    earlier = [each for each in unused if each.tool == tool.name and tool.on_repeat != "run"]
    if unused and not tool.role and tool.name not in restarts.get("tools", ()):
        # A tool that is new may be one that is gone, under another name.
        known = tool_names(root.spec.lead or root.spec.engine, [*root.tools.values()])
        earlier += [each for each in unused if each.tool not in {*known, tool.name}]
    if not (tool.is_write and earlier):
        return None
    before = ", ".join(f"{each.tool}({as_text(decode(each.arguments))})" for each in earlier[-3:])
    now = f"{tool.name}({as_text(call.arguments)})"
    return f"Before it was restarted, this run called {before}. Approve {now} as well?"


def _standing(journal: Journal) -> list[Written]:
    return [each for each in inherited(journal) if each.ref not in journal.undone]


def _carried(journal: Journal) -> set[str | None]:
    return {result.carried for result in journal.of_kind(Result)}


def _is_same(write: Written, call: CallState, tool: Tool, valid: Json) -> bool:
    """Whether a call is that write, as written or as the tool now reads both."""
    if write.tool != tool.name:
        return False
    if write.arguments == encode(call.arguments):
        return True
    with suppress(Exception):  # the old arguments no longer fit, or can't be compared
        return bool(tool.defaults | tool.validate(decode(write.arguments)) == tool.defaults | valid)
    return False
