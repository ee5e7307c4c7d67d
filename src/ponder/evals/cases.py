"""Test cases, and their files: JSON Lines, JSON or CSV."""

from __future__ import annotations

import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from ponder.core.codec import as_data, dumps, encode
from ponder.core.errors import UsageError
from ponder.core.messages import Call, Json

TASK = ("task", "question", "input", "prompt")
EXPECTED = ("expected", "expected_answer", "expected_output", "answer", "target")

MAX_UNZIPPED = 500_000_000  # bytes

_CALLS = 'A case\'s expected_calls are a list such as [{"name": "refund", "arguments": {"id": 7}}].'
_SPACE = re.compile(r"(?:[\s,]|```\w*)*+")  # text copied from a chat comes in a fence


@dataclass(frozen=True)
class Case:
    """One test case: a task and its expected answer.

    The agent sees `task`, `follow_ups`, `context` and `documents`, and never what is expected.
    """

    task: str
    expected: Any = None
    _: KW_ONLY
    id: str = ""
    """The case's name in reports. By default it is the case's number."""
    context: Any = None
    documents: Sequence[Any] | None = None
    follow_ups: Sequence[str] = ()
    """The user's later messages. Each is sent when the agent has answered, or asks a question."""
    simulated_user: str | None = None
    """Who the user is and what they want, for a model that plays them after any `follow_ups`."""
    expected_calls: Sequence[Call] | None = None
    """The calls that must succeed, in any order and with at least these arguments. Any other
    write is then wrong. Each may also be a dict with `name` and `arguments`."""
    as_user: str | None = None
    """The `user=` of the case's runs."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Any other fields from the file of cases, for a scorer to read."""

    def __post_init__(self) -> None:
        if not isinstance(self.task, str) or not self.task.strip():
            raise UsageError(f"A case needs some text as its {_either(TASK)}.")
        if not isinstance(self.documents, list | tuple | None):
            raise UsageError("A case's documents must be a list.")
        said = self.follow_ups if isinstance(self.follow_ups, list | tuple) else [None]
        if not all(isinstance(each, str) and each.strip() for each in said):
            raise UsageError("A case's follow_ups must be a list of texts.")
        for name in ("simulated_user", "as_user"):
            if not isinstance(getattr(self, name), str | None):
                raise UsageError(f"A case's {name} must be text.")
        if not isinstance(self.expected_calls, list | tuple | None):
            raise UsageError(_CALLS)
        if self.expected_calls:
            object.__setattr__(self, "expected_calls", [*map(_call, self.expected_calls)])


def _call(given: Any) -> Call:
    if isinstance(given, str):
        given = Call(given)
    elif isinstance(given, Mapping) and given.keys() <= {"name", "arguments"}:
        given = Call(given.get("name", ""), given.get("arguments", {}))
    if not (isinstance(given, Call) and given.name and isinstance(given.arguments, Mapping)):
        raise UsageError(_CALLS)
    return given


def read_cases(path: str | os.PathLike[str]) -> list[Case]:
    """Read the cases in a JSON Lines, JSON or CSV file. CSV needs the `data` extra.

    Raises `UsageError`, naming the line, if the file is malformed.
    """
    file = Path(path).expanduser()
    read = _objects if file.suffix.lower() in (".jsonl", ".ndjson", ".json") else _rows
    try:
        cases = [_case(line, fields) for line, fields in read(file)]
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror or error}.") from error
    except UsageError as error:
        raise type(error)(f"Can't read {path}: {error}") from error
    if not cases:
        raise UsageError(f"There are no cases in {path}.")
    return cases


def write_cases(cases: Iterable[Case], path: str | os.PathLike[str]) -> None:
    """Write cases as a JSON Lines file that `read_cases` reads."""
    lines = []
    for case in cases:
        own = {name: value for name, value in vars(case).items() if name != "metadata"}
        own["follow_ups"] = case.follow_ups or None
        if case.expected_calls:
            calls = case.expected_calls
            own["expected_calls"] = [{"name": c.name, "arguments": c.arguments} for c in calls]
        fields = {"id": case.id or None} | own | {"id": case.id or None, **case.metadata}
        lines.append(dumps(as_data({k: v for k, v in fields.items() if v is not None})) + b"\n")
    Path(path).expanduser().write_bytes(b"".join(lines))


