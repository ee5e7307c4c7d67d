"""Test cases, and reading them from JSON Lines, JSON or CSV files."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from ponder.core.codec import encode
from ponder.core.errors import UsageError
from ponder.core.messages import Json

TASK = ("task", "question", "input", "prompt")
EXPECTED = ("expected", "expected_answer", "expected_output", "answer", "target")

_SPACE = re.compile(r"(?:[\s,]|```\w*)*+")  # text copied from a chat comes in a fence


@dataclass(frozen=True)
class Case:
    """One test case: a task and its expected answer.

    The agent sees `task`, `context` and `documents`. Only the scorer sees the other fields.
    """

    task: str
    expected: Any = None
    _: KW_ONLY
    id: str = ""
    """The case's name in reports. By default it is the case's number."""
    context: Any = None
    documents: Sequence[Any] | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Any other fields from the file of cases, for a scorer to read."""

    def __post_init__(self) -> None:
        if not isinstance(self.task, str) or not self.task.strip():
            raise UsageError(f"A case needs some text as its {_either(TASK)}.")
        if not isinstance(self.documents, list | tuple | None):
            raise UsageError("A case's documents must be a list.")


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


def _case(line: int, record: Any) -> Case:
    if not isinstance(record, dict):
        raise UsageError(f"line {line} has a {type(record).__name__} where an object should be.")
    fields = dict(record)

    def take(*names: str) -> Any:
        found = next((key for name in names for key in fields if _plain(key) == name), None)
        return None if found is None else fields.pop(found)

    task, expected, name = take(*TASK), take(*EXPECTED), take("id")
    given = {"context": take("context"), "documents": take("documents")}
    if isinstance(given["documents"], str):
        given["documents"] = [given["documents"]]
    try:
        encode(record)  # refuses what is nested too deeply to store
        return Case(task, expected, id="" if name is None else str(name), metadata=fields, **given)
    except ValueError as error:
        raise UsageError(f"line {line}: {error}") from error


def _objects(file: Path) -> Iterator[tuple[int, Any]]:
    """Yield each JSON value in the file with its line number. A list yields its items."""
    data, decoder = file.read_bytes(), json.JSONDecoder()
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
            raise UsageError(f"the case on line {line} is not valid JSON: {error}.") from error
        yield from ((line, each) for each in (value if isinstance(value, list) else [value]))


def _rows(path: Path) -> Iterator[tuple[int, Json]]:
    from ponder.toolkits.csv.layout import CSVFile, Unreadable, find_layout, is_fence, read_lines

    try:
        file = CSVFile(data=path.read_bytes())
        layout = find_layout(file)
        rows = list(layout.dialect.read(read_lines(file, layout.encoding)))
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
