"""Reading a model's SQL before it runs.

Where the database enforces read-only access, this gives the early, clear message. Where it
does not, this is the only guard: whatever it does not understand is refused.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import pairwise

from sqlglot import Dialect, TokenType, exp
from sqlglot.errors import ParseError, TokenError
from sqlglot.tokenizer_core import Token

from ponder.core.errors import ToolError
from ponder.toolkits.query import unwrap_sql
from ponder.toolkits.sql.functions import FORBIDDEN, HARMLESS
from ponder.toolkits.sql.limit import limited
from ponder.toolkits.sql.source import Statement

MAX_LENGTH = 100_000

_OPENING_COMMENTS = re.compile(r"(?:\s+|--[^\n]*|/\*.*?\*/)*+", re.DOTALL)
_EXPLAIN = re.compile(
    r"""explain\b\s*
    (?: (?:query\s+plan|analy[sz]e|verbose|extended|format\s*=\s*\w+)\b\s*
      | \((?!\s*(?:select|with|values|table)\b)[\w\s,]+\)\s* )*""",
    re.VERBOSE | re.IGNORECASE,
)
_READS = re.compile(r"\(|(?:select|with|values)\b", re.IGNORECASE)
_WRITES = re.compile(
    r"(?:insert|update|delete|merge|replace|create|alter|drop|truncate|comment|call)\b",
    re.IGNORECASE,
)
_CHANGES = (exp.DML, exp.DDL, exp.Drop, exp.Alter, exp.Command, exp.Into, exp.Lock)
_READ_ONLY = "The database is read-only. Write one SELECT query."


@dataclass(frozen=True)
class Guard:
    dialect: str
    read_only: bool
    enforced: bool
    must_parse: bool
    """Whether the caller needs the tree of every statement."""

    def check(self, text: str, max_rows: int) -> Statement:
        """The statement to run, or a `ToolError` that says why there is none."""
        if len(text) > MAX_LENGTH:
            raise ToolError(f"The query is longer than {MAX_LENGTH:,} characters.")
        explain, sql = split_explain(unwrap_sql(text))
        try:
            tokens = self._one_statement(sql)
            if _READS.match(sql):
                return self._query(explain, _without_comments(sql, tokens), max_rows)
            return self._write(explain, sql, tokens)
        except RecursionError:
            raise ToolError("The query is nested too deeply. Simplify it.") from None

    def _query(self, explain: str, sql: str, max_rows: int) -> Statement:
        tokens = self._one_statement(sql)
        _refuse_forbidden_functions(tokens)
        tree = self._parse(sql, tokens)
        if change := self._possible_change(tree, tokens):
            if self.read_only:
                raise ToolError(f"{change} {_READ_ONLY}")
            return Statement(explain + sql, tree, writes=True)
        if tree and not self.enforced and not explain:
            sql = limited(sql, tree, self.dialect, max_rows + 1)
        return Statement(explain + sql, tree)

    def _write(self, explain: str, sql: str, tokens: list[Token]) -> Statement:
        word = sql.split(maxsplit=1)[0][:30].upper()
        if self.read_only:
            raise ToolError(f"{word} is not allowed. {_READ_ONLY}")
        if not _WRITES.match(sql):
            raise ToolError(
                f"{word} is not allowed. Write one statement that reads or changes tables; "
                "it is committed at once."
            )
        if not self.must_parse:
            return Statement(explain + sql, None, writes=True)
        _refuse_forbidden_functions(tokens)
        tree = self._parse(sql, tokens)
        if tree is None or tree.find(exp.Command):
            raise ToolError(f"This form of {word} can't be checked. Write it in a plainer way.")
        return Statement(explain + _without_comments(sql, tokens), tree, writes=True)

    def _one_statement(self, sql: str) -> list[Token]:
        if "\0" in sql or re.search("[\ud800-\udfff]", sql):
            raise ToolError("The query holds a character that is not text.")
        try:
            tokens = Dialect.get_or_raise(self.dialect).tokenize(sql)
        except TokenError:
            raise ToolError("Syntax error: a quote or a comment is not closed.") from None
        while tokens and tokens[-1].token_type is TokenType.SEMICOLON:
            tokens.pop()
        if not tokens:
            raise ToolError("The query is empty.")
        if any(token.token_type is TokenType.SEMICOLON for token in tokens):
            raise ToolError("Only one statement is allowed in a call.")
        if not self.dialect:
            _refuse_dialect_quoting(tokens)
        return tokens

    def _parse(self, sql: str, tokens: list[Token]) -> exp.Expr | None:
        try:
            return Dialect.get_or_raise(self.dialect).parser().parse(tokens, sql)[0]
        except Exception as error:  # on odd input, sqlglot raises more than its own errors
            if isinstance(error.__cause__ or error, RecursionError):
                raise RecursionError from None
            if self.enforced and not self.must_parse:
                return None  # the database knows its own syntax better, and will say
            raise ToolError(_syntax_error(error)) from None

    def _possible_change(self, tree: exp.Expr | None, tokens: list[Token]) -> str | None:
        """Why a statement that starts like a query may do more than read."""
        if any(token.token_type is TokenType.INTO for token in tokens):
            return "INTO is not allowed."
        for node in tree.walk() if tree else ():
            if isinstance(node, _CHANGES):
                return f"{node.key.upper()} is not allowed."
            if not self.enforced and (name := unknown_function(node)):
                return f"The function {name} is not known to be harmless."
        if not self.enforced and not isinstance(tree, exp.Query | exp.Values):
            return "This is not a query."
        return None


def split_explain(sql: str) -> tuple[str, str]:
    """A leading EXPLAIN with its options, or an empty string; and the statement after it."""
    sql = _OPENING_COMMENTS.sub("", sql, count=1)
    if found := _EXPLAIN.match(sql):
        return found[0].rstrip() + " ", _OPENING_COMMENTS.sub("", sql[found.end() :], count=1)
    return "", sql


def unknown_function(node: exp.Expr) -> str | None:
    """The name of the function that `node` calls, if it might do more than compute."""
    if isinstance(node, exp.NextValueFor):
        return "NEXT VALUE FOR"
    if not isinstance(node, exp.Anonymous | exp.AnonymousAggFunc):
        return None
    qualified = isinstance(node.parent, exp.Dot) and node.arg_key == "expression"
    return node.name if qualified or not HARMLESS.fullmatch(node.name) else None


def _without_comments(sql: str, tokens: list[Token]) -> str:
    """Databases disagree on where a comment ends, and MySQL runs what is in some."""
    pieces, position = [], tokens[0].start
    for token in (token for token in tokens if token.token_type is not TokenType.HINT):
        gap = sql[position : token.start]
        pieces += [" " if gap.strip() else gap, sql[max(position, token.start) : token.end + 1]]
        position = max(position, token.end + 1)
    return "".join(pieces)


def _refuse_forbidden_functions(tokens: list[Token]) -> None:
    for left, right in pairwise(tokens):
        # PostgreSQL also calls f(x) when it reads (x).f, and takes escapes in U&"names".
        called = left.text if right.token_type is TokenType.L_PAREN else ""
        called = right.text if left.token_type is TokenType.DOT else called
        if FORBIDDEN.fullmatch(called):
            raise ToolError(f"The function {called} is not allowed: it reaches outside the tables.")
        escaped = left.token_type is TokenType.AMP and left.end + 1 == right.start
        if escaped and right.token_type is TokenType.IDENTIFIER:
            raise ToolError("Write names plainly, without Unicode escapes.")


def _refuse_dialect_quoting(tokens: list[Token]) -> None:
    """With no dialect to go by, these could end a string or a name in either of two places."""
    for token in tokens:
        quoted = token.token_type in (TokenType.STRING, TokenType.IDENTIFIER)
        if found := re.search(r"\\" if quoted else r"[\\$#`\[]", token.text):
            raise ToolError(f'Write standard SQL, without {found[0]}. Quote names with "".')


def _syntax_error(error: Exception) -> str:
    if isinstance(error, ParseError) and error.errors:
        where = error.errors[0]
        return f"Syntax error at the end of: {where['start_context'][-40:]}{where['highlight']}"
    return "Syntax error: the query can't be read."
