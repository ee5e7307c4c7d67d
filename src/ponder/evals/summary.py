"""A comparison's table and findings, in the words that the terminal and the page share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.cells import cell_len

if TYPE_CHECKING:
    from ponder.evals.comparison import Comparison, Standing

_LEFT_OUT = {
    "paused": "paused for a person",
    "failed": "cut short by a failure outside the agent",
    "unscored": "not scored",
}


def as_table(comparison: Comparison) -> str:
    rows = [[" ".join(cell.split()) for cell in row] for row in table(comparison)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for name, *figures in rows:
        padded = (each.rjust(width) for each, width in zip(figures, widths[1:], strict=True))
        lines.append("  ".join([name + " " * (widths[0] - cell_len(name)), *padded]))
    findings = [*map(str, comparison.differences), *cautions(comparison)]
    return "\n".join([*lines, "", *(" ".join(each.split()) for each in findings), key(comparison)])


def table(comparison: Comparison) -> list[list[str]]:
    """The header, then a row for each agent."""
    graded = any(trial.score not in (None, 0, 1) for trial in comparison.trials)
    rows = [_row(standing, graded) for standing in comparison.standings.values()]
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def _row(standing: Standing, graded: bool) -> dict[str, str]:
    def shown(value: object, form: str) -> str:
        return "-" if value is None else form.format(value)

    return {
        "agent": standing.agent,
        "right": f"{standing.correct}/{standing.n}",
        "accuracy": shown(standing.accuracy, "{:.0%}"),
        "95% interval": shown(standing.interval, "{0[0]:.0%}-{0[1]:.0%}"),
        **({"mean score": shown(standing.score, "{:.2f}")} if graded else {}),
        "calls": shown(standing.calls, "{:.1f}"),
        "tokens": shown(standing.tokens, "{:,.0f}"),
        "cost": shown(standing.cost, "${:.5f}"),
        "time": shown(standing.seconds, "{:.2f} s"),
        "p95": shown(standing.seconds_p95, "{:.2f} s"),
    }


def cautions(comparison: Comparison) -> Iterator[str]:
    """What the figures leave out, and which wrong answers were not answers at all."""
    for name in comparison.standings:
        trials = [trial for trial in comparison.trials if trial.agent == name]
        for verdict, what in _LEFT_OUT.items():
            if found := [trial for trial in trials if trial.verdict == verdict]:
                first = f"Case {found[0].case.id}: {found[0].note[:200]}"
                yield f"{name}: {len(found)} of {len(trials)} {what}, and left out. {first}"
        ended = [t.outcome.stop_reason or "" for t in trials if t.verdict == "wrong"]
        if early := [reason for reason in ended if reason]:
            reasons = ", ".join(sorted(set(early)))
            yield f"{name}: {len(early)} of the {len(ended)} wrong ended early ({reasons})."


def key(comparison: Comparison) -> str:
    text = f"Scorer: {comparison.scorer}. Calls, tokens and cost are means for a case"
    text += "; time is the median."
    if reused := sum(trial.reused for trial in comparison.trials):
        text += f" {reused} of {len(comparison.trials)} runs came from the store."
    return text
