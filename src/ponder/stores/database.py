"""What differs between SQL databases. The rest of a store is written once, against this.

Statements use `?` for a parameter, and three words that each database spells its own way:
`{now}` (its clock, in seconds), `{serial}` (a growing primary key) and `{for_update}`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from ponder.core.errors import StoreError


class Connection(Protocol):
    def transaction(self, *, sync: bool) -> AbstractContextManager[None]:
        """Commit what the block writes, or none of it if it raises."""

    def query(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        """The rows that a statement returns."""

    def execute(
        self,
        sql: str,
        values: Sequence[object] = (),
        *,
        or_raise: Callable[[], StoreError] | None = None,
    ) -> None:
        """Run a statement in a transaction; `or_raise` is the error if it meets no row.

        The statement, and so its error, may be held back until the next query or the commit.
        """

    def has_table(self, name: str) -> bool: ...

    def lock_schema(self) -> None:
        """Keep other migrations out until the transaction ends."""

    def is_stale(self) -> bool:
        """Whether the database that this connection was opened on is gone."""

    def close(self) -> None: ...


class Database(Protocol):
    name: str
    """For messages, so without a password."""

    def connect(self) -> Connection: ...

    def may_pass(self, error: Exception) -> bool:
        """Whether the work that failed with `error` is worth trying again."""


_UNSTORABLE = re.compile(r"[\\\x00\ud800-\udfff]")
_ESCAPED = re.compile(r"\\u([0-9a-f]{4})")


def escape(text: str) -> str:
    """Any text in a form that a column can hold: no NUL, and no half of a surrogate pair."""
    return _UNSTORABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def unescape(text: str) -> str:
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), text) if "\\" in text else text
