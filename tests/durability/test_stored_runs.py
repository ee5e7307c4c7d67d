"""Runs that were stored earlier still resume. `fixtures/write.py` wrote them."""

import json
import runpy
import shutil
from datetime import date
from pathlib import Path

import pytest

from ponder import PauseAnswered, Retry
from ponder.engines import engine_names
from ponder.stores import import_run

FIXTURES = Path(__file__).parent / "fixtures"
WRITER = runpy.run_path(str(FIXTURES / "write.py"))
EXPORTS = sorted(FIXTURES.glob("format-*/*.jsonl"))


@pytest.fixture(params=sorted(FIXTURES.glob("*/runs.sqlite")), ids=lambda path: path.parent.name)
def database(request, tmp_path, connect):
    return connect(shutil.copy(request.param, tmp_path))


def test_each_engine_has_a_run_in_todays_format():
    assert {path.stem for path in WRITER["FOLDER"].glob("*.jsonl")} >= {*engine_names()}


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: f"{path.parent.name}-{path.stem}")
async def test_an_exported_run_resumes(path, shop, store):
    expected = json.loads(path.with_suffix(".json").read_text("utf-8"))
    run = await import_run(store, path.read_text("utf-8"))
    agent = WRITER["build"](path.stem, shop, store)
    assert [[p.id, p.agent, p.arguments] for p in await agent.pending()] == expected["pauses"]
    done = await shop.finish(agent, await agent.resume(run.run_id))
    assert (done.status, done.output) == ("ok", expected["output"])
    assert (done.usage.turns, shop.model_calls) == (expected["turns"], expected["model_calls_left"])
    assert shop.effects == expected["effects_left"]


async def test_a_sqlite_file_opens_and_its_paused_run_resumes_with_the_same_key(database):
    agent = WRITER["sampler"](database)
    (pause,) = await agent.pending("t")
    done = await agent.resume("pay", {pause.id: Retry()})
    assert done.output == [
        {"day": date(2026, 1, 2), "raw": b"\0", "tags": {1}},
        "quick",
        "TimeoutError",
        "S",
        "4.10 743534e6a0acc31eb93883b7ef6637bb",
        "4 messages",
    ]
    assert [e.answer.by for e in done.trace if isinstance(e, PauseAnswered)][-2] == "ops"
    assert [call.stage for call in done.model_calls] == ["summary", None]


async def test_the_threads_and_other_runs_in_a_sqlite_file_are_intact(database):
    agent = WRITER["sampler"](database)
    assert (await agent.replay("cancelled")).stop_reason == "cancelled"
    sent = (await agent.replay("turn-2")).model_calls[0].request.messages
    assert [message.content[:6] for message in sent[::2]] == ["Turn 0", "Turn 1", "Turn 2"]
    aside = await agent.run("More", thread="aside")
    assert [message.content[:6] for message in aside.messages[::2]] == ["Turn 0", "Turn 1", "More"]
