"""Check a model's SQL before it runs, and limit its rows.

Where the database enforces read-only access, this gives the early, clear message. Where it
does not, this is the only guard: whatever it does not understand is refused.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import pairwise

from sqlglot import Dialect, ErrorLevel, TokenType, exp
from sqlglot.errors import ParseError, SqlglotError, TokenError
from sqlglot.tokenizer_core import Token

from ponder.core.errors import ToolError
from ponder.toolkits.query.written import unwrap_sql
from ponder.toolkits.sql.source import Statement

# These reach past the tables, to files, other sessions, the server's state or SQL in a string,
# and a read-only transaction does not stop them.
FORBIDDEN = re.compile(
    r"""
    load_extension | readfile | writefile | fts3_tokenizer
    | load_file | get_lock | release_lock | release_all_locks | sys_exec | sys_eval
    | set_config | dblink\w* | (query|table|cursor|schema|database)_to_xml\w*
    | ts_stat | ts_rewrite | crosstab\d? | connectby | xpath_table | get_raw_page
    | lo_(import|export|creat|create|unlink|put|get|open|from_bytea|truncate\w*) | lowrite
    | (brin|gin)_(summarize|desummarize|clean)_\w+
    | pg_(read|ls|file|create|drop|copy|logical|replication|backup|wal_replay|log|import)_\w+
    | pg_(try_)?advisory_\w+ | pg_stat_(file|\w*reset\w*) | pg_(terminate|cancel)_backend
    | pg_(reload_conf|rotate_logfile|switch_wal|promote|notify|start_backup|stop_backup)
    | openrowset | openquery | opendatasource
    """,
    re.VERBOSE | re.IGNORECASE,
)

# Built-in functions that only compute, beyond those that sqlglot has a class for.
HARMLESS = re.compile(
    r"""
    date | time | datetime | julianday | unixepoch | strftime | timediff | now | age | getdate
    | curdate | curtime | weekday | yearweek | adddate | subdate | makedate | date_format
    | date_part | datepart | datename | dateadd | timestampadd | unix_timestamp | from_unixtime
    | make_(date|time|timestamp|interval) | justify_(days|hours|interval) | isfinite | timezone
    | total | every | std | printf | quote | typeof | pg_typeof | octet_length | btrim | mid
    | field | find_in_set | strcmp | trunc | div | gcd | lcm | cardinality | isnull
    | regexp_(match|matches|split_to_array|split_to_table) | to_jsonb? | row_to_json
    | array_(lower|upper|positions|to_json) | json_(valid|length|unquote|quote|contains|value)
    | jsonb?_(each|each_text|tree|agg|typeof|object_keys|build_object|build_array|pretty)
    | jsonb?_array_(length|elements|elements_text) | json_group_(array|object)
    """,
    re.VERBOSE | re.IGNORECASE,
)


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
    """Remove comments, since databases disagree on where they end and MySQL executes some."""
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
    """With no dialect, refuse characters that could end a string or a name in two places."""
    for token in tokens:
        quoted = token.token_type in (TokenType.STRING, TokenType.IDENTIFIER)
        if found := re.search(r"\\" if quoted else r"[\\$#`\[]", token.text):
            raise ToolError(f'Write standard SQL, without {found[0]}. Quote names with "".')


def _syntax_error(error: Exception) -> str:
    if isinstance(error, ParseError) and error.errors:
        where = error.errors[0]
        return f"Syntax error at the end of: {where['start_context'][-40:]}{where['highlight']}"
    return "Syntax error: the query can't be read."


def limited(sql: str, tree: exp.Expr, dialect: str, count: int) -> str:
    """Add a row limit to a query, for sources with no cursor. `sql` must have no comments."""
    if isinstance(tree, exp.Values):
        return sql  # as many rows as were written
    if not dialect:
        return _spliced(sql, tree, count)
    try:
        return _limited_tree(tree, count).sql(dialect, unsupported_level=ErrorLevel.RAISE)
    except SqlglotError as error:
        raise ToolError(f"The query can't be given a row limit: {error}") from None


def _limited_tree(tree: exp.Expr, count: int) -> exp.Expr:
    while isinstance(tree, exp.Subquery) and tree.is_wrapper:
        tree = tree.this
    if isinstance(tree, exp.Select | exp.SetOperation) and not tree.args.get("limit"):
        return tree.limit(count)
    if stated := _stated_limit(tree):
        stated.replace(exp.Literal.number(min(int(stated.name), count)))
        return tree
    inner = exp.Subquery(this=tree, alias=exp.TableAlias(this=exp.to_identifier("q")))
    return exp.select("*").from_(inner).limit(count)


def _spliced(sql: str, tree: exp.Expr, count: int) -> str:
    """Insert the limit into the text, since printing a tree with no dialect renames functions."""
    if not tree.args.get("limit") and not tree.args.get("offset"):
        return f"{sql} LIMIT {count}"
    if (stated := _stated_limit(tree)) and "start" in stated.meta:
        before, after = sql[: stated.meta["start"]], sql[stated.meta["end"] + 1 :]
        return f"{before}{min(int(stated.name), count)}{after}"
    return f"SELECT * FROM ({sql}) AS q LIMIT {count}"


def _stated_limit(tree: exp.Expr) -> exp.Literal | None:
    """The query's own limit, if it is a plain number of rows."""
    if (limit := tree.args.get("limit")) is None:
        return None
    stated = limit.args.get("count" if isinstance(limit, exp.Fetch) else "expression")
    options = limit.args.get("limit_options")
    loose = options and (options.args.get("percent") or options.args.get("with_ties"))
    return stated if isinstance(stated, exp.Literal) and stated.is_int and not loose else None


def with_strict_quotes(statement: Statement) -> Statement | None:
    """For SQLite, a dry run that fails if a name in double quotes is no column.

    SQLite reads such a name as a string, so `AVG("salry")` is quietly 0. Backticks have no such
    second meaning. Double quotes where a value would stand are left alone.
    """
    sql = split_explain(statement.sql)[1]
    letters = list(sql)
    for column in statement.tree.find_all(exp.Column) if statement.tree else ():
        start, end = column.this.meta.get("start"), column.this.meta.get("end")
        quoted = (
            start is not None and end is not None and sql[start : end + 1] == f'"{column.name}"'
        )
        if quoted and "`" not in column.name and _must_be_a_column(column):
            letters[start] = letters[end] = "`"
    strict = "".join(letters)
    return None if strict == sql else Statement(f"EXPLAIN {strict}", statement.tree)


def _must_be_a_column(column: exp.Column) -> bool:
    parent = column.parent
    if isinstance(parent, exp.Select | exp.Group | exp.Distinct):
        return True
    if isinstance(parent, exp.Add | exp.Sub | exp.Mul | exp.Div):
        return True
    takes_one = exp.Predicate | exp.AggFunc | exp.Ordered | exp.Cast | exp.Lower | exp.Upper
    return isinstance(parent, takes_one) and column.arg_key == "this"
