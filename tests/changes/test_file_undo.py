"""`file_write` and `file_edit` can be undone, byte for byte."""

import random

import pytest

from ponder import Agent, Call
from ponder.stores import export
from ponder.toolkits import FileToolkit


def editor(folder, store, calls, **options):
    async def engine(run):
        return [result.text for result in await run.act(calls, parallel=False)]

    return Agent(engine=engine, tools=FileToolkit(folder, approval=False, **options), store=store)


def write(path, text, append=False):
    return Call("file_write", {"path": path, "text": text, "append": append})


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def folder(tmp_path):
    (made := tmp_path / "files").mkdir()
    return made


@pytest.mark.parametrize("seed", range(20))
async def test_any_series_of_changes_is_reversed(folder, store, seed):
    chance = random.Random(seed)
    (folder / "wide.txt").write_bytes("ab\r\nba\r\n".encode("utf-16"))
    (folder / "blob").write_bytes(chance.randbytes(40))
    (folder / "empty").touch()
    before = contents(folder)

    def change():
        path = chance.choice(["wide.txt", "blob", "empty", "new/deep/a", "new/b"])
        old, new = ("".join(chance.choices("ab\né", k=chance.randrange(n))) for n in (3, 9))
        edit = Call("file_edit", {"path": path, "old": old, "new": new, "replace_all": True})
        return chance.choice([edit, write(path, new), write(path, new, append=True)])

    agent = editor(folder, store, [change() for _ in range(12)])
    run = await agent.run("Go")
    assert contents(folder) != before
    assert ((await agent.undo(run.run_id)).status, contents(folder)) == ("ok", before)


@pytest.mark.parametrize("later", ["mine, and yours", "MINE", None])
async def test_a_file_that_has_changed_since_is_left_alone(folder, store, later):
    agent = editor(folder, store, [write("a", "one"), write("b", "mine")])
    run = await agent.run("Go")
    (folder / "b").write_text(later) if later else (folder / "b").unlink()
    undone = await agent.undo(run.run_id)
    assert "b has changed since" in undone.writes[1].reason
    assert contents(folder) == ({folder / "b": later.encode()} if later else {})


async def test_only_what_changed_is_kept_and_nothing_beyond_the_limit(folder, store):
    (folder / "long").write_text("x" * 50_000 + "needle")
    (folder / "huge").write_text("x" * 100_001)
    edit = Call("file_edit", {"path": "long", "old": "needle", "new": "pin"})
    calls = [edit, write("huge", "more", append=True), write("huge", "gone")]
    agent = editor(folder, store, calls, max_bytes=100_000)
    run = await agent.run("Go")
    assert len(await export(store, run.run_id)) < 5000
    undone = await agent.undo(run.run_id)
    assert [each.status for each in undone.writes] == ["undone", "made", "made"]
    assert "was not kept" in undone.writes[2].reason
