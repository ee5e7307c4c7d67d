"""`ponder mcp`."""

from __future__ import annotations

import signal
from typing import TYPE_CHECKING, Annotated, Any

from ponder.agent import Agent
from ponder.cli import setups, terminal
from ponder.cli.assembly import assemble
from ponder.cli.listening import listen
from ponder.cli.loading import load_deps
from ponder.cli.options import CSV_OPTIONS, Setup, flag, option, with_setup
from ponder.cli.storage import choose_store
from ponder.core.blocking import blocking
from ponder.core.errors import UsageError
from ponder.core.events import Event
from ponder.core.outcome import Outcome
from ponder.tools import ToolSource

if TYPE_CHECKING:
    from mcp.server import Server

HOST = "127.0.0.1"

Port = Annotated[
    int | None, option("Serve streamable HTTP on this port of 127.0.0.1; 0 picks one.", "PORT")
]


@with_setup
def mcp(setup: Setup, http: Port = None) -> None:
    """Serve an agent, or the tools for --csv or --db, to an MCP client."""
    from ponder.interop import mcp_server

    served = _agent(setup) if setup.agent or setup.model else _tools(setup)
    deps = load_deps(setup.deps)
    with terminal.prints_aside():
        server = blocking(mcp_server)(served, deps=deps)
    # A read of standard input can't be cancelled, so Ctrl-C just ends the process. Runs resume.
    usual = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        if http is None:
            _over_stdio(server)
        else:
            _over_http(server, http)
    finally:
        signal.signal(signal.SIGINT, usual)


def _tools(setup: Setup) -> ToolSource:
    if not (setup.csv or setup.db):
        raise UsageError("Say what to serve: --agent, --csv or --db.")
    if others := setup.given().keys() - {"csv", "db", *CSV_OPTIONS}:
        raise UsageError(f"{flag(min(others))} is about an agent. Add --agent or --model.")
    return assemble(setup).tools


def _agent(setup: Setup) -> Agent[Any]:
    """The agent, noting each pause for the person who can answer it."""
    agent = assemble(setup)
    store = choose_store(None, agent)

    def tell(event: Event | Outcome[Any]) -> object:
        if isinstance(event, Outcome) and event.status == "paused":
            setups.remember(event.run_id, setup, store)
            terminal.note(f"A run is paused. To answer it: ponder resume {event.run_id}")
        return agent.on_event(event) if agent.on_event else None

    return agent.replace(on_event=tell)


@blocking
async def _over_stdio(server: Server[Any]) -> None:
    from mcp.server.stdio import stdio_server

    async with stdio_server() as (incoming, outgoing):
        with terminal.prints_aside():
            await server.run(incoming, outgoing, server.create_initialization_options())


@blocking
async def _over_http(server: Server[Any], port: int) -> None:
    import uvicorn

    with listen(HOST, port) as listening:
        terminal.note(f"Serving at http://{HOST}:{listening.getsockname()[1]}/mcp")
        # Told its host, the app refuses requests from web pages of any other origin.
        config = uvicorn.Config(server.streamable_http_app(host=HOST), log_level="warning")
        await uvicorn.Server(config).serve([listening])
