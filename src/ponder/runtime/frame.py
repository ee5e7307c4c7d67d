"""The state of a run in progress: one attempt at it, and a frame for each agent at work."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from ponder.core.controls import ContextPolicy, Limits, State, ToolNames
from ponder.core.errors import StoreError
from ponder.core.messages import Json, Message
from ponder.core.store import Store
from ponder.core.usage import Usage
from ponder.journal.codec import opener_of, read_usage, within
from ponder.journal.history import History
from ponder.journal.log import CallState, Journal
from ponder.journal.records import Asked, Called, Delegated, Once, Result, Start
from ponder.runtime.catalog import SMALL_PACK, Catalog, SearchSettings, called_in
from ponder.runtime.context import Question
from ponder.runtime.halts import Failed
from ponder.runtime.inbox import Inbox
from ponder.runtime.spec import Hooks, Listener, Spec
from ponder.tools import Tool, ToolRegistry

if TYPE_CHECKING:
    from ponder.journal.ledger import Ledger
    from ponder.provenance.tracing import Tracer

DEFAULT_LIMITS = Limits()
LONGEST_CYCLE = 4  # steps

_DEFAULT_POLICY = ContextPolicy()
_DEFAULT_SEARCH = SearchSettings()
_OWN = ("engine", "handoff", "search")  # the roles of the tools that `allow` need not name

Made: TypeAlias = dict[Hashable, list[tuple[CallState, Json]]]
"""One tool's calls and their validated arguments, by a fingerprint of the arguments."""


class Brake:
    """Cancels the task of a run without cutting a side effect short.

    Once it is pulled no new effect begins, and the task is cancelled as soon as the side effects
    under way are finished and stored.
    """

    def __init__(self) -> None:
        self.task: asyncio.Task[Any] | None = None
        self.cause: Literal["caller", "request"] | None = None
        """The caller's own task was cancelled, or someone called `Agent.cancel`."""
        self.phase: Literal["preparing", "driving", "ending"] = "preparing"
        self.under_way = 0
        self._struck = False

    def pull(self, cause: Literal["caller", "request"]) -> None:
        self.cause = cause if self.cause != "caller" else self.cause
        asyncio.get_running_loop().call_soon(self._strike)

    def finish_side_effect(self) -> None:
        self.under_way -= 1
        if self.cause:
            self.pull(self.cause)

    def _strike(self) -> None:
        # A requested cancel is recorded in the run, so it waits until there is one to drive.
        due = self.phase == "driving" or (self.phase == "preparing" and self.cause == "caller")
        if due and self.task and not (self.under_way or self._struck):
            self._struck = self.task.cancel()


class Audience(Protocol):
    """Those who listen to a run. events.py implements this."""

    @property
    def wants_deltas(self) -> bool: ...

    def delta(self, key: str, question: Question, kind: str, text: str) -> None: ...

    def progress(self, call: Called, done: float, total: float | None, message: str) -> None: ...


class StandIn(Protocol):
    """Takes the place of the world outside a run, as a recording does in a backtest.

    A hook can't: it sits outside the hooks of sub-agents, approval and the check for repeats.
    """

    def result(self, tool: Tool, call: CallState) -> Result | None:
        """The result of a call that is about to run. None lets the tool run."""

    def value(self, name: str, agent: str) -> Once | None:
        """The record for an agent's `once` of this name. None lets its function run."""


