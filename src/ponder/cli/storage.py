"""Which store a command uses."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import typer

from ponder.agent import Agent
from ponder.core.store import Store
from ponder.stores import MemoryStore, open_store


def data_folder() -> Path:
    if folder := os.environ.get("XDG_DATA_HOME"):
        return Path(folder, "ponder")
    if sys.platform in ("win32", "darwin"):
        return Path(typer.get_app_dir("ponder", roaming=False))
    return Path.home() / ".local/share/ponder"


def choose_store(given: str | None, agent: Agent[Any] | None = None) -> Store:
    """--store, else the agent's own if it outlasts the process, else the default."""
    if given is not None:
        return open_store(given)
    if agent and isinstance(agent.store, Store) and not isinstance(agent.store, MemoryStore):
        return agent.store
    return open_store(os.environ.get("PONDER_STORE") or data_folder() / "runs.db")
