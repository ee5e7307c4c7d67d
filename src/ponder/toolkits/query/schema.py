"""Tables and columns as a model is told of them, whatever holds the rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ponder.core.keywords import Keywords
from ponder.toolkits.spelling import nearest

FEW_TABLES = 20
MAX_FOUND = 10
MAX_VALUES = 30
MAX_COMMENT = 300


@dataclass(frozen=True)
class TableName:
    name: str
    schema: str | None
    """None for the default schema."""
    sql: str
    """As it is written in a query, with quotes only where they are needed."""


@dataclass(frozen=True)
class Column:
    name: str
    sql: str
    type: str = ""
    primary: bool = False
    references: list[tuple[TableName, str]] = field(default_factory=list)
    values: list[str] = field(default_factory=list)
    """All the values that it can have, if they are few."""
    comment: str = ""

    @property
    def remark(self) -> str:
        """What its name does not tell: its values and its comment."""
        values = listed(("'" + v.replace("'", "''") + "'" for v in self.values), MAX_VALUES)
        return "; ".join(filter(None, [values and f"one of {values}", one_line(self.comment)]))


Schema: TypeAlias = Mapping[TableName, Sequence[Column]]


class TableIndex:
    """Finds tables by the words in their names, columns and comments."""

    def __init__(self, words: Mapping[TableName, Iterable[str]]) -> None:
        self.tables = list(words)
        # A word in a table's name counts twice.
        self._index = Keywords(" ".join([t.sql, t.name, *words[t]]) for t in self.tables)

    def search(self, text: str) -> list[TableName]:
        return [self.tables[at] for at in self._index.best(text, MAX_FOUND)]


def find(written: str, tables: Sequence[TableName]) -> list[TableName]:
    """The tables that a name could mean, whatever its quotes and case."""
    if exact := [table for table in tables if table.sql == written]:
        return exact
    name = bare(written)
    return [table for table in tables if bare(table.sql) == name] or [
        table for table in tables if table.name.casefold() == name.rpartition(".")[2]
    ]


def no_table(name: str, tables: Sequence[TableName]) -> str:
    names = [table.sql for table in tables]
    if close := [table.sql for table in find(name, tables)][:3] or nearest(name, names):
        return f"No table {name}; nearest: {', '.join(close)}."
    if len(names) > FEW_TABLES:
        return f"No table {name}. List the tables with a pattern to find it."
    return f"No table {name}. Tables: {', '.join(names) or 'none'}."


def outline(tables: Schema, *, remarks: bool = False) -> str:
    """Describe tables in few tokens: `Album(AlbumId, Title, ArtistId)`, and how they join."""
    lines, keys = [], []
    for table, columns in tables.items():
        parts = (c.sql + (f" /* {c.remark} */" if remarks and c.remark else "") for c in columns)
        lines.append(f"{table.sql}({', '.join(parts)})")
        keys += [
            f"{table.sql}.{column.sql} = {target.sql}.{name}"
            for column in columns
            for target, name in column.references
        ]
    return "\n".join([*lines, *foreign_keys(keys)])


def foreign_keys(conditions: Sequence[str]) -> list[str]:
    """The line that lists them, if there are any. It is SQL, since a small model copies it."""
    return [f"Foreign keys: {', '.join(conditions)}"] if conditions else []


def listed(items: Iterable[str], limit: int) -> str:
    every = list(items)
    more = [f"and {len(every) - limit:,} more"] if len(every) > limit else []
    return ", ".join(every[:limit] + more)


def one_line(comment: str) -> str:
    text = " ".join(comment.split())
    return text if len(text) <= MAX_COMMENT else text[:MAX_COMMENT] + "…"


def bare(name: str) -> str:
    return "".join(letter for letter in name.strip().casefold() if letter not in "\"'`[]")
