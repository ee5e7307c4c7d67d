"""Plan and execute (Wang et al., 2023), with steps run as a graph (Kim et al., 2023)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, Field

from ponder.core.codec import as_text
from ponder.core.errors import ToolError, UnreadableReply
from ponder.core.messages import Call, Message
from ponder.core.pauses import Approve, Respond
from ponder.core.prompts import fill
from ponder.core.schema import sketch_fields
from ponder.engines.graph import Progress, Task, faults, outline, read_plan, written_plan
from ponder.engines.registry import resolve_worker
from ponder.engines.stage import Stage, check_range, complete_stages
from ponder.runtime import Branches, Engine, FlowStep, Run, ToolResult, Worker

PLAN = Stage(
    name="plan",
    prompt=(
        "Plan the task: one step for each thing to find out or do, at most $max_steps in all. "
        "A step calls one tool with its arguments, or has no tool and goes to an assistant. "
        "$dependencies\nAdd no step for writing the final answer.\nTools:\n$tools\n"
        'Example: {"parts": ["First thing", "Second thing"], '
        '"steps": [{"id": "1", "description": "First thing", ...}, '
        '{"id": "2", "description": "Second thing", ...}]}'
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
    prompt="From those results alone, answer: $task",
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

    max_steps: int = 25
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
    done_prompt: str = ""
    """Words the note of side effects that the model can't see, in place of `Prompts.done`."""

    def __post_init__(self) -> None:
        complete_stages(self)
        check_range(self, 1, of="max_steps max_parallel")
        check_range(self, 0, of="max_replans")
        check_range(self, 0.001, of="step_timeout")
        check_range(self, 0, 1, of="replan_threshold")

    async def __call__(self, run: Run) -> object:
        resolve_worker(self.executor)  # a misspelt name must not come to light halfway through
        progress = Progress()
        trouble = await self._pursue(run, progress)
        answer = await synthesise(run, progress, self)
        if trouble:
            run.stop(trouble, answer)
        return answer

    async def _pursue(self, run: Run, progress: Progress) -> str | None:
        """Plan, execute and replan. Returns the stop reason if the task is left undone."""
        for _ in range(self.max_replans + 1):
            written = await make_plan(run, progress, self)
            if written is None:
                return "invalid_plan"
            if trouble := progress.dead_end(written):
                return trouble
            plan = adopt(run, written, progress, self)
            if self.approve_plan and plan and not await approve(run, plan, progress, self):
                continue
            if await execute(run, plan, progress, self):
                if await review(run, progress, self):
                    return None
            elif not self.replan_on_failure:
                return "step_failed"
        return "max_replans"

    def flow(self) -> list[FlowStep]:
        execution = FlowStep(
            self.execution.name, workers=[resolve_worker(self.executor)], acts=True
        )
        steps = [FlowStep(self.planner.name), execution]
        if self.replan_threshold is not None:
            steps.append(FlowStep(self.reviewer.name))
        last = [steps[-1].stage]
        if self.max_replans:
            steps.append(FlowStep(self.replanner.name, back_to=execution.stage))
        return [*steps, FlowStep(self.synthesiser.name, needs=last)]


DEFAULTS = PlanAndExecute()


async def make_plan(
    run: Run, progress: Progress, options: PlanAndExecute = DEFAULTS
) -> list[Task] | None:
    """The first plan, or the next. None if the model writes no plan that can run."""
    stage, tools = _author(progress, options), {tool.name: tool for tool in run.tools}
    chat = progress.chat = progress.chat or run.chat(_planner_prompt(run, options))
    if progress.plans:
        chat.add(fill(stage.prompt, progress=progress.summary(), feedback=progress.feedback))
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


def adopt(
    run: Run, written: Sequence[Task], progress: Progress, options: PlanAndExecute = DEFAULTS
) -> list[Task]:
    """Put a plan in the trace, and return its steps that are still to do."""
    stage, plan = _author(progress, options), progress.adopt(written)
    run.emit("plan", outline(plan), result=[progress.steps[t.id] for t in plan], stage=stage.name)
    return plan


async def approve(
    run: Run, plan: Sequence[Task], progress: Progress, options: PlanAndExecute = DEFAULTS
) -> bool:
    """Whether a person approves. A "no" that gives nothing to plan from stops the run."""
    answer = await run.ask_human(f"Approve this plan?\n{outline(plan)}", kind="review")
    if isinstance(answer, Approve):
        return True
    _skip(run, plan, progress, options)
    feedback = answer.value if isinstance(answer, Respond) else getattr(answer, "reason", None)
    if not feedback:
        run.stop("plan_rejected", notice=REJECTED)
    progress.feedback = as_text(feedback)
    return False


