"""The state of a plan under way: each step's result, and which results a new plan may reuse."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from hashlib import blake2b
from itertools import count
from typing import Any, NamedTuple

from ponder.core.codec import as_text, decode, preserve
from ponder.core.errors import ToolError, describe
from ponder.core.messages import Call, Message
from ponder.core.outcome import PlanStep
from ponder.core.text import clip
from ponder.engines.graph import REFERENCE, Task
from ponder.engines.stage import attach, excerpt, is_partial
from ponder.runtime import Branch, Chat
from ponder.tools import Tool

LONGEST_INLINE = 6000  # characters of one result in a prompt


class StepResult(NamedTuple):
    """What a finished step gave: its value, and the text that a model reads of it."""

    value: Any
    text: str
    final: bool
    """The step had a side effect or asked a person, so it must not run again."""


class CallFailed(ToolError):
    """A step's tool call failed. The model reads the message, and the trace shows `detail`."""

    def __init__(self, message: str, detail: str | None) -> None:
        super().__init__(message)
        self.detail = detail


@dataclass
class Entry:
    """A row of the step table."""

    task: Task
    step: PlanStep
    origin: str
    """Its work, with each reference spelt out, so that ids and results make no difference."""
    waits: bool = False
    """It comes after new work, which an earlier plan's reads can't have seen."""
    text: str | None = None
    """Its result or error as a model reads it."""
    identities: Sequence[str] = ()
    """Once it is done: its work with the references filled in."""
    final: bool = False
    stale: bool = False
    """Something may have changed what it read."""
    ended: int = 0
    """Its place in the order in which steps ended."""


