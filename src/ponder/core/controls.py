"""The settings that steer a run: limits, tool policy, context policy and stop conditions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from ponder.core.errors import UsageError
from ponder.core.messages import Call


@dataclass(frozen=True, kw_only=True)
class Limits:
    """One budget for a run and all the work nested in it. None is no limit.

    The defaults lie far above real work, and only catch a run that has gone wrong. A sub-agent
    keeps to its parent's limits, and to those of its own that differ from the defaults.
    """

    turns: int | None = 2500
    """The most model calls. One more may follow, to write the best answer so far."""
    tokens: int | None = None
    """The most input and output tokens together. It is checked before each model call."""
    cost: Decimal | float | None = None
    """The most US dollars to spend. It is checked before each model call."""
    seconds: float | None = None
    """The longest time to run. Pauses don't count, and work under way is interrupted."""
    delegations: int | None = 1000
    """The most tasks to hand to sub-agents. One more ends the run as `error`."""
    calls_per_reply: int | None = 128
    """The most tool calls in a reply. A reply with more is sent back, and none of them runs."""
    task_bytes: int | None = 32_000_000
    """The stored size of a task with its context and documents. A larger one is a `UsageError`."""
    result_bytes: int | None = 32_000_000
    """The stored size of a tool's result. The model is told when a larger one was dropped."""

    def __post_init__(self) -> None:
        kinds = {"cost": (int, float, Decimal), "seconds": (int, float)}
        for name, value in vars(self).items():
            fits = type(value) in kinds.get(name, (int,))
            if value is not None and not (fits and float(value) > 0):
                number = "a number" if name in kinds else "a whole number"
                raise UsageError(f"Limits({name}={value!r}): give {number} above 0, or None.")


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The rules that an agent is told, and the tools that it may call.

    `allow` and `deny` are enforced on every call. A tool, its function, an agent or a toolkit
    may stand in for a name.
    """

    rules: Sequence[str] = ()
    """Sentences for the system prompt. Nothing enforces them."""
    allow: Sequence[Any] | None = None
    """The only tools that this agent and its sub-agents may call."""
    deny: Sequence[Any] = ()
    """Tools that neither this agent nor its sub-agents may call, and agents that get no work."""
    on_untrusted: Literal["ask", "refuse", "allow"] | None = None
    """What becomes of a side effect with an argument that came only from untrusted text, in
    sub-agents too. By default a person is asked. Of nested agents' choices, the strictest holds."""

    def __post_init__(self) -> None:
        if self.on_untrusted not in ("ask", "refuse", "allow", None):
            raise UsageError('on_untrusted is "ask", "refuse" or "allow".')
        rules = (self.rules,) if isinstance(self.rules, str) else tuple(self.rules or ())
        object.__setattr__(self, "rules", rules)
        object.__setattr__(self, "deny", ToolNames.of(self.deny or ()))
        if self.allow is not None:
            object.__setattr__(self, "allow", ToolNames.of(self.allow))


class ToolNames(tuple[str, ...]):
    """The names of some tools. A toolkit among them also stands for the tools that it gains."""

    toolkits: Sequence[Any] = ()
    callables: Sequence[Any] = ()

    @classmethod
    def of(cls, tools: Any) -> ToolNames:
        """Collect the names from tools, functions, agents, toolkits and names, at any depth."""
        if isinstance(tools, ToolNames):
            return tools
        toolkits: list[Any] = []
        callables: list[Any] = []
        names = cls(_names(tools, toolkits, callables))
        names.toolkits, names.callables = toolkits, callables
        return names

    def covers(self, tool: Any) -> bool:
        """Whether a tool is one of these, even if it has since got a prefix or another name."""
        leads_to = getattr(tool.function, "agent", None) if tool.role == "handoff" else None
        return (
            tool.name in self
            or leads_to in self
            or any(
                tool.function == each
                or (tool.signature and tool.signature is getattr(each, "signature", None))
                for each in self.callables
            )
        )

    def __contains__(self, name: object) -> bool:
        gained = (tool.name for toolkit in self.toolkits for tool in toolkit.tools)
        return super().__contains__(name) or name in gained


def _names(tools: Any, toolkits: list[Any], callables: list[Any]) -> Iterator[str]:
    """What names no tool is refused, since denying it would silently deny nothing."""
    name = getattr(tools, "name", None) or getattr(tools, "__name__", None)
    members = getattr(tools, "tools", None) or tools
    if isinstance(tools, str):
        yield tools
    elif name and (callable(tools) or hasattr(tools, "as_tool")):
        callables.append(tools)
        yield name
    elif isinstance(members, Iterable):
        toolkits += [tools] if hasattr(tools, "prepare") else []
        for member in members:
            yield from _names(member, toolkits, callables)
    elif hasattr(tools, "prepare"):
        raise UsageError(
            f"A policy takes the names of tools, and {tools!r} has none yet. "
            "Give the names, or first `await toolkit.prepare()`."
        )
    else:
        raise UsageError(f"A policy takes the names of tools, and {tools!r} has none.")


@dataclass(frozen=True, kw_only=True)
class ContextPolicy:
    """How long results, long runs and long threads are fitted into a model's context window.

    Long results are paged, and the oldest messages are summarised or dropped. Side effects that
    the model can no longer see are listed in a short note, which is never dropped. A sub-agent
    with the default policy follows that of the agent above it.
    """

    fill: float = 0.75
    """The share of the window that a request may use."""
    summarise_at: float | None = 0.5
    """The share of the window at which a thread's oldest runs are summarised. With None, nothing
    is ever summarised, and old messages are only dropped."""
    result_chars: int | None = None
    """How much of a tool result the model is shown at once. By default it follows the window."""

    def __post_init__(self) -> None:
        for name in ("fill", "summarise_at"):
            share = getattr(self, name)
            fits = isinstance(share, int | float) and 0 < share <= 1
            if not (fits or (share is None and name == "summarise_at")):
                raise UsageError(f"ContextPolicy({name}={share!r}): give a share from 0 to 1.")
        size = self.result_chars
        if size is not None and not (isinstance(size, int) and size > 0):
            raise UsageError(f"ContextPolicy(result_chars={size!r}): give a whole number above 0.")


@dataclass
class State:
    """What `stop_when` sees: all that an agent and its sub-agents have done so far."""

    steps: int = 0
    """How many usable replies the model has given."""
    thoughts: list[str] = field(default_factory=list)
    """The thoughts that the model or the engine wrote, in order."""
    actions: list[Call] = field(default_factory=list)
    """The tool calls that were made, in order."""
    observations: list[Any] = field(default_factory=list)
    """The results of the successful tool calls, and the answers of sub-agents."""
    errors: list[str] = field(default_factory=list)
    """The errors of tool calls and sub-agents, and the corrections sent to the model."""
    answer: Any = None
    """The candidate answer, if there is one yet."""
