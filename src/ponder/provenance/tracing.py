"""Tracing each value in a call's arguments to the text that it came from."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from typing import Any

from ponder.core.codec import as_text, plain
from ponder.core.origins import Origin
from ponder.core.store import Store
from ponder.journal.codec import scope_path
from ponder.journal.log import CallState, Journal
from ponder.journal.records import Called, Received
from ponder.provenance.describing import origin, untraced
from ponder.provenance.evidence import Exhibit, Reader, Today, Trust
from ponder.provenance.index import Index
from ponder.provenance.marks import has_untrusted, mark
from ponder.provenance.spelling import Text, Value, numeral
from ponder.provenance.thread import Thread, read_thread
from ponder.tools import Tool

MAX_VALUES = 1000  # in one call; each takes a scan of the thread
MAX_LISTED = 50  # in one pause


@dataclass(frozen=True, slots=True)
class Case:
    """A tool call, with what its agent was told that the journal does not mark."""

    call: CallState
    tool: Tool
    instructions: str
    """What the developer wrote for the agent and for those above it."""
    script: Called | None = None
    """The call that runs a model's script, if that script made this call."""


@dataclass(frozen=True, slots=True)
class _Item:
    """One value in a call, or one part of a value."""

    argument: str
    path: str
    value: Value
    whole: Value | None = None
    """The value that it is a part of."""


class Tracer:
    """Follows one run's journal as it grows, and reads the rest of its thread when it must."""

    def __init__(
        self, journal: Journal, store: Store, tools: Iterable[Tool], described: Mapping[str, Any]
    ) -> None:
        """`tools` are all that the agent and its sub-agents have, and are read only if needed.
        `described` is what untrusted tools say of themselves, and grows as sub-agents start."""
        self._described, self._indexed = described, 0
        self._journal, self._store = journal, store
        self._today = cache(partial(_today, journal, tools))
        self._index, self._reader = Index(), Reader(journal, self._today)
        self._thread: Thread | None = None
        self._lock = asyncio.Lock()
        self._text = cache(Text)
        start = journal.start
        told_of_others = any(each.id is None for each in journal.of_kind(Received))
        self._has_thread = bool(start.follows or told_of_others)
        self._doubts_thread = told_of_others or (
            self._has_thread and self._today().hearsay is Trust.UNTRUSTED
        )

    async def is_exposed(self) -> bool:
        """Whether there is any untrusted text in the run or its thread."""
        await self._update(with_thread=self._doubts_thread)
        return self._index.has_untrusted

    async def untrusted(self, case: Case) -> list[str]:
        """The arguments that hold a value which came only from untrusted text."""
        allowed = case.tool.allow_untrusted
        if allowed is True or not await self.is_exposed():
            return []
        items = [*islice(_items(case, skip=allowed or ()), MAX_VALUES + 1)]
        if len(items) > MAX_VALUES:
            return [items[-1].argument]
        if not any(self._suspect(case, item) for item in items):
            return []
        await self._update(with_thread=True)  # an earlier turn may vouch for it
        doubted = (item.argument for item in items if self._doubt(case, item))
        return [*dict.fromkeys(doubted)]

    async def origins(self, case: Case) -> list[Origin]:
        """Where each value came from. A part of a value is listed only if it is untrusted."""
        await self._update(with_thread=True)
        items = [*islice(_items(case), MAX_VALUES + 1)]
        doubts = {item: doubt for item in items[:MAX_VALUES] if (doubt := self._doubt(case, item))}
        listed = [*doubts, *(each for each in items if not (each.whole or each in doubts))]
        origins, told = list[Origin](), dict[str, str]()
        for item in sorted(listed[:MAX_LISTED], key=items.index):
            if item.whole and item.value.text in told.get(item.path, ""):  # as a link's host is
                continue
            found = doubts.get(item) or self._witness(case, item) or self._index.mention(item.value)
            told[item.path] = item.value.text if item in doubts else ""
            origins.append(origin(item.path, item.value, found, self._journal, bool(item.whole)))
        with_part = {each.argument for each in origins if each.untrusted}
        origins = [each for each in origins if each.untrusted or each.argument not in with_part]
        if len(items) > MAX_VALUES:
            origins.append(untraced(items[-1].argument, MAX_VALUES, self._index.has_untrusted))
        return origins

    async def untrusted_words(self, case: Case, text: str) -> list[str]:
        """The words, addresses and codes of a text that came only from untrusted text."""
        if not await self.is_exposed():
            return []
        await self._update(with_thread=True)
        whole = Value(text)
        values = {each.written: each for each in (*whole.words(), *whole.parts())}
        return [word for word, value in values.items() if self._doubt(case, _Item("", "", value))]

    async def _update(self, *, with_thread: bool) -> None:
        if with_thread and self._has_thread and self._thread is None:
            async with self._lock:
                if self._thread is None:
                    self._begin_with(await read_thread(self._store, self._journal))
        self._index.add(self._reader.news())
        if self._indexed < len(self._described):
            for name, said in islice(self._described.items(), self._indexed, None):
                self._index.add_addresses(Exhibit(Trust.UNTRUSTED, "description", said, name=name))
            self._indexed = len(self._described)

    def _begin_with(self, thread: Thread) -> None:
        self._thread, self._index, self._indexed = thread, Index(), 0
        self._reader = Reader(self._journal, self._today)
        for journal in thread.earlier:
            self._index.add(Reader(journal, self._today).news())
        for journal in thread.later:  # their tools may give back what this run gave them
            for each in Reader(journal, self._today).news():
                is_result = each.trust is Trust.LOOKED_UP
                self._index.add([replace(each, trust=Trust.MENTIONED) if is_result else each])
        for journal in [*thread.earlier, self._journal] if thread.has_gap else ():
            replies = journal is not self._journal
            self._index.add(Reader(journal, self._today).hearsay(replies=replies))

    def _doubt(self, case: Case, item: _Item) -> Exhibit | None:
        """The untrusted text that a value came from, unless something vouches for the value."""
        suspect = self._suspect(case, item)
        if suspect is None or self._witness(case, item):
            return None
        whole = item.whole and self._witness(case, replace(item, value=item.whole))
        return None if whole else suspect

    def _suspect(self, case: Case, item: _Item) -> Exhibit | None:
        if not item.whole and item.argument in case.tool.worded:
            return None
        found = self._index.suspect(item.value)
        if found or not case.script or item.whole:
            return found
        # A script can respell what it has read in any way, so only what it spells out is its own.
        if self._text(as_text(case.script.arguments)).states(item.value):
            return None
        read = self._index.untrusted_in(
            self._journal, scope_path(case.script.key, case.script.tool)
        )
        return read and replace(read, kind="script")

    def _witness(self, case: Case, item: _Item) -> Exhibit | None:
        if found := self._index.witness(item.value):
            return found
        if self._text(case.instructions).states(item.value):
            return Exhibit(Trust.SAID, "instructions", "")
        schema = case.tool.spec.parameters
        own = [schema["properties"].get(item.argument), schema.get("$defs")]
        if any(Value(each).text == item.value.text for _, each in _leaves(_choices(own), "")):
            return Exhibit(Trust.SAID, "instructions", "", name="schema")
        return None


