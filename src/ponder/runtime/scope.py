"""A scope is one sequence of effects. It matches them to their records and decides what may run."""

from __future__ import annotations

import asyncio
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, Protocol, TypeVar

from ponder.core.errors import ReplayMismatch, UsageError, describe
from ponder.core.outcome import Diagnostic
from ponder.core.pauses import Reject
from ponder.journal.codec import belongs_to, digest, effect_key, scope_path
from ponder.journal.records import (
    Asked,
    Branched,
    Called,
    Delegated,
    Effect,
    Patched,
    Reserved,
    Waiting,
)
from ponder.runtime.frame import Attempt, Frame, LoopWatch
from ponder.runtime.halts import Halt, Sealed, Stopped, cancel, cancelling
from ponder.runtime.matching import fits, name_of, number_of, told, unanswered
from ponder.runtime.spec import Body, Hooks
from ponder.tools import Tool

E = TypeVar("E", bound=Effect)

_ORDERED = (Called, Delegated, Branched)  # these can hold side effects, so their order is fixed
_USE_BRANCHES = (
    "That timing can't be replayed. Use run.gather() or run.as_completed(), which also takes a "
    "timeout, and in each branch use the Run that it is given."
)


class Pass(IntEnum):
    """What a scope may do about an effect that the journal lacks. Its children inherit this."""

    LIVE = 0
    WINDING_DOWN = 1
    """It may finish a tool call that it started, but begin nothing."""
    REPLAY = 2
    """It may only read what is recorded."""
    CHECK = 3
    """As `REPLAY`, and any difference from the journal is an error, in finished work too."""


@dataclass(slots=True, eq=False)
class Hook:
    """One hook of a pack, with the frame of the agent that uses the pack."""

    point: Literal["on_input", "around_ask", "around_call", "gate", "on_question", "on_output"]
    pack: Hooks
    owner: Frame


@dataclass(slots=True)
class Interception:
    """A hook at work on one model call, tool call or output."""

    owner: Frame
    """Of the agent that uses the pack."""
    frame: Frame
    """Of the agent at work."""
    tool: Tool | None = None
    require_approval: Callable[[], None] | None = None
    require_review: Callable[[], None] | None = None


class Closeable(Protocol):
    async def close(self) -> None: ...


