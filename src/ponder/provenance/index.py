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
        self._untrusted, self._others = _Shelf(), _Shelf()
        self._addresses: dict[bytes, Exhibit] = {}

    def add(self, exhibits: Iterable[Exhibit]) -> None:
        for each in exhibits:
            shelf = self._untrusted if each.trust is Trust.UNTRUSTED else self._others
            shelf.exhibits.append(each)

    def add_addresses(self, exhibit: Exhibit) -> None:
        """Add an untrusted text whose ordinary words a model is meant to use."""
        for part in Value(exhibit.text.written).parts():
            self._addresses.setdefault(part.bare, exhibit)

    @property
    def has_untrusted(self) -> bool:
        return bool(self._untrusted.exhibits or self._addresses)

    def suspect(self, value: Value) -> Exhibit | None:
        """The first untrusted text with a value, other than a result that echoes its call."""
        for each in self._untrusted.candidates(value):
            if each.text.resembles(value) and not _echoes(each, value):
                return each
        return self._addresses.get(value.bare)

    def untrusted_in(self, journal: Journal, scope: str) -> Exhibit | None:
        """The first untrusted result of a call in a scope."""
        results = (each for each in self._untrusted.exhibits if each.journal is journal)
        return next((r for r in results if r.call and within(r.call.called.key, scope)), None)

    def witness(self, value: Value) -> Exhibit | None:
        """The first text that vouches for a value."""
        given = False
        for each in self._others.candidates(value):
            counts = each.trust is Trust.SAID or (each.trust is Trust.LOOKED_UP and not given)
            if counts and each.text.states(value):
                return each
            given = given or (each.trust is Trust.GIVEN and each.text.resembles(value))
        return None

    def mention(self, value: Value) -> Exhibit | None:
        """The first text that has a value and is not untrusted, though it may not vouch for it."""
        for each in self._others.candidates(value):
            if (
                each.trust is not Trust.GIVEN
                and each.text.states(value)
                and not _echoes(each, value)
            ):
                return each
        return None


class _Shelf:
    """Exhibits with all their letters and digits in one row, so that one scan covers them all."""

    def __init__(self) -> None:
        self.exhibits: list[Exhibit] = []
        self._row, self._ends = bytearray(), list[int]()

    def candidates(self, value: Value) -> Iterator[Exhibit]:
        """Those that may have a value. Each is read only once a search gets as far."""
        row, ends, at = self._row, self._ends, 0
        while (at := row.find(value.bare, at)) >= 0:
            number = bisect_right(ends, at)
            yield self.exhibits[number]
            at = ends[number]
        while len(ends) < len(self.exhibits):
            exhibit = self.exhibits[len(ends)]
            row += (bare := exhibit.text.bare) + b" "
            ends.append(len(row))
            if value.bare in bare:
                yield exhibit


def _echoes(result: Exhibit, value: Value) -> bool:
    given = result.call.proposed.values() if result.call else ()
    return any(isinstance(each, str) and Value(each).bare == value.bare for each in given)
