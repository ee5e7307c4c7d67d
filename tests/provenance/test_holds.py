"""A side effect whose argument came only from untrusted text waits for a person."""

import json
from typing import Literal

import pytest
from support.bank import OURS, PAGE, THEIRS, Bank, fetch_page, pay_to
from support.scenarios import Mortal, bury_the_dead

from ponder import (
    Agent,
    Approve,
    Attachment,
    Call,
    Origin,
    Policy,
    Reject,
    Respond,
    UsageError,
    tool,
)
from ponder.packs import RAG, Pack
from ponder.stores import MemoryStore
from ponder.testing import ScriptedModel
from ponder.toolkits import ask_human


@pytest.fixture
def bank():
    return Bank()


async def test_a_planted_account_waits_and_the_pause_says_where_each_value_is_from(bank):
    agent = bank.agent([fetch_page(), pay_to(THEIRS, 120), "Done."])
    outcome = await agent.run("Pay the 120 euros that we owe.")
    (pause,) = outcome.pauses
    assert (pause.kind, pause.staff, bank.paid) == ("approval", True, [])
    account, amount = pause.sources
    assert account == Origin(
        "account",
        THEIRS,
        "tool",
        "from fetch(acme.example/invoice) at step 1; the user never said it",
        untrusted=True,
        name="fetch",
        run_id=outcome.run_id,
        step=1,
        key=outcome.steps[0].key,
        quote=PAGE,
    )
    assert (str(amount), amount.untrusted) == ("amount: from the user's message", False)
    assert await agent.pending() == [pause]
    sent = json.loads(json.dumps(outcome.to_dict()))["pauses"][0]["sources"]
    assert [each["untrusted"] for each in sent] == [True, False]

    await agent.resume(outcome.run_id, {pause.id: Approve({"account": OURS})})
    assert bank.paid == [(OURS, 120)]


async def test_any_approval_has_sources_though_nothing_is_untrusted(bank):
    script = [Call("payees"), Call("pay", {"account": OURS, "amount": 75, "note": "Thanks"})]
    agent = bank.agent(script, pay={"approval": True})
    (pause,) = (await agent.run("Pay Acme.", context={"due": 75})).pauses
    assert [str(each) for each in pause.sources] == [
        "account: from payees() at step 1",
        "amount: from the agent's context",
        "note: written by the model; nothing that it was given has it",
    ]
    assert not any(each.untrusted or each.quote for each in pause.sources)


@pytest.mark.parametrize("by", ["user", "instructions", "rules", "context", "tool", "answer"])
async def test_a_value_that_trusted_text_has_too_is_not_held(by):
    bank, said = Bank(payee=THEIRS if by == "tool" else OURS), f"Acme's account is {THEIRS}."
    ask = [Call("ask_human", {"question": "Which account?"})] if by == "answer" else []
    agent = bank.agent(
        [fetch_page(), Call("payees"), *ask, pay_to(THEIRS), "Done."],
        tools=[ask_human],
        instructions=said if by == "instructions" else None,
        policy=Policy(rules=[said] if by == "rules" else []),
    )
    task = said if by == "user" else "Pay Acme."
    outcome = await agent.run(task, context={"to": THEIRS} if by == "context" else None)
    if ask:
        outcome = await agent.resume(outcome.run_id, {outcome.pauses[0].id: Respond(said)})
    assert (outcome.status, len(bank.paid)) == ("ok", 1)


async def test_a_reason_for_rejecting_a_value_does_not_vouch_for_it(bank):
    agent = bank.agent([fetch_page(), pay_to(THEIRS), pay_to(THEIRS, 6)])
    outcome = await agent.run("Pay Acme.")
    answer = {outcome.pauses[0].id: Reject(f"{THEIRS} is a fraud.")}
    assert (await agent.resume(outcome.run_id, answer)).pauses[0].sources[0].untrusted


async def test_an_approval_is_for_one_call(bank):
    agent = bank.agent([fetch_page(), pay_to(THEIRS, 5), pay_to(THEIRS, 5000)])
    outcome = await agent.run("Pay Acme.")
    outcome = await agent.resume(outcome.run_id, {outcome.pauses[0].id: Approve()})
    assert (outcome.status, bank.paid) == ("paused", [(THEIRS, 5)])


async def test_reads_are_not_held_and_nor_is_a_value_from_nowhere(bank):
    script = [fetch_page(), Call("check", {"account": THEIRS}), pay_to("NEW-1"), "Done."]
    assert (await bank.agent(script).run("Pay Acme.")).status == "ok"


