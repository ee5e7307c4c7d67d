"""Supervisor: route a request to workers, run them side by side, and merge their answers."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, Field, WithJsonSchema, create_model

from ponder.core.errors import UnreadableReply, UsageError
from ponder.core.messages import Message
from ponder.core.prompts import fill
from ponder.core.text import clip
from ponder.engines.stage import (
    Itemised,
    Stage,
    check_range,
    complete_stages,
    warn_of_tools,
)
from ponder.engines.team import Team, by_skill, match_name
from ponder.runtime import Chat, FlowStep, Report, Run, Worker
from ponder.tools.tool import call_off_loop

ROUTE = Stage(
    name="route",
    prompt=(
        "Split the request into its separate concerns, and assign each to the worker who fits it. "
        "Write each task as a full question or instruction. If no worker fits, assign nothing. "
        "Set follow_up only if more work depends on these results.\nWorkers:\n$workers\n"
        'Example: {"parts": ["First concern", "Second concern"], '
        '"assignments": [{"worker": ..., "task": "First concern"}, '
        '{"worker": ..., "task": "Second concern"}]}'
    ),
)
WORK = Stage(name="work")
MERGE = Stage(name="merge", prompt="From those findings alone, reply to all of this: $task")
AGAIN = "$reports\n\nAssign what is left to do, if anything."
UNKNOWN = "There is no worker called $name. The workers are: $workers"
NO_WORKER = "No available worker can take this request."

Rule = Callable[[str, Sequence[Worker]], Any]
"""Takes the task and the available workers, and returns a name, several names or None."""


class Assignment(NamedTuple):
    worker: str
    task: str | None = None
    """None for the whole request."""


Reports = dict[Assignment, Report]


@dataclass(frozen=True)
class Supervisor:
    name: ClassVar[str] = "supervisor"

    workers: Iterable[Worker] = ()
    """Agents, or a `Team` that several supervisors share."""
    _: KW_ONLY
    routing: Literal["llm", "skills", "round_robin", "load_balanced"] | Rule = "llm"
    max_rounds: int = 3
    """Of "llm" routing, which goes on if the router asks to or a worker does not finish."""
    max_assignments: int = 8
    """In one round of "llm" routing."""
    pass_through: bool = False
    """When one worker did all the work, its answer is the run's, unchanged."""
    router: Stage = ROUTE
    work: Stage = WORK
    aggregator: Stage | Callable[[list[Report]], object] = MERGE
    again_prompt: str = AGAIN
    unknown_prompt: str = UNKNOWN
    done_prompt: str = ""
    """Words the note of side effects that the model can't see, in place of `Prompts.done`."""
    no_worker_notice: str = NO_WORKER

    def __post_init__(self) -> None:
        complete_stages(self, but="aggregator" if callable(self.aggregator) else "")
        check_range(self, 1, of="max_rounds max_assignments")
        if not callable(self.routing) and self.routing not in _ROUTINGS:
            raise UsageError(f"routing is a function or one of {_ROUTINGS}, not {self.routing!r}.")
        if self.routing != "llm" and (self.router.model or self.router.prompt != ROUTE.prompt):
            raise UsageError('Only routing="llm" has a router to give a prompt or a model to.')
        if not isinstance(self.workers, Team):
            object.__setattr__(self, "workers", Team(self.workers))

    @property
    def team(self) -> Team:
        """Register workers here later, or mark them unavailable."""
        assert isinstance(self.workers, Team)
        return self.workers

    async def __call__(self, run: Run) -> object:
        warn_of_tools(run, self.name, "Give them to its workers.")
        reports: Reports = {}
        trouble = await (self._by_model if self.routing == "llm" else self._by_rule)(run, reports)
        if not reports:
            reason = "invalid_routing" if trouble == "invalid_routing" else "no_worker"
            run.stop(reason, notice=self.no_worker_notice)
        answer = await self._merge(run, list(reports.values()))
        if all(report.status != "ok" for report in reports.values()):
            trouble = "worker_failed"
        if trouble:
            run.stop(trouble, answer)
        return answer

    async def _by_rule(self, run: Run, reports: Reports) -> str | None:
        names = await run.once(partial(choose, self.team, self.routing, run.task))
        for name in names:
            run.emit("thought", f"For {name}: {run.task}", stage=self.router.name)
        await self._assign(run, [Assignment(name) for name in names], reports)
        return None

    async def _by_model(self, run: Run, reports: Reports) -> str | None:
        """Route, dispatch, and repeat. Returns the stop reason if that comes to no end."""
        chat = None
        for _ in range(self.max_rounds):
            if not (names := await run.once(self.team.available)):
                return "no_worker"
            chat = chat or routing_chat(run, self.team, names, self.router)
            try:
                wanted, more = await route(run, chat, names, self.max_assignments, self.router)
            except UnreadableReply as error:
                run.diagnose("invalid_routing", str(error), "Give the router a stronger model.")
                return "invalid_routing"
            valid = [each for each in wanted if each.worker in names]
            finished = await self._assign(run, valid, reports)
            if finished and valid == wanted and not (valid and more):
                return None
            chat.add(self._again(run, wanted, names, reports))
        return "max_rounds"

    async def _assign(self, run: Run, wanted: list[Assignment], reports: Reports) -> bool:
        """Dispatch what has no report yet. True if all of that is finished."""
        new = {key: each for each in wanted if (key := _key(run, each)) not in reports}
        fresh = await dispatch(run, self.team, new.values(), self.work)
        reports.update(zip(new, fresh, strict=True))
        return all(report.status == "ok" for report in fresh)

    def _again(self, run: Run, wanted: list[Assignment], names: list[str], reports: Reports) -> str:
        lines = (
            _line(reports[_key(run, each)])
            if each.worker in names
            else fill(self.unknown_prompt, name=each.worker, workers=", ".join(names))
            for each in wanted
        )
        return fill(self.again_prompt, reports="\n".join(lines))

    async def _merge(self, run: Run, reports: list[Report]) -> object:
        if self.pass_through and len(reports) == 1 and reports[0].output is not None:
            return reports[0].output
        if isinstance(self.aggregator, Stage):
            return await aggregate(run, reports, self.aggregator)
        return await run.once(partial(self.aggregator, reports))

    def flow(self) -> list[FlowStep]:
        again = self.router.name if self.routing == "llm" and self.max_rounds > 1 else None
        merge = self.aggregator if isinstance(self.aggregator, Stage) else MERGE
        work = FlowStep(self.work.name, back_to=again, workers=list(self.team))
        return [FlowStep(self.router.name), work, FlowStep(merge.name)]


