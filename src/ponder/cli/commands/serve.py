"""`ponder serve`."""

from __future__ import annotations

import ipaddress
import os
import socket
import sys
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

from ponder.cli import terminal
from ponder.cli.assembly import assemble
from ponder.cli.listening import listen
from ponder.cli.loading import load_deps
from ponder.cli.options import AgentName, Setup, StoreUrl, flag, option
from ponder.cli.signals import on_first_signal
from ponder.cli.storage import choose_store
from ponder.core.blocking import blocking
from ponder.core.errors import UsageError
from ponder.core.store import Store
from ponder.stores import SQLiteStore

if TYPE_CHECKING:
    import uvicorn

    from ponder.server import Server

HOST, PORT = "127.0.0.1", 8765
PATIENCE = 5  # seconds for requests to finish when the server stops


Name = str | None


def serve(
    agent: AgentName = None,
    store: StoreUrl = None,
    deps: Annotated[
        Name, option("The tools' deps, or a function that makes them: module:name.", "NAME")
    ] = None,
    host: Annotated[str, option(f"Where to listen; {HOST} if unset.", "ADDRESS")] = HOST,
    port: Annotated[int, option(f"The port; {PORT} if unset, and 0 picks one.", "N")] = PORT,
    token: Annotated[
        Name, option("What callers must send; else $PONDER_TOKEN, or a new one.", "TEXT")
    ] = None,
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
        web = _web_server(server)
        _announce(listening, shown)
        with terminal.prints_aside():
            blocking(web.serve)([listening])  # on the loop that made the deps


def _needs(name: str, value: str | None, **others: str | None) -> None:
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


def _web_server(server: Server) -> uvicorn.Server:
    """It stops at the first signal."""
    import uvicorn

    config = uvicorn.Config(
        server,
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=PATIENCE,
    )
    web = uvicorn.Server(config)

    def stop() -> None:
        web.should_exit = True
        server.end_streams()

    on_first_signal(stop)
    terminal.show_log()
    return web
