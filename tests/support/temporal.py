"""A throwaway Temporal development server on loopback.

with temporal_server() as server:
    client = Client(agent, server.address)
"""

import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support.servers import require


class Temporal:
    """It keeps its workflows in a file, so they outlast a kill. It has the namespace "other"."""

    def __init__(self, program, folder):
        self._program = program
        self._folder = folder
        self._process = None
        self._ports = _free_ports(3)
        self.address = f"127.0.0.1:{self._ports[0]}"

    def start(self):
        port, http, metrics = self._ports
        options = [f"--port={port}", f"--http-port={http}", f"--metrics-port={metrics}"]
        options += ["--ip=127.0.0.1", "--headless", "--namespace=other", "--log-level=error"]
        options += [f"--db-filename={self._folder / 'temporal.db'}"]
        options += ["--sqlite-pragma=journal_mode=wal", "--sqlite-pragma=synchronous=off"]
        log = self._folder / "log"
        with log.open("w") as output:
            self._process = subprocess.Popen(
                [self._program, "server", "start-dev", *options],
                env={"HOME": str(self._folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"},
                stdout=output,
                stderr=output,
            )
        deadline = time.monotonic() + 120
        while f":{port}\n" not in log.read_text():  # its banner, once it serves
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Temporal did not start:\n{log.read_text()}")
            time.sleep(0.05)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()


@contextmanager
def temporal_server():
    """A running server. Where none is installed the test is skipped, or fails if CI is set."""
    program = shutil.which("temporal")
    require(
        program, "Temporal is not installed: no `temporal` on PATH (conda-forge: temporalio-cli)"
    )
    with tempfile.TemporaryDirectory(prefix="ponder-temporal-") as folder:
        server = Temporal(program, Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.kill()


def _free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]
