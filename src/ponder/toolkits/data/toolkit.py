"""`DataToolkit`. The model reads the docstrings of its tool methods, so they are short."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, Unpack

from ponder.core.artifacts import Artifact
from ponder.core.errors import ToolError, UsageError
from ponder.toolkits.data import builders
from ponder.toolkits.data.builders import Function, Operator
from ponder.toolkits.data.catalog import Catalog
from ponder.toolkits.data.database import Database
from ponder.toolkits.data.duck import quote
from ponder.toolkits.data.prompt import MAX_TABLES, SHOWN_ROWS, illustration, overview
from ponder.toolkits.data.readers.file import CSVFile, CSVOptions
from ponder.toolkits.data.readers.sources import Source
from ponder.toolkits.data.readers.typed import is_frame
from ponder.toolkits.data.results import MAX_INFO_COLUMNS, CSVInfo, CSVResult, Table
from ponder.toolkits.data.runner import Runner
from ponder.toolkits.query import chart, export
from ponder.toolkits.query.chart import Kind
from ponder.toolkits.query.export import Format
from ponder.toolkits.query.whole import (
    FIRST_ROWS,
    FOR_SCRIPT,
    MAX_FILE_ROWS,
    MAX_SCRIPT_ROWS,
    room,
    whole,
)
from ponder.toolkits.query.written import ADVICE, unwrap_sql
from ponder.tools import Tool, Toolkit, tool

SAMPLE_ROWS = 5


class DataToolkit(Toolkit):
    """Read-only tools that query tables in files and data frames with SQL, and join them.

    The constructor reads the sources, and raises `UsageError` if one can't be read.

    Args:
        sources: Paths of CSV, Excel, OpenDocument, JSON, Parquet or SQLite files; folders; globs;
            pandas, Polars or Arrow tables; lists of these; or a dict of these by table name.
        data: The content of one file, as text or bytes.
        root: A folder whose CSV files the model may open during a run.
        examples: Replaces the sample rows in the prompt, and the queries that a small model is
            shown there. "" shows none.
        artifacts: Whether to offer the tools `chart` and `export`. By default they are offered,
            except by a `CSVToolkit`.
        prefix: Text to add before each tool's name.
        max_rows: The most rows that a model is shown. It is told when there are more.
        timeout: Seconds that a query may run, or None for no limit.
        memory_limit: DuckDB's working memory.
        options: Those of `CSVFile`, for every source that is not itself a `CSVFile`.
    """

    _family: ClassVar[str] = "data"
    """The category of the tools, and the start of their names."""

    def __init__(
        self,
        *sources: object,
        data: str | bytes | None = None,
        root: str | os.PathLike[str] | None = None,
        examples: str | None = None,
        artifacts: bool | None = None,
        prefix: str = "",
        max_rows: int = 50,
        timeout: float | None = 30,
        memory_limit: str = "1GB",
        **options: Unpack[CSVOptions],
    ) -> None:
        if max_rows < 1 or (timeout is not None and timeout <= 0):
            raise UsageError("max_rows and timeout must be above 0.")
        _check_options(options)
        content = [] if data is None else [CSVFile(data=data, **options)]
        given = list(_sources([*sources, *content], options))
        folder = None if root is None else Path(root).expanduser().resolve()
        if folder and not folder.is_dir():
            raise UsageError(f"root= must be a folder, and {root} is not one.")
        if not given and not folder:
            raise UsageError(f"{type(self).__name__} needs a path, data= or root=.")
        self.max_rows = max_rows
        self._database = Database(timeout, memory_limit)
        self._catalog = Catalog(self._database, given, folder, options)
        self._runner = Runner(self._database, self._catalog)
        query = f"{self._family}_query"
        is_outlined = not folder and len(self.tables) <= MAX_TABLES
        tools = [
            self._tool(self.query, description=f"Run a SQL SELECT. {ADVICE}"),
            self._tool(self.info, shortcut_for=query if is_outlined else None),
            *(
                self._tool(t, shortcut_for=query)
                for t in (self.search, self.filter, self.aggregate)
            ),
            *([self._tool(self.load)] if folder else []),
        ]
        if self._family == "data" if artifacts is None else artifacts:
            lead = "" if self._family == "data" else f"{self._family}_"
            tools += [
                self._tool(
                    self.chart,
                    name=f"{lead}chart",
                    description=chart.DESCRIPTION,
                    worded=("title",),
                ),
                self._tool(
                    self.export,
                    name=f"{lead}export",
                    description=export.DESCRIPTION,
                    worded=("name",),
                ),
            ]
        super().__init__(tools, prefix=prefix)
        if examples is None:
            first_rows, self.small_model_examples = self._illustration()
            examples = first_rows + self.small_model_examples
        self._overview = overview(
            self.tables, self._catalog.plain, examples, f"{self.prefix}{self._family}_"
        )

    @property
    def tables(self) -> list[Table]:
        """The tables given at the start, with what was guessed about each."""
        return list(self._catalog.given)

    async def prepare(self) -> str:
        """The text for the system prompt: example queries and an outline of the tables."""
        return self._overview

    def query(self, query: str) -> CSVResult:
        """Run a SQL SELECT."""
        return self._fetch(partial(self._runner.run_written, unwrap_sql(query)))

    def info(self, table: str | None = None) -> CSVInfo:
        """Column types and sample rows."""
        if not table and len(self.tables) != 1:
            return CSVInfo(self.tables, files=self._catalog.files())
        try:
            found = self._describe(self._catalog.table(table))
        except ToolError:
            many = table and len(self.tables) > MAX_TABLES
            if matching := self._catalog.search(table or "") if many else []:
                return CSVInfo(matching)
            raise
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
        return self._fetch(partial(self._runner.run, self._runner.quoted(sql), count=True))

    def chart(self, query: str, kind: Kind = "bar", title: str | None = None) -> Artifact:
        """Draw the result of a SQL SELECT as a PNG file."""
        result = _all(partial(self._runner.run_written, unwrap_sql(query)), MAX_FILE_ROWS)
        return chart.draw(result, kind, title, "duckdb")

    def export(self, query: str, format: Format = "csv", name: str | None = None) -> Artifact:
        """Write the whole result of a SQL SELECT as a file."""
        result = _all(partial(self._runner.run_written, unwrap_sql(query)), MAX_FILE_ROWS)
        return export.write(result, format, name, result.notes)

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

    def _digest(self) -> list[object]:
        """Values that differ if the cells of the given tables do."""
        return [self._database.digest(table.name) for table in self._catalog.named]

    def _tool(self, method: Callable[..., Any], **options: Any) -> Tool:
        options = {"name": f"{self._family}_{method.__name__}", **options}
        return tool(method, repeatable=True, category=self._family, timeout=None, **options)

    def _fetch(self, run: Callable[[int], CSVResult]) -> CSVResult:
        return _all(run, MAX_SCRIPT_ROWS) if FOR_SCRIPT.get() else run(self.max_rows)

    def _illustration(self) -> tuple[str, str]:
        table = max(self.tables, key=lambda table: table.row_count, default=None)
        if not table or len(self.tables) > MAX_TABLES or len(table.columns) > MAX_INFO_COLUMNS:
            return "", ""
        first = self._runner.run(f"FROM {quote(table.name)} LIMIT {SHOWN_ROWS}", SHOWN_ROWS)
        draws = next((each.name for each in self.tools if each.name.endswith("chart")), "")
        return illustration(table, first.rows, self.tables, self._catalog.plain, draws)

    def _rows(self, table: Table, condition: str) -> CSVResult:
        sql = f"SELECT * FROM {quote(table.name)} WHERE {condition}"
        return self._fetch(partial(self._runner.run, sql, count=True))

    def _describe(self, table: Table) -> CSVInfo:
        names = ", ".join(quote(column.name) for column in table.columns[:MAX_INFO_COLUMNS])
        sql = f"SELECT {names} FROM {quote(table.name)}"
        sample = self._runner.run(sql, min(SAMPLE_ROWS, self.max_rows))
        return CSVInfo([table], replace(sample, total=table.row_count, notes=[]))


def _all(run: Callable[[int], CSVResult], most: int) -> CSVResult:
    first = run(FIRST_ROWS)
    return whole(run(room(first, most))) if first.truncated else first


def _sources(
    given: Iterable[object], options: CSVOptions, name: str | None = None
) -> Iterator[Source]:
    for each in given:
        if isinstance(each, CSVFile):
            yield Source(replace(each, name=name or each.name))
        elif isinstance(each, str) and "\n" in each:
            raise UsageError("A path has no line breaks. Pass a file's content as data=.")
        elif isinstance(each, str | os.PathLike):
            yield Source(CSVFile(each, name=name, **options))
        elif is_frame(each):
            yield Source(CSVFile(data=b"", name=name, **options), each)
        elif isinstance(each, Mapping) and name is None:
            for key, value in each.items():
                yield from _sources([value], options, str(key))
        elif isinstance(each, Iterable) and not isinstance(each, bytes) and name is None:
            yield from _sources(each, options)
        else:
            raise UsageError(
                f"A source is a path or a data frame, not {type(each).__name__}. "
                "Pass a file's content as data=."
            )


def _check_options(options: CSVOptions) -> None:
    if unknown := options.keys() - CSVOptions.__optional_keys__:
        known = ", ".join(CSVOptions.__annotations__)
        raise UsageError(f"There is no option {min(unknown)!r}. For files there are: {known}.")
    CSVFile(data=b"", **options)  # a bad option is reported now, even if only a root is given
