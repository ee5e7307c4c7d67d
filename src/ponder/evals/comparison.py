"""The results of a comparison: trials, statistics, and the table that reports them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import combinations
from statistics import fmean, median
from typing import Any, Literal, TypeAlias

from ponder.core.codec import as_data
from ponder.core.errors import ContextOverflow
from ponder.core.messages import Json, Message
from ponder.core.outcome import Outcome
from ponder.core.usage import Usage
from ponder.evals.cases import Case
from ponder.evals.statistics import ALPHA, holm, mcnemar, pass_hat, wilson
from ponder.evals.text import columns, one_line

Verdict: TypeAlias = Literal["right", "wrong", "paused", "failed", "unscored"]

_OUTSIDE = ("model_error", "store_error", "usage_error", "busy", "cancelled")

_LEFT_OUT = {
    "paused": "paused for a person",
    "failed": "cut short by a failure outside the agent",
    "unscored": "not scored",
}


@dataclass(frozen=True)
class Trial:
    """One agent's try at one case, with its score."""

    agent: str
    case: Case
    outcome: Outcome[Any]
    """That of the case's last turn."""
    score: float | None
    """From 0 to 1. It is None if the run paused or was interrupted, or if the scorer failed."""
    note: str = ""
    reused: bool = False
    """Whether the run came from the store, and did not execute again."""
    repeat: int = 1
    """Which of the agent's tries at the case this is."""
    earlier: Sequence[Outcome[Any]] = ()
    """The outcomes of the turns before the last."""
    conversation: Sequence[Message] = ()
    """What the user and the agent said to each other."""

    @property
    def usage(self) -> Usage:
        """What the agent spent on all the turns."""
        return sum((each.usage for each in self.earlier), self.outcome.usage)

    @property
    def seconds(self) -> float:
        """How long the agent worked on all the turns."""
        return sum((each.seconds for each in self.earlier), self.outcome.seconds)

    @property
    def verdict(self) -> Verdict:
        """`right` or `wrong` if the trial has a score, and otherwise why it has none."""
        if self.score is not None:
            return "right" if self.score == 1 else "wrong"
        if self.outcome.status == "paused":
            return "paused"
        return "failed" if cut_short(self.outcome) else "unscored"

    def to_dict(self) -> Json:
        """Return the trial as JSON-compatible data, without its trace."""
        outcome, usage = self.outcome, self.usage
        data = {"agent": self.agent, "case": self.case.id, "task": self.case.task}
        data |= as_data({"expected": self.case.expected, "output": outcome.output})
        return data | {
            "verdict": self.verdict,
            "score": self.score,
            "note": self.note,
            "status": outcome.status,
            "stop_reason": outcome.stop_reason,
            "calls": usage.turns,
            "tokens": usage.total_tokens,
            "cost": None if usage.cost is None else float(usage.cost),
            "seconds": self.seconds,
            "run_id": outcome.run_id,
            "reused": self.reused,
            "repeat": self.repeat,
            "conversation": [{"role": m.role, "content": m.content} for m in self.conversation],
        }


@dataclass(frozen=True)
class Standing:
    """One agent's results over the `n` trials that were scored. None means unknown."""

    agent: str
    n: int
    correct: int
    paused: int
    failed: int
    unscored: int
    accuracy: float | None = None
    interval: tuple[float, float] | None = None
    """The 95% Wilson interval of the accuracy. Repeats of a case count as one observation."""
    score: float | None = None
    """The mean score. `calls`, `tokens` and `cost` are also means for one case."""
    calls: float | None = None
    tokens: float | None = None
    cost: float | None = None
    seconds: float | None = None
    """The median duration of a run."""
    seconds_p95: float | None = None
    pass_k: dict[int, float] = field(default_factory=dict)
    """pass^k by k, up to the number of repeats: the chance that k tries are all right."""


@dataclass(frozen=True)
class Difference:
    """A paired comparison of two agents on the `n` cases that were scored for both."""

    agent: str
    other: str
    n: int
    wins: int
    """The number of cases where `agent` has the higher mean. It is at least `losses`."""
    losses: int
    p_value: float
    """The p-value of an exact paired test, adjusted for the number of pairs."""

    @property
    def significant(self) -> bool:
        """Whether `p_value` is below 0.05."""
        return self.p_value < ALPHA

    def __str__(self) -> str:
        if not self.n:
            return f"{self.agent} and {self.other} have no scored case in common."
        finding = f"{self.agent} and {self.other} can't be told apart"
        finding = f"{self.agent} beats {self.other}" if self.significant else finding
        p = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.3f}"
        return f"{finding}: better on {self.wins} and worse on {self.losses} of {self.n} ({p})."


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. Print it for a table, or pass it to `html_report`."""

    scorer: str
    trials: Sequence[Trial]
    """All trials, grouped by agent and in the order of the cases."""

    @cached_property
    def standings(self) -> dict[str, Standing]:
        """Each agent's results, by its name."""
        return {name: _standing(name, trials) for name, trials in self._by_agent.items()}

    @cached_property
    def differences(self) -> list[Difference]:
        """A significance test for each pair of agents."""
        tallies = [_tally(*pair) for pair in combinations(self._by_agent.values(), 2)]
        p_values = holm([mcnemar(wins, losses) for *_, wins, losses in tallies])
        return [Difference(*tally, p) for tally, p in zip(tallies, p_values, strict=True)]

    @property
    def complete(self) -> bool:
        """Whether every trial has a score."""
        return all(trial.score is not None for trial in self.trials)

    def to_dict(self) -> Json:
        """Return the standings, differences and trials as JSON-compatible data."""
        return {
            "scorer": self.scorer,
            "complete": self.complete,
            "standings": [as_data(each) for each in self.standings.values()],
            "differences": [asdict(d) | {"significant": d.significant} for d in self.differences],
            "trials": [trial.to_dict() for trial in self.trials],
        }

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(self.standings)}: {len(self.trials)} trials>"

    def __str__(self) -> str:
        return as_table(self)

    @cached_property
    def _by_agent(self) -> dict[str, list[Trial]]:
        grouped: dict[str, list[Trial]] = {}
        for trial in self.trials:
            grouped.setdefault(trial.agent, []).append(trial)
        return grouped


