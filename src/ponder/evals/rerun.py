"""Put one recorded turn to a new agent, in memory, with the history that the turn had."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ponder.core.codec import decode, loads, preserve
from ponder.core.store import RunInfo, Store, holds_conversations, lease_name
from ponder.evals.playback import RECALL, Playback
from ponder.journal.codec import scope_of, write_message
from ponder.journal.history import load_history
from ponder.journal.log import Journal
from ponder.journal.records import Called, Once, Received, Start, Waiting
from ponder.runner.attempt import Job
from ponder.runner.commands import Continue
from ponder.runner.runner import Runner
from ponder.runtime import inputs
from ponder.runtime.spec import Spec
from ponder.stores import MemoryStore
from ponder.stores.reading import read_only

MORE_PAUSES = 50  # than the old run could have had: an engine may wait for ever

_INPUT = (
    "messages",
    "context",
    "documents",
    "strict",
    "thread",
    "user",
    "client_tools",
    "client_context",
    "after",
    "kept",
    "late",
    "untrusted",
)


class Overlay(MemoryStore):
    """A store in memory, through which another store's runs show as they were before a turn.

    It only ever reads that store. Of its items it shows the memories that the turn could have had.
    """

    def __init__(self, source: Store, old: Journal, earlier: Sequence[RunInfo]) -> None:
        super().__init__()
        self._source, self._earlier, self._began = read_only(source), earlier, old.start.at
        self._ends = {kept["run_id"]: kept["upto"] for kept in old.start.kept or ()}
        self._thread = old.start.thread

    read_many = None  # type: ignore[assignment]

    async def read(self, run_id: str, start: int = 0) -> list[str]:
        if await self.info(run_id):
            return await super().read(run_id, start)
        return (await self._source.read(run_id))[start : self._ends.get(run_id)]

    async def items(
        self, user: str | None, space: str, keys: Iterable[str] | None = None
    ) -> dict[str, str]:
        if not (space.startswith("memory:") and holds_conversations(self._source)):
            return await super().items(user, space, keys)
        facts = await self._source.items(user, space, keys)
        return {key: text for key, text in facts.items() if loads(text)["updated"] < self._began}

    async def runs(self, **filters: Any) -> list[RunInfo]:
        own = await super().runs(**filters)
        # A history lists its whole thread, and only that, to get past a run that was deleted.
        is_whole = "thread" in filters and filters.keys() <= {"thread", "user"}
        return [*own, *self._earlier] if is_whole and filters["thread"] == self._thread else own


async def rerun(spec: Spec, old: Journal, store: Overlay, playback: Playback, deps: Any) -> Journal:
    """Run an agent on an old run's input until it ends, or asks what nobody answered."""
    job, began = Job(spec, store, deps, stand_in=playback), old.start
    start = Start(**job.settings(), **{name: getattr(began, name) for name in _INPUT})
    start.follows = None if spec.own_memory else began.follows
    start.speaker = began.speaker if began.speaker in spec.team else None
    await _carry_history(spec, old, start, store, playback)
    run_id = f"backtest-{old.run_id}"
    lease = await store.lease(lease_name(run_id, start.thread, start.user), lambda: None)
    journal = Journal(run_id, (), lease)
    journal.add(await inputs.screen(spec, start, deps))
    for steering in (each for each in old.of_kind(Received) if each.id):
        journal.add(replace(steering))
    await journal.flush()
    await lease.release()
    outcome = await Runner(job).execute(Continue(run_id))
    for _ in range(MORE_PAUSES + len(old.of_kind(Waiting)) + len(old.of_kind(Called))):
        answers = {each.id: answer for each in outcome.pauses if (answer := playback.answer(each))}
        if not answers:
            break
        outcome = await Runner(job).execute(Continue(run_id, answers))
    return await Journal.load(store, run_id)


async def _carry_history(
    spec: Spec, old: Journal, start: Start, store: Overlay, playback: Playback
) -> None:
    """Hand the history over if only one of the two agents loads it through `Memory`."""
    loaded = [each for each in old.of_kind(Once) if each.name == RECALL and not scope_of(each.key)]
    if loaded and not spec.own_memory:
        start.messages = [*decode(loaded[0].value), *start.messages]
    elif spec.own_memory and not loaded:
        history = (await load_history(store, old, spec.prompts)).messages(spec.prompts)
        recalled = Once(name=RECALL, value=preserve([*map(write_message, history)]))
        playback.memories.append((spec.name, recalled))
