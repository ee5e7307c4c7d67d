import pytest
from support.databases import connect, server  # noqa: F401

from ponder.stores import MemoryStore

pytest.register_assert_rewrite(
    "ponder.testing.store_contract", "ponder.testing.conversation_contract"
)


def new_database(kind, request):
    if kind == "sqlite":
        return str(request.getfixturevalue("tmp_path") / "runs.db")
    return request.getfixturevalue("server").new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def where(request):
    return new_database(request.param, request)


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, connect):  # noqa: F811
    if request.param == "memory":
        return MemoryStore()
    return connect(new_database(request.param, request))
