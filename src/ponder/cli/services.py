"""The commands that run until they are signalled: `serve`, `mcp` and `worker`."""

from __future__ import annotations

import asyncio
import ipaddress
import logging
import os
import socket
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

from ponder.agent import Agent
from ponder.cli import setups, terminal
from ponder.cli.assembly import assemble, choose_store, load_agent, load_deps
from ponder.cli.options import CSV_OPTIONS, AgentName, Setup, StoreUrl, flag, option, with_setup
from ponder.cli.signals import INTERRUPTIONS, until_signal
from ponder.core.blocking import blocking
from ponder.core.errors import UsageError
from ponder.core.events import Event
from ponder.core.outcome import Outcome
from ponder.core.store import Store
from ponder.stores import SQLiteStore
from ponder.tools import ToolSource

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from ponder.interop.mcp.server import MCPServer

HOST, PORT = "127.0.0.1", 8765
STALL_SECONDS = 0.5  # at shutdown, how long a client has to finish sending or reading
REQUEST_SECONDS = 5  # at shutdown, how long the server has to work out a reply

Name = str | None
Token = Annotated[Name, option("What callers must send; else $PONDER_TOKEN, or a new one.", "TEXT")]
Port = Annotated[
    int | None, option("Serve streamable HTTP on this port of 127.0.0.1; 0 picks one.", "PORT")
]


def serve(
    agent: AgentName = None,
    store: StoreUrl = None,
    deps: Annotated[
        Name, option("The tools' deps, or a function that makes them: module:name.", "NAME")
    ] = None,
    host: Annotated[str, option(f"Where to listen; {HOST} if unset.", "ADDRESS")] = HOST,
    port: Annotated[int, option(f"The port; {PORT} if unset, and 0 picks one.", "N")] = PORT,
    token: Token = None,
    allow_host: Annotated[
        list[str] | None, option("Another name that it is reached by. Repeatable.", "NAME")
    ] = None,
    temporal: Annotated[Name, option("Hand runs to this Temporal's workers.", "HOST:PORT")] = None,
    namespace: Annotated[Name, option("As for ponder worker.", "NAME")] = None,
    task_queue: Annotated[Name, option("As for ponder worker.", "NAME")] = None,
) -> None:
    """Serve an agent over HTTP, with a web page. With no --agent, show a store's runs."""
    from ponder.server import Server

    _needs("agent", agent, deps=deps, temporal=temporal)
    _needs("temporal", temporal, namespace=namespace, task_queue=task_queue)
    if deps and temporal:
        raise UsageError("With --temporal, give --deps to the workers.")
    served = None if agent is None else assemble(Setup(agent=agent, store=store))
    opened = _viewed(store) if served is None else choose_store(None, served)
    blocking(opened.runs)(limit=1)  # a wrong URL should stop the command, not each request
    workers = None
    if served and temporal is not None:
        from ponder.workers import Client

        workers = Client(served, temporal, namespace=namespace, task_queue=task_queue)
    inherited = token is None and os.environ.get("PONDER_TOKEN")
    with listen(host, port) as listening:
        server = Server(
            served,
            store=None if served else opened,
            token=inherited or token,
            deps=load_deps(deps),
            workers=workers,
            hosts=[host, *(allow_host or ())],
        )
        # Output that is not a terminal may be a log, and whoever set the variable has its value.
        shown = None if inherited and not sys.stdout.isatty() else server.token

        async def wind_down() -> None:
            server.end_streams()

        async def work() -> None:
            _announce(listening, shown)
            with terminal.prints_aside():
                await _serve_http(server, listening, wind_down)

        terminal.show_log()
        with suppress(*INTERRUPTIONS):
            until_signal(work, notice=None)


def _needs(name: str, value: object, **others: str | None) -> None:
    """Refuse any of the `others` options that was given without the option `name`."""
    for other, given in others.items():
        if given is not None and value is None:
            raise UsageError(f"{flag(other)} goes with {flag(name)}.")


def _viewed(url: str | None) -> Store:
    store = choose_store(url)
    if url and isinstance(store, SQLiteStore) and not store.path.exists():
        raise UsageError(f"There is no store at {store.path}.")
    return store


def _announce(listening: socket.socket, token: str | None) -> None:
    host, port, *_ = listening.getsockname()
    address = ipaddress.ip_address(host)
    if not address.is_loopback:
        terminal.note("Other machines can reach this, unencrypted. Put TLS in front.", "yellow")
    if address.is_unspecified:
        host = HOST if address.version == 4 else "::1"
    host = host if address.version == 4 else f"[{host}]"
    terminal.say(f"http://{host}:{port}/" + (f"?token={quote(token, safe='')}" if token else ""))


@with_setup
def mcp(setup: Setup, http: Port = None, token: Token = None) -> None:
    """Serve an agent, or the tools for --csv or --db, to an MCP client."""
    from ponder.interop import mcp_server

    _needs("http", http, token=token)
    inherited = http is not None and token is None and os.environ.get("PONDER_TOKEN")
    served = _agent(setup) if setup.agent or setup.model else _tools(setup)
    deps = load_deps(setup.deps)
    with terminal.prints_aside():
        server = blocking(mcp_server)(served, deps=deps, token=inherited or token)
    if http is None:
        work = partial(_over_stdio, server)
    else:
        work = partial(_over_http, server, http, show_token=not inherited or sys.stderr.isatty())
    with suppress(*INTERRUPTIONS):
        until_signal(work, notice=None)


