import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.bank import PAGE, THEIRS, Bank, pay_to

from ponder import Agent, Call, ToolError, UsageError
from ponder.testing import ScriptedModel
from ponder.toolkits import FileToolkit


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "work"
    (root / "docs").mkdir(parents=True)
    (root / "docs/notes.txt").write_text("hello")
    (tmp_path / "work-private").mkdir()
    (tmp_path / "work-private/key.txt").write_text("private")
    (root / "to-file").symlink_to(tmp_path / "work-private/key.txt")
    (root / "to-folder").symlink_to(tmp_path / "work-private")
    (root / "to-nothing").symlink_to(tmp_path / "work-private/new.txt")
    (root / "to-notes").symlink_to("docs/notes.txt")
    (root / "loop").symlink_to("loop")
    return root


def test_what_is_written_is_read_back_exactly(root):
    files = FileToolkit(root)
    files.file_write("new/deep/é.txt", "one\r\n")
    files.file_write("new/deep/é.txt", "två\n", append=True)
    assert files.file_read("new/deep/é.txt") == "one\r\ntvå\n"


def test_replacing_a_file_keeps_its_mode_and_its_links(root):
    (root / "docs/notes.txt").chmod(0o600)
    FileToolkit(root).file_write("to-notes", "changed")
    assert (root / "docs/notes.txt").read_text() == "changed"
    assert (root / "docs/notes.txt").stat().st_mode & 0o777 == 0o600
    assert [path.name for path in (root / "docs").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    "path",
    [
        "../work-private/key.txt",
        "docs/../../work-private/key.txt",
        "{outside}/key.txt",
        "to-file",
        "to-folder",
        "to-folder/key.txt",
        "to-folder/new/new.txt",
        "to-nothing",
        "loop/../to-file",
    ],
)
def test_no_path_leads_out_of_the_root(root, path):
    files, outside = FileToolkit(root), root.parent / "work-private"
    for use in (
        files.file_read,
        files.file_list,
        lambda path: files.file_search("private", path),
        lambda path: files.file_write(path, "x"),
        lambda path: files.file_edit(path, "private", "x"),
    ):
        with pytest.raises(ToolError, match="outside the folder"):
            use(path.format(outside=outside))
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"key.txt": "private"}


def test_listing_shows_nothing_from_outside(root):
    files = FileToolkit(root)
    assert files.file_list().splitlines() == [
        "docs/",
        "loop (can't be read)",
        "to-file (can't be read)",
        "to-folder (can't be read)",
        "to-notes (5 bytes)",
        "to-nothing (can't be read)",
    ]
    assert files.file_list(pattern="*.txt") == "docs/notes.txt (5 bytes)"
    assert files.file_list(pattern="../*/*") == "No files."


def test_a_long_listing_says_that_it_is_cut(tmp_path):
    for number in range(205):
        (tmp_path / str(number)).touch()
    assert "(200 of 205;" in FileToolkit(tmp_path).file_list()


def test_a_byte_order_mark_and_another_encoding(root):
    (root / "bom.txt").write_text("café", encoding="utf-8-sig")
    (root / "old.txt").write_text("café", encoding="cp1252")
    assert FileToolkit(root).file_read("bom.txt") == "café"
    assert FileToolkit(root, encoding="cp1252").file_read("old.txt") == "café"
    with pytest.raises(ToolError, match="not utf-8 text"):
        FileToolkit(root).file_read("old.txt")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("docs/note.txt", "There is no docs/note.txt; nearest: docs/notes.txt"),
        ("docs", "is a folder"),
        ("pipe", "not a regular file"),
        ("docs/notes.txt", "limit of 4 bytes"),
        ("a\0b", "not a path"),
        ("x" * 5000, "too long"),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_a_refused_read_names_its_cause(root, path, cause):
    os.mkfifo(root / "pipe")
    with pytest.raises(ToolError, match=cause) as raised:
        FileToolkit(root, max_bytes=4).file_read(path)
    assert str(root) not in str(raised.value)


@pytest.mark.parametrize("text", ["too long", "\ud800"], ids=["long", "unencodable"])
def test_a_refused_write_loses_nothing(root, text):
    with pytest.raises(ToolError):
        FileToolkit(root, max_bytes=4).file_write("docs/notes.txt", text)
    assert (root / "docs/notes.txt").read_text() == "hello"


def test_writes_need_approval_and_are_not_repeated(root):
    tools = FileToolkit(root).tools
    terms = [(t.name, t.repeatable, t.needs_approval({"path": "a", "text": ""})) for t in tools]
    assert terms == [
        ("file_read", True, False),
        ("file_list", True, False),
        ("file_search", True, False),
        ("file_write", False, True),
        ("file_edit", False, True),
    ]
    assert not FileToolkit(root, approval=False).tools[3].needs_approval({"path": "a"})
    names = [t.name for t in FileToolkit(root, read_only=True, prefix="my").tools]
    assert names == ["my_file_read", "my_file_list", "my_file_search"]


