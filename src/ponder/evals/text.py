"""Plain-text tables, as the reports of comparisons and backtests print them."""

from __future__ import annotations

from collections.abc import Container, Sequence

from rich.cells import cell_len


def columns(rows: Sequence[Sequence[str]], left: Container[int] = (0,)) -> list[str]:
    """Align rows of cells. The columns whose positions are not in `left` are flush right."""
    cells = [[*map(one_line, row)] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(at: int, cell: str) -> str:
        gap = " " * (widths[at] - cell_len(cell))
        return cell + gap if at in left else gap + cell

    return ["  ".join(padded(at, cell) for at, cell in enumerate(row)).rstrip() for row in cells]


def one_line(text: str, most: int | None = None) -> str:
    """Text without line breaks, so that it can't pass for another row, of at `most` characters."""
    line = " ".join(text.split())
    return line if most is None or len(line) <= most else line[: most - 1] + "…"
