"""A recorded turn in the place of the world: its tools' results, people's answers and memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ponder.core.errors import PonderError
from ponder.core.messages import Call
from ponder.core.pauses import Answer, Approve, Pause
from ponder.evals.writes import Arguments, Tools, calls_in, is_declined, is_write, ran, spelt
from ponder.journal.codec import read_answer
from ponder.journal.log import CallState, Journal
from ponder.journal.records import Answered, Once, Result, Waiting
from ponder.journal.views import read_pause
from ponder.runtime.halts import Failed
from ponder.tools import Tool

UNRECORDED = "unrecorded_read"
"""The `stop_reason` of a new run that made a read for which there is no result."""

PLACEHOLDER = "Done."
"""What the model is told of a write that the old run did not make."""

RECALL = "memory/recall"
"""The name under which `Memory` loads a history of the user's own."""

_MEMORIES = ("/facts", RECALL)  # the first is `Remember`'s
_WITHIN_A_RUN = ("ponder.runtime.", "ponder.engines.")  # their tools touch nothing outside it


@dataclass(eq=False)
class _Recorded:
    arguments: Arguments
    result: Result
    after: int
    """How many of the turn's writes came before it."""
    is_own: bool
    """The turn itself made it, and not one beside it."""
    used: bool = False


class Playback:
    """Answers a new run's tool calls and pauses from an old run. It is the run's `StandIn`.

    `earlier` and `later` are the turns around the old one, the nearest first. They lend the reads
    that no write separates from it, since a new agent may look something up a turn sooner or again.
    """

    def __init__(
        self,
        old: Journal,
        earlier: Sequence[Journal],
        later: Sequence[Journal],
        tools: Tools,
        *,
        live_reads: bool,
        ignore: Collection[str],
    ) -> None:
        self._old, self._tools, self._live_reads, self._ignore = old, tools, live_reads, ignore
        self._recorded: dict[str, list[_Recorded]] = defaultdict(list)
        self.memories = [
            (old.owner(each.key).agent, each)
            for each in old.of_kind(Once)
            if (each.name or "").endswith(_MEMORIES)
        ]
        """What the old run loaded from memory, after the name of the agent that loaded it."""
        self._written = 0
        self._answered: set[str] = set()
        writes = 0
        for call in calls_in(old):
            self._file(call, writes, is_own=True)
            writes += ran(call) and tools.writes(call)
        self._borrow([c for turn in earlier for c in reversed([*calls_in(turn)])], 0)
        self._borrow([c for turn in later for c in calls_in(turn)], writes)

    def result(self, tool: Tool, call: CallState) -> Result | None:
        """The recorded result of a call. Only live reads, and tools such as a handoff, ever run."""
        if tool.role and tool.repeatable and tool.function.__module__.startswith(_WITHIN_A_RUN):
            return None
        self._tools.add(tool)
        if is_write(tool):
            self._written += 1
            same = self._find(call, self._ignore)
            found = next((each for each in same if not each.used), None)
        else:
            found = self._nearest(self._find(call))
        if found:
            found.used, old = True, found.result
            return Result(value=old.value, error=old.error, detail=old.detail, text=old.text)
        if is_write(tool):
            return Result(value=PLACEHOLDER)
        if self._live_reads and not tool.role:  # with a role, repeatable does not mean a read
            return None
        read = spelt(Call(tool.name, call.arguments))
        raise Failed(UNRECORDED, PonderError(f"The recording has no result for {read}."))

    def value(self, name: str, agent: str) -> Once | None:
        """Memory as it was then. Today's has what this very turn went on to teach it."""
        loaded = {who: each for who, each in reversed(self.memories) if each.name == name}
        found = loaded.get(agent) or next(iter(loaded.values()), None)
        return found and Once(name=name, value=found.value)

    def answer(self, pause: Pause) -> Answer | None:
        """What a person said to the same pause. Any other is approved, unless it is a question."""
        for record in self._old.of_kind(Waiting):
            answered = self._old.get(Answered, record.key)
            is_open = answered and record.key not in self._answered
            if answered and is_open and self._is_same(read_pause(self._old, record), pause):
                self._answered.add(record.key)
                return read_answer(answered)
        return Approve() if pause.kind in ("approval", "review", "wait") else None

    def _is_same(self, old: Pause, new: Pause) -> bool:
        if (old.kind, old.tool) != (new.kind, new.tool):
            return False
        if new.kind == "approval" and new.tool:
            arguments = self._tools.arguments
            before = arguments(new.tool, old.arguments or {}, self._ignore)
            return before == arguments(new.tool, new.arguments or {}, self._ignore)
        return old.prompt.casefold().split() == new.prompt.casefold().split()

    def _file(self, call: CallState, after: int, *, is_own: bool) -> None:
        result, name = call.result, call.called.tool
        # A hook may have answered in the tool's place, as a cache does.
        if result and not is_declined(call) and (ran(call) or result.error is None):
            if call.decision and call.decision.arguments:  # its text tells of the person's edit
                result = Result(value=result.value, error=result.error, detail=result.detail)
            ignore = self._ignore if self._tools.writes(call) else ()
            arguments = self._tools.arguments(name, call.arguments, ignore)
            self._recorded[name].append(_Recorded(arguments, result, after, is_own))

    def _borrow(self, calls: Sequence[CallState], after: int) -> None:
        for call in calls:
            if not self._tools.writes(call):
                self._file(call, after, is_own=False)
            elif ran(call):
                return

    def _find(self, call: CallState, ignore: Collection[str] = ()) -> list[_Recorded]:
        wanted = self._tools.arguments(call.called.tool, call.arguments, ignore)
        return [each for each in self._recorded[call.called.tool] if each.arguments == wanted]

    def _nearest(self, reads: list[_Recorded]) -> _Recorded | None:
        """Of a read's results, the next that came after as many writes as the new run has made."""
        if not reads:
            return None
        reached = [each.after for each in reads if each.after <= self._written]
        after = max(reached) if reached else min(each.after for each in reads)
        then = [each for each in reads if each.after == after]
        own = [each for each in then if each.is_own] or then[:1]
        return next((each for each in own if not each.used), own[-1])
