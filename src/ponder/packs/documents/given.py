"""What a caller can give as a document, and each of those as passages."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import PurePath
from typing import Any, TypeAlias

from ponder.core.errors import Unreadable, UsageError
from ponder.core.objects import is_model
from ponder.core.passages import Passage
from ponder.packs.documents.reading import READ, files_at, load, read
from ponder.tools.tool import call_off_loop

Document: TypeAlias = str | Passage | Mapping[str, Any] | os.PathLike[str]
"""Text; a `Passage`; a dict with `text`, and a `source` or `title`; a file's or folder's `Path`."""

Retriever: TypeAlias = Callable[[str], Any]
"""Sync or async, from a query to passages or to anything else that can be a document."""


async def retrieve(retriever: Retriever, query: str) -> Iterator[Passage]:
    """What a retriever finds, as passages."""
    return passages_of(await call_off_loop(partial(retriever, query)) or ())


def with_files_read(documents: Any) -> Any:
    """A run's documents, each `Path` replaced by its files' text, which is what gets stored."""
    if documents is None:
        return None
    parts = (_read(d) if isinstance(d, os.PathLike) else [d] for d in each_of(documents))
    return [each for part in parts for each in part]


def passages_of(documents: Document | Iterable[Document]) -> Iterator[Passage]:
    """Each text as one whole passage, and each file as its pages or sections."""
    for number, document in enumerate(each_of(documents), 1):
        if isinstance(document, os.PathLike):
            yield from _read(document)
        else:
            yield as_passage(document, number)


def as_passage(document: object, number: int) -> Passage:
    """A document that is not a file. Raises `UsageError` for what is not a document."""
    match document:
        case Passage():
            return document
        case str():
            return Passage(document, f"document {number}")
        case {"text": str(text), **rest}:
            source = rest.pop("source", None) or rest.get("title") or f"document {number}"
            metadata: Any = rest.get("metadata", rest)
            return Passage(text, str(source), metadata)
    raise UsageError(
        f"Document {number} is a {type(document).__name__}. A document is text, a "
        'Passage, a dict with "text", or the Path of a file or a folder.'
    )


def each_of(documents: Any) -> Iterable[Any]:
    one = isinstance(documents, str | bytes | Mapping) or is_model(type(documents))
    return documents if isinstance(documents, Iterable) and not one else [documents]


def refuse_file_name(text: str, *, alone: bool) -> None:
    """A string is never opened, since it may be a stranger's. Nor is a name worth searching."""
    if len(text) > 1000 or "\n" in text or not text.strip("./ "):
        return
    path = PurePath(text)
    is_there = (alone or "/" in text or path.suffix) and os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111
    if is_there or (" " not in text and "://" not in text and path.suffix.lower() in READ):
        raise UsageError(
            f"{text!r} looks like a file's or a folder's name, and a string is searched as it is. "
            f"Pass Path({text!r}) to read it, or Passage({text!r}) if it is the text."
        )


def _read(given: os.PathLike[str]) -> Iterator[Passage]:
    for path, source in files_at(given):
        try:
            yield from read(load(path), source)
        except Unreadable as error:
            raise UsageError(f"{source} {error}") from error
