"""A plan as data: its steps, the references between them, and what makes it unsound."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from itertools import count
from typing import Annotated, Any

from pydantic import BaseModel, Field, WithJsonSchema, create_model
from pydantic.json_schema import SkipJsonSchema

from ponder.core.codec import as_text, decode, encode, plain, preserve
from ponder.core.errors import ToolError, describe
from ponder.core.messages import Json
from ponder.core.outcome import PlanStep
from ponder.core.text import clip
from ponder.engines.stage import Itemised
from ponder.runtime import Branch, Chat
from ponder.tools import Tool

_REFERENCE = re.compile(r"\{\{ ?([\w-]+)((?:\.[^.{}]+?)*) ?\}\}")  # {{id}} or {{id.rows.0}}


@dataclass(frozen=True)
class Task:
    """A step as planned: a direct call if it has a `tool`, and else a sub-task for an engine."""

    id: str
    description: str
    tool: str | None = None
    arguments: Json = field(default_factory=dict)
    needs: tuple[str, ...] = ()

    def inputs(self) -> tuple[str, ...]:
        """The steps that it needs, whether it lists them or only refers to them."""
        return tuple(dict.fromkeys([*self.needs, *self.references()]))

    def references(self) -> list[str]:
        texts: list[str] = []
        self.rewritten(texts.append)
        return [found[1] for text in texts for found in _REFERENCE.finditer(text)]

    def work(self) -> str:
        """What it does, however it is named or described."""
        if self.tool:
            return f"{self.tool}({_sorted_json(self.arguments)})"
        return " ".join(self.description.casefold().split()).rstrip(".")

    def identities(self, tools: Mapping[str, Tool]) -> list[str]:
        """Its work as written, and as its tool reads it: to that, "5" and 5 can be the same."""
        if self.tool and self.tool in tools:
            with suppress(ToolError):
                valid = tools[self.tool].validate(self.arguments)
                return [self.work(), replace(self, arguments=valid).work()]
        return [self.work()]

    def rewritten(self, change: Callable[[str], Any]) -> Task:
        if self.tool:
            return replace(self, arguments=_map_text(self.arguments, change))
        return replace(self, description=as_text(change(self.description)))


@dataclass
class Progress:
    """Every step of every plan so far."""

    tasks: dict[str, Task] = field(default_factory=dict)
    steps: dict[str, PlanStep] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    """Each result or error as a model reads it."""
    finished: dict[str, str] = field(default_factory=dict)
    """From work that is done, with its references filled in, to the step that did it."""
    chat: Chat | None = None
    """The conversation with the planner."""
    feedback: str = ""
    """What a person or a review wants from the next plan."""
    plans: int = 0
    """How many have been adopted."""

    _latest: list[tuple[Task, str]] = field(default_factory=list)
    """The last plan's steps as they were written, each with the id that it was given."""

    def dead_end(self, plan: Sequence[Task]) -> str | None:
        """After a failure, the stop reason if a new plan would only do the same, or nothing."""
        if all(self.steps[id].status != "failed" for _, id in self._latest):
            return None
        done = {task.work() for task, id in self._latest if self.done(id)} | self.finished.keys()
        undone = {(task.work(), *task.inputs()) for task, id in self._latest if not self.done(id)}
        left = {(task.work(), *task.inputs()) for task in plan if task.work() not in done}
        return "same_plan" if left == undone else None if left else "step_failed"

    def done(self, id: str) -> bool:
        return id in self.steps and self.steps[id].status == "done"

    def adopt(self, plan: Sequence[Task]) -> list[Task]:
        """Take on a plan, and return its steps that are still to do.

        A new plan may use an old id for other work, so such a step is renamed.
        """
        names: dict[str, str] = {}

        def renamed(found: re.Match[str]) -> str:
            return "{{" + names.get(found[1], found[1]) + found[2] + "}}"

        by_id = {task.id: task for task in plan}
        order = TopologicalSorter({task.id: task.inputs() for task in plan}).static_order()
        for task in (by_id[id] for id in order if id in by_id):
            needs = tuple(names.get(need, need) for need in task.inputs())
            moved = task.rewritten(lambda text: _REFERENCE.sub(renamed, text))
            name = task.id
            if name in self.tasks and self.tasks[name].work() != moved.work():
                free = (f"{task.id}-{number}" for number in count(2))
                name = next(each for each in free if each not in self.tasks and each not in by_id)
            names[task.id] = name
            if not self.done(name):
                self.tasks[name] = replace(moved, id=name, needs=needs)
                self.steps[name] = PlanStep(name, task.description, needs=needs, tool=task.tool)
                self.texts.pop(name, None)
        self._latest = [(task, names[task.id]) for task in plan]
        self.plans, self.feedback = self.plans + 1, ""
        return [self.tasks[names[task.id]] for task in plan if not self.done(names[task.id])]

    def resolve(self, task: Task) -> Task:
        """Fill in the references. One that is a whole value keeps its type."""

        def fill_in(text: str) -> Any:
            if whole := _REFERENCE.fullmatch(text):
                return self._follow(whole)
            return _REFERENCE.sub(lambda found: as_text(self._follow(found)), text)

        return task.rewritten(fill_in)

    def finish(self, branch: Branch[tuple[Any, str]], tools: Mapping[str, Tool]) -> PlanStep:
        id, step = branch.name, self.steps[branch.name]
        if branch.value is None:
            text = describe(branch.error or ToolError())
            step = replace(step, status="failed", error=text)
        else:
            result, text = branch.value
            step = replace(step, status="done", result=decode(preserve(result)))
            self.finished |= dict.fromkeys(self.resolve(self.tasks[id]).identities(tools), id)
        self.texts[id] = clip(text)  # a reference still gets the whole result
        self.steps[id] = replace(step, time=branch.time, seconds=branch.seconds)
        return self.steps[id]

    def summary(self, ids: Sequence[str] | None = None) -> str:
        steps = (self.steps[id] for id in (self.steps if ids is None else ids))
        lines = (f"{s.id}. {s.description} [{s.status}] {self.texts.get(s.id, '')}" for s in steps)
        return "\n".join(line.strip() for line in lines)

    def _follow(self, reference: re.Match[str]) -> Any:
        value = self.steps[reference[1]].result
        for part in reference[2].split(".")[1:]:
            try:
                value = value[int(part) if isinstance(value, list) else part]
            except (LookupError, TypeError, ValueError):
                raise ToolError(f"{reference[0]}: that result has no part {part!r}.") from None
        return deepcopy(value)  # a tool may change what it is given, and a replay would not


