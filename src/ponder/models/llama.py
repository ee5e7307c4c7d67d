"""llama.cpp servers inside this process, one for each file of weights."""

from __future__ import annotations

import atexit
import secrets
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ponder.core.errors import ModelError
from ponder.core.extras import needs

_servers: dict[tuple[Path, int], Server] = {}
_starting: dict[tuple[str | None, int], Future[Server]] = {}
_running: list[Any] = []
_loading = threading.Lock()


@dataclass(frozen=True, slots=True)
class Server:
    url: str
    key: str = field(repr=False)
    context: int


def start(source: str | None, context: int) -> Future[Server]:
    """Fetch and load a model. The thread is a daemon, so that Ctrl-C can end a long download."""
    fresh = Future[Server]()
    fresh.set_running_or_notify_cancel()  # a caller that gives up does not cancel it for the others
    started = _starting.setdefault((source, context), fresh)

    def work() -> None:
        try:
            settle = partial(fresh.set_result, _serve(source, context))
        except Exception as error:
            settle = partial(fresh.set_exception, error)
        del _starting[source, context]
        settle()

    if started is fresh:
        threading.Thread(target=work, name="ponder-local", daemon=True).start()
    return started


def _serve(source: str | None, context: int) -> Server:
    with needs("local"):
        import xllamacpp  # type: ignore[import-untyped]

        from ponder.models import weights

    path = weights.find(source)
    with _loading:
        if (path, context) not in _servers:
            _servers[path, context] = _load(xllamacpp, path, context)
        return _servers[path, context]


def _load(xllamacpp: Any, path: Path, context: int) -> Server:
    # Loading holds the GIL, and so every event loop. Waiting for the disk here does not.
    with path.open("rb", buffering=0) as file:
        buffer = bytearray(2**22)
        while file.readinto(buffer):
            pass
    key = secrets.token_urlsafe()
    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.n_ctx = context
    params.api_keys = [key]
    params.ui = False
    params.endpoint_slots = False
    params.verbosity = 0
    params.warmup = False
    params.cache_ram_mib = 2048
    try:
        server = xllamacpp.Server(params)
    except RuntimeError as error:
        raise ModelError(f"llama.cpp could not load {path}: {error}") from error
    _running.append(server)
    return Server(server.listening_address + "/v1", key, context)


@atexit.register
def _stop() -> None:
    """Native threads must end before the interpreter does."""
    with _loading:
        _running.clear()
