"""Reading the arguments of a `Server`, and refusing those that don't fit together."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ponder.agent import Agent
from ponder.core.errors import UsageError
from ponder.server.intake import host_name
from ponder.server.scheduler import Scheduler


def agents_by_name(given: Agent[Any] | Sequence[Agent[Any]] | None) -> dict[str, Agent[Any]]:
    """The agents by name, on one store. Those that were given none get that of the others."""
    listed = [] if given is None else _as_list(given)
    if not all(isinstance(each, Agent) for each in listed):
        raise UsageError("Give a Server an Agent, or a list of them.")
    unset = type(Agent().store)
    stores = {id(each.store): each.store for each in listed if type(each.store) is not unset}
    if len(stores) > 1:
        raise UsageError("A server's agents share one store. Give each the same store=.")
    agents: dict[str, Agent[Any]] = {}
    for each in listed:
        if each.name in agents:
            raise UsageError(f"Two agents are called {each.name!r}. Give each its own name=.")
        store = next(iter(stores.values()), listed[0].store)
        agents[each.name] = each if each.store is store else each.replace(store=store)
    return agents


def schedulers_by_name(
    agents: Collection[str], given: Scheduler | Sequence[Scheduler]
) -> dict[str, Scheduler]:
    by_name = {
        each.agent.name: each for each in (given if isinstance(given, Sequence) else [given])
    }
    if missing := [name for name in agents if name not in by_name]:
        raise UsageError(f"workers= has no Client for the agent {missing[0]!r}.")
    return by_name


def check_parts(agents: Collection[str], store: object, **ways: object) -> None:
    given = [f"{name}=" for name, value in ways.items() if value is not None]
    if bool(agents) == (store is not None):
        raise UsageError("Give a Server an Agent, whose store it uses, or else a store= to view.")
    if given and not agents:
        raise UsageError(f"A viewer runs nothing, so it takes no {given[0]}.")
    if len(given) > 1:
        raise UsageError(f"Give either {given[0]} or {given[1]}. Workers have their own deps.")


def check_login(authenticate: object, token: str | None, *limits: int | None) -> None:
    given = [limit for limit in limits if limit is not None]
    if authenticate is None:
        if given:
            raise UsageError("Limits on requests and runs are for each user. Add authenticate=.")
    elif not callable(authenticate):
        raise UsageError("authenticate= is a function that takes a request and returns a Caller.")
    elif token is not None:
        raise UsageError("Give either token= or authenticate=, which can check a token itself.")
    if not all(isinstance(limit, int) and limit > 0 for limit in given):
        raise UsageError("A limit on requests or runs is a whole number above 0.")


def read_hosts(given: Iterable[str]) -> set[str]:
    names = {name.lower() for name in ([given] if isinstance(given, str) else given)}
    for name in names:
        if "*" in name or name not in (host_name(name), host_name(f"[{name}]")):
            raise UsageError(f"A host is one name or address, with no port, not {name!r}.")
    return names


def read_origins(given: Iterable[str]) -> set[str]:
    origins = {origin.lower() for origin in ([given] if isinstance(given, str) else given)}
    for origin in origins:
        if not re.fullmatch(r"https?://[^/*]+", origin):
            raise UsageError(f"An origin is like 'https://app.example.com', not {origin!r}.")
    return origins


def _as_list(given: Any) -> list[Any]:
    return [*given] if isinstance(given, list | tuple) else [given]
