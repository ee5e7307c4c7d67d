"""Going on with a run that a client has begun: retries, answers, and the results of its tools."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ponder.agent import Agent
from ponder.core.codec import decode
from ponder.core.errors import Busy, UsageError
from ponder.core.pauses import Answer, Pause, Respond
from ponder.journal.log import Journal
from ponder.journal.records import Answered, Waiting
from ponder.journal.views import open_pauses, read_pause
from ponder.runtime.clients import call_in
from ponder.server.access import Access
from ponder.server.protocols import replies
from ponder.server.protocols.messages import Said


@dataclass(frozen=True, slots=True)
class Turn:
    """The part of a run that is the reply to one request."""

    agent: Agent[Any]
    run_id: str
    after: int = 0
    """The id of the last event that belongs to earlier replies."""

    def reply(
        self, served: Access, *, approvals: bool = True
    ) -> AsyncGenerator[list[replies.Part], None]:
        """Its parts. Without `approvals`, the caller is not asked for any."""
        is_operator = served.caller.is_operator

        def may_answer(pause: Pause) -> bool:
            return (is_operator or not pause.staff) and (approvals or pause.kind == "question")

        return replies.reply(
            served.feeds, self.agent, self.run_id, may_answer, self.after, for_operator=is_operator
        )


def may_redo(journal: Journal) -> bool:
    """Whether another run for the same message could repeat nothing, and overtake nothing."""
    is_open = journal.info().status in ("running", "paused")
    return not (is_open or any(call.took_effect for call in journal.side_effects))


async def rejoin(served: Access, journal: Journal, after: int = 0) -> Turn:
    """The reply of a run that was asked for again. If it had failed, it goes on from there."""
    run = journal.info()
    if run.status == "error":
        with suppress(Busy, UsageError):  # its thread has moved on, so the failure stands
            await served.resume(run.run_id, {})
    return Turn(served.agent_of(run), run.run_id, after)


async def answer(served: Access, journal: Journal, answers: Mapping[str, Answer]) -> Turn:
    """Answer a run's pauses. Where one has an answer already, the reply shows what came of that."""
    known = {read_pause(journal, each).id for each in journal.of_kind(Waiting)}
    if strange := answers.keys() - known:
        raise UsageError(f"Nothing in this conversation has the id {min(strange)!r} to answer.")
    fresh = {pause.id: answers[pause.id] for pause in open_pauses(journal) if pause.id in answers}
    after = replies.resumed_at(journal, fresh or answers)
    if not fresh:
        return await rejoin(served, journal, after)
    await served.resume(journal.run_id, fresh)
    return Turn(served.agent_of(journal.info()), journal.run_id, after)


def tool_answers(journal: Journal, results: Mapping[str, Answer]) -> dict[str, Answer]:
    """Results by call id, as answers by pause id. Only those of the client's own tools count."""
    asked = (each for each in journal.of_kind(Waiting) if call_in(each))
    ids = ((replies.call_id(journal.run_id, each.key), each) for each in asked)
    return {read_pause(journal, each).id: results[id_] for id_, each in ids if id_ in results}


def questions(journal: Journal) -> list[Waiting]:
    """What a run has asked its user, in order."""
    return [q for q in journal.of_kind(Waiting) if q.pause == "question" and not call_in(q)]


async def answer_in_words(served: Access, journal: Journal, since: Sequence[Said]) -> Turn | None:
    """Take the last of the user's messages `since` a run began as the answer to its question.

    None if the run has asked nothing that it can be the answer to.
    """
    asked, said = questions(journal), since[-1]
    given = [each for question in asked if (each := journal.get(Answered, question.key))]
    if len(since) <= len(given):  # it was sent before, or else someone has answered otherwise
        question, is_same = asked[len(since) - 1], decode(given[len(since) - 1].value) == said.text
    elif len(given) < len(asked):
        question, is_same = next(q for q in asked if not journal.get(Answered, q.key)), True
    else:
        return None
    if not is_same or said.files:
        return None
    return await answer(served, journal, {read_pause(journal, question).id: Respond(said.text)})


async def leave(served: Access, journal: Journal) -> None:
    """Cancel a run that waits only for tools of a client which has moved on without them."""
    if (pauses := journal.open_pauses()) and all(map(call_in, pauses)):
        await served.cancel(journal.run_id)
