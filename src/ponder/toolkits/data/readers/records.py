"""Read JSON and JSON Lines.

Values are taken as text and typed as a CSV file's are, since DuckDB's own guesses make floats
of amounts and pick an order for 01/02/2024.
"""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ponder.toolkits.data.duck import duckdb, literal, reason
from ponder.toolkits.data.readers.cells import Bench, Cells
from ponder.toolkits.data.readers.file import CSVFile, Unreadable, open_text
from ponder.toolkits.data.readers.layout import MAX_COLUMNS

MAX_RECORD_BYTES = 1 << 24
MAX_DOCUMENT_BYTES = 200_000_000
MAX_DEPTH = 3
MAX_NESTED_KEYS = 100  # an object with more is a map from ids, and stays in one column

_START = re.compile(r"""\s*(\[\s*)*\{\s*["}]|\s*\[\s*\[|\s*\[\s*\]\s*$""")
_WRAPPING = re.compile(r"^[ \t]*(```|//|# ).*", re.MULTILINE)  # a chat's code fence, or a comment
_NUMBERS = ("DOUBLE", "BIGINT", "UBIGINT", "HUGEINT")


def is_json(file: CSVFile, encoding: str) -> bool:
    with open_text(file, encoding) as text:
        return _START.match(_WRAPPING.sub("", text.read(4096))) is not None


def read_json(bench: Bench, file: CSVFile, encoding: str) -> list[Cells]:
    path = bench.new_path(".json")
    with open_text(file, encoding) as text, path.open("w", encoding="utf-8", newline="") as copy:
        start = text.read(4096)
        if _WRAPPING.match(start):
            start = _WRAPPING.sub("", start + text.read())
        copy.write(start)
        shutil.copyfileobj(text, copy)
    if re.match(r"\s*\[\s*\{", start):
        return [_table(bench, path, "array", file)]
    if (document := _document(path)) is None:
        return [_table(bench, path, "unstructured", file)]
    lists = dict(_lists(document, ())) or {"": [document]}
    return [
        replace(_table(bench, write_lines(bench, records), "newline_delimited", file), part=part)
        for part, records in lists.items()
    ]


def write_lines(bench: Bench, records: Iterable[Any]) -> Path:
    path = bench.new_path(".jsonl")
    encode = json.JSONEncoder(default=bytes.hex).encode
    with path.open("w", encoding="utf-8") as out:
        out.writelines(encode(record) + "\n" for record in records)
    return path


def extracted(objects: str, pointers: list[str], casts: dict[int, str]) -> str:
    """SQL for the columns c0, c1 and so on, at JSON pointers. A cast has `{}` for the text."""
    texts = f"json_extract_string(json, [{', '.join(map(literal, pointers))}])"
    cells = (
        casts.get(at, "{}").replace("{}", f"v[{at + 1}]", 1) + f" AS c{at}"
        for at in range(len(pointers))
    )
    return f"(SELECT {', '.join(cells)} FROM (SELECT {texts} AS v FROM {objects}))"


def objects_in(path: Path, form: str = "newline_delimited") -> str:
    return (
        f"read_json_objects({literal(str(path))}, format = '{form}', "
        f"maximum_object_size = {MAX_RECORD_BYTES}, hive_partitioning = false)"
    )


def _document(path: Path) -> Any:
    """The file's one value, or None if it has several, one after another."""
    with path.open(encoding="utf-8") as text:
        with suppress(ValueError, RecursionError):
            if json.loads(text.readline(MAX_RECORD_BYTES)) and text.read(4096).strip():
                return None
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise Unreadable(
                f"it is one JSON value of over {MAX_DOCUMENT_BYTES // 10**6} MB. "
                "Save it as a list of records, or as JSON Lines."
            )
        text.seek(0)
        try:
            return json.load(text)
        except RecursionError:
            raise Unreadable("its JSON is nested too deeply.") from None
        except json.JSONDecodeError as error:
            if error.msg == "Extra data":
                return None
            raise Unreadable(f"it is not valid JSON ({error}).") from error


