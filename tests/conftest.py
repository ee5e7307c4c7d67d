import os
import signal
import sys

import pytest
from hypothesis import is_hypothesis_test
from support import servers

from ponder.engines import registry

# A background job ignores Ctrl-C, and so would the processes that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)

# A test needs a server if it has a fixture, or a parameter, with one of these names.
SERVERS = {"postgres", "mariadb", "temporal", "ollama", "browser"}


def pytest_addoption(parser):
    parser.addoption(
        "--all",
        action="store_true",
        help="also run the tests that need a server or a real model, slow tests and property tests",
    )


def pytest_configure(config):
    servers.allowed = _runs_everything(config)
    if sys.dont_write_bytecode and hasattr(config, "cache"):
        _cache_bytecode(str(config.cache.mkdir("bytecode")))


def _cache_bytecode(folder):
    """Container images often turn bytecode off. Each process that a test starts would then
    compile every library again, so keep bytecode in pytest's cache, away from the source."""
    sys.dont_write_bytecode, sys.pycache_prefix = False, folder
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = folder


def pytest_collection_modifyitems(config, items):
    if not _runs_everything(config):
        config.hook.pytest_deselected(items=[item for item in items if _is_heavy(item)])
        items[:] = [item for item in items if not _is_heavy(item)]


def _runs_everything(config):
    """Naming files, folders or markers runs every test that they select."""
    named = config.args_source is config.ArgsSource.ARGS or config.getoption("markexpr")
    return bool(named or config.getoption("all"))


def _is_heavy(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    names = {*item.fixturenames, *(each for each in parameters if isinstance(each, str))}
    marked = any(map(item.get_closest_marker, ("slow", "real_model")))
    return bool(marked or names & SERVERS or is_hypothesis_test(getattr(item, "obj", None)))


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
