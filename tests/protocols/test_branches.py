"""However a client edits, regenerates and switches between branches, the model hears its branch."""

import json
import random

import pytest

from ponder import Agent
from ponder.testing import ScriptedModel


def send(desk, history, **fields):
    """One request of the AI SDK. Returns the history with the reply."""
    body = {"id": "main", "messages": history, **fields}
    lines = desk.http("POST", "/vercel", "ada", json=body).text.split("\n\n")[:-2]
    chunks = [json.loads(line.removeprefix("data: ")) for line in lines]
    text = "".join(chunk.get("delta", "") for chunk in chunks)
    return [*history, message(chunks[0]["messageId"], text, "assistant")]


def message(id_, text, role="user"):
    return {"id": id_, "role": role, "parts": [{"type": "text", "text": text}]}


def texts(history):
    return [each["parts"][0]["text"] for each in history]


def heard(desk):
    return [m.content for m in desk.model.requests[-1].messages if m.role != "system"]


@pytest.mark.parametrize("seed", range(3))
def test_in_a_named_thread(desk, seed):
    chance = random.Random(seed)
    branches = [send(desk, [message("first", "first")])]
    for step in range(25):
        history = chance.choice([branches[-1], chance.choice(branches)])
        at, trigger = 2 * chance.randrange(len(history) // 2), "submit-message"
        match chance.choice(["say", "say", "edit", "regenerate"]):
            case "say":
                asked = [*history, message(f"id{step}", f"say{step}")]
            case "edit":
                asked = [*history[:at], message(history[at]["id"], f"edit{step}")]
            case "regenerate":
                asked, trigger = history[: at + 1], "regenerate-message"
        branches.append(send(desk, asked, trigger=trigger))
        assert heard(desk) == texts(asked)
    assert {run["thread"] for run in desk.runs()} == {"main"}


@pytest.mark.parametrize("seed", range(2))
def test_with_nothing_but_the_history(desk, seed):
    chance, branches = random.Random(seed), [[]]
    for _ in range(25):
        asked = [*chance.choice([branches[-1], chance.choice(branches)]), chance.choice("ab")]
        messages = [
            {"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(asked)
        ]
        body = {"model": "desk", "messages": messages}
        reply = desk.http("POST", "/v1/chat/completions", "ada", json=body).json()
        branches.append([*asked, reply["choices"][0]["message"]["content"]])
        assert heard(desk) == asked


def test_a_summary_does_not_bring_back_what_was_edited_away(desk):
    def reply(request):
        said = " ".join(each.content for each in request.messages)
        return "OLD" * ("OLD" in said) + " word" * 40

    model = ScriptedModel(reply, context=1500)
    desk.serve(Agent(model))
    history = send(desk, [message("0", "start")])
    for turn in range(1, 12):
        history = send(desk, [*history, message(str(turn), "OLD" + " text" * 150)])
    assert "start" not in [each.content for each in model.requests[-1].messages]
    history = send(desk, [*history[:2], message("1", "new")])
    history = send(desk, [*history, message("last", "last")])
    assert "start" in [each.content for each in model.requests[-1].messages]
    assert "OLD" not in texts(history)[-1]


def test_a_history_from_elsewhere_begins_a_thread_and_is_not_taken_in_again(desk):
    earlier = [message("a", "old"), message("b", "Old answer.", "assistant")]
    history = send(desk, [*earlier, message("c", "new")])
    history = send(desk, history[:-1], trigger="regenerate-message")
    history = send(desk, [*history, message("d", "newer")])
    assert heard(desk) == texts(history[:-1])


def test_a_message_whose_request_was_lost_comes_with_the_next(desk):
    history = send(desk, [message("a", "one")])
    history = send(desk, [*history, message("b", "lost"), message("c", "two")])
    assert texts(history)[-1] == "#2 Heard one | lost | two."


def test_a_turn_that_came_through_the_api_stays(desk):
    history = send(desk, [message("a", "one")])
    desk.http("POST", "/api/runs?wait=true", "ada", json={"task": "aside", "thread": "main"})
    assert texts(send(desk, [*history, message("b", "two")]))[-1] == "#3 Heard one | aside | two."
