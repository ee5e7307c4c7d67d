"""Which store a command uses."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import typer

from ponder.agent import Agent
from ponder.cli.loading import load_agent
from ponder.core.blocking import blocking
from ponder.core.errors import UnknownRun
from ponder.core.store import RunInfo, Store
from ponder.stores import open_store


def data_folder() -> Path:
    if folder := os.environ.get("XDG_DATA_HOME"):
        return Path(folder, "ponder").absolute()
    if sys.platform in ("win32", "darwin"):
        return Path(typer.get_app_dir("ponder", roaming=False))
    return Path.home() / ".local/share/ponder"


def default_store() -> str:
    return os.environ.get("PONDER_STORE") or str(data_folder() / "runs.db")


def choose_store(given: str | None, agent: Agent[Any] | str | None = None) -> Store:
    """--store, else the agent's own, else the default. A named agent is loaded only if needed."""
    if given is None and agent is not None:
        own = (load_agent(agent) if isinstance(agent, str) else agent).store
        if isinstance(own, Store) and type(own) is not type(Agent().store):
            return own
    return open_store(default_store() if given is None else given)


def look_up(store: Store, run_id: str) -> RunInfo | None:
    return blocking(store.info)(run_id)


def require(store: Store, run_id: str) -> RunInfo:
    if info := look_up(store, run_id):
        return info
    raise UnknownRun(
        f"The store has no run {run_id!r}. `ponder runs` lists those that it has, "
        "and --store or --agent picks another store."
    )
