"""When a thread outgrows the context, its oldest runs are seen through a summary."""

from __future__ import annotations

from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

from ponder.core.codec import as_text
from ponder.core.errors import UnreadableReply
from ponder.core.messages import Message
from ponder.core.model import Model
from ponder.runtime.chat import CHARS_PER_TOKEN, tokens
from ponder.runtime.history import History
from ponder.runtime.previews import page_size, preview
from ponder.runtime.scope import Scope

if TYPE_CHECKING:
    from ponder.runtime.run import Run

ASSUMED_CONTEXT = 100_000  # tokens, for a model that does not say


async def compact(scope: Scope, history: History) -> None:
    """Past half the context, summarise whole runs until the rest takes a quarter of it."""
    spec, journal = scope.frame.spec, scope.journal
    if not history.runs or not spec.models or "#1" in journal:
        return
    context = await _context(spec.models[0])
    page = page_size(context)
    shown = [[preview(m, page, spec.prompts) for m in run.messages] for run in history.runs]
    sizes = [sum(map(tokens, messages)) for messages in shown]
    if sum(sizes) <= context // 2 and "summary1" not in journal:
        return
    while (excess := sum(sizes) - context // 4) > 0:
        count = _batch(sizes, excess, room=context // 2)
        lines = [history.summary, *(_line(m) for messages in shown[:count] for m in messages)]
        text = _shortened("\n".join(filter(None, lines)), context * CHARS_PER_TOKEN * 2 // 3)
        key, through = journal.next_key("summary"), history.runs[count - 1].link
        summarise = partial(_summarise, spec.prompts.summarise, text)
        try:
            history.summary = await scope.child(key, through["run_id"]).enter(summarise)
        except UnreadableReply:
            return  # the view is trimmed instead
        journal.add("summary", key, text=history.summary, through=through)
        del history.runs[:count], shown[:count], sizes[:count]


async def _context(model: Model) -> int:
    try:
        return (await model.profile()).context or ASSUMED_CONTEXT
    except Exception:  # the first model call will report it, or fall back
        return ASSUMED_CONTEXT


def _batch(sizes: list[int], excess: int, room: int) -> int:
    """How many runs to summarise at once: enough to be rid of the excess, if that many fit."""
    totals = list(accumulate(sizes))
    enough = next(count for count, total in enumerate(totals, 1) if total >= excess)
    return max(1, min(enough, sum(total <= room for total in totals)))


async def _summarise(prompt: str, text: str, run: Run) -> str:
    chat = run.chat(task=f"{text}\n\n{prompt}")
    return str((await run.ask(chat, output=str, stage="summary")).answer)


def _line(message: Message) -> str:
    calls = " ".join(f"{call.name}({as_text(call.arguments)})" for call in message.calls)
    return f"{message.role}: {message.content} {calls}".strip()


def _shortened(text: str, size: int) -> str:
    """One run can be larger than the context. Its start and its end matter most."""
    return text if len(text) <= size else f"{text[: size // 2]}\n[...]\n{text[-size // 2 :]}"
