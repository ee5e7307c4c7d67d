"""A run's side effects, indexed so that a chat's note costs the same however many there are."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import filterfalse
from operator import attrgetter

from ponder.core.prompts import Prompts
from ponder.journal.codec import effect_of, scope_path, within
from ponder.journal.log import CallState, Journal
from ponder.journal.records import Done, Record, Result, Return, Started, Withdrawn
from ponder.journal.transcript import BRIEFEST, SideEffect, side_effects

_USUAL = Prompts()


@dataclass(slots=True, eq=False)
class Entry:
    """One call that took effect, or may have."""

    call: CallState
    order: int
    outer: frozenset[str]
    """The keys of the effects that it lies inside."""
    least: int
    """The fewest characters that it can be told in."""
    told: dict[object, SideEffect] = field(default_factory=dict)
    """How it is worded, for each kind of reader."""


class Ledger:
    """Follows a journal as it grows. Call `update` before reading it."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._read = journal, 0
        self._entries: dict[CallState, Entry] = {}
        self._by_tool: dict[str, dict[Entry, None]] = defaultdict(dict)  # each in order
        self._by_result: dict[str, set[Entry]] = defaultdict(set)
        self._wordings: dict[Prompts, int] = {}
        self.went_wrong: set[Entry] = set()
        """Those that are part of work that failed, whose result so does not tell of them."""

    def update(self) -> None:
        for record in self._journal.records[self._read :]:
            self._read += 1
            if isinstance(record, Started | Withdrawn | Result):
                self._file(record)
            if isinstance(record, Result | Return | Done):
                self._close(record)

    def behind(self, refs: Iterable[str]) -> set[Entry]:
        """The calls that these results are of, or that were made in the work which gave them."""
        return {entry for ref in self._by_result.keys() & refs for entry in self._by_result[ref]}

    def latest(
        self, size: int, tools: Collection[str] | None, without: set[Entry]
    ) -> tuple[list[SideEffect], list[Entry]]:
        """A count of each tool's older calls, and as many of its latest as could fit in `size`."""
        counts, entries = [], list[Entry]()
        left_out = Counter(entry.call.called.tool for entry in without)
        for tool, calls in self._by_tool.items():
            if tools is None or tool in tools:
                older, left = len(calls) - left_out[tool], size
                for entry in filterfalse(without.__contains__, reversed(calls)):
                    entries.append(entry)
                    older, left = older - 1, left - entry.least
                    if left < 0:
                        break
                if older:
                    counts.append(SideEffect(tool, "...", "", calls=older))
        return counts, entries

    def tell(self, entries: Iterable[Entry], prompts: Prompts, reader: str) -> Iterator[SideEffect]:
        """Side effects in the order in which they began, as the scope `reader` may see them."""
        journal = self._journal
        wording = self._wordings.setdefault(prompts, len(self._wordings))
        around = frozenset(each.key for each in journal.enclosing(reader + "#"))
        for entry in sorted(entries, key=attrgetter("order")):
            # What a reader may see depends only on the work that it shares with the call.
            view = wording if around.isdisjoint(entry.outer) else (wording, around & entry.outer)
            if (effect := entry.told.get(view)) is None:
                ((call, effect),) = side_effects(journal, prompts, reader, [entry.call])
                if not (call.result or entry in self.went_wrong):
                    effect = effect._replace(result=prompts.under_way)
                entry.told[view] = effect
            yield effect

    def _file(self, record: Record) -> None:
        journal, call = self._journal, self._journal.call_of(record)
        if call is None:
            return
        key, entry = call.called.key, self._entries.get(call)
        effect = next((each for _, each in side_effects(journal, _USUAL, calls=[call])), None)
        if effect and not entry:
            least = len(effect.tool) + len(effect.arguments[:BRIEFEST]) + len('(): ""')
            outer = frozenset(each.key for each in journal.enclosing(key))
            entry = self._entries[call] = Entry(call, self._read, outer, least)
            self._by_tool[call.called.tool][entry] = None
            for each in (key, *outer):
                self._by_result[each + Result.suffix].add(entry)
        elif entry and not effect:
            del self._entries[call], self._by_tool[call.called.tool][entry]
            self.went_wrong.discard(entry)
            for each in (key, *entry.outer):
                self._by_result[each + Result.suffix].remove(entry)

    def _close(self, end: Result | Return | Done) -> None:
        """Take in the end of a call, of a sub-agent's work or of a branch."""
        work = effect_of(end.key)
        inside: Iterable[Entry] = self._by_result.get(work + Result.suffix, ())
        if isinstance(end, Done):
            branch, inside = scope_path(work, end.branch), inside if end.timed_out else ()
            inside = [entry for entry in inside if within(entry.call.called.key, branch)]
        failed = isinstance(end, Done) or end.error is not None or getattr(end, "stop_reason", None)
        for entry in inside:
            entry.told.clear()
            if failed and work in entry.outer:
                self.went_wrong.add(entry)
