"""What holds in every chat protocol, tried with each one's real client."""

import pytest
from protocols.chat_clients import data_url
from protocols.chat_desk import SECRET, Model

from ponder import Agent, Artifact, Call, Message
from ponder.core.model import Completion
from ponder.models import Fallback
from ponder.packs import Guard, Redactor, Review
from ponder.testing import Say, ScriptedModel

OPENAI = pytest.param("openai_chat", id="openai")
IN_NODE = [
    pytest.param("vercel_chat", id="vercel", marks=pytest.mark.slow),
    pytest.param("ag_ui_chat", id="ag-ui", marks=pytest.mark.slow),
]


@pytest.fixture(params=[OPENAI, *IN_NODE])
def connect(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=IN_NODE)
def connect_ui(request):
    """A client that names its thread, and has approvals."""
    return request.getfixturevalue(request.param)


def test_two_turns_with_a_tool_call_and_a_restart_between(desk, connect):
    chat = connect()
    assert chat.say("stock politely") == 'One moment.\n\n#1 Heard stock politely. Got {"units": 7}'
    assert chat.calls == ["stock"]
    desk.restart()
    assert chat.say("thanks") == "#2 Heard stock politely | thanks."
    sent = [m.role for m in desk.model.requests[-1].messages if m.role != "system"]
    assert sent == ["user", "assistant", "tool", "assistant", "user"]
    first, second = desk.runs()
    assert (first["thread"], first["user"]) == (second["thread"], "ada")


def test_a_retry_gets_the_same_reply_and_starts_nothing(desk, connect):
    chat = connect()
    said = chat.say("stock")
    desk.restart()
    assert chat.retry() == said
    assert (chat.texts(), len(desk.runs())) == ([said], 1)
    assert chat.say("more") == "#2 Heard stock | more."


def test_a_dropped_connection_stops_nothing_and_a_retry_joins_the_run(desk, connect):
    chat = connect()
    assert chat.say("pay slowly", drop_after="Wait") == "#1 Heard pay slowly. Got paid Wait"
    desk.model.gate.set()
    assert chat.retry() == "#1 Heard pay slowly. Got paid Wait for it."
    assert (len(chat.texts()), desk.ledger) == (1, ["pay"])
    assert [run["status"] for run in desk.runs()] == ["ok"]


def test_a_run_that_a_restart_cut_off_goes_on_without_repeating(desk, connect):
    chat = connect()
    chat.say("pay slowly", drop_after="Wait")
    desk.restart()
    desk.model.gate.set()
    assert chat.retry() == "#2 Heard pay slowly. Got paid Wait for it."
    assert (desk.ledger, len(desk.runs())) == (["pay"], 1)


def test_regenerate_gives_a_new_answer_in_the_old_ones_place(desk, connect):
    chat = connect()
    chat.say("one")
    chat.say("two")
    assert chat.regenerate() == "#3 Heard one | two."
    assert chat.say("three") == "#4 Heard one | two | three."
    assert "#3" in desk.sent()
    assert "#2" not in desk.sent()


def test_regenerate_never_repeats_a_side_effect(desk, connect):
    chat = connect()
    said = chat.say("pay")
    assert (chat.regenerate(), desk.ledger) == (said, ["pay"])


def test_a_failed_run_is_an_error_with_no_cause_and_goes_on_when_sent_again(desk, connect):
    chat, desk.model.outages = connect(), 1
    assert chat.say("pay") == ""
    assert chat.error == "The model did not answer. Try again."
    assert chat.regenerate() == "#1 Heard pay. Got paid"
    assert (chat.error, desk.ledger) == (None, ["pay"])
    assert SECRET not in chat.wire


@pytest.mark.parametrize(("number", "heard"), [(0, "other"), (1, "stock | other")])
def test_an_edit_drops_what_came_after(desk, connect, number, heard):
    chat = connect()
    for text in ("stock", "two", "three"):
        chat.say(text)
    assert chat.edit(number, "other") == f"#4 Heard {heard}."
    assert chat.say("last") == f"#5 Heard {heard} | last."
    assert any(m.role == "tool" for m in desk.model.requests[-1].messages) == bool(number)


def test_after_an_edit_the_model_still_knows_what_was_done(desk, connect_ui):
    chat = connect_ui()
    chat.say("pay")
    assert chat.edit(0, "other") == "#2 Heard other."
    assert 'pay({"euros": 5})' in desk.sent()