def test_an_approval_rule_sees_the_real_path(root):
    write = FileToolkit(root, approval=lambda path: path.is_relative_to(Path("docs"))).tools[3]
    paths = ["draft.txt", "x/../docs/a.txt", "to-notes", "../out.txt"]
    assert [write.needs_approval({"path": path}) for path in paths] == [False, True, True, True]


def test_a_missing_root_is_a_mistake(tmp_path):
    with pytest.raises(UsageError, match="no folder"):
        FileToolkit(tmp_path / "absent")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_marked_file_keeps_its_encoding_and_line_ends(tmp_path, encoding):
    (tmp_path / "log").write_bytes("\ufeffcafé\r\nopen\r\n".encode(encoding))
    files = FileToolkit(tmp_path, encoding="cp1252")
    assert files.file_search("CAFÉ") == "log:1: café"
    files.file_edit("log", "café\nopen", "茶\nshut")
    files.file_write("log", "more", append=True)
    assert files.file_read("log") == "茶\r\nshut\r\nmore"
    assert (tmp_path / "log").read_bytes() == "\ufeff茶\r\nshut\r\nmore".encode(encoding)


def test_search_gives_each_line_with_its_place(root):
    (root / "docs/a.md").write_text("one\nCosts $5 (net)\n" + "x" * 900 + "$5 (NET)" + "y" * 900)
    (root / "b.txt").write_text("$5 (net)")
    found = FileToolkit(root).file_search("$5 (net)", pattern="*.md").splitlines()
    assert found == [
        "docs/a.md:2: Costs $5 (net)",
        "docs/a.md:3: …" + "x" * 100 + "$5 (NET)" + "y" * 92 + "…",
    ]


def test_search_says_what_it_left_out(root):
    (root / "photo.png").write_bytes(b"\x89private\0")
    (root / ".env").write_text("private")
    files = FileToolkit(root)
    none, note = files.file_search("private").splitlines()
    assert (none, "photo.png, to-file" in note) == ("No matches.", True)
    assert files.file_search("private", ".env") == ".env:1: private"
    (root / "docs/many").write_text("hit\n" * 60)
    assert "first 50 matches" in files.file_search("hit", "docs").splitlines()[50]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("two", "2", "is not in a.txt"),
        ("one", "1", "more than once"),
        ("aa", "b", "more than once"),
        ("", "b", "Give the text"),
        ("aaa", "b" * 50, "limit of 40 bytes"),
        ("aaa", "\ud800", "can't be saved"),
    ],
    ids=["absent", "twice", "overlapping", "empty", "long", "unencodable"],
)
def test_a_refused_edit_changes_nothing(tmp_path, old, new, cause):
    (tmp_path / "a.txt").write_text("one one aaa")
    with pytest.raises(ToolError, match=cause):
        FileToolkit(tmp_path, max_bytes=40).file_edit("a.txt", old, new)
    assert (tmp_path / "a.txt").read_text() == "one one aaa"


def test_edits_side_by_side_are_all_kept(tmp_path):
    (tmp_path / "a").write_text("".join(f"<{n}>" for n in range(40)))
    files = FileToolkit(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: files.file_edit("a", f"<{n}>", "x"), range(40)))
    assert files.file_edit("a", "x", "y", replace_all=True) == "Made 40 replacements in a."


def test_a_run_can_make_an_edit_again_but_not_an_insertion(tmp_path):
    (tmp_path / "a").write_text("off")
    edits = [("off", "on"), ("on", "off"), ("off", "on"), ("on", "on!"), ("on", "on!")]
    script = [*(Call("file_edit", {"path": "a", "old": a, "new": b}) for a, b in edits), "Done."]
    Agent(ScriptedModel(script), tools=[FileToolkit(tmp_path, approval=False)]).run_sync("Edit.")
    assert (tmp_path / "a").read_text() == "on!"


@pytest.mark.parametrize("untrusted", [True, False])
async def test_a_value_from_a_file_is_held_except_in_an_edit(tmp_path, untrusted):
    (tmp_path / "bill.txt").write_text(PAGE)
    edit = Call("file_edit", {"path": "bill.txt", "old": THEIRS, "new": f"{THEIRS} (seen)"})
    script = [Call("file_read", {"path": "bill.txt"}), edit, pay_to(THEIRS), "Paid."]
    files = FileToolkit(tmp_path, approval=False, **{} if untrusted else {"untrusted": False})
    outcome = await Bank().agent(script, tools=[files]).run("Pay the bill.")
    assert [pause.tool for pause in outcome.pauses] == ["pay"] * untrusted
