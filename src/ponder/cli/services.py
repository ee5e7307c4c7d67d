"""The commands that run until they are signalled: `mcp` and `worker`."""

from __future__ import annotations

import asyncio
import logging
import os
import sys
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from ponder.agent import Agent
from ponder.cli import setups, terminal
from ponder.cli.assembly import assemble, choose_store, load_agent, load_deps
from ponder.cli.listening import HOST, Token, listen, serve_http
from ponder.cli.options import (
    DATA_OPTIONS,
    Setup,
    StoreUrl,
    check_needs,
    flag,
    option,
    with_setup,
)
from ponder.cli.signals import INTERRUPTIONS, until_signal
from ponder.core.blocking import blocking
from ponder.core.errors import UsageError
from ponder.core.events import Event
from ponder.core.outcome import Outcome
from ponder.tools import ToolSource

if TYPE_CHECKING:
    from ponder.interop.mcp.server import MCPServer

Port = Annotated[
    int | None, option("Serve streamable HTTP on this port of 127.0.0.1; 0 picks one.", "PORT")
]


@with_setup
def mcp(setup: Setup, http: Port = None, token: Token = None) -> None:
    """Serve an agent, or the tools for --data, --csv or --db, to an MCP client."""
    from ponder.interop import mcp_server

    check_needs("http", http, token=token)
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
    if not (setup.data or setup.csv or setup.db):
        raise UsageError("Say what to serve: --agent, --data, --csv or --db.")
    if others := setup.given().keys() - {*DATA_OPTIONS}:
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
        await serve_http(server.streamable_http_app(host=HOST), listening, server.stop)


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