def _tools(setup: Setup) -> ToolSource:
    if not (setup.csv or setup.db):
        raise UsageError("Say what to serve: --agent, --csv or --db.")
    if others := setup.given().keys() - {"csv", "db", *CSV_OPTIONS}:
        raise UsageError(f"{flag(min(others))} is about an agent. Add --agent or --model.")
    return assemble(setup).tools


def _agent(setup: Setup) -> Agent[Any]:
    """Build the agent, with a listener that tells the operator how to answer each pause."""
    agent = assemble(setup)
    store = choose_store(None, agent)

    def tell(event: Event | Outcome[Any]) -> object:
        if isinstance(event, Outcome) and event.status == "paused":
            setups.remember(event.run_id, setup, store)
            terminal.note(f"A run is paused. To answer it: ponder resume {event.run_id}")
        return agent.on_event(event) if agent.on_event else None

    return agent.replace(on_event=tell)


async def _over_stdio(server: MCPServer) -> None:
    from mcp.server.stdio import stdio_server

    async with stdio_server() as (incoming, outgoing):
        try:
            with terminal.prints_aside():
                await server.run(incoming, outgoing, server.create_initialization_options())
        except asyncio.CancelledError:
            await server.stop()
            sys.stderr.flush()
            os._exit(0)  # the thread that reads standard input can't be cancelled or joined


async def _over_http(server: MCPServer, port: int, *, show_token: bool) -> None:
    with listen(HOST, port) as listening:
        terminal.note(f"Serving at http://{HOST}:{listening.getsockname()[1]}/mcp")
        token = server.token if show_token else "$PONDER_TOKEN"
        terminal.note(f"Clients must send the header Authorization: Bearer {token}")
        # Told its host, the app refuses requests from web pages of any other origin.
        await _serve_http(server.streamable_http_app(host=HOST), listening, server.stop)


def worker(
    agent: Annotated[str, option("Your own Agent, as module:name or file.py:name.", "NAME")],
    temporal: Annotated[str, option("The Temporal server to take runs from.", "HOST:PORT")],
    store: StoreUrl = None,
    deps: Annotated[
        str | None, option("The tools' deps, or a function that makes them: module:name.", "NAME")
    ] = None,
    namespace: Annotated[
        str | None, option("Temporal's namespace; else $TEMPORAL_NAMESPACE, or default.", "NAME")
    ] = None,
    task_queue: Annotated[
        str | None, option("The task queue; by default, ponder. and the agent's name.", "NAME")
    ] = None,
    concurrency: Annotated[int | None, option("The most runs at once; 100 if unset.", "N")] = None,
    drain_seconds: Annotated[
        float | None, option("How long runs may go on after SIGTERM; 0 if unset.", "N")
    ] = None,
    outage_seconds: Annotated[
        float | None, option("How long a run waits for a failing provider; 3600 if unset.", "N")
    ] = None,
) -> None:
    """Advance an agent's runs, as one of any number of workers that share a store."""
    from ponder.workers import Worker

    own = load_agent(agent)
    served = own.replace(store=choose_store(store, own))
    numbers: dict[str, Any] = {
        "concurrency": concurrency,
        "drain_seconds": drain_seconds,
        "outage_seconds": outage_seconds,
    }
    given = {name: value for name, value in numbers.items() if value is not None}
    given["deps"] = load_deps(deps)
    try:
        made = Worker(served, temporal, namespace=namespace, task_queue=task_queue, **given)
    except UsageError as error:
        name, takes, rest = str(error).partition("= takes")
        raise UsageError(f"{flag(name)} takes{rest}") if takes else error from None
    _show_log()
    with suppress(*INTERRUPTIONS):
        until_signal(made.run, "Draining. Another signal ends the worker at once.")


def _show_log() -> None:
    """Print the worker's log, unless the agent's module has configured logging."""
    if not logging.getLogger().handlers:
        terminal.show_log()
        logging.getLogger("ponder.workers").setLevel(logging.INFO)


def listen(host: str, port: int) -> socket.socket:
    """Open a listening socket, or raise `UsageError` with the reason."""
    if not host:
        raise UsageError("--host is empty. To listen on every address, give 0.0.0.0.")
    if not 0 <= port <= 65_535:
        raise UsageError(f"Can't listen on port {port}. A port is a number from 0 to 65535.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listening = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        raise UsageError(f"Can't listen on port {port} of {host}. {error}") from error
    # asyncio leaves this off for a socket made here, and each reply would wait 40 ms for an ACK.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


async def _serve_http(
    app: ASGIApp, listening: socket.socket, wind_down: Callable[[], Awaitable[None]]
) -> None:
    """Serve until cancelled. Then call `wind_down`, and drop the clients that hold up the exit."""
    import uvicorn

    config = uvicorn.Config(app, log_config=None, access_log=False, server_header=False, ws="none")
    web = uvicorn.Server(config)
    serving = asyncio.create_task(web.serve([listening]))
    with suppress(asyncio.CancelledError):
        return await asyncio.shield(serving)
    web.should_exit = True
    await wind_down()
    deadline = time.monotonic() + REQUEST_SECONDS
    # uvicorn's own timeout would cancel each request, and log a traceback for it.
    while not (await asyncio.wait([serving], timeout=STALL_SECONDS))[0]:
        connection: Any
        for connection in list(web.server_state.connections):
            request = connection.cycle
            waits_for_client = not request or request.more_body or request.response_started
            if waits_for_client or time.monotonic() > deadline:
                connection.transport.abort()
    await serving
