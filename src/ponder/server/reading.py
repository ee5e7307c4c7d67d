"""The routes that read, which a viewer has too."""

from __future__ import annotations

from importlib.metadata import version
from typing import Annotated, Any

from fastapi import APIRouter, Header, Path, Query
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from ponder.agent import Agent
from ponder.core.events import ModelCall
from ponder.core.messages import Json
from ponder.core.store import RunStatus
from ponder.runner.attempt import Job
from ponder.server import shapes, sight, views
from ponder.server.access import Access, Served
from ponder.server.errors import Reply
from ponder.server.intake import CheckedRoute
from ponder.server.paging import Before, Limit, Offset
from ponder.server.service import RUN, RunId
from ponder.server.timeline import Timeline, numbered

VERSION = version("ponder-agents")

Thread = Annotated[str | None, Query(description="Only the runs of this thread.")]
AgentName = Annotated[str | None, Query(description="Only the runs of the agent of this name.")]
User = Annotated[str | None, Query(description="Only the runs of this user.")]
After = Annotated[int, Query(ge=0, description="Only the events after the one with this id.")]

router = APIRouter(route_class=CheckedRoute)


@router.get("/info", response_model=shapes.Info)
async def get_info(served: Served) -> Reply:
    """What this server serves."""
    agents = [_about(served, agent) for agent in served.agents.values()]
    info = {"viewer": not agents, "version": VERSION, "caller": views.shown(served.caller)}
    return Reply(info | {"agent": next(iter(agents), None), "agents": agents})


@router.get("/runs", response_model=shapes.Runs)
async def list_runs(
    served: Served,
    status: Annotated[RunStatus | None, Query(description="Only the runs with this.")] = None,
    thread: Thread = None,
    agent: AgentName = None,
    user: User = None,
    limit: Limit = 50,
    offset: Offset = 0,
    before: Before = None,
) -> Reply:
    """The store's runs, the newest first."""
    filters = {"status": status, "thread": thread, "agent": agent, "user": user}
    runs, more = await served.page(limit, offset, before, **filters)
    return Reply({"runs": [views.shown(run) for run in runs], "next": more})


@router.get("/pauses", response_model=shapes.Pauses)
async def list_pauses(
    served: Served,
    thread: Thread = None,
    agent: AgentName = None,
    user: User = None,
    limit: Limit = 50,
    offset: Offset = 0,
    before: Before = None,
) -> Reply:
    """What runs wait for, the newest first. Those that are still going are on the first page."""
    served.operators_only("see the inbox")
    filters = {"thread": thread, "agent": agent, "user": user}
    going = [] if offset or before else await served.runs(status="running", **filters)
    paused, more = await served.page(limit, offset, before, status="paused", **filters)
    runs = {run.run_id: run for run in [*going, *paused]}.values()
    return Reply({"pauses": await served.inbox.pauses(runs), "next": more})


@router.get(RUN + "/events", response_model=shapes.Events)
async def list_events(
    served: Served,
    run_id: RunId,
    after: After = 0,
    limit: Annotated[
        int | None, Query(ge=1, description="The most events; all if left out.")
    ] = None,
) -> Reply:
    """A run's stored events, in order."""
    run = await served.find(run_id)
    served.operators_only("read a run's trace")
    events: list[Json] = []
    async for event_id, event in (await Timeline.load(served.store, run.run_id)).unread():
        if event_id > after:
            if len(events) == limit:
                return Reply({"events": events, "next": events[-1]["id"]})
            events.append(numbered(event_id, event))
    return Reply({"events": events, "next": None})


@router.get(RUN + "/events/{event_id}/request", response_model=shapes.Request)
async def get_request(
    served: Served,
    run_id: RunId,
    event_id: Annotated[int, Path(description="The id of a `model_call` event.")],
) -> Reply:
    """What the model was sent in one call."""
    run = await served.find(run_id)
    served.operators_only("read what a model was sent")
    timeline = await Timeline.load(served.store, run.run_id, with_requests=True)
    return Reply(views.request((await timeline.find(event_id, ModelCall)).request))


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:  # or a client that left would count as a follower until it was collected
            await self.body_iterator.aclose()  # type: ignore[attr-defined]


_EVENT_DATA: Json = {
    "description": "The data of each event",
    "model": shapes.Event | shapes.Delta | shapes.Run,
    "content": {EventStream.media_type: {"schema": {"type": "object"}}},
}


@router.get(RUN + "/stream", response_class=EventStream, responses={200: _EVENT_DATA})
async def stream_events(
    served: Served,
    run_id: RunId,
    after: After = 0,
    follow: Annotated[bool, Query(description="Stay open until the run is `ok`.")] = False,
    drafts: Annotated[
        bool, Query(description="Include the text that a pack masks or holds for review.")
    ] = False,
    last_event_id: Annotated[int, Header(ge=0, description="As `after`.")] = 0,
) -> EventStream:
    """A run's events so far and then as they happen, as server-sent events, until it pauses or
    ends. A `run` event says how it stands."""
    run = await served.find(run_id)
    frames = sight.stream(served, run.run_id, max(after, last_event_id), follow, drafts)
    return EventStream(frames, headers={"X-Accel-Buffering": "no"})


@router.get(RUN, response_model=shapes.Run)
async def get_run(served: Served, run_id: RunId) -> Reply:
    """A run as it stands."""
    return Reply(await sight.run(served, (await served.find(run_id)).run_id))


def _about(served: Access, agent: Agent[Any]) -> Json:
    written = Job(agent.spec, served.store).settings()
    tools = written["tools"] if served.caller.is_operator else []
    about = {"name": agent.name, "description": agent.description}
    return about | {"engine": written["engine"], "tools": tools}
