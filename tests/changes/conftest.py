import pytest
from support.databases import any_store, connect, server, where  # noqa: F401
from support.scenarios import bury_the_dead
from support.travel import Travel

from ponder.stores import MemoryStore


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture
def travel():
    return Travel()


@pytest.fixture(autouse=True)
async def _no_task_is_left():
    yield
    await bury_the_dead()