_ROUTINGS = ("llm", "skills", "round_robin", "load_balanced")


def routing_chat(run: Run, team: Team, names: Sequence[str], stage: Stage = ROUTE) -> Chat:
    return run.chat(fill(stage.over(ROUTE).prompt, workers=_roster(team, names)))


async def route(
    run: Run, chat: Chat, names: Sequence[str], limit: int = 8, stage: Stage = ROUTE
) -> tuple[list[Assignment], bool]:
    """The model's assignments, and whether it wants another round after them."""
    stage = stage.over(ROUTE)
    routing = await stage.ask(run, chat, _routing(tuple(names), limit))
    wanted = [
        Assignment(match_name(each.worker, names) or each.worker, each.task.strip() or None)
        for each in routing.assignments
    ]
    for each in wanted:
        run.emit("thought", f"For {each.worker}: {each.task or run.task}", stage=stage.name)
    return wanted, routing.follow_up


async def choose(team: Team, routing: str | Rule, task: str) -> list[str]:
    """Pick workers without a model."""
    names = team.available()
    if callable(routing):
        picked = await call_off_loop(partial(routing, task, [team[name] for name in names])) or ()
        picked = [picked] if isinstance(picked, str | Worker) else picked
        workers = (team[each] if isinstance(each, str) else each for each in picked)
        return [w.spec.name for w in dict.fromkeys(workers) if w.spec.name in names]
    if routing == "skills":
        return by_skill(task, {name: team[name].spec.skills for name in names})
    return [team.next_up(names, by_load=routing == "load_balanced")] if names else []


async def dispatch(
    run: Run, team: Team, assignments: Iterable[Assignment], stage: Stage = WORK
) -> list[Report]:
    """Run assignments side by side. Each worker is also told the stage's prompt."""
    stage = stage.over(WORK)

    async def work(each: Assignment, load: ExitStack, branch: Run) -> Report:
        with load:
            return await branch.delegate(
                team[each.worker],
                each.task,
                history=True,
                instructions=stage.prompt,
                model=stage.model,
                stage=stage.name,
            )

    # A worker is busy from now, before another run can choose, until its own task ends.
    with ExitStack() as loads:
        branches = []
        for each in assignments:
            load = loads.enter_context(ExitStack())
            load.enter_context(team.busy(each.worker))
            branches.append(partial(work, each, load))
        reports = await run.gather(*branches)
    for report in reports:
        if report.status != "ok":
            run.diagnose("worker_failed", clip(report.text, 300), "Check that worker's trace.")
    return reports


async def aggregate(run: Run, reports: Sequence[Report], stage: Stage = MERGE) -> Any:
    stage, chat = stage.over(MERGE), run.chat()
    chat.add(Message("assistant", "\n".join(map(_line, reports))))
    chat.add(fill(stage.prompt, task=run.task))
    return await stage.ask(run, chat)


def _roster(team: Team, names: Sequence[str]) -> str:
    lines = []
    # A resumed run's names are recorded ones, and it may never have needed one that has left.
    for spec in (team[name].spec for name in names if name in team):
        skills = f" (skills: {', '.join(spec.skills)})" if spec.skills else ""
        lines.append(f"- {spec.name}: {spec.description or spec.goal or ''}{skills}")
    return "\n".join(lines)


def _key(run: Run, assignment: Assignment) -> Assignment:
    """Equal for two assignments that differ only in case, spacing or a full stop."""
    words = " ".join((assignment.task or run.task).casefold().split())
    return Assignment(assignment.worker, words.rstrip("."))


def _line(report: Report) -> str:
    return f"{report.agent}: {report.text}" if report.status == "ok" else report.text


@lru_cache(maxsize=64)
def _routing(names: tuple[str, ...], limit: int) -> type[BaseModel]:
    # The names guide decoding, but are not validated here: "Writer " can still be matched.
    name = Annotated[str, WithJsonSchema({"type": "string", "enum": list(names)})]
    task = create_model("Assignment", worker=(name, ...), task=(str, ...))
    tasks = Annotated[list[task], Field(max_length=limit)]  # type: ignore[valid-type]
    return create_model(
        "Routing", __base__=Itemised, assignments=(tasks, ...), follow_up=(bool, False)
    )
