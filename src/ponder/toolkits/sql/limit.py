"""A row limit inside the query, for when there is no cursor to stop reading."""

from __future__ import annotations

from sqlglot import ErrorLevel, exp
from sqlglot.errors import SqlglotError

from ponder.core.errors import ToolError


def limited(sql: str, tree: exp.Expr, dialect: str, count: int) -> str:
    """`sql`, which was parsed as `tree` and has no comments, giving at most `count` rows."""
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
    """Written out with no dialect, the tree would respell functions, so it only shows the place."""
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
