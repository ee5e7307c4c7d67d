"""Finding the documents in a folder, and reading a file as its pages or sections."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from pathlib import Path

from ponder.core.errors import Unreadable
from ponder.core.extras import needs
from ponder.core.files import pdf_pages
from ponder.core.passages import Passage
from ponder.packs.documents.markdown import sections

MAX_BYTES = 200_000_000
MAX_PAGES = 20_000

MARKDOWN, HTML = (".md", ".markdown", ".mdx"), (".html", ".htm", ".xhtml")
READ = (".pdf", ".docx", ".txt", ".rst", ".adoc", *MARKDOWN, *HTML)
NOT_READ = (".doc", ".odt", ".rtf", ".pages", ".epub", ".ppt", ".pptx", ".odp", ".mht", ".mhtml")


def files_at(given: os.PathLike[str]) -> Iterator[tuple[Path, str]]:
    """A file itself, or the documents all through a folder, each with the name to cite it by."""
    root = Path(given).expanduser()
    if not root.is_dir():
        yield root, os.fspath(given)
        return
    top, closed = root.resolve().name, list[OSError]()
    for parent, folders, names in os.walk(root, onerror=closed.append):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        for file in (Path(parent, name) for name in sorted(names)):
            # Word keeps a lock file, ~$name.docx, beside one that is open.
            if file.suffix.lower() in READ + NOT_READ and not file.name.startswith((".", "~$")):
                yield file, (top / file.relative_to(root)).as_posix()
    for folder in (Path(error.filename) for error in closed):  # so that it is reported as unread
        yield folder, (top / folder.relative_to(root)).as_posix()


def load(path: Path) -> bytes:
    """A file's bytes. Raises `Unreadable`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise Unreadable(f"is larger than the limit of {MAX_BYTES:,} bytes.")
        if not (path.is_file() or path.is_dir()):  # opening a pipe would never return
            raise Unreadable("is not a regular file.")
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(f"can't be read: {error.strerror}.") from error


def read(data: bytes, source: str) -> list[Passage]:
    """A file's pages or sections, each with its `page` or `heading`. Raises `Unreadable`."""
    kind = Path(source).suffix.lower()
    if kind in NOT_READ:
        raise Unreadable("is of a kind that is not read. Save it as PDF, .docx, HTML or text.")
    if kind == ".pdf" or data.startswith(b"%PDF-"):
        return _pages(data, source)
    if kind == ".docx" or kind in HTML:
        with needs("documents"):
            from ponder.packs.documents.markup import from_html, from_word
        text = from_word(data) if kind == ".docx" else from_html(data)
        if not text.strip():
            raise Unreadable("has no text. Pictures, and what a script would show, are not read.")
    else:
        text = _decoded(data)
    if kind not in (".docx", *MARKDOWN, *HTML):
        return [Passage(text, source)]
    return [Passage(body, source, {"heading": at} if at else {}) for at, body in sections(text)]


def _pages(data: bytes, source: str) -> list[Passage]:
    with needs("documents"):
        pages, filled = pdf_pages(data, MAX_PAGES)
    found = [Passage(text, source, {"page": at}) for at, text in enumerate(pages, 1) if text]
    found += [Passage("\n".join(filled), source, {"heading": "Form fields"})] if filled else []
    if not found:
        raise Unreadable("has no text. If it is a scan, run OCR on it first.")
    return found


def _decoded(data: bytes) -> str:
    encoding = "utf-8"
    if b"\0" in data or not _is_utf8(data):  # UTF-8 needs no extra
        with needs("documents"):
            import chardet
        era = chardet.EncodingEra.MODERN_WEB
        # Pages of plain ASCII would drown the few lines that tell the encoding.
        telling = b"\n".join(line for line in data.split(b"\n") if not line.isascii())
        found = chardet.detect(
            data if b"\0" in data else telling, encoding_era=era, prefer_superset=True
        )
        encoding = found["encoding"] or encoding
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except ValueError:
        text = "\0"
    if "\0" in text:
        raise Unreadable("is not text, a PDF or a Word file. If it is text, save it as UTF-8.")
    return text.removeprefix("\ufeff").removesuffix("\x1a")


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data
