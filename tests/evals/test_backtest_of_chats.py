"""A backtest gives each turn what a chat client gave it."""

import json

import pytest
from protocols.chat_desk import Desk

from ponder.evals import backtest_sync, cases_from

PAINT = {"name": "paint", "description": "Paint the page.", "parameters": {"type": "object"}}


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path / "runs.db").serve()
    yield desk
    desk.stop()


def said(id_, text):
    return {"id": id_, "role": "user", "content": text}


def send(desk, *messages, **fields):
    body = {"threadId": "main", "runId": messages[-1]["id"], "messages": messages, **fields}
    response = desk.http("POST", "/ag-ui", "ada", json=body).raise_for_status()
    return [json.loads(line[6:]) for line in response.text.splitlines() if line[:6] == "data: "]


def requests(desk):
    """What the model has been sent since this was last asked."""
    sent = [([m.content for m in r.messages], r.tools) for r in desk.model.requests]
    desk.model.requests.clear()
    return sent


def test_its_tools_and_context(desk, tmp_path):
    given = {"tools": [PAINT], "context": [{"description": "page", "value": "/basket"}]}
    events = send(desk, asked := said("1", "paint pay"), **given)
    id_ = next(each["toolCallId"] for each in events if each["type"] == "TOOL_CALL_START")
    call = {"id": id_, "type": "function", "function": {"name": "paint", "arguments": "{}"}}
    result = {"id": "3", "role": "tool", "toolCallId": id_, "content": "Painted."}
    send(desk, asked, {"id": "2", "role": "assistant", "toolCalls": [call]}, result, **given)
    recorded = requests(desk)
    (turn,) = backtest_sync(desk.agent, tmp_path / "runs.db").turns
    assert (turn.verdict, desk.ledger, requests(desk)) == ("same", ["pay"], recorded)


async def test_a_message_that_was_edited(desk, tmp_path):
    for text in ("Hello", "Good day"):
        message = {"id": "1", "role": "user", "parts": [{"type": "text", "text": text}]}
        desk.http("POST", "/vercel", "ada", json={"id": "main", "messages": [message]})
    recorded = requests(desk)
    assert "Hello" not in recorded[-1][0]
    report = backtest_sync(desk.agent, tmp_path / "runs.db", concurrency=1)
    assert requests(desk) == recorded
    assert [turn.replies_to for turn in report.turns] == ["", ""]
    (case,) = await cases_from(desk.agent, tmp_path / "runs.db")
    assert (case.task, list(case.follow_ups)) == ("Hello", [])
