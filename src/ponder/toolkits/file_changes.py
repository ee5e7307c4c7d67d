"""What a change to a file replaced, in as few bytes as it takes to put that back."""

from __future__ import annotations

import hashlib
from pathlib import Path

from ponder.core.messages import Json


def difference(before: bytes, after: bytes) -> Json:
    """Where two contents differ: the old bytes there, and a hash of the new ones."""
    start = _in_common(before, after)
    tail = _in_common(before[start:][::-1], after[start:][::-1])
    new = after[start : len(after) - tail]
    return _change(start, before[start : len(before) - tail], new, len(after))


def addition(size: int, added: bytes) -> Json:
    """The same for bytes that were added to a file of this size, which need not be read."""
    return _change(size, b"", added, size + len(added))


def is_intact(file: Path, change: Json) -> bool:
    """Whether a file has the size that a change left, and still holds what that put in it."""
    if not file.is_file() or file.stat().st_size != change["size"]:
        return False
    with file.open("rb") as stream:
        stream.seek(change["at"])
        return bool(_hash(stream.read(change["length"])) == change["hash"])


def is_addition(change: Json) -> bool:
    return bool(not change["old"] and change["at"] + change["length"] == change["size"])


def reverted(content: bytes, change: Json) -> bytes:
    """A file's content as it was before a change."""
    return b"".join(
        [content[: change["at"]], change["old"], content[change["at"] + change["length"] :]]
    )


def _change(at: int, old: bytes, new: bytes, size: int) -> Json:
    return {"at": at, "old": old, "length": len(new), "hash": _hash(new), "size": size}


def _in_common(first: bytes, second: bytes) -> int:
    """How many bytes both begin with."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(first), len(second)))


def _hash(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()
