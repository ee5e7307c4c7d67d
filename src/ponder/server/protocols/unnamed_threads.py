"""Which run a request stands for, where a client sends nothing but its history.

A run's id is a hash of the history that it answers, so the next request leads back to it, and
goes on from what really happened there. Two conversations can begin alike, so only a thread's
latest run is continued in that thread. Any other branch gets a thread of its own.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import Any

from ponder.agent import Agent
from ponder.core.codec import as_text, decode
from ponder.core.errors import Busy, UnknownRun
from ponder.core.store import RunInfo
from ponder.journal.codec import stable_id
from ponder.journal.log import Journal
from ponder.runner.leases import stored_id
from ponder.server.access import Access
from ponder.server.protocols import turns
from ponder.server.protocols.messages import Said, as_task
from ponder.server.protocols.turns import Turn

RETRY_SECONDS = 600  # for which the same request, with no key, may be a retry of one that has ended

_MOST_TRIES, _MOST_QUESTIONS = 10, 10  # to look through for the run that a history goes on from


class UnnamedThread:
    """The conversation of a history that ends in a user message.

    `setting` is all else that tells one conversation from another, such as its system prompt.
    """

    def __init__(
        self, served: Access, agent: Agent[Any], history: Sequence[Said], setting: Sequence[object]
    ) -> None:
        self._served, self._agent, self._history = served, agent, history
        seed = stable_id(served.caller.user, agent.name, *setting, size=12)
        prints = (said.fingerprint() for said in history)
        _, *self._keys = accumulate(prints, partial(stable_id, size=12), initial=seed)

    async def send(self, *, is_retry: bool, idempotency_key: str | None, **options: Any) -> Turn:
        """The turn for the last message. `options` are for a new run."""
        served, key = self._served, self._keys[-1]
        key = stable_id(key, idempotency_key, size=12) if idempotency_key else key
        number, run = await self._last_try(key)
        if run:
            journal = await Journal.load(served.store, run.run_id)
            is_recent = time.time() - run.updated < RETRY_SECONDS
            is_again = is_recent and (is_retry or not turns.may_redo(journal))
            if is_again or idempotency_key or run.status in ("running", "paused"):
                return await turns.rejoin(served, journal)
        earlier, since = await self._locate()
        if earlier and (turn := await turns.answer_in_words(served, earlier, since)):
            return turn
        return await self._begin(_run_id(key, number + 1), earlier, since, options)

    async def _begin(
        self, run_id: str, earlier: Journal | None, since: Sequence[Said], options: Any
    ) -> Turn:
        served, agent = self._served, self._agent
        options |= {"agent": agent.name, "run_id": run_id, "on_pending": "keep"}
        # If some turns since were answered elsewhere, only the client's history has them.
        if not earlier or len(since) - 1 > len(turns.questions(earlier)):
            return Turn(agent, await served.start(as_task(self._history), thread=run_id, **options))
        task, thread = as_task(since[-1:]), earlier.start.thread
        options["after"] = earlier.run_id
        await turns.leave(served, earlier)
        latest = await served.runs(thread=thread, limit=1)
        if latest and latest[0].run_id in (earlier.run_id, await self._stored(run_id)):
            with suppress(Busy):
                return Turn(agent, await served.start(task, thread=thread, **options))
        return Turn(agent, await served.start(task, thread=run_id, **options))

    async def _locate(self) -> tuple[Journal | None, list[Said]]:
        """The run of the last earlier message that has one, and the user's messages after that."""
        history = self._history
        asked = [at for at, said in enumerate(history) if said.role == "user"][-_MOST_QUESTIONS:]
        for index in reversed(range(len(asked) - 1)):
            at, until = asked[index : index + 2]
            shown = "".join(said.text for said in history[at + 1 : until])
            if journal := await self._try_that_said(self._keys[at], shown):
                return journal, [history[each] for each in asked[index + 1 :]]
        return None, []

    async def _try_that_said(self, key: str, shown: str) -> Journal | None:
        """Of the runs for one history, that whose answer the client has, or else the last."""
        last, latest = (await self._last_try(key))[0], None
        for number in range(last, max(last - _MOST_TRIES, 0), -1):
            with suppress(UnknownRun):
                run_id = await self._stored(_run_id(key, number))
                journal = await Journal.load(self._served.store, run_id)
                output = journal.end and journal.end.output
                if output is not None and shown.strip().endswith(as_text(decode(output)).strip()):
                    return journal
                latest = latest or journal
        return latest

    async def _last_try(self, key: str) -> tuple[int, RunInfo | None]:
        """The latest run for a history, and its number. "Hello" can have had thousands."""
        low, high, last = 0, None, None
        while high is None or high - low > 1:
            number = 2 * low + 1 if high is None else (low + high) // 2
            if run := await self._served.store.info(await self._stored(_run_id(key, number))):
                low, last = number, run
            else:
                high = number
        return low, last

    async def _stored(self, run_id: str) -> str:
        return await stored_id(self._served.store, run_id, self._served.caller.user)


def _run_id(key: str, number: int) -> str:
    return f"chat-{key}-{number}"
