"""Cutting a streamed reply, which arrives in chunks of any size, into the JSON of its events."""

from __future__ import annotations

from typing import Protocol

from ponder.core.codec import dumps
from ponder.core.extras import needs
from ponder.models.failures import Failure


class Parser(Protocol):
    def feed(self, chunk: bytes) -> list[bytes]:
        """Take the next chunk, and return the data of each event that it completes."""


def parser_for(content_type: str, asked_to_stream: bool) -> Parser | None:
    """The parser for a reply of this type, or None if the reply is one JSON body."""
    match content_type.partition(";")[0].strip():
        case "text/event-stream":
            return EventParser()
        case "application/x-ndjson":
            return LineParser()
        case "application/vnd.amazon.eventstream":
            return AmazonParser()
    return EventParser() if asked_to_stream and "json" not in content_type else None


class EventParser:
    """Server-sent events."""

    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        events = []
        for piece in chunk.splitlines(keepends=True):
            self._line.append(piece)
            if not piece.endswith((b"\n", b"\r")):
                break
            line = b"".join(self._line).rstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf")
            self._line.clear()
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line and self._data:
                events.append(b"\n".join(self._data))
                self._data.clear()
        return events


class LineParser:
    """One event on each line."""

    def __init__(self) -> None:
        self._line: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        self._line.append(chunk)
        if b"\n" not in chunk:
            return []
        *lines, rest = b"".join(self._line).split(b"\n")
        self._line = [rest]
        return [line.strip() for line in lines]


class AmazonParser:
    """AWS's binary event stream. Each event becomes `{its type: its fields}`."""

    def __init__(self) -> None:
        with needs("bedrock"):
            from botocore.eventstream import EventStreamBuffer, ParserError
        self._buffer, self._damaged = EventStreamBuffer(), ParserError

    def feed(self, chunk: bytes) -> list[bytes]:
        self._buffer.add_data(chunk)
        try:
            events = [(event.headers, event.payload) for event in self._buffer]
        except self._damaged as error:
            raise Failure(f"the stream is damaged: {error}") from None
        return [b"{%b:%b}" % (_type(headers), data or b"{}") for headers, data in events]


def _type(headers: dict[str, str]) -> bytes:
    return dumps(headers.get(":exception-type") or headers.get(":event-type", ""))
