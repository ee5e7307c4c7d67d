"""Holds requests and replies to the types in the SDKs of Ollama, Gemini and Bedrock."""

import json
import re
from functools import cache

import botocore.session
import ollama
from botocore.validate import ParamValidator
from google.genai import types as gemini
from ollama._types import ChatRequest

# The server has these, and its Python package does not.
_OLLAMA_EXTENSIONS = {"truncate", "shift"}
_GEMINI_FIELDS = {
    "contents": gemini.Content,
    "systemInstruction": gemini.Content,
    "generationConfig": gemini.GenerationConfig,
    "tools": gemini.Tool,
    "toolConfig": gemini.ToolConfig,
}


def check_request(api, body):
    if api == "chat":
        kept = ChatRequest.model_validate(body).model_dump(exclude_none=True)
        assert body.keys() - kept.keys() == _OLLAMA_EXTENSIONS
        assert body["options"].keys() <= ollama.Options.model_fields.keys()
        assert all(each.keys() <= ollama.Message.model_fields.keys() for each in body["messages"])
    elif api == "generateContent":
        for name, value in body.items():
            for item in value if isinstance(value, list) else [value]:
                _GEMINI_FIELDS[name].model_validate_json(json.dumps(item))
        turns = [content["parts"] for content in body["contents"]]
        _check_turns(turns, "functionCall", "functionResponse", "name", alone=True)
    else:
        _check_shape(body | {"modelId": "m"}, "ConverseRequest")
        turns = [message["content"] for message in body["messages"]]
        _check_turns(turns, "toolUse", "toolResult", "toolUseId", alone=False)
        calls = [block["toolUse"] for turn in turns for block in turn if "toolUse" in block]
        assert "toolConfig" in body or not calls, "calls need tools"
        assert all(re.fullmatch(r"[\w-]{1,64}", call["toolUseId"], re.ASCII) for call in calls)
        roles = [message["role"] for message in body["messages"]]
        assert roles == (["user", "assistant"] * len(roles))[: len(roles)]


def check_reply(api, whole, events):
    for each in (whole, *events):
        if api == "chat":
            ollama.ChatResponse.model_validate(each)
        elif api == "generateContent":
            gemini.GenerateContentResponse.model_validate_json(json.dumps(each))
        else:
            _check_shape(each, "ConverseResponse" if each is whole else "ConverseStreamOutput")


def _check_turns(turns, call, result, key, alone):
    """Each batch of calls is answered whole, in the next turn."""
    waiting = []
    for parts in turns:
        assert parts, "a turn is empty"
        assert [part[result][key] for part in parts if result in part] == waiting
        assert not (alone and waiting) or len(parts) == len(waiting)
        waiting = [part[call][key] for part in parts if call in part]


@cache
def _bedrock():
    return botocore.session.Session().get_service_model("bedrock-runtime")


def _check_shape(value, name):
    report = ParamValidator().validate(value, _bedrock().shape_for(name))
    assert not report.has_errors(), report.generate_report()
