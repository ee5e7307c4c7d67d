"""A user's own objects, by name."""

from __future__ import annotations

import importlib
import inspect
import sys
import traceback
from functools import cache, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from ponder.agent import Agent
from ponder.cli import terminal
from ponder.core.blocking import blocking
from ponder.core.errors import UsageError, describe


@cache
def load_agent(name: str) -> Agent[Any]:
    """The agent at "module:name" or "file.py:name", or the one that a function there returns."""
    agent = load(name, "agent")
    if not isinstance(agent, Agent):
        raise UsageError(f"--agent {name} is a {type(agent).__name__}, not an Agent.")
    return agent


def load_deps(name: str | None) -> Any:
    return load(name, "deps") if name else None


def load(name: str, usual: str, *, call: bool = True) -> Any:
    """What a name stands for; a function or class is called. `usual` follows a bare module."""
    source, attribute = split(name, usual)
    try:
        with terminal.prints_aside():
            found: Any = reduce(getattr, attribute.split("."), _import(source))
            makes = call and (inspect.isroutine(found) or inspect.isclass(found))
            made = found() if makes else found
            return _wait(made) if inspect.isawaitable(made) else made
    except Exception as error:
        why = terminal.one_line(describe(error))
        raise UsageError(f"Can't load {name}. {why}{_place(error)}") from error


def split(name: str, usual: str) -> tuple[str, str]:
    source, _, attribute = name.rpartition(":")
    named = source and attribute.replace(".", "").isidentifier()  # not C:\agent.py
    return (source, attribute) if named else (name, usual)


def _import(source: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    if not source.endswith(".py"):
        return importlib.import_module(source)
    path = Path(source).expanduser().resolve()
    if not path.is_file():
        raise UsageError(f"There is no file at {path}.")
    sys.path.insert(0, str(path.parent))  # as for a script, so that it finds its neighbours
    module = importlib.import_module(path.stem)
    if getattr(module, "__file__", None) != str(path):
        raise UsageError(f"Another module is called {path.stem!r}. Rename the file.")
    return module


@blocking
async def _wait(awaitable: Any) -> Any:
    """On the loop that runs the agent, since connections belong to the loop that made them."""
    return await awaitable


def _place(error: Exception) -> str:
    """The last line of the user's own code that the error passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = (str(Path(__file__).parents[1]), sys.prefix, sys.base_prefix, "<")
    theirs = [frame for frame in frames if not frame.filename.startswith(ours)]
    return f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
