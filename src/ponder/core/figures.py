"""Tracing each number in an answer to where it came from."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cache, cached_property
from itertools import accumulate, permutations
from typing import TYPE_CHECKING, Literal, TypeAlias

from ponder.core.messages import Json

if TYPE_CHECKING:  # its patterns take time to compile, so it is imported on first use
    from ponder.core.numbers import Reading, Written

Origin: TypeAlias = Literal["result", "task", "history", "arguments", "computed"]

OPERANDS = 8  # with more to choose from, some sum would match any number by chance


@dataclass(frozen=True, slots=True)
class Figure:
    """A number in an answer, and where the run has it."""

    text: str
    """Its digits as they are written, without a sign or a unit."""
    start: int
    """Where they are in the answer. A typed answer is read as its JSON."""
    end: int
    origin: Origin | None = None
    """A tool's "result"; the "task", with all else that the model was given; the thread's
    "history"; a call's "arguments"; or "computed" from the answer's other figures. None if it
    stands nowhere."""
    key: str | None = None
    """For a result or arguments, the `key` of that call's steps."""
    tool: str | None = None
    arguments: Json | None = None
    """That call's arguments, such as its query."""


@dataclass
class Evidence:
    """A text that an answer may take numbers from."""

    origin: Origin
    text: str
    call: Json = field(default_factory=dict)
    """The `key`, `tool` and `arguments` of the call that it belongs to."""
    counts: Sequence[int] = ()
    """The lengths of its lists."""

    @cached_property
    def values(self) -> list[Decimal]:
        from ponder.core.numbers import values_in

        return sorted(values_in(self.text) | {*map(Decimal, self.counts)})

    def has(self, low: Decimal, high: Decimal) -> bool:
        at = bisect_left(self.values, low)
        return at < len(self.values) and self.values[at] <= high


def trace(answer: str, evidence: Sequence[Evidence]) -> list[Figure]:
    """An answer's figures. Each goes to the first evidence that has it, exactly if any does."""
    from ponder.core.numbers import names_unit, written_in

    @cache
    def is_named(unit: str | None) -> bool:
        return unit is None or any(names_unit(each.text, unit) for each in evidence)

    def figure(number: Written) -> Figure:
        bare = Figure(answer[number.start : number.end], number.start, number.end)
        readings = [each for each in number.readings if is_named(each.unit)]
        exact = [(each.value, each.value) for each in readings]
        for ranges in (exact, [(each.low, each.high) for each in readings]):
            for each in evidence:
                if any(each.has(*between) for between in ranges):
                    return replace(bare, origin=each.origin, **each.call)
        return bare

    numbers = list(written_in(answer))
    figures = [*map(figure, numbers)]
    # Twice, since a total can come before the subtotals that it adds up.
    for at in [*range(len(figures))] * 2:
        if figures[at].origin is None and _follows(at, numbers, figures):
            figures[at] = replace(figures[at], origin="computed")
    return figures


def _follows(at: int, numbers: Sequence[Written], figures: Sequence[Figure]) -> bool:
    """Whether a figure is one step of arithmetic from the traced figures around it."""
    near = range(max(0, at - OPERANDS), min(len(figures), at + OPERANDS // 2 + 1))
    operands = [numbers[n].readings[0].value for n in near if figures[n].origin]
    readings = [each for each in numbers[at].readings if each.unit is None]
    return any(_fits(each, value) for value in _results(operands) for each in readings[:2])


def _results(operands: Sequence[Decimal]) -> Iterator[Decimal]:
    for a, b in permutations(operands, 2):
        yield from (a + b, a - b, a * b, *((a / b, abs(a - b) / b) if b else ()))
    for first in range(len(operands)):
        for count, total in enumerate(accumulate(operands[first:]), 1):
            yield from (total, total / count) if count > 1 else ()


def _fits(reading: Reading, value: Decimal) -> bool:
    """Rounded to one digit, some result or other would fit any figure."""
    precise = (reading.high - reading.low) * 10 <= reading.value
    return value == reading.value or (precise and reading.low <= value <= reading.high)
