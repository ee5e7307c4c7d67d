"""What the routes work with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Path, Request

from ponder.agent import Agent
from ponder.core.store import Store
from ponder.server.errors import Refusal
from ponder.server.feeds import Feeds
from ponder.server.inbox import Inbox
from ponder.server.scheduler import Scheduler


@dataclass(frozen=True)
class Service:
    store: Store
    feeds: Feeds
    inbox: Inbox
    agent: Agent[Any] | None


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _runner(request: Request) -> Scheduler:
    runner: Scheduler | None = request.app.state.runner
    if runner is None:
        raise Refusal(403, "This server only shows runs. To change them, give it an agent.")
    return runner


Served = Annotated[Service, Depends(_service)]
Running = Annotated[Scheduler, Depends(_runner)]
RunId = Annotated[str, Path(description="A run's id.")]

RUN = "/runs/{run_id:path}"  # an id that a program chose can have a slash in it
