"""A request with any one part damaged is answered or refused, and never breaks the server."""

import copy
import json
import random

import pytest

from ponder import Agent
from ponder.testing import ScriptedModel

URL = "data:text/plain;base64,aGk="
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}}
ODD = [None, "", "a:b:c", "\0", "\ud800", "é" * 300, -1, 1.5, True, [], [[]], {}, {"type": 7}]

BODIES = {
    "/v1/chat/completions": {
        "model": "desk",
        "user": "u",
        "stream": True,
        "tools": [{"type": "function", "function": {"name": "paint", "parameters": SCHEMA}}],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "tool", "tool_call_id": "c", "content": "x"},
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "hi"},
                    {"type": "file", "file": {"filename": "a.txt", "file_data": URL}},
                ],
            },
        ],
    },
    "/vercel": {
        "id": "main",
        "messageId": "b",
        "messages": [
            {"id": "a", "role": "user", "parts": [{"type": "file", "url": URL, "filename": "a"}]},
            {
                "id": "b",
                "role": "assistant",
                "parts": [{"type": "step-start"}, {"type": "tool-x", "approval": {"id": "p"}}],
            },
        ],
    },
    "/ag-ui": {
        "threadId": "main",
        "runId": "r",
        "state": {"a": 1},
        "context": [{"description": "d", "value": "v"}],
        "tools": [{"name": "paint", "description": "d", "parameters": SCHEMA}],
        "messages": [
            {"id": "a", "role": "assistant", "toolCalls": [{"id": "c"}]},
            {"id": "b", "role": "tool", "toolCallId": "c", "content": "x"},
            {"id": "FRESH", "role": "user", "content": [{"type": "text", "text": "hi"}]},
        ],
    },
}


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@pytest.mark.parametrize("path", BODIES)
def test_a_damaged_body(desk, path, caplog):
    desk.serve(Agent(ScriptedModel(lambda _: "Fine."), name="desk"), requests_per_minute=10_000)
    chance, statuses = random.Random(0), set()
    for number in range(80):
        body = copy.deepcopy(BODIES[path])
        holder, key = chance.choice([*places(body)])
        holder[key] = chance.choice(ODD)
        content = json.dumps(body).replace("FRESH", str(number))
        reply = desk.http(
            "POST", path, "ada", {"Content-Type": "application/json"}, content=content
        )
        assert reply.status_code < 500, (content, reply.text)
        assert reply.status_code != 200 or "Fine" in reply.text, (content, reply.text)
        statuses.add(reply.status_code)
    assert 200 in statuses
    assert len(statuses) > 1
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
