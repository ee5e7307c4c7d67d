"""Reflection (Madaan et al., 2023): draft, critique, revise, and keep the best draft."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from string import Template
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, Field

from ponder.core.codec import as_text
from ponder.core.errors import PonderError, UnreadableReply, UsageError, describe_for_model
from ponder.core.messages import Call, Message
from ponder.core.prompts import fill
from ponder.engines.registry import resolve_worker
from ponder.engines.stage import Stage, attach, check_range, complete_stages, excerpt
from ponder.runtime import Engine, FlowStep, Report, Run, Worker
from ponder.tools.tool import call_off_loop

DRAFT = Stage(name="draft")
CRITIQUE = Stage(
    name="critique",
    prompt=(
        "Task: $task\n\n$evidence\nAnswer to review: $draft\n\n"
        "Judge the answer by these criteria: $criteria.\n"
        "Say briefly what to fix, if anything. Then score it from 0 (useless) to 1 (flawless)."
    ),
)
REVISE = Stage(
    name="revise",
    prompt=(
        "A review of your answer: $feedback\n"
        "Write an improved answer, in full. Do not repeat an action that is already done.\n"
        "The task: $task"
    ),
)
CRITERIA = ("correct", "complete", "clear")
FAILED = "It failed a check. $fault"
EVIDENCE_LENGTH = 2000


@dataclass(frozen=True)
class Verdict:
    """How a draft was judged. It is the `result` of a `reflection` step."""

    passed: bool
    """Whether the draft is accepted as the answer."""
    score: float
    """From 0 to 1. If no draft passes, the one with the highest score is returned."""
    feedback: str
    """What the reviser is told to fix."""


class _Critique(BaseModel):
    feedback: str
    score: Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True, kw_only=True)
class Reflect:
    """Drafts an answer, has it judged, and revises it until it passes.

    A model's critique of its own work is unreliable, so give `verify` a real check where you can.
    If no draft passes, the run stops as `unapproved` with the best one.
    """

    name: ClassVar[str] = "reflect"

    generator: str | Engine | Worker = "react"
    """The engine or agent that writes the drafts. It can call tools."""
    criteria: str | Sequence[str] = CRITERIA
    """What the critic judges a draft by."""
    quality_threshold: float = 0.8
    """The lowest score, from 0 to 1, that passes."""
    max_revisions: int = 3
    """The most drafts after the first."""
    verify: Callable[[Any], object] | None = None
    """Takes a draft. True or None accepts it; False, a reason or an exception refuses it.
    Either way the critic can't overrule it, and only advises on a draft that was refused."""
    drafter: Stage = DRAFT
    """Writes the first draft. Its prompt is added to the generator's instructions."""
    critic: Stage = CRITIQUE
    """Scores a draft. Its prompt can use `$task`, `$evidence`, `$draft` and `$criteria`."""
    reviser: Stage = REVISE
    """Writes each later draft. Its prompt can use `$feedback` and `$task`."""
    failed_prompt: str = FAILED
    """Tells the reviser that `verify` refused the draft. It can use `$fault`."""

    def __post_init__(self) -> None:
        complete_stages(self)
        check_range(self, 0, 1, of="quality_threshold")
        check_range(self, 0, of="max_revisions")

    async def __call__(self, run: Run) -> object:
        """Work on the task of `run`, and return the answer. An `Agent` calls this."""
        done: list[Message] = []  # so that a revision builds on the tools' work, not redoes it
        draft, best = await generate(run, self.generator, self.drafter), -1.0
        for revisions in range(self.max_revisions + 1):
            done += draft.exchanges
            verdict = await self._judge(run, draft, done)
            run.emit("reflection", verdict.feedback, result=verdict, stage=self.critic.name)
            if verdict.passed:
                return draft.output
            if verdict.score > best and draft.output is not None:
                best = verdict.score
                run.propose(draft.output)
            if revisions < self.max_revisions:
                draft = await revise(run, self.generator, draft, verdict, done, self.reviser)
        run.stop("unapproved")

    async def _judge(self, run: Run, draft: Report, done: Sequence[Message]) -> Verdict:
        if draft.status != "ok":
            return Verdict(False, 0, draft.text)
        fault = await check(run, self.verify, draft.output) if self.verify else None
        if self.verify and fault is None:
            return Verdict(True, 1, "It passed the check.")
        score, feedback = await critique(run, draft.output, self.criteria, done, self.critic)
        if fault is not None:
            return Verdict(False, score or 0, f"{fill(self.failed_prompt, fault=fault)} {feedback}")
        return Verdict(score is not None and score >= self.quality_threshold, score or 0, feedback)

    def flow(self) -> list[FlowStep]:
        """The engine's stages, as `Agent.explain` shows them."""
        generator = [resolve_worker(self.generator)]
        return [
            FlowStep(self.drafter.name, workers=generator),
            FlowStep(self.critic.name),
            FlowStep(self.reviser.name, back_to=self.critic.name, workers=generator),
        ]


