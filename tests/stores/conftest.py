import pytest
from support.postgres import postgres_server
from support.stores import store_at

from ponder.stores import MemoryStore

pytest.register_assert_rewrite(
    "ponder.testing.store_contract", "ponder.testing.conversation_contract"
)


@pytest.fixture(scope="session")
def server():
    with postgres_server() as server:
        yield server


def new_database(kind, request):
    if kind == "sqlite":
        return str(request.getfixturevalue("tmp_path") / "runs.db")
    return request.getfixturevalue("server").new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def where(request):
    return new_database(request.param, request)


@pytest.fixture
async def connect():
    """Makes stores that are closed when the test ends."""
    stores = []

    def connect(where, **options):
        stores.append(store_at(str(where), **options))
        return stores[-1]

    yield connect
    for store in stores:
        await store.close()


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, connect):
    if request.param == "memory":
        return MemoryStore()
    return connect(new_database(request.param, request))