def cut_short(outcome: Outcome[Any]) -> bool:
    """Return whether a run ended for a reason outside the agent, such as an outage."""
    return outcome.stop_reason in _OUTSIDE and not isinstance(outcome.exception, ContextOverflow)


def _standing(name: str, trials: Sequence[Trial]) -> Standing:
    counts = Counter(trial.verdict for trial in trials)
    scored = [trial for trial in trials if trial.score is not None]
    n, correct = len(scored), counts["right"]
    tally = name, n, correct, counts["paused"], counts["failed"], counts["unscored"]
    if not scored:
        return Standing(*tally)
    usage = sum((trial.usage for trial in scored), Usage())
    seconds = sorted(trial.seconds for trial in scored)
    cases = [(scores.count(1), len(scores)) for scores in _by_case(trials) if scores]
    chances = ((k, pass_hat(cases, k)) for k in range(1, max(n for _, n in cases) + 1))
    return Standing(
        *tally,
        accuracy=correct / n,
        interval=wilson(correct * len(cases) / n, len(cases)),
        score=fmean(trial.score or 0 for trial in scored),
        calls=usage.turns / n,
        tokens=None if usage.total_tokens is None else usage.total_tokens / n,
        cost=None if usage.cost is None else float(usage.cost / n),
        seconds=median(seconds),
        seconds_p95=seconds[math.ceil(0.95 * n) - 1],
        pass_k={k: chance for k, chance in chances if chance is not None},
    )


def _by_case(trials: Sequence[Trial]) -> list[list[float]]:
    """The scores of each case's repeats. Ids need not be unique, so they go by their order."""
    cases: list[list[float]] = []
    for trial in trials:
        cases += [[]] if trial.repeat == 1 else []
        cases[-1] += [] if trial.score is None else [trial.score]
    return cases


def _tally(ours: Sequence[Trial], theirs: Sequence[Trial]) -> tuple[str, str, int, int, int]:
    pairs = zip(_by_case(ours), _by_case(theirs), strict=True)
    gaps = [fmean(one) - fmean(other) for one, other in pairs if one and other]
    wins, losses = sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps)
    if losses > wins:
        return theirs[0].agent, ours[0].agent, len(gaps), losses, wins
    return ours[0].agent, theirs[0].agent, len(gaps), wins, losses


def as_table(comparison: Comparison) -> str:
    """Format a comparison as plain text."""
    findings = [*map(str, comparison.differences), *cautions(comparison)]
    lines = [*columns(table(comparison)), "", *map(one_line, findings), legend(comparison)]
    return "\n".join(lines)


def table(comparison: Comparison) -> list[list[str]]:
    """Return the cells of the results table: a header, then a row for each agent."""
    graded = any(trial.score not in (None, 0, 1) for trial in comparison.trials)
    repeats = max(trial.repeat for trial in comparison.trials)
    rows = [_row(standing, graded, repeats) for standing in comparison.standings.values()]
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def _row(standing: Standing, graded: bool, repeats: int) -> dict[str, str]:
    def shown(value: object, form: str) -> str:
        return "-" if value is None else form.format(value)

    return {
        "agent": standing.agent,
        "right": f"{standing.correct}/{standing.n}",
        "accuracy": shown(standing.accuracy, "{:.0%}"),
        "95% interval": shown(standing.interval, "{0[0]:.0%}-{0[1]:.0%}"),
        **(
            {f"pass^{repeats}": shown(standing.pass_k.get(repeats), "{:.0%}")}
            if repeats > 1
            else {}
        ),
        **({"mean score": shown(standing.score, "{:.2f}")} if graded else {}),
        "calls": shown(standing.calls, "{:.1f}"),
        "tokens": shown(standing.tokens, "{:,.0f}"),
        "cost": shown(standing.cost, "${:.5f}"),
        "time": shown(standing.seconds, "{:.2f} s"),
        "p95": shown(standing.seconds_p95, "{:.2f} s"),
    }


def cautions(comparison: Comparison) -> Iterator[str]:
    """Yield a warning for trials that the figures omit, and for wrong runs that ended early."""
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


def legend(comparison: Comparison) -> str:
    """Return the line under the table that explains its figures."""
    text = f"Scorer: {comparison.scorer}. Calls, tokens and cost are means for a case"
    text += "; time is the median."
    if (repeats := max(trial.repeat for trial in comparison.trials)) > 1:
        text += f" pass^{repeats} is the share of cases that were right all {repeats} times."
    if reused := sum(trial.reused for trial in comparison.trials):
        text += f" {reused} of {len(comparison.trials)} runs came from the store."
    return text
