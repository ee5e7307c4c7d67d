"""What the data tools return, and how a model reads it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ponder.toolkits.data.duck import quote, shown
from ponder.toolkits.query.result import QueryResult
from ponder.toolkits.query.schema import listed

MAX_INFO_COLUMNS = 100
MAX_INFO_TABLES = 50

_NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|FLOAT|DOUBLE|DECIMAL\(.*\)")


@dataclass(frozen=True)
class Column:
    """A loaded column: its name, its inferred type, and any warning about its values."""

    name: str
    type: str
    """DuckDB's name for it. Text is read as VARCHAR, BIGINT, DECIMAL, DOUBLE, DATE or TIMESTAMP."""
    unit: str = ""
    """The currency or unit that stood beside its numbers."""
    note: str = ""
    """How its text was read."""
    warning: str = ""
    """What could make an answer wrong. It comes with every result that uses the column."""
    labels: list[str] = field(default_factory=list)
    """All its values, if it is text that repeats a few."""
    references: list[str] = field(default_factory=list)
    """For a foreign key, the table and the column that it refers to."""

    @property
    def is_text(self) -> bool:
        """Whether the values were loaded as text."""
        return self.type == "VARCHAR"

    @property
    def is_number(self) -> bool:
        """Whether the values were loaded as numbers."""
        return _NUMBER.fullmatch(self.type) is not None

    @property
    def in_doubt(self) -> bool:
        """Whether it holds numbers or dates that had to be left as text."""
        return self.warning.startswith("is text")

    @property
    def has_strays(self) -> bool:
        """Whether it would be numbers or dates, but for some of its cells."""
        return self.warning.startswith("is text, because it holds")

    @property
    def heading(self) -> str:
        """The name, type and unit of the column, as a model is shown them."""
        unit = f" in {self.unit}" if self.unit else ""
        key = f" references {'.'.join(map(quote, self.references))}" if self.references else ""
        return f"{quote(self.name)} {self.type}{unit}{key}"

    def say(self, remark: str) -> str:
        """A sentence that begins with the name of the column."""
        return f"{quote(self.name)} {remark}."


@dataclass(frozen=True)
class Table:
    """A loaded table: its columns, its size, and everything that was detected about it."""

    name: str
    row_count: int
    columns: list[Column]
    encoding: str = ""
    separator: str = ""
    escape: str = ""
    skip_rows: int = 0
    totals: str = ""
    """The name of the table that has its rows of totals, if any were set aside."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    format: str = "CSV"
    """What it was read from: CSV, sheet, JSON, Parquet, SQLite or data frame."""

    def cautions(self, columns: list[Column]) -> list[str]:
        """Return warnings that could make a query on these columns give a wrong answer."""
        found = [f"{quote(self.name)}: {warning}" for warning in self.warnings]
        return found + [column.say(column.warning) for column in columns if column.warning]


@dataclass(frozen=True)
class CSVResult(QueryResult):
    """The rows of a query, with notes on what could make them misleading.

    `total` is the number of rows before truncation, if that is known.
    """

    total: int | None = None
    notes: list[str] = field(default_factory=list)

    def for_model(self) -> str:
        text = super().for_model()
        if self.truncated and self.total:
            text = text.rpartition("\n")[0] + f"\n({len(self.rows):,} of {self.total:,} rows)"
        return "\n".join([text, *(f"Note: {note}" for note in self.notes)])


@dataclass(frozen=True)
class CSVInfo:
    """A description of the data: tables, sample rows if there is one table, and loadable files."""

    tables: list[Table]
    sample: CSVResult | None = None
    files: list[str] = field(default_factory=list)

    def for_model(self) -> str:
        """The tables and their columns, as the text that a model reads."""
        if self.sample:
            lines = [*_in_full(self.tables[0]), self.sample.for_model()]
        else:
            lines = [
                f"{quote(table.name)}, {table.row_count:,} rows: "
                + listed((quote(column.name) for column in table.columns), 10)
                for table in self.tables[:MAX_INFO_TABLES]
            ]
            if len(self.tables) > MAX_INFO_TABLES:
                lines.append(f"({len(self.tables):,} in all; give a few words as table to search)")
        if self.files:
            lines.append(f"Files to load: {listed(self.files, 50)}")
        return "\n".join(lines) or "There are no CSV files."


def _in_full(table: Table) -> list[str]:
    columns = table.columns[:MAX_INFO_COLUMNS]
    escape = f", escape {shown(table.escape)}" if table.escape else ""
    text = f"{table.encoding}, separator {shown(table.separator)}{escape}"
    lines = [
        f"Table {quote(table.name)}, {table.row_count:,} rows "
        f"(read as {text if table.separator else table.format})",
        ", ".join(column.heading for column in columns),
    ]
    if len(table.columns) > len(columns):
        lines.append(f"({len(table.columns):,} columns in all; query DESCRIBE {quote(table.name)})")
    notes = [column.say(column.note) for column in columns if column.note]
    return lines + table.notes + notes + table.cautions(columns)
