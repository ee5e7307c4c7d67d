"""A conversation, and the view of it that fits a model's context."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ponder.calling import pair
from ponder.core.codec import dumps
from ponder.core.messages import Call, Message, ToolSpec
from ponder.core.prompts import Prompts, fill
from ponder.runtime.previews import preview

CHARS_PER_TOKEN = 3  # low on purpose: figures and JSON take more tokens than prose


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What came of a call. A failure is a result too, with `error` set."""

    call: Call
    value: Any
    error: str | None
    message: Message = field(repr=False)

    @property
    def text(self) -> str:
        """The result as a model reads it."""
        return self.message.content


def tokens(message: Message) -> int:
    """A rough count."""
    if "tokens" not in message.cache:
        size = len(message.content) + sum(len(str(call.arguments)) + 40 for call in message.calls)
        message.cache["tokens"] = size // CHARS_PER_TOKEN + 4 + 1000 * len(message.images)
    return int(message.cache["tokens"])


def tool_tokens(tool: ToolSpec) -> int:
    return (len(tool.description) + len(dumps(tool.parameters))) // (2 * CHARS_PER_TOKEN)


class Chat:
    """Made by `run.chat()`. `run.ask()` adds the model's replies; the engine adds the rest."""

    def __init__(self, opening: Sequence[Message], prompts: Prompts) -> None:
        self._prompts = prompts
        self._messages = pair(opening, prompts)
        self._paired = len(self._messages)
        asked = (i for i, m in reversed(list(enumerate(self._messages))) if m.role == "user")
        self._task = next(asked, 0)
        self._first = next(i for i, m in enumerate(self._messages) if m.role != "system")
        self._cut = self._first  # earlier messages are left out, but for the task
        self._note: Message | None = None
        self.longest_result = max((len(m.content) for m in opening if m.role == "tool"), default=0)
        self.shrunk: tuple[int, int] | None = None
        """The room and page that a model has shown itself to need, by overflowing."""
        self.settings: tuple[object, str] = (None, "")
        """The last request's settings and their record's key. They seldom change."""
        self.sent: tuple[str | None, Sequence[Message]] = (None, ())
        """The key and messages of the last request, which the next is recorded against."""

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(self._messages)

    @property
    def trimmed(self) -> bool:
        return self._note is not None

    def add(self, item: str | Message | ToolResult | Iterable[Message | ToolResult]) -> None:
        """Add tool results, messages, or text as the user's."""
        if isinstance(item, str):
            self._messages.append(Message("user", item))
        elif isinstance(item, Message):
            self._messages.append(item)
            if item.role == "tool":
                self.longest_result = max(self.longest_result, len(item.content))
        elif isinstance(item, ToolResult):
            self.add(item.message)
        else:
            for each in item:
                self.add(each)

    def view(self, room: int | None, page: int) -> list[Message]:
        """What to send: at most `room` tokens if that can be done, and `page` characters a result.

        It cuts deeper than it must, so that the prefix then stays the same for several turns.
        """
        self._messages[self._paired :] = pair(self._messages[self._paired :], self._prompts)
        self._paired = len(self._messages)
        shown = self._shown(page)
        if room is not None and (size := sum(map(tokens, shown))) > room:
            self._trim(size - room * 2 // 3, page)
            return self._shown(page)
        return shown

    def _shown(self, page: int) -> list[Message]:
        shown = self._messages[: self._first]
        if self._note:
            shown += [self._messages[self._task]] if self._task < self._cut else []
            shown.append(self._note)
        shown += self._messages[self._cut :]
        if self.longest_result > page:
            return [preview(message, page, self._prompts) for message in shown]
        return shown

    def _trim(self, excess: int, page: int) -> None:
        """Leave out the oldest exchanges, each one whole, but never the latest."""
        for index in range(self._cut, len(self._messages)):
            message = self._messages[index]
            if message.role == ("user" if index <= self._task else "assistant"):
                self._cut = index
                if excess <= 0:
                    break
            if index != self._task:
                excess -= tokens(preview(message, page, self._prompts))
        if count := self._cut - self._first - (self._task < self._cut):
            self._note = Message("user", fill(self._prompts.trimmed, count=count))
        else:
            self._cut = self._first
