"""Read a CSV file: where it lies if it is regular, and else from a regular copy."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ponder.toolkits.data.readers.cells import Bench, Cells, is_plain, read_csv
from ponder.toolkits.data.readers.dialect import Dialect, find_dialect, is_fence
from ponder.toolkits.data.readers.file import CSVFile, Unreadable, read_lines
from ponder.toolkits.data.readers.grid import copy_table, may_be_note
from ponder.toolkits.data.readers.layout import Head, Row, filled, find_head

TAIL_BYTES = 1 << 16


def read_delimited(bench: Bench, file: CSVFile, encoding: str) -> Cells:
    dialect, rows = find_dialect(file, encoding)
    if not any(map(filled, rows[file.skip_rows :])):  # a broken first row is reported as that
        lines = dialect.read(read_lines(file, encoding))
        rows = [row for _, row in islice(lines, len(rows) + 1)]
    head = find_head(rows, file)
    details = {"encoding": encoding, "separator": dialect.separator, "escape": dialect.escape}

    def careful() -> Cells:
        lines = islice(dialect.read(read_lines(file, encoding)), head.start, None)
        kept = (line for line in lines if not is_fence(line[1]))
        return copy_table(bench, kept, head, file, details)

    path = Path(file.path or "").expanduser().absolute()
    if file.path and encoding.startswith("utf-8") and _is_regular(path, dialect, head, rows):
        source = read_csv(path, len(head.names), dialect.separator, dialect.quote, head.start)
        return Cells(
            source,
            head.names,
            file,
            {**details, "skip_rows": head.above},
            notes=head.notes,
            warnings=head.warnings,
            is_grid=True,
            careful=careful,
        )
    return careful()


def _is_regular(path: Path, dialect: Dialect, head: Head, rows: list[Row]) -> bool:
    """Whether DuckDB's fast reader may be tried: both ends of the file show one plain table."""
    if dialect.escape or dialect.padded or dialect.loose or not is_plain(path):
        return False
    top = "".join(cell for row in rows[: max(head.start, 1)] for cell in row)
    if "\n" in top or "\r" in top:
        return False  # DuckDB takes the first line break for the file's kind, even inside quotes
    if not all(map(filled, rows)):
        return False
    with path.open("rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - TAIL_BYTES))
        tail = stream.read().decode(errors="replace").rstrip()
    if re.search(rf"\n[\"\r {re.escape(dialect.separator)}]*\n", tail):
        return False
    with suppress(Unreadable):  # the last line may be the end of a cell
        for _, last in dialect.read([tail.rpartition("\n")[2]]):
            return len(head.names) == 1 or not may_be_note(last)
    return True
