"""Accuracy against tokens, as SVG."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from html import escape

from ponder.console import printable
from ponder.evals.comparison import Standing

WIDTH, HEIGHT = 860, 380
LEFT, RIGHT, TOP, BOTTOM = 64, 620, 16, 330
LINE, MAX_LABEL = 18, 30
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#b05a9a", "#a87800", "#3a9bd0", "#777777")


def plot(standings: Iterable[Standing]) -> str:
    """Empty if no agent has both an accuracy and a count of tokens."""
    shown = [each for each in standings if each.tokens is not None]
    if not shown:
        return ""
    most = max(each.tokens or 1 for each in shown)
    step = _step(most)
    span = step * math.ceil(most * 1.05 / step)
    shown.sort(key=lambda each: -(each.accuracy or 0))
    height = max(HEIGHT, TOP + LINE * len(shown))
    marks = (
        _mark(each, span, y, COLOURS[index % len(COLOURS)])
        for index, (each, y) in enumerate(zip(shown, _label_heights(shown), strict=True))
    )
    return (
        f'<svg viewBox="0 0 {WIDTH} {height}" role="img" aria-label="Accuracy against tokens">'
        f"{''.join(_axes(step, span))}{''.join(marks)}</svg>"
    )


def _step(most: float) -> int:
    """A round distance between ticks."""
    rounds = (digit * 10**power for power in range(20) for digit in (1, 2, 5))
    return int(next(each for each in rounds if each * 6 >= most))


def _x(tokens: float, span: int) -> float:
    return round(LEFT + (RIGHT - LEFT) * tokens / span, 1)


def _y(accuracy: float) -> float:
    return round(BOTTOM - (BOTTOM - TOP) * accuracy, 1)


def _axes(step: int, span: int) -> Iterator[str]:
    for share in (0, 0.25, 0.5, 0.75, 1):
        yield f'<path class="grid" d="M{LEFT} {_y(share)}H{RIGHT}"/>'
        yield f'<text x="{LEFT - 8}" y="{_y(share) + 4}" text-anchor="end">{share:.0%}</text>'
    for tokens in range(0, span + 1, step):
        x = _x(tokens, span)
        yield f'<path class="grid" d="M{x} {BOTTOM}v5"/>'
        yield f'<text x="{x}" y="{BOTTOM + 20}" text-anchor="middle">{tokens:,}</text>'
    middle = (LEFT + RIGHT) / 2
    yield f'<text x="{middle}" y="{BOTTOM + 42}" text-anchor="middle">mean tokens for a case</text>'
    turned = f"translate(14 {(TOP + BOTTOM) / 2}) rotate(-90)"
    yield f'<text transform="{turned}" text-anchor="middle">accuracy</text>'


def _label_heights(shown: list[Standing]) -> list[float]:
    """Each level with its point, as far as its neighbours and the edges allow."""
    heights: list[float] = []
    for index, each in enumerate(shown):
        lowest = max(BOTTOM - LINE * (len(shown) - 1 - index), TOP)
        highest = heights[-1] + LINE if heights else TOP
        heights.append(max(min(_y(each.accuracy or 0), lowest), highest))
    return heights


def _mark(standing: Standing, span: int, label_y: float, colour: str) -> str:
    x, y = _x(standing.tokens or 0, span), _y(standing.accuracy or 0)
    low, high = map(_y, standing.interval or (0, 0))
    name = printable(standing.agent)
    half = MAX_LABEL // 2
    label = name if len(name) <= MAX_LABEL else f"{name[: half - 1]}…{name[-half:]}"
    return (
        f'<g style="color:{colour}"><title>{escape(name)}</title>'
        f'<path class="leader" d="M{x} {y}H{RIGHT}L{RIGHT + 14} {label_y}"/>'
        f'<path class="interval" d="M{x - 4} {low}h8m-4 0V{high}m-4 0h8"/>'
        f'<circle cx="{x}" cy="{y}" r="5"/>'
        f'<text x="{RIGHT + 18}" y="{label_y + 4}">{escape(label)}</text></g>'
    )
