import pytest
from support.databases import any_store, connect, server, where  # noqa: F401
from support.scenarios import Shop, bury_the_dead


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(autouse=True)
async def _no_task_is_left():
    yield
    await bury_the_dead()
