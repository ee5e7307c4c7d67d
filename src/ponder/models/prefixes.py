"""Keeping what llama.cpp made of a prompt's start on disk, so the next process need not read it."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from ponder.core.codec import dumps
from ponder.models.providers import Fetch, ask

MAX_BYTES = 2**31
MIN_CHARACTERS = 400  # less is read about as fast as it is loaded


class Prefixes:
    """One server's files in a folder that all share. The least recently used are dropped."""

    def __init__(self, folder: Path, identity: str) -> None:
        self._folder, self._identity = folder, identity
        self._seen = set[str]()  # the server keeps these in its memory

    async def recall(self, start: str, fetch: Fetch, read: Callable[[], Awaitable[None]]) -> None:
        """Load the server's state after `start`. If there is none, `read` it and save that."""
        name = sha256(dumps([self._identity, start])).hexdigest()
        if name in self._seen or len(start) < MIN_CHARACTERS:
            return
        path, part = self._folder / name, self._folder / f"{name}.{os.getpid()}"
        if path.exists() and await _slot(fetch, "restore", path):
            path.touch()
        else:
            await read()
            try:
                if await _slot(fetch, "save", part):
                    part.replace(path)
            finally:
                part.unlink(missing_ok=True)
            self._trim()
        self._seen.add(name)

    def _trim(self) -> None:
        with suppress(FileNotFoundError):  # another process is trimming
            total = 0
            for path in sorted(self._folder.iterdir(), key=os.path.getmtime, reverse=True):
                if (total := total + path.stat().st_size) > MAX_BYTES:
                    path.unlink()


async def _slot(fetch: Fetch, action: str, path: Path) -> bool:
    return bool(await ask(fetch, f"/slots/0?action={action}", dumps({"filename": path.name})))
