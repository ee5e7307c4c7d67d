"""Plan and execute (Wang et al., 2023), with steps run as a graph (Kim et al., 2023)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from string import Template
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, Field

from ponder.core.codec import as_text
from ponder.core.errors import ToolError, UnreadableReply
from ponder.core.messages import Call, Message
from ponder.core.outcome import Write
from ponder.core.pauses import Approve, Respond
from ponder.core.prompts import fill
from ponder.core.schema import sketch_fields
from ponder.core.text import clip
from ponder.engines.graph import Task, faults, outline, read_plan, with_literals, written_plan
from ponder.engines.progress import CallFailed, Progress, StepResult
from ponder.engines.registry import resolve_worker
from ponder.engines.stage import PARTIAL, Stage, check_range, complete_stages, found_by, shown
from ponder.runtime import Branches, Chat, Engine, FlowStep, Run, ToolResult, Worker
from ponder.tools import Tool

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
    prompt=(
        "Progress:\n$progress\n$feedback\nPlan only what is left, in another way. "
        "Leave out what failed, unless its error is a passing one."
    ),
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
FOUND = "A step can now call:\n$tools"
NOT_YET = "No tool runs while you plan. Make this call a step of the plan."
UNDONE = "Since the plan failed, $call was undone, and no longer has any effect."
PLAN_TRIES = 3
SEARCH_ROUNDS = 5


class _Review(BaseModel):
    missing: str = ""
    confidence: Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True, kw_only=True)
class PlanAndExecute:
    """Has the model write a graph of steps, runs them, and answers from their results.

    A step is a direct tool call or a sub-task, and starts as soon as the steps that it needs are
    done. After a failure the model writes a new plan, which never repeats a side effect.
    """

    name: ClassVar[str] = "plan"

    max_steps: int = 25
    """The most steps in one plan."""
    executor: str | Engine | Worker = "react"
    """The engine or agent that does each step that is not a direct tool call."""
    parallel: bool = True
    """With False, steps run in order, and each sub-task sees all the results before it."""
    max_parallel: int = 8
    """The most steps that run at once."""
    step_timeout: float | None = None
    """Seconds after which a step fails. If a side effect was under way, the run pauses instead."""
    allow_dependencies: bool = True
    """With False, a plan whose steps depend on each other is sent back to the planner."""
    describe_tools: bool = True
    """With False, the planner sees only the tools' names."""
    approve_plan: bool = False
    """Pause for a person before each plan runs. A reason or a response asks for a new plan."""
    replan_on_failure: bool = True
    """With False, a failed step stops the run once the other steps have ended."""
    undo_on_failure: bool = False
    """If the plans leave the task undone, reverse their writes with each tool's `undo`."""
    replan_threshold: float | None = None
    """If set, the model rates the results from 0 to 1, and less than this asks for a new plan."""
    max_replans: int = 2
    """The most plans after the first, whatever their cause."""
    planner: Stage = PLAN
    """Writes the first plan. Its prompt can use `$tools`, `$max_steps` and `$dependencies`."""
    execution: Stage = EXECUTE
    """Words each sub-task. Its prompt can use `$task`, `$results` and `$step`."""
    reviewer: Stage = REVIEW
    """Rates the results, if `replan_threshold` is set. Its prompt can use `$progress`."""
    replanner: Stage = REPLAN
    """Writes each later plan. Its prompt can use `$progress` and `$feedback`."""
    synthesiser: Stage = SYNTHESISE
    """Writes the answer from the results. Its prompt can use `$task`."""
    dependencies_prompt: str = DEPENDENCIES
    """Tells the planner how to refer to an earlier step's result."""
    unsound_prompt: str = UNSOUND
    """Sends back a plan that can't run. It can use `$faults`."""
    found_prompt: str = FOUND
    """Lists the `$tools` that the planner's search found, for an agent with many tools."""
    undone_prompt: str = UNDONE
    """Tells the synthesiser of a `$call` that `undo_on_failure` has reversed."""
    done_prompt: str = ""
    """Replaces `Prompts.done`, the note that tells a model of earlier side effects in `$calls`."""

    def __post_init__(self) -> None:
        complete_stages(self)
        check_range(self, 1, of="max_steps max_parallel")
        check_range(self, 0, of="max_replans")
        check_range(self, 0.001, of="step_timeout")
        check_range(self, 0, 1, of="replan_threshold")

    async def __call__(self, run: Run) -> object:
        """Work on the task of `run`, and return the answer. An `Agent` calls this."""
        resolve_worker(self.executor)  # a misspelt name must not come to light halfway through
        progress = Progress()
        trouble = await self._pursue(run, progress)
        if trouble and self.undo_on_failure:
            await undo(run, progress, self)
        answer = await synthesise(run, progress, self)
        if trouble:
            run.stop(trouble, answer)
        return answer

    async def _pursue(self, run: Run, progress: Progress) -> str | None:
        """Plan, execute and replan. Returns the stop reason if the task is left undone."""
        retried = False
        for _ in range(self.max_replans + 1):
            written = await make_plan(run, progress, self)
            if written is None:
                return "invalid_plan"
            trouble = progress.dead_end(written)
            # The failure may have been a passing one, so the same plan gets one more try.
            retried = trouble == "same_plan" and not retried and run.patched("plan_retries")
            trouble = None if retried else trouble
            # A plan that gives up on a failure may still want fresh values for the answer.
            refresh = trouble == "step_failed" and progress.asks_for_stale(written)
            if trouble and not (refresh and run.patched("plan_reads_before_stopping")):
                return trouble
            plan = adopt(run, written, progress, self)
            if self.approve_plan and plan and not await approve(run, plan, progress, self):
                continue
            succeeded = await execute(run, plan, progress, self)
            if trouble:
                return trouble
            if succeeded:
                if await review(run, progress, self):
                    return None
            elif not self.replan_on_failure:
                return "step_failed"
        return "max_replans"

    def flow(self) -> list[FlowStep]:
        """The engine's stages, as `Agent.explain` shows them."""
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
    """Ask the model for the next plan. Returns None if it writes none that can run."""
    stage, tools = _author(progress, options), {tool.name: tool for tool in run.tools}
    chat = progress.chat = progress.chat or run.chat(_planner_prompt(run, options))
    if progress.plans:
        chat.add(fill(stage.prompt, progress=progress.summary(), feedback=progress.feedback))
    request = "\n".join(message.content for message in run.messages)
    for _ in range(PLAN_TRIES):
        try:
            plan = read_plan(await _write_plan(run, chat, stage, options))
        except UnreadableReply as error:
            wrong = [str(error)]
            break
        listed = [tool.name for tool in shown(run)[0]]
        check = partial(
            faults,
            tools=tools,
            done=progress.done,
            dependencies=options.allow_dependencies,
            listed=listed,
        )
        marked = with_literals(plan, progress.entries, request)
        wrong = check(marked)
        if not wrong and marked != plan and not run.patched("plan_literal_braces"):
            marked, wrong = plan, check(plan)
        if not wrong:
            return marked
        chat.add(fill(options.unsound_prompt, faults=" ".join(wrong)))
    run.diagnose("invalid_plan", " ".join(wrong), "Give the planner a stronger model.")
    return None


