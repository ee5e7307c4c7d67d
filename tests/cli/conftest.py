import json
import os
import re
import select
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from support.wire import Wire

from ponder.cli import main
from ponder.cli.assembly import load_agent
from ponder.engines import registry

HERE = Path(__file__).parent


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def run(self):
        return re.search(r"ponder resume (\w+)", self.err)[1]

    def refused(self, words):
        assert (self.status, self.out) == (2, ""), self.err
        assert re.fullmatch(r"Error: .*\n", self.err), self.err
        return words in self.err


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A user's folder, with staff.csv and their own agents in shop.py."""
    folder = tmp_path / "work"
    folder.mkdir()
    shutil.copy(HERE.parents[1] / "examples/staff.csv", folder)
    shutil.copy(HERE / "shop.py", folder)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("LOGNAME", "tester")
    monkeypatch.setenv("PONDER_MODEL", "local:no-model-was-named.gguf")  # never a download
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    return folder


@pytest.fixture
def ponder(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, which is quick, and puts back what a process would lose."""

    def run(*arguments, stdin=""):
        (tmp_path / "stdin").write_bytes(stdin if isinstance(stdin, bytes) else stdin.encode())
        with monkeypatch.context() as patch, (tmp_path / "stdin").open(encoding="utf-8") as file:
            patch.setattr(sys, "argv", ["ponder", *map(str, arguments)])
            patch.setattr(sys, "stdin", file)
            patch.setattr(sys, "path", list(sys.path))
            patch.chdir(".")
            patch.setattr(registry, "_ENGINES", dict(registry._ENGINES))
            with pytest.raises(SystemExit) as ended:
                main()
        load_agent.cache_clear()
        sys.modules.pop("shop", None)
        return Result(ended.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def wire():
    with Wire() as server:
        server.options = ["--model", "m", "--base-url", server.url, "--tool-calls", "native"]
        yield server


@pytest.fixture
def ledger(folder):
    """What the shop's tools have really done."""
    path = folder / "ledger"
    return lambda: path.read_text().splitlines() if path.exists() else []


class Terminal:
    """The command in a process of its own, on a pseudo-terminal."""

    def __init__(self, arguments):
        self._master, slave = os.openpty()
        own_terminal = "import os; os.login_tty(0); from ponder.cli import main; main()"
        self.process = subprocess.Popen(
            [sys.executable, "-c", own_terminal, *arguments],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env=os.environ | {"TERM": "xterm", "COLUMNS": "100"},
        )
        os.close(slave)
        self.raw, self._seen = b"", 0

    @property
    def text(self):
        return re.sub(r"\x1b\[[\d;?]*[a-z]|\r", "", self.raw.decode(errors="replace"))

    def expect(self, words):
        while (at := self.text.find(words, self._seen)) < 0:
            assert self._read(), f"{words!r} did not come after:\n{self.text}"
        self._seen = at + len(words)

    def answer(self, prompt, keys):
        self.expect(prompt)
        if keys == "\x03":  # readline misses a signal that comes between its prompt and its read
            time.sleep(0.5)
        os.write(self._master, (keys if keys in ("\x03", "\x04") else keys + "\n").encode())

    def wait(self):
        while self._read():
            pass
        return self.process.wait(30)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    def _read(self):
        try:
            ready = select.select([self._master], [], [], 30)[0]
            data = os.read(self._master, 65536) if ready else b""
        except OSError:
            return False
        self.raw += data
        return bool(data)


@pytest.fixture
def terminal(request):
    if not hasattr(os, "openpty"):
        pytest.skip("This system has no pseudo-terminals.")

    def start(*arguments):
        started = Terminal(arguments)
        request.addfinalizer(started.close)
        return started

    return start
