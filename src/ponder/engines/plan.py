"""Plan and execute (Wang et al., 2023), with steps run as a graph (Kim et al., 2023)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, Field

from ponder.core.codec import as_text
from ponder.core.errors import ToolError, UnreadableReply
from ponder.core.messages import Call
from ponder.core.pauses import Approve, Respond
from ponder.core.prompts import fill
from ponder.core.schema import sketch_fields
from ponder.engines.graph import Progress, Task, faults, read_plan, written_plan
from ponder.engines.registry import resolve_worker
from ponder.engines.stage import Stage, check_range
from ponder.runtime import Branches, Chat, Engine, FlowStep, Run, Worker

PLAN = Stage(
    name="plan",
    prompt=(
        "Plan the task in as few steps as it needs, at most $max_steps. A step either calls one "
        "tool with its arguments, or has no tool and is handed to an assistant. $dependencies"
        "Add no step for writing the final answer.\nTools:\n$tools"
    ),
)
DEPENDENCIES = 'To use the result of step 1, write "{{1}}", or "{{1.field}}" for a part of it. '
EXECUTE = Stage(
    name="execute", prompt="This is one step towards: $task\n$results\nDo only this: $step"
)
REPLAN = Stage(
    name="replan",
    prompt="Progress:\n$progress\n$feedback\nPlan only what is left, in a way that will work.",
)
REVIEW = Stage(
    name="review",
    prompt="Results:\n$progress\n\nFrom 0 to 1, how confident are you that they complete the task?",
)
SYNTHESISE = Stage(
    name="synthesise",
    prompt="Results:\n$progress\n\nFrom these results, answer the task. Say so if a part failed.",
)
UNSOUND = "That plan can't run. $faults Write it again."
REJECTED = "The plan was rejected, so it was not carried out."
PLAN_TRIES = 3


class _Review(BaseModel):
    missing: str = ""
    confidence: Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True, kw_only=True)
class PlanAndExecute:
    name: ClassVar[str] = "plan"

    max_steps: int = 10
    """In one plan."""
    executor: str | Engine | Worker = "react"
    """Does each step that is not a direct tool call."""
    parallel: bool = True
    """With False, steps run in order, and each sub-task sees all the results before it."""
    max_parallel: int = 8
    step_timeout: float | None = None
    allow_dependencies: bool = True
    describe_tools: bool = True
    """With False, the planner sees only the tools' names."""
    approve_plan: bool = False
    """Pause before each plan runs. A reason or a response asks for a new plan."""
    replan_on_failure: bool = True
    replan_threshold: float | None = None
    """If set, the results are reviewed, and a confidence under this asks for a new plan."""
    max_replans: int = 2
    planner: Stage = PLAN
    execution: Stage = EXECUTE
    reviewer: Stage = REVIEW
    replanner: Stage = REPLAN
    synthesiser: Stage = SYNTHESISE
    dependencies_prompt: str = DEPENDENCIES
    unsound_prompt: str = UNSOUND

    def __post_init__(self) -> None:
        check_range(self, 1, of="max_steps max_parallel")
        check_range(self, 0, of="max_replans")
        check_range(self, 0.001, of="step_timeout")
        check_range(self, 0, 1, of="replan_threshold")

    async def __call__(self, run: Run) -> object:
        progress = Progress()
        trouble = await self._pursue(run, progress)
        answer = await synthesise(run, progress, self.synthesiser)
        if trouble:
            run.stop(trouble, answer)
        return answer

    def flow(self) -> list[FlowStep]:
        execution = self.execution.over(EXECUTE).name
        steps = [
            FlowStep(self.planner.over(PLAN).name),
            FlowStep(execution, workers=[resolve_worker(self.executor)], acts=True),
        ]
        if self.replan_threshold is not None:
            steps.append(FlowStep(self.reviewer.over(REVIEW).name))
        last = [steps[-1].stage]
        if self.max_replans:
            steps.append(FlowStep(self.replanner.over(REPLAN).name, back_to=execution))
        return [*steps, FlowStep(self.synthesiser.over(SYNTHESISE).name, needs=last)]

    async def _pursue(self, run: Run, progress: Progress) -> str | None:
        """Plan, execute and replan. Returns the stop reason if the task is left undone."""
        planner = stage = self.planner.over(PLAN)
        chat = run.chat(self._prompt(run, planner))
        for _ in range(self.max_replans + 1):
            written = await make_plan(run, chat, progress, self, stage)
            if written is None or progress.tried(written):
                return "invalid_plan" if written is None else "same_plan"
            plan = adopt(run, written, progress, stage.name)
            feedback = await approve(run, plan, progress) if self.approve_plan and plan else None
            if feedback is None:
                await execute(run, plan, progress, self)
            if all(progress.done(task.id) for task in plan):
                feedback = await review(run, progress, self.replan_threshold, self.reviewer)
                if feedback is None:
                    return None
            elif feedback is None and not self.replan_on_failure:
                return "step_failed"
            stage = self.replanner.over(replace(REPLAN, model=planner.model))
            chat.add(fill(stage.prompt, progress=progress.summary(), feedback=feedback or ""))
        return "max_replans"

    def _prompt(self, run: Run, planner: Stage) -> str:
        lines = [
            f"- {tool.name}({sketch_fields(tool.spec.parameters, notes=True)}): {tool.description}"
            if self.describe_tools
            else f"- {tool.name}"
            for tool in run.tools
        ]
        return fill(
            planner.prompt,
            max_steps=self.max_steps,
            tools="\n".join(lines) or "(none)",
            dependencies=self.dependencies_prompt if self.allow_dependencies else "",
        )


