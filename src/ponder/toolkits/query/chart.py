"""Draw a query's result with Vega-Lite. A model picks only the query and the kind of chart."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal, TypeAlias

from sqlglot import exp

from ponder.core.artifacts import Artifact
from ponder.core.errors import ToolError
from ponder.core.extras import needs
from ponder.toolkits.query.offers import INSTEAD, parsed
from ponder.toolkits.query.result import QueryResult, show_cell

Kind: TypeAlias = Literal["bar", "line", "scatter", "histogram"]

DESCRIPTION = "Draw the result of a SQL SELECT as a chart. Select a label, then a number."
MAX_BARS = 200
MAX_POINTS = 20_000
MAX_SERIES = 20
SHOWN_ROWS = 30
BINS = 20

Spec: TypeAlias = dict[str, Any]


def draw(result: QueryResult, kind: Kind, title: str | None, dialect: str) -> Artifact:
    """A PNG file, described by the rows that it shows. Raises `ToolError` if they don't suit."""
    tree = parsed(result.sql, dialect)
    if tree and _has_typed_numbers(tree):
        raise ToolError("A chart's numbers must come from the tables. Compute them in the query.")
    if not result.rows:
        raise ToolError(f"There is nothing to draw: {result.for_model()}")
    if kind in ("bar", "line") and tree and tree.find(exp.Group) and not tree.args.get("order"):
        result = _sorted(result, kind)  # groups come in any order
    columns = _columns(result)
    if not any(column.is_number for column in columns):
        raise ToolError("A chart needs a column of numbers, such as COUNT(*) or a SUM.")
    if tree and _is_only_the_first(tree, columns):
        tree.set("limit", None)
        raise ToolError(f"One row compares nothing. Draw this instead: {tree.sql(dialect)}")
    if kind == "histogram":
        spec, result = _histogram(columns, result)
    elif len(result.rows) > MAX_POINTS:
        raise ToolError(f"That is over {MAX_POINTS:,} points. Group or filter the rows.")
    elif kind == "scatter":
        spec = _scatter(columns)
    else:
        spec = _series(columns, kind, result)
    title = " ".join((title or spec["title"]).split())[:120]
    shown = replace(result, rows=result.rows[:SHOWN_ROWS], truncated=False).for_model()
    if len(result.rows) > SHOWN_ROWS:
        shown = shown.replace(f"({SHOWN_ROWS} rows)", f"(the first of {len(result.rows):,} rows)")
    name = "-".join("".join(c if c.isalnum() else " " for c in title.lower()).split()) or "chart"
    return Artifact(
        f"{name}.png", "image/png", _render(spec | {"title": title}), f"It shows:\n{shown}"
    )


@dataclass(frozen=True)
class _Column:
    name: str
    cells: list[Any]

    @property
    def is_number(self) -> bool:
        return self._holds(int, float, Decimal) and not self._holds(bool)

    @property
    def is_date(self) -> bool:
        return self._holds(date)

    @property
    def labels(self) -> list[str]:
        return [cell if isinstance(cell, str) else show_cell(cell) for cell in self.cells]

    @property
    def values(self) -> list[Any]:
        """The cells as they are placed on an axis. None has no place."""
        if self.is_date:
            return [cell and _in_utc(cell) for cell in self.cells]
        if self.is_number:
            return [float(c) if c is not None and math.isfinite(c) else None for c in self.cells]
        return self.labels

    @property
    def axis(self) -> Spec:
        """How `values` are encoded."""
        if self.is_date:
            days = {cell for cell in self.cells if cell}
            firsts = {(day.year, day.month) for day in days if day.day == 1}
            are_months = len(firsts) == len(days) and max(days).year - min(days).year < 2
            months = {"tickCount": "month", "format": "%b %Y"} if are_months else {}
            return {
                "title": self.name,
                "type": "temporal",
                "scale": {"type": "utc"},
                "axis": months,
            }
        if not self.is_number:
            return {"title": self.name, "type": "ordinal", "sort": None}
        ticks = {"format": "d", "tickMinStep": 1} if self._holds(int) else {}  # not 2,024.5
        return {"title": self.name, "type": "quantitative", "scale": {"zero": False}, "axis": ticks}

    def _holds(self, *kinds: type) -> bool:
        held = {type(cell) for cell in self.cells} - {type(None)}
        return bool(held) and all(issubclass(each, kinds) for each in held)


