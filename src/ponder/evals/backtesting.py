"""Put a new agent through stored conversations, with no side effect, and see what it does."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import takewhile
from os import PathLike
from typing import Any, Unpack

from ponder.agent import Agent
from ponder.core.blocking import blocking
from ponder.core.codec import as_text, decode
from ponder.core.errors import InputUnchecked, UnknownRun, UsageError
from ponder.core.outcome import Outcome
from ponder.core.store import RunInfo, Store, conversations
from ponder.evals import scorers
from ponder.evals.cases import Case
from ponder.evals.comparison import cut_short
from ponder.evals.identity import fingerprint
from ponder.evals.playback import UNRECORDED, Playback
from ponder.evals.rerun import Overlay, rerun
from ponder.evals.running import check_settings, work_through
from ponder.evals.scorers import Scorer
from ponder.evals.scoring import Judge, ending_of, name_of, score_of, with_store
from ponder.evals.selection import Filters, Place, open_for_reading, opened, select
from ponder.evals.turns import Backtest, Turn
from ponder.evals.writes import Tools, calls_in, differences, names_of, writes_in
from ponder.journal import views
from ponder.journal.codec import read_records, write_record
from ponder.journal.log import Journal
from ponder.runtime.perform import restore_output
from ponder.runtime.spec import Spec

NEAR_SECONDS = 3600  # how far apart two turns may be, for one to lend the other its reads
NEAR_TURNS = 20  # and how many turns

_SPACE = "backtest"  # of the items that hold finished turns


async def backtest(
    agent: Agent[Any],
    store: Store | str | PathLike[str] | None = None,
    *,
    live_reads: bool = False,
    ignore: Collection[str] = (),
    scorer: Scorer | None = scorers.exact,
    concurrency: int = 4,
    deps: Any = None,
    keep: Store | str | PathLike[str] | None = None,
    on_turn: Callable[[Turn, int], object] | None = None,
    **filters: Unpack[Filters],
) -> Backtest:
    """Give an agent each stored turn with its recorded history, and compare what it does.

    The model is really asked. A tool call that the old run also made gets its recorded result, no
    write ever runs, and the store is only read. `backtest_sync` is the blocking form.

    Args:
        agent: The agent with its new prompt, model or engine.
        store: Where the old runs are. By default, the agent's own store.
        live_reads: Run the reads that were not recorded. Otherwise the turn stops at one.
        ignore: Arguments in which writes may differ, such as "note" or "send_email.body".
        scorer: Decides whether the new answer agrees with the old, which it gets as `expected`.
        concurrency: The most turns at once.
        deps: The value that live reads and hooks get as `deps`.
        keep: Another store, for finished turns. An unchanged agent is not given those again.
        on_turn: A function that is called as each turn ends, with it and the number of turns.
        filters: `since`, `until`, `user`, `thread`, `runs`, `sample`, `seed` and `agent_name`.
    """
    if not isinstance(agent, Agent):
        raise UsageError(f"A backtest takes an Agent, not {agent!r}.")
    check_settings(scorer, concurrency)
    ignore = [ignore] if isinstance(ignore, str) else sorted(ignore)
    keeping = nullcontext() if keep is None else opened(keep)
    async with open_for_reading(agent, store) as source, keeping as kept:
        if kept is not None and (kept is source or _is_at(kept, source)):
            raise UsageError("Finished turns can't be kept in the store that is being tested.")
        setup = fingerprint(agent, deps, live_reads, ignore) if kept else ""
        places, tools = await select(source, agent.name, filters), await Tools.prepared(agent.spec)
        await _check_ignored({*ignore} - tools.parameters(), source, places)
        scorer = with_store(scorer, kept)
        tester = _Tester(agent.spec, source, tools, live_reads, ignore, scorer, deps, kept, setup)
        turns: dict[Place, Turn] = {}

        async def test(place: Place) -> None:
            with suppress(UnknownRun):  # it was deleted meanwhile
                turns[place] = await tester.test(place)
            if on_turn and place in turns:
                on_turn(turns[place], len(places))

        await work_through(places, test, concurrency)
    return Backtest(name_of(scorer), [turns[place] for place in places if place in turns])


backtest_sync = blocking(backtest)
"""The blocking form of `backtest`."""


async def _check_ignored(unknown: set[str], store: Store, places: Iterable[Place]) -> None:
    """Refuse a misspelt argument. An engine may bring tools of its own, so recorded calls count."""
    for place in places:
        if not unknown:
            return
        for call in calls_in(await Journal.load(store, place.info.run_id)):
            unknown.difference_update(names_of(call.called.tool, call.arguments))
    if unknown:
        raise UsageError(f"No tool has an argument {min(unknown)!r} to ignore.")


def _is_at(one: Store, other: Store) -> bool:
    """Whether two stores are one database. Those that have an address show it in their repr."""
    return repr(one) == repr(other)


@dataclass(eq=False)
class _Tester:
    spec: Spec
    source: Store
    tools: Tools
    live_reads: bool
    ignore: Collection[str]
    scorer: Scorer | None
    deps: Any
    kept: Store | None
    setup: str

    async def test(self, place: Place) -> Turn:
        old = await Journal.load(self.source, place.info.run_id)
        began, before = datetime.fromtimestamp(place.info.created, UTC), self._outcome(old)
        turn = Turn(place.position + 1, began, old.title, before)
        turn = replace(turn, replies_to=await self._last_answer(old))
        if why := _why_unusable(old, before):
            return replace(turn, note=why)
        key = f"{self.setup}:{old.run_id}:{old.start.at}:{len(old.records)}"
        try:
            new = (reused := await self._recall(old, key)) or await self._rerun(place, old)
        except InputUnchecked as error:
            return replace(turn, note=str(error), failed=True)
        after, tools = self._outcome(new), self.tools
        why, failed = _why_unfollowed(before, after)
        if self.kept and not (reused or failed):
            lines = json.dumps([new.run_id, *map(write_record, new.records)])
            await conversations(self.kept).put(old.start.user, _SPACE, key, lines)
        changes = differences(writes_in(old, tools), writes_in(new, tools), tools, self.ignore)
        turn = replace(turn, new=after, failed=failed, reused=bool(reused))
        if why:  # it might yet have made the writes that it lacks
            return replace(turn, writes=[c for c in changes if c.kind != "missing"], note=why)
        score, note = await self._score(old.title, before, after)
        return replace(turn, followed=True, writes=changes, score=score, note=note)

    async def _rerun(self, place: Place, old: Journal) -> Journal:
        at = place.position
        earlier = place.thread[:at][::-1]
        around = [await self._near(place.info, side) for side in (earlier, place.thread[at + 1 :])]
        options: Any = {"live_reads": self.live_reads, "ignore": self.ignore}
        playback = Playback(old, around[0], around[1], self.tools, **options)
        return await rerun(self.spec, old, Overlay(self.source, old, earlier), playback, self.deps)

    async def _last_answer(self, old: Journal) -> str:
        with suppress(UnknownRun):
            if before := old.start.follows if old.start.after is None else old.start.after:
                end = (await Journal.load(self.source, before["run_id"])).end
                return "" if end is None or end.output is None else as_text(decode(end.output))
        return ""

    async def _near(self, run: RunInfo, others: Iterable[RunInfo]) -> list[Journal]:
        """The turns on one side of a run, the nearest first, as far as one that wrote."""
        found: list[Journal] = []
        with suppress(UnknownRun):
            for other in takewhile(lambda r: abs(r.created - run.created) < NEAR_SECONDS, others):
                found.append(await Journal.load(self.source, other.run_id))
                if len(found) == NEAR_TURNS or (found[-1].side_effects and self._wrote(found[-1])):
                    break
        return found

    def _wrote(self, journal: Journal) -> bool:
        return any(map(self.tools.writes, journal.side_effects))

    async def _recall(self, old: Journal, key: str) -> Journal | None:
        items = self.kept and await conversations(self.kept).items(old.start.user, _SPACE, [key])
        if not items:
            return None
        run_id, *lines = json.loads(items[key])
        return Journal(run_id, read_records(run_id, lines))

    async def _score(
        self, task: str, old: Outcome[Any], new: Outcome[Any]
    ) -> tuple[float | None, str]:
        if self.scorer is None or old.output is None or new.status == "error":
            return None, ending_of(new)
        if isinstance(self.scorer, Judge) and as_text(new.output) == as_text(old.output):
            return 1.0, ""
        case = Case(task.strip() or "(no text)", old.output, as_user=old.user)
        return await score_of(self.scorer, case, new)

    def _outcome(self, journal: Journal) -> Outcome[Any]:
        end = journal.end
        values = {end.key: restore_output(self.spec, end.output)} if end else {}
        return views.outcome(journal, self.spec.prompts, (), values)


def _why_unusable(journal: Journal, old: Outcome[Any]) -> str:
    """Why a recorded turn can't be compared with anything. Empty if it can."""
    if "reason" in (journal.start.verdict or ()):
        return "The message was blocked, so it is not in the store."
    if journal.was_restarted:
        return "The recorded turn was restarted on other code."
    if old.status == "paused" or journal.open_pauses():
        return "The recorded turn still waits for a person."
    if journal.end is None or cut_short(old):
        return f"The recorded turn did not finish ({old.stop_reason})."
    return ""


def _why_unfollowed(old: Outcome[Any], new: Outcome[Any]) -> tuple[str, bool]:
    """Why a new run did not get to its end, if it did not, and whether that is a failure."""
    if new.stop_reason == UNRECORDED:
        return new.error or "", False
    if new.status == "paused":
        return f"The recording has no answer to: {new.pauses[0].prompt}", False
    if new.status == "error" and new.stop_reason != old.stop_reason:
        return f"The new run failed with {new.stop_reason}: {new.error}", True
    return "", False
