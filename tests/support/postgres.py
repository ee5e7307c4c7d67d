"""A throwaway PostgreSQL server on loopback.

with postgres_server() as server:
    url = server.new_database()
"""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.servers import require


class Postgres:
    """`url` names the server's first database. Its superuser logs in with a password."""

    password = "open-sesame"

    def __init__(self, binaries, folder):
        self._binaries = binaries
        self._folder = folder
        self._data = folder / "data"
        self._user = _unprivileged_user()
        self._numbers = itertools.count(1)
        self.port = _free_port()
        self.url = self._url_of("postgres")

    def create(self):
        secret = self._folder / "password"
        secret.write_text(self.password)
        if self._user:
            shutil.chown(self._folder, self._user)
            shutil.chown(secret, self._user)
        options = ["--auth=password", f"--pwfile={secret}", "--encoding=UTF8", "--locale=C"]
        self._run("initdb", "--username=postgres", "--no-sync", *options)
        with (self._data / "postgresql.conf").open("a") as config:
            config.write(
                f"listen_addresses = '127.0.0.1'\nport = {self.port}\n"
                "unix_socket_directories = ''\nfsync = off\n"
            )

    def new_database(self, options=""):
        """The URL of an empty database. `options` is the rest of its CREATE DATABASE."""
        import psycopg

        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self._url_of(name)

    def start(self):
        self._run("pg_ctl", "start", "--wait", f"--log={self._folder / 'log'}")

    def stop(self, mode="fast"):
        """Stop the server if it is running. The mode "immediate" is a crash."""
        if (self._data / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def _url_of(self, database):
        return f"postgresql://postgres:{self.password}@127.0.0.1:{self.port}/{database}"

    def _run(self, program, *arguments):
        command = [self._binaries / program, "-D", self._data, *arguments]
        done = subprocess.run(
            command, user=self._user, cwd=self._folder, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"{program} failed:\n{done.stdout}{done.stderr}")


@contextmanager
def postgres_server():
    """A running server. Where none is installed the test is skipped, or fails if CI is set."""
    binaries = _find_binaries()
    require(binaries, "PostgreSQL is not installed: no initdb on PATH or in /usr/lib/postgresql")
    with tempfile.TemporaryDirectory(prefix="ponder-postgres-") as folder:
        server = Postgres(binaries, Path(folder))
        try:
            server.create()
            server.start()
            yield server
        finally:
            server.stop("immediate")


def _find_binaries():
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((path.parent for path in installed), default=None)


def _unprivileged_user():
    """PostgreSQL refuses to run as root."""
    if os.name != "posix" or os.geteuid() != 0:
        return None
    import pwd

    return "postgres" if any(user.pw_name == "postgres" for user in pwd.getpwall()) else "nobody"


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
