"""A conversation, and the window of it that a model is shown."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ponder.calling import Turn
from ponder.core.codec import as_text, decode, dumps
from ponder.core.errors import UsageError
from ponder.core.messages import Call, Message, ToolSpec
from ponder.core.model import Model, Profile, convert_history
from ponder.core.prompts import Prompts, fill
from ponder.core.shape import Shape
from ponder.core.text import map_content, map_text, preview
from ponder.journal.records import Compacted, Received, Start
from ponder.journal.requests import Trail
from ponder.runtime.fitting import PICTURE_TOKENS, Fitting, file_tokens
from ponder.runtime.spec import Spec
from ponder.runtime.tasks import Task, read_files, read_messages

CHARS_PER_TOKEN = 3  # low on purpose: figures and JSON take more tokens than prose
SMALLEST_PAGE = 200  # characters
LONG_THREAD = 64  # messages; from here on, a turn takes over what the turn before worked out

_BESIDE_THE_TASK = ("@", Received.suffix)  # how the references of history and of steering begin


@dataclass(frozen=True, slots=True)
class ToolResult:
    """The result of a tool call. A failure is a result too, with `error` set."""

    call: Call
    """The tool call, as the model or the engine made it."""
    value: Any
    """What the tool returned, in its own type. It is None if the call failed."""
    error: str | None
    """Why the call failed, in the words that the model is told. It is None on success."""
    message: Message = field(repr=False)
    """The result as a tool message, which `Chat.add` puts in a conversation."""
    detail: str | None = field(default=None, repr=False)
    """The error as the trace shows it, where the model is told less."""

    @property
    def text(self) -> str:
        """The result as a model reads it."""
        return self.message.content

    def map_text(self, change: Callable[[str], str]) -> ToolResult:
        """A copy with `change` applied to the error, the text and every string in the value."""
        error, detail = (text and change(text) for text in (self.error, self.detail))
        message = replace(self.message, content=map_content(self.text, change))
        return ToolResult(self.call, map_text(self.value, change), error, message, detail)


class Chat:
    """A conversation with a model, made by `run.chat()`.

    `run.ask()` adds the model's replies, and the engine adds everything else. However long it
    grows, the model is sent only what fits its context window.
    """

    def __init__(self, opening: Sequence[Message], prompts: Prompts, *, side: bool = False):
        if len(opening) > LONG_THREAD:
            self._messages = convert_history(opening, prompts, partial(pair, prompts=prompts))
        else:
            self._messages = pair(opening, prompts)
        self.window = Window(self._messages, prompts, side)
        self.heard = 0
        """How many of the messages that reached the run while it was going have been added."""
        self.steerable = not side
        """Whether a waiting message may enter the run here. Turn it off for a chat whose reply
        can't answer the user, such as a judge's."""

    @property
    def messages(self) -> tuple[Message, ...]:
        """The whole conversation, whether or not it still fits the model's context."""
        return tuple(self._messages)

    def add(self, item: str | Message | ToolResult | Iterable[Message | ToolResult]) -> None:
        """Add tool results, messages, or text as the user's."""
        if isinstance(item, Message):
            self._messages.append(item)
        elif isinstance(item, ToolResult):
            self._messages.append(item.message)
        elif isinstance(item, str):
            self._messages.append(Message("user", item))
        else:
            for each in item:
                self.add(each)


@dataclass(slots=True)
class Question:
    """What an engine asks of a model."""

    chat: Chat
    turn: Turn
    """The request without its messages, since what fits depends on the model."""
    shape: Shape | None
    models: Sequence[Model]
    name: str = ""
    stage: str | None = None
    final: bool = False
    """Whether a text reply is likely to be the run's answer."""
    closing: bool = False
    """Whether this asks for a stopped run's best answer, which its limits still allow."""

    @property
    def may_call(self) -> bool:
        """Whether the model is free to call a tool in its reply."""
        return bool(self.turn.tools) and self.turn.tool_choice != "none"


