"""Tracing each value in a call's arguments to the text that it came from."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, islice
from typing import Any, Literal, NamedTuple, TypeAlias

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
from ponder.provenance.spelling import Text, Value, numeral, unescaped
from ponder.provenance.thread import Thread, read_thread
from ponder.tools import Tool

MAX_VALUES = 1000  # in one call; each takes a scan of the thread
MAX_LISTED = 50  # in one pause

_Extent: TypeAlias = Literal["whole", "part", "word"]
"""A value is an argument's own, an address or a code within that, or any other word of it."""


@dataclass(frozen=True, slots=True)
class Case:
    """A tool call, with what its agent was told that the journal does not mark."""

    call: CallState
    tool: Tool
    instructions: str
    """What the developer wrote for the agent and for those above it."""
    script: Called | None = None
    """The call that runs a model's script, if that script made this call."""


class _Finding(NamedTuple):
    """One value in a call, or one part of a value."""

    argument: str
    path: str
    value: Value
    doubt: Exhibit | None
    """The untrusted text that it came from, unless something vouches for it."""
    is_part: bool = False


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
        """The arguments that hold a value which came only from untrusted text.

        Ask `is_exposed` first, which also takes in what is new."""
        allowed = case.tool.allow_untrusted
        if allowed is True:
            return []
        found = [*islice(self._findings(case, skip=allowed or ()), MAX_VALUES + 1)]
        doubted = [each.argument for each in found if each.doubt]
        if doubted and self._has_thread and self._thread is None:  # an earlier turn may vouch
            await self._update(with_thread=True)
            return await self.untrusted(case)
        return [*dict.fromkeys([*doubted, *(each.argument for each in found[MAX_VALUES:])])]

    async def origins(self, case: Case) -> list[Origin]:
        """Where each value came from. Of one with an untrusted part, that part is listed."""
        await self._update(with_thread=True)
        found = [*islice(self._findings(case), MAX_VALUES + 1)]
        listed: dict[str, list[_Finding]] = {}
        for each in found[:MAX_VALUES]:
            doubts = [earlier for earlier in listed.get(each.path, ()) if earlier.doubt]
            is_told = any(each.value.text in told.value.text for told in doubts)  # as a host is
            if not is_told and (each.doubt or not each.is_part):
                listed[each.path] = [*doubts[:MAX_LISTED], each]
        every = [*chain.from_iterable(listed.values())]
        kept = sorted(range(len(every)), key=lambda at: not every[at].doubt)[:MAX_LISTED]
        origins = [self._origin(case, every[at]) for at in sorted(kept)]
        if len(found) > MAX_VALUES:
            origins.append(untraced(found[-1].argument, MAX_VALUES, self._index.has_untrusted))
        return origins

    async def untrusted_words(self, case: Case, text: str) -> list[str]:
        """The words, addresses and codes of a text that came only from untrusted text."""
        if not await self.is_exposed():
            return []
        await self._update(with_thread=True)
        whole = Value(text)
        values: dict[str, tuple[Value, _Extent]] = {v.written: (v, "word") for v in whole.words()}
        values |= {each.written: (each, "part") for each in whole.parts()}
        unsaid = (each for each in values.values() if not self._index.witness(each[0]))
        return [value.written for value, extent in unsaid if self._doubt(case, "", value, extent)]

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

    def _findings(self, case: Case, skip: Sequence[str] = ()) -> Iterator[_Finding]:
        for name, given in plain(case.call.proposed).items():
            for path, written, is_key in _leaves(given, name) if name not in skip else ():
                whole = Value(written)
                if whole.bare and not is_key:
                    is_vouched = self._index.witness(whole) is not None
                    is_free = is_vouched or name in case.tool.worded
                    doubt = None if is_free else self._doubt(case, name, whole, "whole")
                    yield _Finding(name, path, whole, doubt)
                    if is_vouched or doubt:
                        continue
                for part in whole.parts():
                    is_vouched = self._index.witness(part) is not None
                    doubt = None if is_vouched else self._doubt(case, name, part, "part")
                    yield _Finding(
                        name, path, part, doubt, is_part=is_key or part.text != whole.text
                    )

    def _doubt(self, case: Case, argument: str, value: Value, extent: _Extent) -> Exhibit | None:
        """The untrusted text behind a value that nothing in the journal vouches for."""
        suspect, script = self._index.suspect(value), case.script
        # A script can respell what it has read in any way, so only what it spells out is its own.
        if script and extent == "whole" and not suspect:
            read = self._index.untrusted_in(self._journal, scope_path(script.key, script.tool))
            is_own = self._text(unescaped(as_text(script.arguments))).states(value)
            suspect = replace(read, kind="script") if read and not is_own else None
        # A model does not make up an address or a code, so it may have read one where we can't.
        suspect = suspect or (self._index.unread if extent == "part" else None)
        return None if suspect is None or self._authored(case, argument, value) else suspect

    def _authored(self, case: Case, argument: str, value: Value) -> Exhibit | None:
        """What the developer wrote, if that has a value."""
        if self._text(case.instructions).states(value):
            return Exhibit(Trust.SAID, "instructions", "")
        schema = case.tool.spec.parameters
        offered = _choices([schema["properties"].get(argument), schema.get("$defs")])
        if any(Value(each).text == value.text for _, each, _ in _leaves(offered, "")):
            return Exhibit(Trust.SAID, "instructions", "", name="schema")
        return None

    def _origin(self, case: Case, found: _Finding) -> Origin:
        source = (
            found.doubt
            or self._index.witness(found.value, first=True)
            or self._authored(case, found.argument, found.value)
            or self._index.mention(found.value)
        )
        return origin(found.path, found.value, source, self._journal, found.is_part)


def _today(journal: Journal, tools: Iterable[Tool]) -> Today:
    # Of two tools with one name, the untrusted one counts.
    listed = sorted(tools, key=lambda tool: bool(tool.untrusted))
    is_wary = any(each.untrusted for each in listed) or has_untrusted(journal)
    marks = {each.name: mark(each) for each in listed}
    return Today(marks, Trust.UNTRUSTED if is_wary else Trust.MENTIONED)


def _leaves(data: Any, path: str) -> Iterator[tuple[str, str, bool]]:
    """Each string and number: the way to it, its text, and whether it is an object's key."""
    if isinstance(data, str):
        yield path, data, False
    elif isinstance(data, dict):
        for key, item in data.items():
            yield path, key, True
            yield from _leaves(item, f"{path}.{key}")
    elif isinstance(data, list):
        for at, item in enumerate(data):
            yield from _leaves(item, f"{path}[{at}]")
    elif isinstance(data, int | float) and not isinstance(data, bool):
        yield path, numeral(data), False


def _choices(schema: Any) -> list[Any]:
    """The values that a schema itself offers."""
    if isinstance(schema, list):
        return [*map(_choices, schema)]
    if not isinstance(schema, dict):
        return []
    return [v if k in ("enum", "const", "default") else _choices(v) for k, v in schema.items()]
