"""`SQLToolkit` and its prompt. The model reads the docstrings of the tool methods."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator
from sqlalchemy import URL, Engine
from sqlglot import Dialect

from ponder.core.artifacts import Artifact
from ponder.core.errors import ToolError, UsageError
from ponder.toolkits.query import chart, export, offers
from ponder.toolkits.query.chart import Kind
from ponder.toolkits.query.export import Format
from ponder.toolkits.query.result import QueryResult
from ponder.toolkits.query.schema import FEW_TABLES, TableName, find, no_table, outline
from ponder.toolkits.query.whole import (
    FIRST_ROWS,
    FOR_SCRIPT,
    MAX_FILE_ROWS,
    MAX_SCRIPT_ROWS,
    room,
    whole,
)
from ponder.toolkits.query.written import ADVICE
from ponder.toolkits.sql.catalog import AllowList, Catalog, details
from ponder.toolkits.sql.database import Database, engine_for
from ponder.toolkits.sql.execute import Execute
from ponder.toolkits.sql.guard import Guard, with_strict_quotes
from ponder.toolkits.sql.source import Source, Statement
from ponder.tools import Tool, Toolkit, tool
from ponder.tools.tool import ToolOptions, call_off_loop

DIALECTS = ("sqlite", "postgres", "mysql", "duckdb")  # those that have LIMIT

# Without example queries, a small model joins every table that it sees.
EXAMPLES = """\
Write the shortest query, from as few tables as will do. For example:
Which books cost over 20? SELECT title FROM book WHERE price > 20
How many authors are from Peru? SELECT COUNT(*) FROM author WHERE country = 'Peru'
How many different genres are there? SELECT COUNT(DISTINCT genre) FROM book
Which titles contain "war"? SELECT title FROM book WHERE title LIKE '%war%'
How many books are in each genre? SELECT genre, COUNT(*) FROM book GROUP BY genre
Which book is the longest? SELECT title FROM book ORDER BY pages DESC LIMIT 1
Which genre is the most common? SELECT genre FROM book GROUP BY genre ORDER BY COUNT(*) DESC LIMIT 1
Who wrote over 3 books? SELECT author.name FROM author JOIN book ON book.author_id = author.id \
GROUP BY author.id HAVING COUNT(*) > 3
Who wrote no book? SELECT name FROM author WHERE id NOT IN (SELECT author_id FROM book)
Which genres have both a French and a Greek book? SELECT genre FROM book WHERE language = 'French' \
INTERSECT SELECT genre FROM book WHERE language = 'Greek'"""


MAX_PROMPT_SCHEMA = 3000
SAMPLE_ROWS = 20

_PARSERS = {"postgresql": "postgres", "mariadb": "mysql", "mssql": "tsql"}
_TITLES = {
    "sqlite": "SQLite",
    "postgres": "PostgreSQL",
    "mysql": "MySQL",
    "tsql": "T-SQL",
    "": "SQL",
}

TableNames = Annotated[
    list[str], BeforeValidator(lambda names: names.split(",") if isinstance(names, str) else names)
]


class SQLToolkit(Toolkit):
    """Tools to query a database: `sql_query`, `sql_schema` and `sql_list_tables`.

    Args:
        database: A URL, the path of a SQLite file, a SQLAlchemy engine, or a function (sync or
            async) that takes SQL and returns rows. With a function, the check of the SQL's text
            is the only thing that stops a write.
        schema: Your own description of the tables, for the prompt.
        examples: Your own questions and queries, for the prompt. By default a small model is
            shown some, and any other none. "" shows none.
        dialect: The SQL dialect, where the database does not tell: "postgresql", "sqlite", ...
        max_rows: The most rows that a model is shown. It is told when there are more.
        timeout: Seconds that a statement may run, or None for no limit.
        tables: The only tables that the model may see and use, as "name" or "schema.name".
        read_only: If False, `sql_query` also runs writes, and commits each at once.
        approval: Whether a person must approve each write; or a function of its SQL that decides.
        artifacts: Whether to offer `sql_chart` and `sql_export` as well.
        prefix: Text to add before each tool's name.
    """

    def __init__(
        self,
        database: str | os.PathLike[str] | URL | Engine | Callable[[str], Any],
        *,
        schema: str | None = None,
        examples: str | None = None,
        dialect: str | None = None,
        max_rows: int = 100,
        timeout: float | None = 30,
        tables: Iterable[str] | None = None,
        read_only: bool = True,
        approval: bool | Callable[[str], bool] = False,
        artifacts: bool = False,
        prefix: str = "",
    ) -> None:
        _check_options(max_rows, timeout, read_only, approval)
        if isinstance(database, str | os.PathLike | URL):
            database = engine_for(database, read_only)
        parser = _parser_name(dialect, database)
        self._allowed = None if tables is None else AllowList(tables, parser)
        self._source = _source(database, parser, timeout, self._allowed)
        self._guard = Guard(parser, read_only, self._source.enforced, must_parse=tables is not None)
        self._catalog = Catalog(self._source, self._allowed)
        self._schema = schema
        if examples is None and parser in DIALECTS:
            examples, self.small_model_examples = EXAMPLES, f"{EXAMPLES}\n\n"
        self._lead = f"{examples.strip()}\n\n" if examples else ""
        self._max_rows = max_rows
        self._approval = approval
        self._prompt: str | None = None
        self._is_outlined = False

        # A database that stops its own statements knows what became of them, so it goes first.
        backstop = timeout and timeout + 300 if self._source.enforced else timeout
        reader = partial(tool, repeatable=True, category="sql", timeout=backstop)
        query = reader(self.sql_query).replace(description=f"Run one SQL SELECT. {ADVICE}")
        if not read_only:
            query = query.replace(
                description="Run one SQL statement. A change is committed at once.",
                repeatable=False,
                approval=bool(approval) and self._needs_approval,
            )
            query = replace(query, options_for=self._options_for)
        tools = [query, reader(self.sql_schema), reader(self.sql_list_tables)]
        if artifacts:
            tools += [
                reader(self.sql_chart, description=chart.DESCRIPTION, worded=("title",)),
                reader(self.sql_export, description=export.DESCRIPTION, worded=("name",)),
            ]
        super().__init__(tools, prefix=prefix)

    @property
    def tools(self) -> Sequence[Tool]:
        """The tools. Once the prompt has every table, `sql_list_tables` is only a shortcut."""
        return self._with_shortcut if self._is_outlined else self._tools

    @tools.setter
    def tools(self, tools: Sequence[Tool]) -> None:
        listing, query = f"{self.prefix}sql_list_tables", f"{self.prefix}sql_query"
        self._tools = tools
        self._with_shortcut = [
            each.replace(shortcut_for=query) if each.name == listing else each for each in tools
        ]

    async def sql_query(self, query: str) -> QueryResult:
        """Run one SQL SELECT query."""
        if FOR_SCRIPT.get():
            return await self._all(query, MAX_SCRIPT_ROWS)
        return await self._run(await self._checked(query, self._max_rows), self._max_rows)

    async def sql_chart(self, query: str, kind: Kind = "bar", title: str | None = None) -> Artifact:
        """Draw the result of a SQL SELECT as a PNG file."""
        result = await self._all(await self._only_reading(query), MAX_FILE_ROWS)
        drawn: Artifact = await call_off_loop(
            partial(chart.draw, result, kind, title, self._source.dialect)
        )
        return drawn

    async def sql_export(
        self, query: str, format: Format = "csv", name: str | None = None
    ) -> Artifact:
        """Write the whole result of a SQL SELECT as a file."""
        result = await self._all(await self._only_reading(query), MAX_FILE_ROWS)
        written: Artifact = await call_off_loop(partial(export.write, result, format, name))
        return written

    async def sql_schema(self, tables: TableNames | None = None) -> str:
        """Show column types and sample values."""
        if self._schema and isinstance(self._source, Execute):
            return self._schema
        every = await self._catalog.tables()
        chosen = [_one_table(name, every) for name in tables or () if name.strip()] or every
        if len(chosen) > FEW_TABLES:
            raise ToolError(
                f"That is {len(chosen):,} tables. Name up to {FEW_TABLES}; "
                f"{self.prefix}sql_list_tables finds them."
            )
        described = [await self._describe(table) for table in dict.fromkeys(chosen)]
        return "\n".join(described) or "There are no tables."

    async def sql_list_tables(self, pattern: str | None = None) -> str:
        """List table names, or search tables by a few words."""
        return await self._catalog.listing(pattern)

    async def prepare(self) -> str:
        """The text for the system prompt: example queries and an outline of the tables."""
        if self._prompt is None:
            dialect = self._source.dialect
            title = f"{_TITLES.get(dialect, dialect.title())} database"
            title += f" for {self.prefix}sql_query" if self.prefix else ""
            self._prompt = f"{self._lead}{title}. {await self._overview()}"
        return self._prompt

    async def _only_reading(self, query: str) -> str:
        if (await self._checked(query, 1)).writes:
            raise ToolError("This tool takes only a SELECT query.")
        return query

    async def _all(self, query: str, most: int) -> QueryResult:
        statement = await self._checked(query, FIRST_ROWS)
        if statement.writes:  # it must run only once, and an error would hide that it did
            return await self._run(statement, most)
        first = await self._run(statement, FIRST_ROWS)
        if not first.truncated:
            return first
        limit = room(first, most)
        return whole(await self._run(await self._checked(query, limit), limit))

    async def _run(self, statement: Statement, max_rows: int) -> QueryResult:
        try:
            if isinstance(self._source, Database) and self._source.dialect == "sqlite":
                await self._check_quotes(statement)
            result = await self._source.run(statement, max_rows)
        except ToolError as error:
            message = str(error)
            with suppress(ToolError):  # if the tables can't be read either, the message stands
                if offers.is_about_a_name(message):
                    message = await self._explained(message, statement)
            raise ToolError(message) from error
        if statement.writes:
            self._prompt = None  # the tables may have changed
            self._catalog.forget()
        return result

    async def _overview(self) -> str:
        self._is_outlined = False
        if self._schema:
            return f"Tables:\n{self._schema}"
        look_up = f"see their columns with {self.prefix}sql_schema."
        search = f"Find tables with {self.prefix}sql_list_tables, then {look_up}"
        if isinstance(self._source, Execute):
            return search
        tables = await self._catalog.tables()
        if not tables and self._allowed:
            raise UsageError(f"The database has none of tables={self._allowed.names}.")
        if len(tables) > FEW_TABLES:
            return search
        outlines = await self._catalog.outlines(tables)
        for remarks, rest in ((True, ""), (False, f"\n{self.prefix}sql_schema has comments.")):
            text = outline(outlines, remarks=remarks)
            if len(text) <= MAX_PROMPT_SCHEMA:
                self._is_outlined = True
                return f"Tables:\n{text}{rest}" if text else "It has no tables."
        return f"Tables: {await self._catalog.listing(None)}. First {look_up}"

    async def _explained(self, message: str, statement: Statement) -> str:
        tree, tables = statement.tree, await self._catalog.tables()
        few = len(tables) <= FEW_TABLES
        used = offers.used_in(tree, tables)
        known = await self._catalog.outlines(tables if few else used[:FEW_TABLES])
        message = offers.explain(message, used, tables, known)
        if few and tree and not statement.writes:
            meant = offers.suggest(tree, known, self._source.dialect)
            return f"{message}\n{offers.INSTEAD}{meant}" if meant else message
        return message

    async def _checked(self, query: str, max_rows: int) -> Statement:
        statement: Statement = await call_off_loop(partial(self._guard.check, query, max_rows))
        if self._allowed and statement.tree:
            self._allowed.check(statement.tree, await self._source.default_schema())
        return statement

    async def _check_quotes(self, statement: Statement) -> None:
        if not statement.writes and (dry_run := with_strict_quotes(statement)):
            await self._source.run(dry_run, 1)

    async def _describe(self, table: TableName) -> str:
        try:
            columns = await self._catalog.columns(table)
            comment = await self._source.comment(table)
        except ToolError as error:
            return f"{table.sql} can't be read: {error}"
        sample = None
        with suppress(ToolError):  # the columns are worth having without it
            statement = await self._checked(f"SELECT * FROM {table.sql}", SAMPLE_ROWS)
            sample = None if statement.writes else await self._source.run(statement, SAMPLE_ROWS)
        return details(table, comment, columns, sample)

    def _options_for(self, arguments: dict[str, Any]) -> ToolOptions:
        """A read is repeatable, even through a tool that can write."""
        with suppress(ToolError):
            if not self._guard.check(arguments["query"], self._max_rows).writes:
                return {"repeatable": True, "on_repeat": "run", "writes": False}
        return {}

    def _needs_approval(self, query: str) -> bool:
        try:
            statement = self._guard.check(query, self._max_rows)
        except ToolError:
            return False  # it will be refused, so there is nothing to ask
        decide = self._approval
        return statement.writes and bool(decide(statement.sql) if callable(decide) else decide)


def _check_options(max_rows: int, timeout: float | None, read_only: bool, approval: object) -> None:
    if not isinstance(max_rows, int) or not 0 < max_rows < 2**31 - 1:
        raise UsageError(f"max_rows must be a whole number above 0, not {max_rows!r}.")
    if timeout is not None and not 0 < timeout <= 86_400:
        raise UsageError("timeout must be above 0 and at most a day, or None for no limit.")
    if approval and read_only:
        raise UsageError("approval= applies to writes, so it needs read_only=False.")


def _parser_name(dialect: str | None, database: object) -> str:
    name = dialect or (database.dialect.name if isinstance(database, Engine) else "")
    name = _PARSERS.get(name.lower(), name.lower())
    if Dialect.get(name) is None and dialect:
        raise UsageError(f"Unknown dialect {dialect!r}. Use a name that sqlglot knows.")
    return name if Dialect.get(name) else ""


def _source(
    database: Any, dialect: str, timeout: float | None, allowed: AllowList | None
) -> Source:
    if isinstance(database, Engine):
        return Database(database, dialect, timeout)
    if callable(database) and not hasattr(database, "cursor"):
        return Execute(database, dialect, allowed.names if allowed else [])
    raise UsageError(
        "SQLToolkit takes a URL, a path, a blocking SQLAlchemy Engine or a function that runs "
        f"a query, not {type(database).__name__}."
    )


def _one_table(name: str, tables: list[TableName]) -> TableName:
    found = find(name, tables)
    if len(found) != 1:
        raise ToolError(no_table(name.strip(), tables))
    return found[0]