def _lists(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[str, list[Any]]]:
    """The lists of records in a document, such as an API's reply, named by their keys."""
    name = "_".join(keys)
    match value:
        case [] if not keys:
            raise Unreadable("it is empty.")
        case [dict(), *_]:
            yield name, value
        case {"columns": [str(), *_] as names, "data": [list(), *_] as rows} | {
            "columns": [str(), *_] as names,
            "rows": [list(), *_] as rows,
        }:
            yield name, _named(names, rows)
        case [[*names], *rows] if all(isinstance(each, str) for each in names):
            yield name, _named(names, rows)
        case [[*first], *_] if not keys:
            yield name, _named([f"column{at + 1}" for at in range(len(first))], value)
        case dict() if _are_columns(list(value.values())):
            yield name, _named(list(value), zip(*value.values(), strict=True))
        case dict() if not keys and _is_table_of_objects(list(value.values())):
            yield name, _keyed(value)
        case dict() if len(keys) < MAX_DEPTH:
            for key, inner in value.items():
                yield from _lists(inner, (*keys, key))


def _named(names: list[str], rows: Iterable[Any]) -> list[Any]:
    rows = list(rows)
    if len({*names}) < len(names):
        raise Unreadable("two of its columns have the same name.")
    if not all(isinstance(row, list | tuple) and len(row) <= len(names) for row in rows):
        raise Unreadable(f"not all its rows are lists of up to {len(names)} values.")
    return [dict(zip(names, row, strict=False)) for row in rows]


def _are_columns(values: list[Any]) -> bool:
    are_lists = all(isinstance(v, list) and v and not isinstance(v[0], dict | list) for v in values)
    return bool(values) and are_lists and len({len(value) for value in values}) == 1


def _is_table_of_objects(values: list[Any]) -> bool:
    are_objects = len(values) > 1 and all(isinstance(value, dict) and value for value in values)
    return are_objects and all(value.keys() & values[0].keys() for value in values)


def _keyed(table: dict[str, dict[str, Any]]) -> list[Any]:
    """Records by their ids; or columns by row number, as pandas writes them."""
    numbers = dict.fromkeys(key for inner in table.values() for key in inner)
    if "0" in numbers and all(map(str.isdecimal, numbers)):
        return [{name: column.get(at) for name, column in table.items()} for at in numbers]
    return [{"_key" if "key" in numbers else "key": key, **inner} for key, inner in table.items()]


def _table(bench: Bench, path: Path, form: str, file: CSVFile) -> Cells:
    objects = objects_in(path, form)
    try:
        [(text,)] = bench.db.execute(f"SELECT json_group_structure(json) FROM {objects}").fetchall()
    except duckdb.InvalidInputException as error:
        if form == "array" and path.stat().st_size <= MAX_DOCUMENT_BYTES:
            _document(path)  # its error has the line
        why = re.sub(r' in file ".*?"', "", reason(error)).partition(" Try ")[0]
        raise Unreadable(f"it is not valid JSON: {why}") from error
    if not isinstance(structure := json.loads(text or "{}"), dict):
        raise Unreadable("not all its records are JSON objects.")
    if not 0 < len(fields := list(_fields(structure, ()))) <= MAX_COLUMNS:
        raise Unreadable(f"it has {len(fields):,} columns; it needs from 1 to {MAX_COLUMNS:,}.")
    casts = {}
    for at, (_, kind) in enumerate(fields):
        if kind == "BOOLEAN":
            casts[at] = "{}::BOOLEAN"
        elif isinstance(kind, list):
            casts[at] = f"json_transform({{}}, {literal(json.dumps(_signed(kind)))})"
    pointers = [
        "".join("/" + k.replace("~", "~0").replace("/", "~1") for k in keys) for keys, _ in fields
    ]
    source = extracted(objects, pointers, casts)
    found = bench.db.sql(f"FROM {source}").types
    return Cells(
        source,
        ["_".join(keys) for keys, _ in fields],
        file,
        {"format": "JSON"},
        types={at: str(found[at]) for at in casts},
        pointed={at for at, (_, kind) in enumerate(fields) if kind in _NUMBERS},
    )


def _fields(
    structure: dict[str, Any], keys: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The keys that lead to each value, and its type. A nested object becomes several columns."""
    for key, kind in structure.items():
        if isinstance(kind, dict) and 0 < len(kind) <= MAX_NESTED_KEYS and len(keys) < MAX_DEPTH:
            yield from _fields(kind, (*keys, key))
        else:
            yield (*keys, key), kind


def _signed(kind: Any) -> Any:
    """A list's structure, in types that can be subtracted and stored."""
    if isinstance(kind, dict):
        return {key: _signed(inner) for key, inner in kind.items()} or "JSON"
    if isinstance(kind, list):
        return [_signed(inner) for inner in kind]
    return {"UBIGINT": "HUGEINT", "NULL": "VARCHAR"}.get(kind, kind)
