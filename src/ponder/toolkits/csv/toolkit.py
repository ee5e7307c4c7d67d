"""`CSVToolkit`. The model reads the docstrings of its tool methods, so they are short."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self, TypeAlias, Unpack

from ponder.core.errors import UsageError
from ponder.toolkits.csv import builders
from ponder.toolkits.csv.builders import Function, Operator
from ponder.toolkits.csv.catalog import Catalog
from ponder.toolkits.csv.database import Database
from ponder.toolkits.csv.duck import quote
from ponder.toolkits.csv.layout import CSVFile, CSVOptions
from ponder.toolkits.csv.prompt import FIRST_ROWS, MAX_TABLES, illustration, overview
from ponder.toolkits.csv.results import MAX_INFO_COLUMNS, CSVInfo, CSVResult, Table
from ponder.toolkits.csv.runner import Runner
from ponder.toolkits.query.written import ADVICE, unwrap_sql
from ponder.tools import Tool, Toolkit, tool

SAMPLE_ROWS = 5

Source: TypeAlias = str | os.PathLike[str] | CSVFile


class CSVToolkit(Toolkit):
    """Read-only query tools over CSV files. A file's table is named after its stem.

    The constructor loads the files, and raises `UsageError` if one can't be read. `root` adds the
    tool `csv_load`, for files that appear in that folder during a run. `examples` replaces the
    sample rows and queries in the prompt; "" shows none. The reading options are those of
    `CSVFile`, and apply to every file that is not itself a `CSVFile`.
    """

    def __init__(
        self,
        *files: Source | Iterable[Source],
        data: str | bytes | None = None,
        root: str | os.PathLike[str] | None = None,
        examples: str | None = None,
        prefix: str = "",
        max_rows: int = 50,
        timeout: float | None = 30,
        memory_limit: str = "1GB",
        **options: Unpack[CSVOptions],
    ) -> None:
        if max_rows < 1 or (timeout is not None and timeout <= 0):
            raise UsageError("max_rows and timeout must be above 0.")
        given = _files(files, data, options)
        folder = None if root is None else Path(root).expanduser().resolve()
        if folder and not folder.is_dir():
            raise UsageError(f"root= must be a folder, and {root} is not one.")
        if not given and not folder:
            raise UsageError("CSVToolkit needs a path, data= or root=.")
        self.max_rows = max_rows
        self._database = Database(timeout, memory_limit)
        self._catalog = Catalog(self._database, given, folder, options)
        self._runner = Runner(self._database, self._catalog)
        offer = partial(_tool, repeatable=True, category="csv", timeout=None)
        tools = [
            offer(self.query, description=f"Run a SQL SELECT. {ADVICE}"),
            offer(
                self.info, shortcut_for=None if folder or len(given) > MAX_TABLES else "csv_query"
            ),
            *(
                offer(each, shortcut_for="csv_query")
                for each in (self.search, self.filter, self.aggregate)
            ),
            *([offer(self.load)] if folder else []),
        ]
        super().__init__(tools, prefix=prefix)
        examples = self._illustration() if examples is None else examples
        self._overview = overview(self.tables, self._catalog.plain, examples, self.prefix)

    @property
    def tables(self) -> list[Table]:
        """The files given at the start, with what was guessed about each."""
        return list(self._catalog.given)

    async def prepare(self) -> str:
        """The text for the system prompt: example queries and an outline of the tables."""
        return self._overview

    def query(self, query: str) -> CSVResult:
        """Run a SQL SELECT."""
        return self._runner.run_written(unwrap_sql(query), self.max_rows)

    def info(self, table: str | None = None) -> CSVInfo:
        """Column types and sample rows."""
        if not table and len(self.tables) != 1:
            return CSVInfo(self.tables, files=self._catalog.files())
        found = self._describe(self._catalog.table(table))
        return found if table else replace(found, files=self._catalog.files())

    def search(self, text: str, column: str | None = None, table: str | None = None) -> CSVResult:
        """Rows containing text."""
        found = self._catalog.table(table)
        return self._rows(found, builders.search(found, text, column))

    def filter(self, column: str, op: Operator, value: str, table: str | None = None) -> CSVResult:
        """Matching rows."""
        found = self._catalog.table(table)
        return self._rows(
            found, builders.comparison(builders.find_column(found, column), op, value)
        )

    def aggregate(
        self,
        function: Function,
        column: str | None = None,
        where: Annotated[str | None, "SQL"] = None,
        group_by: str | None = None,
        table: str | None = None,
    ) -> CSVResult:
        """Summarise a column."""
        sql = builders.aggregate(self._catalog.table(table), function, column, where, group_by)
        return self._runner.run(self._runner.quoted(sql), self.max_rows, count=True)

    def load(self, path: str) -> CSVInfo:
        """Open a CSV file as a table."""
        return self._describe(self._catalog.open(path))

    def close(self) -> None:
        """Delete the loaded copies now, and not when the toolkit is collected or Python exits."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _illustration(self) -> str:
        if len(self.tables) != 1 or len(self.tables[0].columns) > MAX_INFO_COLUMNS:
            return ""
        [table] = self.tables
        first = self._runner.run(f"FROM {quote(table.name)} LIMIT {FIRST_ROWS}", FIRST_ROWS)
        return illustration(table, first.rows, self._catalog.plain)

    def _rows(self, table: Table, condition: str) -> CSVResult:
        sql = f"SELECT * FROM {quote(table.name)} WHERE {condition}"
        return self._runner.run(sql, self.max_rows, count=True)

    def _describe(self, table: Table) -> CSVInfo:
        names = ", ".join(quote(column.name) for column in table.columns[:MAX_INFO_COLUMNS])
        sql = f"SELECT {names} FROM {quote(table.name)}"
        sample = self._runner.run(sql, min(SAMPLE_ROWS, self.max_rows))
        return CSVInfo([table], replace(sample, total=table.row_count, notes=[]))


def _tool(method: Callable[..., Any], **options: Any) -> Tool:
    return tool(method, name=f"csv_{method.__name__}", **options)


def _files(
    sources: Iterable[Source | Iterable[Source]], data: str | bytes | None, options: CSVOptions
) -> list[CSVFile]:
    if unknown := options.keys() - CSVOptions.__optional_keys__:
        known = ", ".join(CSVOptions.__annotations__)
        raise UsageError(f"CSVToolkit has no option {min(unknown)!r}. For files it has: {known}.")
    CSVFile(data=b"", **options)  # a bad option is reported now, even if only a root is given
    flat: list[Any] = []
    for source in sources:
        many = isinstance(source, Iterable) and not isinstance(source, str | bytes)
        flat.extend(source if many else [source])  # type: ignore[arg-type]
    if any(isinstance(source, str) and "\n" in source for source in flat):
        raise UsageError("A path has no line breaks. Pass a file's content as data=.")
    files = [s if isinstance(s, CSVFile) else CSVFile(s, **options) for s in flat]
    return files if data is None else [*files, CSVFile(data=data, **options)]
