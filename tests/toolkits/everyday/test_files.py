import os
from pathlib import Path

import pytest

from ponder.core.errors import ToolError, UsageError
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
    for use in (files.file_read, files.file_list, lambda path: files.file_write(path, "x")):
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
        ("file_write", False, True),
    ]
    assert not FileToolkit(root, approval=False).tools[2].needs_approval({"path": "a"})
    names = [t.name for t in FileToolkit(root, read_only=True, prefix="my").tools]
    assert names == ["my_file_read", "my_file_list"]


def test_an_approval_rule_sees_the_real_path(root):
    write = FileToolkit(root, approval=lambda path: path.is_relative_to(Path("docs"))).tools[2]
    paths = ["draft.txt", "x/../docs/a.txt", "to-notes", "../out.txt"]
    assert [write.needs_approval({"path": path}) for path in paths] == [False, True, True, True]


def test_a_missing_root_is_a_mistake(tmp_path):
    with pytest.raises(UsageError, match="no folder"):
        FileToolkit(tmp_path / "absent")