def _today(journal: Journal, tools: Iterable[Tool]) -> Today:
    # Of two tools with one name, the untrusted one counts.
    marks = {each.name: mark(each) for each in sorted(tools, key=lambda tool: tool.untrusted)}
    is_wary = "untrusted" in marks.values() or has_untrusted(journal)
    return Today(marks, Trust.UNTRUSTED if is_wary else Trust.MENTIONED)


def _items(case: Case, skip: Sequence[str] = ()) -> Iterator[_Item]:
    for name, given in plain(case.call.proposed).items():
        for path, written in _leaves(given, name) if name not in skip else ():
            whole = Value(written)
            if whole.bare and not path.endswith("{}"):
                yield _Item(name, path, whole)
            for part in whole.parts():
                if part.text != whole.text or path.endswith("{}") or name in case.tool.worded:
                    yield _Item(name, path.removesuffix("{}"), part, whole)


def _leaves(data: Any, path: str) -> Iterator[tuple[str, str]]:
    """Each string and number with the way to it. That of an object's keys ends in `{}`."""
    if isinstance(data, str):
        yield path, data
    elif isinstance(data, dict):
        for key, item in data.items():
            yield f"{path}{{}}", key
            yield from _leaves(item, f"{path}.{key}")
    elif isinstance(data, list):
        for at, item in enumerate(data):
            yield from _leaves(item, f"{path}[{at}]")
    elif isinstance(data, int | float) and not isinstance(data, bool):
        yield path, numeral(data)


def _choices(schema: Any) -> list[Any]:
    """The values that a schema itself offers."""
    if isinstance(schema, list):
        return [*map(_choices, schema)]
    if not isinstance(schema, dict):
        return []
    return [v if k in ("enum", "const", "default") else _choices(v) for k, v in schema.items()]
