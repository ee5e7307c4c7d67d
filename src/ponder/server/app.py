"""`Server`, the ASGI app, and how it starts and stops."""

from __future__ import annotations

import asyncio
import re
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from starlette.applications import Starlette
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from ponder.agent import Agent
from ponder.core.errors import UsageError
from ponder.core.store import RunInfo, Store
from ponder.core.tokens import choose_token
from ponder.server import errors, reading, reference, shapes, writing
from ponder.server.feeds import Feeds
from ponder.server.inbox import Inbox
from ponder.server.intake import Guard, host_name
from ponder.server.scheduler import LocalScheduler, Scheduler
from ponder.server.service import Service
from ponder.stores import open_store

PAGE = Path(__file__).with_name("page")


class Server:
    """An ASGI app that serves an agent's HTTP API and web page.

    Run it with an ASGI server such as uvicorn, or add it to your own app with `mount`.

    Args:
        agent: The agent to serve. The server uses the agent's store.
        store: A store to show read-only, in place of an agent.
        token: The bearer token that callers must send. By default a random one is generated;
            read it from `token`.
        deps: The value that tools read as `ToolContext.deps`, in every run.
        deps_for: A sync or async function that returns one run's deps from its `RunInfo`.
        workers: A `ponder.workers.Client`. Runs then execute on its workers, and not here.
        hosts: Host names that the server accepts, besides loopback and its own address.
        origins: Other sites whose pages may call it, such as "https://app.example.com".
    """

    def __init__(
        self,
        agent: Agent[Any] | None = None,
        *,
        store: Store | str | PathLike[str] | None = None,
        token: str | None = None,
        deps: Any = None,
        deps_for: Callable[[RunInfo], Any] | None = None,
        workers: Scheduler | None = None,
        hosts: Iterable[str] = (),
        origins: Iterable[str] = (),
    ) -> None:
        _check_parts(agent, store, deps=deps, deps_for=deps_for, workers=workers)
        self.token = choose_token(token)
        kept: Any = store if agent is None else agent.store
        opened = open_store(kept) if isinstance(kept, str | PathLike) else kept
        self._feeds = Feeds(opened)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._stopping: asyncio.Task[None] | None = None
        self._local = None
        if agent and not workers:
            self._local = LocalScheduler(agent, self._feeds, deps_for or (lambda _: deps))
        api = _api(self._lifespan)
        api.state.token, api.state.runner = self.token, self._local or workers
        api.state.service = Service(opened, self._feeds, Inbox(opened), agent)
        self._app = Guard(api, _hosts(hosts), _origins(origins))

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
        if self._local:
            self._local.start()

    def _stop(self) -> None:
        """Stop the runs now, since a stalled client can delay the end of the lifespan."""
        self._feeds.close()
        if self._local and not self._stopping:
            self._stopping = asyncio.create_task(self._local.stop())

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
    declared = [Depends(HTTPBearer(auto_error=False))]  # for OpenAPI; each route checks the token
    refusals: Any = {"default": {"model": shapes.Error, "description": "Refused"}}
    for router in (writing.router, reading.router):
        api.include_router(router, prefix="/api", dependencies=declared, responses=refusals)
    api.include_router(reference.router)
    api.mount("/", StaticFiles(directory=PAGE, html=True))
    return api


def _check_parts(agent: object, store: object, **ways: object) -> None:
    given = [f"{name}=" for name, value in ways.items() if value is not None]
    if not isinstance(agent, Agent | None) or (agent is None) == (store is None):
        raise UsageError("Give a Server an Agent, whose store it uses, or else a store= to view.")
    if given and agent is None:
        raise UsageError(f"A viewer runs nothing, so it takes no {given[0]}.")
    if len(given) > 1:
        raise UsageError(f"Give either {given[0]} or {given[1]}. Workers have their own deps.")


def _hosts(given: Iterable[str]) -> set[str]:
    names = {name.lower() for name in ([given] if isinstance(given, str) else given)}
    for name in names:
        if "*" in name or name not in (host_name(name), host_name(f"[{name}]")):
            raise UsageError(f"A host is one name or address, with no port, not {name!r}.")
    return names


def _origins(given: Iterable[str]) -> set[str]:
    origins = {origin.lower() for origin in ([given] if isinstance(given, str) else given)}
    for origin in origins:
        if not re.fullmatch(r"https?://[^/*]+", origin):
            raise UsageError(f"An origin is like 'https://app.example.com', not {origin!r}.")
    return origins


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