async def generate(run: Run, generator: str | Engine | Worker, stage: Stage = DRAFT) -> Report:
    """Write a first draft. The stage's prompt is added to the generator's instructions."""
    stage = stage.over(DRAFT)
    return await _write(run, generator, run.messages, stage, stage.prompt)


async def revise(
    run: Run,
    generator: str | Engine | Worker,
    draft: Report,
    verdict: Verdict,
    done: Sequence[Message] = (),
    stage: Stage = REVISE,
) -> Report:
    """Write a new draft from the verdict on the last. `done` has the tool calls made so far."""
    stage = stage.over(REVISE)
    request = fill(stage.prompt, feedback=verdict.feedback, task=run.task)
    task = [*run.messages, *done, Message("assistant", draft.text), Message("user", request)]
    return await _write(run, generator, task, stage)


async def critique(
    run: Run,
    draft: object,
    criteria: str | Sequence[str] = CRITERIA,
    done: Sequence[Message] = (),
    stage: Stage = CRITIQUE,
) -> tuple[float | None, str]:
    """Ask the critic for a score and feedback. The score is None if its reply can't be read."""
    stage = stage.over(CRITIQUE)
    calls = {call.id: call for message in done for call in message.calls}
    results = [(calls.get(m.call_id) or Call(m.tool), m.content) for m in done if m.role == "tool"]
    request = fill(
        stage.prompt,
        task=run.task,
        evidence="".join(
            f"{call.name}: {excerpt(text, EVIDENCE_LENGTH)}\n" for call, text in results
        ),
        draft=as_text(draft),
        criteria=criteria if isinstance(criteria, str) else "; ".join(criteria),
    )
    shows_evidence = "evidence" in Template(stage.prompt).get_identifiers()
    long = attach(results, EVIDENCE_LENGTH) if shows_evidence else []
    chat = run.chat()
    if sum(message.role != "system" for message in chat.messages) > 1:
        chat.add(long)  # a follow-up can't be judged without the conversation that it follows
        chat.add(request)
    else:
        opening = [Message("user", run.task), *long] if long else []
        asked = Message("user", request, images=run.images, files=run.files)
        chat = run.chat(task=[*opening, asked])
    chat.steerable = False  # a draft that passes is the answer, and it has not seen the message
    try:
        review = await stage.ask(run, chat, _Critique)
    except UnreadableReply as error:
        run.diagnose("unreadable_critique", str(error), "Give the critic a stronger model.")
        return None, error.text
    return review.score, review.feedback


async def check(run: Run, verify: Callable[[Any], object], draft: object) -> str | None:
    """What `verify` finds wrong with a draft: None if nothing, and "" if it gives no reason."""

    async def fault() -> str | None:
        try:
            found = await call_off_loop(partial(verify, draft))
        except Exception as error:
            return _as_reason(error)
        if found is None or isinstance(found, bool | str):
            return "" if found is False else None if found is True else found or None
        # A list of errors or an exit code of 1 is true, and must not be taken for a pass.
        raise UsageError(
            f"verify must return True, False, None or a reason, not a {type(found).__name__}."
        )

    recorded: str | None = await run.once(fault)
    return recorded


def _as_reason(error: Exception) -> str:
    """An exception of `verify` for the reviser, without anything like a secret. An outage says
    nothing of the draft, so the reviser gets only its type."""
    if isinstance(error, OSError | ValueError | PonderError):
        return describe_for_model(error)
    return describe_for_model(ValueError(error)).replace("ValueError", type(error).__name__, 1)


async def _write(
    run: Run, generator: Any, task: Sequence[Message], stage: Stage, instructions: str = ""
) -> Report:
    return await run.delegate(
        resolve_worker(generator),
        task,
        output=None if run.output is str else run.output,  # None leaves an agent its own type
        history=True,
        instructions=instructions,
        model=stage.model,
        stage=stage.name,
    )
