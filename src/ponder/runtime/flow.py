"""What an agent will do, as data and as a diagram."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ponder.core.messages import Json
from ponder.runtime.spec import Engine, Spec, Worker, engine_name
from ponder.tools import ToolRegistry, ToolSource

MAX_DEPTH = 8  # a team can hold the agent that leads it


@dataclass(frozen=True)
class FlowStep:
    """A stage, in the list that an engine's optional `flow()` method returns."""

    stage: str
    needs: Sequence[str] | None = None
    """The stages before it; by default, the one listed before it."""
    back_to: str | None = None
    """An earlier stage that it can lead to again."""
    workers: Sequence[Worker | Engine] = ()
    acts: bool = False
    """The agent's tools are called here."""


class Flow(dict[str, Any]):
    """JSON data: the agent, its engine, its tools, and its steps with their dependencies."""

    def mermaid(self) -> str:
        nodes = {step["id"]: f"n{index}" for index, step in enumerate(self["steps"])}
        lines = ["flowchart TD"]
        for step in self["steps"]:
            label = (
                step["stage"]
                if step["agent"] == self["agent"]
                else f"{step['agent']}: {step['stage']}"
            )
            node = nodes[step["id"]]
            lines.append(f'    {node}["{_escape(label)}"]')
            lines += [f"    {nodes[need]} --> {node}" for need in step["needs"]]
            if step["within"]:
                lines += [f"    {nodes[step['within']]} -. hands work to .-> {node}"] * (
                    not step["needs"]
                )
            if step["back_to"]:
                lines.append(f"    {node} -. again .-> {nodes[step['back_to']]}")
        return "\n".join(lines)


def flow_of(engine: Engine) -> Sequence[FlowStep]:
    """An engine that describes no stages is one step, under its own name."""
    describe = getattr(engine, "flow", None)
    return list(describe()) if describe else [FlowStep(engine_name(engine), acts=True)]


def explain(spec: Spec) -> Flow:
    tools = [
        {"name": tool.name, "approval": bool(tool.approval), "repeatable": tool.repeatable}
        for tool in ToolRegistry(spec.tools)
    ]
    steps = _steps(spec.engine, spec.name, _sub_agents(spec.tools), None)
    return Flow(agent=spec.name, engine=spec.engine_name, tools=tools, steps=steps)


def _steps(
    engine: Engine, agent: str, sub_agents: Sequence[Worker], within: str | None, prefix: str = ""
) -> list[Json]:
    own, nested = list[Json](), list[Json]()
    ids: dict[str, str] = {}
    for step in flow_of(engine):
        before = [each["id"] for each in own[-1:]]
        needs = before if step.needs is None else [ids[stage] for stage in step.needs]
        id = ids[step.stage] = prefix + step.stage + (f"-{len(own)}" if step.stage in ids else "")
        back_to = ids[step.back_to] if step.back_to else None
        place = {"needs": needs, "back_to": back_to, "within": within}
        own.append({"id": id, "stage": step.stage, "agent": agent, **place})
        if prefix.count("/") < 2 * MAX_DEPTH:
            for worker in step.workers:
                nested += _worker_steps(worker, agent, sub_agents, id)
            for worker in sub_agents if step.acts else ():
                nested += _worker_steps(worker, agent, (), id)
    return own + nested


def _worker_steps(
    worker: Worker | Engine, agent: str, sub_agents: Sequence[Worker], within: str
) -> list[Json]:
    if not isinstance(worker, Worker):
        return _steps(worker, agent, sub_agents, within, f"{within}/{engine_name(worker)}/")
    spec = worker.spec
    return _steps(spec.engine, spec.name, _sub_agents(spec.tools), within, f"{within}/{spec.name}/")


def tool_names(engine: Engine, tools: ToolSource, depth: int = 0) -> set[str]:
    """The names of these tools, and of those of every agent that work can be handed to."""
    names = {tool.name for tool in ToolRegistry(tools)}
    workers = [*_sub_agents(tools), *(w for step in flow_of(engine) for w in step.workers)]
    for worker in workers if depth < MAX_DEPTH else ():
        inner = (
            (worker.spec.engine, worker.spec.tools) if isinstance(worker, Worker) else (worker, ())
        )
        names |= tool_names(*inner, depth + 1)
    return names


def _sub_agents(tools: ToolSource) -> list[Worker]:
    found = (getattr(tool.function, "worker", None) for tool in ToolRegistry(tools))
    return [worker for worker in found if isinstance(worker, Worker)]


def _escape(label: str) -> str:
    return "".join(c if c.isalnum() or c in " _-:." else f"#{ord(c)};" for c in label)