class Scope:
    """The effects of one engine, branch, scoped tool or hook.

    Use it with `with` around each effect. That refuses two at once, and makes a halt stick, so
    that an engine can't swallow it and go on.
    """

    def __init__(self, attempt: Attempt, frame: Frame, path: str, parent: Scope | None) -> None:
        self.attempt, self.frame, self.path, self.parent = attempt, frame, path, parent
        self.journal = attempt.journal
        self.own_pass = Pass.LIVE
        self.hooks: tuple[Hook, ...] = parent.hooks if parent else ()
        self.held: bool = parent.held if parent else False
        """A pack must see the model's text first, so it is not streamed."""
        self.aside: bool = parent.aside if parent else False
        """This is a hook's or a summary's work, which replay skips, so it leaves no other trace."""
        self.may_pause: bool = parent.may_pause if parent else True
        self.finished: bool = parent.finished if parent else False
        """An earlier attempt took this work to its end."""
        self.interception: Interception | None = parent.interception if parent else None
        self.pack = ""
        """The pack whose step is running here. Its name goes before those of its effects."""
        self.guarding = False
        """A `before` step or a hook is running, so a stop means that it refused the input."""
        self.emitted = 0
        self.acted = False
        self.page = 4000
        """How much of a result the model was last shown at once."""
        self.hidden: set[str] = set()
        """The shortcut tools that the model was last not shown."""
        self.loops = LoopWatch()
        self.branches: list[Closeable] = []
        self.halt: BaseException | None = None
        self._busy: asyncio.Task[Any] | None = None
        self._interrupted = False
        self._patches: Counter[str] | None = None
        self._asking: Reserved | None = None  # the latest model call that had no record
        self._recorded = self.journal.effects(path)
        if self.journal.of_kind(Reserved):
            self._recorded = [*self._recorded, *unanswered(self.journal, path)]
        recorded = sorted((number_of(record), record) for record in self._recorded)
        self._unclaimed = deque(recorded)
        self._claimed: dict[int, tuple[type, str]] = {}  # the records taken that lie past `_floor`
        self._unnamed: list[Effect] = []  # the format 1 records taken since `_floor`
        self._last = recorded[-1][0] if recorded else 0  # the highest number in use
        self._gaps = sorted({*range(1, self._last)} - {number for number, _ in recorded})
        self._position = 0  # the number of the effect that was claimed last
        self._floor = 0  # and of the last tool call, delegation or group of branches

    def child(self, key: str, name: str, frame: Frame | None = None) -> Scope:
        return Scope(self.attempt, frame or self.frame, scope_path(key, name), self)

    @property
    def speaks(self) -> bool:
        """Whether this is the main scope of the agent that has the conversation."""
        return self.frame.speaks and (self.parent is None or self.parent.frame is not self.frame)

    @property
    def mode(self) -> Pass:
        mode, scope = self.own_pass, self.parent
        while scope:
            mode, scope = max(mode, scope.own_pass), scope.parent
        return max(mode, Pass.WINDING_DOWN) if self.attempt.brake.cause else mode

    @property
    def unclaimed(self) -> list[Effect]:
        """The recorded effects that the engine has yet to come to."""
        return [record for _, record in self._unclaimed]

    @property
    def ahead(self) -> list[Effect]:
        """Those of them that it has not passed over."""
        return [r for n, r in self._unclaimed if n > self._position or isinstance(r, _ORDERED)]

    def go_live(self, *, settling: bool = False) -> None:
        """Raise `Sealed` unless this scope may run an unrecorded effect.

        A scope that is winding down may still be `settling` a tool call that it started.
        """
        if (mode := self.mode) and not (settling and mode is Pass.WINDING_DOWN):
            raise Sealed

    def __enter__(self) -> None:
        self._raise_if_ended()
        if self._busy:
            self.halt = UsageError(f"Two effects ran at once on one Run. {_USE_BRANCHES}")
            raise self.halt
        self._busy = asyncio.current_task()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._busy = None
        if isinstance(error, (Halt, UsageError)):
            self.halt = error
        elif isinstance(error, asyncio.CancelledError):
            self._interrupted = True

    # Matching effects to records

    def claim(self, kind: type[E], name: str, detail: str | None = None) -> tuple[str, E | None]:
        """The key of the engine's next effect, and its record if an earlier attempt made it.

        Tool calls, delegations and branches must come in their recorded order. Any other effect
        takes the first unclaimed record of its kind and name, and is new if there is none.
        `detail` is a question's prompt or a model call's stage, which unnamed records have too.
        """
        found, ordered = None, kind in _ORDERED
        if kind is Called and self._gaps and self._gap_is_next():
            number = self._new(self._gaps.pop(0))
        elif self._unclaimed and (found := self._find(kind, name, detail)):
            self._unclaimed.remove(found)
            self._position = number = found[0]
            self._claimed[number] = kind, name
            self._unnamed += [found[1]] if name_of(found[1]) is None else []
            if found[1].key not in self.journal:  # it was only reserved
                number, found = self._new(number), None
        else:
            self._last += 1
            self._position = self._last if ordered else self._position  # even if it can't run now
            number = self._new(self._last)
            if kind is Asked:
                self._asking = Reserved(key=effect_key(self.path, number), name=name, stage=detail)
        if ordered:
            self._position = self._floor = number
            self._unnamed.clear()
            if self._claimed:
                self._claimed = {n: each for n, each in self._claimed.items() if n > number}
        return effect_key(self.path, number), found and found[1]  # type: ignore[return-value]

    def named(self, name: str) -> str:
        return f"{self.pack}/{name}" if self.pack else name

    def reached(self) -> Callable[[str], bool]:
        """A test of whether the engine has come to a key. In a replay the journal runs ahead."""
        ahead = {record.key for _, record in self._unclaimed}
        start = len(self.path)
        return lambda key: key[:start] + key[start:].split("/")[0].split(":")[0] not in ahead

    def patched(self, name: str) -> bool:
        """False where an earlier attempt went past this point without recording that it did."""
        self._patches = self._patches or Counter()
        self._patches[name] += 1
        tag = f"{digest(name, size=4)}-{self._patches[name]}"
        if self.journal.get(Patched, self.path, tag):
            return True
        if self.finished or any(number > self._floor for number, _ in self._unclaimed):
            return False
        if self.mode is Pass.LIVE:
            self.journal.add(Patched(), self.path, tag)
        return True

    def mismatch(self, key: str, recorded: str, now: str) -> ReplayMismatch:
        return ReplayMismatch(
            f"Run {self.journal.run_id} can't be replayed: at {key} the journal has {recorded}, "
            f"but the engine now does {now}. Resume with the agent that started the run, or "
            "put the change behind run.patched(). Give effects of one kind a name= each, and "
            "read anything that can change, such as the clock, through run.once().",
            key,
            recorded,
            now,
        )

    def _find(self, kind: type[Effect], name: str, detail: str | None) -> tuple[int, Effect] | None:
        """The record for an effect, or None if it is new. Raises if that can't be told."""
        passed, next_call = None, None
        for entry in self._unclaimed:
            number, record = entry
            if isinstance(record, _ORDERED):
                if kind in _ORDERED:
                    if type(record) is kind and name_of(record) in (name, None):
                        return entry
                    now = f"{name}(...)" if kind is Called else f"{kind.kind!r} ({name})"
                    raise self.mismatch(record.key, told(record), now)
                next_call = next_call or entry
            elif type(record) is kind and fits(record, name, detail):
                if self._is_anothers(record, name, detail):
                    continue
                # Without a name, a record is known only by its place between two calls.
                if number > self._floor and not (next_call and name_of(record) is None):
                    return entry
                if number <= self._floor and self._has_moved(record, detail):
                    passed = entry
        later = (entry for entry in self._unclaimed if entry[0] > self._position)
        if not passed and (ahead := next(later, next_call)):
            # If it fits a record that was taken, then which of the two effects is the new one?
            earlier = (each for number, each in self._claimed.items() if number < ahead[0])
            taken = (kind, name) in earlier or any(
                type(record) is kind and fits(record, name, detail) for record in self._unnamed
            )
            if (taken and kind not in _ORDERED) or self.mode is Pass.CHECK:
                now = f"another {kind.kind!r}" + " that it can't tell from the last" * taken
                raise self.mismatch(ahead[1].key, told(ahead[1]), now)
        return passed

    def _is_anothers(self, record: Effect, name: str, prompt: str | None) -> bool:
        """Whether a question shares its name with one that has the very words being asked."""
        return (
            isinstance(record, Waiting)
            and prompt not in (None, record.prompt)
            and any(
                isinstance(other, Waiting) and (other.name, other.prompt) == (name, prompt)
                for _, other in self._unclaimed
            )
        )

    def _has_moved(self, record: Effect, detail: str | None) -> bool:
        """Whether a record from before the last call is this effect's, and not a removed one's.

        That takes a name that no other record has, and for a question the same words too.
        """
        if not name_of(record) or (
            isinstance(record, Waiting) and detail not in (None, record.prompt)
        ):
            return False
        alike = (each for each in self._recorded if type(each) is type(record))
        return sum(name_of(each) == name_of(record) for each in alike) == 1

    def _gap_is_next(self) -> bool:
        """Whether the next tool call is one that a fork took out from among parallel ones."""
        calls = (number for number, record in self._unclaimed if isinstance(record, _ORDERED))
        return bool(self._gaps[0] < next(calls, self._last))

    def _new(self, number: int) -> int:
        self.go_live()
        for frame in reversed(self.frame.lineage):
            if (left := frame.budget.seconds_left) is not None and left <= 0:
                raise Stopped("seconds", frame)
        if self.parent and self.parent._asking:
            self.parent._reserve(self.path)
        return number

    def _reserve(self, inner: str) -> None:
        """Record which model call a hook's or a summary's effects are for, if its reply does not.

        Otherwise a deploy could give its key, and so a person's answer, to another call.
        """
        ask = self._asking
        if ask and belongs_to(inner, ask.key):
            self._asking = None
            if ask.key not in self.journal:
                self.journal.add(Reserved(name=ask.name, stage=ask.stage or None), ask.key)

    # Running code in the scope

    async def enter(self, body: Body) -> Any:
        """Run an engine, branch or scoped tool here, and leave nothing of it running."""
        try:
            try:
                value = await body(self.attempt.make_run(self))
            finally:
                await self.tidy()
        except UsageError:
            raise
        except Exception as error:
            self._check_end(f"nothing more, as it raises {describe(error)}")
            raise
        self._check_end("nothing more")
        return value

    async def revisit(self, work: Awaitable[object]) -> None:
        """Replay finished work, only so that the outcome has its results in their own types."""
        self.own_pass, self.finished = max(self.own_pass, Pass.REPLAY), True
        try:
            await work
        except (Halt, Exception) as error:
            if isinstance(error, ReplayMismatch) and self.mode is Pass.CHECK:
                raise

    async def tidy(self) -> None:
        """Close the branches, and cancel the effect, that the scope's code left behind."""
        if self.branches or self._busy:
            async with AsyncExitStack() as stack:
                for branches in self.branches:
                    stack.push_async_callback(branches.close)
                if self._busy:
                    await cancel([self._busy])

    def warn(self, code: str, message: str, remedy: str) -> None:
        self.journal.diagnose(Diagnostic(code, "warning", message, remedy))

    def _raise_if_ended(self) -> None:
        if self._interrupted and cancelling():  # such as an effect in a `finally` block
            raise asyncio.CancelledError
        if self._interrupted and not self.halt:
            self.halt = UsageError(f"The engine cancelled an effect itself. {_USE_BRANCHES}")
        if self.halt:
            raise self.halt

    def _check_end(self, now: str) -> None:
        """Refuse to end before a recorded side effect, and report any other skipped record."""
        self._raise_if_ended()
        left = self.unclaimed
        if ordered := next((record for record in left if isinstance(record, _ORDERED)), None):
            raise self.mismatch(ordered.key, told(ordered), now)
        for record in left:
            why = f"The engine no longer does {told(record)}, which is recorded at {record.key}."
            skipped = Diagnostic("effect_skipped", "info", why, "Check the change to its code.")
            if self.mode is Pass.CHECK and not self.journal.has_diagnostic(skipped):
                raise self.mismatch(record.key, told(record), now)
            if self.mode is Pass.LIVE:
                self.journal.diagnose(skipped)
                if record in self.journal.open_pauses() and isinstance(record, Waiting):
                    self.journal.add_answer(record, Reject("It is no longer asked."))