class Window:
    """The part of a chat that a model is sent. Between two cuts it only grows at the end, so a
    step costs the same however long the chat is, and a provider's prefix cache hits."""

    def __init__(self, messages: list[Message], prompts: Prompts, side: bool) -> None:
        self._messages, self._prompts = messages, prompts
        self.side = side
        """This is a side conversation, which is told nothing of the thread."""
        self._first = next(i for i, m in enumerate(messages) if m.role != "system")
        asked = (i for i in reversed(range(len(messages))) if messages[i].role == "user")
        self._task = next(asked, self._first)
        self._cut = self._first  # earlier messages are left out, but for the task
        self._summarised = self._first  # the summary covers the messages before this one
        self._paired = self._seen = len(messages)
        self.shown: list[Message] = []
        self.size = 0
        """The estimated tokens of the messages that are shown."""
        self.page = 0
        """How many characters of a result are shown."""
        self.paged = False
        """Some result was too long to show whole."""
        self.attached = False
        """Some message has an image or a file."""
        self.clipped: list[str] = []
        """The names of the files that are shown only in part."""
        self.left_out: list[str] = []
        """The names of the attachments that the model can take in no form."""
        self._fitting: Fitting | None = None
        self.summary = ""
        """The summary of the messages that are left out."""
        self.note: Message | None = None
        """Lists the side effects that are not shown."""
        self.noted: tuple[int, bool] | None = None
        """The run's setbacks when the note was written, and whether the model could act."""
        self.restored: Compacted | None = None
        """A cut that an earlier attempt made."""
        self.overflow: int | None = None
        """The size of the smallest request that the model refused as too long."""
        self.trail = Trail()

    @property
    def unsummarised(self) -> list[Message]:
        """The messages that are left out, and that the summary does not cover."""
        gone = (i for i in range(self._summarised, self._cut) if i != self._task)
        return [preview(self._messages[i], self.page, self._prompts) for i in gone]

    @property
    def cut_at(self) -> int:
        """The position of the first message after the cut, counted from the task."""
        return self._cut - self._task

    @property
    def last_cut(self) -> str:
        """The reference of the last message that is left out, if it comes before the task."""
        return self._messages[self._cut - 1].ref if self._first < self._cut <= self._task else ""

    def start_from(self, summary: str, through: str) -> bool:
        """Show a summary in the place of the messages up to a reference, if that is still shown."""
        for index in range(self._cut, self._task):
            if self._messages[index].ref == through:
                self._cut = index + 1
                self.summarise(summary)
                return True
        return False

    def update(self, page: int) -> None:
        """Take in the messages that were added. Each result is shown up to `page` characters."""
        messages = self._messages
        messages[self._paired :] = pair(messages[self._paired :], self._prompts)
        self._paired = len(messages)
        if restored := self.restored:
            starts = (i for i in self._exchange_starts() if i >= self._task + restored.cut)
            self._cut = self._summarised = next(starts, self._cut)
            self.summary, self.restored = restored.text, None
        if restored or page != self.page:
            self.page = page
            self.rebuild()
        else:
            self._show(messages[self._seen :])

    def page_for(self, full: int) -> int:
        """The page size to go on with. Pages that had to shrink stay small, which keeps the
        prefix stable, until a new result would be cut by that."""
        if self.page >= full or not (self.paged or self.clipped):
            return full
        added = self._messages[self._seen :]
        return (
            full if any(preview(m, self.page, self._prompts) is not m for m in added) else self.page
        )

    async def show_attachments(self, profile: Profile, room: int | None) -> None:
        """Lay the attachments out for a model, in a request of `room` tokens."""
        fitting = Fitting(profile, 0 if self.overflow else (room or math.inf) * 2 / 3)
        if fitting == self._fitting:
            return
        for index, message in enumerate(self._messages):
            # An engine can add a file of its own.
            if not message.ref and any(getattr(f, "text", None) is None for f in message.files):
                (self._messages[index],) = await read_files([message])
            self._messages[index].cache["read"] = True
        self._fitting = fitting
        self.rebuild()

    def summarise(self, text: str) -> None:
        """Show a summary in the place of all that is left out."""
        self.summary, self._summarised = text, self._cut
        self.rebuild()

    def set_note(self, text: str) -> None:
        """Show a note of side effects, or none."""
        if text == (self.note.content if self.note else ""):
            return
        old, self.note = self.note, Message("user", text) if text else None
        if old or not self.note or self._cut > self._first:
            self.rebuild()
        else:  # a long history need not be laid out again
            self.shown.insert(self._task, self.note)
            self.size += tokens(self.note)

    def rebuild(self) -> None:
        """Lay the window out again, after a change to its cut, summary, note or page size."""
        messages, cut, task = self._messages, self._cut, self._task
        note, gap = [self.note] if self.note else [], self._gap()
        self.shown, self.size, self.clipped, self.left_out = [], 0, [], []
        if task < cut:
            self._show([*messages[: self._first], *note, messages[task], *gap, *messages[cut:]])
        else:
            self._show(
                [*messages[: self._first], *gap, *messages[cut:task], *note, *messages[task:]]
            )

    def cut(self, excess: int) -> bool:
        """Leave out the oldest exchanges, each one whole but never the latest, until `excess`
        tokens are gone. Returns whether any went."""
        old, gone = self._cut, False
        for start in self._exchange_starts():
            if excess <= 0:
                break
            for index in range(self._cut, start):
                if index != self._task:
                    excess -= tokens(preview(self._messages[index], self.page, self._prompts))
                    gone = True
            self._cut = start
        self._cut = self._cut if gone else old
        if gone:
            self.rebuild()
        return gone

    def _exchange_starts(self) -> list[int]:
        messages, task = self._messages, self._task
        later = range(self._cut, len(messages))
        return [i for i in later if messages[i].role == ("user" if i <= task else "assistant")]

    def _gap(self) -> list[Message]:
        count = self._cut - self._summarised - (self._summarised <= self._task < self._cut)
        parts = [fill(self._prompts.summary, summary=self.summary)] if self.summary else []
        parts += [fill(self._prompts.trimmed, count=count)] if count else []
        return [Message("user", "\n".join(parts))] if parts else []

    def _show(self, messages: list[Message]) -> None:
        size, shown = self.size, self.shown
        if len(messages) > LONG_THREAD:
            sizes = convert_history(messages, ("sizes", self.page), self._sizes)
            if all(sizes):
                self.shown, size, messages = shown + messages, size + sum(sizes), []
        for message in messages:
            if message.role == "tool" and len(message.content) > self.page:
                message, self.paged = preview(message, self.page, self._prompts), True
            if message.images or message.files:
                message = self._fit(message)
            shown.append(message)
            size += message.cache.get("tokens") or tokens(message)
        self.size, self._seen = size, len(self._messages)

    def _sizes(self, messages: Sequence[Message]) -> list[int]:
        """The tokens of each message, or 0 for one that is not shown as it is."""
        return [
            0 if m.images or m.files or preview(m, self.page, self._prompts) is not m else tokens(m)
            for m in messages
        ]

    def _fit(self, message: Message) -> Message:
        if self._fitting is None or (message.files and "read" not in message.cache):
            self.attached, self._fitting = True, None
            return Message(message.role)  # until `show_attachments` lays the window out again
        needed = message.role == "user" and not message.ref.startswith(_BESIDE_THE_TASK)
        fitted = self._fitting(message, self.page, self._prompts, needed=needed)
        self.clipped += fitted.clipped
        self.left_out += fitted.left_out
        return fitted.message


