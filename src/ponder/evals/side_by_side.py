"""The page of a backtest: each turn's old run beside its new one, the worst turns first."""

from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from ponder.core.codec import as_data, as_text
from ponder.core.events import PauseAnswered, Step
from ponder.core.messages import Call
from ponder.core.outcome import Outcome
from ponder.core.pauses import Respond
from ponder.evals.markup import MAX_TEXT, tag
from ponder.evals.playback import PLACEHOLDER
from ponder.evals.turns import Backtest, Turn, row, stands_out, totals
from ponder.evals.writes import Change, spelt

OPEN = 5  # turns, when the page loads
MAX_RESULT = 400  # characters

STYLE = """
body { max-width: 1120px } h1 { margin-bottom: .2rem } h2 span { font-weight: 400 }
.finding { font-size: 1.15rem; margin: 0 0 1rem }
.bar { display: flex; gap: 2px; height: 10px; border-radius: 5px; overflow: hidden }
.bar i { background: var(--tone); min-width: 4px }
.totals { display: grid; grid-template-columns: 5rem 1fr; gap: .15rem 1rem } dd { margin: 0 }
.changed, .missing, .new { --tone: var(--bad) } .same { --tone: var(--good) }
.unfollowed { --tone: var(--held) }
summary > * { margin-right: .6rem } summary b { color: var(--tone); font-weight: 600 }
details[open] { padding-bottom: 1.2rem }
.said { display: grid; grid-template-columns: 4.5rem 1fr; gap: .2rem .8rem; margin: .7rem 0 }
.said dd, .answer { white-space: pre-wrap }
.said dd.quiet { max-height: 7.5em; overflow: auto; display: flex; flex-direction: column-reverse }
.sides { display: grid; grid-template-columns: 1fr 1fr; gap: .8rem; margin-top: .8rem }
@media (max-width: 640px) { .sides { grid-template-columns: 1fr } }
section { border: 1px solid var(--rule); border-radius: 8px; padding: .7rem .9rem; min-width: 0 }
section h3 { margin: 0 0 .5rem } h3 span { font-weight: 400; font-size: 13px; margin-left: .5rem }
code, samp { font: 13px/1.6 ui-monospace, monospace } samp { display: block; color: var(--quiet) }
.call { margin: .35rem 0; padding-left: .6rem; border-left: 3px solid var(--tone, var(--rule)) }
.call b { color: var(--tone); font-size: 13px; margin-right: .5rem }
samp.error { color: var(--bad) }
.answer { margin: .7rem 0 0 }
del, ins { text-decoration: none; border-radius: 3px }
del { background: light-dark(#ffd9d5, #5c2520) } ins { background: light-dark(#c9f0d5, #17492b) }"""

_ABOUT = (
    "No write was run. One that the old run did not make was answered with a placeholder, so "
    "what the new agent did after it is a guess."
)


def sections(report: Backtest) -> Iterator[str]:
    """The markup of the page's body."""
    differing = sum(bool(turn.differences) for turn in report.turns)
    if differing:
        finding = f"Writes differ in {differing:,} of {len(report.turns):,} turns.", "error"
    else:
        same = f"Writes are the same in the {report.counts['same']:,} turns that were followed."
        finding = same, "" if report.conclusive else "caution"
    yield tag("p", finding[0], f"finding {finding[1]}")
    parts = (f'<i class="{kind}" style="flex:{n}"></i>' for kind, n in report.counts.items() if n)
    yield f'<div class="bar">{"".join(parts)}</div>'
    facts = "".join(tag("dt", label) + tag("dd", text) for label, text in totals(report).items())
    yield f'<dl class="totals">{facts}</dl>'
    yield tag("p", _ABOUT, "quiet") if differing else ""
    groups: dict[str, list[Turn]] = {}
    for turn in report.worst_first:
        groups.setdefault(_heading(turn), []).append(turn)
    opened = {id(turn) for turn in report.worst_first[:OPEN] if stands_out(turn)}
    for heading, turns in groups.items():
        yield f"<h2>{heading} {tag('span', f'{len(turns):,}', 'quiet')}</h2>"
        yield from (_turn(turn, id(turn) in opened) for turn in turns)


def _heading(turn: Turn) -> str:
    if turn.differences:
        return "Other writes"
    if not turn.followed:
        return "Failed" if turn.failed else "Not followed"
    return "The same writes, and another answer" if stands_out(turn) else "No difference"


