import importlib
import sys
from pathlib import Path

import pytest
from support.wire import Wire

from ponder.cli import main
from ponder.cli.assembly import load_agent

ROOT = Path(__file__).parents[2]


@pytest.fixture
def benchmark(monkeypatch):
    """Imports a script of benchmarks/."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.fixture
def data():
    folder = ROOT.parent / "shared/data"
    if not folder.is_dir():
        pytest.skip("The public data sets are not in ../shared/data.")
    return folder


@pytest.fixture
def wire():
    with Wire() as server:
        yield server


@pytest.fixture
def ponder(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder of its own, and returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("PONDER_MODEL", "local:no-model-was-named.gguf")
    monkeypatch.delenv("PONDER_STORE", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ponder", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        load_agent.cache_clear()
        sys.modules.pop("desk", None)
        return ended.value.code or 0, *capsys.readouterr()

    return run
