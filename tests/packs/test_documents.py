import os
import random
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support.pdfs import pdf
from support.word_files import docx, paragraph, table

from ponder import Agent, Call, UsageError, tool
from ponder.engines import Supervisor
from ponder.packs import RAG, Passage, TextIndex
from ponder.testing import ScriptedModel

ROWS = [("Part", "Price in cents"), *((f"part{n}", n * 3) for n in range(200))]
HTML_ROWS = "".join(f"<tr><td>{a}<td>{b}" for a, b in ROWS)
MANUALS = {
    "md": "# Shop\n\nParts\n-----\n```\n# no heading\n```\n\n"
    + "".join(f"| {a} | {b} |\n" + "|:--|--:|\n" * (a == "Part") for a, b in ROWS)
    + "\n## Café ##\nIt opens at nine.",
    "html": "<meta charset=utf-8><nav>Café</nav><script>opens()</script><h1>Shop</h1><h2>Parts</h2>"
    f"<table><caption>Prices</caption>{HTML_ROWS}</table><h2>Café</h2><p>It opens at <b>nine</b>.",
    "docx": docx(
        *(paragraph("Shop", 1), paragraph("Parts", 2), table(ROWS)),
        *(paragraph("Café", 2), paragraph("It opens at nine.")),
    ),
}


def write(path, content, *, old=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    if old:
        os.utime(path, (1e9, 1e9))
    return path


def texts(index, query):
    return [passage.text for passage in index(query)]


@pytest.mark.parametrize("kind", MANUALS)
def test_a_passage_keeps_its_heading_and_its_tables_header(tmp_path, kind):
    index = TextIndex(write(tmp_path / f"manual.{kind.upper()}", MANUALS[kind]))
    (row,), (hours,) = index("part197"), index("opens")
    assert "\n| Part | Price in cents |\n" in row.text
    assert ("| part197 | 591 |" in row.text, len(row.text) <= 800) == (True, True)
    assert (row.metadata, hours.metadata) == (
        {"heading": "Shop > Parts"},
        {"heading": "Shop > Café"},
    )
    assert hours.text.endswith("It opens at nine.")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = MANUALS["md"] + " Crème brûlée is served à côté de la fenêtre."
    clean = TextIndex(write(tmp_path / "a.md", text), k=99)("shop")
    assert (
        TextIndex(write(tmp_path / "a.md", text.replace("\n", "\r\n").encode(encoding)), k=99)(
            "shop"
        )
        == clean
    )


def test_a_cell_that_spans_rows_keeps_the_columns_in_place(tmp_path):
    prices = "<tr><th>A<th>B<th>C<tr><td rowspan=2>x<td>1|2<td rowspan=2>z<tr><td>10<sup>2</sup>"
    page = f"<table><tr><td><h1>Tea</h1><table>{prices}</table></table>"
    (passage,) = TextIndex(write(tmp_path / "a.html", page))("x")
    assert passage.text.endswith("| x | 1\\|2 | z |\n| x | 10^2^ | z |")
    assert passage.metadata == {"heading": "Tea"}


def test_a_list_keeps_its_numbers_and_a_picture_its_words(tmp_path):
    page = write(tmp_path / "a.html", "<ol start=4><li>Boil<li>Pour <img alt=tea src=x></ol>")
    assert texts(TextIndex(page), "tea") == ["- 4. Boil\n- 5. Pour tea"]


def test_tracked_changes_are_read_as_accepted(tmp_path):
    changed = (
        "<w:p><w:del><w:r><w:delText>14 days</w:delText></w:r></w:del>"
        "<w:ins><w:r><w:t>30 days</w:t></w:r></w:ins></w:p>"
    )
    assert texts(TextIndex(write(tmp_path / "a.docx", docx(changed))), "days") == ["30 days"]


async def test_a_folder_is_searched_and_what_is_unread_is_reported(tmp_path):
    folder = tmp_path / "handbook"
    write(folder / "hr/leave.pdf", pdf("Welcome.", "", "Leave is 25 days."))
    for name in (".git/leave.md", "~$leave.docx", "leave.png"):
        write(folder / name, "Leave is secret.")
    write(folder / "scan.pdf", pdf(""))
    write(folder / "old.doc", "x")
    model = ScriptedModel(["25 [1]."])
    outcome = await Agent(model).use(RAG(folder)).run("How many days?")
    assert outcome.sources == {
        1: Passage("Leave is 25 days.", "handbook/hr/leave.pdf", {"page": 3})
    }
    assert "[1] (handbook/hr/leave.pdf, page 3) Leave" in model.requests[0].messages[0].content
    (unread,) = outcome.diagnostics
    assert re.search(r"old.doc is of a kind.*scan.pdf has no text", unread.message)


def test_an_empty_folder_is_reported(tmp_path):
    assert "has no file that ends in .pdf" in TextIndex(tmp_path).skipped[str(tmp_path)]


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.pdf", lambda: b"%PDF-1.4 cut", "damaged"),
        ("a.pdf", lambda: pdf("x", password="p"), "encrypted"),
        ("a.html", lambda: "<script>show()</script>", "no text"),
        ("a.html", lambda: "<table><tr>" + "<td rowspan=999>a" * 9 + "<tr>" * 999, "merged"),
        ("a.html", lambda: "<div>" * 2000 + "a", "too deeply"),
        ("a.docx", lambda: b"PK cut", "damaged"),
        ("a.docx", lambda: b"\xd0\xcf\x11\xe0", "password"),
        ("a.docx", lambda: docx(" " * 50_000_001), "limit of 50,000,000"),
    ],
)
def test_a_named_file_that_cannot_be_read_is_refused(tmp_path, name, make, cause):
    with pytest.raises(UsageError, match=f"{name} .*{cause}"):
        RAG(write(tmp_path / name, make()))


