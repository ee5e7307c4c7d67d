"""The texts in a journal that a value can have come from, and how far each is trusted.

What a model wrote is not among them. So a sub-agent's report, a summary or a plan can neither
vouch for a value nor hide where it came from.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from ponder.core.codec import decode, encode, plain
from ponder.core.messages import Message
from ponder.core.origins import OriginKind
from ponder.journal.codec import CLIENT_TOOL, has_images, read_message, result_text
from ponder.journal.log import CallState, Journal
from ponder.journal.records import (
    Answered,
    Asked,
    Attributed,
    Called,
    Compacted,
    Once,
    Received,
    Record,
    Result,
    Source,
    Start,
    Started,
    Summary,
    Waiting,
)
from ponder.provenance.marks import Mark, is_grounded, is_marked
from ponder.provenance.spelling import Text, unescaped


class Trust(Enum):
    SAID = auto()
    """The user, a person or the developer wrote it, so it vouches for its values."""
    LOOKED_UP = auto()
    """A trusted tool gave it. It vouches for a value that no tool had been given before."""
    GIVEN = auto()
    """A tool was given it, and so any tool may give it back."""
    MENTIONED = auto()
    """It is no sign either way, as with an error that may quote anything."""
    UNTRUSTED = auto()
    UNREAD = auto()
    """It is untrusted, and only the model can read it, as with a picture."""


@dataclass(slots=True, eq=False)
class Exhibit:
    """One text, and where it is from."""

    trust: Trust
    kind: OriginKind
    content: Any
    """Text or stored data, until `text` is first read."""
    journal: Journal | None = None
    name: str | None = None
    call: CallState | None = None
    """The tool call whose result it is."""
    without: Sequence[str] = ()
    """The pieces of it that don't count."""
    position: int = 0
    """Its place among the exhibits of an index."""

    @property
    def text(self) -> Text:
        if not isinstance(self.content, Text):
            text = Text(_written(self.content))
            self.content = text.without(self.without) if self.without else text
        return self.content


@dataclass(frozen=True)
class Today:
    """What the agent at work says of text that was stored without a mark."""

    marks: Mapping[str, Mark]
    """What `Called.trust` is for each of its tools."""
    hearsay: Trust
    """For a model's earlier words, where the text that they drew on can't be read."""


