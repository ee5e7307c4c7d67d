"""An answer is taken at any time, also while one of the run's tools is running."""

import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from ponder import Agent, Call, tool
from ponder.testing import ScriptedModel


class Till:
    """Asks for two refunds at once. The first takes until `finish` is set."""

    def __init__(self, store):
        self.paid, self.began, self.finish = [], threading.Event(), threading.Event()

        @tool(approval=True)
        def refund(amount: Decimal) -> str:
            """Refund an amount."""
            self.began.set()
            assert self.finish.wait(60)
            self.paid.append(amount)
            return "Paid."

        def reply(request):
            calls = [Call("refund", {"amount": amount}) for amount in (1, 2)]
            return "Done." if request.messages[-1].role == "tool" else calls

        self.agent = Agent(ScriptedModel(reply), tools=[refund], store=store)

    def second_pause(self, api):
        """The run as it is while the first refund is being paid."""
        run = api.start(thread="t")
        api.answer(run, answer="approve", wait=False)
        assert self.began.wait(60)
        return run | {"pauses": run["pauses"][1:]}


@pytest.fixture
def till(tmp_path):
    till = Till(tmp_path / "runs.db")
    yield till
    till.finish.set()


def send(api, run, **answer):
    answers = {run["pauses"][0]["id"]: answer}
    return api.post(f"runs/{run['run_id']}/resume", json={"answers": answers})


def test_a_second_approval_is_taken_while_the_first_tool_runs(serve, till):
    api, other_server = serve(till.agent), serve(till.agent)
    run = till.second_pause(api)
    assert [pause["id"] for pause in api.read("pauses")["pauses"]] == [run["pauses"][0]["id"]]

    taken = other_server.answer(run, answer="approve", arguments={"amount": 5}, wait=False)
    assert (taken["status"], taken["diagnostics"], till.paid) == ("running", [], [])
    assert api.read("pauses")["pauses"] == []
    frames = api.frames(run)
    next(frames)
    till.finish.set()
    assert {data["status"] for name, data in frames if name == "run"} <= {"running", "ok"}
    assert (api.until(run, "ok")["output"], till.paid) == ("Done.", [1, 5])


def test_of_two_answers_at_once_one_wins_and_the_other_is_told(serve, till):
    api = serve(till.agent)
    run = till.second_pause(api)
    with ThreadPoolExecutor(2) as pool:
        approved, rejected = pool.map(lambda a: send(api, run, answer=a), ("approve", "reject"))
    assert {approved.status_code, rejected.status_code} == {202, 409}
    till.finish.set()
    api.until(run, "ok")
    assert till.paid == ([1, 2] if approved.is_success else [1])


@pytest.mark.parametrize("amount", [True, "12,50", [3]])
def test_an_edit_that_is_no_amount_leaves_the_pause_open(serve, till, amount):
    api = serve(till.agent)
    run = till.second_pause(api)
    assert send(api, run, answer="approve", arguments={"amount": amount}).status_code == 422
    till.finish.set()
    assert (len(api.until(run, "paused")["pauses"]), till.paid) == (1, [1])
    assert send(api, run, answer="approve", arguments={"amount": amount}).status_code == 422
