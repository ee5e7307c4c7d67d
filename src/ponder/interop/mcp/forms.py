"""An MCP server's elicitation as a question for a person, and their answer as its result."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ponder.core.codec import encode, plain
from ponder.core.errors import ToolError, UsageError
from ponder.core.extras import needs
from ponder.core.messages import Json
from ponder.core.pauses import Answer, Respond
from ponder.core.shape import Shape
from ponder.journal.codec import digest
from ponder.tools.live import InputNeeded

with needs("mcp"):
    import mcp_types as types

_WORDS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


class Form:
    """One request for input. With no fields, as for a page to visit, it wants a yes or a no."""

    def __init__(self, request: types.ElicitRequestParams) -> None:
        self._request = request
        is_form = isinstance(request, types.ElicitRequestFormParams)
        self.schema: Json = dict(request.requested_schema) if is_form else {}  # type: ignore[union-attr]
        listed = self.schema.get("properties") or {}
        self._fields = {name: each for name, each in listed.items() if isinstance(each, dict)}
        # A page's address often has a nonce, so it does not tell one question from another.
        self.identity = digest(request.message, self.schema)

    def prompt(self, server: str) -> str:
        lines = [f"{server} asks: {self._request.message}"]
        if isinstance(self._request, types.ElicitRequestURLParams):
            lines.append(f"If you agree, open {self._request.url} and then answer yes.")
        required = self.schema.get("required") or ()
        lines += (_line(name, each, name in required) for name, each in self._fields.items())
        if len(self._fields) > 1:
            lines.append("Answer with a JSON object of these fields.")
        return "\n".join(lines)

    @property
    def options(self) -> list[str]:
        fields = [*self._fields.values()] or [{"type": "boolean"}]
        return _choices(fields[0]) if len(fields) == 1 else []

    def fill(self, answer: Answer) -> types.ElicitResult:
        """Raises `ToolError` if the answer does not fit."""
        if not isinstance(answer, Respond):
            return types.ElicitResult(action="decline")
        value = plain(encode(answer.value))
        if isinstance(value, str) and value.lstrip().startswith("{"):
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
        if not self._fields:
            agrees = value == {} or _read({"type": "boolean"}, value)
            if not isinstance(agrees, bool):
                raise ToolError("Answer yes or no.")
            content: Json | None = {} if agrees and self.schema else None
            return types.ElicitResult(action="accept" if agrees else "decline", content=content)
        if not isinstance(value, dict):
            if len(self._fields) > 1:
                raise ToolError("It is not a JSON object.")
            value = dict.fromkeys(self._fields, value)
        try:
            return types.ElicitResult(action="accept", content=self._valid(value))
        except ValueError as error:
            raise ToolError("A field holds text, a number, yes or no, or a list.") from error

    def _valid(self, given: Json) -> Json:
        if unknown := given.keys() - self._fields.keys():
            raise ToolError(f"There is no field {min(unknown)!r}.")
        content = {name: each.get("default") for name, each in self._fields.items()}
        content |= {name: _read(self._fields[name], value) for name, value in given.items()}
        content = {name: value for name, value in content.items() if value is not None}
        with suppress(UsageError):  # a schema that can't be compiled is left to the server
            content = Shape(self.schema).validate(content)
        return content


class Answers:
    """What a person has answered in one call. Each answer is given to the server once."""

    def __init__(self, server: str, given: Sequence[tuple[Json, Answer]]) -> None:
        self._server, self._given = server, given
        self.last: Json = given[-1][0] if given else {}
        """The state of the call when it last asked."""
        self._used = set(self.last.get("used", ()))

    def rewind(self) -> None:
        """The call begins anew, so the server will ask for them again."""
        self._used.clear()

    def fill(
        self, requests: Mapping[str, types.ElicitRequestParams], **state: Any
    ) -> dict[str, types.ElicitResult]:
        """The answers to requests that came together. Raises `InputNeeded` for one with none."""
        state["used"] = sorted(self._used)
        return {key: self._fill(Form(request), state) for key, request in requests.items()}

    def _fill(self, form: Form, state: Json) -> types.ElicitResult:
        problem = ""
        for number, (asked, answer) in enumerate(self._given):
            if asked["form"] == form.identity and number not in self._used:
                self._used.add(number)
                try:
                    return form.fill(answer)
                except ToolError as error:
                    problem = f"That answer did not fit. {str(error).rstrip('.')}.\n"
        prompt = problem + form.prompt(self._server)
        raise InputNeeded(
            prompt, form.options, form.schema or None, state | {"form": form.identity}
        )


def _titles(field: Json) -> dict[str, Any]:
    """A field's choices, by the words that a person sees."""
    if titled := field.get("oneOf") or field.get("anyOf"):
        return {str(each.get("title", each.get("const"))): each.get("const") for each in titled}
    values = field.get("enum") or ()
    return dict(zip(map(str, field.get("enumNames") or values), values, strict=False))


def _choices(field: Json) -> list[str]:
    return ["yes", "no"] if field.get("type") == "boolean" else [*_titles(field)]


def _line(name: str, field: Json, required: bool) -> str:
    several = field.get("type") == "array"
    choices = _choices(field.get("items") or {}) if several else _choices(field)
    kind = (", " if several else " or ").join(choices) or field.get("format") or field.get("type")
    notes = [f"any of {kind}" if several else str(kind)]
    if (default := field.get("default")) is not None:
        notes.append(f"by default {_shown(field, default)}")
    elif not required:
        notes.append("optional")
    about = field.get("description") or field.get("title") or ""
    about = "" if about.casefold() == name.replace("_", " ").casefold() else about
    return f"- {name} ({'; '.join(notes)}){about and ': '}{about}"


def _shown(field: Json, value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(_shown(field.get("items") or {}, each) for each in value) or "none"
    titles = {"yes": True, "no": False} if isinstance(value, bool) else _titles(field)
    return next((title for title, meant in titles.items() if meant == value), str(value))


def _read(field: Json, value: Any) -> Any:
    """What a person typed, as the field has it: a word for yes or no, a title, or a list."""
    if field.get("type") == "array":
        items = (
            [*filter(None, map(str.strip, value.split(",")))] if isinstance(value, str) else value
        )
        item = field.get("items") or {}
        return [_read(item, each) for each in items] if isinstance(items, list) else items
    if not isinstance(value, str) or value in _titles(field).values():
        return value
    words = _WORDS if field.get("type") == "boolean" else _titles(field)
    known = {word.casefold(): meant for word, meant in words.items()}
    return known.get(value.strip().casefold(), value)