def _case(line: int, record: Any) -> Case:
    if not isinstance(record, dict):
        raise UsageError(f"line {line} has a {type(record).__name__} where an object should be.")
    fields = dict(record)

    def take(*names: str) -> Any:
        found = next((key for name in names for key in fields if _plain(key) == name), None)
        return None if found is None else fields.pop(found)

    task, expected, name = take(*TASK), take(*EXPECTED), take("id")
    given = {key: take(key) for key in ("context", "documents", "simulated_user", "as_user")}
    if isinstance(given["documents"], str):
        given["documents"] = [given["documents"]]
    try:
        encode(record)  # refuses what is nested too deeply to store
        given["follow_ups"] = _listed(take("follow_ups")) or ()
        given["expected_calls"] = _listed(take("expected_calls"))
        return Case(task, expected, id="" if name is None else str(name), metadata=fields, **given)
    except ValueError as error:
        raise UsageError(f"line {line}: {error}") from error


def _listed(value: Any) -> Any:
    """A list from a CSV cell, which holds it as JSON, or holds its only item."""
    if not isinstance(value, str):
        return [value] if isinstance(value, dict) else value
    try:
        return _listed(json.loads(value)) if value.lstrip()[:1] in ("[", "{") else [value]
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{value[:40]!r} begins like JSON, but is not: {error}.") from error


def _objects(file: Path) -> Iterator[tuple[int, Any]]:
    for line, value in read_json(file):
        yield from ((line, each) for each in (value if isinstance(value, list) else [value]))


def read_json(file: Path) -> Iterator[tuple[int, Any]]:
    """Yield each JSON value in a file, which may be gzipped, with its line number."""
    data, decoder = file.read_bytes(), json.JSONDecoder()
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_UNZIPPED + 1)
        except (EOFError, OSError, zlib.error) as error:
            raise UsageError(f"it is a damaged gzip file ({error}).") from error
        if len(data) > MAX_UNZIPPED:
            raise UsageError(f"it unzips to more than {MAX_UNZIPPED:,} bytes. Split it.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        raise UsageError(f"it is not UTF-8 text ({error}).") from error
    line, counted, end = 1, 0, 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"line {line} is not valid JSON: {error}.") from error
        yield line, value


def _rows(path: Path) -> Iterator[tuple[int, Json]]:
    from ponder.toolkits.data.readers.dialect import find_dialect, is_fence
    from ponder.toolkits.data.readers.file import CSVFile, Unreadable, find_encoding, read_lines

    try:
        file = CSVFile(data=path.read_bytes())
        dialect, _ = find_dialect(file, encoding := find_encoding(file))
        rows = list(dialect.read(read_lines(file, encoding)))
    except Unreadable as error:  # its advice is about the toolkit's options
        raise UsageError(re.sub(r"(,| If it is,)?( or)? [Pp]ass \w+=.*", "", str(error))) from error
    cells = ((line, [cell.strip() for cell in row]) for line, row in rows if not is_fence(row))
    yield from _under_header([(line, row) for line, row in cells if any(row)])


def _under_header(rows: list[tuple[int, list[str]]]) -> Iterator[tuple[int, Json]]:
    start = next((i for i, (_, row) in enumerate(rows) if {*map(_plain, row)} & {*TASK}), None)
    if start is None:
        raise UsageError(f"it has no column called {_either(TASK)}.")
    header = rows[start][1]
    while not header[-1]:
        header = header[:-1]
    names = [_plain(name) for name in header if name]
    if repeated := [name for name in (*TASK, *EXPECTED) if names.count(name) > 1]:
        raise UsageError(f"it has more than one column called {repeated[0]}.")
    for line, row in rows[start + 1 :]:
        if any(row[len(header) :]):
            raise UsageError(
                f"line {line} has more fields than the header. Quote any that hold a separator."
            )
        if row[: len(header)] != header:
            yield line, {name: cell for name, cell in zip(header, row, strict=False) if cell}


def _plain(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", name.casefold()))


def _either(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} or {names[-1]}"
