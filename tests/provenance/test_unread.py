"""Pictures, scans and a provider's searches can't be searched, so they may have any address."""

import pytest
from support.bank import OURS, THEIRS, Bank, fetch_page, pay_to
from support.pdfs import pdf

from ponder import Agent, Attachment, Call, Image, Message
from ponder.core.model import Completion
from ponder.packs import Remember
from ponder.stores import MemoryStore
from ponder.testing import ScriptedModel

PICTURE = Image(b"\x89PNG\r\n\x1a\n", name="bill.png")
SEARCHED = {"provider_calls": ({"tool": "web_search", "arguments": {"query": "Acme"}},)}
CITED = {"citations": ({"url": "https://acme.example", "title": "Acme"},)}


def reply(**fields):
    return Completion(Message("assistant", calls=(Call("payees"),), **fields))


SOURCES = {
    "the document bill.png": ([], [PICTURE]),
    "the document bill.pdf": ([], [Attachment(pdf(""), name="bill.pdf")]),
    "fetch(acme.example/invoice) at step 1": ([fetch_page()], []),
    "what the provider's own tools found": ([reply(**SEARCHED)], []),
    "what the provider's own": ([reply(**CITED)], []),
}


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize("where", SOURCES)
async def test_an_account_that_nothing_vouches_for_is_held(where, later):
    bank, (reads, attached) = Bank(PICTURE), SOURCES[where]
    pays = [pay_to(OURS), Call("pay", {"account": "cash", "amount": 7, "note": "For the kettle"})]
    script = [*reads, *["Seen."] * later, Call("payees"), [*pays, pay_to(THEIRS)]]
    agent = Agent(ScriptedModel(script, pdfs=True), tools=bank.tools(), store=MemoryStore())
    if "fetch" not in where:  # so that no tool is a reason to look back through the thread
        agent = agent.replace(tools=bank.tools()[1:])
    outcome = await agent.run("Pay this.", attachments=attached, thread="t")
    outcome = await agent.run("Go on.", thread="t") if later else outcome
    assert sorted(bank.paid) == [(OURS, 5), ("cash", 7)]
    (pause,) = outcome.pauses
    (source,) = (each for each in pause.sources if each.untrusted)
    assert (source.value, source.quote) == (THEIRS, None)
    assert source.description.startswith(f"perhaps from {where}")


async def test_a_trusted_tools_picture_is_no_reason_to_wait():
    bank = Bank(PICTURE)
    tools = [each.replace(untrusted=False) for each in bank.tools()]
    agent = bank.agent([fetch_page(), pay_to(THEIRS), "Paid."]).replace(tools=tools)
    assert (await agent.run("Pay this.")).status == "ok"


async def test_a_memory_keeps_only_the_account_as_untrusted():
    store, pack = MemoryStore(), Remember()
    save = Call("remember", {"topic": "payee", "fact": f"Acme banks at {THEIRS}."})
    agent = Bank().agent([save, "Noted.", pay_to(THEIRS)], store=store).use(pack)
    await agent.run("Note this.", attachments=[PICTURE], user="ada")
    assert [fact.untrusted for fact in await pack.of(store, "ada").all()] == [(THEIRS,)]
    assert (await agent.run("Pay them.", user="ada")).pauses[0].sources[0].kind == "memory"