def _turn(turn: Turn, is_open: bool) -> str:
    title = tag("b", row(turn)["writes"], turn.verdict) + tag("span", turn.name, "quiet")
    said = tag("dt", "agent") + tag("dd", turn.replies_to, "quiet") if turn.replies_to else ""
    said += tag("dt", "user") + tag("dd", turn.task)
    said += tag("dt", "run") + tag(
        "dd", f"{turn.old.run_id}, {turn.time:%Y-%m-%d %H:%M} UTC", "quiet"
    )
    for change in turn.differences:
        said += tag("dt", change.kind, "error") + f"<dd>{tag('code', str(change))}</dd>"
    said += tag("dt", "note") + tag("dd", turn.note, "caution") if turn.note else ""
    answers = _marked(*(_answer(side) for side in (turn.old, turn.new)))
    sides = _side("old", turn, turn.old, answers[0])
    sides += _side("new", turn, turn.new, answers[1]) if turn.new else ""
    return (
        f"<details{' open' * is_open}><summary>{title}{tag('span', turn.task, most=200)}</summary>"
        f'<dl class="said">{said}</dl><div class="sides">{sides}</div></details>'
    )


def _answer(outcome: Outcome[Any] | None) -> str:
    return "" if outcome is None or outcome.output is None else as_text(outcome.output)


def _side(side: str, turn: Turn, outcome: Outcome[Any], answer: str) -> str:
    usage = outcome.usage
    facts = [
        outcome.agent,
        outcome.stop_reason,
        f"{usage.turns} model call{'s' * (usage.turns != 1)}",
    ]
    facts += [f"{usage.total_tokens:,} tokens"] if usage.total_tokens else []
    facts += [f"${usage.cost:.4f}"] if usage.cost is not None else []
    about = tag("span", " · ".join(filter(None, facts)), "quiet")
    calls = "".join(_calls(side, turn, outcome))
    return f'<section><h3>{side.title()}{about}</h3>{calls}<p class="answer">{answer}</p></section>'


def _calls(side: str, turn: Turn, outcome: Outcome[Any]) -> Iterator[str]:
    """A run's tool calls with their results, and what people answered."""
    results = {step.key: step for step in outcome.steps if step.type == "tool_result"}
    writes = [change for change in turn.writes if getattr(change, side) is not None]
    for event in outcome.trace:
        if isinstance(event, Step) and event.type == "tool_call":
            result = results.get(event.key)
            call = Call(event.tool or "", as_data((result or event).arguments))
            same = (c for c in writes if (c.tool, getattr(c, side)) == (call.name, call.arguments))
            if change := next(same, None):
                writes.remove(change)
            if change or stands_out(turn):  # or thousands of turns would make too large a page
                yield _call(side, call, change, result)
        elif isinstance(event, PauseAnswered) and event.pause.kind == "question":
            answer = (
                as_text(event.answer.value) if isinstance(event.answer, Respond) else "No answer"
            )
            yield f'<div class="call">{tag("code", event.pause.prompt)}{tag("samp", answer)}</div>'


def _call(side: str, call: Call, change: Change | None, result: Step | None) -> str:
    text = tag("span", spelt(call))
    if change and change.kind == "changed":
        pair = (spelt(Call(call.name, each)) for each in (change.old, change.new))
        text = _marked(*pair)[side == "new"]
    label = tag("b", f"{change.kind} write") if change else ""
    style = "error" if result and result.error else ""
    told = tag("samp", result.content, style, MAX_RESULT) if result else ""
    if (
        side == "new"
        and change
        and change.kind != "same"
        and result
        and result.result == PLACEHOLDER
    ):
        told = tag("samp", f'Not run. The model was told "{PLACEHOLDER}"')
    return (
        f'<div class="call {change.kind if change else ""}">{label}<code>{text}</code>{told}</div>'
    )


def _marked(old: str, new: str) -> tuple[str, str]:
    """Two texts with the words marked in which they differ, unless they have little in common."""
    if old == new or max(len(old), len(new)) > MAX_TEXT:
        return tag("span", old), tag("span", new)
    words = [re.findall(r"(?:\w+(?:[.,]\d+)*|\W)\s*", text) for text in (old, new)]
    # Its heuristic for speed loses exactness, so only long texts get that.
    matcher = SequenceMatcher(None, words[0], words[1], autojunk=len(words[1]) > 600)
    if matcher.ratio() < 0.5:
        return tag("span", old), tag("span", new)
    before = after = ""
    for kind, old_from, old_to, new_from, new_to in matcher.get_opcodes():
        before += tag("span" if kind == "equal" else "del", "".join(words[0][old_from:old_to]))
        after += tag("span" if kind == "equal" else "ins", "".join(words[1][new_from:new_to]))
    return before, after
