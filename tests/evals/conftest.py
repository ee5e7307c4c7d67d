import importlib
from pathlib import Path

import pytest
from support.wire import Wire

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
