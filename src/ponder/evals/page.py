"""A comparison as one HTML page, which has no script and loads nothing."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape
from typing import Any

from ponder.console import printable
from ponder.core.codec import as_text
from ponder.core.events import ModelCall, Step
from ponder.core.outcome import Outcome
from ponder.evals import summary
from ponder.evals.comparison import Comparison, Difference, Trial
from ponder.evals.plot import plot

MAX_TEXT = 4000

_ABOUT_PAIRS = "An exact test on the cases scored for both, adjusted for the number of pairs."
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Comparison</title>
<style>
:root { color-scheme: light dark; --rule: #8884; --quiet: light-dark(#59636e, #a0a8b2);
  --bad: light-dark(#b42318, #ff8b80); --held: light-dark(#8a5a00, #f0b849) }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 920px; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere }
h2 { margin: 2rem 0 .5rem; font-size: 1.2rem } h3 { margin: 1.5rem 0 .4rem; font-size: 1rem }
.wide { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .4rem .6rem; border-bottom: 1px solid var(--rule); text-align: right;
  white-space: nowrap }
tr > :first-child { text-align: left; padding-left: 0; white-space: normal; min-width: 8rem }
.pairs tr > :nth-child(-n+3) { text-align: left; white-space: normal }
.pairs tr > :nth-child(2) { white-space: nowrap }
.quiet, dt, th { color: var(--quiet) }
svg { min-width: 640px; font-size: 13px } svg text { fill: var(--quiet) }
g text, circle { fill: currentColor } path { fill: none; stroke: currentColor }
.grid { stroke: var(--rule) } .leader { stroke-dasharray: 1 4 } .interval { stroke-width: 1.5 }
details { border-top: 1px solid var(--rule); padding: .4rem 0 }
summary { cursor: pointer; white-space: nowrap; overflow: hidden; text-overflow: ellipsis }
summary b { display: inline-block; min-width: 5.5rem; color: var(--held) }
summary b.wrong, .error { color: var(--bad) } .caution { color: var(--held) }
dl { display: grid; grid-template-columns: 7rem minmax(0, 1fr); gap: .3rem .8rem;
  margin: .6rem 1rem }
dl + dl { border-top: 1px dashed var(--rule); padding-top: .6rem }
dd { margin: 0; white-space: pre-wrap; font: 13px/1.7 ui-monospace, monospace }
</style>"""


def html_report(comparison: Comparison) -> str:
    """The table, the findings, the plot, and the trace of each trial that was not right."""
    return "\n".join(_sections(comparison)) + "\n"


def _sections(comparison: Comparison) -> Iterator[str]:
    yield f"{_HEAD}\n<h1>Comparison</h1>\n{_tag('p', summary.key(comparison), 'quiet')}"
    yield _table(*summary.table(comparison))
    yield from (_tag("p", caution, "caution") for caution in summary.cautions(comparison))
    yield "<h2>Accuracy against tokens</h2>"
    drawn = plot(comparison.standings.values())
    about = "Bars are 95% intervals." if drawn else "There is nothing to plot."
    if unknown := [name for name, each in comparison.standings.items() if each.tokens is None]:
        about += f" There are no scores or no token counts for {', '.join(unknown)}."
    yield f'<div class="wide">{drawn}</div>{_tag("p", about, "quiet")}'
    if comparison.differences:
        yield "<h2>Which differences hold</h2>"
        header = ["agent", "finding", "other", "better on", "worse on", "of", "p"]
        yield _table(header, *map(_pair, comparison.differences), style="pairs")
        yield _tag("p", _ABOUT_PAIRS, "quiet")
    yield "<h2>Cases that were not right</h2>"
    for name in comparison.standings:
        missed = [t for t in comparison.trials if t.agent == name and t.verdict != "right"]
        yield _tag("h3", f"{name}: {len(missed) or 'none'}")
        yield from map(_trial, missed)
    yield "</html>"


def _table(header: list[str], *rows: list[str], style: str = "") -> str:
    lines = ["".join(_tag("th", cell) for cell in header)]
    lines += ["".join(_tag("td", cell) for cell in row) for row in rows]
    return f'<div class="wide {style}"><table><tr>{"</tr><tr>".join(lines)}</tr></table></div>'


def _pair(pair: Difference) -> list[str]:
    finding = "beats" if pair.significant else "can't be told from"
    p = "< 0.001" if pair.p_value < 0.001 else f"{pair.p_value:.3f}"
    return [pair.agent, finding, pair.other, str(pair.wins), str(pair.losses), str(pair.n), p]


def _trial(trial: Trial) -> str:
    case, outcome = trial.case, trial.outcome
    facts = {"task": case.task, "expected": case.expected, "answer": outcome.output}
    facts |= {"score": round(trial.score, 3) if trial.score else None, "note": trial.note or None}
    facts["run"] = outcome.run_id
    listed = "".join(_entry(label, value) for label, value in facts.items() if value is not None)
    title = f"{_tag('b', trial.verdict, trial.verdict)} {_tag('span', case.id, 'quiet')}"
    return (
        f"<details><summary>{title} {_tag('span', case.task[:200])}</summary>"
        f"<dl>{listed}</dl><dl>{''.join(_trace(outcome))}</dl></details>"
    )


def _trace(outcome: Outcome[Any]) -> Iterator[str]:
    for event in outcome.trace:
        who = f"{event.agent}: " if event.parent else ""
        match event:
            case ModelCall(problem=str(problem)):
                yield _entry(f"{who}unusable reply", f"{event.message.content}\n{problem}", "error")
            case Step():
                label = who + event.type.replace("_", " ")
                yield _entry(label, event.error or event.content, "error" if event.error else "")
    for found in outcome.diagnostics:
        yield _entry(found.level, f"{found.message} {found.remedy}", "caution")


def _entry(label: str, value: Any, style: str = "") -> str:
    return _tag("dt", label) + _tag("dd", as_text(value), style)


def _tag(name: str, text: str, style: str = "") -> str:
    """All text gets into the page through here."""
    more = f" [{len(text) - MAX_TEXT:,} more characters]" if len(text) > MAX_TEXT else ""
    opening = f'{name} class="{style}"' if style else name
    return f"<{opening}>{escape(printable(text[:MAX_TEXT]))}{more}</{name}>"
