"""`Server`, the ASGI app, and how it starts and stops."""

from __future__ import annotations

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from ponder.agent import Agent
from ponder.core.store import RunInfo, Store
from ponder.core.tokens import choose_token
from ponder.server import (
    callers,
    errors,
    protocols,
    reading,
    reference,
    settings,
    shapes,
    threads,
    writing,
)
from ponder.server.callers import Authenticate
from ponder.server.feeds import Feeds
from ponder.server.intake import Guard
from ponder.server.scheduler import LocalScheduler, Scheduler
from ponder.server.service import Service
from ponder.stores import open_store

PAGE = Path(__file__).with_name("page")
REQUESTS_PER_MINUTE, CONCURRENT_RUNS = 600, 5


class Server:
    """An ASGI app that serves an agent's HTTP API and web page.

    Run it with an ASGI server such as uvicorn, or add it to your own app with `mount`.

    Args:
        agent: The agent to serve, or several with different names. They share one store.
        store: A store to show read-only, in place of an agent.
        token: The bearer token that callers must send. By default a random one is generated;
            read it from `token`.
        authenticate: In place of the token, a sync or async function that takes Starlette's
            `Request` and returns its `Caller`, or None for a stranger.
        requests_per_minute: With `authenticate`, how many requests each user may send.
        concurrent_runs: With `authenticate`, how many runs each user may have going.
        deps: The value that tools read as `ToolContext.deps`, in every run.
        deps_for: A sync or async function that returns one run's deps from its `RunInfo`.
        workers: A `ponder.workers.Client` for each agent. Runs then execute on its workers.
        hosts: Host names that the server accepts, besides loopback and its own address.
        origins: Other sites whose pages may call it, such as "https://app.example.com".
    """

    def __init__(
        self,
        agent: Agent[Any] | Sequence[Agent[Any]] | None = None,
        *,
        store: Store | str | PathLike[str] | None = None,
        token: str | None = None,
        authenticate: Authenticate | None = None,
        requests_per_minute: int | None = None,
        concurrent_runs: int | None = None,
        deps: Any = None,
        deps_for: Callable[[RunInfo], Any] | None = None,
        workers: Scheduler | Sequence[Scheduler] | None = None,
        hosts: Iterable[str] = (),
        origins: Iterable[str] = (),
    ) -> None:
        agents = settings.agents_by_name(agent)
        settings.check_parts(agents, store, deps=deps, deps_for=deps_for, workers=workers)
        settings.check_login(authenticate, token, requests_per_minute, concurrent_runs)
        self.token = choose_token(token)
        kept: Any = next(iter(agents.values())).store if agents else store
        opened = open_store(kept) if isinstance(kept, str | PathLike) else kept
        self._feeds = Feeds(opened)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._stopping: asyncio.Future[Any] | None = None
        here = [] if workers else agents.values()
        self._local = [LocalScheduler(a, self._feeds, deps_for or (lambda _: deps)) for a in here]
        api, most_runs = _api(self._lifespan), None
        api.state.identify = callers.by_token(self.token)
        if authenticate:
            rate = requests_per_minute or REQUESTS_PER_MINUTE
            api.state.identify = callers.by_login(authenticate, rate)
            most_runs = concurrent_runs or CONCURRENT_RUNS
        schedulers = settings.schedulers_by_name(agents, workers or self._local)
        api.state.service = Service(opened, self._feeds, agents, schedulers, most_runs)
        self._api, allowed = api, settings.read_origins(origins)
        self._app = Guard(_for_other_sites(api, allowed), settings.read_hosts(hosts), allowed)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._feeds.closed:  # if it was mounted by hand, it has had no lifespan
            self._start()
        await self._app(scope, receive, send)

    def mount(self, app: Starlette, prefix: str) -> None:
        """Serve this under a prefix of a FastAPI or Starlette app, and start and stop with it."""
        theirs = app.router.lifespan_context

        @asynccontextmanager
        async def both(app: Any) -> AsyncIterator[Any]:
            async with theirs(app) as state, self._lifespan(app):  # their resources come first
                yield state

        app.router.lifespan_context = both
        app.mount(prefix, self)

    def end_streams(self) -> None:
        """Begin shutting down: end every event stream, and stop the runs in this process.

        SIGTERM and SIGINT do this. If you stop your ASGI server in another way, call this first,
        from any thread, because ASGI servers wait for open streams.
        """
        if self._loop:
            self._loop.call_soon_threadsafe(self._stop)

    def _start(self) -> None:
        self._loop = asyncio.get_running_loop()
        for scheduler in self._local:
            scheduler.start()

    def _stop(self) -> None:
        """Stop the runs now, since a stalled client can delay the end of the lifespan."""
        self._feeds.close()
        if self._local and not self._stopping:
            self._stopping = asyncio.gather(*(each.stop() for each in self._local))

    @asynccontextmanager
    async def _lifespan(self, _: Any) -> AsyncIterator[None]:
        self._feeds.closed, self._stopping = False, None
        self._start()
        try:
            with _on_exit_signal(self.end_streams):
                yield
        finally:
            self._stop()
            self._loop = None
            if self._stopping:
                await self._stopping


def _api(lifespan: Any) -> FastAPI:
    api = FastAPI(
        title="Ponder",
        version=reading.VERSION,
        description="Start an agent's runs, follow them, and answer what they wait for.",
        lifespan=lifespan,
        docs_url=None,  # FastAPI's own pages load their scripts from a CDN
        redoc_url=None,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(errors.HANDLED, errors.explain),
    )
    declared = [Depends(HTTPBearer(auto_error=False))]  # for OpenAPI; routes check the caller
    refusals: Any = {"default": {"model": shapes.Error, "description": "Refused"}}
    for router in (writing.router, threads.router, reading.router):
        api.include_router(router, prefix="/api", dependencies=declared, responses=refusals)
    for router in (*protocols.ROUTERS, reference.router):
        api.include_router(router)
    api.mount("/", StaticFiles(directory=PAGE, html=True))
    return api


def _for_other_sites(api: ASGIApp, origins: set[str]) -> ASGIApp:
    if not origins:
        return api
    return CORSMiddleware(
        api,
        allow_origins=list(origins),
        allow_methods=["*"],
        allow_headers=["*"],
        allow_credentials=True,
        expose_headers=["*", "Retry-After"],
    )


@contextmanager
def _on_exit_signal(callback: Callable[[], None]) -> Iterator[None]:
    """Call back on SIGTERM or SIGINT, before the ASGI server's own handler, if it has one.

    ASGI itself tells an app of a shutdown only after its last stream has ended.
    """

    def handle(theirs: Callable[..., object], *arguments: Any) -> None:
        callback()
        theirs(*arguments)

    with ExitStack() as restoring:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(theirs := signal.getsignal(number)):
                    signal.signal(number, partial(handle, theirs))
                    restoring.callback(signal.signal, number, theirs)
        yield