def _columns(result: QueryResult) -> list[_Column]:
    return [_Column(name, cells) for name, *cells in zip(result.columns, *result.rows, strict=True)]


def _across(columns: list[_Column]) -> _Column:
    """The column of labels: the first, unless the query has its number first and its label last."""
    is_first = not columns[0].is_number or columns[-1].is_number
    return columns[0] if is_first else next(column for column in columns if not column.is_number)


def _sorted(result: QueryResult, kind: Kind) -> QueryResult:
    """Bars of names from the largest; anything else by its label."""
    columns = _columns(result)
    x, y = _across(columns), next((c for c in reversed(columns) if c.is_number), None)
    if kind == "bar" and y and not x.is_number and not x.labels[0][:1].isdigit():
        keys = [None if value is None else -value for value in y.values]
    else:
        keys = x.values
    labels = x.labels
    placed = sorted((key, labels[at], at) for at, key in enumerate(keys) if key is not None)
    order = [at for *_, at in placed] + [at for at, key in enumerate(keys) if key is None]
    return replace(result, rows=[result.rows[at] for at in order])


def _in_utc(moment: date) -> str:
    """A time with no zone is drawn as it is written, and not in this machine's zone."""
    is_naive = isinstance(moment, datetime) and moment.tzinfo is None
    return moment.isoformat() + "Z" * is_naive


def _is_only_the_first(tree: exp.Expr, columns: list[_Column]) -> bool:
    """Whether a query asks which label has the most, and so leaves one bar to draw."""
    limit = tree.args.get("limit")
    is_one = isinstance(limit, exp.Limit) and limit.expression == exp.Literal.number(1)
    return is_one and sum(column.is_number for column in columns) == 1


def _has_typed_numbers(tree: exp.Expr) -> bool:
    """Whether the query gives numbers of its own, as `SELECT 'North', 120 UNION ...` does."""
    defined = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
    if not any(table.name.lower() not in defined for table in tree.find_all(exp.Table)):
        return True
    parts = tree.find_all(exp.Select, exp.Values)
    for part in (each for each in parts if not each.find_ancestor(exp.Exists, exp.In)):
        if any(map(_is_typed, part.expressions)):
            return True
        # Further in, such a CASE is a flag to be counted; further left, a label.
        last = part.expressions[-1].unalias() if part.expressions else None
        if isinstance(last, exp.Case) and not part.find_ancestor(exp.Select):
            results = [branch.args["true"] for branch in last.args["ifs"]]
            if any(_is_typed(each) and each.name != "0" for each in results):
                return True
    return False


def _is_typed(value: exp.Expr) -> bool:
    """Whether a value is made of numbers, and of nothing from a table."""
    has_number = any(each.is_number for each in value.find_all(exp.Literal))
    return has_number and not value.find(exp.Column, exp.Star, exp.AggFunc, exp.Window, exp.Select)


def _series(columns: list[_Column], kind: Kind, result: QueryResult) -> Spec:
    """Bars or lines: one series for each column of numbers, or for each value of a second label."""
    if len(result.rows) == 1 and all(column.is_number for column in columns):
        names, cells = [c.name for c in columns], [c.cells[0] for c in columns]
        columns = [_Column("measure", names), _Column("value", cells)]
    if len(columns) < 2:
        raise ToolError(
            f"A {kind} chart needs a label and a number. Select both, or draw a histogram."
        )
    x = _across(columns)
    rest = [column for column in columns if column is not x]
    group = None
    if len(rest) > 1 and len({*x.labels}) < len(x.labels):
        group = next((column for column in rest if not column.is_number), rest[0])
    ys = [column for column in rest if column.is_number and column is not group]
    if not ys or (group and len(ys) > 1):
        raise ToolError("Select a label and then numbers; or two labels and then one number.")
    keys = list(zip(x.labels, group.labels if group else x.labels, strict=True))
    if len({*keys}) < len(keys):
        raise ToolError(_ungrouped(result, x, group, ys[0]))

    places = x.labels if kind == "bar" else x.values
    points = [
        {"x": places[at], "y": value, "series": keys[at][1] if group else y.name}
        for y in ys
        for at, value in enumerate(y.values)
    ]
    if kind == "bar" and len(points) > MAX_BARS:
        raise ToolError(f"That is {len(points):,} bars; the limit is {MAX_BARS}. Add a LIMIT.")
    across: Spec = x.axis if kind == "line" else {"title": x.name, "type": "nominal", "sort": None}
    if "sort" in across:
        across["axis"] = {"labelAngle": 0 if sum(map(len, {*x.labels})) < 70 else -45}
    measure = ", ".join(y.name for y in ys)
    encoding = {"x": across, "y": {"title": measure, "type": "quantitative"}}
    spec = _spec(f"{measure} by {x.name}", {"type": kind}, points, encoding, group)
    if kind == "line":
        spec["mark"]["point"] = len(points) <= 60
    elif "color" in spec["encoding"]:  # side by side, since averages don't stack
        spec["encoding"]["xOffset"] = {"field": "series", "sort": None}
    return spec


