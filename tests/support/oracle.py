"""Holds requests and replies to the types in the providers' own SDKs.

Pydantic would let unknown keys through and check `Iterable` fields only when they are read, so
the types are walked here.
"""

import re
import types
import typing
from collections import abc
from functools import cache

from anthropic import types as anthropic
from anthropic.types import message_create_params
from jsonschema import Draft202012Validator
from openai.types import chat, responses
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params
from pydantic import BaseModel
from support import oracle_natives
from typing_extensions import get_type_hints, is_typeddict

_REQUESTS = {
    "completions": completion_create_params.CompletionCreateParams,
    "responses": response_create_params.ResponseCreateParams,
    "messages": message_create_params.MessageCreateParams,
}
_REPLIES = {
    "completions": (chat.ChatCompletion, chat.ChatCompletionChunk),
    "responses": (responses.Response, responses.ResponseStreamEvent),
    "messages": (anthropic.Message, anthropic.RawMessageStreamEvent),
}
# What DeepSeek, llama.cpp and Gemini add to Chat Completions.
_EXTENSIONS = {"reasoning_content", "extra_content"}


def check_request(api, body):
    if api not in _REQUESTS:
        return oracle_natives.check_request(api, body)
    assert not (problem := mismatch(body, _REQUESTS[api])), problem
    if api == "messages":
        _check_turns(body["messages"])
    for tool in body.get("tools", ()):
        tool = tool.get("function", tool)
        if tool.get("strict"):
            schema = tool.get("parameters") or tool["input_schema"]
            Draft202012Validator.check_schema(schema)
            assert schema["additionalProperties"] is False
            assert api == "messages" or schema["required"] == list(schema["properties"])


def check_reply(api, whole, events):
    if api not in _REPLIES:
        return oracle_natives.check_reply(api, whole, events)
    assert not (problem := mismatch(whole, _REPLIES[api][0])), problem
    for event in events:
        assert not (problem := mismatch(event, _REPLIES[api][1])), problem


def _check_turns(turns):
    """The rules of the Messages API that its types can't state."""
    waiting = []
    for turn in turns:
        blocks = turn["content"]
        assert blocks, "a turn is empty"
        assert all(block["text"].strip() for block in blocks if "text" in block), "a text is blank"
        assert [block.get("tool_use_id") for block in blocks[: len(waiting)]] == waiting
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        assert all(re.fullmatch(r"[\w-]+", id_, re.ASCII) for id_ in waiting)


def mismatch(value, kind, path="$"):
    """Why a value is not of a type, or None if it is."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if hasattr(kind, "__value__"):
        return mismatch(value, kind.__value__, path)
    if origin in (typing.Annotated, typing.Required, typing.NotRequired):
        return mismatch(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        problems = []
        for option in arguments:
            if not (problem := mismatch(value, option, path)):
                return None
            problems.append(problem)
        return max(problems, key=lambda problem: problem.partition(" ")[0].count("."))
    if is_typeddict(kind) or (isinstance(kind, type) and issubclass(kind, BaseModel)):
        return _object_mismatch(value, kind, path)
    if origin in (list, abc.Iterable, abc.Sequence) and isinstance(value, list):
        return _first(mismatch(item, arguments[0], f"{path}.{i}") for i, item in enumerate(value))
    if origin in (dict, abc.Mapping) and isinstance(value, dict):
        return _first(mismatch(item, arguments[1], f"{path}.{k}") for k, item in value.items())
    if origin is typing.Literal:
        fits = value in arguments
    else:
        fits = kind in (object, typing.Any, type(value)) or (kind, type(value)) == (float, int)
    return None if fits else f"{path} is {value!r:.60}, not {kind!r:.80}"


def _object_mismatch(value, kind, path):
    fields, required = _fields(kind)
    if not isinstance(value, dict):
        return f"{path} is not a {kind.__name__}"
    if wrong := (value.keys() - fields.keys() - _EXTENSIONS) | (required - value.keys()):
        return f"{path} as {kind.__name__} has too many or too few of {sorted(wrong)}"
    return _first(mismatch(value[k], fields[k], f"{path}.{k}") for k in value if k in fields)


@cache
def _fields(kind):
    if is_typeddict(kind):
        hints = get_type_hints(kind, include_extras=True)
        return hints, {k for k, hint in hints.items() if typing.get_origin(hint) is typing.Required}
    kind.model_rebuild()
    fields = {field.alias or name: field for name, field in kind.model_fields.items()}
    required = {name for name, field in fields.items() if field.is_required()}
    return {name: field.annotation for name, field in fields.items()}, required


def _first(problems):
    return next(filter(None, problems), None)
