"""A CSV file, and whatever the caller knows about how it was written."""

from __future__ import annotations

import io
import os
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal, TypedDict

from ponder.core.errors import UsageError


class Unreadable(Exception):
    """Why a file can't be read. It reaches the programmer or the model, whoever named the file."""


class CSVOptions(TypedDict, total=False):
    separator: str | None
    encoding: str | None
    quote: str
    escape: str | None
    skip_rows: int | None
    header: bool
    decimal: Literal[".", ","] | None
    day_first: bool | None
    missing: Collection[str]
    as_text: bool | Collection[str]


@dataclass(frozen=True)
class CSVFile:
    """A path or the content itself. An option left as None is worked out from the content."""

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
    header: bool = True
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
        return self.name or ("data" if self.path is None else Path(self.path).stem)

    @property
    def label(self) -> str:
        """What to call the file in a message."""
        return "the CSV data" if self.path is None else os.fspath(self.path)

    def open(self) -> BinaryIO:
        if self.path is not None:
            path = Path(self.path).expanduser()
            if path.is_dir():
                raise Unreadable("it is a folder. Name the files in it, or pass it as root=.")
            if path.exists() and not path.is_file():  # a pipe can be read only once
                raise Unreadable("it is not a regular file. Pass its content as data=.")
            return path.open("rb")
        return io.BytesIO(self.data.encode() if isinstance(self.data, str) else self.data or b"")