def _ungrouped(result: QueryResult, x: _Column, group: _Column | None, y: _Column) -> str:
    said = f"Several rows have the same {x.name}. Use GROUP BY, to get one number for each."
    if not all(name.isidentifier() for name in result.columns):
        return said
    by = ", ".join(column.name for column in (x, group) if column)
    rows = f"({result.sql.rstrip('; ')}) AS q"
    return f"{said}\n{INSTEAD}SELECT {by}, SUM({y.name}) AS {y.name} FROM {rows} GROUP BY {by}"


def _scatter(columns: list[_Column]) -> Spec:
    placed = [column for column in columns if column.is_number or column.is_date]
    if len(placed) < 2:
        raise ToolError("A scatter chart needs two columns of numbers.")
    x, y = placed[:2]
    labels = (column for column in columns if not (column.is_number or column.is_date))
    group = next((column for column in labels if len({*column.labels}) <= MAX_SERIES), None)
    series = group.labels if group else [""] * len(x.cells)
    points = [
        {"x": a, "y": b, "series": c} for a, b, c in zip(x.values, y.values, series, strict=True)
    ]
    return _spec(
        f"{y.name} by {x.name}", {"type": "circle"}, points, {"x": x.axis, "y": y.axis}, group
    )


def _histogram(columns: list[_Column], result: QueryResult) -> tuple[Spec, QueryResult]:
    """Counted here and not by Vega, so that the model can be told the counts."""
    column, *others = [column for column in columns if column.is_number]
    if others:
        raise ToolError("A histogram counts the values of one column. Select only that one.")
    values = [Decimal(repr(value)) for value in column.values if value is not None] or [Decimal()]
    rough = (max(values) - min(values)) / BINS or Decimal(1)
    if all(value == value.to_integral_value() for value in values):
        rough = max(rough, Decimal(1))
    step = next(s for n in (1, 2, 5, 10) if (s := Decimal(n).scaleb(rough.adjusted())) >= rough)
    counts = Counter(math.floor(value / step) for value in values)
    rows: list[list[Any]] = [
        [at * step, (at + 1) * step, count] for at, count in sorted(counts.items())
    ]
    points = [{"x": float(low), "x2": float(high), "y": count} for low, high, count in rows]
    encoding: dict[str, Spec] = {
        "x": {
            "title": column.name,
            "type": "quantitative",
            "bin": {"binned": True, "step": float(step)},
        },
        "x2": {},
        "y": {"title": "count", "type": "quantitative", "axis": {"tickMinStep": 1}},
    }
    counted = replace(result, columns=[f"{column.name} from", "below", "count"], rows=rows)
    return _spec(f"Distribution of {column.name}", {"type": "bar"}, points, encoding, None), counted


def _spec(
    title: str, mark: Spec, points: list[Spec], encoding: dict[str, Spec], group: _Column | None
) -> Spec:
    """Fields have fixed names, so that nothing from a query is read as an expression."""
    channels = {channel: {"field": channel, **how} for channel, how in encoding.items()}
    series = len({point.get("series") for point in points})
    if series > MAX_SERIES:
        raise ToolError(f"That is {series:,} series; the limit is {MAX_SERIES}. Filter the rows.")
    if series > 1:
        scale = {"scheme": "tableau10" if series <= 10 else "tableau20"}
        channels["color"] = {"field": "series", "title": group and group.name, "scale": scale}
    return {"title": title, "mark": mark, "data": {"values": points}, "encoding": channels}


def _render(spec: Spec) -> bytes:
    with needs("data"):
        import vl_convert

    sized = spec | {"width": 600, "height": 340, "padding": 12}
    return vl_convert.vegalite_to_png(sized, scale=2, allowed_base_urls=[])