def test_an_edit_withdraws_the_approval_of_the_message_that_it_replaces(desk, connect_ui):
    chat = connect_ui()
    chat.say("refund")
    assert chat.edit(0, "other") == "#1 Heard other."
    assert [run["status"] for run in desk.runs()] == ["stopped", "ok"]


@pytest.mark.parametrize("approved", [True, False])
def test_an_approval_is_answered_after_a_restart(desk, connect_ui, approved):
    chat = connect_ui()
    chat.say("book")
    assert (chat.to_approve(), desk.ledger) == ([("book", {"seat": "4C"})], [])
    desk.restart()
    assert ("Got booked" in chat.approve(approved)) == approved
    assert (chat.to_approve(), chat.calls) == ([], ["book"])
    assert desk.ledger == ["book 4C"] * approved
    events = desk.http("GET", f"/api/runs/{desk.runs()[0]['run_id']}/events").json()["events"]
    assert [event["answer"]["by"] for event in events if "answer" in event] == ["ada"]
    assert chat.say("thanks") == "#2 Heard book | thanks."


def test_an_approval_that_is_sent_again_runs_nothing_twice(desk, connect_ui):
    chat = connect_ui()
    chat.say("book slowly politely")
    chat.approve(drop_after="Wait")
    desk.model.gate.set()
    assert chat.retry() == "One moment.\n\n#1 Heard book slowly politely. Got booked Wait for it."
    assert (chat.calls, desk.ledger) == (["book"], ["book 4C"])


def test_a_customer_approves_their_own_call_beside_one_for_staff(desk, connect_ui):
    chat = connect_ui()
    chat.say("book+refund")
    assert chat.to_approve() == [("book", {"seat": "4C"})]
    assert "waiting for someone" in chat.approve()
    assert desk.ledger == ["book 4C"]


def test_an_operator_approves_what_is_for_staff(desk, connect_ui):
    chat = connect_ui("staff")
    chat.say("refund")
    assert chat.approve() == "#1 Heard refund. Got refunded"


def test_a_call_for_staff_waits_while_the_chat_goes_on(desk, connect):
    chat = connect()
    assert "waiting for someone" in chat.say("refund")
    assert "euros" not in chat.wire
    assert chat.regenerate() == chat.texts()[0]
    assert chat.say("hello") == "#1 Heard refund | hello."
    desk.decide("approve")
    chat.say("well?")
    assert "refunded" in desk.sent()
    assert desk.ledger == ["refund"]


def test_asking_again_shows_what_staff_decided(desk, connect):
    chat = connect()
    chat.say("refund")
    desk.decide("approve")
    assert chat.retry() == "#1 Heard refund. Got refunded"
    assert len(chat.texts()) == 1


def test_a_sub_agents_work_is_hidden_but_its_approval_is_asked(desk, connect_ui):
    script = [Say(calls=[Call("book", {"seat": "4C"})], thought="CHATTER"), "CHATTER"]
    clerk = Agent(ScriptedModel(script), tools=desk.agent.tools, name="clerk")
    boss = ScriptedModel([Call("clerk", {"task": "CHATTER"}), "Booked."])
    desk.serve(Agent(boss, tools=[clerk.as_tool()], name="desk", instructions="CHATTER"))
    chat = connect_ui()
    chat.say("a seat, please")
    assert chat.to_approve() == [("book", {"seat": "4C"})]
    assert (chat.approve(), chat.calls) == ("Booked.", ["book"])
    assert "CHATTER" not in chat.wire


def test_a_customer_sees_only_that_a_tool_ran_unless_it_is_public(desk, connect):
    calls = [Call("pay", {"euros": 4711}), Call("crash"), Call("stock", {"sku": "B2"})]
    desk.serve(desk.agent.replace(model=ScriptedModel([*calls, "Done."] * 2)))
    customer, operator = connect(), connect("staff")
    for chat in (customer, operator):
        assert (chat.say("go"), chat.calls) == ("Done.", ["pay", "crash", "stock"])
        assert "B2" in chat.wire
        assert SECRET not in chat.wire
    assert "4711" in operator.wire
    assert '"euros' not in customer.wire
    assert "paid" not in customer.wire


@pytest.mark.parametrize("place", ["output", "call"])
def test_what_a_guard_masks_is_not_sent(desk, connect, place):
    mail = "ann@example.com"
    words = mail if place == "output" else "[email]"
    script = [Say(calls=[Call("stock", {"sku": mail})], thought=words), f"Write to {words}"]
    desk.serve(desk.agent.replace(model=ScriptedModel(script)).use(Guard(**{place: Redactor()})))
    chat = connect("staff")
    assert chat.say("go").endswith("Write to [email]")
    assert mail not in chat.wire


