"""Tell a run's writes from its reads, and find how two runs' writes differ."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, zip_longest
from typing import Any, Literal

from ponder.core.codec import as_data, as_text
from ponder.core.errors import ToolError, UsageError, describe
from ponder.core.messages import Call, Json
from ponder.journal.log import CallState, Journal
from ponder.journal.records import Called
from ponder.journal.transcript import is_for_the_user
from ponder.runtime.dry_run import holds_back
from ponder.runtime.flow import reachable
from ponder.runtime.spec import Spec
from ponder.tools import Tool, Toolkit

BRIEF = 40  # characters

_ABSENT = object()


@dataclass(frozen=True)
class Change:
    """One write of a turn, as the old run and the new one made it."""

    kind: Literal["same", "changed", "new", "missing"]
    tool: str
    old: Json | None
    """The old run's arguments, or None if the write is new."""
    new: Json | None
    """The new run's arguments, or None if the write is missing."""
    declined: bool = False
    """A person declined the old call. If the write is the `same`, the new one waited for them."""

    def __str__(self) -> str:
        """The call. Of a changed one: what differs, after as much of the rest as is brief."""
        if self.old is None or self.new is None or self.kind == "same":
            text = spelt(Call(self.tool, self.old if self.new is None else self.new))
        else:
            same = [f"{k}={_literal(v)}" for k, v in self.old.items() if (k, v) in self.new.items()]
            brief = same[: sum(size <= BRIEF for size in accumulate(map(len, same)))]
            parts = [*brief, *["…"] * (brief != same), *_edits("", self.old, self.new)]
            text = f"{self.tool}({', '.join(parts)})"
        return text + ", which a person declined" * self.declined


def spelt(call: Call) -> str:
    """A call as reports show it."""
    parts = (f"{name}={_literal(value)}" for name, value in as_data(call.arguments).items())
    return f"{call.name}({', '.join(parts)})"


def _edits(path: str, old: Any, new: Any) -> Iterator[str]:
    """Each innermost value that differs, such as `payments[0].amount=250 → 25`."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            inner = f"{path}.{key}" if path else key
            yield from _edits(inner, old.get(key, _ABSENT), new.get(key, _ABSENT))
    elif isinstance(old, list) and isinstance(new, list):
        for index, pair in enumerate(zip_longest(old, new, fillvalue=_ABSENT)):
            yield from _edits(f"{path}[{index}]", *pair)
    elif old != new:
        yield f"{path}={_literal(old)} → {_literal(new)}"


def _literal(value: Any) -> str:
    return "(none)" if value is _ABSENT else as_text([value])[1:-1]


@dataclass(frozen=True, eq=False)
class Arguments:
    """A call's arguments. Two are equal if they are written alike, or the tool reads them alike."""

    written: Json
    valid: Json | None = field(default=None, repr=False)

    def __eq__(self, other: Any) -> bool:
        with suppress(Exception):  # some objects can't be compared
            return bool(self.written == other.written or (self.valid == other.valid is not None))
        return False

    __hash__ = None  # type: ignore[assignment]


