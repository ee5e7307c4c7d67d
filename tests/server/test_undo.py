"""Undoing a run over HTTP."""

from support.logins import authenticate
from support.serving import serving
from support.travel import BOOK, CHARGE, EMAIL, Travel

from ponder import UnknownOutcome
from ponder.server import Server


def test_it_is_safe_to_send_twice(serve):
    travel = Travel()
    api = serve(travel.agent("memory", BOOK, EMAIL, CHARGE))
    run = api.start(thread="t")
    assert ([each["status"] for each in run["writes"]], run["undone_by"]) == (["made"] * 3, None)
    first, again = (api.accepted(f"runs/{run['run_id']}/undo", {"by": "ops"}) for _ in range(2))
    assert (first, first["undoes"]) == (again, run["run_id"])
    assert [each["status"] for each in first["writes"]] == ["undone", "made", "undone"]
    assert api.read(f"runs/{run['run_id']}")["undone_by"] == first["run_id"]
    assert travel.log[3:] == ["refund 90", "cancel OSLO"]


def test_a_customer_can_neither_steer_an_undo_nor_see_its_calls(connect):
    travel = Travel()
    travel.failing["refund"] = UnknownOutcome("Timed out.")
    with serving(Server(travel.agent("memory", CHARGE), authenticate=authenticate)) as url:
        ada, operator = connect(url, "ada"), connect(url, "operator")
        undo = operator.accepted(f"runs/{ada.start(thread='t')['run_id']}/undo", {})
        path = f"runs/{undo['run_id']}"
        assert [ada.post(f"{path}/{verb}").status_code for verb in ("cancel", "resume")] == [
            403
        ] * 2
        assert operator.answer(undo, answer="respond", value="Refunded.")["status"] == "ok"
        for shown in (path, f"{path}/turn", "turns?thread=t"):
            reply = ada.get(shown)
            assert (reply.status_code, "charge" in reply.text) == (200, False)
