"""What a run's answer may take its figures from: all that the run holds which no model wrote."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ponder.core.codec import as_text, decode, plain
from ponder.core.figures import Evidence, Figure, trace
from ponder.core.messages import Message
from ponder.journal.codec import effect_of, read_message, result_text
from ponder.journal.log import Journal
from ponder.journal.records import Answered, Delegated, Received, Result, Shared, Source


def figures(journal: Journal, history: Sequence[Message], output: Any) -> list[Figure]:
    """The figures of a stored output, each traced."""
    if output is None:
        return []
    results, arguments = _calls(journal)
    earlier = (each for each in history if each.role != "assistant")
    given = Evidence("task", "\n".join(_given(journal)))
    before = Evidence("history", "\n".join(map(_text, earlier)))
    return trace(as_text(plain(output)), [*results, given, before, *arguments])


def _calls(journal: Journal) -> tuple[list[Evidence], list[Evidence]]:
    """The results and the arguments of tool calls, the latest first."""
    # What an agent returns as a tool is a model's writing. Its own calls are the evidence.
    agents = {r.key for each in journal.of_kind(Delegated) for r in journal.enclosing(each.key)}
    results, arguments = [], []
    for result in reversed(journal.of_kind(Result)):
        if (key := effect_of(result.key)) in agents:
            continue
        state = journal.call(key)
        call = {"key": key, "tool": state.called.tool, "arguments": state.arguments}
        results.append(Evidence("result", result_text(result), call, [*_counts(result.value)]))
        if result.error is None and not state.called.for_user:
            arguments.append(Evidence("arguments", as_text(state.arguments), call))
    return results, arguments


def _given(journal: Journal) -> Iterator[str]:
    start = journal.start
    yield from map(_text, journal.task())
    yield as_text(plain([start.context, start.documents]))
    yield from (_text(read_message(each.message, "")) for each in journal.of_kind(Received))
    yield from (as_text(plain([each.value, each.reason])) for each in journal.of_kind(Answered))
    yield from (decode(each.passage)["text"] for each in journal.of_kind(Source))
    for shared in (each.value for each in journal.of_kind(Shared)):
        if isinstance(shared, dict) and shared.get("role") == "system":
            yield shared.get("content", "")


def _text(message: Message) -> str:
    return "\n".join([message.content, *(file.text or "" for file in message.files)])


def _counts(value: Any) -> Iterator[int]:
    """How many items a result has, as a list or in a field that is one."""
    data = plain(value)
    fields = data if isinstance(data, dict) else {"": data}
    yield from (len(v) for name, v in fields.items() if isinstance(v, list) and name != "columns")
