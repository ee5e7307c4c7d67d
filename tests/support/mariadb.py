"""A throwaway MariaDB server on loopback.

with mariadb_server() as server:
    url = server.new_database()
"""

import getpass
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from support.servers import require

SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])


class MariaDB:
    """Its one account, `ponder`, has every privilege and logs in with a password."""

    password = "open-sesame"

    def __init__(self, port):
        self.port = port
        self._numbers = itertools.count(1)

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{next(self._numbers)}"
        with self.connect() as connection:
            connection.cursor().execute(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
        return f"mariadb+pymysql://ponder:{self.password}@127.0.0.1:{self.port}/{name}"

    def connect(self):
        import pymysql

        return pymysql.connect(
            host="127.0.0.1", port=self.port, user="ponder", password=self.password
        )


@contextmanager
def mariadb_server():
    """A running server. Where none is installed the test is skipped, or fails if CI is set."""
    install, daemon = (
        shutil.which(p, path=SEARCH_PATH) for p in ("mariadb-install-db", "mariadbd")
    )
    require(install and daemon, "MariaDB is not installed: no mariadbd on PATH or in /usr/sbin")
    with tempfile.TemporaryDirectory(prefix="ponder-mariadb-") as name:
        folder, server = Path(name), MariaDB(_free_port())
        options = [
            "--no-defaults",
            f"--datadir={folder / 'data'}",
            f"--user={getpass.getuser()}",
            "--innodb-log-file-size=8M",
            "--innodb-flush-log-at-trx-commit=0",
        ]
        subprocess.run([install, *options, "--skip-test-db"], check=True, capture_output=True)
        (folder / "init.sql").write_text(
            f"GRANT ALL ON *.* TO ponder@'127.0.0.1' IDENTIFIED BY '{server.password}';\n"
        )
        options += [
            "--bind-address=127.0.0.1",
            f"--port={server.port}",
            f"--socket={folder / 'socket'}",
            f"--init-file={folder / 'init.sql'}",
            "--skip-name-resolve",
        ]
        log = folder / "log"
        with log.open("w") as output, subprocess.Popen([daemon, *options], stderr=output) as child:
            try:
                _wait_until_ready(child, log)
                yield server
            finally:
                child.kill()


def _wait_until_ready(child, log):
    deadline = time.monotonic() + 60
    while "ready for connections" not in log.read_text():
        if child.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"MariaDB did not start:\n{log.read_text()}")
        time.sleep(0.05)


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
