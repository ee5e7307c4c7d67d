"""What a comparison found."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import combinations
from statistics import fmean, median
from typing import Any, Literal, TypeAlias

from ponder.core.codec import encode, plain
from ponder.core.messages import Json
from ponder.core.outcome import Outcome
from ponder.core.usage import Usage
from ponder.evals.cases import Case
from ponder.evals.resuming import cut_short
from ponder.evals.statistics import ALPHA, holm, mcnemar, wilson

Verdict: TypeAlias = Literal["right", "wrong", "paused", "failed", "unscored"]


@dataclass(frozen=True)
class Trial:
    """One agent on one case."""

    agent: str
    case: Case
    outcome: Outcome[Any]
    score: float | None
    """None if the run paused or was cut short, or the scorer failed."""
    note: str = ""
    reused: bool = False
    """The run was in the store already, just as it is now."""

    @property
    def verdict(self) -> Verdict:
        if self.score is not None:
            return "right" if self.score == 1 else "wrong"
        if self.outcome.status == "paused":
            return "paused"
        return "failed" if cut_short(self.outcome) else "unscored"

    def to_dict(self) -> Json:
        outcome, usage = self.outcome, self.outcome.usage
        data = {"agent": self.agent, "case": self.case.id, "task": self.case.task}
        data |= plain(encode({"expected": self.case.expected, "output": outcome.output}))
        return data | {
            "verdict": self.verdict,
            "score": self.score,
            "note": self.note,
            "status": outcome.status,
            "stop_reason": outcome.stop_reason,
            "calls": usage.turns,
            "tokens": usage.total_tokens,
            "cost": None if usage.cost is None else float(usage.cost),
            "seconds": outcome.seconds,
            "run_id": outcome.run_id,
            "reused": self.reused,
        }


@dataclass(frozen=True)
class Standing:
    """One agent's figures, over the `n` cases that were scored. None means unknown."""

    agent: str
    n: int
    correct: int
    paused: int
    failed: int
    unscored: int
    accuracy: float | None = None
    interval: tuple[float, float] | None = None
    """Of the accuracy: Wilson's, at 95%."""
    score: float | None = None
    """This is a mean for one case, as are `calls`, `tokens` and `cost`."""
    calls: float | None = None
    tokens: float | None = None
    cost: float | None = None
    seconds: float | None = None
    """The median."""
    seconds_p95: float | None = None


@dataclass(frozen=True)
class Difference:
    """Two agents, on the `n` cases that were scored for both."""

    agent: str
    other: str
    n: int
    wins: int
    """The cases where `agent` scored higher. There are never fewer than `losses`."""
    losses: int
    p_value: float
    """From an exact paired test, adjusted for the number of pairs."""

    @property
    def significant(self) -> bool:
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
    scorer: str
    trials: Sequence[Trial]
    """Each agent's in turn, in the order of the cases."""

    @cached_property
    def standings(self) -> dict[str, Standing]:
        return {name: _standing(name, trials) for name, trials in self._by_agent.items()}

    @cached_property
    def differences(self) -> list[Difference]:
        tallies = [_tally(*pair) for pair in combinations(self._by_agent.values(), 2)]
        p_values = holm([mcnemar(wins, losses) for *_, wins, losses in tallies])
        return [Difference(*tally, p) for tally, p in zip(tallies, p_values, strict=True)]

    @property
    def complete(self) -> bool:
        """Whether every trial has a score."""
        return all(trial.score is not None for trial in self.trials)

    def to_dict(self) -> Json:
        return {
            "scorer": self.scorer,
            "complete": self.complete,
            "standings": [plain(encode(each)) for each in self.standings.values()],
            "differences": [asdict(d) | {"significant": d.significant} for d in self.differences],
            "trials": [trial.to_dict() for trial in self.trials],
        }

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(self.standings)}: {len(self.trials)} trials>"

    def __str__(self) -> str:
        from ponder.evals.summary import as_table

        return as_table(self)

    @cached_property
    def _by_agent(self) -> dict[str, list[Trial]]:
        grouped: dict[str, list[Trial]] = {}
        for trial in self.trials:
            grouped.setdefault(trial.agent, []).append(trial)
        return grouped


def _standing(name: str, trials: Sequence[Trial]) -> Standing:
    counts = Counter(trial.verdict for trial in trials)
    scored = [trial for trial in trials if trial.score is not None]
    n, correct = len(scored), counts["right"]
    tally = name, n, correct, counts["paused"], counts["failed"], counts["unscored"]
    if not scored:
        return Standing(*tally)
    usage = sum((trial.outcome.usage for trial in scored), Usage())
    seconds = sorted(trial.outcome.seconds for trial in scored)
    return Standing(
        *tally,
        accuracy=correct / n,
        interval=wilson(correct, n),
        score=fmean(trial.score or 0 for trial in scored),
        calls=usage.turns / n,
        tokens=None if usage.total_tokens is None else usage.total_tokens / n,
        cost=None if usage.cost is None else float(usage.cost / n),
        seconds=median(seconds),
        seconds_p95=seconds[math.ceil(0.95 * n) - 1],
    )


def _tally(ours: Sequence[Trial], theirs: Sequence[Trial]) -> tuple[str, str, int, int, int]:
    pairs = ((one.score, other.score) for one, other in zip(ours, theirs, strict=True))
    gaps = [one - other for one, other in pairs if one is not None and other is not None]
    wins, losses = sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps)
    if losses > wins:
        return theirs[0].agent, ours[0].agent, len(gaps), losses, wins
    return ours[0].agent, theirs[0].agent, len(gaps), wins, losses
