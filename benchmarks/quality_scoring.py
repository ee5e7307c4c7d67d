"""Each data set's rule for a right answer: a function of what was given and of the item."""

import re
import unicodedata
from contextlib import suppress

from ponder.evals.scorers import same_rows, word_f1, words


def spider(rows, item):
    return rows is not None and same_rows(rows, item["expected"], ordered=item["ordered"])


def gsm8k(answer, item):
    numbers = re.findall(r"-?\d*\.?\d+(?:e[-+]\d+)?", str(answer).replace(",", ""))
    return bool(numbers) and float(numbers[-1]) == float(item["expected"])


def hotpotqa(answer, item):
    return answer is not None and words(answer) == words(item["expected"])


def hotpotqa_f1(answer, item):
    return word_f1(answer or "", item["expected"])


def wtq(answers, item):
    given = {}
    for text in map(str, answers or ()):
        given.setdefault(_identity(text, text), _plain(text))
    pairs = zip(item["expected"], item["expected_canonical"], strict=True)
    expected = {_identity(text, canonical): _plain(text) for text, canonical in pairs}
    return len(given) == len(expected) and all(
        text in given.values() or any(_same_value(value, other) for other in given)
        for value, text in expected.items()
    )


def _identity(text, canonical):
    """A number, a date as (year, month, day), or else plain text."""
    if "_" not in canonical and re.search(r"\d", canonical):
        with suppress(ValueError):
            return float(canonical)
    if date := re.fullmatch(r"(\d+|xx|xxxx)-(\d\d?|xx)-(\d\d?|xx)", canonical.strip().lower()):
        year, month, day = (None if "x" in part else int(part) for part in date.groups())
        if month or day:
            return year, month, day
        if year is not None:
            return float(year)
    return _plain(text)


def _same_value(one, other):
    if isinstance(one, float) and isinstance(other, float):
        return abs(one - other) < 1e-6
    return one == other


_QUOTES = dict.fromkeys("\u2018\u2019\u00b4`", "'") | dict.fromkeys("\u201c\u201d", '"')
_STRAIGHT = str.maketrans(_QUOTES | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"))
_TRAILING = re.compile(r"(?:(?<!^)\[[^\]]*\]|\[\d+\]|[•♦†‡*#+]|(?<!^) \([^)]*\))$")


def _plain(text):
    letters = unicodedata.normalize("NFKD", text.translate(_STRAIGHT))
    text, before = "".join(c for c in letters if unicodedata.category(c) != "Mn"), None
    while text != before:
        before = text
        text = re.sub(r'^"([^"]*)"$', r"\1", _TRAILING.sub("", text.strip()).strip())
    return " ".join(text.removesuffix(".").lower().split())


def bfcl(calls, item):
    """`calls` is a list of {name: arguments}."""
    schemas = {function["name"]: function["parameters"] for function in item["functions"]}

    def paired(left, expected):
        return not expected or any(
            _same_call(call, expected[0], schemas)
            and paired(left[:i] + left[i + 1 :], expected[1:])
            for i, call in enumerate(left)
        )

    expected = item["expected"]
    return calls is not None and len(calls) == len(expected) and paired(calls, expected)


def _same_call(call, expected, schemas):
    ((name, arguments),) = call.items()
    if name not in expected:
        return False
    schema = schemas[name]
    fits = {*schema.get("required", ())} <= arguments.keys() <= schema["properties"].keys()
    return fits and _same_fields(arguments, expected[name], schema)


def _same_fields(fields, accepted, schema):
    schemas = schema.get("properties", {})
    return fields.keys() <= accepted.keys() and all(
        any(_same(fields[name], value, schemas.get(name, {})) for value in values)
        if name in fields
        else "" in values
        for name, values in accepted.items()
    )


_TYPES = {"string": str, "integer": int, "float": float, "boolean": bool}
_TYPES |= {"array": list, "tuple": list, "dict": dict}


def _same(value, wanted, schema, depth=0):
    kind = _TYPES.get(schema.get("type"), type(wanted))
    if "type" not in schema and kind is int:
        kind = float
    typed = type(value) is kind or (kind is float and type(value) is int)
    if type(wanted) is not kind:  # such as a variable's name; "" only marks what may be left out
        return wanted != "" and (typed or type(value) is type(wanted)) and value == wanted
    if not typed:
        return False
    if kind is dict:
        return _same_fields(value, wanted, schema)
    if kind is list:
        return len(value) == len(wanted) and all(
            _same(*pair, schema.get("items", {}), depth + 1)
            for pair in zip(value, wanted, strict=True)
        )
    return _loose(value) == _loose(wanted) if kind is str and depth < 2 else value == wanted


def _loose(text):
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')