@dataclass(eq=False)
class Attempt:
    """One pass of the engine over a run's journal, from a start or a resume to an end."""

    journal: Journal
    store: Store
    make_run: Callable[[Any], Any]
    """Makes the `Run` of a scope."""
    past: History
    history: list[Message]
    deps: Any = None
    brake: Brake = field(default_factory=Brake)
    stand_in: StandIn | None = None
    inbox: Inbox | None = None
    """Where to look for messages that steer this run."""
    audience: Audience | None = None
    subscribe: Callable[[Listener, str], None] | None = None
    """Lets a sub-agent's own listener hear the work that has the given key."""
    values: dict[str, Any] = field(default_factory=dict)
    """Results in their own types, by their records' keys."""
    tools: dict[str, Tool | None] = field(default_factory=dict)
    """The tool of each call, by the call's key."""
    made: dict[str, Made] = field(default_factory=dict)
    """The calls to tools that must not repeat, by tool name."""
    elsewhere: list[CallState] = field(default_factory=list)
    """The calls that the thread's other runs made, or got pending, while this one was open."""
    ledger: Ledger | None = None
    """The run's side effects, once a chat has needed a note of them."""
    tracer: Tracer | None = None
    """Finds where arguments came from, once a call has needed that."""
    described: dict[str, Any] = field(default_factory=dict)
    """What untrusted tools and their toolkits say of themselves, by a name for each."""
    progress: asyncio.Event = field(default_factory=asyncio.Event)
    """Set whenever a tool call or a branch ends."""

    async def flush(self) -> None:
        try:
            await self.journal.flush()
        except StoreError as error:
            raise Failed("store_error", error) from error

    async def check_inbox(self) -> None:
        """Take in the messages that steer this run."""
        try:
            if self.inbox:
                await self.inbox.deliver(self.journal)
        except StoreError as error:
            raise Failed("store_error", error) from error


class Budget:
    """What one agent and its sub-agents have spent, in earlier attempts too."""

    def __init__(self, limits: Limits, journal: Journal, scope: str, *, fresh: bool = False):
        self.limits, self._journal, self._scope = limits, journal, scope
        self.asking = 0
        """Model calls under way. They count at once, so that branches can't overshoot."""
        self._turns = self._tokens = 0
        self._cost, self._usage = Decimal(0), Usage()
        self._counted = self._summed = len(journal.of_kind(Asked)) if fresh else 0
        self._deadline: float | None = None
        if limits.seconds:
            began = journal[opener_of(scope)] if scope else journal.start
            self._deadline = time.monotonic() + limits.seconds - journal.seconds(since=began.at)

    @property
    def seconds_left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    @property
    def usage(self) -> Usage:
        asks = self._journal.of_kind(Asked)
        for ask in asks[self._summed :]:
            if within(ask.key, self._scope):
                usage = read_usage(ask.usage)
                self._usage += usage
                self._tokens += usage.total_tokens or ask.estimate or 0
                self._cost += usage.cost or 0
        self._summed = len(asks)
        return self._usage

    def exhausted(self) -> str | None:
        """The name of a limit that leaves no room for another model call."""
        limits = self.limits
        if (limits.cost or limits.tokens) and self.usage:
            # By its digits, since the float 0.02 is a little more than two cents.
            if limits.cost and self._cost >= Decimal(str(limits.cost)):
                return "cost"
            if limits.tokens and self._tokens >= limits.tokens:
                return "tokens"
        if limits.turns and self._binds("turns"):
            asks = self._journal.of_kind(Asked)
            for ask in asks[self._counted :]:
                self._turns += within(ask.key, self._scope) and (ask.usage.get("turns") or 1)
            self._counted = len(asks)
            if self._turns + self.asking >= limits.turns:
                return "turns"
        return None

    def may_delegate(self) -> bool:
        if self.limits.delegations is None or not self._binds("delegations"):
            return True
        return len(self._journal.of_kind(Delegated, self._scope)) < self.limits.delegations

    def _binds(self, name: str) -> bool:
        """A sub-agent's default gives way to the run's own limit, which may have been raised."""
        return not self._scope or getattr(self.limits, name) != getattr(DEFAULT_LIMITS, name)


