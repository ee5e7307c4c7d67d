import re
from pathlib import Path

import pytest

DESK = """
from ponder import Agent, Artifact, Call, tool
from ponder.testing import ScriptedModel

def export():
    return Artifact("../rows.csv", "text/csv", b"a,b")

def reply(request):
    return "Done." if request.messages[-1].role == "tool" else Call("export")

agent = Agent(ScriptedModel(reply), tools=[export])
careful = Agent(ScriptedModel(reply), tools=[tool(export, approval=True)])
"""


@pytest.fixture(autouse=True)
def desk(folder, request):
    name = f"desk_{request.node.name}.py"
    (folder / name).write_text(DESK)
    return name


def test_ask_saves(ponder, desk):
    result = ponder("ask", "Go", "--agent", desk, "--out", "new/files")
    assert (result.status, result.out) == (0, "Done.\n")
    assert Path("new/files/_rows.csv").read_bytes() == b"a,b"
    assert "new/files/_rows.csv" in result.err


def test_without_out_nothing_is_written_and_show_saves_later(ponder, desk):
    hint = re.search(r"ponder (show \w+ --out FOLDER)", ponder("ask", "Go", "--agent", desk).err)
    assert not list(Path().rglob("*rows.csv"))
    assert ponder(*hint[1].split()).status == 0
    assert Path("FOLDER/_rows.csv").read_bytes() == b"a,b"


def test_resume_and_chat_save(ponder, desk):
    run = ponder("ask", "Go", "--agent", f"{desk}:careful").run
    assert ponder("resume", run, "--approve", "all", "--out", "a").status == 0
    assert ponder("chat", "--agent", desk, "--out", "b", stdin="Go\nGo\n").status == 0
    assert sorted(map(str, Path().glob("[ab]/*"))) == ["a/_rows.csv", "b/_rows.csv"]


def test_a_bad_folder_is_refused_before_the_run(ponder, desk):
    assert ponder("ask", "Go", "--agent", desk, "--out", "staff.csv/x").refused("not a folder")
