"""Save each run's options, so that its id is enough to resume it.

The options name code to import, so they stay in the user's data folder. If they were in the store,
anyone who could write to it, or supply an export, could choose that code.
"""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from ponder.cli import terminal
from ponder.cli.assembly import (
    choose_store,
    data_folder,
    default_model,
    default_store,
    look_up,
    names_provider,
    require,
    split,
)
from ponder.cli.options import OF_THE_MODEL, Setup, flag
from ponder.core.errors import NewerFormat, UsageError
from ponder.core.store import Store
from ponder.stores import SQLiteStore, open_store

FORMAT = 1  # of a run's file: its folder, and its options by their names in `Setup`

_SECRET = re.compile(r"(?is)://[^/]*:.*@|^\s*https?://.*[@?]|\?.*(auth|cred|key|p[aw]|sec|sig|tok)")


@contextmanager
def remembering(run_id: str, setup: Setup, store: Store) -> Iterator[None]:
    """Save the options before work that may crash. Restore the old ones if it refuses them."""
    before = _read(run_id)
    remember(run_id, setup, store)
    try:
        yield
    except UsageError:
        _write(run_id, *before)
        raise


def remember(run_id: str, setup: Setup, store: Store) -> None:
    """Save a run's options, except any URL that seems to hold a secret."""
    options = _absolute(setup)
    if isinstance(store, SQLiteStore):
        options["store"] = str(store.path)
    if not setup.agent:
        options.setdefault("model", default_model())
    for name in ("db", "store", "base_url"):
        if _SECRET.search(unquote(options.get(name, ""))):
            options[name] = None
    _write(run_id, str(Path.cwd()), options)


def forget(run_id: str) -> None:
    with suppress(OSError):
        _file(run_id).unlink()


def recall(run_id: str, given: Setup, *, only_store: bool = False) -> Setup:
    """Return a run's saved options, overridden by the given ones.

    This also changes to the folder where the run's agent was loaded.
    """
    folder, kept = _read(run_id)
    if given.model and names_provider(given.model):
        kept = {name: v for name, v in kept.items() if name not in OF_THE_MODEL}
    options = kept | _absolute(given)
    if not (given.store or given.agent) and look_up(open_store(default_store()), run_id):
        options["store"] = _anchored(default_store())  # the one that `ponder runs` lists
    for name, value in options.items():
        if value is None and (name == "store" or not only_store):
            raise UsageError(
                f"Give {flag(name)} again. It may have held a password or key, so it was not kept."
            )
    if {"agent", "deps"} & kept.keys() and not given.agent and Path(folder).is_dir():
        sys.path.insert(0, str(Path.cwd()))
        os.chdir(folder)
    return Setup(**options)


def setup_of(run: str, given: Setup, user: str | None) -> Setup:
    """Return the options with which to take a stored run further."""
    store_of(run, given.store, given.agent, user)  # an unknown run comes first
    setup = recall(run, given)
    if not (setup.agent or setup.model):
        raise UsageError(
            f"Run {run} has no kept options. Give its --agent, or its --model and the rest."
        )
    return setup


def store_of(run_id: str, store: str | None, agent: str | None, user: str | None) -> Store:
    """Return the store that has this run. Raises `UnknownRun`, also if it is not the `user`'s."""
    with chdir("."):
        setup = recall(run_id, Setup(store=store, agent=agent), only_store=True)
        found = choose_store(setup.store, setup.agent)
    require(found, run_id, user)
    return found


def _write(run_id: str, folder: str, options: dict[str, Any]) -> None:
    path = _file(run_id)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        part = path.with_suffix(f".{os.getpid()}")
        part.write_text(json.dumps({"format": FORMAT, "folder": folder, "options": options}))
        part.replace(path)
    except OSError as error:
        terminal.note(f"To resume this run you will have to repeat its options. {error}", "yellow")


def _read(run_id: str) -> tuple[str, dict[str, Any]]:
    try:
        kept = json.loads(_file(run_id).read_text())
        if kept["format"] > FORMAT:
            raise NewerFormat(
                f"The options of run {run_id} are kept in format {kept['format']}, and this "
                f"release of Ponder reads formats up to {FORMAT}. Upgrade Ponder to open it."
            )
        Setup(**kept["options"])
        return kept["folder"], kept["options"]
    except (OSError, ValueError, TypeError, KeyError):  # the options can be given again
        return "", {}


def _file(run_id: str) -> Path:
    return data_folder() / "setups" / f"{quote(run_id, safe='', errors='replace')}.json"


def _absolute(setup: Setup) -> dict[str, Any]:
    """Return the given options with absolute paths, so that they work from any folder."""
    options = setup.given()
    for name in options.keys() & {"data", "csv", "docs"}:
        options[name] = [_path(file) for file in options[name]]
    if setup.mcp_config:
        options["mcp_config"] = _path(setup.mcp_config)
    for name in options.keys() & {"db", "store"}:
        options[name] = _anchored(options[name])
    for name in options.keys() & {"agent", "deps"}:
        source, attribute = split(options[name], name)
        if source.endswith(".py"):
            options[name] = f"{_path(source)}:{attribute}"
    for name, is_there in (("model", Path.is_file), ("embeddings", Path.is_dir)):
        provider, _, source = options.get(name, "").partition(":")
        if provider == "local" and source and is_there(Path(source)):
            options[name] = f"local:{_path(source)}"
    return options


def _anchored(database: str) -> str:
    if "://" not in database:
        return _path(database) if Path(database).expanduser().is_file() else database
    scheme, _, path = database.partition(":///")
    is_file = scheme.startswith("sqlite") and path and not path.startswith((":memory:", "file:"))
    return f"{scheme}:///{_path(path)}" if is_file else database


def _path(name: str) -> str:
    return str(Path(name).expanduser().absolute())