async def _write_plan(run: Run, chat: Chat, stage: Stage, options: PlanAndExecute) -> Any:
    """The planner's answer. If the tools are too many to list, it may first search for some."""
    for searches_left in reversed(range(SEARCH_ROUNDS + 1)):
        listed, search = shown(run)
        names = tuple(tool.name for tool in listed)
        form = written_plan(names, options.max_steps, options.allow_dependencies)
        reply = await stage.reply(run, chat, form, tools=search if searches_left else ())
        if not reply.calls:
            return reply.answer
        # Any other call would run ahead of the plan, and of its approval.
        searching = {tool.name for tool in search}
        calls = (c if c.name in searching else replace(c, error=NOT_YET) for c in reply.calls)
        chat.add(results := await run.act(calls))
        if found := found_by(run, results):
            chat.add(fill(options.found_prompt, tools=_listing(found, options)))
    raise UnreadableReply("unreadable", "The planner kept calling tools, and wrote no plan.", "")


def adopt(
    run: Run, written: Sequence[Task], progress: Progress, options: PlanAndExecute = DEFAULTS
) -> list[Task]:
    """Put a plan in the trace, and return its steps that are still to do."""
    stage, tools = _author(progress, options), {task.tool for task in written}
    may_reuse = any(entry.task.tool in tools for entry in progress.reads())
    reread = may_reuse and run.patched("plan_reads_again")
    plan = progress.adopt(written, in_order=not options.parallel, reread=reread)
    steps = [progress.entries[task.id].step for task in plan]
    run.emit("plan", outline(plan), result=steps, stage=stage.name)
    return plan


