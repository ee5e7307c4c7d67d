"""Which run a request stands for, where a client names its thread and gives each message an id.

Such a client sends its whole history every time. The thread in the store is the truth, and the
history only says where in it the client is. A run's id is made of its message's id and content,
so the same request finds the same run, on any server and after any restart.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ponder.agent import Agent
from ponder.core.errors import UnknownRun, UsageError
from ponder.core.pauses import Answer
from ponder.core.store import RunInfo
from ponder.journal.codec import stable_id
from ponder.journal.log import Journal
from ponder.server.access import Access
from ponder.server.errors import Refusal
from ponder.server.protocols import turns
from ponder.server.protocols.messages import Said, as_task, last_asked
from ponder.server.protocols.turns import Turn

_RUN_ID = re.compile(r"msg-(?P<message>[0-9a-f]{20})-(?P<content>[0-9a-f]{12})-(?P<number>\d+)")


class NamedThread:
    """A thread of the caller's, and the runs in it that chat clients began, the newest first."""

    def __init__(self, served: Access, agent: Agent[Any], name: str, runs: list[RunInfo]) -> None:
        self._served, self._agent, self._name, self._is_new = served, agent, name, not runs
        self.runs = [run for run in runs if _RUN_ID.match(run.run_id)]
        self._tries: dict[str, list[RunInfo]] = {}  # by message
        for run in self.runs:
            self._tries.setdefault(_part(run, "message"), []).append(run)

    @classmethod
    async def load(cls, served: Access, agent: str | None, name: str) -> NamedThread:
        return cls(served, served.agent(agent), name, await served.runs(thread=name))

    async def locate(self, history: Sequence[Said]) -> tuple[Journal | None, list[Said]]:
        """The run of the last message that has one, and the user's messages after that."""
        since: list[Said] = []
        replies: list[str] = []  # the ids that we gave them begin with their run's
        for said in reversed(history):
            if said.role == "assistant":
                replies.append(said.id.partition(":")[0])
            elif tries := self._tries.get(self._message_key(said)):
                run = next((each for each in tries if each.run_id in replies), tries[0])
                return await Journal.load(self._served.store, run.run_id), since[::-1]
            else:
                since.append(said)
        return None, since[::-1]

    async def answer(self, history: Sequence[Said], answers: Mapping[str, Answer]) -> Turn:
        """Answer pauses of the run that a history ends in."""
        journal, _ = await self.locate(history)
        if journal is None:
            raise UsageError("Nothing in this conversation waits for an answer.")
        return await turns.answer(self._served, journal, answers)

    async def send(
        self,
        history: Sequence[Said],
        *,
        redo: bool,
        answers_in_words: bool = False,
        results: Mapping[str, Answer] | None = None,
        **options: Any,
    ) -> Turn:
        """The turn for a history's last user message. `options` are for a new run.

        Args:
            redo: If the message has a reply, the client would like another.
            answers_in_words: A new message answers the question that a run has open.
            results: What the client's tools gave, by call id.
        """
        served, asked = self._served, history[: last_asked(history) + 1]
        journal, since = await self.locate(history)
        if journal is None:
            return await self._begin(asked, "" if self._is_new else None, options)
        if since:
            if answers_in_words and (turn := await turns.answer_in_words(served, journal, since)):
                return turn
            await turns.leave(served, journal)
            is_latest = journal.run_id == self.runs[0].run_id
            return await self._begin(asked, None if is_latest else journal.run_id, options)
        if _part(journal.info(), "content") == self._content_key(asked[-1]):
            if answers := turns.tool_answers(journal, results or {}):
                return await turns.answer(served, journal, answers)
            if not (redo and turns.may_redo(journal)):
                return await turns.rejoin(served, journal)
        start = journal.start
        before = start.follows if start.after is None else start.after
        is_there = before and await served.store.info(before["run_id"])
        return await self._begin(asked, before["run_id"] if before and is_there else "", options)

    async def _begin(self, asked: Sequence[Said], after: str | None, options: Any) -> Turn:
        """Start a run after the thread's last, or after the run `after`. If that is empty, the
        client's history is all that there is to go on."""
        first = len(asked) - 1 if after != "" else 0
        while first and self._is_unheard(asked[first - 1]):  # its request never arrived
            first -= 1
        task, key = as_task(asked[first:]), self._message_key(asked[-1])
        for run in self.runs if after is not None else ():
            if run.run_id == after:
                break
            if run.status in ("running", "paused"):  # the client has taken its message back
                with suppress(UnknownRun, Refusal):
                    await self._served.cancel(run.run_id)
        tried = (int(_part(run, "number")) for run in self._tries.get(key, ()))
        run_id = await self._served.start(
            task,
            agent=self._agent.name,
            thread=self._name,
            run_id=f"msg-{key}-{self._content_key(asked[-1])}-{max(tried, default=0) + 1}",
            after=None if self._is_new else after,
            on_pending="keep",
            on_busy="queue",
            **options,
        )
        return Turn(self._agent, run_id)

    def _is_unheard(self, said: Said) -> bool:
        return said.role == "user" and self._message_key(said) not in self._tries

    def _message_key(self, said: Said) -> str:
        return stable_id(self._served.caller.user, self._name, said.id, size=10)

    def _content_key(self, said: Said) -> str:
        return stable_id(self._agent.name, said.fingerprint(), size=6)


def _part(run: RunInfo, name: str) -> str:
    found = _RUN_ID.match(run.run_id)
    assert found
    return found[name]
