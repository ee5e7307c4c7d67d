"""The results of a backtest: each turn, the totals, and the table that reports them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

from ponder.core.codec import as_data, as_text
from ponder.core.messages import Json
from ponder.core.outcome import Outcome
from ponder.core.usage import Usage
from ponder.evals.scorers import word_f1
from ponder.evals.statistics import wilson
from ponder.evals.text import columns, one_line
from ponder.evals.writes import Change

MAX_ROWS = 20  # of turns in the table

_SIGNS = {"changed": "~", "new": "+", "missing": "-"}
_WORDS = {"same": "same", "changed": "changed", "unfollowed": "not followed"}


@dataclass(frozen=True)
class Turn:
    """One stored run, and what the new agent did in its place."""

    number: int
    """Its place in its thread, from 1."""
    time: datetime
    task: str
    """The user's message."""
    old: Outcome[Any]
    new: Outcome[Any] | None = None
    """None if the turn could not be put to the new agent."""
    followed: bool = False
    """Whether the new agent got to the end of the turn."""
    failed: bool = False
    """Whether an error stopped it, such as an outage, and not a gap in the recording."""
    writes: Sequence[Change] = ()
    """Every write of either run. A turn that was not followed has no `missing` ones."""
    score: float | None = None
    """From 0 to 1: whether the new answer agrees with the old. None if they were not compared."""
    note: str = ""
    replies_to: str = ""
    """The recorded answer that came before the user's message."""
    reused: bool = False
    """Whether the new run was kept from an earlier backtest."""

    @property
    def verdict(self) -> Literal["same", "changed", "unfollowed"]:
        """Whether the writes are the `same` or `changed`; or `unfollowed` if that is not known."""
        return "unfollowed" if not self.followed else "changed" if self.differences else "same"

    @property
    def differences(self) -> list[Change]:
        """The writes that are new, missing or changed."""
        return [change for change in self.writes if change.kind != "same"]

    @property
    def name(self) -> str:
        """How reports name the turn: by its user, thread and number, or else by its run's id."""
        thread, user = self.old.thread, self.old.user
        whose = "" if user is None else f"{user}/"
        return self.old.run_id if thread is None else f"{whose}{thread} #{self.number}"

    def to_dict(self) -> Json:
        """Return the turn as JSON-compatible data, without its traces."""
        return {
            "run_id": self.old.run_id,
            "user": self.old.user,
            "thread": self.old.thread,
            "number": self.number,
            "time": self.time.isoformat(),
            "task": self.task,
            "verdict": self.verdict,
            "writes": [asdict(change) for change in self.writes],
            "score": self.score,
            "note": self.note,
            "failed": self.failed,
            "reused": self.reused,
            "old": _side(self.old),
            "new": self.new and _side(self.new),
        }


def _side(outcome: Outcome[Any]) -> Json:
    ending = {"status": outcome.status, "stop_reason": outcome.stop_reason, "agent": outcome.agent}
    return ending | {"output": as_data(outcome.output)} | _spent(outcome.usage)


def _spent(usage: Usage) -> Json:
    cost = None if usage.cost is None else float(usage.cost)
    return {"calls": usage.turns, "tokens": usage.total_tokens, "cost": cost}


