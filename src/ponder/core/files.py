"""Reading an attached file: telling its kind from its bytes, and getting at its text."""

from __future__ import annotations

import io
import re
from dataclasses import replace

from ponder.core.errors import Unreadable, UsageError, describe
from ponder.core.extras import needs
from ponder.core.messages import PDF, Attachment, Image, Json

MAX_NAME = 255  # characters
MAX_PAGES = 1000

_IMAGES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
_PDF = re.compile(rb"(?:\xef\xbb\xbf)?\s*%PDF-")
_UNKNOWN = (
    "is not text, a PDF, or a PNG, JPEG, GIF or WebP image. Convert it. If it is text, "
    'save it as UTF-8, or name its encoding: Attachment(data, "text/plain; charset=cp1252").'
)


def read(file: Attachment) -> Attachment | Image:
    """A file as a run keeps it: an image, text, or a PDF with its text. This can take seconds.

    Raises `UsageError` if no model could read it.
    """
    data, claimed = file.data, file.media_type.partition(";")[0].strip().lower()
    if not isinstance(data, bytes | bytearray | memoryview):
        raise UsageError(
            f"An Attachment's data is bytes, not a {type(data).__name__}. "
            "Give a file as a pathlib.Path, and text as Attachment(text=...)."
        )
    if len(file.name) > MAX_NAME:
        raise UsageError(f"An attachment's name can have {MAX_NAME} characters at most.")
    if not (data := bytes(data)) and file.text:
        return file
    for media_type, signature in _IMAGES.items():
        if re.match(signature, data):
            return Image(data, media_type, file.name)
    if _PDF.match(data) or (data and (claimed == PDF or file.name.lower().endswith(".pdf"))):
        text = _pdf_text(file) if file.text is None else file.text
        return replace(file, data=data, media_type=PDF, text=text)
    text = _decoded(file, data) if file.text is None else file.text
    if not text.strip():
        raise _refusal(file, "is empty.")
    return Attachment(b"", claimed or "text/plain", file.name, text)


def _decoded(file: Attachment, data: bytes) -> str:
    """Text in the encoding that its media type states, or else in the one that it seems to have."""
    with needs("attachments"):
        import chardet
    stated = re.search(r"charset=\"?([\w.:-]+)", file.media_type, re.IGNORECASE)
    how: Json = {"encoding_era": chardet.EncodingEra.MODERN_WEB, "prefer_superset": True}
    encoding = (
        stated[1] if stated else chardet.detect(data, max_bytes=len(data) + 1, **how)["encoding"]
    )
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding or "utf-8").read()
    except (LookupError, ValueError) as error:
        if stated:
            raise _refusal(file, f"can't be read as {encoding}: {describe(error)}") from None
        raise _refusal(file, _UNKNOWN) from None
    if "\0" in (text := text.removeprefix("\ufeff").removesuffix("\x1a")):
        raise _refusal(file, _UNKNOWN)
    return text


def pdf_pages(data: bytes, max_pages: int) -> tuple[list[str], list[str]]:
    """The text of each page of a PDF, and each form field that is filled. Raises `Unreadable`."""
    import pypdf

    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
        if reader.is_encrypted and not reader.decrypt(""):  # many restrict only their printing
            raise Unreadable("is encrypted. Use a copy that opens without a password.")
        if not 0 < (count := len(reader.pages)) <= max_pages:
            raise Unreadable(f"has {count:,} pages, and a PDF can have 1 to {max_pages:,}.")
        pages = [page.extract_text().strip() for page in reader.pages]
        fields = {name: field.get("/V") for name, field in (reader.get_fields() or {}).items()}
    except Unreadable:
        raise
    except Exception as error:  # a damaged file can fail anywhere in the parser
        raise Unreadable(f"is damaged, or is not a PDF: {describe(error)}") from None
    # What someone typed into a form is not part of its pages.
    return pages, [f"{name}: {value}" for name, value in fields.items() if isinstance(value, str)]


def _pdf_text(file: Attachment) -> str | None:
    """A PDF's text: empty for a scan, and None without the `attachments` extra."""
    try:
        pages, filled = pdf_pages(file.data, MAX_PAGES)
    except ModuleNotFoundError:  # a model that takes PDFs needs none
        return None
    except Unreadable as error:
        raise _refusal(file, str(error)) from None
    if any(pages) and len(pages) > 1:
        blank = "[This page has no text. It is blank, or a picture.]"
        pages = [f"[Page {number}]\n{text or blank}" for number, text in enumerate(pages, 1)]
    return "\n".join([*filter(None, pages), *(["[Form fields]", *filled] if filled else [])])


def _refusal(file: Attachment, why: str) -> UsageError:
    return UsageError(
        f"The attachment {file.name!r} {why}" if file.name else f"An attachment {why}"
    )
