"""Unpack a compressed file or a zip archive, up to a limit."""

from __future__ import annotations

import bz2
import gzip
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from ponder.core.extras import needs
from ponder.toolkits.data.readers.cells import Bench
from ponder.toolkits.data.readers.file import Unreadable

MAX_RATIO = 100
ALWAYS_ALLOWED = 1_000_000_000
_CHUNK = 1 << 22


def decompressed(bench: Bench, path: Path, start: bytes) -> Path | None:
    """A copy of what a gzip, bzip2, xz or Zstandard file holds. None for any other file."""
    openers: dict[bytes, Callable[[Path], Any]] = {
        b"\x1f\x8b": gzip.open,
        b"\xfd7zXZ\0": lzma.open,
        b"\x28\xb5\x2f\xfd": _open_zstd,
        **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
    }
    for magic, opener in openers.items():
        if start.startswith(magic):
            with whole(), opener(path) as stream:
                return _copied(bench, stream, _limit(path))
    return None


def members(bench: Bench, path: Path, wanted: Callable[[PurePosixPath], bool]) -> dict[str, Path]:
    """Copies of the wanted files in a zip archive, by their names. No name is used as a path."""
    with whole(), zipfile.ZipFile(path) as archive:
        chosen = [each for each in archive.infolist() if wanted(PurePosixPath(each.filename))]
        if any(each.flag_bits & 1 for each in chosen):
            raise Unreadable("it has a password. Unpack it first.")
        if sum(each.file_size for each in chosen) > _limit(path):
            raise _too_large(_limit(path))
        found = {}
        for each in chosen:
            with archive.open(each) as stream:
                found[each.filename] = _copied(bench, stream, each.file_size)
        return found


@contextmanager
def whole() -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError) as error:
        raise Unreadable(f"it is a damaged or incomplete workbook or archive ({error}).") from error


def _limit(path: Path) -> int:
    return max(ALWAYS_ALLOWED, MAX_RATIO * path.stat().st_size)


def _too_large(limit: int) -> Unreadable:
    return Unreadable(f"it unpacks to more than {limit / 1e6:,.0f} MB. Unpack it first.")


def _copied(bench: Bench, stream: IO[bytes], limit: int) -> Path:
    target = bench.new_path()
    with target.open("wb") as out:
        while chunk := stream.read(_CHUNK):
            if out.tell() + len(chunk) > limit:
                raise _too_large(limit)
            out.write(chunk)
    return target


@contextmanager
def _open_zstd(path: Path) -> Iterator[Any]:
    with needs("data"):
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
    try:
        with zstd.open(path) as stream:
            yield stream
    except zstd.ZstdError as error:
        raise EOFError(error) from error
