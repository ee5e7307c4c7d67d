import json
from base64 import b64encode
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from ponder import Agent, Approve, Artifact, Call, Run, UsageError, tool
from ponder.packs import Guard, Redactor
from ponder.stores import SQLiteStore
from ponder.testing import ScriptedModel

PNG = b"\x89PNG" + bytes(range(256)) * 4
CHART = Artifact("sales.png", "image/png", PNG, "North 120, South 80")


@dataclass
class Report:
    chart: Artifact


class Study(BaseModel):
    title: str
    files: list[Artifact]


@tool(repeatable=True)
def draw() -> Artifact:
    """Draw the sales."""
    return CHART


@tool(approval=True)
def publish() -> str:
    """Publish it."""
    return "Published."


def drawing(*tools, **options):
    script = [*(Call(each.name) for each in tools), "Done."]
    return Agent(ScriptedModel(script), tools=tools, **options)


async def copies(store, run_id):
    return "".join(await store.read(run_id)).count(b64encode(PNG).decode())


@pytest.mark.parametrize(
    "value",
    [CHART, [CHART, "x"], {"chart": CHART}, Report(CHART), Study(title="t", files=[CHART])],
    ids=["alone", "list", "dict", "dataclass", "model"],
)
async def test_the_caller_gets_the_bytes_and_the_model_does_not(value):
    def make():
        return value

    make.__annotations__["return"] = type(value)
    agent = drawing(tool(make))
    outcome = await agent.run("Draw.")
    assert outcome.artifacts == [CHART]
    assert outcome.results("make") == [value]
    told = agent.model.requests[-1].messages[-1]
    assert "sales.png" in told.content
    assert "North 120" in told.content
    assert len(told.content) < 150
    assert not told.images


async def test_it_is_stored_once_however_it_is_passed_on(tmp_path):
    def keep(file) -> int:
        return len(file.data)

    async def passing(run: Run):
        (made,) = await run.act([Call("draw")])
        await run.act([Call("draw"), Call("keep", {"file": made.value})])
        await run.act([Call("publish")])
        return [made.value, await run.once(lambda: made.value)]

    def desk(store):
        return Agent(ScriptedModel([]), engine=passing, tools=[draw, keep, publish], store=store)

    paused = await desk(SQLiteStore(tmp_path / "runs.db")).run("Draw.")
    assert (paused.status, paused.artifacts) == ("paused", [CHART])
    store = SQLiteStore(tmp_path / "runs.db")
    done = await desk(store).resume(paused.run_id, {paused.pauses[0].id: Approve()})
    assert (done.output, done.artifacts) == ([CHART, CHART], [CHART])
    assert done.results("keep") == [len(PNG)]
    assert await copies(store, done.run_id) == 1


async def test_a_sub_agents_artifact_reaches_the_caller():
    artist = drawing(draw, name="artist", description="Draws.")
    script = [Call("artist", {"task": "Draw."}), "Done."]
    outcome = await Agent(ScriptedModel(script), tools=[artist.as_tool()]).run("Go.")
    assert outcome.artifacts == [CHART]


async def test_a_script_can_make_one():
    script = [Call("run_python", {"code": "print(draw())"}), "Done."]
    outcome = await Agent(ScriptedModel(script), engine="code", tools=[draw]).run("Go.")
    assert outcome.artifacts == [CHART]
    assert "sales.png" in outcome.results("run_python")[0]


async def test_a_fork_has_its_own_copy_and_a_later_turn_has_none():
    model = ScriptedModel([Call("draw"), Call("draw"), "Done.", "Again.", "Welcome."])
    agent = Agent(model, tools=[draw])
    first = await agent.run("Draw.", thread="t")
    fork = await agent.fork(first.run_id, at=-1)
    assert (fork.artifacts, await copies(agent.store, fork.run_id)) == ([CHART], 1)
    assert (await agent.run("Thanks.", thread="t")).artifacts == []


async def test_a_redactor_masks_what_the_model_is_told():
    def export() -> Artifact:
        return Artifact("a.csv", "text/csv", b"x", "For ann@example.com")

    agent = drawing(tool(export)).use(Guard(result=Redactor()))
    (artifact,) = (await agent.run("Go.")).artifacts
    assert (artifact.data, "ann@" in artifact.description) == (b"x", False)
    assert "ann@" not in agent.model.requests[-1].messages[-1].content


async def test_json_lists_it_without_its_bytes():
    data = json.loads(json.dumps((await drawing(draw).run("Draw.")).to_dict()))
    assert data["artifacts"] == [{"name": "sales.png", "media_type": "image/png", "size": len(PNG)}]


async def test_a_notebook_shows_the_answer_and_the_files():
    def export() -> Artifact:
        return Artifact("a&b.html", "text/html", b"<script>")

    script = [Call("draw"), Call("export"), "<b>Done</b>"]
    page = (await Agent(ScriptedModel(script), tools=[draw, export]).run("Go."))._repr_html_()
    assert "&lt;b&gt;Done" in page
    assert f'<img src="data:image/png;base64,{b64encode(PNG).decode()}"' in page
    assert 'download="a&amp;b.html"' in page
    assert "text/html" not in page
    assert (await drawing().run("Hi."))._repr_html_() is None


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("../up/a.csv", "_up_a.csv"),
        (".bashrc", "bashrc"),
        ('a"\r\n\u202e.png', "a____.png"),
        ("NUL.txt", "_NUL.txt"),
        ("..", "artifact"),
        ("売上 2025.xlsx", "売上 2025.xlsx"),
        ("é" * 300 + ".csv", "é" * 80 + ".csv"),
    ],
    ids=range(7),
)
def test_a_name_stays_inside_the_folder(tmp_path, given, name):
    assert Artifact(given, "text/csv", b"x").save(tmp_path) == tmp_path / name
    assert Artifact(name, "text/csv", b"x").name == name


def test_saving_overwrites_nothing(tmp_path):
    (tmp_path / "sales.png").write_bytes(b"mine")
    assert CHART.save(tmp_path) == CHART.save(tmp_path) == tmp_path / "sales-2.png"
    assert sorted(path.read_bytes() for path in tmp_path.iterdir()) == [b"mine", PNG]


@pytest.mark.parametrize(("media_type", "data"), [("png", b""), ("a/b\r\nX: y", b""), ("a/b", "")])
def test_a_bad_artifact_is_refused(media_type, data):
    with pytest.raises(UsageError):
        Artifact("a", media_type, data)
