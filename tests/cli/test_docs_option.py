import json
from pathlib import Path

import pytest

AGENTS = """
from ponder import Agent, Call, tool
from ponder.packs import RAG
from ponder.testing import ScriptedModel

def echo(request):
    return "\\n".join(message.content for message in request.messages)

def book():
    return "booked"

def booking(request):
    return echo(request) if request.messages[-1].role == "tool" else Call("book")

agent = Agent(ScriptedModel(echo))
own = agent.use(RAG(["Leave is booked with Dana."]))
citing = Agent(ScriptedModel(["27 days [1]."]))
careful = Agent(ScriptedModel(booking), tools=[tool(book, approval=True)])
"""


@pytest.fixture(autouse=True)
def agents(folder, request):
    Path("handbook").mkdir()
    Path("handbook/staff.md").write_text("# Time off\n## Leave\nYou get 27 days of leave a year.")
    Path("pay.txt").write_text("Pay comes on the 25th, also during leave.")
    name = f"agents_{abs(hash(request.node.name))}.py"
    (folder / name).write_text(AGENTS)
    return name


def test_files_and_folders_are_searched_beside_the_agents_own(ponder, agents):
    docs = ["--docs", "handbook", "--docs", "pay.txt"]
    said = ponder("ask", "leave", "--agent", f"{agents}:own", *docs).out
    assert all(words in said for words in ("27 days", "the 25th", "with Dana"))


def test_only_what_is_cited_is_named(ponder, agents):
    docs = ["--docs", "handbook", "--docs", "pay.txt"]
    result = ponder("ask", "days of leave", "--agent", f"{agents}:citing", *docs)
    assert result.out == "27 days [1].\n"
    assert "[1]  handbook/staff.md, Time off > Leave\n" in result.err
    assert "[2]  pay.txt" not in result.err


def test_each_set_of_documents_keeps_one_index_which_follows_changes(ponder, agents, tmp_path):
    ponder("ask", "leave", "--agent", agents, "--docs", "handbook")
    assert "27 days" not in ponder("ask", "leave", "--agent", agents, "--docs", "pay.txt").out
    Path("handbook/staff.md").write_text("You get 30 days of leave.")
    said = ponder("ask", "leave", "--agent", agents, "--docs", "./handbook/").out
    assert "30 days" in said
    assert "27 days" not in said
    assert len([*(tmp_path / "data/ponder/indexes").iterdir()]) == 2


def test_a_run_resumes_from_another_folder(ponder, agents, monkeypatch, tmp_path):
    run = ponder("ask", "leave", "--agent", f"{agents}:careful", "--docs", "handbook").run
    kept = json.loads(next((tmp_path / "data/ponder/setups").iterdir()).read_text())
    assert kept["options"]["docs"] == [str(Path("handbook").absolute())]
    monkeypatch.chdir(tmp_path)
    assert "27 days" in ponder("resume", run, "--approve", "all").out


def test_embeddings_find_other_words(ponder, agents, monkeypatch):
    def resolve(name):
        assert name == "openai:small"
        return lambda texts: [[1, "holiday" in text or "27" in text] for text in texts]

    monkeypatch.setattr("ponder.models.embeddings.resolve_embeddings", resolve)
    ask = ["ask", "holiday", "--agent", agents, "--docs", "handbook"]
    assert "27 days" not in ponder(*ask).out
    assert "27 days" in ponder(*ask, "--embeddings", "openai:small").out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--docs", "nowhere"], "nowhere can't be read"),
        (["--docs", ""], "needs a file or a folder"),
        (["--docs", "empty"], "nothing to search. empty has no file"),
        (["--docs", "old"], "nothing to search. old/a.doc is of a kind"),
        (["--embeddings", "local"], "--embeddings goes with --docs"),
        (["--docs", "handbook", "--embeddings", "what"], "does not name an embedding model"),
    ],
)
def test_bad_input_is_refused_before_any_model_is_called(ponder, options, words):
    Path("empty").mkdir()
    Path("old").mkdir()
    Path("old/a.doc").write_bytes(b"\0")
    assert ponder("ask", "leave", *options).refused(words)
