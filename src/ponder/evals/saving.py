"""Save stored runs as cases for `compare`, or as files for regression tests."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Unpack

from ponder.agent import Agent
from ponder.core.codec import as_data, as_text, decode
from ponder.core.errors import UsageError
from ponder.core.messages import Call
from ponder.core.store import RunInfo, Store
from ponder.evals.cases import Case
from ponder.evals.selection import Filters, Place, open_for_reading, select
from ponder.evals.writes import Tools, succeeded, writes_in
from ponder.journal.log import Journal
from ponder.journal.records import Answered, Received, Superseded, Waiting
from ponder.stores import MemoryStore, export, import_run


async def cases_from(
    agent: Agent[Any],
    store: Store | str | os.PathLike[str] | None = None,
    **filters: Unpack[Filters],
) -> list[Case]:
    """Make a case of each stored conversation, from its start to the last run that matches.

    A case has the user's messages, and expects the writes that succeeded and the last answer. It
    ends before any turn that did not end `ok`, was undone, replaces earlier ones, or has
    attachments or a client's tools or context. `filters` are `backtest`'s.
    """
    async with open_for_reading(agent, store) as source:
        places, tools = await select(source, agent.name, filters), await Tools.prepared(agent.spec)
        cases = []
        for runs in _threads(places):
            turns = []
            for run in runs:
                journal = await Journal.load(source, run.run_id)
                if not _fits_a_case(journal):
                    break
                turns.append(journal)
            cases += [_case(turns, tools)] if turns else []
    if not cases:
        raise UsageError("No case can be made: each first turn is unfinished, undone or not text.")
    return cases


def _threads(places: Sequence[Place]) -> list[Sequence[RunInfo]]:
    """The runs of each thread, as far as the last of these."""
    last = {id(place.thread): place for place in places}
    return [place.thread[: place.position + 1] for place in last.values()]


def _fits_a_case(journal: Journal) -> bool:
    start, task = journal.start, journal.task()
    is_text = journal.title.strip() and not any(each.images or each.files for each in task)
    is_turn = not (start.fork or start.undoes or start.restarts) and start.after is None
    needs_client = start.client_tools or start.client_context
    return bool(is_text and not needs_client) and is_turn and _stands(journal)


def _stands(journal: Journal) -> bool:
    """Whether a run is one to hold an agent to. One that was undone was a mistake."""
    return journal.info().status == "ok" and not journal.of_kind(Superseded)


def _case(turns: Sequence[Journal], tools: Tools) -> Case:
    start, end = turns[0].start, turns[-1].end
    task, *follow_ups = (text for turn in turns for text in _said(turn) if text.strip())
    writes = [call for turn in turns for call in writes_in(turn, tools) if succeeded(call)]
    return Case(
        task,
        end and as_data(decode(end.output)),
        id=start.thread or turns[0].run_id,
        context=as_data(decode(start.context)),
        documents=as_data(decode(start.documents)),
        follow_ups=follow_ups,
        # Not as a person edited them, since nobody does in a trial.
        expected_calls=[Call(call.called.tool, as_data(decode(call.proposed))) for call in writes],
        as_user=start.user,
    )


def _said(journal: Journal) -> Iterator[str]:
    """What the user wrote in a run: its task, what steered it, and the answers to its questions."""
    yield "\n\n".join(each.content for each in journal.task() if each.role == "user")
    for record in journal.records:
        if isinstance(record, Received) and record.id:
            yield record.message.get("content", "")
        elif isinstance(record, Waiting) and record.pause == "question":
            answered = journal.get(Answered, record.key)
            if answered and answered.answer == "respond":
                yield as_text(decode(answered.value))


async def save_runs(
    agent: Agent[Any], store: Store, folder: Path, **filters: Unpack[Filters]
) -> list[RunInfo]:
    """Export the matching runs that ended `ok` and stand to a new folder, and return them.

    The turns before them go along, and the files' names keep their order.
    """
    async with open_for_reading(agent, store) as source:
        chosen = await select(source, agent.name, filters)
        places = [p for p in chosen if _stands(await Journal.load(source, p.info.run_id))]
        if not places:
            raise UsageError("No test can be made: each run was undone, or did not end `ok`.")
        runs = [run for thread in _threads(places) for run in thread]
        exports = [await export(source, run.run_id) for run in runs]
    folder.mkdir()
    for number, text in enumerate(exports, 1):
        (folder / f"{number:0{len(str(len(runs)))}}.jsonl").write_text(text, encoding="utf-8")
    return [place.info for place in places]


async def load_runs(folder: str | os.PathLike[str]) -> Store:
    """Return a store in memory with the exported runs in a folder, in the order of their names."""
    files = sorted(Path(folder).glob("*.jsonl"))
    if not files:
        raise UsageError(f"There are no exported runs (*.jsonl) in {folder}.")
    store = MemoryStore(keep=len(files))
    for file in files:
        await import_run(store, file.read_text(encoding="utf-8"))
    return store
