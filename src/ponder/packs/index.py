"""Keyword search over documents."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from ponder.core.errors import UsageError
from ponder.core.keywords import Keywords
from ponder.core.objects import is_model
from ponder.core.passages import Passage
from ponder.tools.tool import call_off_loop

Document: TypeAlias = str | Passage | Mapping[str, Any] | os.PathLike[str]
"""Text; a `Passage`; a dict with `text`, and a `source` or `title`; or a text file's `Path`."""

Retriever: TypeAlias = Callable[[str], Any]
"""Sync or async, from a query to passages or to anything else that can be a document."""

_BREAKS = ("\n\n", "\n", ". ", "。", " ")


class TextIndex:
    """A keyword index in memory. Call it with a query to get the best passages, ranked by BM25.

    Args:
        k: The most passages that one query returns.
        chunk_size: The most characters in a passage. Longer documents are cut.
        overlap: How many characters neighbouring passages share. By default, an eighth of a chunk.
    """

    def __init__(
        self,
        documents: Document | Iterable[Document],
        *,
        k: int = 4,
        chunk_size: int = 800,
        overlap: int | None = None,
    ) -> None:
        overlap = chunk_size // 8 if overlap is None else overlap
        if k < 1 or not 0 <= overlap <= chunk_size // 2 or chunk_size < 2:
            raise UsageError(
                "k must be at least 1, chunk_size at least 2, and overlap at most half of that."
            )
        self._k = k
        self._passages = [
            whole if text == whole.text else replace(whole, text=text)
            for whole in passages_of(documents)
            for text in chunks(whole.text, chunk_size, overlap)
        ]
        self._keywords = Keywords(f"{each.source} {each.text}" for each in self._passages)

    def __call__(self, query: str) -> list[Passage]:
        return [self._passages[at] for at in self._keywords.best(query, self._k)]


async def retrieve(retriever: Retriever, query: str) -> Iterator[Passage]:
    """What a retriever finds, as passages."""
    return passages_of(await call_off_loop(partial(retriever, query)) or ())


def with_files_read(documents: Any) -> Any:
    """A run's documents, each `Path` replaced by its file, whose text is what gets stored."""
    if documents is None:
        return None
    return [next(passages_of(d)) if isinstance(d, os.PathLike) else d for d in _each(documents)]


def passages_of(documents: Document | Iterable[Document]) -> Iterator[Passage]:
    """Each document as one whole passage. Raises `UsageError` for what is not a document."""
    for number, document in enumerate(_each(documents), 1):
        match document:
            case Passage():
                yield document
            case str():
                yield Passage(document, f"document {number}")
            case {"text": str(text), **rest}:
                source = rest.pop("source", None) or rest.get("title") or f"document {number}"
                metadata: Any = rest.get("metadata", rest)
                yield Passage(text, str(source), metadata)
            case os.PathLike():
                yield Passage(_read(Path(document)), os.fspath(document))
            case _:
                raise UsageError(
                    f"Document {number} is a {type(document).__name__}. A document is text, a "
                    'Passage, a dict with "text", or the Path of a text file.'
                )


def chunks(text: str, size: int, overlap: int) -> Iterator[str]:
    """Pieces of at most `size` characters, cut at the strongest break in their second half."""
    start = 0
    while len(text) - start > size:
        cuts = ((text.rfind(mark, start + size // 2 + 1, start + size), mark) for mark in _BREAKS)
        end = next((at + len(mark) for at, mark in cuts if at >= 0), start + size)
        if piece := text[start:end].strip():
            yield piece
        start = text.find(" ", end - overlap, end) + 1 or end
    if piece := text[start:].strip():
        yield piece


def _each(documents: Any) -> Iterable[Any]:
    one = isinstance(documents, str | bytes | Mapping) or is_model(type(documents))
    return documents if isinstance(documents, Iterable) and not one else [documents]


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path} can't be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{path} is not UTF-8 text. Read it yourself, and pass the text."
        ) from error