@dataclass(frozen=True)
class Backtest:
    """The result of `backtest`. Print it for a table, or pass it to `html_report`."""

    scorer: str
    turns: Sequence[Turn]
    """Thread by thread, the oldest first."""

    @cached_property
    def counts(self) -> dict[str, int]:
        """How many turns have each verdict."""
        counted = Counter(turn.verdict for turn in self.turns)
        return {verdict: counted[verdict] for verdict in ("same", "changed", "unfollowed")}

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson interval of the share of followed turns whose writes changed."""
        return wilson(self.counts["changed"], self.counts["changed"] + self.counts["same"])

    @property
    def writes_differ(self) -> bool:
        """Whether any write is new, missing or changed, even in a turn that was not followed."""
        return any(turn.differences for turn in self.turns)

    @property
    def conclusive(self) -> bool:
        """Whether some turn was followed, and none failed."""
        return any(t.followed for t in self.turns) and not any(t.failed for t in self.turns)

    @cached_property
    def usage(self) -> tuple[Usage, Usage]:
        """What the old agent and the new one spent on the turns that were followed."""
        pairs = [(t.old.usage, t.new.usage) for t in self.turns if t.followed and t.new]
        return sum((old for old, _ in pairs), Usage()), sum((new for _, new in pairs), Usage())

    @cached_property
    def worst_first(self) -> list[Turn]:
        """Turns with other writes, then failures, other answers, unfollowed turns and the rest."""
        return sorted(self.turns, key=_badness, reverse=True)

    def to_dict(self) -> Json:
        """Return the totals and the turns, worst first, as JSON-compatible data."""
        old, new = map(_spent, self.usage)
        return {
            "writes_differ": self.writes_differ,
            "conclusive": self.conclusive,
            "counts": self.counts,
            "interval": list(self.interval),
            "scorer": self.scorer,
            "old": old,
            "new": new,
            "turns": [turn.to_dict() for turn in self.worst_first],
        }

    def __repr__(self) -> str:
        return f"<Backtest: {', '.join(f'{n} {verdict}' for verdict, n in self.counts.items())}>"

    def __str__(self) -> str:
        return "\n".join(as_lines(self))


def _badness(turn: Turn) -> tuple[float, ...]:
    # An act that nobody wanted is worse than one that was left out.
    unwanted = sum(change.kind != "missing" for change in turn.differences)
    disagrees = 0 if turn.score is None else 1 - turn.score
    old, new = (as_text(side.output) if side else "" for side in (turn.old, turn.new))
    apart = 1 - word_f1(new, old) if disagrees else 0
    return unwanted, len(turn.differences), turn.failed, disagrees, apart, not turn.followed


def stands_out(turn: Turn) -> bool:
    """Whether a turn differs in any write or in its answer, or was not followed."""
    return (
        turn.verdict != "same" or turn.score not in (None, 1) or bool(turn.note and not turn.score)
    )


def as_lines(report: Backtest, most: int | None = MAX_ROWS) -> Iterator[str]:
    """The table: the `most` worst turns, each with its differences under it, and the totals."""
    listed = [turn for turn in report.worst_first if most is None or stands_out(turn)]
    if shown := listed[:most]:
        rows = [row(turn) | {"message": one_line(turn.task, 44)} for turn in shown]
        names = [name for name in rows[0] if any(each[name] != "-" for each in rows)]
        cells = [names, *([each[name] for name in names] for each in rows)]
        header, *lines = columns(cells, left={*range(len(names))})
        yield header
        for turn, line in zip(shown, lines, strict=True):
            yield line
            yield from (f"  {_SIGNS[c.kind]} {one_line(str(c), 200)}" for c in turn.differences)
            if turn.note and turn.score != 1:
                yield f"  ! {one_line(turn.note, 300)}"
        if len(listed) > len(shown):
            yield f"… and {len(listed) - len(shown):,} more that differ or were not followed."
        yield ""
    yield from (f"{label:<8} {one_line(text)}" for label, text in totals(report).items())


def row(turn: Turn) -> dict[str, str]:
    """A turn's cells in the table."""
    old, new = _spent(turn.old.usage), _spent(turn.new.usage) if turn.new else {}
    answer = "-" if turn.score is None else "same" if turn.score == 1 else "differs"
    return {
        "turn": turn.name,
        "writes": _WORDS[turn.verdict],
        "answer": answer + (f" ({turn.score:.2f})" if turn.score and turn.score < 1 else ""),
        "tokens": _step(old["tokens"], new["tokens"], "{:,}") if turn.followed else "-",
        "cost": _step(old["cost"], new["cost"], "${:.4f}") if turn.followed else "-",
    }


def totals(report: Backtest) -> dict[str, str]:
    """The lines that sum a backtest up, by their labels."""
    counts, turns = report.counts, report.turns
    lines = {"turns": ", ".join(f"{n:,} {_WORDS[verdict]}" for verdict, n in counts.items())}
    if followed := counts["same"] + counts["changed"]:
        lines["turns"] += f" ({_share(counts['changed'], followed, 'changed')})"
    kinds = Counter(change.kind for turn in turns for change in turn.writes)
    named = (f"{kinds[kind]:,} {kind}" for kind in ("same", "changed", "new", "missing"))
    lines["writes"] = f"{', '.join(named)}; none was run"
    if scores := [turn.score for turn in turns if turn.score is not None]:
        lines["answers"] = f"{scores.count(1):,} of {len(scores):,} the same ({report.scorer})"
    old, new = map(_spent, report.usage)
    for name, form in {"tokens": "{:,}", "cost": "${:.4f}"}.items():
        if followed and (step := _step(old[name], new[name], form)) != "-":
            known = old[name] and new[name] is not None
            lines[name] = step + (f" ({new[name] / old[name] - 1:+.0%})" if known else "")
    if failed := sum(turn.failed for turn in turns):
        lines["failed"] = f"{failed:,} of the turns that were not followed"
    if reused := sum(turn.reused for turn in turns):
        lines["reused"] = f"{reused:,} turns, from an earlier backtest"
    return lines


def _share(count: int, n: int, what: str) -> str:
    low, high = wilson(count, n)
    return f"{count / n:.0%} {what}, 95% interval {low:.0%}-{high:.0%}"


def _step(old: float | None, new: float | None, form: str) -> str:
    if old is None and new is None:
        return "-"
    return " → ".join("?" if each is None else form.format(each) for each in (old, new))
