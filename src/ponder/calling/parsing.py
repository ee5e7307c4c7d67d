"""Parsing the JSON that a model writes into tool arguments and typed answers.

Slips of syntax are accepted for every model: code fences, single quotes, trailing commas. They
are tried only after strict JSON has failed, so they can't change a valid reply. A value that was
cut off is never completed, because half a path is a plausible, wrong path.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ponder.core.codec import MAX_DEPTH, Number, as_text, encode
from ponder.core.messages import Call, Json, ToolSpec
from ponder.core.schema import allows, branches, embed, sketch_fields

MAX_NESTING = 50  # leaves room for the records and replies that a value is put in
MAX_UNCLOSED = 16  # each costs a scan to the end of the text
NO_ACTION = {"", "none", "null", "n/a"}
TEXT: Json = {"type": "string"}


class Found(NamedTuple):
    """A JSON value and its position in a longer text."""

    value: Any
    start: int
    end: int


_DECODER = json.JSONDecoder(strict=False, parse_float=Number)
_KINDS = {type(None): "null", bool: "boolean", int: "integer", str: "string", list: "array"}
_KINDS |= {float: "number", Number: "number"}
_NAME_KEYS = ("action", "tool", "name")
_ARGUMENT_KEYS = ("arguments", "action_input", "parameters", "args", "input")

# Valid JSON needs none of these patterns, so `re` compiles them when they are first used.
_FENCED = r"(?s)```[\w-]*+[ \t\r]*+\n(.*)```"
_DATA = r"""[{\[\s]++(?:["']|[-\d.]++\s*+,|\w++:\s*+["'{\[\d])"""
# An escaped quote or an apostrophe starts no string, which also keeps a scan linear.
_STRING = r"""(?<!\\)"(?:[^"\\]|\\.)*+"|(?<![\w\\])'(?:[^'\\]|\\.)*+'"""
_BRACKET = rf"(?s){_STRING}|[{{}}\[\]]"
_LOOSE = (
    rf"(?s)(?P<string>{_STRING})|\b(?P<key>\w++)\s*+[:=]|,(?=\s*+[)\]}}])|[()]"
    r"|\b(?:True|False|None)\b"
)
_ESCAPE = r'(?s)\\(?:u[\da-fA-F]{4}|x[\da-fA-F]{2}|U00[\da-fA-F]{6}|.)|"'
_IN_JSON = {",": "", "(": "[", ")": "]", "True": "true", "False": "false", "None": "null"}


# Tool calls


def settle(call: Call, tools: Sequence[ToolSpec]) -> Call:
    """Return the call with its arguments as a dict, or with an `error` if they are unreadable.

    A name that matches no tool is left as it is, for the runtime to answer with the real names.
    """
    if call.error:
        return Call(call.name, {}, call.id, call.error)
    schema: Json = {}
    for tool in tools:
        if tool.name == call.name:
            schema = tool.parameters
            break
    try:
        return Call(call.name, keep_digits(_arguments(call.arguments, schema), schema), call.id)
    except ValueError:
        error = f"The arguments must be one JSON object, {{{sketch_fields(schema)}}}"
    with suppress(ValueError):
        error += f", but they were: {as_text(call.arguments)[:200]}"
    return Call(call.name, {}, call.id, error)


def call_from(data: Any, *, flat: bool = True) -> Call | None:
    """Return the tool call that a JSON object spells, or None if it is not a call.

    With `flat`, the arguments may stand beside the tool's name, or be left out.
    """
    if not isinstance(data, dict):
        return None
    if isinstance(data.get("function"), dict):
        data = data["function"]
    label = next((key for key in _NAME_KEYS if isinstance(data.get(key), str)), None)
    inner = next((key for key in _ARGUMENT_KEYS if key in data), None)
    if label is None or not (inner or flat):
        return None
    rest = {key: data[key] for key in data if key not in (label, "thought")}
    return Call(data[label], data[inner] if inner else rest)


def _arguments(value: Any, schema: Json) -> Json:
    fields, required = schema.get("properties", {}), schema.get("required")
    value = _arguments_in(unfence(value), fields) if isinstance(value, str) else _shallow(value)
    if isinstance(value, str) and value.lstrip().startswith("{"):  # encoded twice
        with suppress(ValueError):
            value = load(value)
    if isinstance(value, dict):
        return value
    if value in (None, "") or (not required and str(value).lower() in NO_ACTION):
        return {}
    only = required or list(fields)
    if len(only) != 1 or (isinstance(value, list) and not allows(fields.get(only[0]), "array")):
        raise ValueError("not an object")
    return {only[0]: value}


def _arguments_in(text: str, fields: Json) -> Any:
    """Parse arguments that were written as text. A bare number stays text, as in "007"."""
    try:
        value = load(text)
        return text if isinstance(value, int | float) else value
    except ValueError:
        pass
    if (keyword := re.match(r"(\w++)\s*+=", text)) and keyword[1] in fields:  # sku="A1", count=2
        return load(f"{{{text}}}")
    if not re.match(r"(?:`++(?:json)?\s*+)?\{", text):
        return text
    found = [each.value for each in find(text) if isinstance(each.value, dict)]
    if not found or any(other != found[0] for other in found):
        raise ValueError("not one object")
    return found[0]


# Typed answers


def as_object(schema: Json) -> Json:
    """Wrap a schema in `{"answer": ...}` unless it is an object, which providers require."""
    return schema if schema.get("type") == "object" else embed({"answer": schema})


def unwrapped(value: Any, output: Json) -> Any:
    """Return the answer inside `{"answer": ...}`, unless that is the answer's own shape."""
    wrapped = isinstance(value, dict) and list(value) == ["answer"]
    own = output.get("type") == "object" and "answer" in output.get("properties", ["answer"])
    return value["answer"] if wrapped and not own else value


def answer_from(text: str, output: Json, *, declared: bool = False) -> Any:
    """Return the typed answer in a text, or else the text itself, for validation to judge.

    A value amid prose is accepted only if no other value fits and it has its lines to itself. In
    a text that the model `declared` to be its answer, an object may also stand in a sentence.
    """
    with suppress(ValueError):
        value = load(text)
        answer = unwrapped(value, output)
        if answer is not value or fits(value, output):
            return answer
    if allows(output, "string"):
        return text
    found = [each for each in find(text) if fits(unwrapped(each.value, output), output)]
    if len(found) != 1:
        return text
    if stands_alone(text, found[0]) or (declared and isinstance(found[0].value, dict)):
        return unwrapped(found[0].value, output)
    return text


def fits(value: Any, schema: Json) -> bool:
    """Whether a schema allows the JSON type of a value."""
    return allows(schema, _KINDS.get(type(value), "object"))


# JSON values


def load(text: str) -> Any:
    """Parse a text that is exactly one value, or raise ValueError."""
    text = unfence(text)
    try:
        try:
            value = _DECODER.decode(text)
        except json.JSONDecodeError:
            if not text.startswith(("{", "[", "'")):
                raise
            return _shallow(_DECODER.decode(re.sub(_LOOSE, _as_json, text)))
    except RecursionError as error:
        raise ValueError("nested too deeply") from error
    return value if text.count("{") + text.count("[") < MAX_NESTING else _shallow(value)


def keep_digits(value: Any, schema: Any, definitions: Json | None = None) -> Any:
    """Give each parsed decimal its final type: its exact spelling where the schema wants text.

    So the JSON number 3.10 reaches a `str` parameter as "3.10". Call this on whatever `load` or
    `find` returned before it leaves this package.
    """
    nested = (dict, list, Number)
    if type(value) not in nested:
        return value
    if type(value) is dict and not any(type(item) in nested for item in value.values()):
        return value
    schema = schema if isinstance(schema, dict) else {}
    known = schema.get("$defs", {}) if definitions is None else definitions
    options = [
        each
        for option in branches(schema)
        for each in branches(known.get(option.get("$ref", "").rpartition("/")[2], option))
    ]
    if isinstance(value, Number):
        kinds, number = {option.get("type") for option in options}, float(value)
        rounded = len(value.text) > 16 and value.text != repr(number)
        as_number = kinds & {None, "number"} or ("integer" in kinds and number.is_integer())
        return value.text if "string" in kinds and (rounded or not as_number) else number

    def inner(item: Any, key: str | int) -> Any:
        if type(item) not in nested:
            return item
        return keep_digits(item, {"anyOf": [_child(option, key) for option in options]}, known)

    if isinstance(value, list):
        return [inner(item, index) for index, item in enumerate(value)]
    return {key: inner(item, key) for key, item in value.items()}


def _child(schema: Json, key: str | int) -> Any:
    if not isinstance(key, int):
        return schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    first = schema.get("prefixItems", ())
    return first[key] if key < len(first) else schema.get("items")


def find(text: str, *, partial: bool = False) -> Iterator[Found]:
    """Yield each outermost object or array in a text.

    The search ends at data that was cut off, since what is complete inside it is only a part.
    With `partial`, that data is yielded too, with None as its value.
    """
    position = unclosed = 0
    openers, data = re.compile(r"[{\[]"), re.compile(_DATA)
    while unclosed < MAX_UNCLOSED and (opener := openers.search(text, position)):
        start = opener.start()
        end = closing(text, start)
        if end is None:
            if data.match(text, start):
                yield from [Found(None, start, len(text))] if partial else []
                return
            position, unclosed = opener.end(), unclosed + 1
            continue
        try:
            value = load(text[start : (position := end)])
        except ValueError:
            continue
        yield Found(value, start, end)


def stands_alone(text: str, found: Found) -> bool:
    """Whether a value shares its lines with no prose."""
    before, after = text[: found.start].rpartition("\n")[2], text[found.end :].partition("\n")[0]
    return not before.strip() and not after.strip(" \t\r`")


def closing(text: str, start: int) -> int | None:
    """Return where the object or array that opens at `start` ends, or None if it never does."""
    depth = 0
    for token in re.compile(_BRACKET).finditer(text, start):
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if depth == 0:
            return token.end()
    return None


def unfence(text: str) -> str:
    """Strip a text, and remove a code fence that surrounds the whole of it."""
    text = text.strip()
    fenced = re.fullmatch(_FENCED, text) if text.startswith("```") else None
    return fenced[1].strip() if fenced and "\n```" not in fenced[1] else text


def without_code(text: str, *, partial: bool = False) -> str:
    """Blank out Markdown's fenced blocks and code spans, keeping every position.

    With `partial`, the text is still being written, so code that is not yet closed counts too.
    """
    end = r"|\Z" if partial else ""
    code = rf"(?s)```.*?(?:```{end})|``[^\n]{{1,2000}}?``|`[^`\n]++(?:`{end})"
    return re.sub(code, lambda found: " " * len(found[0]), text)


def _shallow(value: Any) -> Any:
    """Return the value, or raise ValueError if it is nested too deeply to store."""
    encode(value, depth=MAX_DEPTH - MAX_NESTING)
    return value


def _as_json(token: re.Match[str]) -> str:
    """Rewrite one token of a Python or JavaScript literal as JSON."""
    if token["string"]:
        return '"' + re.sub(_ESCAPE, _as_json_escape, token["string"][1:-1]) + '"'
    return f'"{token["key"]}":' if token["key"] else _IN_JSON[token[0]]


def _as_json_escape(found: re.Match[str]) -> str:
    escape = found[0]
    if len(escape) > 2:
        return json.dumps(chr(int(escape[2:], 16)))[1:-1]
    if escape[-1] in "'\"":
        return json.dumps(escape[-1])[1:-1]
    return escape if escape[1] in "\\/bfnrt" else "\\" + escape  # as in a pattern: \d
