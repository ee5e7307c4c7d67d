"""How a conversation opens: one system prompt, then the history and the task."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ponder.core.codec import as_text
from ponder.core.messages import Message
from ponder.core.prompts import fill
from ponder.runtime.chat import Chat
from ponder.runtime.scope import Frame


def open_chat(
    frame: Frame, prompt: str, given: Sequence[Message], context: Any, documents: Any
) -> Chat:
    spec, prompts = frame.spec, frame.spec.prompts
    rules = "\n".join(f"- {rule}" for rule in spec.policy.rules)
    shown = "\n\n".join(map(as_text, documents or ()))
    parts = [
        prompt,
        spec.goal and fill(prompts.goal, goal=spec.goal),
        spec.instructions,
        rules and fill(prompts.rules, rules=rules),
        *frame.notes,
        None if context is None else fill(prompts.context, context=as_text(context)),
        shown and fill(prompts.documents, documents=shown),
        *(message.content for message in given if message.role == "system"),
    ]
    system = "\n\n".join(part for part in parts if part)
    opening = [Message("system", system)] if system else []
    return Chat([*opening, *(m for m in given if m.role != "system")], prompts)
