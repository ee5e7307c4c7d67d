"""Write a query's result as a file to pass on. No text in it can run as a formula."""

from __future__ import annotations

import csv
import io
import json
import math
import re
import tempfile
from collections.abc import Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, TypeAlias

from ponder.core.artifacts import Artifact
from ponder.core.codec import as_text
from ponder.core.errors import ToolError
from ponder.core.extras import needs
from ponder.toolkits.query.result import QueryResult

Format: TypeAlias = Literal["csv", "xlsx", "parquet"]

DESCRIPTION = "Save all the rows of a SQL SELECT as a file."
MAX_SHEET_TEXT = 32_767
SHEET_DIGITS = 15

_MEDIA_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "parquet": "application/vnd.apache.parquet",
}
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_TYPES: dict[type, str] = {bool: "BOOLEAN", date: "DATE", time: "TIME", bytes: "BLOB"}


def write(
    result: QueryResult, format: Format, name: str | None, notes: Sequence[str] = ()
) -> Artifact:
    data = {"csv": _csv, "xlsx": _xlsx, "parquet": _parquet}[format](result)
    stem = re.sub(r"(?i)\.(csv|xlsx?|parquet)$", "", name or "").strip() or "export"
    about = f"It has {len(result.rows):,} rows of {', '.join(result.columns[:20])}."
    return Artifact(f"{stem}.{format}", _MEDIA_TYPES[format], data, " ".join([about, *notes]))


def _text(value: Any) -> str:
    match value:
        case Decimal():
            return format(value, "f")
        case date() | time():
            return str(value)
        case bytes() | memoryview():
            return value.hex()
    return as_text(value)


def _csv(result: QueryResult) -> bytes:
    def cell(value: Any) -> Any:
        if value is None or type(value) in (int, float):
            return value
        text = _text(value)
        # CSV has no types, so an apostrophe is the only way to tell a spreadsheet "text".
        return f"'{text}" if isinstance(value, str) and _FORMULA.match(text) else text

    out = io.StringIO()
    csv.writer(out).writerows(map(cell, row) for row in [result.columns, *result.rows])
    return out.getvalue().encode("utf-8-sig", "replace")  # Excel reads UTF-8 only with the mark


def _xlsx(result: QueryResult) -> bytes:
    with needs("data"):
        import xlsxwriter

    out = io.BytesIO()
    with xlsxwriter.Workbook(out, {"constant_memory": True}) as book:
        sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
        day, moment = (book.add_format({"num_format": f"yyyy-mm-dd{t}"}) for t in ("", " hh:mm:ss"))
        sheet.freeze_panes(1, 0)
        for across, name in enumerate(result.columns):
            longest = max([len(name), *(len(_text(row[across])) for row in result.rows[:100])])
            sheet.set_column(across, across, min(longest, 60) + 2)
            sheet.write_string(0, across, name, bold)
        for down, row in enumerate(result.rows, 1):
            for across, value in enumerate(row):
                if isinstance(value, bool):
                    sheet.write_boolean(down, across, value)
                elif _is_sheet_number(value):
                    sheet.write_number(down, across, value)
                elif isinstance(value, date) and value.year > 1900:
                    style = moment if isinstance(value, datetime) else day
                    sheet.write_datetime(down, across, _without_zone(value), style)
                elif value is not None:
                    _write_text(sheet, down, across, _text(value))
    return out.getvalue()


def _write_text(sheet: Any, down: int, across: int, text: str) -> None:
    if len(text) > MAX_SHEET_TEXT:
        raise ToolError(f"Row {down:,} has a text too long for Excel. Export it as csv.")
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for XML
        sheet.write_rich_string(down, across, text[:1], text[1:2], text[2:])
    else:
        sheet.write_string(down, across, text)


def _is_sheet_number(value: Any) -> bool:
    """A spreadsheet would change the last digits of a long id, so that is written as text."""
    return isinstance(value, int | float | Decimal) and (
        math.isfinite(value) and (isinstance(value, float) or abs(value) < 10**SHEET_DIGITS)
    )


def _without_zone(value: date) -> date:
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).replace(tzinfo=None)
    return value


def _parquet(result: QueryResult) -> bytes:
    with needs("data"):
        import duckdb

    types = [_type([row[at] for row in result.rows]) for at in range(len(result.columns))]
    cells = [
        (f"unhex(v[{at}])" if kind == "BLOB" else f"v[{at}]::{kind}")
        + ' AS "{}"'.format(name.replace('"', '""') or f"column{at}")
        for at, (name, kind) in enumerate(zip(result.columns, types, strict=True), 1)
    ]
    closed = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={**closed}) as db:
        rows, target = Path(folder, "rows.jsonl"), Path(folder, "rows.parquet")
        with rows.open("w", encoding="utf-8") as out:
            for row in result.rows:
                out.write(json.dumps({"v": [c if c is None else _text(c) for c in row]}) + "\n")
        db.execute("SET enable_progress_bar = false")
        read = db.read_json(str(rows), columns={"v": "VARCHAR[]"}, format="newline_delimited")
        read.select(", ".join(cells)).write_parquet(str(target), compression="zstd")
        return target.read_bytes()


def _type(cells: list[Any]) -> str:
    """The DuckDB type that holds all of a column's values. Text holds any."""
    values = [cell for cell in cells if cell is not None]
    held = {type(value) for value in values}
    if held and held <= {int, Decimal} and all(map(math.isfinite, values)):
        exact = [Decimal(value) for value in values]
        scale = max(0, *(-int(value.as_tuple().exponent) for value in exact))
        digits = scale + max(value.adjusted() + 1 for value in exact)
        if held == {int} and all(abs(value) < 2**63 for value in values):
            return "BIGINT"
        return f"DECIMAL(38, {scale})" if max(digits, scale) <= 38 else "VARCHAR"
    if held and held <= {int, float, Decimal}:
        return "DOUBLE"
    if held == {datetime}:
        return "TIMESTAMPTZ" if values[0].tzinfo else "TIMESTAMP"
    return _TYPES.get(held.pop(), "VARCHAR") if len(held) == 1 else "VARCHAR"
