"""A conversation that was stored earlier goes on. `fixtures/write_conversation.py` wrote it."""

import gzip
import runpy
from pathlib import Path

import pytest
from support.scripts import sent

from ponder import Approve
from ponder.testing import ScriptedModel

FIXTURES = Path(__file__).parent / "fixtures"
WRITER = runpy.run_path(str(FIXTURES / "write_conversation.py"))
HERE = WRITER["HERE"]


@pytest.mark.parametrize("folder", ["format-2", "format-3"])
async def test_it_reads_back_and_goes_on(folder, tmp_path, connect):
    packed = (FIXTURES / folder / "conversation.sqlite.gz").read_bytes()
    (path := tmp_path / "runs.sqlite").write_bytes(gzip.decompress(packed))
    model, paid = ScriptedModel(["Eight is paid.", "Bye."]), []
    agent = WRITER["desk"](connect(path), model, paid)
    assert [(entry.agent, entry.text) for entry in await agent.transcript(**HERE)] == [
        (None, "Call me Addie."),
        ("triage", "Noted."),
        (None, "Refund to card ****."),
        (None, "Order 7, I mean."),
        (None, "And order 8."),
        ("billing", "Seven is paid."),
        (None, "Thanks."),
        (None, "Goodbye."),
    ]
    assert (await agent.replay("first", user="ada")).output == "Seven is paid."

    (pause,) = await agent.pending(user="ada")
    done = await agent.resume("second", {pause.id: Approve()}, user="ada")
    assert (done.output, done.agent, paid) == ("Eight is paid.", "billing", [8])
    last = (await agent.transcript(**HERE))[-1]
    assert (last.agent, last.text) == ("billing", "Bye.")
    for text in ('"name": "Addie"', "RECEIPT-TEXT", "REFUNDED-7", "REFUNDED-8", "Goodbye."):
        assert text in sent(model.requests[-1])
