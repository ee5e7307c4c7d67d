"""The llama.cpp servers that run inside this process, one for each file of weights."""

from __future__ import annotations

import atexit
import os
import secrets
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ponder.core.errors import ModelError
from ponder.core.extras import needs
from ponder.models.prefixes import Prefixes

_servers: dict[tuple[Path, int], Server] = {}
_starting: dict[tuple[str | None, str | None, int], Future[Server]] = {}
_running: list[Any] = []
_loading = threading.Lock()


@dataclass(frozen=True, slots=True)
class Server:
    """A running llama.cpp server."""

    url: str
    key: str = field(repr=False)
    context: int
    prefixes: Prefixes


def start(source: str | None, quantization: str | None, context: int) -> Future[Server]:
    """Fetch and load a model. The thread is a daemon, so that Ctrl-C can end a long download."""
    fresh = Future[Server]()
    fresh.set_running_or_notify_cancel()  # a caller that gives up does not cancel it for the others
    started = _starting.setdefault((source, quantization, context), fresh)

    def work() -> None:
        try:
            settle = partial(fresh.set_result, _serve(source, quantization, context))
        except Exception as error:
            settle = partial(fresh.set_exception, error)
        del _starting[source, quantization, context]
        settle()

    if started is fresh:
        threading.Thread(target=work, name="ponder-local", daemon=True).start()
    return started


def _serve(source: str | None, quantization: str | None, context: int) -> Server:
    with needs("local"):
        import xllamacpp  # type: ignore[import-untyped]

        from ponder.models import weights

    path = weights.find(source, quantization)
    with _loading:
        if (path, context) not in _servers:
            _servers[path, context] = _load(xllamacpp, path, context, weights.prompts_folder())
        return _servers[path, context]


def _load(xllamacpp: Any, path: Path, context: int, prompts: Path) -> Server:
    _read_ahead(path)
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
    params.n_parallel = 1
    params.n_batch = 128  # it reports progress, and notices a caller's leaving, between batches
    if all(each["type"].name.endswith("_CPU") for each in xllamacpp.get_device_info()):
        # On a CPU it reads long prompts a tenth faster, but slows short ones and writing far more.
        params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
    # Replies copy much from their prompt, and a CPU checks four tokens almost as fast as one.
    drafts = params.speculative
    drafts.types = [xllamacpp.common_speculative_type.COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE]
    drafts.ngram_simple.size_n = drafts.ngram_simple.size_m = 3
    params.slot_save_path = f"{prompts}{os.sep}"
    try:
        server = xllamacpp.Server(params)
    except RuntimeError as error:
        raise ModelError(f"llama.cpp could not load {path}: {error}") from error
    _running.append(server)
    identity = f"{xllamacpp.__version__} {path} {path.stat().st_size} {path.stat().st_mtime_ns}"
    identity += f" {params.flash_attn_type}"  # it decides how the saved state is laid out
    return Server(server.listening_address + "/v1", key, context, Prefixes(prompts, identity))


def _read_ahead(path: Path) -> None:
    """Loading holds the GIL, and so every event loop. Waiting for the disk here does not."""
    from tqdm import tqdm  # type: ignore[import-untyped]

    buffer, shown = bytearray(2**22), {"unit": "B", "unit_scale": True, "delay": 1, "disable": None}
    with (
        path.open("rb", 0) as file,
        tqdm(None, "Loading", path.stat().st_size, False, **shown) as bar,
    ):
        while size := file.readinto(buffer):
            bar.update(size)


@atexit.register
def _stop() -> None:
    """Stop the servers, whose native threads must end before the interpreter does."""
    with _loading:
        _running.clear()