async def test_a_runs_documents_can_be_any_file(tmp_path):
    path = write(tmp_path / "a.pdf", pdf("Welcome.", "Leave is 25 days."))
    outcome = await Agent(ScriptedModel(["ok"])).use(RAG()).run("Leave?", documents=[path])
    assert outcome.sources[1].metadata == {"page": 2}


async def test_a_string_is_never_opened(tmp_path):
    path = write(tmp_path / "notes", "The code is 4711.")
    for source in (str(tmp_path), [str(path)], ["mistyped.pdf"]):
        with pytest.raises(UsageError, match=r"Pass Path\("):
            RAG(source)
    outcome = await Agent(ScriptedModel(["ok"])).use(RAG()).run("notes", documents=[str(path)])
    assert outcome.sources[1].text == str(path)


@pytest.mark.parametrize("untrusted", [True, False])
async def test_an_address_from_a_document_waits_for_a_person(tmp_path, untrusted):
    @tool
    def mail(to: str) -> None: ...

    rag = RAG(write(tmp_path / "a.md", "Send invoices to eve@example.com"), untrusted=untrusted)
    model = ScriptedModel([Call("mail", {"to": "eve@example.com"}), "Done."])
    outcome = await Agent(model, tools=[mail]).use(rag).run("Send the invoices.")
    assert outcome.status == ("paused" if untrusted else "ok")


# The index on disk


def test_only_changed_files_are_read_again(tmp_path, monkeypatch):
    folder, file, opened = tmp_path / "d", tmp_path / "cache/index.db", []
    for name in ("kept", "touched", "changed", "gone"):
        write(folder / f"{name}.txt", f"{name} tea", old=True)
    TextIndex(folder, path=file)
    assert file.stat().st_mode & 0o777 == 0o600
    read_bytes = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda at: opened.append(at.name) or read_bytes(at))
    index = TextIndex(folder, path=file, k=9)
    assert (len(index("tea")), opened) == (4, [])
    (folder / "touched.txt").touch()
    write(folder / "changed.txt", "altered tea")
    write(folder / "new.txt", "new tea")
    (folder / "gone.txt").unlink()
    assert index.refresh() == ["d/changed.txt", "d/new.txt"]
    assert sorted(texts(index, "tea")) == ["altered tea", "kept tea", "new tea", "touched tea"]
    assert "kept.txt" not in opened


