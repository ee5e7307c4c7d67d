"""Splitting Markdown at its headings, and cutting long text without parting rows from a header."""

from __future__ import annotations

import re
from collections.abc import Iterator

MAX_HEADING = 200  # characters

_BREAKS = ("\n\n", "\n", ". ", "。", " ")
_FRONT_MATTER = re.compile(r"---\n(?:.*\n){1,100}?---\n")
_FENCE = re.compile(r" {0,3}(`{3,}+(?!.*`)|~{3,})")
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(\S.*)")
_UNDERLINE = re.compile(r" {0,3}(=+|--+)[ \t]*")
# A line with a pipe, a line of dashes and pipes, and then the rows.
_TABLE = re.compile(
    r"^((?=.*\|).*\n(?=.*\|)(?=.*-)[-|: \t]+\r?\n)((?:(?=.*\|).*(?:\n|\Z))++)", re.MULTILINE
)


def sections(text: str) -> Iterator[tuple[str, str]]:
    """Each section, with the headings that it is under: "Returns > Refunds". No line is lost."""
    lines, path = text.split("\n"), dict[int, str]()
    start = body = 0
    for at, end, level, title in _headings(text, lines):
        if any(map(str.strip, lines[body:at])):  # a heading with no text joins the next section
            yield " > ".join(path.values()), "\n".join(lines[start:at]).strip()
            start = at
        path = {above: name for above, name in path.items() if above < level}
        path[level], body = title[:MAX_HEADING], end
    if rest := "\n".join(lines[start:]).strip():
        yield " > ".join(path.values()), rest


def _headings(text: str, lines: list[str]) -> Iterator[tuple[int, int, int, str]]:
    """The first line of each heading, the line after it, its level and its title."""
    front, fence = _FRONT_MATTER.match(text), ""
    first = front[0].count("\n") if front else 0
    for at, line in enumerate(lines[first:], first):
        if fence:
            fence = "" if line.strip().startswith(fence) and not line.strip(" \t`~") else fence
        elif found := _FENCE.match(line):
            fence = found[1]
        elif found := _HEADING.match(line):
            title = found[2].rstrip()
            closed = title.rstrip("#").endswith(" ")  # "## Title ##", but not "C#"
            yield at, at + 1, len(found[1]), title.rstrip("# ") if closed else title
        elif (found := _UNDERLINE.fullmatch(line)) and at > first:
            title, alone = lines[at - 1].strip(), at - 1 == first or not lines[at - 2].strip()
            if alone and title and title[0] not in "#-*>|`~=":
                yield at - 1, at + 1, 1 if "=" in found[1] else 2, title


def chunks(text: str, size: int, overlap: int) -> Iterator[str]:
    """Pieces of at most `size` characters. Each piece of a long table has its header besides."""
    start = 0
    for table in _TABLE.finditer(text) if len(text) > size else ():
        header, rows = table.groups()
        if len(header) > 4 * size:  # it would dwarf the rows
            continue
        # A short line before it is its title, and stays with it.
        before, room = text[start : table.start()], max(size - len(header), size // 2, 2)
        is_title = len(before) <= size // 4 and len(before) < room // 2
        yield from () if is_title else _cut(before, size, overlap)
        title = before.lstrip() if is_title else ""
        yield from (title + header + each for each in _rows(rows, room - len(title)))
        start = table.end()
    yield from _cut(text[start:], size, overlap)


def _rows(rows: str, size: int) -> Iterator[str]:
    """As many whole rows as fit. Only a row that is too long by itself is cut."""
    piece = ""
    for row in rows.rstrip().split("\n"):
        if piece and len(piece) + len(row) > size:
            yield from _cut(piece, size, 0)
            piece = ""
        piece += row + "\n"
    yield from _cut(piece, size, 0)


def _cut(text: str, size: int, overlap: int) -> Iterator[str]:
    """Pieces of at most `size` characters, cut at the strongest break in their second half."""
    start, text = 0, text.rstrip()
    while len(text) - start > size:
        cuts = ((text.rfind(mark, start + size // 2 + 1, start + size), mark) for mark in _BREAKS)
        end = next((at + len(mark) for at, mark in cuts if at >= 0), start + size)
        if piece := text[start:end].strip():
            yield piece
        start = text.find(" ", end - overlap, end) + 1 or end
    if piece := text[start:].strip():
        yield piece
