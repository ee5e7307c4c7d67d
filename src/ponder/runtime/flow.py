"""What an agent will do, as data and as a diagram."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any, Protocol, runtime_checkable

from ponder.core.controls import ContextPolicy
from ponder.core.errors import UsageError
from ponder.core.messages import Json
from ponder.runtime.spec import Body, Hooks, Spec, Worker, engine_name
from ponder.tools import Tool, ToolRegistry, ToolSource

_EACH = {"ask": "each model call", "call": "each tool call", "question": "each question"}


@dataclass(frozen=True)
class FlowStep:
    """A stage, in the list that an engine's optional `flow()` method returns."""

    stage: str
    """Its name, as the engine passes it in `stage=`."""
    needs: Sequence[str] | None = None
    """The stages before it; by default, the one listed before it."""
    back_to: str | None = None
    """An earlier stage that it can lead to again."""
    workers: Sequence[Worker | Body] = ()
    """The agents and engines that it hands work to."""
    acts: bool = False
    """The agent's tools are called here."""


class Flow(dict[str, Any]):
    """What `Agent.explain` returns: JSON data with `agent`, `engine`, `tools`, `steps` and `hooks`.

    `steps` are the stages of the engine, the packs and the sub-agents. `hooks` are what each
    model call and each tool call passes through. Both are in the order in which they run.
    If the conversation can be handed off, `handoffs` says by whom, to whom and with which tool.
    """

    def mermaid(self) -> str:
        """Return the steps and the hooks as the text of a Mermaid flowchart."""
        nodes = {step["id"]: f"n{index}" for index, step in enumerate(self["steps"])}
        lines, specialists = ["flowchart TD"], {each["to"] for each in self.get("handoffs", ())}
        specialists -= {self["agent"]}
        for step in self["steps"]:
            node, hook = nodes[step["id"]], f".{step['hook']}" if step["hook"] else ""
            lines.append(f'    {node}["{self._label(step, step["stage"] + hook)}"]')
            lines += [f"    {nodes[need]} --> {node}" for need in step["needs"]]
            if step["within"] and not step["needs"] and step["agent"] not in specialists:
                lines.append(f"    {nodes[step['within']]} -. hands work to .-> {node}")
            if step["back_to"]:
                lines.append(f"    {node} -. again .-> {nodes[step['back_to']]}")
        first_of = {step["agent"]: nodes[step["id"]] for step in reversed(self["steps"])}
        engines = {s["agent"]: nodes[s["id"]] for s in reversed(self["steps"]) if not s["hook"]}
        for each in self.get("handoffs", ()):
            lines.append(f"    {engines[each['agent']]} -. hands off to .-> {first_of[each['to']]}")
        for number, (_, group) in enumerate(groupby(self["hooks"], itemgetter("steps", "on"))):
            hooks, box = list(group), f"h{number}"
            first = hooks[0]
            chain = (f'{box}_{at}["{_hook_label(hook)}"]' for at, hook in enumerate(hooks))
            lines.append(f'    subgraph {box}["{self._label(first, _EACH[first["on"]])}"]')
            lines += [f"        {' --> '.join(chain)}", "    end"]
            lines.append(f"    {nodes[first['steps'][0]]} -.- {box}")
        return "\n".join(lines)

    def _label(self, item: Json, text: str) -> str:
        return _escape(text if item["agent"] == self["agent"] else f"{item['agent']}: {text}")


def flow_of(engine: Body) -> Sequence[FlowStep]:
    """An engine's stages. One that describes none is one step, under its own name."""
    describe = getattr(engine, "flow", None)
    return list(describe() if describe else ()) or [FlowStep(engine_name(engine), acts=True)]


