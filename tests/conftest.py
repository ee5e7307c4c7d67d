import signal

import pytest

from ponder.engines import registry

# A background job ignores Ctrl-C, and so would the processes that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def _own_data_folder(tmp_path_factory):
    """No test, and no process that one starts, sees the user's runs or settings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        for name in ("PONDER_STORE", "PONDER_MODEL", "PONDER_API_KEY"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def _own_engine_registry(monkeypatch):
    """Suites that cover every registered engine must not meet another test's."""
    monkeypatch.setattr(registry, "_ENGINES", dict(registry._ENGINES))