class Reader:
    """Finds the exhibits in one run's journal, as it grows."""

    def __init__(self, journal: Journal, today: Callable[[], Today]) -> None:
        self._journal, self._today, self._read = journal, today, 0

    def news(self) -> Iterator[Exhibit]:
        """The exhibits in the records that were added since the last call."""
        records, read = self._journal.records, self._read
        self._read = len(records)
        for record in records[read:]:
            if type(record) is Asked:
                if is_grounded(record.message):
                    yield Exhibit(Trust.UNREAD, "provider", "", self._journal)
            elif type(record) is not Started:
                yield from self._exhibits(record)

    def hearsay(self, *, replies: bool) -> Iterator[Exhibit]:
        """What models wrote, for a thread that has lost some of the runs which they drew on."""
        journal = self._journal
        written: list[Any] = [[r.text, r.done] for r in journal.of_kind(Summary)]
        written += (r.text for r in journal.of_kind(Compacted))
        written += (r.message for r in journal.of_kind(Asked) if replies)
        return (Exhibit(self._today().hearsay, "history", each, journal) for each in written)

    def _exhibits(self, record: Record) -> Iterable[Exhibit]:
        journal = self._journal
        match record:
            case Called() if record.trust != "relayed":
                return [Exhibit(Trust.GIVEN, "tool", _values(record.arguments), journal)]
            case Result():
                return self._result(record)
            case Start():
                return self._start(record)
            case Received(id=str()):
                return self._messages([read_message(record.message, "")])
            case Once(name=str(name)) if name.rpartition("/")[2] == "recall":
                with suppress(TypeError, LookupError):  # any `once` can have that name
                    return self._messages([read_message(each, "") for each in decode(record.value)])
            case Answered() if _is_a_clients(journal, record):  # it may give back what it was sent
                return [Exhibit(Trust.MENTIONED, "user", record.value, journal, "app")]
            case Answered():
                # A reason may name a value only to warn of it.
                said = Exhibit(Trust.SAID, "person", [record.value, record.arguments], journal)
                return [said, Exhibit(Trust.MENTIONED, "person", record.reason or "", journal)]
            case Source():
                passage, trust = decode(record.passage), Trust.SAID if record.trusted else None
                about = record.passage, journal, passage["source"] or None
                return [Exhibit(trust or Trust.UNTRUSTED, "document", *about)]
            case Attributed():
                kind: OriginKind = "memory" if record.name == "memory" else "document"
                exhibit = Exhibit(Trust.SAID, kind, record.text, journal, record.name)
                return _marked(exhibit, record.untrusted)
        return ()

    def _start(self, start: Start) -> Iterator[Exhibit]:
        journal = self._journal
        if journal.start.verdict and not journal.admitted():  # a guard turned the task away
            return
        yield from self._messages(journal.task())
        if start.context is not None:
            yield Exhibit(Trust.SAID, "instructions", start.context, journal, "context")
        if start.client_context:  # it may be a page that the user has open
            yield Exhibit(Trust.MENTIONED, "user", start.client_context, journal, "app")
        for number, each in enumerate(plain(start.documents) or (), 1):
            name = each.get("source") or each.get("title") if isinstance(each, dict) else None
            yield Exhibit(Trust.UNTRUSTED, "document", encode(each), journal, str(name or number))

    def _messages(self, messages: Iterable[Message]) -> Iterator[Exhibit]:
        """Of a task, which may bring a history that was kept elsewhere."""
        journal = self._journal
        for message in messages:
            if message.role == "tool":
                mark = self._today().marks.get(message.tool, "relayed")
                trust = Trust.UNTRUSTED if mark else Trust.LOOKED_UP
                trust = self._today().hearsay if mark == "relayed" else trust
                yield Exhibit(trust, "tool", message.content, journal, message.tool or None)
            elif message.role == "assistant":
                yield Exhibit(self._today().hearsay, "history", message.content, journal)
                for call in message.calls:
                    yield Exhibit(Trust.GIVEN, "tool", _values(encode(call.arguments)), journal)
            elif not message.is_error:
                kind: OriginKind = "user" if message.role == "user" else "instructions"
                yield Exhibit(Trust.SAID, kind, message.content, journal)
            for file in message.files:
                trust = Trust.UNTRUSTED if file.text else Trust.UNREAD  # a scan
                yield Exhibit(trust, "document", file.text or "", journal, file.name)
            for image in message.images:
                yield Exhibit(Trust.UNREAD, "document", "", journal, image.name)

    def _result(self, result: Result) -> Iterable[Exhibit]:
        call = self._journal.call_of(result)
        assert call
        called, failed = call.called, result.error is not None
        mark = called.trust
        if not is_marked(self._journal):
            mark = mark or self._today().marks.get(called.tool, "relayed")
        # What a relay has read itself is in the journal too.
        if (failed and result.seconds is None) or mark == "relayed":
            return ()
        # A plan or a script gets the value, which may hold more than a model is shown.
        content = result.value if result.text is None else [result_text(result), result.value]
        trust = Trust.UNTRUSTED if mark else Trust.MENTIONED if failed else Trust.LOOKED_UP
        whole = Exhibit(trust, "tool", content, self._journal, called.tool, call)
        unread = [replace(whole, trust=Trust.UNREAD)] if mark and has_images(result) else []
        if isinstance(mark, list):
            fields: list[Any] = []
            rest = _take_out(plain(result.value), mark, fields)
            if fields:  # or else there is no telling which of it is untrusted
                untrusted = replace(whole, content=encode([fields, result.text]))
                trusted = replace(whole, trust=Trust.LOOKED_UP, content=encode(rest))
                return [untrusted, trusted, *unread]
        return [whole, *unread]


def _marked(exhibit: Exhibit, untrusted: bool | Sequence[str] | None) -> list[Exhibit]:
    """An exhibit of which nothing, all or only some pieces are untrusted."""
    if not untrusted:
        return [exhibit]
    whole = replace(exhibit, trust=Trust.UNTRUSTED)
    return [whole] if untrusted is True else [whole, replace(exhibit, without=untrusted)]


def _is_a_clients(journal: Journal, answer: Answered) -> bool:
    """Whether an answer is the result of a client's tool, and not what a person said."""
    pause = journal.get(Waiting, answer.key.removesuffix(Answered.suffix))
    return pause is not None and pause.name == CLIENT_TOOL


def _values(arguments: Any) -> Any:
    """Without their names, so that a value which was split over two arguments is found."""
    return [*arguments.values()] if isinstance(arguments, dict) else arguments


def _written(content: Any) -> str:
    """Stored data as text, with a line for each value."""
    if isinstance(content, str):
        return unescaped(content)
    if isinstance(content, dict) and "$" in content:
        content = plain(content)
    if isinstance(content, dict):
        return "\n".join([f"{key}: {_written(item)}" for key, item in content.items()])
    if isinstance(content, list):
        return "\n".join(map(_written, content))
    return "" if content is None else str(content)


def _take_out(data: Any, names: Sequence[str], taken: list[Any]) -> Any:
    """Data without its fields of these names, at any depth. Their values go in `taken`."""
    if isinstance(data, dict):
        taken += (item for key, item in data.items() if key in names)
        return {k: _take_out(item, names, taken) for k, item in data.items() if k not in names}
    return [_take_out(item, names, taken) for item in data] if isinstance(data, list) else data