def open_chat(
    spec: Spec,
    start: Start,
    prompt: str,
    notes: Sequence[str],
    given: Sequence[Message],
    side: bool,
) -> Chat:
    """A chat that opens with one system prompt, followed by the `given` history and task."""
    prompts, rules = spec.prompts, "\n".join(f"- {rule}" for rule in spec.policy.rules)
    documents = start.documents and "\n\n".join(map(as_text, decode(start.documents)))
    parts = [
        prompt,
        spec.goal and fill(prompts.goal, goal=spec.goal),
        spec.instructions,
        rules and fill(prompts.rules, rules=rules),
        *notes,
        start.context is not None and fill(prompts.context, context=as_text(decode(start.context))),
        documents and fill(prompts.documents, documents=documents),
        *[message.content for message in given if message.role == "system"],
    ]
    system = "\n\n".join(part for part in parts if part)
    opening = [Message("system", system)] if system else []
    return Chat(opening + [m for m in given if m.role != "system"], prompts, side=side)


def as_messages(task: Task) -> list[Message]:
    """A task as messages. Raises `UsageError` if it is empty."""
    messages = [Message("user", task)] if isinstance(task, str) else read_messages(task)
    if not any(m.role == "user" and (m.content.strip() or m.images or m.files) for m in messages):
        raise UsageError("The task is empty.")
    return messages


def pair(messages: Iterable[Message], prompts: Prompts) -> list[Message]:
    """Put one result straight after each tool call, in call order, as providers demand.

    A call with no result is told that it did not run, and a result with no call becomes text.
    """
    paired: list[Message] = []
    waiting: dict[str, list[int]] = {}  # the places for the results by call id; ids may repeat
    unanswered: dict[int, Call] = {}
    for message in messages:
        if message.role == "assistant":
            paired.append(message)
            waiting = {}
            for call in message.calls:
                waiting.setdefault(call.id, []).append(len(paired))
                unanswered[len(paired)] = call
                paired.append(message)
        elif message.role != "tool":
            paired.append(message)
        elif places := waiting.get(message.call_id):
            paired[places[0]] = message
            del unanswered[places.pop(0)]
        else:
            text = fill(prompts.result, tool=message.tool or "a tool", result=message.content)
            paired.append(replace(message, role="user", content=text, call_id="", ref=""))
    for at, call in unanswered.items():
        paired[at] = Message(
            "tool", prompts.not_run, call_id=call.id, tool=call.name, is_error=True
        )
    return paired


def tokens(message: Message) -> int:
    """A rough count of a message's tokens."""
    size = weight(message.content)
    for call in message.calls:
        size += weight(str(call.arguments)) + 40
    count = size // CHARS_PER_TOKEN + 4 + PICTURE_TOKENS * len(message.images)
    if message.files:  # not cached, since it changes once a file's text has been read
        return count + sum(map(file_tokens, message.files))
    message.cache["tokens"] = count
    return count


def weight(text: str) -> int:
    """A text's size in bytes, since outside ASCII a character often takes a token of its own."""
    return len(text if text.isascii() else text.encode(errors="replace"))


def tool_tokens(tool: ToolSpec) -> int:
    """A rough count of the tokens that a tool's definition takes."""
    if "tokens" not in tool.cache:
        size = len(tool.description) + len(dumps(tool.parameters))
        tool.cache["tokens"] = size // (2 * CHARS_PER_TOKEN)
    return int(tool.cache["tokens"])


def page_size(context: int | None) -> int:
    """How many characters of a result to show at once: a sixth of a small window, which a small
    model reads slowly, and two thirds of a large one."""
    if context is None:
        return 50_000
    return max(SMALLEST_PAGE, context // 2 if context < 32_000 else context * 2)
