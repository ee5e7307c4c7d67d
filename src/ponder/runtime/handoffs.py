"""Handoffs: agents that pass a conversation among them, each of which answers the user itself."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ponder.core.errors import UsageError
from ponder.core.messages import Message
from ponder.core.prompts import Prompts, fill
from ponder.journal.records import Delegated
from ponder.journal.transcript import exchanges
from ponder.runtime.delegate import delegate, spec_for
from ponder.runtime.halts import Stopped
from ponder.runtime.hooks import Notice
from ponder.runtime.perform import Ended, Report
from ponder.runtime.run import Run
from ponder.runtime.scope import Scope
from ponder.runtime.spec import Spec, Worker, expect
from ponder.tools import Tool, Toolkit, ToolRegistry


def with_handoffs(spec: Spec, handoffs: Sequence[Worker | str]) -> Spec:
    """An agent's spec, as the leader of all the agents that its handoffs lead to."""
    for each in handoffs:
        expect("handoffs", each, isinstance(each, Worker | str), "agents, or their names")
    members, routes = {spec.name: spec}, {spec.name: [_name(each) for each in handoffs]}
    for agent in (each.spec for each in handoffs if not isinstance(each, str)):
        lead = agent.lead if isinstance(agent.lead, Lead) else Lead({agent.name: agent}, {})
        for name, member in lead.members.items():
            if members.setdefault(name, member) is not member:
                raise UsageError(f"Two agents of one conversation are called {name!r}.")
        routes |= lead.routes
    return replace(spec, lead=Lead(members, routes), team=members.keys() - {spec.name})


@dataclass(frozen=True, eq=False)
class Lead:
    """Gives the conversation to one agent after another, until one of them answers.

    Each handoff can be made once for a message, so no circle goes round twice.
    """

    members: dict[str, Spec]
    """Every agent by its name, the leader first."""
    routes: dict[str, list[str]]
    """The handoffs that each was given. It can also hand back to any agent that names it."""

    async def __call__(self, run: Run) -> object:
        scope, leader = run._scope, run._spec
        if strangers := {*(n for names in self.routes.values() for n in names)} - {*self.members}:
            known = ", ".join(self.members)
            raise UsageError(f"A handoff names {min(strangers)!r}, but the agents are: {known}")
        if not run.patched("handoffs"):
            return await leader.engine(run)
        keeper = None if scope.path else scope.journal.start.speaker
        keeper = None if keeper in leader.policy.deny else keeper
        name, made = keeper if keeper in self.members else leader.name, list[tuple[str, str]]()
        while True:
            others = [other for other in self.reachable(name) if (name, other) not in made]
            spec = replace(
                self._member(scope, name, others), handed_by=made[-1][0] if made else None
            )
            with scope:
                task = [*run.messages, *(_so_far(scope, len(made)) if made else ())]
                report = await delegate(scope, spec, task, True, None)
            if report.handoff is None:
                return _answer(scope, report)
            made.append((name, report.handoff))
            name = report.handoff
            if name not in self.members:
                raise scope.mismatch(scope.path, f"a handoff to {name}", "not know that agent")

    def reachable(self, name: str) -> list[str]:
        """The agents that one can hand the conversation to."""
        back = (other for other, names in self.routes.items() if name in names)
        return [each for each in dict.fromkeys([*self.routes.get(name, ()), *back]) if each != name]

    def transfers(self, name: str) -> list[Tool]:
        """The tools with which one agent can hand the conversation on."""
        others = filter(None, map(self.members.get, self.reachable(name)))
        return [_transfer(other, self.members[name].prompts) for other in others]

    def _member(self, scope: Scope, name: str, others: Sequence[str]) -> Spec:
        """An agent for its turn. The leader's packs serve the conversation, whoever has it."""
        frame, leader = scope.frame, scope.frame.spec
        shared = ToolRegistry([pack.tools for pack in leader.packs])
        if name == leader.name:
            spec = replace(spec_for(frame, leader.engine, None, None, None), output=leader.output)
            own: Sequence[Tool | Toolkit] = [
                t for t in frame.tools.values() if not shared.get(t.name)
            ]
            rest = [t for t in frame.tools.values() if shared.get(t.name)]
        else:
            spec = self.members[name]
            spec = replace(
                spec,
                models=spec.models or leader.models,
                output=leader.output or spec.output,
                instructions="\n\n".join(filter(None, [spec.instructions, *frame.briefs])),
            )
            held = ToolRegistry(spec.tools)
            own, rest = spec.tools, [t for t in shared if not held.get(t.name)]
        # A small model favours the first tool, so those that every agent has come last.
        transfers = [_transfer(self.members[other], spec.prompts) for other in others]
        return replace(spec, tools=[*own, *transfers, *rest], in_team=True)


def _name(agent: Worker | str) -> str:
    return agent if isinstance(agent, str) else agent.spec.name


def _transfer(to: Spec, prompts: Prompts) -> Tool:
    async def transfer(**_: object) -> str:  # a model may add a reason, which nobody asked for
        return to.name

    transfer.agent = to.name  # type: ignore[attr-defined]  # for policies and gates that name it
    about = fill(prompts.transfer, agent=to.name, description=to.description or to.goal or "")
    name, schema = f"transfer_to_{'_'.join(to.name.split())}", {"type": "object", "properties": {}}
    return Tool(name, schema, transfer, description=about, repeatable=True, role="handoff")


def _so_far(scope: Scope, turns: int) -> Iterator[Message]:
    """The tool calls and results of the agents that have had this message."""
    journal = scope.journal
    earlier = [each for each in journal.effects(scope.path) if isinstance(each, Delegated)]
    keys = [each.key for each in earlier if each.speaks][:turns]

    def is_theirs(key: str) -> bool:
        return next((each.key for each in journal.enclosing(key)), None) in keys

    for message in exchanges(journal, scope.frame.spec.prompts, is_theirs):
        yield message if message.ref in journal else replace(message, ref="")


def _answer(scope: Scope, report: Report) -> object:
    """The last agent's answer. If it failed or stopped, then so does the leader."""
    if report.error:
        raise Ended(report)
    if report.stop_reason:
        scope.frame.state.answer = Notice(None) if report.output is None else report.output
        with scope:
            raise Stopped(report.stop_reason, scope.frame, blocked=report.blocked)
    return report.output