DEFAULTS = PlanAndExecute()


async def make_plan(
    run: Run,
    chat: Chat,
    progress: Progress,
    options: PlanAndExecute = DEFAULTS,
    stage: Stage = PLAN,
) -> list[Task] | None:
    """A plan that can run, or None if the model writes no such plan."""
    tools = {tool.name: tool for tool in run.tools}
    form = written_plan(tuple(tools), options.max_steps, options.allow_dependencies)
    for _ in range(PLAN_TRIES):
        try:
            plan = read_plan(await stage.ask(run, chat, form))
        except UnreadableReply as error:
            wrong = [str(error)]
            break
        if not (wrong := faults(plan, tools, progress, options.allow_dependencies)):
            return plan
        chat.add(fill(options.unsound_prompt, faults=" ".join(wrong)))
    run.diagnose("invalid_plan", " ".join(wrong), "Give the planner a stronger model.")
    return None


def adopt(run: Run, written: Sequence[Task], progress: Progress, stage: str = "plan") -> list[Task]:
    """Put a plan in the trace, and return its steps that are still to do."""
    plan = progress.adopt(written)
    run.emit("plan", outline(plan), result=[progress.steps[t.id] for t in plan], stage=stage)
    return plan


async def approve(run: Run, plan: Sequence[Task], progress: Progress) -> str | None:
    """None if a person approves, and else what they want changed. A bare "no" stops the run."""
    answer = await run.ask_human(f"Approve this plan?\n{outline(plan)}", kind="review")
    if isinstance(answer, Approve):
        return None
    _skip(run, progress, plan)
    feedback = answer.value if isinstance(answer, Respond) else getattr(answer, "reason", None)
    if not feedback:
        run.stop("plan_rejected", REJECTED)
    return as_text(feedback)


async def execute(
    run: Run, plan: Sequence[Task], progress: Progress, options: PlanAndExecute = DEFAULTS
) -> None:
    """Start each step the moment its own inputs are ready. What a failure blocks is skipped."""
    stage, waiting = options.execution.over(EXECUTE), list(plan)
    earlier = dict(progress.finished)
    in_order = options.allow_dependencies and not options.parallel

    async def do(task: Task, results: str, branch: Run) -> tuple[Any, str]:
        task = progress.resolve(task)
        if same := earlier.get(task.work()):  # an earlier plan did this under another id
            return progress.steps[same].result, progress.texts[same]
        if task.tool:
            return await _call(branch, Call(task.tool, task.arguments))
        brief = fill(stage.prompt, task=run.task, results=results, step=task.description)
        return await _hand_over(branch, options.executor, brief, stage)

    def start_ready() -> None:
        ready = [task for task in waiting if all(map(progress.done, task.needs))]
        for task in ready if options.parallel else ready[:1]:
            waiting.remove(task)
            inputs = list(filter(progress.done, progress.steps)) if in_order else task.needs
            steps.start(task.id, partial(do, task, progress.summary(inputs)))

    steps: Branches[tuple[Any, str]] = run.as_completed(
        limit=options.max_parallel, timeout=options.step_timeout, stage=stage.name
    )
    async with steps:
        start_ready()
        async for branch in steps:
            step = progress.finish(branch)
            run.emit("plan", f"{step.id}: {step.status}", result=[step], stage=stage.name)
            start_ready()
    _skip(run, progress, waiting, stage.name)


async def review(
    run: Run, progress: Progress, threshold: float | None, stage: Stage = REVIEW
) -> str | None:
    """None if the results will do, and else what is missing."""
    if threshold is None:
        return None
    stage, chat = stage.over(REVIEW), run.chat()
    chat.add(fill(stage.prompt, progress=progress.summary()))
    try:
        found = await stage.ask(run, chat, _Review)
    except UnreadableReply as error:
        found = _Review(missing=error.text, confidence=0)
    said = f"Confidence {found.confidence:.2f}. {found.missing}".strip()
    run.emit("reflection", said, result=found, stage=stage.name)
    return None if found.confidence >= threshold else str(found.missing)


async def synthesise(run: Run, progress: Progress, stage: Stage = SYNTHESISE) -> Any:
    stage, chat = stage.over(SYNTHESISE), run.chat()
    chat.add(fill(stage.prompt, progress=progress.summary() or "(none)"))
    return await stage.ask(run, chat)


def outline(plan: Sequence[Task]) -> str:
    lines = []
    for task in plan:
        how = f": {task.work()}" if task.tool else ""
        after = f" (after {', '.join(task.needs)})" if task.needs else ""
        lines.append(f"{task.id}. {task.description}{how}{after}")
    return "\n".join(lines) or "Nothing is left to do."


async def _call(run: Run, call: Call) -> tuple[Any, str]:
    (result,) = await run.act([call])
    if result.error:
        raise ToolError(result.error)
    return result.value, result.text


async def _hand_over(run: Run, executor: Any, brief: str, stage: Stage) -> tuple[Any, str]:
    worker = resolve_worker(executor)
    report = await run.delegate(worker, brief, history=True, model=stage.model, stage=stage.name)
    if report.status != "ok":  # the next plan must know what this step did before it failed
        done = [f"{m.tool}: {m.content}" for m in report.exchanges if m.tool and not m.is_error]
        raise ToolError("\n".join([report.text, *done]))
    return report.output, report.text


def _skip(run: Run, progress: Progress, tasks: Sequence[Task], stage: str | None = None) -> None:
    for task in tasks:
        step = progress.steps[task.id] = replace(progress.steps[task.id], status="skipped")
        run.emit("plan", f"{step.id}: skipped", result=[step], stage=stage)
