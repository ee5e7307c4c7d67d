"""Engines by name."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

from ponder.core.errors import UsageError
from ponder.runtime import Engine, Worker


def _module(name: str) -> Any:
    return import_module(f"ponder.engines.{name}")


# Behind functions, so that only the patterns in use are imported.
_ENGINES: dict[str, Callable[[], Engine | type]] = {
    "react": lambda: _module("react").ReAct,
    "functions": lambda: _module("functions").Functions,
    "structured": lambda: _module("structured").StructuredChat,
    "autonomous": lambda: _module("autonomous").Autonomous,
    "cot": lambda: _module("cot").ChainOfThought,
    "plan": lambda: _module("plan").PlanAndExecute,
    "planner": lambda: _module("plan").PlanAndExecute(parallel=False),
    "reflect": lambda: _module("reflect").Reflect,
    "supervisor": lambda: _module("supervisor").Supervisor,
    "code": lambda: _module("code").CodeAct,
}


def register_engine(name: str, engine: Engine | type, *, replace: bool = False) -> None:
    """Make an engine, or a class of engines with defaults, available as `engine=name`."""
    if not callable(engine):
        raise UsageError(f"An engine is an async function of a Run, and {engine!r} is not.")
    if name in _ENGINES and not replace and _ENGINES[name]() != engine:
        raise UsageError(f"There is an engine called {name!r} already. Pass replace=True.")
    _ENGINES[name] = lambda: engine


def engine_names() -> list[str]:
    """The names that `engine=` accepts, registered ones included."""
    return list(_ENGINES)


def resolve_engine(engine: str | Engine | type) -> Engine:
    """The engine for a name or a class, with default options. An engine is returned as it is."""
    if isinstance(engine, str):
        if engine not in _ENGINES:
            raise UsageError(f"No engine is called {engine!r}. There are: {', '.join(_ENGINES)}")
        engine = _ENGINES[engine]()
    if not callable(engine):
        raise UsageError(f"An engine is a name or an async function of a Run, not {engine!r}.")
    found: Engine = engine() if isinstance(engine, type) else engine
    return found


def resolve_worker(worker: str | Engine | Worker) -> Engine | Worker:
    """Like `resolve_engine`, but an agent is accepted too, and returned as it is."""
    return worker if isinstance(worker, Worker) else resolve_engine(worker)
