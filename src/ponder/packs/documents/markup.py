"""HTML and Word files as Markdown, with their headings and tables."""

from __future__ import annotations

import io
import warnings
import zipfile
from copy import copy

import lxml.etree  # noqa: F401  (so that it is named if it is missing)
import mammoth
from bs4 import BeautifulSoup, Tag, UnusualUsageWarning
from markdownify import MarkdownConverter

from ponder.core.errors import Unreadable, describe

MAX_MARKUP = 50_000_000  # bytes
MAX_SPAN = 50  # how many times larger merged cells may make a table

_HEADINGS = ["h1", "h2", "h3", "h4", "h5", "h6"]
_NOT_TEXT = "head, script, style, template, noscript, nav, svg, a.headerlink"


class _Converter(MarkdownConverter):
    def convert_img(self, el: Tag, *_: object, **__: object) -> str:
        return str(el.get("alt", ""))


_CONVERTER = _Converter(
    heading_style="atx",
    bullets="-",
    table_infer_header=True,
    escape_asterisks=False,
    escape_underscores=False,
    sup_symbol="^",  # or 10² would read as 102
    strip=["a", "b", "strong", "i", "em"],
)


def from_word(data: bytes) -> str:
    """A .docx file's text with tracked changes accepted, and its footnotes. Raises `Unreadable`."""
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise Unreadable("has a password, or is an old .doc file. Save it as a plain .docx.")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            parts = (each for each in archive.infolist() if "/media/" not in each.filename)
            _check_size(sum(each.file_size for each in parts))
        options = {"style_map": "p[style-name='Title'] => h1:fresh", "convert_image": lambda _: []}
        html = mammoth.convert_to_html(io.BytesIO(data), **options).value
    except Unreadable:
        raise
    except Exception as error:  # a damaged file can fail anywhere in the parser
        raise Unreadable(f"is damaged, or is not a Word file: {describe(error)}") from None
    return from_html(html)


def from_html(html: bytes | str) -> str:
    """All of a page's text but its scripts and menus. Raises `Unreadable`."""
    _check_size(len(html))
    with warnings.catch_warnings(action="ignore", category=UnusualUsageWarning):
        page = BeautifulSoup(html, "lxml")
    for each in page.select(_NOT_TEXT):
        each.clear()
    for numbered in page.find_all("ol"):  # the converter would count from the top for each item
        numbered.name = "ul"
        items = numbered.find_all("li", recursive=False)
        for number, item in enumerate(items, _count(numbered, "start", 10**9)):
            item.insert(0, f"{number}. ")
    for table in page.find_all("table"):
        _flatten(table) if table.find([*_HEADINGS, "table"]) else _square(table)
    try:
        return str(_CONVERTER.convert_soup(page))
    except RecursionError:
        raise Unreadable("is nested too deeply.") from None


def _check_size(size: int) -> None:
    if size > MAX_MARKUP:
        raise Unreadable(f"has more markup than the limit of {MAX_MARKUP:,} bytes.")


def _flatten(table: Tag) -> None:
    """A table that lays out a page is only a box around its content."""
    for row in [row for row in table.find_all("tr") if row.find_parent("table") is table]:
        for each in (*row.find_all(["td", "th"], recursive=False), row):
            each.name = "div"
    table.name = "div"


def _square(table: Tag) -> None:
    """Repeat each cell that spans rows, so that every value stays under its column's name."""
    above: dict[int, tuple[Tag, int]] = {}  # by column: a cell, and the last row that it covers
    allowance = MAX_SPAN * (len(table.text) + len(table.find_all(["td", "th"])))
    for number, row in enumerate(table.find_all("tr")):
        own, cells, column = row.find_all(["td", "th"], recursive=False)[::-1], [], 0
        while own or (column in above and above[column][1] >= number):
            if column in above and above[column][1] >= number:
                cells.append(copy(above[column][0]))
                if (allowance := allowance - len(cells[-1].text) - 1) < 0:
                    raise Unreadable("has a table whose merged cells are too many to read.")
            else:
                cells.append(own.pop().extract())
                above[column] = cells[-1], number + _count(cells[-1], "rowspan", 10**6) - 1
            cells[-1]["colspan"] = str(width := _count(cells[-1], "colspan", MAX_SPAN))
            column += width
        row.extend(cells)
    for text in [text for text in table.strings if "|" in text]:
        text.replace_with(text.replace("|", r"\|"))
    for each in table.find_all(["caption", "colgroup", "col"]):  # they would hide the first row
        table.insert_before(each)


def _count(tag: Tag, attribute: str, most: int) -> int:
    written = str(tag.get(attribute, ""))[:12]
    return min(max(1, int(written)), most) if written.isdecimal() else 1
