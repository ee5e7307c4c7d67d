"""The `on_input` hooks, which see what a user sends before it is stored or an agent reads it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NoReturn, TypeAlias

from ponder.core.codec import decode, encode
from ponder.core.errors import InputUnchecked, UsageError, describe
from ponder.core.messages import Attachment, Call, Image, Json, Message
from ponder.core.pauses import Answer, Reject, Respond
from ponder.core.verbatim import edited, verbatim
from ponder.journal.codec import digest, read_message, write_message
from ponder.journal.records import Start
from ponder.runtime.spec import Hooks, Spec

Source: TypeAlias = Literal["message", "answer", "history", "context", "document", "file"]

_OF_CLIENT = ("client_tools", "client_context")

UNREADABLE = "Sorry, I can't take pictures or scanned pages here. Please send the text."


class _Refused(BaseException):
    """Not an `Exception`, so that a hook's own `except` can't swallow it."""

    def __init__(self, verdict: Json) -> None:
        self.verdict = verdict


@dataclass(eq=False)
class InputContext:
    """The first argument of an `on_input` hook. There may be no run yet, so it has no effects."""

    agent: str
    """The name of the agent that uses the pack."""
    user: str | None
    """Who sent the text."""
    thread: str | None
    """The thread that it was sent to."""
    deps: Any
    """The `deps=` that the caller passed."""
    source: Source
    """What the text is: a "message", the "answer" to a question, an earlier message or result
    ("history"), the run's "context", a "document", or the name or text of a "file"."""
    _review: bool = field(default=False, init=False, repr=False)

    def stop(self, reason: str, *, notice: str | None = None) -> NoReturn:
        """Block the text. The agent ends as `stopped`, with the notice as its output."""
        raise _Refused({"reason": reason, "notice": notice})

    def require_review(self) -> None:
        """Have a person review the text, as the hooks leave it, before the agent reads it."""
        self._review = True