def explain(spec: Spec) -> Flow:
    """Describe an agent and its sub-agents without running anything."""
    tools = [
        {"name": tool.name, "approval": bool(tool.approval), "repeatable": tool.repeatable}
        for tool in ToolRegistry(spec.tools)
    ]
    flow = Flow(agent=spec.name, engine=spec.engine_name, tools=tools, steps=[], hooks=[])
    _describe(flow, [_Level(spec, spec.engine, is_agent=True)], None, "")
    return flow


def tool_names(engine: Body, tools: ToolSource) -> set[str]:
    """The names of these tools, of every agent that work can be handed to, and of its tools."""
    return {each.name for each in reachable(engine, tools)}


def reachable(engine: Body, tools: ToolSource) -> Iterator[Tool | Spec]:
    """These tools, every agent that work or the conversation can be handed to, and its tools."""
    seen: dict[int, object] = {}  # it holds each worker, so that no id is used again
    waiting = [(engine, tools)]
    for engine, tools in waiting:
        yield from ToolRegistry(tools)
        workers: list[Any] = [*_sub_agents(tools), *(w for s in flow_of(engine) for w in s.workers)]
        if isinstance(engine, _Lead):
            workers += engine.members.values()
            yield from (tool for name in engine.members for tool in engine.transfers(name))
        for worker in (each.spec if isinstance(each, Worker) else each for each in workers):
            if id(worker) in seen:
                continue
            seen[id(worker)] = worker
            if isinstance(worker, Spec):
                yield worker
                waiting.append((worker.lead or worker.engine, worker.tools))
            else:
                waiting.append((worker, ()))


@runtime_checkable
class _Lead(Protocol):
    """The agents of a conversation with handoffs. handoffs.py implements this."""

    members: dict[str, Spec]

    def transfers(self, name: str) -> list[Tool]: ...


@dataclass(eq=False)
class _Level:
    """An agent, or an engine that works inside the agent `spec`."""

    spec: Spec
    engine: Body
    is_agent: bool
    in_team: bool = False
    """It was handed the conversation, and so answers in the place of the agent above."""


def _describe(flow: Flow, levels: Sequence[_Level], within: str | None, prefix: str) -> None:
    """Add the last level's steps and hooks, and then those of its workers."""
    spec, agents = levels[-1].spec, [level.spec for level in levels if level.is_agent]
    handed: list[tuple[str, Worker | Body]] = []
    ids: dict[str, str] = {}  # of the engine's stages, which alone can be named in `needs`
    own: list[str] = []
    previous: list[str] = []
    for position, (step, hook) in enumerate(_stages(levels[-1], agents)):
        if unknown := {*(step.needs or ()), step.back_to or step.stage} - {*ids, step.stage}:
            raise UsageError(
                f"The stage {step.stage!r} names {min(unknown)!r}, not an earlier one."
            )
        id = prefix + step.stage + (f"-{position}" if prefix + step.stage in own else "")
        needs = previous if step.needs is None else [ids.get(stage, id) for stage in step.needs]
        ids |= {} if hook else {step.stage: id}
        back_to, previous = ids[step.back_to] if step.back_to else None, [id]
        place = {"needs": needs, "back_to": back_to, "within": within, "hook": hook}
        flow["steps"].append({"id": id, "stage": step.stage, "agent": spec.name, **place})
        own.append(id)
        handed += [(id, w) for w in (*step.workers, *_sub_agents(spec.tools if step.acts else ()))]
    flow["hooks"] += [hook | {"agent": spec.name, "steps": own} for hook in _hooks(agents)]
    for id, worker in handed:
        if isinstance(worker, Worker):
            level, name = _Level(worker.spec, worker.spec.engine, True), worker.spec.name
        else:
            level, name = _Level(spec, worker, False), engine_name(worker)
        # A team can hold the agent that leads it, and so can be met again further down.
        if not any(level.spec is each.spec and level.engine is each.engine for each in levels):
            _describe(flow, [*levels, level], id, f"{id}/{name}/")
    if levels[-1].is_agent and isinstance(spec.lead, _Lead):
        _describe_team(flow, levels, spec.lead, [*ids.values()][-1])