class Tools:
    """The tools that an agent can reach, by name, which say what a recorded call was."""

    def __init__(self, spec: Spec) -> None:
        self._by_name: dict[str, Tool] = {}
        for each in reachable(spec.lead or spec.engine, spec.tools):
            if isinstance(each, Tool):
                self.add(each)

    @classmethod
    async def prepared(cls, spec: Spec) -> Tools:
        """The same before any run, since some toolkits learn their tools only when they connect."""
        below = (e for e in reachable(spec.lead or spec.engine, spec.tools) if isinstance(e, Spec))
        members = {id(each): each for agent in (spec, *below) for each in agent.tools}
        for toolkit in (each for each in members.values() if isinstance(each, Toolkit)):
            try:
                await toolkit.prepare()
            except Exception as error:
                raise UsageError(f"A toolkit could not be prepared. {describe(error)}") from error
        return cls(spec)

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def add(self, tool: Tool) -> None:
        """Of two agents' tools with one name, one that writes decides."""
        known = self._by_name.get(tool.name)
        if not tool.scoped and (known is None or (is_write(tool) and not is_write(known))):
            self._by_name[tool.name] = tool

    def writes(self, call: CallState) -> bool:
        """Whether a call is a write. For a tool that the agent no longer has, the journal says."""
        if not is_for_the_user(call):
            return False
        if (tool := self._by_name.get(call.called.tool)) is None:
            return bool(call.starts or call.called.writes or is_declined(call))
        with suppress(ToolError):
            tool = tool.for_call(tool.validate(call.arguments)) if tool.options_for else tool
        return is_write(tool) or bool(call.result and call.result.rehearsed)

    def arguments(self, name: str, written: Json, ignore: Collection[str] = ()) -> Arguments:
        """A call's arguments to compare, less those named in `ignore` as ARG or TOOL.ARG."""

        def kept(given: Json) -> Json:
            return {
                k: v for k, v in given.items() if k not in ignore and f"{name}.{k}" not in ignore
            }

        with suppress(ToolError):
            if tool := self._by_name.get(name):
                return Arguments(kept(written), kept(tool.defaults | tool.validate(written)))
        return Arguments(kept(written))

    def parameters(self) -> set[str]:
        """Each parameter's name, alone and as TOOL.ARG."""
        tools = self._by_name.values()
        return {n for t in tools for n in names_of(t.name, t.spec.parameters["properties"])}


def names_of(tool: str, arguments: Iterable[str]) -> list[str]:
    """The names by which a tool's arguments can be ignored."""
    return [name for each in arguments for name in (each, f"{tool}.{each}")]


def is_write(tool: Tool) -> bool:
    """Whether a tool changes something outside the run."""
    code = getattr(tool.function, "__code__", None) if tool.signature else None
    # Only a write needs that key, and a tool that passes it on may be declared repeatable.
    has_key = code is not None and "idempotency_key" in code.co_names
    return holds_back(tool) or (has_key and tool.writes is None)


def is_declined(call: CallState) -> bool:
    """Whether a person kept a call from running."""
    return call.decision is not None and call.decision.answer != "approve"


def calls_in(journal: Journal) -> Iterator[CallState]:
    """A run's tool calls, its sub-agents' included, in the order in which they were made."""
    return (journal.call(called.key) for called in journal.of_kind(Called))


def ran(call: CallState) -> bool:
    """Whether a call got as far as its tool, and was not refused as invalid or as a repeat."""
    return bool(call.starts or (call.result and call.result.seconds is not None))


def succeeded(call: CallState) -> bool:
    """Whether a call ran without an error, whatever a hook then told the model."""
    return ran(call) and call.succeeded


def writes_in(journal: Journal, tools: Tools) -> list[CallState]:
    """The writes that a run made, failed ones included, and those that a person declined."""
    return [c for c in calls_in(journal) if (ran(c) or is_declined(c)) and tools.writes(c)]


def differences(
    old: Sequence[CallState], new: Sequence[CallState], tools: Tools, ignore: Collection[str] = ()
) -> list[Change]:
    """Pair two runs' writes, in any order: the new run's first, then those that it lacks."""

    def identity(call: CallState) -> tuple[str, bool, Arguments]:
        name = call.called.tool
        return name, is_declined(call), tools.arguments(name, call.arguments, ignore)

    left = {call: identity(call) for call in old}
    changes: dict[CallState, Change] = {}
    for call in new:
        wanted = identity(call)
        if same := next((each for each, its in left.items() if its == wanted), None):
            changes[call] = _change("same", same, call)
            del left[same]
    others = [call for call in new if call not in changes]
    pairs = [(a, b) for a in left for b in others if a.called.tool == b.called.tool]
    for before, after in sorted(pairs, key=lambda pair: -_in_common(*pair)):
        if before in left and after not in changes:
            changes[after] = _change("changed", before, after)
            del left[before]
    made = [changes.get(call) or _change("new", None, call) for call in new]
    return made + [_change("missing", call, None) for call in left]


def _in_common(old: CallState, new: CallState) -> int:
    theirs = new.arguments
    return sum(value == theirs.get(name, _ABSENT) for name, value in old.arguments.items())


def _change(kind: Any, old: CallState | None, new: CallState | None) -> Change:
    either = old or new
    assert either
    before, after = (as_data(call.arguments) if call else None for call in (old, new))
    return Change(kind, either.called.tool, before, after, bool(old and is_declined(old)))