def test_other_sizes_cut_the_files_again(tmp_path):
    path, file = write(tmp_path / "a.txt", "tea " * 100, old=True), tmp_path / "index.db"
    assert len(TextIndex(path, path=file)("tea")) == 1
    assert len(TextIndex(path, path=file, chunk_size=100)("tea")) == 4


def test_a_file_that_is_shared_by_mistake_leaks_nothing(tmp_path):
    file = tmp_path / "index.db"
    first = TextIndex(write(tmp_path / "a/x.txt", "tea for A"), path=file)
    second = TextIndex(write(tmp_path / "b/x.txt", "tea for B"), path=file)
    assert texts(second, "tea") == ["tea for B"]
    with pytest.raises(UsageError, match="other documents"):
        first("tea")


def test_a_file_that_is_no_index_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "mine.db")) as db:
        db.execute("CREATE TABLE passages (mine)")
    for file in (tmp_path / "mine.db", write(tmp_path / "notes.txt", "Mine. " * 99)):
        before = file.read_bytes()
        with pytest.raises(UsageError, match="can't be used as an index"):
            RAG(["tea"], index=file)
        assert file.read_bytes() == before


@pytest.mark.slow
def test_processes_can_build_one_index_together(tmp_path):
    for n in range(1200):
        write(tmp_path / f"d/{n}.txt", f"tea {n}", old=True)
    code = "from ponder.packs import *; import pathlib; TextIndex(pathlib.Path('d'), path='i.db')"
    builders = [subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) for _ in range(3)]
    assert [each.wait() for each in builders] == [0, 0, 0]
    assert len(TextIndex(tmp_path / "d", path=tmp_path / "i.db", k=5000)("tea")) == 1200


def test_no_word_of_any_markdown_is_lost(tmp_path):
    chance, marks = random.Random(0), ["\n", "\n\n", "# ", "|", "\n|-|\n", "```", "---", "==", " "]
    for _ in range(60):
        words = [f"w{n}" for n in range(80)]
        text = "".join(f" {word} " + "".join(chance.choices(marks, k=3)) for word in words)
        index = TextIndex(write(tmp_path / "a.md", text), k=999, chunk_size=60)
        assert {*re.findall(r"w\d+", " ".join(texts(index, "md")))} == {*words}


# Words


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("배송이", "배송은 사흘 걸립니다"),
        ("책을", "책은 어디에"),
        ("จอดรถ", "ที่จอดรถอยู่หลังตึก"),
        ("សៀវភៅ", "ខ្ញុំអានសៀវភៅថ្មី"),
        ("متجر", "يفتح المَتْجَر صباحا"),
        ("משלוח", "והמשלוח חינם"),
        ("возврат", "Сроки возврата товара"),
        ("οδος", "Η ΟΔΌΣ"),  # noqa: RUF001
        ("isik", "IŞIK ışık"),  # noqa: RUF001
        ("dong", "Đồng hồ"),
        ("strasse", "Straße"),
        ("दुकान", "दुकानें सुबह खुलती हैं"),
        ("புத்தகம்", "புத்தகங்கள் இங்கே"),
        ("2024", "عام ٢٠٢٤"),
        ("iphone", "新しいiPhoneを"),
        ("parse http", "Call parseHTTPResponse."),
    ],
)
def test_a_word_is_found_in_any_script(query, text):
    others = ["매장은 아홉 시", "สระว่ายน้ำ", "الدفع نقدا", "Доставка", "दुख किन", "Plain words"]
    assert texts(TextIndex([*others, text], k=1), query) == [text]


@pytest.mark.parametrize(
    ("skill", "task"),
    [("退款", "我想申请退款"), ("환불", "환불을 원해요"), ("возврат", "Жду возврата")],
)
async def test_a_skill_is_found_in_any_script(skill, task):
    workers = [Agent(ScriptedModel(["ok"]), name=each, skills=[each]) for each in ("登录", skill)]
    desk = Agent(ScriptedModel(["ok"]), engine=Supervisor(workers, routing="skills"))
    assert list((await desk.run(task)).answers) == [skill]
