"""The commands that put up the web page: `serve`, and `chat --web`."""

from __future__ import annotations

import html
import ipaddress
import os
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

from ponder.agent import Agent
from ponder.cli import terminal
from ponder.cli.assembly import assemble, choose_store, load, load_deps
from ponder.cli.listening import HOST, Token, listen, serve_http
from ponder.cli.options import Setup, StoreUrl, check_needs, option
from ponder.cli.signals import INTERRUPTIONS, until_signal
from ponder.core.blocking import blocking
from ponder.core.errors import UsageError
from ponder.core.store import Store
from ponder.journal.codec import stable_id
from ponder.stores import SQLiteStore

if TYPE_CHECKING:
    from ponder.server import Server

PORT = 8765

Name = str | None
Names = list[str] | None


def serve(
    agent: Annotated[
        Names, option("Your own Agent, as module:name or file.py:name. Repeatable.", "NAME")
    ] = None,
    store: StoreUrl = None,
    deps: Annotated[
        Name, option("The tools' deps, or a function that makes them: module:name.", "NAME")
    ] = None,
    host: Annotated[str, option(f"Where to listen; {HOST} if unset.", "ADDRESS")] = HOST,
    port: Annotated[int, option(f"The port; {PORT} if unset, and 0 picks one.", "N")] = PORT,
    token: Token = None,
    auth: Annotated[
        Name, option("In the token's place, a function that says who calls: module:name.", "NAME")
    ] = None,
    requests_per_minute: Annotated[
        int | None, option("With --auth, each user's limit; 600 if unset.", "N")
    ] = None,
    concurrent_runs: Annotated[
        int | None, option("With --auth, each user's limit; 5 if unset.", "N")
    ] = None,
    allow_host: Annotated[
        Names, option("Another name that it is reached by. Repeatable.", "NAME")
    ] = None,
    allow_origin: Annotated[
        Names, option("Another site whose pages may call it. Repeatable.", "URL")
    ] = None,
    temporal: Annotated[Name, option("Hand runs to this Temporal's workers.", "HOST:PORT")] = None,
    namespace: Annotated[Name, option("As for ponder worker.", "NAME")] = None,
    task_queue: Annotated[Name, option("As for ponder worker.", "NAME")] = None,
) -> None:
    """Serve agents over HTTP, with a web page. With no --agent, show a store's runs."""
    from ponder.server import Server

    check_needs("agent", agent or None, deps=deps, temporal=temporal)
    check_needs("temporal", temporal, namespace=namespace, task_queue=task_queue)
    check_needs("auth", auth, requests_per_minute=requests_per_minute)
    check_needs("auth", auth, concurrent_runs=concurrent_runs)
    if deps and temporal:
        raise UsageError("With --temporal, give --deps to the workers.")
    if auth and token:
        raise UsageError("Give either --token or --auth, whose function can check a token itself.")
    agents = [assemble(Setup(agent=name, store=store)) for name in agent or ()]
    if task_queue and len(agents) > 1:
        raise UsageError("Each agent has its own task queue, so --task-queue takes one --agent.")
    opened = choose_store(None, agents[0]) if agents else _viewed(store)
    blocking(opened.runs)(limit=1)  # a wrong URL should stop the command, not each request
    workers = None
    if temporal is not None:
        from ponder.workers import Client

        workers = [Client(a, temporal, namespace=namespace, task_queue=task_queue) for a in agents]
    inherited = None if token is not None or auth else os.environ.get("PONDER_TOKEN")
    with listen(host, port) as listening:
        server = Server(
            agents or None,
            store=None if agents else opened,
            token=inherited or token,
            authenticate=load(auth, "authenticate", call=False) if auth else None,
            requests_per_minute=requests_per_minute,
            concurrent_runs=concurrent_runs,
            deps=load_deps(deps),
            workers=workers,
            hosts=[host, *(allow_host or ())],
            origins=allow_origin or (),
        )
        # Output that is not a terminal may be a log, and whoever set the variable has its value.
        hidden = auth or (inherited and not sys.stdout.isatty())
        shown = None if hidden else server.token
        _run(server, listening, lambda: terminal.say(_address(listening, shown)))


def chat_on_the_web(setup: Setup, port: int) -> None:
    """Serve the agent that some options describe, and open its page in a browser."""
    import webbrowser

    from ponder.server import Server

    server = Server(_described(_named(assemble(setup), setup), setup), deps=load_deps(setup.deps))
    with listen(HOST, port) as listening:
        url = _address(listening, server.token)

        def announce() -> None:
            terminal.say(url)
            terminal.note("The chat is at this address. To stop: Ctrl-C.", "dim")
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()

        with _link_to(url) as link:
            _run(server, listening, announce)


def _named(agent: Agent[Any], setup: Setup) -> Agent[Any]:
    """A server takes up each unfinished run of its agent's name, so other data needs another."""
    if agent.name != Agent().name:
        return agent
    return agent.replace(name=f"chat-{stable_id(setup.given(), str(Path.cwd()), size=3)}")


def _described(agent: Agent[Any], setup: Setup) -> Agent[Any]:
    """The page greets with the description, so that says which files the chat is about."""
    files = [Path(each).name or each for each in (*(setup.data or ()), *(setup.csv or ()))]
    if agent.description or not files:
        return agent
    return agent.replace(description=f"Ask about {', '.join(files)}.")


@contextmanager
def _link_to(url: str) -> Iterator[str]:
    """A private file that leads to a URL, since any user can read a browser's command line."""
    with tempfile.TemporaryDirectory(prefix="ponder-") as folder:
        page = Path(folder, "chat.html")
        page.write_text(f'<meta http-equiv="refresh" content="0;url={html.escape(url)}">')
        yield page.as_uri()


def _run(server: Server, listening: socket.socket, announce: Callable[[], None]) -> None:
    async def wind_down() -> None:
        server.end_streams()

    async def work() -> None:
        announce()
        with terminal.prints_aside():
            await serve_http(server, listening, wind_down)

    terminal.show_log()
    with suppress(*INTERRUPTIONS):
        until_signal(work, notice=None)


def _viewed(url: str | None) -> Store:
    store = choose_store(url)
    if url and isinstance(store, SQLiteStore) and not store.path.exists():
        raise UsageError(f"There is no store at {store.path}.")
    return store


def _address(listening: socket.socket, token: str | None) -> str:
    host, port, *_ = listening.getsockname()
    address = ipaddress.ip_address(host)
    if not address.is_loopback:
        terminal.note("Other machines can reach this, unencrypted. Put TLS in front.", "yellow")
    if address.is_unspecified:
        host = HOST if address.version == 4 else "::1"
    host = host if address.version == 4 else f"[{host}]"
    return f"http://{host}:{port}/" + (f"?token={quote(token, safe='')}" if token else "")
