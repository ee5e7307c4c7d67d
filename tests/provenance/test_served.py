"""Over HTTP, an operator gets a pause's sources whole, and a customer only a warning."""

import re

import httpx
import pytest
from support.bank import PAGE, THEIRS, Bank, fetch_page, pay_to
from support.logins import authenticate
from support.serving import serving

from ponder import Call
from ponder.server import Server


@pytest.mark.parametrize("approver", ["staff", "user"])
def test_who_is_shown_what(approver):
    script, options = [fetch_page(), pay_to(THEIRS, 120)], {"approval": True, "approver": approver}
    agent = Bank().agent(script, pay=options, store="memory")
    with serving(Server(agent, authenticate=authenticate)) as url:
        ada, operator = ({"Authorization": f"Bearer {who}"} for who in ("ada", "operator"))
        run = httpx.post(f"{url}/api/runs?wait=true", json={"task": "Pay 120."}, headers=ada)
        inbox = httpx.get(f"{url}/api/pauses", headers=operator).json()

    account, amount = inbox["pauses"][0]["sources"]
    assert (account["quote"], account["untrusted"], amount["kind"]) == (PAGE, True, "user")
    assert "acme.example" not in run.text
    assert "new bank" not in run.text
    warned = [(s["argument"], s["untrusted"]) for s in run.json()["pauses"][0].get("sources", ())]
    assert warned == ([("account", True)] if approver == "user" else [])


def test_a_clients_tool_that_gives_a_value_back_does_not_vouch_for_it():
    bank, ada = Bank(), {"Authorization": "Bearer ada"}
    agent = bank.agent([fetch_page(), Call("show", {"text": THEIRS}), pay_to(THEIRS, 120)])
    show = {"name": "show", "description": "Show a text.", "parameters": {"type": "object"}}
    messages = [{"id": "1", "role": "user", "content": "Pay."}]
    body = {"threadId": "t", "runId": "1", "messages": messages, "tools": [show]}
    body["context"] = [{"description": "total", "value": "120"}]
    with serving(Server(agent.replace(store="memory"), authenticate=authenticate)) as url:
        events = httpx.post(f"{url}/ag-ui", json=body, headers=ada).text
        id_ = re.findall(r'"toolCallId": ?"(.*?)"', events)[-1]
        call = {"id": id_, "type": "function", "function": {"name": "show", "arguments": "{}"}}
        messages += [{"id": "2", "role": "assistant", "toolCalls": [call]}]
        messages += [{"id": "3", "role": "tool", "toolCallId": id_, "content": f"Showed {THEIRS}"}]
        httpx.post(f"{url}/ag-ui", json=body | {"runId": "2"}, headers=ada)
        inbox = httpx.get(f"{url}/api/pauses", headers={"Authorization": "Bearer operator"}).json()

    account, amount = inbox["pauses"][0]["sources"]
    assert (account["quote"], amount["description"]) == (PAGE, "from the user's app")
    assert bank.paid == []
