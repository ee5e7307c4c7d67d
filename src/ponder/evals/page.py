"""Render a comparison as one self-contained HTML page, with an SVG plot and no scripts."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from html import escape
from typing import Any

from ponder.console import printable
from ponder.core.codec import as_text
from ponder.core.events import AgentStarted, ModelCall, PauseAnswered, Step
from ponder.core.outcome import Outcome
from ponder.core.pauses import Respond
from ponder.evals import side_by_side
from ponder.evals.comparison import Comparison, Difference, Standing, Trial, cautions, legend, table
from ponder.evals.markup import document, tag
from ponder.evals.turns import Backtest
from ponder.evals.writes import spelt

_ABOUT_PAIRS = "An exact test on the cases scored for both, adjusted for the number of pairs."
_STYLE = """
.pairs tr > :nth-child(-n+3) { text-align: left; white-space: normal }
.pairs tr > :nth-child(2) { white-space: nowrap }
svg { min-width: 640px; font-size: 13px } svg text { fill: var(--quiet) }
g text, circle { fill: currentColor } path { fill: none; stroke: currentColor }
.grid { stroke: var(--rule) } .leader { stroke-dasharray: 1 4 } .interval { stroke-width: 1.5 }
summary b { display: inline-block; min-width: 5.5rem; color: var(--held) }
summary b.wrong { color: var(--bad) }
dl { display: grid; grid-template-columns: 7rem minmax(0, 1fr); gap: .3rem .8rem;
  margin: .6rem 1rem }
dl + dl { border-top: 1px dashed var(--rule); padding-top: .6rem }
dd { margin: 0; white-space: pre-wrap; font: 13px/1.7 ui-monospace, monospace }"""

WIDTH, HEIGHT = 860, 380
LEFT, RIGHT, TOP, BOTTOM = 64, 620, 16, 330
LINE, MAX_LABEL = 18, 30
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#b05a9a", "#a87800", "#3a9bd0", "#777777")


def html_report(result: Comparison | Backtest) -> str:
    """Render a comparison or a backtest as a self-contained HTML page.

    A comparison's page has the results table, a plot of accuracy against tokens, the significance
    tests, and the trace of each trial that was not right. A backtest's has each turn, worst first,
    with the old run and the new one side by side.
    """
    if isinstance(result, Backtest):
        return document("Backtest", side_by_side.STYLE, side_by_side.sections(result))
    return document("Comparison", _STYLE, _sections(result))


def _sections(comparison: Comparison) -> Iterator[str]:
    yield tag("p", legend(comparison), "quiet")
    yield _table(*table(comparison))
    yield from (tag("p", caution, "caution") for caution in cautions(comparison))
    yield "<h2>Accuracy against tokens</h2>"
    drawn = plot(comparison.standings.values())
    about = "Bars are 95% intervals." if drawn else "There is nothing to plot."
    if unknown := [name for name, each in comparison.standings.items() if each.tokens is None]:
        about += f" There are no scores or no token counts for {', '.join(unknown)}."
    yield f'<div class="wide">{drawn}</div>{tag("p", about, "quiet")}'
    if comparison.differences:
        yield "<h2>Which differences hold</h2>"
        header = ["agent", "finding", "other", "better on", "worse on", "of", "p"]
        yield _table(header, *map(_pair, comparison.differences), style="pairs")
        yield tag("p", _ABOUT_PAIRS, "quiet")
    yield "<h2>Cases that were not right</h2>"
    for name in comparison.standings:
        missed = [t for t in comparison.trials if t.agent == name and t.verdict != "right"]
        yield tag("h3", f"{name}: {len(missed) or 'none'}")
        yield from map(_trial, missed)


def _table(header: list[str], *rows: list[str], style: str = "") -> str:
    lines = ["".join(tag("th", cell) for cell in header)]
    lines += ["".join(tag("td", cell) for cell in row) for row in rows]
    return f'<div class="wide {style}"><table><tr>{"</tr><tr>".join(lines)}</tr></table></div>'


def _pair(pair: Difference) -> list[str]:
    finding = "beats" if pair.significant else "can't be told from"
    p = "< 0.001" if pair.p_value < 0.001 else f"{pair.p_value:.3f}"
    return [pair.agent, finding, pair.other, str(pair.wins), str(pair.losses), str(pair.n), p]


def _trial(trial: Trial) -> str:
    case, outcome = trial.case, trial.outcome
    facts = {"task": case.task, "expected": case.expected, "answer": outcome.output}
    facts |= {"score": round(trial.score, 3) if trial.score else None, "note": trial.note or None}
    facts["expected calls"] = case.expected_calls and "\n".join(map(spelt, case.expected_calls))
    facts["run"] = outcome.run_id
    listed = "".join(_entry(label, value) for label, value in facts.items() if value is not None)
    title = f"{tag('b', trial.verdict, trial.verdict)} {tag('span', case.id, 'quiet')}"
    turns = (*trial.earlier, outcome)
    traces = "".join(f"<dl>{''.join(_trace(each, len(turns) > 1))}</dl>" for each in turns)
    return (
        f"<details><summary>{title} {tag('span', case.task[:200])}</summary>"
        f"<dl>{listed}</dl>{traces}</details>"
    )


def _trace(outcome: Outcome[Any], with_task: bool) -> Iterator[str]:
    for event in outcome.trace:
        who = f"{event.agent}: " if event.parent else ""
        match event:
            case ModelCall(problem=str(problem)):
                yield _entry(f"{who}unusable reply", f"{event.message.content}\n{problem}", "error")
            case AgentStarted() if with_task and event is outcome.trace[0]:
                yield _entry("user", event.task)
            case PauseAnswered(answer=Respond(value)):
                yield _entry("user", value)
            case Step():
                label = who + event.type.replace("_", " ")
                yield _entry(label, event.error or event.content, "error" if event.error else "")
    for found in outcome.diagnostics:
        yield _entry(found.level, f"{found.message} {found.remedy}", "caution")


def _entry(label: str, value: Any, style: str = "") -> str:
    return tag("dt", label) + tag("dd", as_text(value), style)


def plot(standings: Iterable[Standing]) -> str:
    """Draw accuracy against tokens as SVG. Return "" if no agent has both."""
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
    """Choose a round distance between the ticks of the x axis."""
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
    """Place each label as close to its point's height as its neighbours and the edges allow."""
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