async def execute(
    run: Run, plan: Sequence[Task], progress: Progress, options: PlanAndExecute = DEFAULTS
) -> bool:
    """Start each step the moment its own inputs are ready. True if all of them succeed."""
    waiting, crew, stage = list(plan), _Crew(run, progress, options), options.execution.name
    steps: Branches[tuple[Any, str]] = run.as_completed(
        limit=options.max_parallel, timeout=options.step_timeout, stage=stage
    )

    def start_ready() -> None:
        ready = [task for task in waiting if all(map(progress.done, task.needs))]
        for task in ready if options.parallel else ready[:1]:
            waiting.remove(task)
            steps.start(task.id, partial(crew.do, task, crew.inputs(task)))

    async with steps:
        start_ready()
        async for branch in steps:
            step = progress.finish(branch, crew.tools)
            run.emit("plan", f"{step.id}: {step.status}", result=[step], stage=stage)
            start_ready()
    _skip(run, waiting, progress, options)
    return all(progress.done(task.id) for task in plan)


async def review(run: Run, progress: Progress, options: PlanAndExecute = DEFAULTS) -> bool:
    """Whether the results will do. With no `replan_threshold`, they do."""
    if options.replan_threshold is None:
        return True
    stage, chat = options.reviewer, run.chat()
    chat.add(fill(stage.prompt, progress=progress.summary()))
    try:
        found = await stage.ask(run, chat, _Review)
    except UnreadableReply as error:
        found = _Review(missing=error.text, confidence=0)
    said = f"Confidence {found.confidence:.2f}. {found.missing}".strip()
    run.emit("reflection", said, result=found, stage=stage.name)
    progress.feedback = found.missing
    return bool(found.confidence >= options.replan_threshold)


async def synthesise(run: Run, progress: Progress, options: PlanAndExecute = DEFAULTS) -> Any:
    stage, chat = options.synthesiser, run.chat()
    # Told the results by the user, a small model says that it has no access to such data.
    chat.add(Message("assistant", progress.summary() or outline(())))
    chat.add(fill(stage.prompt, task=run.task))
    return await stage.ask(run, chat)


class _Crew:
    """Does one plan's steps, but nothing that was done under an earlier plan."""

    def __init__(self, run: Run, progress: Progress, options: PlanAndExecute) -> None:
        self.progress, self.options, self.task = progress, options, run.task
        self.tools = {tool.name: tool for tool in run.tools}
        self.finished, earlier = dict(progress.finished), run.side_effects
        self.made = {
            identity: each
            for each in earlier
            for identity in Task("", "", each.call.name, each.call.arguments).identities(self.tools)
        }

    def inputs(self, task: Task) -> str:
        """What a sub-task is shown. Steps that run in order build on all those before them."""
        in_order = self.options.allow_dependencies and not self.options.parallel
        return self.progress.summary(list(self.progress.texts) if in_order else task.needs)

    async def do(self, task: Task, inputs: str, run: Run) -> tuple[Any, str]:
        task = self.progress.resolve(task)
        for identity in task.identities(self.tools):
            if id := self.finished.get(identity):
                return self.progress.steps[id].result, self.progress.texts[id]
            if identity in self.made:
                return _unpack(self.made[identity])
        if task.tool:
            return _unpack(*await run.act([Call(task.tool, task.arguments)]))
        stage, executor = self.options.execution, resolve_worker(self.options.executor)
        brief = fill(stage.prompt, task=self.task, results=inputs, step=task.description)
        report = await run.delegate(
            executor, brief, history=True, model=stage.model, stage=stage.name
        )
        if report.status != "ok":
            raise ToolError(report.text)
        return report.output, report.text


def _unpack(result: ToolResult) -> tuple[Any, str]:
    if result.error:
        raise ToolError(result.error)
    return result.value, result.text


def _author(progress: Progress, options: PlanAndExecute) -> Stage:
    return options.replanner.over(options.planner) if progress.plans else options.planner


def _skip(run: Run, tasks: Sequence[Task], progress: Progress, options: PlanAndExecute) -> None:
    for task in tasks:
        step = progress.steps[task.id] = replace(progress.steps[task.id], status="skipped")
        run.emit("plan", f"{step.id}: skipped", result=[step], stage=options.execution.name)


def _planner_prompt(run: Run, options: PlanAndExecute) -> str:
    lines = [
        f"- {tool.name}({sketch_fields(tool.spec.parameters, notes=True)}): {tool.description}"
        if options.describe_tools
        else f"- {tool.name}"
        for tool in run.tools
    ]
    return fill(
        options.planner.prompt,
        max_steps=options.max_steps,
        tools="\n".join(lines) or "(none)",
        dependencies=options.dependencies_prompt if options.allow_dependencies else "",
    )