def _describe_team(flow: Flow, levels: Sequence[_Level], lead: _Lead, within: str) -> None:
    """Add the handoffs of the last level's conversation, and the steps of each specialist."""
    for name, member in lead.members.items():
        for tool in lead.transfers(name):
            to = tool.function.agent  # type: ignore[attr-defined]
            handoff = {"agent": name, "to": to, "tool": tool.name}
            if handoff not in flow.setdefault("handoffs", []):
                flow["handoffs"].append(handoff)
        if name != levels[-1].spec.name:
            level = _Level(member, member.engine, is_agent=True, in_team=True)
            _describe(flow, [*levels, level], within, f"{within}/{name}/")


def _stages(level: _Level, agents: Sequence[Spec]) -> list[tuple[FlowStep, str | None]]:
    """A level's steps in the order of `delegate._answer`, each with the hook that it is."""

    def of(packs: Sequence[Hooks], hook: str) -> list[tuple[FlowStep, str | None]]:
        return [(FlowStep(p.name), hook) for p in packs if level.is_agent and getattr(p, hook)]

    own, inherited = level.spec.packs, [pack for pack, _ in _packs(agents)]
    added = [pack for pack, owner in _packs(agents) if owner is level.spec]
    return [
        *of(added, "on_input"),
        *of(own, "before"),
        *((step, None) for step in flow_of(level.engine)),
        *of(own, "after"),
        *of((added if level.in_team else inherited)[::-1], "on_output"),
        *of(own, "on_success"),
    ]


def _hooks(agents: Sequence[Spec]) -> Iterator[Json]:
    """What the last agent's model calls and tool calls pass through, the outermost first."""
    spec, packs = agents[-1], _packs(agents)

    def entry(on: str, hook: str, owner: Spec, pack: str | None = None, **more: Any) -> Json:
        return {"on": on, "hook": hook, "pack": pack, "owner": owner.name, **more}

    def of(on: str, hook: str) -> list[Json]:
        return [entry(on, hook, owner, pack.name) for pack, owner in packs if getattr(pack, hook)]

    chosen = [each.context_policy for each in agents if each.context_policy != ContextPolicy()]
    if not chosen or chosen[-1].summarise_at is not None:
        yield entry("ask", "summary", spec)
    yield from of("ask", "around_ask")
    for owner in agents:
        allow, deny = owner.policy.allow, list(owner.policy.deny)
        if deny or allow is not None:
            allowed = None if allow is None else list(allow)
            yield entry("call", "policy", owner, allow=allowed, deny=deny)
    yield from of("call", "around_call")
    yield from of("call", "gate")
    if asking := [tool.name for tool in ToolRegistry(spec.tools) if tool.approval]:
        yield entry("call", "approval", spec, tools=asking)
    yield from of("question", "on_question")


def _packs(agents: Sequence[Spec]) -> list[tuple[Hooks, Spec]]:
    """The packs that apply to the last agent, each with the topmost agent that uses it."""
    found: dict[int, tuple[Hooks, Spec]] = {}
    for owner in agents:
        for pack in owner.packs:
            found.setdefault(id(pack), (pack, owner))
    return list(found.values())


def _hook_label(hook: Json) -> str:
    name = ".".join(filter(None, [hook["pack"], hook["hook"]]))
    tools = f": {' '.join(hook['tools'])}" if "tools" in hook else ""
    return _escape(
        name + tools + ("" if hook["owner"] == hook["agent"] else f" of {hook['owner']}")
    )


def _sub_agents(tools: ToolSource) -> list[Worker]:
    found = (getattr(tool.function, "worker", None) for tool in ToolRegistry(tools))
    return [worker for worker in found if isinstance(worker, Worker)]


def _escape(label: str) -> str:
    return "".join(c if c.isalnum() or c in " _-:." else f"#{ord(c)};" for c in label)
