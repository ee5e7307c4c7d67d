"""What a chat template can do, found by having llama.cpp render a conversation through it.

Its source can't tell: many a template lists the tools, and then leaves earlier calls out.
"""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ponder.core.codec import Number, dumps, encode, plain
from ponder.core.messages import Call, Json, Message

Render: TypeAlias = Callable[[bytes], Awaitable[str | None]]
"""Gives the prompt for a request's body, or None if the server won't."""

_ABOUT, _ARGUMENT, _RESULT = "Finds a parcel.", "PX-90417", "In Tromso."
_TOOL = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
_TOOLS = [
    {"type": "function", "function": {"name": "track", "description": _ABOUT, "parameters": _TOOL}}
]
_CALL = Call("track", {"code": _ARGUMENT}, "abcdefghi")
_REMINDER = "When one of the tools can do what is asked, reply with nothing but {} and {}."
_SYSTEM = {"role": "system", "content": "Be brief."}
_QUESTION = {"role": "user", "content": "Where is my parcel?"}


@dataclass(frozen=True, slots=True)
class CallForm:
    """How a model writes tool calls in its text: each between two tags, or as a list after one."""

    opening: str
    closing: str = ""
    reminder: str = ""
    """For the system prompt, if the template names the form only where it is given none."""

    @property
    def listed(self) -> bool:
        """Whether the calls are one list. Its tag is a control token, which llama.cpp withholds."""
        return not self.closing

    def write(self, message: Message) -> Message:
        """Return a message with its calls in its text."""
        calls = [{"name": c.name, "arguments": plain(encode(c.arguments))} for c in message.calls]
        if self.listed:
            blocks = [self.opening + json.dumps(calls, ensure_ascii=False)]
        else:
            each = (json.dumps(call, ensure_ascii=False) for call in calls)
            blocks = [f"{self.opening}\n{call}\n{self.closing}" for call in each]
        return Message("assistant", "\n".join(filter(None, [message.content, *blocks])))

    def read(self, message: Message) -> Message:
        """Return a reply with the calls that end its text as its `calls`."""
        text = message.content
        at = self.start(text)
        try:
            calls = tuple(_call(item) for item in self._items(text[at:].strip()))
        except (ValueError, RecursionError):
            return message
        return replace(message, content=text[:at].strip(), calls=calls) if calls else message

    def start(self, text: str) -> int:
        """Return the position from which a reply, or the start of one, may be calls."""
        if self.listed and text.lstrip().startswith("["):
            return 0
        if (at := text.find(self.opening)) >= 0:
            return at
        at = text.rfind(self.opening[0])
        return at if at >= 0 and self.opening.startswith(text[at:]) else len(text)

    def _items(self, text: str) -> Sequence[Any]:
        if self.listed:
            found = json.loads(text.removeprefix(self.opening), parse_float=Number)
            return found if isinstance(found, list) else [found]
        items = []
        while text:
            if not text.startswith(self.opening):
                raise ValueError("prose follows a call")
            text = text.removeprefix(self.opening).lstrip()
            item, end = json.JSONDecoder(parse_float=Number).raw_decode(text)
            items.append(item)
            text = text[end:].lstrip().removeprefix(self.closing).lstrip()
        return items


FORMS = (CallForm("<tool_call>", "</tool_call>"), CallForm("<|tool_call|>"))


def _call(item: Any) -> Call:
    match item:
        case {"name": str(name), "arguments": dict() | str() as arguments}:
            return Call(name, arguments)
    raise ValueError("not a call")


async def carries_calls(render: Render, form: CallForm | None = None) -> bool | None:
    """Whether the tools, an earlier call and its result all reach the model; None if unknown."""
    function = {"name": _CALL.name, "arguments": dumps(_CALL.arguments).decode()}
    made: Json = {"tool_calls": [{"id": _CALL.id, "type": "function", "function": function}]}
    if form:
        made = {"content": form.write(Message("assistant", "", (_CALL,))).content}
    result = {"role": "tool", "tool_call_id": _CALL.id, "content": _RESULT}
    messages = [_SYSTEM, _QUESTION, {"role": "assistant", "content": ""} | made, result]
    prompt = await render(dumps({"messages": messages, "tools": _TOOLS}))
    return None if prompt is None else all(p in prompt for p in (_ABOUT, _ARGUMENT, _RESULT))


async def own_form(render: Render) -> CallForm | None:
    """Return the form that a template asks its model to call in, if calls can go back in it."""
    prompt = await render(dumps({"messages": [_QUESTION], "tools": _TOOLS})) or ""
    form = next((form for form in FORMS if form.opening in prompt), None)
    if not (form and await carries_calls(render, form)):
        return None
    prompt = await render(dumps({"messages": [_SYSTEM, _QUESTION], "tools": _TOOLS})) or ""
    if form.opening in prompt:
        return form
    what = "a JSON list of calls" if form.listed else f"the call as JSON, and {form.closing}"
    return replace(form, reminder=_REMINDER.format(form.opening, what))


async def can_think(render: Render) -> bool:
    """Whether a template has a switch for thinking, or always opens a thought."""
    on, off = [
        await render(dumps({"messages": [_SYSTEM, _QUESTION], "chat_template_kwargs": switch}))
        for switch in ({"enable_thinking": True}, {"enable_thinking": False})
    ]
    return on != off or bool(re.search(r"<think>\s*$", on or ""))
