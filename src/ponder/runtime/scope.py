"""Where an effect happens: in a scope, of an agent's frame, in one attempt at a run."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

from ponder.core.controls import State
from ponder.core.errors import ReplayMismatch, StoreError, UsageError, describe
from ponder.core.messages import Message
from ponder.core.outcome import Diagnostic
from ponder.runtime.budget import Budget
from ponder.runtime.halts import Failed, Halt, Sealed, Stopped
from ponder.runtime.journal import Journal
from ponder.runtime.loops import LoopWatch
from ponder.runtime.records import Record, digest
from ponder.runtime.spec import Spec
from ponder.tools import Tool

if TYPE_CHECKING:
    from ponder.runtime.branches import Branches
    from ponder.runtime.model_calls import Question
    from ponder.runtime.run import Run

T = TypeVar("T")

_USE_BRANCHES = (
    "That timing can't be replayed. Use run.gather() or run.as_completed(), which also takes a "
    "timeout, and in each branch use the Run that it is given."
)


@dataclass(eq=False)
class Attempt:
    """One pass of the engine over a run's journal, from a start or resume to an end."""

    journal: Journal
    make_run: Callable[[Scope], Run]
    deps: Any = None
    history: list[Message] = field(default_factory=list)
    on_delta: Callable[[str, str | None, str, str], None] | None = None
    """Takes a model call's key and stage, then a delta's kind and text."""
    values: dict[str, Any] = field(default_factory=dict)
    """Results in their own types, by key, for the outcome."""
    tools: dict[str, Tool | None] = field(default_factory=dict)
    """The tool of each call that had no result yet, by key."""
    checking: bool = False
    """This is a test of replay, so a mismatch counts even in work whose result is recorded."""
    progress: asyncio.Event = field(default_factory=asyncio.Event)
    """Set whenever a call or a branch ends."""

    @property
    def strict(self) -> bool:
        return bool(self.journal.start.get("strict"))

    def diagnose(self, diagnostic: Diagnostic) -> None:
        key = "!" + digest(diagnostic.code, diagnostic.message)
        if key not in self.journal:
            self.journal.add("diagnostic", key, **asdict(diagnostic))

    async def flush(self) -> None:
        try:
            await self.journal.flush()
        except StoreError as error:
            raise Failed("store_error", error) from error


@dataclass(eq=False)
class Frame:
    """One agent at work on one task."""

    spec: Spec
    task: Sequence[Message]
    history: Sequence[Message]
    budget: Budget
    parent: Frame | None = None
    state: State = field(default_factory=State)
    tools: dict[str, Tool] = field(default_factory=dict)
    """Every tool, permitted or not."""
    notes: list[str] = field(default_factory=list)
    """For the system prompt, from toolkits and packs."""
    validated: list[Any] = field(default_factory=list)
    """Answers of the agent's own type, which its validators must not see twice."""
    question: Question | None = None
    """The engine's last, if tools were on offer. A stopped run's closing call continues it."""

    def __post_init__(self) -> None:
        self.lineage: tuple[Frame, ...] = (self, *(self.parent.lineage if self.parent else ()))