@dataclass
class Progress:
    """The steps of all of a run's plans so far. The functions in `plan` take and update one."""

    entries: dict[str, Entry] = field(default_factory=dict)
    """The step table, by id."""
    chat: Chat | None = None
    """The conversation with the planner."""
    feedback: str = ""
    """What a person or a review wants from the next plan."""
    undone: list[str] = field(default_factory=list)
    """After an undo, a line on each write."""
    plans: int = 0
    """How many plans have been adopted."""

    _latest: list[tuple[Task, str]] = field(default_factory=list)
    """The last plan's steps as they were written, each with the id that it was given."""
    _ended: Iterator[int] = field(default_factory=lambda: count(1))

    def done(self, id: str) -> bool:
        """Whether the step with this id has succeeded."""
        return id in self.entries and self.entries[id].step.status == "done"

    def finished(self) -> dict[str, Entry]:
        """The steps that succeeded, by their work. Of several with the same work, the latest."""
        return {work: entry for entry in self.ended() for work in entry.identities}

    def ended(self) -> list[Entry]:
        """The steps that succeeded or failed, in the order in which they did."""
        return sorted((e for e in self.entries.values() if e.ended), key=lambda e: e.ended)

    def dead_end(self, plan: Sequence[Task]) -> str | None:
        """The stop reason, if a step failed and `plan` has nothing new to try. Otherwise None."""
        if all(self.entries[id].step.status != "failed" for _, id in self._latest):
            return None
        done = {task.work() for task, id in self._latest if self.done(id)} | self.finished().keys()
        undone = {(task.work(), *task.inputs()) for task, id in self._latest if not self.done(id)}
        left = {(task.work(), *task.inputs()) for task in plan if task.work() not in done}
        return "same_plan" if left == undone else None if left else "step_failed"

    def reads(self) -> list[Entry]:
        """The steps that succeeded without a side effect, and so can safely run again."""
        return [e for id, e in self.entries.items() if self.done(id) and not e.final]

    def asks_for_stale(self, plan: Sequence[Task]) -> bool:
        """Whether a plan repeats a read whose result may have changed."""
        stale = {entry.task.work() for entry in self.reads() if entry.stale}
        return any(task.work() in stale for task in plan)

    def adopt(
        self, plan: Sequence[Task], *, in_order: bool = False, reread: bool = True
    ) -> list[Task]:
        """Add a plan to the table, and return its steps that are still to do.

        A step whose id is taken by other work, or by a stale result, gets a new id. Without
        `reread`, no result counts as stale.
        """
        names: dict[str, str] = {}
        origins: dict[str, str] = {}
        by_id, finished = {task.id: task for task in plan}, self.finished()
        made = {entry.origin: id for id, entry in self.entries.items() if entry.final}
        first_new = next((i for i, t in enumerate(plan) if t.work() not in finished), len(plan))
        after_new = {task.id for task in plan[first_new + 1 :]} if in_order else set()
        for entry in () if reread else self.entries.values():
            entry.stale = False
        order = TopologicalSorter({task.id: task.inputs() for task in plan}).static_order()
        for task in (by_id[id] for id in order if id in by_id):
            needs = tuple(names.get(need, need) for need in task.inputs())
            origin = task.renamed(origins).work()
            origins[task.id] = blake2b(ascii(origin).encode(), digest_size=8).hexdigest()
            waits = reread and (task.id in after_new or not all(map(self.done, needs)))
            if waits and task.references() and origin in made:
                names[task.id] = made[origin]  # with inputs read afresh, it would pass for new
                continue
            moved, name, old = task.renamed(names), task.id, self.entries.get(task.id)
            outdated = old and self.done(name) and not old.final and (old.stale or waits)
            if old and (outdated or old.task.work() != moved.work()):
                free = (f"{task.id}-{number}" for number in count(2))
                name = next(each for each in free if each not in self.entries and each not in by_id)
            names[task.id] = name
            if not self.done(name):
                args = moved.arguments if task.tool else None
                step = PlanStep(name, task.description, needs=needs, tool=task.tool, arguments=args)
                self.entries[name] = Entry(
                    replace(moved, id=name, needs=needs), step, origin, waits
                )
        self._latest = [(task, names[task.id]) for task in plan]
        self.plans, self.feedback = self.plans + 1, ""
        return [self.entries[id].task for _, id in self._latest if not self.done(id)]

    def resolve(self, task: Task) -> Task:
        """The task with its references filled in. One that is a whole value keeps its type."""

        def value(found: re.Match[str]) -> Any:
            return found[0] if found[1] in task.literal else self._follow(found)

        def fill_in(text: str) -> Any:
            if whole := REFERENCE.fullmatch(text):
                return value(whole)
            return REFERENCE.sub(lambda found: as_text(value(found)), text)

        return task.rewritten(fill_in)

    def partial_input(self, task: Task) -> str | None:
        """A reference in the task that would pass off a query's first rows as all of them."""
        for found in task.references():
            value, parts = self.entries[found[1]].step.result, found[2].split(".")[1:]
            # A sub-task's model can read the flag of a whole result. A tool would not look.
            whole = parts == ["rows"] or (not parts and task.tool)
            if is_partial(value) and (whole or found[2].startswith(".rows.-")):
                return found[0]
        return None

    def finish(
        self, branch: Branch[StepResult], tools: Mapping[str, Tool], *, in_order: bool = False
    ) -> PlanStep:
        """Record how a step ended."""
        entry = self.entries[branch.name]
        step = replace(entry.step, time=branch.time, seconds=branch.seconds)
        if branch.value is None:
            text = describe(branch.error or ToolError())
            detail = branch.error.detail if isinstance(branch.error, CallFailed) else None
            entry.step = replace(step, status="failed", error=detail or text)
        else:
            result, text, entry.final = branch.value
            entry.step = replace(step, status="done", result=decode(preserve(result)))
            entry.identities = self.resolve(entry.task).identities(tools)
            # A repeatable tool can write too, so it outdates the steps that it came after.
            for earlier in self.ended() if in_order and step.tool else self._rows(entry.task.needs):
                earlier.stale = True
        entry.text, entry.ended = text, next(self._ended)
        return entry.step

    def summary(self, ids: Sequence[str] | None = None, *, attached: bool = False) -> str:
        """One line for each step, or for those in `ids`, with its status and result.

        A long result is cut short, and more so if it is also `attached`.
        """
        shorten = excerpt if attached else clip
        lines = (
            f"{e.step.id}. {e.step.description} [{e.step.status}] "
            + shorten(e.text or "", LONGEST_INLINE)
            for e in self._rows(ids)
        )
        return "\n".join(line.strip() for line in lines)

    def attachments(self, ids: Sequence[str] | None = None) -> list[Message]:
        """The results that `summary` cuts short, in full, as messages for a chat."""
        results = [
            (Call(e.task.tool or "step", e.task.arguments), e.text or "") for e in self._rows(ids)
        ]
        return attach(results, LONGEST_INLINE)

    def _rows(self, ids: Sequence[str] | None) -> list[Entry]:
        return [self.entries[id] for id in (self.entries if ids is None else ids)]

    def _follow(self, reference: re.Match[str]) -> Any:
        value = self.entries[reference[1]].step.result
        for part in reference[2].split(".")[1:]:
            try:
                value = value[int(part) if isinstance(value, list) else part]
            except (LookupError, TypeError, ValueError):
                raise ToolError(f"{reference[0]}: that result has no part {part!r}.") from None
        return deepcopy(value)  # a tool may change what it is given, and a replay would not
