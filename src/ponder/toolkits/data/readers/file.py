"""A file and its reading options, and its lines as text."""

from __future__ import annotations

import codecs
import io
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal, TextIO, TypedDict

from ponder.core.errors import UsageError
from ponder.core.extras import needs

MAX_ROW_BYTES = 2_000_000
COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_CHUNK = 1 << 18


class Unreadable(Exception):
    """A file can't be read. The message goes to whoever named it: the programmer or the model."""


class CSVOptions(TypedDict, total=False):
    separator: str | None
    encoding: str | None
    quote: str
    escape: str | None
    skip_rows: int | None
    header: bool | None
    decimal: Literal[".", ","] | None
    day_first: bool | None
    missing: Collection[str]
    as_text: bool | Collection[str]


@dataclass(frozen=True)
class CSVFile:
    """One file for `CSVToolkit` or `DataToolkit`, with its own table name and reading options.

    Give a path, or the content as `data`. Each option that you leave out is detected from the
    content.
    """

    path: str | os.PathLike[str] | None = None
    _: KW_ONLY
    data: str | bytes | None = field(default=None, repr=False)
    name: str | None = None
    """The table's name. By default it is the file's stem, or `data`."""
    separator: str | None = None
    encoding: str | None = None
    quote: str = '"'
    """Empty if quotes are ordinary characters."""
    escape: str | None = None
    """What stands before a literal separator or quote. Empty for nothing."""
    skip_rows: int | None = None
    """How many rows stand above the header, empty ones included."""
    header: bool | None = None
    """Whether a row names the columns."""
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    missing: Collection[str] = ()
    """Values to read as NULL, in any column."""
    as_text: bool | Collection[str] = False
    """Columns to keep exactly as they are written; True for all."""

    def __post_init__(self) -> None:
        if (self.path is None) == (self.data is None):
            raise UsageError("A CSV file needs either a path or data=.")
        if not isinstance(self.path, str | os.PathLike | None):
            raise UsageError("Name a CSV file by its path, or pass its content as data=.")
        if not isinstance(self.data, str | bytes | None):
            raise UsageError(f"data= takes text or bytes, not {type(self.data).__name__}.")
        if isinstance(self.data, str) and self.encoding:
            raise UsageError("encoding= applies to files and bytes; this data is already text.")
        self._check_options()

    def _check_options(self) -> None:
        marks = [mark for mark in (self.separator, self.quote, self.escape) if mark]
        if self.separator == "" or any(len(mark) > 1 or mark in "\r\n" for mark in marks):
            raise UsageError("separator=, quote= and escape= each take one character.")
        if len(set(marks)) < len(marks):
            raise UsageError("separator=, quote= and escape= must differ from each other.")
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"decimal= must be '.' or ',', not {self.decimal!r}.")
        if (self.skip_rows or 0) < 0:
            raise UsageError("skip_rows= can't be negative.")
        if isinstance(self.missing, str) or isinstance(self.as_text, str):
            raise UsageError("missing= and as_text= take a list of strings, not one string.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise UsageError(f"Python knows no text encoding called {self.encoding!r}.") from error

    @property
    def table(self) -> str:
        """The name that the file has in SQL."""
        return self.name or ("data" if self.path is None else stem(Path(self.path)))

    @property
    def label(self) -> str:
        """What to call the file in a message."""
        return "the CSV data" if self.path is None else os.fspath(self.path)

    def open(self) -> BinaryIO:
        """Open the file, or the data that was given in its place, for reading."""
        if self.path is not None:
            path = Path(self.path).expanduser()
            if path.is_dir():
                raise Unreadable("it is a folder. Name a file.")
            if path.exists() and not path.is_file():  # a pipe can be read only once
                raise Unreadable("it is not a regular file. Pass its content as data=.")
            return path.open("rb")
        return io.BytesIO(self.data.encode() if isinstance(self.data, str) else self.data or b"")


def stem(path: Path) -> str:
    """A file's name without its suffix, or without both if it is compressed."""
    return Path(path.stem).stem if path.suffix.lower() in COMPRESSED else path.stem


def read_lines(file: CSVFile, encoding: str) -> Iterator[str]:
    with open_text(file, encoding) as text:
        while line := text.readline(MAX_ROW_BYTES):
            if len(line) == MAX_ROW_BYTES:
                raise Unreadable(f"it has a line of more than {MAX_ROW_BYTES:,} characters.")
            yield line


@contextmanager
def open_text(file: CSVFile, encoding: str) -> Iterator[TextIO]:
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    with io.TextIOWrapper(file.open(), codec, newline="") as text:
        try:
            yield text
        except UnicodeError as error:
            raise Unreadable(f"it is not {encoding} text ({error}). Pass encoding=.") from error


def find_encoding(file: CSVFile) -> str:
    name = "utf-8" if isinstance(file.data, str) else file.encoding or _detect_encoding(file)
    return codecs.lookup(name).name


def _detect_encoding(file: CSVFile) -> str:
    with file.open() as stream:
        sample = stream.read(_CHUNK)
        if sample.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise Unreadable("it is a workbook or an archive, not text. Save the sheet as CSV.")
        # ASCII says nothing, and a large file's first accent may be far down.
        while sample.isascii() and b"\0" not in sample and (more := stream.read(_CHUNK)):
            sample = more
        sample += stream.readline(_CHUNK)
    if sample.isascii() and b"\0" not in sample:
        return "utf-8"
    with needs("data"):
        import chardet
    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(sample, encoding_era=era, prefer_superset=True, max_bytes=len(sample))
    if not found["encoding"]:
        raise Unreadable("it does not look like text. If it is, pass encoding=.")
    return found["encoding"]
