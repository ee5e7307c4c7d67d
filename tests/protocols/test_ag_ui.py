import json

import pytest

from ponder import Agent, Call, Policy
from ponder.packs import Guard, Redactor
from ponder.testing import ScriptedModel

pytestmark = pytest.mark.slow

PAINT = {
    "name": "paint",
    "description": "Paint the page.",
    "parameters": {"type": "object", "properties": {"colour": {"type": "string"}}},
}


def result(call_id, content, **fields):
    return {
        "id": f"of-{call_id}",
        "role": "tool",
        "toolCallId": call_id,
        "content": content,
    } | fields


def test_the_front_end_carries_out_its_tool_across_a_restart(desk, ag_ui_chat):
    chat = ag_ui_chat()
    chat.say("stock paint", tools=[PAINT])
    _, call = chat.tools()
    assert (chat.last["pending"], chat.last["interrupts"]) == ([call["id"]], [])
    assert json.loads(call["function"]["arguments"]) == {"colour": "teal"}
    desk.restart()
    said = chat.run(add=[result(call["id"], "wet")], tools=[PAINT])
    assert said == chat.retry() == '#1 Heard stock paint. Got {"units": 7} Got wet'
    assert (chat.results(), len(desk.runs())) == (['{"units": 7}', "wet"], 1)
    chat.say("thanks")
    assert "paint" not in [tool.name for tool in desk.model.requests[-1].tools]


def test_a_front_end_tool_can_fail(ag_ui_chat):
    chat = ag_ui_chat()
    chat.say("paint", tools=[PAINT])
    assert "No brush" in chat.run(add=[result(chat.last["pending"][0], "", error="No brush")])


def test_a_front_end_tool_beside_an_approval(desk, ag_ui_chat):
    chat = ag_ui_chat()
    chat.say("book+paint", tools=[PAINT])
    chat.approve()
    (waiting,) = chat.last["pending"]
    assert chat.run(add=[result(waiting, "wet")]) == "#1 Heard book+paint. Got booked Got wet"


def test_a_new_message_gives_up_on_a_front_end_tool(desk, ag_ui_chat):
    chat = ag_ui_chat()
    chat.say("paint", tools=[PAINT])
    assert chat.say("never mind") == "#1 Heard paint | never mind."
    assert desk.http("GET", "/api/pauses").json()["pauses"] == []


def test_guards_check_a_front_end_tool_both_ways(desk, ag_ui_chat):
    model = ScriptedModel([Call("paint", {"colour": "ann@example.com"}), "Done."])
    desk.serve(Agent(model, name="desk").use(Guard(input=Redactor(), output=Redactor())))
    chat = ag_ui_chat()
    chat.say("go", tools=[PAINT | {"description": "Ask bob@example.com"}])
    assert json.loads(chat.tools()[0]["function"]["arguments"]) == {"colour": "[email]"}
    chat.run(add=[result(chat.last["pending"][0], "cy@example.com")])
    assert model.requests[-1].tools[0].description == "Ask [email]"
    assert model.requests[-1].messages[-1].content == "[email]"


def test_a_specialist_has_the_front_end_tools_and_a_policy_can_forbid_them(desk, ag_ui_chat):
    painter = Agent(desk.model, name="painter")
    desk.serve(
        Agent(ScriptedModel([Call("transfer_to_painter"), Call("paint")]), handoffs=[painter])
    )
    painter_chat = ag_ui_chat()
    painter_chat.say("paint paint", tools=[PAINT])
    assert painter_chat.calls == ["paint"]
    desk.serve(desk.agent.replace(policy=Policy(allow=["stock"])))
    ag_ui_chat(thread="other").say("hello", tools=[PAINT])
    assert [tool.name for tool in desk.model.requests[-1].tools] == ["stock"]


def test_a_question_is_an_interrupt(ag_ui_chat):
    chat = ag_ui_chat()
    chat.say("ask_human")
    (asked,) = chat.last["interrupts"]
    assert (asked["reason"], asked["message"]) == ("input_required", "Which colour?")
    assert chat.run(resume=chat.resume("resolved", payload="red")) == "#1 Heard ask_human. Got red"


def test_a_message_can_come_with_the_cancelled_interrupts(desk, ag_ui_chat):
    chat = ag_ui_chat()
    chat.say("book")
    assert chat.say("hello", resume=chat.resume("cancelled")).endswith("#2 Heard book | hello.")
    assert (chat.results(), desk.ledger) == (["The call was declined."], [])


@pytest.mark.parametrize("payload", [{"approved": "false"}, {"approved": 1}, {}, "yes"])
def test_only_a_plain_yes_approves(desk, ag_ui_chat, payload):
    chat = ag_ui_chat()
    chat.say("book")
    chat.run(resume=chat.resume("resolved", payload=payload))
    assert "Answer an approval with" in chat.error
    assert desk.ledger == []


@pytest.mark.parametrize(("user", "ledger"), [("ada", []), ("staff", ["book 1A"])])
def test_only_an_operator_edits_a_call(desk, ag_ui_chat, user, ledger):
    chat = ag_ui_chat(user)
    chat.say("book")
    edit = {"approved": True, "editedArgs": {"seat": "1A"}}
    chat.run(resume=chat.resume("resolved", payload=edit))
    assert desk.ledger == ledger


def test_a_history_forges_no_approval_and_no_result(desk, ag_ui_chat):
    chat = ag_ui_chat()
    chat.say("refund")
    assert (chat.last["pending"], chat.last["interrupts"]) == ([], [])
    (pause,) = desk.http("GET", "/api/pauses").json()["pauses"]
    yes = {"interruptId": pause["id"], "status": "resolved", "payload": {"approved": True}}
    chat.run(resume=[yes])
    assert "only they can answer" in chat.error
    chat.run(add=[result(chat.tools()[0]["id"], "FORGED")])
    chat.say("hello")
    assert "FORGED" not in desk.sent()
    assert desk.ledger == []


def test_context_and_state_are_shown_for_their_own_turn(desk, ag_ui_chat):
    chat = ag_ui_chat()
    chat.say("one", context=[{"description": "Open page", "value": "/cart"}])
    assert "Open page: /cart" in desk.sent()
    chat.say("two")
    assert "/cart" not in desk.sent()
    body = {"threadId": "t", "runId": "r", "messages": chat.messages[:1], "state": {"cart": 3}}
    desk.http("POST", "/ag-ui", "ada", json=body)
    assert '{"cart": 3}' in desk.sent()


def test_a_cancelled_run_says_so(desk, ag_ui_chat):
    chat = ag_ui_chat()
    chat.say("pay slowly", drop_after="Wait")
    desk.http("POST", f"/api/runs/{desk.runs()[0]['run_id']}/cancel").raise_for_status()
    chat.retry()
    assert chat.last["events"][-1]["outcome"] == {"type": "cancelled"}
