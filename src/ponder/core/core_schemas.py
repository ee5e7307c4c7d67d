"""Reading and adapting the core schemas that pydantic validates with."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pydantic_core import core_schema


def other_names(schema: Any) -> dict[str, list[str]]:
    """All the names of each field that has an alias, by any of them. A JSON Schema shows one."""
    found: dict[str, list[str]] = defaultdict(list)
    for name, alias in _aliased(schema):
        paths = [[alias]] if isinstance(alias, str) else alias
        paths = paths if isinstance(paths[0], list) else [paths]
        names = [name, *(path[0] for path in paths if len(path) == 1)]
        for each in names:
            found[each] += names
    return found


def _aliased(node: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(node, list):
        for item in node:
            yield from _aliased(item)
    elif isinstance(node, dict):
        if (alias := node.get("validation_alias")) and isinstance(alias, str | list):
            yield node.get("name", name), alias
        for key, part in node.items():
            if key != "default":
                yield from _aliased(part, key)


def spare_instances(node: Any) -> Any:
    """Pydantic runs a class's model validators even on an instance. This core schema does not."""
    if type(node) is list:
        return [spare_instances(item) for item in node]
    if type(node) is not dict:
        return node
    copy = {key: spare_instances(part) for key, part in node.items()}
    inner = node
    while inner.get("type") in ("function-after", "function-wrap"):
        inner = inner["schema"]
    if inner is node or inner["type"] not in ("model", "dataclass") or "ref" not in node:
        return copy
    kind, ref = inner["cls"], copy.pop("ref")
    return core_schema.no_info_wrap_validator_function(
        lambda value, validate: value if isinstance(value, kind) else validate(value), copy, ref=ref
    )
