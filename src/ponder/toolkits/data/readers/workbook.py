"""Look inside a zipped workbook for what python-calamine does not tell.

That is its size when unpacked, formulas that were never calculated, and merged cells in .ods.
"""

from __future__ import annotations

import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TypeAlias
from xml.etree import ElementTree

from ponder.toolkits.data.readers.file import Unreadable

MAX_WORKBOOK_BYTES = 1_000_000_000
_CHUNK = 1 << 22

Merge: TypeAlias = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of a merged cell's first and last corner, from 0."""

_FORMULA = re.compile(rb"<c( [^<>]*)><f(?: [^<>]*)?(?:/>|>[^<]*</f>)(?:<v>([^<]*))?")
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


@dataclass(frozen=True)
class Inside:
    uncalculated: set[str] = field(default_factory=set)
    """The sheets whose formulas have no saved results."""
    merges: dict[str, list[Merge]] | None = None
    """Each sheet's merged cells, if python-calamine does not give them."""


def inspect_workbook(path: Path) -> Inside:
    if not zipfile.is_zipfile(path):
        return Inside()
    with zipfile.ZipFile(path) as book:
        if (size := sum(member.file_size for member in book.infolist())) > MAX_WORKBOOK_BYTES:
            raise Unreadable(
                f"it unpacks to {size / 1e6:,.0f} MB; the limit is "
                f"{MAX_WORKBOOK_BYTES / 1e6:,.0f} MB. Save its sheets as CSV."
            )
        # Reading each part to its end also refuses one that is longer than it claims.
        found = {name: _survey(book, name) for name in book.namelist()}
        try:
            if "content.xml" in found:
                return Inside(merges=_merges(book) if found["content.xml"]["merged"] else {})
            return Inside(set(_uncalculated(book, found)) if "xl/workbook.xml" in found else set())
        except (ElementTree.ParseError, KeyError, ValueError) as error:
            raise Unreadable(f"it is a damaged workbook ({error}).") from error


def _survey(book: zipfile.ZipFile, name: str) -> Counter[str]:
    counts, tail = Counter[str](), b""
    with book.open(name) as part:
        while chunk := part.read(_CHUNK):
            text = tail + chunk
            counts["merged"] += b"-spanned=" in text
            whole, _, tail = text.rpartition(b"</c>")
            tail = tail[-_CHUNK:]
            for attributes, value in _FORMULA.findall(whole) if b"<f" in whole else ():
                is_text = b't="str"' in attributes
                counts["zero" if value == b"0" else "saved" if value or is_text else "empty"] += 1
    return counts


def _uncalculated(book: zipfile.ZipFile, found: dict[str, Counter[str]]) -> Iterator[str]:
    """Libraries that write workbooks leave each formula's result empty, or 0 until it is opened."""
    main = ElementTree.fromstring(book.read("xl/workbook.xml"))
    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    targets = {
        link.get("Id"): str(PurePosixPath("/xl", link.get("Target", "")))[1:] for link in links
    }
    is_stale = main.find(".//*[@fullCalcOnLoad='1']") is not None
    for sheet in main.iterfind(".//{*}sheet"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), "")
        counts = found.get(targets.get(link, ""), Counter())
        if counts["empty"] or (is_stale and counts["zero"] and not counts["saved"]):
            yield sheet.get("name", "")


def _merges(book: zipfile.ZipFile) -> dict[str, list[Merge]]:
    merges, sheet, row = defaultdict(list), "", 0
    with book.open("content.xml") as content:
        for event, element in ElementTree.iterparse(content, ("start", "end")):
            if event == "start" and element.tag == f"{_TABLE}table":
                sheet, row = element.get(f"{_TABLE}name", ""), 0
            elif event == "end" and element.tag == f"{_TABLE}table-row":
                column = 0
                for cell in element:
                    down, across = _count(cell, "rows-spanned"), _count(cell, "columns-spanned")
                    if down * across > 1:
                        merges[sheet].append(((row, column), (row + down - 1, column + across - 1)))
                    column += _count(cell, "columns-repeated")
                row += _count(element, "rows-repeated")
                element.clear()
    return merges


def _count(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))