async def approve(
    run: Run, plan: Sequence[Task], progress: Progress, options: PlanAndExecute = DEFAULTS
) -> bool:
    """Pause for a person to approve a plan. A rejection without a reason stops the run."""
    answer = await run.ask_human(f"Approve this plan?\n{outline(plan)}", kind="review")
    if isinstance(answer, Approve):
        return True
    _skip(run, plan, progress, options)
    feedback = answer.value if isinstance(answer, Respond) else getattr(answer, "reason", None)
    if not feedback:
        if options.undo_on_failure:
            await undo(run, progress, options)
        run.stop("plan_rejected", notice=REJECTED)
    progress.feedback = as_text(feedback)
    return False


async def execute(
    run: Run, plan: Sequence[Task], progress: Progress, options: PlanAndExecute = DEFAULTS
) -> bool:
    """Start each step the moment its own inputs are ready. True if all of them succeed."""
    waiting, crew, stage = list(plan), _Crew(run, progress, options), options.execution.name
    steps: Branches[StepResult] = run.as_completed(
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
            step = progress.finish(branch, crew.tools, in_order=not options.parallel)
            run.emit("plan", f"{step.id}: {step.status}", result=[step], stage=stage)
            start_ready()
    _skip(run, waiting, progress, options)
    if len(run.side_effects) > crew.side_effects:
        for entry in progress.reads():
            entry.stale = True
    return all(progress.done(task.id) for task in plan)


async def review(run: Run, progress: Progress, options: PlanAndExecute = DEFAULTS) -> bool:
    """Ask the model whether the results complete the task. True if no threshold is set."""
    if options.replan_threshold is None:
        return True
    stage, chat = options.reviewer, run.chat()
    chat.add(progress.attachments())
    chat.add(fill(stage.prompt, progress=progress.summary(attached=True)))
    try:
        found = await stage.ask(run, chat, _Review)
    except UnreadableReply as error:
        found = _Review(missing=error.text, confidence=0)
    said = f"Confidence {found.confidence:.2f}. {found.missing}".strip()
    run.emit("reflection", said, result=found, stage=stage.name)
    progress.feedback = found.missing
    return bool(found.confidence >= options.replan_threshold)


async def undo(run: Run, progress: Progress, options: PlanAndExecute = DEFAULTS) -> None:
    """Reverse the writes of the plans so far, and note for the answer how each of them stands."""
    for write in await run.undo():
        if write.status == "undone":
            progress.undone.append(fill(options.undone_prompt, call=_call(write)))
        else:
            why = f"{_call(write)} is not undone. {write.reason}"
            progress.undone.append(why)
            run.diagnose("not_undone", why, "Reverse it by hand, or try `undo` on the run.")


async def synthesise(run: Run, progress: Progress, options: PlanAndExecute = DEFAULTS) -> Any:
    """Ask the model for the answer, given each step's result."""
    stage, chat = options.synthesiser, run.chat()
    chat.add(progress.attachments())
    # Told the results by the user, a small model says that it has no access to such data.
    results = progress.summary(attached=True) or outline(())
    chat.add(Message("assistant", "\n".join([results, *progress.undone])))
    chat.add(fill(stage.prompt, task=run.task))
    return await stage.ask(run, chat)


class _Crew:
    """Does one plan's steps. It reuses earlier side effects, and reads that are still good."""

    def __init__(self, run: Run, progress: Progress, options: PlanAndExecute) -> None:
        self.progress, self.options, self.task = progress, options, run.task
        self.tools = {tool.name: tool for tool in run.tools}
        self.finished, earlier = progress.finished(), run.side_effects
        self.side_effects = len(earlier)
        self.stale = {entry.task.id for entry in progress.reads() if entry.stale}
        self.made = {
            identity: each
            for each in earlier
            for identity in Task("", "", each.call.name, each.call.arguments).identities(self.tools)
        }

    def inputs(self, task: Task) -> Sequence[str]:
        """The steps whose results a sub-task is shown. Run in order, it is all before it."""
        in_order = self.options.allow_dependencies and not self.options.parallel
        return [entry.task.id for entry in self.progress.ended()] if in_order else task.needs

    async def do(self, planned: Task, inputs: Sequence[str], run: Run) -> StepResult:
        task = self.progress.resolve(planned)
        if earlier := self._earlier(task):
            return earlier
        if (cut := self.progress.partial_input(planned)) and run.patched("partial_rows"):
            raise ToolError(f"{cut}: {PARTIAL}")
        if task.tool:
            (result,) = await run.act([Call(task.tool, task.arguments)])
            asked = task.tool in self.tools and self.tools[task.tool].role == "question"
            return _unpack(result, final=asked or bool(run.side_effects))
        stage, executor = self.options.execution, resolve_worker(self.options.executor)
        results = self.progress.summary(inputs, attached=True)
        text = fill(stage.prompt, task=self.task, results=results, step=task.description)
        brief: str | list[Message] = text
        if "results" in Template(stage.prompt).get_identifiers() and (
            long := self.progress.attachments(inputs)
        ):
            step = Message("user", text, images=run.images, files=run.files)
            brief = [Message("user", self.task), *long, step]
        report = await run.delegate(
            executor, brief, history=True, model=stage.model, stage=stage.name
        )
        if report.status != "ok":
            raise ToolError(report.text)
        return StepResult(report.output, report.text, final=bool(run.side_effects))

    def _earlier(self, task: Task) -> StepResult | None:
        waits = self.progress.entries[task.id].waits
        for identity in task.identities(self.tools):
            entry = self.finished.get(identity)
            if entry and (entry.final or not (waits or entry.task.id in self.stale)):
                return StepResult(entry.step.result, entry.text or "", entry.final)
            if identity in self.made:
                return _unpack(self.made[identity], final=True)
        return None


def _call(write: Write) -> str:
    return f"{write.tool}({clip(as_text(write.arguments), 300)})"


def _unpack(result: ToolResult, *, final: bool) -> StepResult:
    if result.error:
        raise CallFailed(result.error, result.detail)
    return StepResult(result.value, result.text, final)


def _author(progress: Progress, options: PlanAndExecute) -> Stage:
    return options.replanner.over(options.planner) if progress.plans else options.planner


def _skip(run: Run, tasks: Sequence[Task], progress: Progress, options: PlanAndExecute) -> None:
    for task in tasks:
        entry = progress.entries[task.id]
        step = entry.step = replace(entry.step, status="skipped")
        run.emit("plan", f"{step.id}: skipped", result=[step], stage=options.execution.name)


def _planner_prompt(run: Run, options: PlanAndExecute) -> str:
    return fill(
        options.planner.prompt,
        max_steps=options.max_steps,
        tools=_listing(shown(run)[0], options) or "(none)",
        dependencies=options.dependencies_prompt if options.allow_dependencies else "",
    )


def _listing(tools: Sequence[Tool], options: PlanAndExecute) -> str:
    return "\n".join(
        f"- {tool.name}({sketch_fields(tool.spec.parameters, notes=True)}): {tool.description}"
        if options.describe_tools
        else f"- {tool.name}"
        for tool in tools
    )
