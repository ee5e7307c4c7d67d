"""When a thread outgrows the context, its oldest runs are seen through a summary."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from ponder.core.codec import as_text
from ponder.core.errors import ModelError, UnreadableReply
from ponder.core.messages import Message
from ponder.runtime.chat import CHARS_PER_TOKEN, tokens
from ponder.runtime.history import History
from ponder.runtime.previews import page_size, preview
from ponder.runtime.scope import Scope

if TYPE_CHECKING:
    from ponder.runtime.run import Run

ASSUMED_CONTEXT = 100_000  # tokens, for a model that does not say


async def compact(scope: Scope, history: History) -> None:
    """Past half the context, summarise whole runs until the rest takes a quarter of it."""
    spec = scope.frame.spec
    if not history.runs or not spec.models or "#1" in scope.journal:
        return
    context = ASSUMED_CONTEXT
    with suppress(ModelError):  # the first model call will report it, or fall back
        context = (await spec.models[0].profile()).context or context
    shown = {
        run_id: [preview(message, page_size(context), spec.prompts) for message in added]
        for run_id, added in history.runs.items()
    }
    sizes = {run_id: sum(map(tokens, added)) for run_id, added in shown.items()}
    if sum(sizes.values()) <= context // 2:
        return
    while sum(sizes.values()) > context // 4:
        batch, size = list[str](), 0
        for run_id in sizes:
            if batch and (
                size + sizes[run_id] > context // 2 or _left(sizes, size) <= context // 4
            ):
                break
            batch.append(run_id)
            size += sizes[run_id]
        lines = [history.summary, *(_line(m) for run_id in batch for m in shown[run_id])]
        text = _shortened("\n".join(filter(None, lines)), context * CHARS_PER_TOKEN * 2 // 3)
        try:
            history.summary = await scope.child("summary", batch[-1]).enter(
                partial(_summarise, spec.prompts.summarise, text)
            )
        except UnreadableReply:
            return  # the view is trimmed instead
        scope.journal.add(
            "summary", f"summary:{batch[-1]}", text=history.summary, through=batch[-1]
        )
        for run_id in batch:
            del history.runs[run_id], sizes[run_id]


async def _summarise(prompt: str, text: str, run: Run) -> str:
    chat = run.chat(task=f"{text}\n\n{prompt}")
    return str((await run.ask(chat, output=str, stage="summary")).answer)


def _left(sizes: dict[str, int], taken: int) -> int:
    return sum(sizes.values()) - taken


def _line(message: Message) -> str:
    calls = " ".join(f"{call.name}({as_text(call.arguments)})" for call in message.calls)
    return f"{message.role}: {message.content} {calls}".strip()


def _shortened(text: str, size: int) -> str:
    """One run can be larger than the context. Its start and its end matter most."""
    return text if len(text) <= size else f"{text[: size // 2]}\n[...]\n{text[-size // 2 :]}"
