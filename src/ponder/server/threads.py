"""The routes of the chat: threads, their turns, and what a turn's files and forms need."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Path, Query, Response

from ponder.core.errors import UnknownRun
from ponder.core.messages import Json
from ponder.core.store import RunInfo, Store, holds_conversations
from ponder.journal.codec import digest, effect_of
from ponder.journal.conversation import conversation
from ponder.journal.log import Journal
from ponder.journal.records import Waiting
from ponder.journal.views import read_pause
from ponder.runner.attempt import Job, rehearse
from ponder.server import paging, shapes, turns
from ponder.server.access import Access, Served
from ponder.server.errors import Refusal, Reply
from ponder.server.intake import CheckedRoute
from ponder.server.paging import Before, Limit
from ponder.server.service import RUN, RunId

_BEFORE_MATCH, _EXCERPT = 30, 120  # characters

Number = Annotated[int, Path(ge=0, description="The file's `number` in the run's turn.")]

router = APIRouter(route_class=CheckedRoute)


@router.get("/threads", response_model=shapes.Threads)
async def list_threads(
    served: Served,
    search: Annotated[
        str, Query(max_length=200, description="Words that must all be in the thread.")
    ] = "",
    limit: Annotated[int, Query(ge=1, le=500, description="The most threads to look at.")] = 50,
    before: Before = None,
) -> Reply:
    """The threads, that with the latest message first. A search leaves out those on the page that
    don't match in their name, user, messages or answers, so an empty page can have a `next`."""
    listing = partial(_latest_runs, served.store, served.user_filter)
    anchor = None if before is None else await served.find(before)
    page, more = await paging.page(listing, served.sees, limit, 0, anchor)
    words, threads = search.split(), []
    for last in page:
        runs = await served.runs(thread=last.thread, user=last.user)
        match = await _search(served.store, runs, words) if runs and words else None
        if runs and (match is not None or not words):
            threads.append(_thread(last, runs, match))
    return Reply({"threads": threads, "next": None if more is None else page[-1].run_id})


@router.get("/turns", response_model=shapes.Turns)
async def list_turns(
    served: Served,
    thread: Annotated[str, Query(description="The thread's name.")],
    user: Annotated[str | None, Query(description="Whose thread it is.")] = None,
    limit: Limit = 20,
    before: Before = None,
    known: Annotated[
        str, Query(description="Versions, between commas, of turns that need not be sent again.")
    ] = "",
) -> Reply:
    """A thread's turns, the newest first."""
    runs, more = await served.page(limit, 0, before, thread=thread, user=user)
    versions, found = set(known.split(",")), []
    for run in runs:
        # Whether a run can be resumed also depends on whether another has followed it.
        version = digest(run.run_id, run.status, run.updated, run is runs[0], size=6)
        turn: Json = {"run_id": run.run_id, "version": version}
        with suppress(UnknownRun):
            if version in versions:
                found.append(turn)
            elif turns.is_shown(served, journal := await Journal.load(served.store, run.run_id)):
                found.append(turn | await turns.turn(served, journal))
    return Reply({"turns": found, "next": None if more is None else runs[-1].run_id})


@router.get("/forks", response_model=dict[str, str])
async def find_forks(
    served: Served, run: Annotated[list[str], Query(max_length=100, description="Runs' ids.")]
) -> Reply:
    """Which of these runs are forks, each with the id of the run that it was taken from."""
    served.operators_only("see forks")
    forks = {}
    for run_id in set(run):
        if (found := await served.store.info(run_id)) and (source := await served.fork_of(found)):
            forks[run_id] = source
    return Reply(forks)


@router.get(RUN + "/turn", response_model=shapes.Turn)
async def get_turn(served: Served, run_id: RunId) -> Reply:
    """A run as a turn of a chat, with each of its pauses and any answer to it."""
    return Reply(await turns.turn(served, await _journal(served, run_id)))


class Download(Response):
    """A file that a browser saves, and never opens as a page of this site."""

    media_type = "application/octet-stream"

    @classmethod
    def of(cls, name: str, data: bytes) -> Download:
        named = f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}"
        return cls(data, headers={"Content-Disposition": named})