class Scope:
    """A sequence of effects. An effect's key is the scope's path and its position there."""

    def __init__(self, attempt: Attempt, frame: Frame, path: str, parent: Scope | None) -> None:
        self.attempt, self.frame, self.path, self.parent = attempt, frame, path, parent
        self.journal = attempt.journal
        self.position = self.emitted = 0
        self.sealed = False
        """It is being given up, so it may finish a call that it began, but begin nothing."""
        self.revisited = False
        """It is only being replayed."""
        self.acted = False
        self.page = 4000
        """How much of a result the model was last shown at once."""
        self.hidden: set[str] = set()
        """The shortcuts that the model was last not shown."""
        self.loops = LoopWatch()
        self.branches: list[Branches[Any]] = []
        self.halt: BaseException | None = None
        """What every later effect raises, so that an engine can't swallow it."""
        self._busy: asyncio.Task[Any] | None = None
        self._interrupted = False

    def child(self, key: str, name: str, frame: Frame | None = None) -> Scope:
        return Scope(self.attempt, frame or self.frame, path_of(key, name), self)

    @contextmanager
    def verb(self) -> Iterator[None]:
        """Around each of an engine's effects."""
        self._raise_if_ended()
        if self._busy:
            self.halt = UsageError(f"Two effects ran at once on one Run. {_USE_BRANCHES}")
            raise self.halt
        self._busy = asyncio.current_task()
        try:
            yield
        except (Halt, UsageError) as halt:
            self.halt = halt
            raise
        except asyncio.CancelledError:
            self._interrupted = True
            raise
        finally:
            self._busy = None

    def advance(self, kind: str) -> tuple[str, Record | None]:
        """The next effect's key, and its record if an earlier attempt got this far."""
        self.position += 1
        key = f"{self.path}#{self.position}"
        record = self.journal.get(key)
        if record and record["kind"] != kind:
            raise self.mismatch(key, f"{record['kind']!r}", f"{kind!r}")
        if record is None:
            self.go_live()
            self._check_time()
        return key, record

    def mismatch(self, key: str, recorded: str, now: str) -> ReplayMismatch:
        return ReplayMismatch(
            f"Run {self.journal.run_id} can't be replayed: at {key} the journal has {recorded}, "
            f"but the engine now does {now}. Resume with the agent that started the run, and "
            "read anything that can change, such as the clock, through run.once()."
        )

    @property
    def revisiting(self) -> bool:
        return self.revisited or (self.parent is not None and self.parent.revisiting)

    @property
    def replay_only(self) -> bool:
        inherited = self.parent is not None and self.parent.replay_only
        return self.sealed or self.revisited or inherited

    def go_live(self, *, settling: bool = False) -> None:
        """Before anything that the journal lacks. `settling` a call that has begun is not new."""
        if self.revisiting if settling else self.replay_only:
            raise Sealed

    async def enter(self, body: Callable[[Run], Awaitable[T]]) -> T:
        """Run an engine, branch or scoped tool here, and leave nothing of it running."""
        try:
            try:
                value = await body(self.attempt.make_run(self))
            finally:
                await self._tidy()
        except UsageError:
            raise
        except Exception as error:
            self._check_end(f"nothing more, as it raises {describe(error)}")
            raise
        self._check_end("nothing more")
        return value

    async def revisit(self, work: Awaitable[object]) -> None:
        """Replay finished work, only so that the outcome has its results in their own types."""
        self.revisited = True
        try:
            await work
        except (Halt, Exception) as error:
            if isinstance(error, ReplayMismatch) and self.attempt.checking:
                raise

    def _raise_if_ended(self) -> None:
        if self._interrupted and cancelling():  # such as an effect in a `finally` block
            raise asyncio.CancelledError
        if self._interrupted and not self.halt:
            self.halt = UsageError(f"The engine cancelled an effect itself. {_USE_BRANCHES}")
        if self.halt:
            raise self.halt

    def _check_time(self) -> None:
        for frame in reversed(self.frame.lineage):
            if (left := frame.budget.seconds_left) is not None and left <= 0:
                raise Stopped("seconds", frame)

    def _check_end(self, now: str) -> None:
        self._raise_if_ended()
        if record := self.journal.get(f"{self.path}#{self.position + 1}"):
            raise self.mismatch(record["key"], repr(record["kind"]), now)

    async def _tidy(self) -> None:
        async with AsyncExitStack() as stack:
            for branches in self.branches:
                stack.push_async_callback(branches.close)
            if self._busy:  # in a task that the engine made and left behind
                await cancel([self._busy])


def path_of(key: str, name: str) -> str:
    return f"{key}/{quote(name, safe='', errors='surrogatepass')}"


def cancelling() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


async def cancel(tasks: Sequence[asyncio.Task[Any]]) -> None:
    """Cancel tasks and wait until they are gone."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
