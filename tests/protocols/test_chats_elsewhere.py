"""A chat whose runs are on PostgreSQL, and execute on a worker."""

import asyncio
import os

import pytest
from protocols.chat_clients import AgUiChat, OpenAIChat
from protocols.chat_desk import Desk
from support.postgres import postgres_server
from support.temporal import temporal_server

from ponder.workers import Client, Worker


@pytest.fixture
def postgres():
    with postgres_server() as server:
        yield server.new_database()


@pytest.fixture
def temporal(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    (tmp_path / "temporal.toml").touch()
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))
    with temporal_server() as server:
        yield server.address


def converse(desk, node):
    chat = AgUiChat(desk, node)
    chat.say("paint book", tools=[{"name": "paint", "description": "Paint the page."}])
    result = {"id": "r", "role": "tool", "toolCallId": chat.last["pending"][0], "content": "wet"}
    chat.run(add=[result])
    assert chat.approve() == "#1 Heard paint book. Got wet Got booked"
    assert chat.edit(0, "other") == "#2 Heard other."
    plain = OpenAIChat(desk)
    assert plain.say("pay") == plain.retry() == "#3 Heard pay. Got paid"
    assert plain.say("thanks") == "#4 Heard pay | thanks."
    assert desk.ledger == ["book 4C", "pay"]


async def test_a_worker_has_the_clients_tools_and_edits(postgres, temporal, node):
    desk = Desk(postgres)
    agent = desk.agent.replace(store=postgres)
    working = asyncio.create_task(Worker(agent, temporal, drain_seconds=0).run())
    try:
        await asyncio.to_thread(desk.serve, workers=Client(agent, temporal))
        await asyncio.to_thread(converse, desk, node)
    finally:
        await asyncio.to_thread(desk.stop)
        working.cancel()
        await asyncio.gather(working, return_exceptions=True)
        await agent.store.close()