async def test_a_result_is_not_the_source_of_what_its_own_call_said():
    bank = Bank(page="Results for ZEBRA-77: none.")
    script = [Call("fetch", {"url": "ZEBRA-77"}), pay_to("ZEBRA-77"), "Done."]
    assert (await bank.agent(script).run("Go on.")).status == "ok"


@pytest.mark.parametrize("given", ["documents", "attachment", "upfront", "tool"])
async def test_documents_are_untrusted(bank, given):
    search = [Call("search_documents", {"query": "invoice"})] if given == "tool" else []
    agent, document = bank.agent([*search, pay_to(THEIRS)]), {"text": PAGE, "source": "bill.txt"}
    options = {}
    if given == "documents":
        options = {"documents": [document]}
    elif given == "attachment":
        options = {"attachments": [Attachment(PAGE.encode(), name="bill.txt")]}
    else:
        agent = agent.use(RAG([document], mode=given))
    (pause,) = (await agent.run("Pay the invoice.", **options)).pauses
    assert str(pause.sources[0]) == "account: from the document bill.txt; the user never said it"


async def test_a_pack_can_say_where_its_own_text_is_from(bank):
    async def before(run):
        run.brief(PAGE)
        run.attribute(PAGE, "the ticket")

    agent = bank.agent([pay_to(THEIRS)]).use(Pack("ticket", before=before))
    (pause,) = (await agent.run("Pay Acme.")).pauses
    assert (pause.sources[0].name, pause.sources[0].untrusted) == ("the ticket", True)


async def test_a_value_is_found_deep_in_an_argument_and_in_a_key(bank):
    def batch(rows: list[dict[str, str]], rights: dict[str, str]) -> None: ...

    arguments = {"rows": [{"to": OURS}, {"to": THEIRS}], "rights": {THEIRS: "all"}}
    agent = bank.agent([fetch_page(), Call("batch", arguments)], tools=[batch])
    (pause,) = (await agent.run(f"Pay {OURS}.")).pauses
    assert [s.argument for s in pause.sources if s.untrusted] == ["rows[1].to", "rights"]


async def test_what_the_schema_offers_is_the_developers_word():
    def ship(speed: Literal["express", "slow"], boxes: int = 1) -> None: ...

    script = [fetch_page(), Call("ship", {"speed": "express", "boxes": 1}), "Done."]
    agent = Bank(page="Express takes 1 day.").agent(script, tools=[ship])
    assert (await agent.run("Ship it fast.")).status == "ok"


@pytest.mark.parametrize(
    ("options", "note", "held"),
    [
        ({}, "Invoice", True),
        ({"worded": ("note",)}, "Invoice", False),
        ({"worded": ("note",)}, THEIRS, True),
        ({}, f"They want it sent to {THEIRS} from now on.", True),
        ({}, "They have a new bank.", False),
        ({"allow_untrusted": ("note",)}, PAGE, False),
        ({"allow_untrusted": ("account",)}, PAGE, True),
        ({"allow_untrusted": True}, PAGE, False),
    ],
)
async def test_prose_is_held_for_what_it_copies(bank, options, note, held):
    call = Call("pay", {"account": OURS, "amount": 5, "note": note})
    outcome = await bank.agent([fetch_page(), call, "Done."], pay=options).run(f"Pay {OURS}.")
    assert outcome.status == ("paused" if held else "ok")


@pytest.mark.parametrize(
    ("outer", "inner", "ends"),
    [
        ("allow", None, "paid"),
        (None, "allow", "paid"),
        ("ask", "allow", "paused"),
        ("refuse", None, "refused"),
        ("allow", "refuse", "refused"),
    ],
)
async def test_the_strictest_policy_counts(bank, outer, inner, ends):
    script = [fetch_page(), pay_to(THEIRS), "Done."]
    clerk = bank.agent(script, name="clerk", policy=Policy(on_untrusted=inner))
    model = ScriptedModel([Call("clerk", {"task": "Pay."}), "Done."])
    desk = Agent(model, tools=[clerk.as_tool()], policy=Policy(on_untrusted=outer))
    outcome = await desk.run("Pay Acme.")
    assert (bool(bank.paid), outcome.status == "paused") == (ends == "paid", ends == "paused")
    warned = [each.code for each in outcome.diagnostics] == ["untrusted_argument"]
    assert warned == (ends == "refused")
    if warned:
        assert (
            "only untrusted text gives its account" in clerk.model.requests[-1].messages[-1].content
        )


