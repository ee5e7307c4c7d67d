"""A thread's exhibits, searchable for the one that a value came from."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator

from ponder.journal.codec import within
from ponder.journal.log import Journal
from ponder.provenance.evidence import Exhibit, Trust
from ponder.provenance.spelling import Value


class Index:
    """Give it exhibits in the order in which they appeared."""

    def __init__(self) -> None:
        self._untrusted, self._given, self._others = _Shelf(), _Shelf(), _Shelf()
        self._addresses: dict[bytes, Exhibit] = {}
        self._count = 0
        self.unread: Exhibit | None = None
        """The latest untrusted source that can't be searched."""

    def add(self, exhibits: Iterable[Exhibit]) -> None:
        for each in exhibits:
            each.position = self._count = self._count + 1
            if each.trust is Trust.UNTRUSTED:
                self._untrusted.exhibits.append(each)
            elif each.trust is Trust.UNREAD:
                self.unread = each
            else:
                (self._given if each.trust is Trust.GIVEN else self._others).exhibits.append(each)

    def add_addresses(self, exhibit: Exhibit) -> None:
        """Add an untrusted text whose ordinary words a model is meant to use."""
        for part in Value(exhibit.text.written).parts():
            self._addresses.setdefault(part.bare, exhibit)

    @property
    def has_untrusted(self) -> bool:
        return bool(self._untrusted.exhibits or self._addresses or self.unread)

    def suspect(self, value: Value) -> Exhibit | None:
        """The first untrusted text with a value, other than a result that echoes its call."""
        for each in self._untrusted.oldest_first(value):
            if each.text.resembles(value) and not _echoes(each, value):
                return each
        return self._addresses.get(value.bare)

    def untrusted_in(self, journal: Journal, scope: str) -> Exhibit | None:
        """The first untrusted result of a call in a scope."""
        results = (each for each in self._untrusted.exhibits if each.journal is journal)
        return next((r for r in results if r.call and within(r.call.called.key, scope)), None)

    def witness(self, value: Value, *, first: bool = False) -> Exhibit | None:
        """A text that vouches for a value. Any is found sooner than the `first`."""
        given = None
        for each in (self._others.oldest_first if first else self._others.newest_first)(value):
            if each.trust is Trust.LOOKED_UP:
                given = given or self._first_given(value, self._count if first else each.position)
                if each.position > given:
                    continue
            if each.trust is not Trust.MENTIONED and each.text.states(value):
                return each
        return None

    def mention(self, value: Value) -> Exhibit | None:
        """The first text that has a value and is not untrusted, though it may not vouch for it."""
        found = (each for each in self._others.oldest_first(value) if each.text.states(value))
        return next((each for each in found if not _echoes(each, value)), None)

    def _first_given(self, value: Value, until: int) -> int:
        """The position from which a tool may only be giving a value back, or else `until`."""
        for call in self._given.oldest_first(value):
            if call.position > until:
                break
            if call.text.resembles(value) and not self._is_incidental(value, call):
                return call.position
        return until

    def _is_incidental(self, value: Value, call: Exhibit) -> bool:
        """Whether a call has a value only within ones that the user gave, as an id has a name."""
        lines = map(Value, call.text.written.split("\n"))
        holders = [each for each in lines if value.bare in each.bare]
        return bool(holders) and all(map(self._is_said, holders))

    def _is_said(self, value: Value) -> bool:
        said = (each for each in self._others.oldest_first(value) if each.trust is Trust.SAID)
        return any(each.text.states(value) for each in said)


class _Shelf:
    """Exhibits with all their letters and digits in one row, so that one scan covers them all."""

    def __init__(self) -> None:
        self.exhibits: list[Exhibit] = []
        self._row, self._starts = bytearray(), [0]

    def oldest_first(self, value: Value) -> Iterator[Exhibit]:
        """Those that may have a value."""
        row, starts, at = self._filled(), self._starts, 0
        while (at := row.find(value.bare, at)) >= 0:
            following = bisect_right(starts, at)
            yield self.exhibits[following - 1]
            at = starts[following]

    def newest_first(self, value: Value) -> Iterator[Exhibit]:
        row, starts = self._filled(), self._starts
        at = len(row)
        while (at := row.rfind(value.bare, 0, at)) >= 0:
            number = bisect_right(starts, at) - 1
            yield self.exhibits[number]
            at = starts[number]

    def _filled(self) -> bytearray:
        while len(self._starts) <= len(self.exhibits):
            self._row += self.exhibits[len(self._starts) - 1].text.bare + b" "
            self._starts.append(len(self._row))
        return self._row


def _echoes(result: Exhibit, value: Value) -> bool:
    given = result.call.proposed.values() if result.call else ()
    return any(isinstance(each, str) and Value(each).bare == value.bare for each in given)