@pytest.mark.parametrize("user", ["ada", "staff"])
def test_an_answer_under_review_is_sent_only_once_it_has_passed(desk, connect, user):
    desk.serve(desk.agent.use(Guard(output=lambda text: Review())))
    chat = connect(user)
    assert "waiting for someone" in chat.say("hello")
    assert "Heard" not in chat.wire
    desk.decide("approve")
    assert chat.retry() == "#1 Heard hello."


class Stumbles(Model):
    async def complete(self, request, on_delta=None):
        on_delta("text", "#9 Nonsense")
        raise ConnectionError


def test_a_reply_that_breaks_off_is_taken_back(desk, connect_ui):
    desk.serve(desk.agent.replace(model=Fallback(Stumbles(), desk.model)))
    chat = connect_ui()
    chat.say("stock politely")
    assert chat.texts()[-1] == '#1 Heard stock politely. Got {"units": 7}'
    assert "Nonsense" not in str(chat.messages)
    assert chat.calls == ["stock"]


def test_an_attachment_reaches_the_model_once(desk, connect):
    chat = connect()
    chat.say("read", file=("note.txt", "Größe 42".encode(), "text/plain"))
    chat.say("again")
    assert desk.sent().count("Größe 42") == 1
    assert "note.txt" in desk.sent()


@pytest.mark.parametrize("reviewed", [False, True])
def test_an_artifact_comes_with_the_answer(desk, connect, reviewed):
    def chart() -> Artifact:
        return Artifact("sales.csv", "text/csv", b"tea,3")

    agent = Agent(ScriptedModel([Call("chart"), "Here."]), tools=[chart], name="desk")
    desk.serve(agent.use(Guard(output=lambda text: Review())) if reviewed else agent)
    chat, url = connect(), data_url(b"tea,3", "text/csv")
    chat.say("go")
    if reviewed:
        assert url not in chat.wire
        desk.decide("approve")
        chat.retry()
    assert url in chat.wire


@pytest.mark.parametrize("guarded", [False, True])
def test_cited_pages_come_with_an_answer_that_no_guard_must_pass(desk, connect, guarded):
    urls = ["https://example.com/tides", "javascript:alert(1)"]
    cited = tuple({"url": url, "title": "Tides"} for url in urls)
    agent = Agent(ScriptedModel([Completion(Message("assistant", "At 6.", citations=cited))]))
    packs = [Guard(output=Redactor())] if guarded else []
    desk.serve(agent.replace(name="desk", packs=packs))
    chat = connect()
    assert (chat.say("When is high water?"), chat.error) == ("At 6.", None)
    assert [url in chat.wire for url in urls] == [not guarded, False]


def test_customers_with_the_same_thread_and_words_share_nothing(desk, connect):
    assert connect("ada").say("pay") == "#1 Heard pay. Got paid"
    assert connect("bob").say("pay") == "#2 Heard pay. Got paid"
    assert [run["user"] for run in desk.runs()] == ["ada", "bob"]


def test_a_client_chooses_among_several_agents(desk, connect):
    desk.serve(desk.agent, Agent(ScriptedModel(["Salut."]), name="french"))
    assert connect(agent="french").say("hello") == "Salut."


@pytest.mark.parametrize(
    ("options", "text", "why"),
    [
        ({"user": "nobody"}, "hello", "You are not signed in."),
        ({"agent": "other"}, "hello", "No agent is called"),
        ({}, " ", "The last user message is empty."),
    ],
)
def test_a_refusal_reaches_the_client_as_an_error(desk, connect, options, text, why):
    chat = connect(**options)
    assert (chat.say(text), desk.runs()) == ("", [])
    assert why in chat.error


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/ag-ui", "/vercel"])
def test_pages_of_an_allowed_site_may_call(desk, path):
    desk.serve(origins=["https://app.example.com"])
    asks = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,content-type,x-stainless-os",
    }
    allowed = desk.http("OPTIONS", path, "nobody", asks | {"Origin": "https://app.example.com"})
    assert allowed.headers["access-control-allow-origin"] == "https://app.example.com"
    refused = desk.http("POST", path, "nobody", {"Origin": "https://app.example.com"}, json={})
    assert refused.status_code == 401
    assert "access-control-allow-origin" in refused.headers
    assert desk.http("POST", path, "ada", {"Origin": "https://example.org"}).status_code == 403
