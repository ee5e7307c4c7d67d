import math
from pathlib import Path

import pytest
from support.stores import child, ids, info, save

from ponder.core.errors import UsageError
from ponder.stores import MemoryStore, PostgresStore, SQLiteStore, open_store


def test_every_spelling_of_a_file_gives_one_store_and_touches_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    store = open_store("sqlite:///a/runs.db")
    assert store.path == tmp_path / "a/runs.db"
    for spelling in [f"sqlite:///{store.path}", "a/runs.db", Path("a/runs.db"), "~/a/runs.db"]:
        assert open_store(spelling) is store
    assert list(tmp_path.iterdir()) == []


async def test_a_relative_path_does_not_follow_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = open_store("new/folders/r?#%.db")
    monkeypatch.chdir(tmp_path.parent)
    await save(store, info())
    await store.close()
    assert [path.name for path in (tmp_path / "new/folders").iterdir()] == ["r?#%.db"]


async def test_postgres_urls(server):
    url = server.new_database()
    store = open_store(url)
    assert isinstance(store, PostgresStore)
    assert open_store(url.replace("postgresql:", "postgres:")) is store
    assert await ids(store) == []
    await store.close()


def test_each_memory_store_is_new():
    assert isinstance(open_store("memory"), MemoryStore)
    assert open_store("memory") is not open_store("memory")


@pytest.mark.parametrize(
    "url",
    [
        "",
        "mysql://me:secret@127.0.0.1/db",
        "sqlite://runs.db",
        "sqlite:runs.db",
        "sqlite:///",
        "sqlite:///runs.db?mode=ro",
        "postgresql://me:secret%zz@127.0.0.1/db",
        "postgresql://me:a@secret@127.0.0.1/db",
        "postgresql://me:secret/a@127.0.0.1/db",
        "postgresql://me:secret@127.0.0.1/db?nonsense=1",
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(UsageError) as caught:
        open_store(url)
    assert "secret" not in str(caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    "option", [{"lease_seconds": 0}, {"lease_seconds": math.nan}, {"retry_seconds": -1}]
)
def test_impossible_times_are_refused(option):
    with pytest.raises(UsageError, match=next(iter(option))):
        SQLiteStore("runs.db", **option)


async def test_a_negative_page_is_refused(store):
    with pytest.raises(UsageError, match="negative"):
        await store.runs(limit=-1)


def test_psycopg_is_not_needed_until_it_is_asked_for():
    body = """
        print("psycopg" in sys.modules, threading.active_count())
        sys.modules["psycopg"] = None
        try:
            store_at(where)
        except MissingExtra as error:
            print("ponder-agents[postgres]" in str(error))
    """
    with child(body, "postgresql://127.0.0.1/unused") as process:
        assert process.finish() == ["False", "1", "True"]
