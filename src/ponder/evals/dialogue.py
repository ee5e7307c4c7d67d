"""Take an agent through a case: its first message, its follow-ups, and a simulated user."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from itertools import count
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from ponder.agent import Agent
from ponder.core.codec import as_text
from ponder.core.errors import RunError, UsageError
from ponder.core.events import PauseAnswered
from ponder.core.messages import Message
from ponder.core.outcome import Outcome
from ponder.core.pauses import Answer, Approve, Pause, Respond
from ponder.core.prompts import fill
from ponder.core.store import Store
from ponder.evals.cases import Case
from ponder.evals.comparison import cut_short
from ponder.runtime import ModelSource

PROMPT = (
    "You play a customer who is chatting with an assistant. About you:\n$scenario\n"
    "Write the customer's next short message. Answer what the assistant asks, using only the facts "
    "above. If the assistant has done what you came for, or says that it can't, you are done."
)
NEXT = "The chat so far:\n$chat\n\nWhat does the customer say next?"

T = TypeVar("T")


class Move(BaseModel):
    message: str
    done: bool


@dataclass(frozen=True)
class SimulatedUser:
    """A model that plays the user in the cases that have a `simulated_user`.

    Pass it to `compare` as `user=`. It sees only what a user would: the agent's answers and
    questions. `prompt` replaces its instructions, with the case's text as `$scenario`.
    """

    model: ModelSource
    _: KW_ONLY
    prompt: str = PROMPT
    max_messages: int = 12
    """The most messages that a user sends in one case. The trial is then scored as it stands."""

    def __post_init__(self) -> None:
        if self.max_messages < 2:
            raise UsageError("max_messages must be at least 2, since the task is the first.")
        self._agent("", None)  # a model that does not exist is reported now

    async def _next(self, case: Case, said: list[Message], run_id: str, store: Store) -> str | None:
        """The next message, or None if the user is done. Raises `RunError` if the model fails."""
        agent = self._agent(case.simulated_user or "", store)
        lines = (f"{'Customer' if m.role == 'user' else 'Assistant'}: {m.content}" for m in said)
        if await store.info(run_id):  # the stored chat may differ from the one said, by redaction
            outcome = await agent.resume(run_id)
        else:
            outcome = await agent.run(fill(NEXT, chat="\n".join(lines)), run_id=run_id)
        move = outcome.raise_for_status().output
        assert move is not None
        return None if move.done else move.message.strip() or None

    def _agent(self, scenario: str, store: Store | None) -> Agent[Move]:
        rules = fill(self.prompt, scenario=scenario)
        settings: Any = {"engine": "functions", "output": Move, "store": store}
        return Agent(self.model, name="simulated_user", instructions=rules, **settings)


@dataclass(eq=False)
class Dialogue:
    """One trial's conversation. Every turn is a stored run, so a second `hold` goes on with it."""

    agent: Agent[Any]
    case: Case
    run_id: str
    deps: Any
    user: SimulatedUser | None
    approve: bool
    outcomes: list[Outcome[Any]] = field(default_factory=list)
    said: list[Message] = field(default_factory=list)
    reused: bool = True
    """Whether the store had all of it."""
    broken: str = ""
    """Why the simulated user could not go on."""

    async def hold(self) -> None:
        """Send messages until the user has no more, or a turn pauses or fails."""
        message: str | None = self.case.task
        for number in count(1):
            if message is None:
                return
            self.said.append(Message("user", message))
            run_id = self.run_id + f"-turn{number}" * (number > 1)
            before = await self._store.info(run_id)
            outcome = await self._turn(message, run_id)
            self.reused &= before is not None and before == await self._store.info(run_id)
            self.outcomes.append(outcome)
            if outcome.status in ("paused", "error") or cut_short(outcome):
                return
            answer = "" if outcome.output is None else as_text(outcome.output)
            self.said.append(Message("assistant", answer))
            message = await self._next(self.said)

    @property
    def _store(self) -> Store:
        return cast(Store, self.agent.store)

    async def _turn(self, message: str, run_id: str) -> Outcome[Any]:
        case = self.case
        given: Any = {"context": case.context, "documents": case.documents, "user": case.as_user}
        given["thread"] = self.run_id if case.follow_ups or case.simulated_user else None
        outcome = await run_once(self.agent, message, run_id, deps=self.deps, **given)
        for event in outcome.trace:  # the questions that were answered before an interruption
            if isinstance(event, PauseAnswered) and isinstance(event.answer, Respond):
                self._note(event.pause, event.answer)
        while outcome.status == "paused":
            answers = {p.id: answer for p in outcome.pauses if (answer := await self._answer(p))}
            if not answers:
                break
            outcome = await self.agent.resume(run_id, answers, deps=self.deps, user=case.as_user)
        return outcome

    async def _answer(self, pause: Pause) -> Answer | None:
        if pause.kind == "approval" and self.approve:
            return Approve(by="ponder compare")
        if pause.kind != "question":
            return None
        if (reply := await self._next([*self.said, Message("assistant", pause.prompt)])) is None:
            return None
        self._note(pause, answer := Respond(reply))
        return answer

    def _note(self, pause: Pause, answer: Respond) -> None:
        if pause.kind == "question":
            self.said += [
                Message("assistant", pause.prompt),
                Message("user", as_text(answer.value)),
            ]

    async def _next(self, said: list[Message]) -> str | None:
        case, sent = self.case, sum(message.role == "user" for message in said)
        if sent <= len(case.follow_ups):
            return case.follow_ups[sent - 1]
        if not (self.user and case.simulated_user) or sent >= self.user.max_messages:
            return None
        try:
            return await self.user._next(case, said, f"{self.run_id}-user{sent + 1}", self._store)
        except RunError as error:
            self.broken = f"The simulated user failed. {error}"
            return None


async def run_once(agent: Agent[T], task: str, run_id: str, **options: Any) -> Outcome[T]:
    """Start the run with this id, return it if it has finished, or resume it if it has not."""
    known = await cast(Store, agent.store).info(run_id)
    outcome = await agent.run(task, run_id=run_id, **options)
    if known and known.status != "running" and (outcome.status == "paused" or cut_short(outcome)):
        return await agent.resume(run_id, deps=options.get("deps"), user=options.get("user"))
    return outcome
