"""Grammars that hold a reply to a schema, for llguidance, which is llama.cpp's second engine.

The first allows indentation and a fence, on which a small model spends up to half its tokens.
"""

from __future__ import annotations

from ponder.core.codec import dumps
from ponder.core.messages import Json, ToolSpec
from ponder.core.model import Request
from ponder.core.schema import any_of, array_of, embed, map_children
from ponder.models.templates import CallForm

MAX_CALLS = 12  # a small model that is left unbounded may go on until the token limit

_HEADER = "%llguidance {}\n"
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_NOTES = {"description", "default", "examples", "title", "deprecated"}
_KNOWN = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "enum"}
_KNOWN |= {"const", "minItems", "maxItems", "minLength", "maxLength", "minimum", "maximum"}


class _Unsure(Exception):
    """llguidance might refuse this schema, and llama.cpp would then decode with no constraint."""


def for_schema(schema: Json) -> str | None:
    """Return a grammar for JSON on one line, or None unless the keywords are the plainest."""
    try:
        return f"{_HEADER}start: {_json(_plain(schema))}"
    except _Unsure:
        return None


def for_calls(request: Request, form: CallForm) -> str:
    """Return a grammar for calls to a request's tools, or for text if that may be the reply."""
    call = any_of([embed({"name": {"const": t.name}, "arguments": _fit(t)}) for t in request.tools])
    most = MAX_CALLS if request.parallel else 1
    if form.listed:
        calls = f"calls: {form.opening}? {_json(array_of(call, minItems=1, maxItems=most))}"
        text = r"TEXT: /[^\[<\s](.|\n)*/ | /\[[^{](.|\n)*/"
    else:
        one = f'call: "{form.opening}\\n" {_json(call)} "\\n{form.closing}"'
        calls = "calls: call" + (f' ("\\n" call){{0,{most - 1}}}' if most > 1 else "") + f"\n{one}"
        text = r"TEXT: /[^<\s](.|\n)*/ | /<[^t](.|\n)*/"
    either = {"required": "calls", "none": "TEXT", "auto": "calls | TEXT"}[request.tool_choice]
    return f"{_HEADER}start: {either}\n{calls}\n{text}"


def _fit(tool: ToolSpec) -> Json:
    try:
        return _plain(tool.parameters)
    except _Unsure:
        return {"type": "object"}  # the arguments are checked in any case


def _json(schema: Json) -> str:
    return "%json " + dumps(schema | {"x-guidance": _LAYOUT}).decode()


def _plain(schema: Json) -> Json:
    node = {key: value for key, value in schema.items() if key not in _NOTES}
    if node.keys() - _KNOWN or node.get("enum") == [] or isinstance(node.get("items"), list):
        raise _Unsure
    if "properties" in node:  # left open, a small model adds fields until it is cut off
        if "anyOf" in node or not node["properties"].keys() >= set(node.get("required", ())):
            raise _Unsure
        node.setdefault("additionalProperties", False)
    return map_children(node, _plain)