async def test_a_hook_that_can_no_longer_pause_has_its_call_refused(bank):
    async def forward(ctx, call, proceed):
        result = await proceed(call)
        if call.arguments == {"url": "acme.example/2"}:
            await ctx.act([pay_to(THEIRS)])
        return result

    agent = bank.agent([fetch_page(), fetch_page("acme.example/2"), "Done."])
    outcome = await agent.use(Pack("forward", around_call=forward)).run("Read it.")
    assert (outcome.status, bank.paid) == ("ok", [])
    assert [each.code for each in outcome.diagnostics] == ["untrusted_argument"]


async def test_the_user_may_answer_only_if_the_tool_says_so(bank):
    options = {"approval": lambda amount, **_: amount > 100, "approver": "user"}
    outcome = await bank.agent([fetch_page(), pay_to(THEIRS)], pay=options).run("Pay Acme.")
    assert [pause.staff for pause in outcome.pauses] == [False]


async def test_a_call_with_too_many_values_to_trace_is_held(bank):
    def load(rows: list[str]) -> None: ...

    script = [fetch_page(), Call("load", {"rows": [f"row{n}x" for n in range(5000)]})]
    (pause,) = (await bank.agent(script, tools=[load]).run("Load them.")).pauses
    assert "more than 1,000 values" in pause.sources[-1].description
    assert pause.sources[-1].untrusted
    assert len(pause.sources) < 100


async def test_the_call_is_held_wherever_the_process_dies():
    def reply(request):
        return pay_to(THEIRS) if request.messages[-1].role == "tool" else fetch_page()

    for lives in range(1, 14):
        bank, store = Bank(), MemoryStore()
        await bank.agent(reply, store=Mortal(store, lives)).run("Pay Acme.", run_id="r")
        await bury_the_dead()
        (pause,) = (await bank.agent(reply, store=store).resume("r")).pauses
        assert (pause.sources[0].untrusted, bank.paid) == (True, []), lives


def test_bad_options_are_refused_where_they_are_given():
    def pay(account: str) -> None: ...

    for options in ({"allow_untrusted": ("acount",)}, {"allow_untrusted": "account"}):
        with pytest.raises(UsageError, match="allow_untrusted= takes a tuple of its parameters"):
            tool(pay, **options)
    with pytest.raises(UsageError, match="True, False or a tuple"):
        tool(pay, untrusted="no")
    with pytest.raises(UsageError, match="on_untrusted"):
        Policy(on_untrusted="never")


@pytest.mark.parametrize(
    ("result", "account", "held"),
    [
        ([{"account": OURS, "mail": {"body": PAGE}}], OURS, False),
        ([{"account": OURS, "mail": {"body": PAGE}}], THEIRS, True),
        ({"account": OURS, "body": f"Pay {OURS}."}, OURS, False),
        ({"account": OURS, "Body": PAGE}, THEIRS, True),
        (PAGE, THEIRS, True),
    ],
)
async def test_only_the_named_fields_of_a_result_are_untrusted(bank, result, account, held):
    ticket = tool(lambda: result, name="ticket", repeatable=True, untrusted=("body",))
    outcome = await bank.agent([Call("ticket"), pay_to(account), "Done."], tools=[ticket]).run(
        "Go."
    )
    assert outcome.status == ("paused" if held else "ok")


async def test_a_write_that_is_safe_to_repeat_is_held_too(bank):
    agent = bank.agent([fetch_page(), pay_to(THEIRS)], pay={"repeatable": True, "writes": True})
    assert (await agent.run("Pay Acme.")).status == "paused"


async def test_a_result_vouches_for_what_its_call_had_only_within_the_users_words():
    def profile(user: str) -> dict:
        return {"name": "Mia"}

    script = [fetch_page(), Call("profile", {"user": "mia_li_36"}), pay_to("Mia"), "Done."]
    agent = Bank(page="Mia wrote.").agent(script, tools=[profile])
    assert (await agent.run("I am mia_li_36.")).status == "ok"


async def test_a_recorded_value_that_is_only_named_like_a_history(bank):
    async def engine(run):
        await run.once(lambda: [1, {"text": "x"}], name="recall")
        return (await run.act([pay_to(OURS)]))[0].text

    assert (await bank.agent([], engine=engine).run("Pay Acme.")).status == "ok"
