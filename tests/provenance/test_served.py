"""Over HTTP, an operator gets a pause's sources whole, and a customer only a warning."""

import httpx
import pytest
from support.bank import PAGE, THEIRS, Bank, fetch_page, pay_to
from support.logins import authenticate
from support.serving import serving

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
