"""What can be attached to a task, and how the rest is refused."""

import random
import sys
from base64 import b64encode
from pathlib import Path

import pytest
from support.pdfs import pdf
from support.scripts import sent

from ponder import Agent, Attachment, Image, Limits, Message, UsageError
from ponder.testing import ScriptedModel

TEXT = "Grüße, 世界\nline two"


async def shown(*attachments, task="Read.", **options):
    model = ScriptedModel(["Done."], **options)
    outcome = await Agent(model).run(task, attachments=attachments)
    return model.requests[0] if model.requests else outcome.error


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
async def test_text_reads_the_same_however_it_was_saved(encoding, end, tmp_path):
    (path := tmp_path / "a.txt").write_bytes(TEXT.replace("\n", end).encode(encoding))
    assert sent(await shown(path)) == sent(await shown(Attachment(text=TEXT, name="a.txt")))


async def test_a_legacy_encoding_is_detected_or_can_be_named():
    invoice = "Rechnung für Müller, Straße 5: 12 € überfällig"
    assert invoice in sent(await shown(Attachment(invoice.encode("cp1252"))))
    file = Attachment("Привет".encode("cp1251"), "text/plain; charset=cp1251")
    assert "Привет" in sent(await shown(file))


async def test_the_bytes_tell_the_kind_and_only_a_paths_last_part_is_shown(tmp_path):
    (path := tmp_path / "photo.png").write_bytes(data := b"\xff\xd8\xff\xe0pixels")
    request = await shown(path, linked := Image("https://x.test/a.png"), task="")
    assert request.messages[-1].images == (Image(data, "image/jpeg", "photo.png"), linked)


@pytest.mark.parametrize(
    ("given", "why"),
    [
        ([__file__], "never opened"),
        ([b"bytes"], "not a bytes"),
        ([Attachment(__file__)], "is bytes, not a str"),
        ([Path("gone.txt")], "gone.txt: No such file"),
        ([Path()], "is not a file"),
        ([Attachment(b" \n", name="a.txt")], "'a.txt' is empty"),
        ([Attachment(b"PK\x03\x04\0\0", name="a.docx")], "Convert it"),
        ([Attachment(b"x", "text/plain; charset=rot13")], "can't be read as rot13"),
        ([Attachment(b"x", name="n" * 256)], "255 characters"),
        ([Attachment(b"x")] * 101, "100 attachments"),
        ([Attachment(b"x" * 600)] * 2, "1,200 bytes"),
    ],
)
async def test_what_no_model_could_read_is_refused_before_it_is_stored(given, why):
    agent = Agent(ScriptedModel([]), limits=Limits(task_bytes=1000))
    with pytest.raises(UsageError, match=why):
        await agent.run("Read.", attachments=given, thread="t")
    assert not await agent.transcript("t")


async def test_file_parts_and_messages_carry_files_too():
    data = b64encode(b"Gate code 4711").decode()
    for part in (
        {"type": "file", "file": {"filename": "a", "file_data": f"data:text/plain;base64,{data}"}},
        {"type": "input_file", "filename": "a", "file_data": data},
    ):
        task = [{"role": "user", "content": [part, {"type": "text", "text": "Read."}]}]
        own = [Message("user", "Read.", files=(Attachment(b"Gate code 4711", name="a"),))]
        assert sent(await shown(task=task)) == sent(await shown(task=own))
    for file, why in (({"file_id": "f"}, "fetches no file"), ({"file_data": "a.txt"}, "base64")):
        with pytest.raises(UsageError, match=why):
            await shown(task=[{"role": "user", "content": [{"type": "file", "file": file}]}])


async def test_without_the_extra_a_pdf_goes_only_to_a_model_that_takes_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdf", None)
    file = Attachment(pdf("Total"))
    assert "ponder-agents[attachments]" in await shown(file)
    assert (await shown(file, pdfs=True)).messages[-1].files[0].data == file.data


async def test_pdfs():
    pytest.importorskip("pypdf")
    mixed = sent(await shown(Attachment(pdf("One", "", "Three", password=""))))
    assert "[Page 1]\nOne\n[Page 2]\n[This page has no text" in mixed
    for data, why in (
        (pdf("Total", password="secret"), "is encrypted"),
        (pdf("Total")[:300], "is damaged"),
        (b"<html>Not found</html>", "is not a PDF"),
        (pdf(*["Page"] * 1001), "1,001 pages"),
    ):
        with pytest.raises(UsageError, match=f"'a.pdf' .*{why}"):
            await shown(Attachment(data, name="a.pdf"))


async def test_mangled_bytes_are_read_or_refused_and_never_crash():
    chance, ends = random.Random(16), set()
    for _ in range(150):
        data = bytearray(chance.choice([pdf("One", "Two"), TEXT.encode(), TEXT.encode("utf-16")]))
        for _ in range(chance.randrange(4)):
            data[chance.randrange(len(data))] = chance.randrange(256)
        try:
            await shown(Attachment(data), pdfs=True)
            ends.add("read")
        except UsageError:
            ends.add("refused")
    assert ends == {"read", "refused"}
