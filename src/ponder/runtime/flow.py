"""What an agent will do, as data and as a diagram."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ponder.core.errors import UsageError
from ponder.core.messages import Json
from ponder.runtime.spec import Body, Spec, Worker, engine_name
from ponder.tools import ToolRegistry, ToolSource


@dataclass(frozen=True)
class FlowStep:
    """A stage, in the list that an engine's optional `flow()` method returns."""

    stage: str
    needs: Sequence[str] | None = None
    """The stages before it; by default, the one listed before it."""
    back_to: str | None = None
    """An earlier stage that it can lead to again."""
    workers: Sequence[Worker | Body] = ()
    acts: bool = False
    """The agent's tools are called here."""


class Flow(dict[str, Any]):
    """JSON data: the agent, its engine, its tools, and its steps with their dependencies."""

    def mermaid(self) -> str:
        nodes = {step["id"]: f"n{index}" for index, step in enumerate(self["steps"])}
        lines = ["flowchart TD"]
        for step in self["steps"]:
            who = "" if step["agent"] == self["agent"] else f"{step['agent']}: "
            node = nodes[step["id"]]
            lines.append(f'    {node}["{_escape(who + step["stage"])}"]')
            lines += [f"    {nodes[need]} --> {node}" for need in step["needs"]]
            if step["within"] and not step["needs"]:
                lines.append(f"    {nodes[step['within']]} -. hands work to .-> {node}")
            if step["back_to"]:
                lines.append(f"    {node} -. again .-> {nodes[step['back_to']]}")
        return "\n".join(lines)


def flow_of(engine: Body) -> Sequence[FlowStep]:
    """An engine that describes no stages is one step, under its own name."""
    describe = getattr(engine, "flow", None)
    return list(describe()) if describe else [FlowStep(engine_name(engine), acts=True)]


def _with_packs(spec: Spec) -> Sequence[FlowStep]:
    before = [
        FlowStep(pack.name) for pack in spec.packs if pack.before and pack.name != "requirements"
    ]
    after = [FlowStep(pack.name) for pack in spec.packs if pack.after]
    last = [FlowStep(pack.name) for pack in spec.packs if pack.on_success]
    return [*before, *flow_of(spec.engine), *after, *last]


def explain(spec: Spec) -> Flow:
    tools = [
        {"name": tool.name, "approval": bool(tool.approval), "repeatable": tool.repeatable}
        for tool in ToolRegistry(spec.tools)
    ]
    steps = list(_steps(spec, spec.engine, above=[(spec, spec.engine)]))
    return Flow(agent=spec.name, engine=spec.engine_name, tools=tools, steps=steps)


def tool_names(engine: Body, tools: ToolSource) -> set[str]:
    """The names of these tools, and of those of every agent that work can be handed to."""
    names: set[str] = set()
    seen: dict[int, object] = {}  # it holds each worker, so that no id is used again
    waiting = [(engine, tools)]
    for engine, tools in waiting:
        names |= {tool.name for tool in ToolRegistry(tools)}
        for worker in [*_sub_agents(tools), *(w for step in flow_of(engine) for w in step.workers)]:
            if id(worker) not in seen:
                seen[id(worker)] = worker
                waiting.append(
                    (worker.spec.engine, worker.spec.tools)
                    if isinstance(worker, Worker)
                    else (worker, ())
                )
    return names


def _steps(
    spec: Spec,
    engine: Body,
    above: Sequence[tuple[Spec, Body]],
    within: str | None = None,
    prefix: str = "",
) -> Iterator[Json]:
    """An engine's own steps, and then those of its workers."""
    handed: list[tuple[str, Worker | Body]] = []
    ids: dict[str, str] = {}
    previous: list[str] = []
    for position, step in enumerate(
        _with_packs(spec) if engine is spec.engine else flow_of(engine)
    ):
        if unknown := {*(step.needs or ()), step.back_to or step.stage} - {*ids, step.stage}:
            raise UsageError(
                f"The stage {step.stage!r} names {min(unknown)!r}, not an earlier one."
            )
        needs = previous if step.needs is None else [ids[stage] for stage in step.needs]
        id = ids[step.stage] = prefix + step.stage + (f"-{position}" if step.stage in ids else "")
        back_to, previous = ids[step.back_to] if step.back_to else None, [id]
        place = {"needs": needs, "back_to": back_to, "within": within}
        yield {"id": id, "stage": step.stage, "agent": spec.name, **place}
        handed += [(id, w) for w in (*step.workers, *_sub_agents(spec.tools if step.acts else ()))]
    for id, worker in handed:
        if isinstance(worker, Worker):
            owner, inner, name = worker.spec, worker.spec.engine, worker.spec.name
        else:
            owner, inner, name = spec, worker, engine_name(worker)
        # A team can hold the agent that leads it, and so can be met again further down.
        if not any(owner is each[0] and inner is each[1] for each in above):
            yield from _steps(owner, inner, [*above, (owner, inner)], id, f"{id}/{name}/")


def _sub_agents(tools: ToolSource) -> list[Worker]:
    found = (getattr(tool.function, "worker", None) for tool in ToolRegistry(tools))
    return [worker for worker in found if isinstance(worker, Worker)]


def _escape(label: str) -> str:
    return "".join(c if c.isalnum() or c in " _-:." else f"#{ord(c)};" for c in label)
