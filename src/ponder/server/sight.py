"""What a caller is shown of a run. An operator sees it whole, and a customer the conversation."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing

from ponder.core.codec import dumps
from ponder.core.events import Restart, TextDelta
from ponder.core.messages import Json
from ponder.core.store import RunInfo
from ponder.journal.log import Journal
from ponder.server import views
from ponder.server.access import Access
from ponder.server.errors import FAILED, detail
from ponder.server.feeds import PING, Standing, Update

NOT_YOURS = "from a page, a document or a message by someone else; you never said it"
WITH_STAFF = "This waits for our staff."

# Lists of what is shown, so that a field that is added later stays with the operators.
_OF_RUN = (*views.field_names(RunInfo), "output", "stop_reason", "seconds")
_OF_PAUSE = ("id", "run_id", "kind", "staff", "deadline", "user", "thread")
_OF_OWN_PAUSE = (*_OF_PAUSE, "agent", "prompt", "tool", "arguments", "options", "schema", "answers")


async def run(access: Access, run_id: str) -> Json:
    journal = await Journal.load(access.store, run_id)
    return views.run(journal) if access.caller.is_operator else customers_run(journal)


def stream(
    access: Access, run_id: str, after: int, follow: bool, drafts: bool
) -> AsyncGenerator[bytes, None]:
    """A run's server-sent events. A customer gets the answer's deltas, and how the run stands."""
    if drafts:
        access.operators_only("see drafts")
    if access.caller.is_operator:
        return access.feeds.stream(run_id, after, follow, drafts)
    return _customers_stream(access, run_id, follow)


def customers_run(journal: Journal) -> Json:
    whole = views.run(journal)
    pauses = [*map(customers_pause, whole["pauses"])]
    return {name: whole[name] for name in _OF_RUN} | {
        "error": whole["error"] and FAILED,
        "pauses": pauses,
    }


def customers_pause(pause: Json) -> Json:
    """A pause for staff may hold a draft, or a call that the customer is not to know of."""
    if pause["staff"]:
        return {name: pause[name] for name in _OF_PAUSE} | {"prompt": WITH_STAFF, "answers": []}
    confirms = {"answers": ["approve", "reject"]} if pause["kind"] == "approval" else {}
    warnings = [_customers_source(each) for each in pause["sources"] if each["untrusted"]]
    return {name: pause[name] for name in _OF_OWN_PAUSE} | confirms | {"sources": warnings}


def _customers_source(source: Json) -> Json:
    """Whoever confirms a call is warned of a value, but not shown what the agent has read."""
    shown = {name: source[name] for name in ("argument", "value", "kind", "untrusted")}
    return dict.fromkeys(source) | shown | {"description": NOT_YOURS}


def customers_answer(pause: Json, answer: Json) -> Json:
    """Staff's names, reasons and edits stay with staff, even where they answer a user's pause."""
    if pause["staff"]:
        return {"answer": "respond", "value": None}
    if answer["by"] == pause["user"]:
        return answer
    return {"answer": answer["answer"]} | ({"value": None} if "value" in answer else {})


async def _customers_stream(
    access: Access, run_id: str, follow: bool
) -> AsyncGenerator[bytes, None]:
    answers: set[str] = set()  # the keys of the model calls whose text was passed on

    def frame(update: Update) -> bytes:
        if isinstance(update, Standing):
            return _frame("run", customers_run(update.journal))
        match update.event:
            case TextDelta(final=True, key=key, text=text):
                answers.add(key)
                return _frame("text_delta", {"key": key, "text": text, "final": True})
            case Restart(key=key) if key in answers:
                return _frame("restart", {"key": key})
        return b""

    try:
        async with aclosing(access.feeds.follow(run_id, until_ok=follow)) as feed:
            async for updates in feed:
                yield b"".join(map(frame, updates)) or PING
    except Exception as error:
        yield b"event: error\ndata: %s\n\n" % dumps({"detail": detail(error, for_operator=False)})


def _frame(name: str, data: Json) -> bytes:
    named = data if name == "run" else {"event": name, **data}
    return b"event: %s\ndata: %s\n\n" % (name.encode(), dumps(named))