def faults(
    plan: Sequence[Task], tools: Mapping[str, Tool], progress: Progress, dependencies: bool
) -> list[str]:
    """Why a plan can't run. Empty if it can."""
    ids, found = [task.id for task in plan], []
    for task in plan:
        if ids.count(task.id) > 1:
            found.append(f"Two steps have the id {task.id}.")
        if not re.fullmatch(r"[\w-]+", task.id):
            found.append(f"The id {task.id!r} must be one word or number.")
        if task.inputs() and not dependencies:
            found.append(f"Step {task.id} may not depend on another step.")
        for need in task.inputs():
            if need not in ids and not progress.done(need):
                found.append(f"Step {task.id} needs {need}, which is not a step.")
        if task.tool and task.tool not in tools:
            found.append(f"There is no tool {task.tool!r}. The tools are: {', '.join(tools)}.")
        elif task.tool and (wrong := _wrong_arguments(task, tools[task.tool])):
            found.append(f"Step {task.id}: {wrong}")
    try:
        TopologicalSorter({task.id: task.inputs() for task in plan}).prepare()
    except CycleError as error:
        found.append(f"These steps wait for each other: {' -> '.join(error.args[1])}.")
    return list(dict.fromkeys(found))


def outline(plan: Sequence[Task]) -> str:
    lines = []
    for task in plan:
        how = f": {task.work()}" if task.tool else ""
        after = f" (after {', '.join(task.needs)})" if task.needs else ""
        lines.append(f"{task.id}. {task.description}{how}{after}")
    return "\n".join(lines) or "Nothing is left to do."


@lru_cache(maxsize=64)
def written_plan(tools: tuple[str, ...], max_steps: int, dependencies: bool) -> type[BaseModel]:
    """The form in which a model writes a plan. It guides decoding; `faults` does the judging."""
    name = Annotated[str | None, WithJsonSchema({"enum": [*tools, None]})]
    fields: dict[str, Any] = {"id": (str, ...), "description": (str, ...)}
    calling: dict[str, Any] = {"tool": (name, None), "arguments": (dict[str, Any] | None, None)}
    fields |= calling if tools else _hidden(calling)
    ordering = {
        "needs": (Annotated[list[str], Field(description="ids of earlier steps")], list[str]())
    }
    fields |= ordering if dependencies else _hidden(ordering)
    step = create_model("Step", __config__={"extra": "allow"}, **fields)
    steps = Annotated[list[step], Field(max_length=max_steps)]  # type: ignore[valid-type]
    return create_model("Plan", __base__=Itemised, steps=(steps, ...))


def read_plan(written: Any) -> list[Task]:
    return [
        Task(
            step.id.strip(),
            step.description,
            step.tool or None,
            step.arguments or {},
            tuple(need.strip(" {}") for need in step.needs),
        )
        for step in written.steps
    ]


def _hidden(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Not offered to the model, but checked if it writes them."""
    skip: Any = SkipJsonSchema
    return {key: (skip[kind], default) for key, (kind, default) in fields.items()}


def _wrong_arguments(task: Task, tool: Tool) -> str | None:
    if task.references():  # the values are not known yet, but the names are
        missing = set(tool.spec.parameters.get("required", ())) - task.arguments.keys()
        return f"{tool.name} needs the argument {min(missing)}." if missing else None
    try:
        tool.validate(task.arguments)
    except ToolError as error:
        return str(error)
    return None


def _sorted_json(value: Any) -> str:
    return json.dumps(plain(encode(value)), ensure_ascii=False, sort_keys=True)


def _map_text(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