@router.get(RUN + "/attachments/{number}", response_class=Download)
async def get_attachment(served: Served, run_id: RunId, number: Number) -> Download:
    """Download a file that came with a message. A text file comes back as UTF-8."""
    for file in turns.attachments(await _journal(served, run_id))[number : number + 1]:
        return Download.of(file.name, file.data)
    raise Refusal(404, f"Run {run_id} has no attachment {number}.")


@router.get(RUN + "/artifacts/{number}", response_class=Download)
async def get_artifact(served: Served, run_id: RunId, number: Number) -> Download:
    """Download a file that a tool made."""
    for file in turns.artifacts(served, await _journal(served, run_id))[number : number + 1]:
        return Download.of(file.name, file.data)
    raise Refusal(404, f"Run {run_id} has no artifact {number}.")


@router.get(RUN + "/pauses/{pause_id}/schemas", response_model=shapes.Schemas)
async def get_schemas(
    served: Served, run_id: RunId, pause_id: Annotated[str, Path(description="A pause's id.")]
) -> Reply:
    """The JSON Schemas of the tool that a pause is about, from which a form can be made."""
    journal = await _journal(served, run_id)
    served.operators_only("see a tool's schema")
    keys = {read_pause(journal, each).id: effect_of(each.key) for each in journal.of_kind(Waiting)}
    if pause_id not in keys:
        raise Refusal(404, f"Run {run_id} has no pause {pause_id!r}.")
    # Only a replay knows which tool a name meant, in which sub-agent, pack or toolkit.
    job = Job(served.agent_of(journal.info()).spec, served.store)
    tool = (await rehearse(job, journal, None, lenient=True)).get(keys[pause_id])
    returns = tool.signature.returns if tool and tool.signature else None
    return Reply({"arguments": tool and tool.spec.parameters, "result": returns and returns.schema})


async def _journal(served: Access, run_id: str) -> Journal:
    return await Journal.load(served.store, (await served.find(run_id)).run_id)


async def _latest_runs(store: Store, user: str | None, *, limit: int, offset: int) -> list[RunInfo]:
    if holds_conversations(store):
        return await store.threads(user=user, limit=limit, offset=offset)
    latest: dict[str, RunInfo] = {}
    for run in await store.runs():
        if run.thread is not None:
            latest.setdefault(run.thread, run)
    return [*latest.values()][offset : offset + limit]


def _thread(last: RunInfo, runs: list[RunInfo], match: str | None) -> Json:
    waits = last.status != "running" and any(run.status == "paused" for run in runs)
    return {
        "thread": last.thread,
        "user": last.user,
        "agent": last.agent,
        "run_id": last.run_id,
        "title": runs[-1].task,
        "status": "paused" if waits else last.status,
        "updated": max(run.updated for run in runs),
        "match": match or None,
    }


async def _search(store: Store, runs: list[RunInfo], words: Iterable[str]) -> str | None:
    """None unless a thread has every word. Else the text around one that its title lacks."""
    first, excerpt = runs[-1], ""
    patterns = {re.compile(re.escape(word), re.IGNORECASE) for word in words}
    listed = f"{first.task} {first.thread} {first.user or ''}"
    missing = {pattern for pattern in patterns if not pattern.search(listed)}
    for run in runs:
        for text in await _said(store, run) if missing else ():
            found = [match for pattern in missing if (match := pattern.search(text))]
            missing -= {match.re for match in found}
            if found and not excerpt:
                start = max(0, min(match.start() for match in found) - _BEFORE_MATCH)
                excerpt = "…" * bool(start) + " ".join(text[start : start + _EXCERPT].split())
    return None if missing else excerpt


async def _said(store: Store, run: RunInfo) -> list[str]:
    """A run's messages, answers and files' names. Tools' results and drafts are not searched."""
    await asyncio.sleep(0)  # a search reads many runs, and streams must go on meanwhile
    try:
        entries = conversation([await Journal.load(store, run.run_id)], ())
    except UnknownRun:
        return []
    return [text for entry in entries for text in (entry.text, *entry.attachments)]
