"""Short ways to put a request to a model."""

import json
from dataclasses import replace

from ponder.core.messages import Message, ToolSpec
from ponder.core.model import Request

STOCK = ToolSpec(
    "stock",
    "How many of one product are in stock.",
    {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]},
)
TOTAL = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}


class Heard(list):
    """An `on_delta` that keeps what it is given."""

    def __call__(self, kind, text):
        self.append((kind, text))

    def joined(self, kind):
        """The pieces of one kind that were not withdrawn."""
        start = max((i for i, (k, _) in enumerate(self) if k == "restart"), default=0)
        return "".join(text for k, text in self[start:] if k == kind)


async def ask(model, *messages, heard=None, **fields):
    messages = [Message("user", m) if isinstance(m, str) else m for m in messages or ["Hello"]]
    return await model.complete(Request(messages, **fields), heard)


def stored(message):
    """A reply as it comes back from a journal: its arguments read, its opaque part through JSON."""
    calls = tuple(replace(call, arguments=arguments(call)) for call in message.calls)
    return replace(message, calls=calls, opaque=json.loads(json.dumps(message.opaque)))


def arguments(call):
    return json.loads(call.arguments) if isinstance(call.arguments, str) else call.arguments


def result(call, content, **fields):
    return Message("tool", content, call_id=call.id, tool=call.name, **fields)
