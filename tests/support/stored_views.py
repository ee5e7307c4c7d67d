"""What a user can see of a stored run, as JSON data that one release writes and others check."""

import json
from dataclasses import fields, is_dataclass

from pydantic import BaseModel
from support.stored_scenarios import World

from ponder.stores import MemoryStore, export, import_run

_UNSTORED = {"cache", "ref", "exception", "_request"}


def data(value):
    """A value as JSON data that keeps the names of its types."""
    if is_dataclass(value) or isinstance(value, BaseModel):
        names = [f.name for f in fields(value)] if is_dataclass(value) else list(dict(value))
        shown = {name: data(getattr(value, name)) for name in names if name not in _UNSTORED}
        return {"class": type(value).__name__, **shown}
    if isinstance(value, list | tuple):
        return [data(each) for each in value]
    if hasattr(value, "items"):
        return {str(key): data(each) for key, each in value.items()}
    return value if isinstance(value, str | int | float | None) else repr(value)


def like(expected, actual):
    """`actual`, without the fields that its classes have gained since `expected` was written."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        kept = [key for key in actual if key in expected or "class" not in expected]
        return {key: like(expected.get(key), actual[key]) for key in kept}
    if isinstance(expected, list) and isinstance(actual, list):
        return [*map(like, expected, actual), *actual[len(expected) :]]
    return actual


def view(outcome):
    """The outcome, and of each request the parts that no prompt's wording affects."""
    requests = [
        [m.content if m.role == "tool" and not m.is_error else m.role for m in request.messages]
        for request in (each.request for each in outcome.model_calls)
    ]
    return data(outcome) | {"requests": requests}


def ending(outcome):
    return [outcome.status, outcome.stop_reason, data(outcome.output)]


async def crashed(source, run_id, earlier):
    """Yield each length at which a crash could leave a run's journal, and a store that has it so.

    That store also has the runs named in `earlier`, whole.
    """
    history = [await export(source, each) for each in earlier]
    header, *lines = (await export(source, run_id)).removesuffix("\n").split("\n")
    running = json.dumps(json.loads(header) | {"status": "running"})
    for count in range(1, len(lines)):
        store = MemoryStore()
        for text in [*history, "\n".join([running, *lines[:count]])]:
            await import_run(store, text)
        yield count, store


async def continuation(scenario, store, run_id):
    """Resume a run in a new process, answer its pauses, and report what that took."""
    world, met = World(), []
    agent = scenario.agent(world, store)
    outcome = await scenario.finish(agent, await agent.resume(run_id), met)
    return {
        "ending": ending(outcome),
        "pauses": [[pause.kind, pause.tool, pause.id] for pause in met],
        "effects": world.effects,
        "model_calls": len(world.requests),
    }
