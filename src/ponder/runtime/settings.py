"""What a caller brings to a run, and holding a resume to what the run had before."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ponder.core.codec import decode, encode
from ponder.core.controls import Limits
from ponder.core.errors import UsageError
from ponder.core.messages import Json
from ponder.core.store import Store
from ponder.runtime.journal import Journal
from ponder.runtime.listeners import Listener
from ponder.runtime.records import FORMAT, Record
from ponder.runtime.spec import Spec, expect
from ponder.tools import Tool


@dataclass(frozen=True)
class Job:
    spec: Spec
    store: Store
    deps: Any = None
    listeners: Sequence[Listener] = ()

    def __post_init__(self) -> None:
        expect("store", self.store, hasattr(self.store, "lease"), "a URL, a path or a Store")
        for listener in self.listeners:
            expect("on_event", listener, callable(listener), "one function")


def write(job: Job) -> Json:
    """What an attempt ran with, for the next one to be checked against."""
    spec = job.spec
    groups = ([each] if isinstance(each, Tool) else each.tools for each in spec.tools)
    return {
        "format": FORMAT,
        "agent": spec.name,
        "engine": spec.engine_name,
        "model": spec.models[0].name if spec.models else None,
        "tools": [tool.name for group in groups for tool in group],
        "limits": encode({k: v for k, v in vars(spec.limits).items() if v is not None}),
        "deps": job.deps is not None or None,
    }


def reopen(job: Job, journal: Journal, given: Sequence[str]) -> Job:
    """Begin another attempt. `given` names what the caller passed in place of the agent's own.

    What was given once holds until it is given again: limits are restored, and the rest, which
    can't be, is asked for.
    """
    last = journal.records[journal.openings()[-1]]
    inherited = {*last.get("given", ())} - {*given}
    if lacking := _lacking(job, last, inherited, given):
        raise UsageError(f"To go on, run {journal.run_id} needs {'; '.join(lacking)}.")
    if "limits" in inherited:
        job = replace(job, spec=replace(job.spec, limits=Limits(**decode(last["limits"]))))
    journal.add(
        "resume", journal.next_key("resume"), **write(job), given=sorted({*given} | inherited)
    )
    return job


def _lacking(job: Job, last: Record, inherited: set[str], given: Sequence[str]) -> list[str]:
    now, lacking = write(job), []
    if last["agent"] != now["agent"] or last["engine"] != now["engine"]:
        lacking.append(f"the agent {last['agent']!r} with the engine {last['engine']!r}")
    if last.get("deps") and job.deps is None:
        lacking.append("deps=, which are never stored")
    if "model" in inherited and last.get("model") != now["model"]:
        lacking.append(f"model=, which was {last.get('model')}")
    if "overrides" in inherited:
        lacking.append("its overrides=, which are never stored")
    # Some toolkits learn their tools only when they are prepared.
    unready = any(not isinstance(each, Tool) and not each.tools for each in job.spec.tools)
    missing = [name for name in last["tools"] if name not in now["tools"]]
    if "tools" in inherited and {*last["tools"]} != {*now["tools"]}:
        lacking.append(f"tools=, which were: {', '.join(last['tools']) or 'none'}")
    elif missing and "tools" not in given and not unready:
        lacking.append(f"tools= with {', '.join(missing)}")
    return lacking


def same(one: Record, other: Record) -> bool:
    """Whether two attempts ran with the same settings."""
    return all(one.get(name) == other.get(name) for name in ("model", "limits", "deps", "given"))
