"""A plan as data: its steps, the references between them, and what makes it unsound."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any

from pydantic import BaseModel, Field, WithJsonSchema, create_model
from pydantic.json_schema import SkipJsonSchema

from ponder.core.codec import as_text, encode, plain
from ponder.core.errors import ToolError
from ponder.core.messages import Json
from ponder.engines.stage import Itemised
from ponder.tools import Tool

REFERENCE = re.compile(r"\{\{ ?([\w-]+)((?:\.[^.{}]+?)*) ?\}\}")  # {{id}} or {{id.rows.0}}
_LIKE_AN_ID = re.compile(r"(step|task|result|output|[a-z])?[_-]?\d+(-\d+)?|[a-z]", re.IGNORECASE)


@dataclass(frozen=True)
class Task:
    """A step as planned: a direct call if it has a `tool`, and else a sub-task for an engine."""

    id: str
    description: str
    tool: str | None = None
    arguments: Json = field(default_factory=dict)
    needs: tuple[str, ...] = ()
    literal: frozenset[str] = frozenset()
    """The names in double braces that are plain text, and not references."""

    def inputs(self) -> tuple[str, ...]:
        """The ids of the steps that it needs, whether it lists them or only refers to them."""
        return tuple(dict.fromkeys([*self.needs, *(found[1] for found in self.references())]))

    def references(self) -> list[re.Match[str]]:
        """Each reference to another step, as a match of the id and the path into its result."""
        texts: list[str] = []
        self.rewritten(texts.append)
        return [m for text in texts for m in REFERENCE.finditer(text) if m[1] not in self.literal]

    def renamed(self, names: Mapping[str, str]) -> Task:
        """A copy whose references use new ids."""

        def rename(found: re.Match[str]) -> str:
            if found[1] in self.literal:
                return found[0]
            return "{{" + names.get(found[1], found[1]) + found[2] + "}}"

        return self.rewritten(lambda text: REFERENCE.sub(rename, text))

    def work(self) -> str:
        """Its call, or its description in a normal form. Equal steps have equal work."""
        if self.tool:
            return f"{self.tool}({_sorted_json(self.arguments)})"
        return " ".join(self.description.casefold().split()).rstrip(".")

    def identities(self, tools: Mapping[str, Tool]) -> list[str]:
        """Its work as written, and with validated arguments, in which "5" may have become 5."""
        if self.tool and self.tool in tools:
            with suppress(ToolError):
                valid = tools[self.tool].validate(self.arguments)
                return [self.work(), replace(self, arguments=valid).work()]
        return [self.work()]

    def rewritten(self, change: Callable[[str], Any]) -> Task:
        """A copy with `change` applied to each string in its arguments, or to its description."""
        if self.tool:
            return replace(self, arguments=_map_text(self.arguments, change))
        return replace(self, description=as_text(change(self.description)))


def with_literals(plan: Sequence[Task], known: Container[str], request: str) -> list[Task]:
    """Mark each `{{name}}` that is plain text, such as a placeholder in a template.

    It is a reference if it names another step, of this plan or among those `known`. If it only
    looks like a step's id it stays one too, and so is a fault, unless the `request` has it.
    """
    ids, quoted = {task.id for task in plan}, {found[1] for found in REFERENCE.finditer(request)}

    def is_text(name: str, task: Task) -> bool:
        if name in ids or name in known:
            return name == task.id and name in quoted
        return name in quoted or not _LIKE_AN_ID.fullmatch(name)

    return [
        replace(task, literal=frozenset(r[1] for r in task.references() if is_text(r[1], task)))
        for task in plan
    ]


def faults(
    plan: Sequence[Task],
    tools: Mapping[str, Tool],
    done: Callable[[str], bool],
    dependencies: bool,
    listed: Sequence[str],
) -> list[str]:
    """The reasons why a plan can't run, worded for the planner. Empty if it can."""
    ids, found = [task.id for task in plan], []
    for task in plan:
        if ids.count(task.id) > 1:
            found.append(f"Two steps have the id {task.id}.")
        if not re.fullmatch(r"[\w-]+", task.id):
            found.append(f"The id {task.id!r} must be one word or number.")
        if task.inputs() and not dependencies:
            found.append(f"Step {task.id} may not depend on another step.")
        for need in task.inputs():
            if need not in ids and not done(need):
                found.append(f"Step {task.id} needs {need}, which is not a step.")
        if task.tool and task.tool not in tools:
            found.append(f"There is no tool {task.tool!r}. The tools are: {', '.join(listed)}.")
        elif task.tool and (wrong := _wrong_arguments(task, tools[task.tool])):
            found.append(f"Step {task.id}: {wrong}")
    try:
        TopologicalSorter({task.id: task.inputs() for task in plan}).prepare()
    except CycleError as error:
        found.append(f"These steps wait for each other: {' -> '.join(error.args[1])}.")
    return list(dict.fromkeys(found))


def outline(plan: Sequence[Task]) -> str:
    """A plan as text for a person, with one line for each step."""
    lines = []
    for task in plan:
        how = f": {task.work()}" if task.tool else ""
        after = f" (after {', '.join(task.needs)})" if task.needs else ""
        lines.append(f"{task.id}. {task.description}{how}{after}")
    return "\n".join(lines) or "Nothing is left to do."


@lru_cache(maxsize=64)
def written_plan(tools: tuple[str, ...], max_steps: int, dependencies: bool) -> type[BaseModel]:
    """The output type for a planner. Its schema guides decoding, and `faults` checks the plan."""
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
    """The steps of a planner's reply, which is an instance of `written_plan()`."""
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