@dataclass(eq=False)
class Frame:
    """One agent at work on one task."""

    spec: Spec
    task: Sequence[Message]
    history: Sequence[Message]
    budget: Budget
    parent: Frame | None = None
    in_thread: bool = True
    """It is shown the thread's earlier turns."""
    speaks: bool = True
    """It has the conversation: it is the agent that was called, or was handed it by that one."""
    state: State = field(default_factory=State)
    tools: dict[str, Tool] = field(default_factory=dict)
    """Every tool, permitted or not."""
    permitted: list[Tool] = field(default_factory=list)
    catalog: Catalog | None = None
    """Set if the permitted tools are too many to show."""
    notes: list[str] = field(default_factory=list)
    """For the system prompt, from toolkits and packs."""
    examples: list[str] = field(default_factory=list)
    """The parts of those notes that are only for small models."""
    briefs: list[str] = field(default_factory=list)
    """Those of the notes that came from `Run.brief`."""
    shared: tuple[str, ...] = ()
    """The briefs, its own or from above, that go on to the sub-agents that see the thread."""
    validated: list[Any] = field(default_factory=list)
    """Answers of the agent's own type, which its validators must not see twice."""
    question: Question | None = None
    """The engine's last, if tools were on offer. A stopped run's closing call continues it."""
    blocked: bool = False
    """A hook refused the closing call, so later turns must not be sent what it held."""
    unguarded: Sequence[Hooks] | None = None
    """The packs whose `after` step the best answer so far has yet to pass. None for all."""
    start: Start | None = None
    """The run's context and documents, as a sub-agent's hooks or a reviewer left them."""

    def __post_init__(self) -> None:
        self.start = self.parent.start if self.parent else None
        self.lineage: tuple[Frame, ...] = (self, *(self.parent.lineage if self.parent else ()))
        self.tool_search: SearchSettings = (
            self.parent.tool_search if self.parent else _DEFAULT_SEARCH
        )
        policies = (frame.spec.policy for frame in self.lineage)
        self.policies = [each for each in policies if each.deny or each.allow is not None]

    @property
    def context_policy(self) -> ContextPolicy:
        """The agent's own. A sub-agent that has the default follows the agent above it."""
        own = self.spec.context_policy
        return self.parent.context_policy if self.parent and own == _DEFAULT_POLICY else own

    @property
    def hears(self) -> bool:
        """Whether it is given the messages that the user sends during the run."""
        return all(frame.in_thread or frame.spec.inner for frame in self.lineage)

    def permits(self, tool: Tool) -> bool:
        """Whether the policies of this agent and of all above it let it call a tool."""
        for policy in self.policies:
            allowed = policy.allow is None or tool.name in policy.allow or tool.role in _OWN
            if ToolNames.of(policy.deny).covers(tool) or not allowed:
                return False
        return True

    def open_catalog(self, attempt: Attempt) -> None:
        """Give the agent a search for its tools, if they are too many to show."""
        self.catalog = None
        if (most := self.tool_search.above) is not None and len(self.permitted) > most:
            packs = (ToolRegistry(pack.tools) for each in self.lineage for pack in each.spec.packs)
            pinned = {tool.name for tools in packs if len(tools) <= SMALL_PACK for tool in tools}
            used = [effect.tool for effect in attempt.past.side_effects()]
            used += called_in([*self.history, *self.task])
            parts = self.permitted, self.tool_search, self.spec.prompts, attempt.journal
            catalog = Catalog(*parts, taken=self.tools, pinned=pinned, used=used)
            self.catalog = catalog if self.permits(catalog.search) else None

    def limit(self, name: str) -> int | None:
        """The size limit `name`, as the nearest agent that changed it from its default has it."""
        default: int | None = getattr(DEFAULT_LIMITS, name)
        for frame in self.lineage:
            if (limit := getattr(frame.spec.limits, name)) != default:
                return limit  # type: ignore[no-any-return]
        return default


class LoopWatch:
    """Notices a model that goes round in circles. A call whose result changes is progress."""

    def __init__(self) -> None:
        self._steps: deque[object] = deque(maxlen=2 * LONGEST_CYCLE)
        self.repeated = False
        """The last step succeeded, and repeated the one before it or closed a cycle."""
        self.strikes = 0
        """How many steps in a row have ended in a loop. One earns a warning, two a stop."""
        self.polling = False
        """The last step only called repeatable tools, with success, as one who waits would."""

    def see(self, step: object, *, failed: bool, polling: bool) -> None:
        is_new = step not in self._steps
        self._steps.append(step)
        if is_new:
            self.strikes, self.repeated, self.polling = 0, False, polling
            return
        last = list(self._steps)
        cycles = (last[-2 * n : -n] == last[-n:] for n in range(2, len(last) // 2 + 1))
        looping = last[-3:] == [step] * 3 or (len(last) > 3 and any(cycles))
        self.strikes = self.strikes + 1 if looping else 0
        self.repeated = (looping or last[-2:] == [step, step]) and not failed
        self.polling = polling
