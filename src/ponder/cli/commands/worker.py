"""`ponder worker`."""

from __future__ import annotations

import asyncio
import logging
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from ponder.cli import terminal
from ponder.cli.loading import load_agent, load_deps
from ponder.cli.options import StoreUrl, flag, option
from ponder.cli.signals import on_first_signal
from ponder.cli.storage import choose_store
from ponder.core.blocking import blocking
from ponder.core.errors import UsageError

if TYPE_CHECKING:
    from ponder.workers import Worker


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
        float | None, option("How long runs may go on after SIGTERM; 20 if unset.", "N")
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
    signalled: Future[None] = Future()
    on_first_signal(lambda: signalled.set_result(None))
    _work(made, signalled)


@blocking
async def _work(made: Worker, signalled: Future[None]) -> None:
    working = asyncio.create_task(made.run())

    def drain(_: object) -> None:
        terminal.note("Draining. Another signal ends the worker at once.")
        working.cancel()

    asyncio.wrap_future(signalled).add_done_callback(drain)
    with suppress(asyncio.CancelledError):
        await working


def _show_log() -> None:
    """Unless the agent's module has set up logging of its own."""
    if not logging.getLogger().handlers:
        terminal.show_log()
        logging.getLogger("ponder.workers").setLevel(logging.INFO)