class Screen:
    """Passes the parts of one input through the `on_input` hooks of some packs, in order."""

    def __init__(self, packs: Sequence[Hooks], spec: Spec, start: Start, deps: Any) -> None:
        self._packs, self._withheld = packs, spec.prompts.withheld_text
        self._about = spec.name, start.user, start.thread, deps
        self._passes_images = all(pack.allow_images for pack in packs)
        self._doubted: list[tuple[str, str]] = []
        """Each text that needs a review, after the name of the part that it is in."""

    async def task(self, messages: Sequence[Message], start: Start) -> tuple[list[Message], Json]:
        """A task's messages, and the other fields of `Start` as the hooks leave them."""
        last = max(i for i, message in enumerate(messages) if message.role == "user")
        first = max((i + 1 for i in range(last) if messages[i].role == "assistant"), default=0)
        try:
            new = [
                await self._message(messages[at], "message", "" if at == last else f"message{at}")
                for at in range(first, last + 1)
            ]
            context = await self._stored(start.context, "context", "context")
            documents = start.documents and [
                await self._stored(each, "document", f"document{at}")
                for at, each in enumerate(start.documents)
            ]
            client = {name: await self._of_client(getattr(start, name)) for name in _OF_CLIENT}
        except _Refused as refusal:
            nothing = dict.fromkeys(("context", "documents", *_OF_CLIENT))
            return [Message("user", self._withheld)], nothing | {"verdict": refusal.verdict}
        parts, texts = [each[0] for each in self._doubted], [each[1] for each in self._doubted]
        verdict = {"review": "\n\n".join(texts), "parts": parts} if parts else None
        before, after = await self.past(messages[:first]), await self.past(messages[last + 1 :])
        rest = {"context": context, "documents": documents, "verdict": verdict, **client}
        return [*before, *new, *after], rest

    async def past(self, messages: Sequence[Message], source: Source = "history") -> list[Message]:
        """Messages that decide nothing: one that is blocked or needs a review is withheld."""
        shown = []
        for message in messages:
            self._doubted.clear()
            try:
                passed = await self._message(message, source)
            except _Refused:
                passed = None
            shown.append(passed if passed and not self._doubted else self._emptied(message))
        return shown

    async def answer(self, answer: Respond) -> Answer:
        """The answer to a question. One that is blocked or needs a review declines it."""
        try:
            value = await self._value(answer.value, "answer")
        except _Refused:
            return Reject(self._withheld, by=answer.by)
        if self._doubted:
            return Reject(self._withheld, by=answer.by)
        return replace(answer, value=value)

    async def _message(self, message: Message, source: Source, part: str = "") -> Message:
        """A message counts as one `part`. Without that, its text and each attachment do."""
        calls = [
            replace(call, arguments=await self._value(call.arguments, "history", part))
            for call in message.calls
        ]
        files, images = enumerate(message.files), enumerate(message.images)
        parts: Json = {
            "content": await self._value(message.content, source, part or "text"),
            "calls": tuple(c if isinstance(c.arguments, dict) else _bare(c) for c in calls),
            "reasoning": await self._value(message.reasoning, "history", part),
            "files": tuple([await self._file(f, part or f"file{at}") for at, f in files]),
            "images": tuple([await self._image(i, part or f"image{at}") for at, i in images]),
        }
        # The provider's own form and the stored record both hold the text as it was.
        same = replace(message, **parts) == message
        return message if same else replace(message, **parts, opaque=None, ref="")

    async def _file(self, file: Attachment, part: str) -> Attachment:
        if file.data and not file.text:
            self._check_may_go_unread()
        name, text = [await self._value(each, "file", part) for each in (file.name, file.text)]
        # A PDF can show more than its text has, so a model gets only what the hooks have read.
        data = file.data if self._passes_images and text == file.text else b""
        return replace(file, data=data, name=name, text=text)

    async def _image(self, image: Image, part: str) -> Image:
        self._check_may_go_unread()
        return replace(image, name=await self._value(image.name, "file", part))

    def _check_may_go_unread(self) -> None:
        if not self._passes_images:
            raise _Refused({"reason": "blocked", "notice": UNREADABLE})

    def _emptied(self, message: Message) -> Message:
        calls = tuple(map(_bare, message.calls))
        return Message(
            message.role, self._withheld, calls, call_id=message.call_id, tool=message.tool
        )

    async def _of_client(self, stored: Any) -> Any:
        """A client's tools or context. It is left out if it needs a review, or lost its form."""
        before = len(self._doubted)
        passed = await self._stored(stored, "context", "client")
        is_doubted, self._doubted = len(self._doubted) > before, self._doubted[:before]
        return passed if type(passed) is type(stored) and not is_doubted else None

    async def _stored(self, data: Any, source: Source, part: str) -> Any:
        passed = await self._value(value := decode(data), source, part)
        return data if passed is value else encode(passed)

    async def _value(self, value: Any, source: Source, part: str = "") -> Any:
        if value is None or value == "" or value == {}:
            return value
        context, text = InputContext(*self._about, source), verbatim(value)
        for pack in self._packs:
            assert pack.on_input
            try:
                text = await pack.on_input(context, text)
            except UsageError:
                raise
            except Exception as error:
                raise InputUnchecked(f"The pack {pack.name!r} failed: {describe(error)}") from error
            if not isinstance(text, str):
                raise UsageError(f"The on_input hook of {pack.name!r} must return text.")
        self._doubted += [(part, text)] if context._review else []
        return edited(value, text)


def _bare(call: Call) -> Call:
    return replace(call, arguments={})


async def screen(spec: Spec, start: Start, deps: Any) -> Start:
    """A new run as it may be stored. Raises `InputUnchecked` if a hook fails."""
    start.guarded = any(pack.before for pack in spec.packs) or None
    if not (packs := [pack for pack in spec.packs if pack.on_input]):
        return start
    given = [read_message(message, "") for message in start.messages]
    messages, rest = await Screen(packs, spec, start, deps).task(given, start)
    # So short that it tells a repeated task from another, but not what was redacted in it.
    sent = digest(start.messages, start.context, start.documents, size=2)
    return replace(start, messages=[*map(write_message, messages)], sent=sent, **rest)


async def screen_answer(spec: Spec, start: Start, deps: Any, answer: Answer) -> Answer:
    """A user's answer to a question, as it may be stored."""
    packs = [pack for pack in spec.packs if pack.on_input]
    if not (packs and isinstance(answer, Respond)):
        return answer
    return await Screen(packs, spec, start, deps).answer(answer)
