"""Reflection (Madaan et al., 2023): draft, critique, revise, and keep the best draft."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, Field

from ponder.core.codec import as_text
from ponder.core.errors import UnreadableReply, describe
from ponder.core.messages import Message
from ponder.core.prompts import fill
from ponder.engines.registry import resolve_worker
from ponder.engines.stage import Stage, check_range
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
EVIDENCE_LENGTH = 2000


@dataclass(frozen=True)
class Verdict:
    passed: bool
    score: float
    feedback: str


class _Critique(BaseModel):
    feedback: str
    score: Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True, kw_only=True)
class Reflect:
    name: ClassVar[str] = "reflect"

    generator: str | Engine | Worker = "react"
    criteria: str | Sequence[str] = CRITERIA
    quality_threshold: float = 0.8
    max_revisions: int = 3
    verify: Callable[[Any], object] | None = None
    """Takes a draft. True or None accepts it; False, a reason or an exception refuses it.
    Either way the critic can't overrule it, and only advises on a draft that was refused."""
    drafter: Stage = DRAFT
    critic: Stage = CRITIQUE
    reviser: Stage = REVISE

    def __post_init__(self) -> None:
        check_range(self, 0, 1, of="quality_threshold")
        check_range(self, 0, of="max_revisions")

    async def __call__(self, run: Run) -> object:
        done: list[Message] = []  # so that a revision builds on the tools' work, not redoes it
        draft, best = await generate(run, self.generator, self.drafter), -1.0
        for revisions in range(self.max_revisions + 1):
            done += draft.exchanges
            verdict = await self.judge(run, draft, done)
            if verdict.passed:
                return draft.output
            if verdict.score > best and draft.output is not None:
                best = verdict.score
                run.propose(draft.output)
            if revisions < self.max_revisions:
                draft = await revise(run, self.generator, draft, verdict, done, self.reviser)
        run.stop("unapproved")

    async def judge(self, run: Run, draft: Report, done: Sequence[Message]) -> Verdict:
        if draft.status != "ok":
            verdict = Verdict(False, 0, draft.text)
        else:
            fault = await check(run, self.verify, draft.output) if self.verify else None
            if self.verify and fault is None:
                verdict = Verdict(True, 1, "It passed the check.")
            else:
                score, feedback = await critique(
                    run, draft.output, self.criteria, done, self.critic
                )
                passed = not fault and score is not None and score >= self.quality_threshold
                verdict = Verdict(passed, score or 0, f"{fault or ''} {feedback}".strip())
        run.emit(
            "reflection", verdict.feedback, result=verdict, stage=self.critic.over(CRITIQUE).name
        )
        return verdict

    def flow(self) -> list[FlowStep]:
        generator, critic = [resolve_worker(self.generator)], self.critic.over(CRITIQUE).name
        return [
            FlowStep(self.drafter.over(DRAFT).name, workers=generator),
            FlowStep(critic),
            FlowStep(self.reviser.over(REVISE).name, back_to=critic, workers=generator),
        ]


async def generate(run: Run, generator: str | Engine | Worker, stage: Stage = DRAFT) -> Report:
    """A first draft. The stage's prompt is added to the generator's instructions."""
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
    """A score and feedback. The score is None if the critique could not be read."""
    stage = stage.over(CRITIQUE)
    results = (f"{m.tool}: {m.content[:EVIDENCE_LENGTH]}\n" for m in done if m.role == "tool")
    request = fill(
        stage.prompt,
        task=run.task,
        evidence="".join(results),
        draft=as_text(draft),
        criteria=criteria if isinstance(criteria, str) else "; ".join(criteria),
    )
    try:
        review = await stage.ask(run, run.chat(task=request), _Critique)
    except UnreadableReply as error:
        run.diagnose("unreadable_critique", str(error), "Give the critic a stronger model.")
        return None, error.text
    return review.score, review.feedback


async def check(run: Run, verify: Callable[[Any], object], draft: object) -> str | None:
    """What `verify` finds wrong with a draft, if anything."""

    async def fault() -> str | None:
        try:
            found = await call_off_loop(partial(verify, draft))
        except Exception as error:
            found = describe(error)
        if isinstance(found, str):
            return f"It failed a check: {found}" if found else None
        return None if found is None or found else "It failed a check."

    recorded: str | None = await run.once(fault)
    return recorded


async def _write(
    run: Run, generator: Any, task: Sequence[Message], stage: Stage, instructions: str = ""
) -> Report:
    return await run.delegate(
        resolve_worker(generator),
        task,
        output=run.output,
        history=True,
        instructions=instructions,
        model=stage.model,
        stage=stage.name,
    )
