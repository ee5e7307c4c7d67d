"""A calculator that walks the expression's syntax tree, in exact fractions."""

from __future__ import annotations

import ast
import math
import operator
import re
import statistics
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

from ponder.core.errors import ToolError
from ponder.tools import tool

MAX_LENGTH = 1000
MAX_DIGITS = 1000
SIGNIFICANT = 15

Number = Fraction | float

_MAX_BITS = MAX_DIGITS * math.log2(10)
_SPELLINGS = str.maketrans(
    {"^": "**", "\N{MULTIPLICATION SIGN}": "*", "÷": "/", "\N{MINUS SIGN}": "-", "π": "pi"}
)
_DOUBTFUL = {
    r"\d,\d{3}(?!\d)": "Write numbers without commas, and put a space after any other comma.",
    r"%(?!\s*[\w(.])": "% is the remainder. For a percentage, divide by 100.",
    r"#": "Leave out the comment.",
}


@tool(repeatable=True, category="math")
def calculator(expression: str) -> int | Decimal:
    """Calculate an expression, such as (2 + 3.5) * sqrt(16)."""
    if len(expression) > MAX_LENGTH:
        raise ToolError(f"The expression is longer than {MAX_LENGTH} characters.")
    source = " ".join(expression.translate(_SPELLINGS).split()).rstrip("= ").replace("math.", "")
    for pattern, advice in _DOUBTFUL.items():
        if re.search(pattern, source):
            raise ToolError(advice)
    try:
        return _shown(_value(_parse(source), source))
    except ZeroDivisionError:
        raise ToolError("Division by zero.") from None
    except OverflowError:
        raise ToolError(f"A number is too large, or has over {MAX_DIGITS} digits.") from None
    except ValueError:
        raise ToolError("That has no value in real numbers.") from None
    except (RecursionError, MemoryError):
        raise ToolError("The expression is nested too deeply.") from None


def _parse(source: str) -> ast.expr:
    # Python's parser warns about odd strings and about `1if`, so those never reach it.
    if re.fullmatch(r"[\w .,+*/%()\[\]-]+", source, re.ASCII) and not re.search(
        r"[\d.](?:and|else|for|i[fns]|not|or)", source
    ):
        try:
            return ast.parse(source, mode="eval").body
        except SyntaxError:
            pass
    raise ToolError("That is not arithmetic. Use plain numbers, + - * / ** and parentheses.")


def _value(node: ast.expr, source: str) -> Number:
    match node:
        case ast.Constant(value=bool()):
            pass
        case ast.Constant(value=int(whole)):
            return _checked(whole)
        case ast.Constant(value=float()):
            written = Decimal(source[node.col_offset : node.end_col_offset])
            if abs(written.adjusted()) > MAX_DIGITS:
                raise OverflowError
            return _checked(Fraction(written))
        case ast.Name(id=name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.UnaryOp(op=ast.UAdd() | ast.USub() as sign, operand=operand):
            return _value(operand, source) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _checked(_OPERATORS[type(op)](_value(left, source), _value(right, source)))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in _FUNCTIONS:
            items = [item for a in args for item in (a.elts if isinstance(a, ast.List) else [a])]
            try:
                return _checked(_FUNCTIONS[name](*(_value(item, source) for item in items)))
            except TypeError:
                raise ToolError(f"{name}() can't take {len(items)} arguments.") from None
    raise ToolError(
        f"Can't calculate {source[node.col_offset : node.end_col_offset]}. "
        f"Use numbers, + - * / // % **, pi, e and {', '.join(_FUNCTIONS)}."
    )


def _checked(value: Number | int) -> Number:
    if isinstance(value, float):
        if not math.isfinite(value):
            raise OverflowError
        return value
    value = Fraction(value)
    if _bits(value) > _MAX_BITS:
        raise OverflowError
    return value


def _bits(value: Fraction) -> float:
    return math.log2(max(abs(value.numerator), value.denominator))


def _shown(value: Number) -> int | Decimal:
    """Convert a result to an exact decimal if it has a short one, and otherwise round it."""
    if isinstance(value, float):
        value = Fraction(f"{value:.{SIGNIFICANT}g}")
    if value.denominator == 1:
        return value.numerator
    whole = len(str(abs(int(value))))
    digits = whole + 30 if 10**30 % value.denominator == 0 else max(SIGNIFICANT, whole + 4)
    return Context(prec=digits).divide(value.numerator, value.denominator)


def _power(base: Number, exponent: Number) -> Number:
    whole = exponent == int(exponent)
    if whole and isinstance(base, Fraction) and _bits(base) * math.fabs(exponent) <= _MAX_BITS:
        return base ** int(exponent)
    return math.pow(base, exponent)  # as in compound interest, whose exact digits are too many


def _round(value: Number, places: Number = 0) -> Number:
    """Round halves away from zero, unlike Python's `round`."""
    scale = Fraction(10) ** _whole(places)
    rounded = math.floor(abs(Fraction(value)) * scale + Fraction(1, 2)) / scale
    return rounded if value >= 0 else -rounded


def _whole(value: Number) -> int:
    if not -MAX_DIGITS <= value <= MAX_DIGITS:
        raise OverflowError
    return _integer(value)


def _integer(value: Number) -> int:
    if value != int(value):
        raise ValueError
    return int(value)


_CONSTANTS = {"pi": math.pi, "e": math.e}
_OPERATORS: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "round": _round,
    "pow": _power,
    "min": lambda first, *rest: min([first, *rest]),
    "max": lambda first, *rest: max([first, *rest]),
    "sum": lambda *values: sum(values),
    "mean": lambda first, *rest: sum(rest, first) / (len(rest) + 1),
    "factorial": lambda n: math.factorial(_whole(n)),
    "comb": lambda n, k: math.comb(_integer(n), _whole(k)),
    "perm": lambda n, k: math.perm(_integer(n), _whole(k)),
    "gcd": lambda first, *rest: math.gcd(*map(_integer, (first, *rest))),
    "lcm": lambda first, *rest: math.lcm(*map(_integer, (first, *rest))),
    "isqrt": lambda n: math.isqrt(_integer(n)),
    "prod": lambda *values: math.prod(values),
    "median": lambda first, *rest: statistics.median([first, *rest]),
    "stdev": lambda first, second, *rest: statistics.stdev(map(Fraction, (first, second, *rest))),
    "ln": math.log,
    **{name: getattr(math, name) for name in ("cbrt", "hypot", "trunc", "atan2")},
    **{name: getattr(math, name) for name in ("sinh", "cosh", "tanh")},
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "log10", "log2")},
    **{name: getattr(math, name) for name in ("floor", "ceil", "radians", "degrees")},
    **{name: getattr(math, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
}
