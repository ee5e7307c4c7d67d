"""Finding the tools that fit a query, by keywords."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from ponder.core.keywords import Keywords
from ponder.core.messages import ToolSpec
from ponder.tools.tool import Tool


def search_by_keywords(query: str, tools: Sequence[Tool]) -> list[Tool]:
    """The tools that share words with a query, the best first. A tool's very name finds it."""
    ranked = _index(tuple(_text(tool.spec) for tool in tools)).best(query, len(tools))
    name = query.strip()
    return sorted((tools[at] for at in ranked), key=lambda tool: tool.name != name)


@lru_cache(maxsize=16)
def _index(texts: tuple[str, ...]) -> Keywords:
    return Keywords(texts)


def _text(spec: ToolSpec) -> str:
    if "search" not in spec.cache:
        # What a tool is for counts twice as much as what it takes.
        purpose = [spec.name, spec.description] * 2
        spec.cache["search"] = " ".join([*purpose, *_parameter_words(spec.parameters)])
    return str(spec.cache["search"])


def _parameter_words(schema: Any) -> Iterator[str]:
    """The names, descriptions and allowed values in a schema, at any depth."""
    if isinstance(schema, list):
        for each in schema:
            yield from _parameter_words(each)
    elif isinstance(schema, Mapping):
        for key, value in schema.items():
            if key in ("properties", "enum") and isinstance(value, Mapping | list):
                yield from map(str, value)
            if key == "description" and isinstance(value, str):
                yield value
            yield from _parameter_words(value)
