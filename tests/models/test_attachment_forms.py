"""Attachments on the wire. The server checks each request against its provider's SDK types."""

from base64 import b64encode

import pytest
from support.pdfs import pdf
from support.wire import Reply

from ponder import Agent, Attachment, Image, Message, ModelError
from ponder.core.model import Request
from ponder.models import Anthropic, Bedrock, Fallback, Gemini, OpenAIChat, OpenAIResponses
from ponder.testing import ScriptedModel

DATA = pdf("Total 84.20")
ENCODED = b64encode(DATA).decode()
FILE = {"filename": "invoice.pdf", "file_data": f"data:application/pdf;base64,{ENCODED}"}
SOURCE = {"type": "base64", "media_type": "application/pdf", "data": ENCODED}
FORMS = {
    OpenAIChat: {"type": "file", "file": FILE},
    OpenAIResponses: {"type": "input_file", **FILE},
    Anthropic: {"type": "document", "source": SOURCE, "title": "invoice.pdf"},
}
ALL = [Attachment(DATA, name="invoice.pdf"), Attachment(b"Gate code"), Image(b"pixels")]


@pytest.mark.parametrize("mode", ["native", "json"])
async def test_a_pdf_goes_whole_beside_an_image_and_a_text(connect, adapter, wire, mode):
    wire.script(Reply("84.20"))
    model = connect(adapter, pdfs=True, tool_calls=mode)
    assert (await Agent(model).run("Total?", attachments=ALL)).output == "84.20"
    body = wire.bodies[0]
    first, *rest = (body.get("messages") or body["input"])[-1]["content"]
    assert first == FORMS[adapter]
    assert all(each in str(rest) for each in ("Gate code", "cGl4ZWxz", "Total?"))


@pytest.mark.parametrize(("kind", "provider"), [(Gemini, "gemini"), (Bedrock, "bedrock")])
async def test_gemini_and_bedrock_take_a_pdf_whole(connect, wire, kind, provider):
    wire.script(Reply("84.20"))
    await Agent(connect(kind, provider=provider, api_key="k")).run("Total?", attachments=ALL)
    assert all(each in wire.requests[0].raw.decode() for each in (ENCODED, "cGl4ZWxz", "Gate code"))


async def test_a_self_hosted_server_gets_the_image_and_the_pdfs_text(connect, adapter, wire):
    pytest.importorskip("pypdf")
    wire.script(Reply("84.20"))
    await Agent(connect(adapter, tool_calls="auto")).run("Total?", attachments=ALL)
    raw = wire.requests[-1].raw.decode()
    assert [each in raw for each in ("Total 84.20", "cGl4ZWxz", ENCODED)] == [True, True, False]


@pytest.mark.parametrize(
    ("kind", "provider", "pdfs"),
    [
        (OpenAIChat, "openai", True),
        (OpenAIResponses, "openai", True),
        (Anthropic, "anthropic", True),
        (OpenAIChat, "gemini", False),
    ],
)
async def test_a_preset_says_whether_it_takes_pdfs(connect, kind, provider, pdfs):
    assert (await connect(kind, provider=provider).profile()).pdfs is pdfs


async def test_a_wrapped_fallback_skips_the_members_that_cannot_see():
    blind = ScriptedModel([], images=False)
    request = Request([Message("user", images=(Image(b"pixels"),))])
    seen = await Fallback(blind, ScriptedModel(["A cat."])).complete(request)
    assert seen.message.content == "A cat."
    with pytest.raises(ModelError, match="has images"):
        await Fallback(blind).complete(request)
