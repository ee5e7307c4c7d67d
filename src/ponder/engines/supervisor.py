"""Supervisor: route a request to workers, run them side by side, and merge their answers."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass, field, replace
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
    without_tools,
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
REQUEST = (
    "For details, the user's whole request was: $request\n"
    "Others handle its other parts. Do only this one thing:"
)
UNKNOWN = "There is no worker called $name. The workers are: $workers"
NO_WORKER = "No available worker can take this request."

Rule = Callable[[str, Sequence[Worker]], Any]
"""Takes the task and the available workers, and returns a name, several names or None."""


class Assignment(NamedTuple):
    """A task for one worker."""

    worker: str
    """The worker's name."""
    task: str | None = None
    """The text of the task, or None for the whole request."""


@dataclass
class _Ledger:
    """The latest report on each assignment, and those that a later side effect has outdated."""

    reports: dict[Assignment, Report] = field(default_factory=dict)
    stale: set[Assignment] = field(default_factory=set)


@dataclass(frozen=True)
class Supervisor:
    """Routes a request to worker agents, runs them concurrently, and merges their answers.

    A worker keeps its own tools, engine and prompt. One with no model uses the supervisor's.
    """

    name: ClassVar[str] = "supervisor"

    workers: Iterable[Worker] = ()
    """The agents that do the work, or a `Team` that several supervisors share."""
    _: KW_ONLY
    routing: Literal["llm", "skills", "round_robin", "load_balanced"] | Rule = "llm"
    """How workers are chosen: by the model, by their skills' words, in turn, by load, or by a
    function of the task and the available workers."""
    max_rounds: int = 3
    """The most rounds of "llm" routing. Another follows if the router asks or a worker fails."""
    max_assignments: int = 8
    """The most tasks in one round of "llm" routing."""
    pass_through: bool = False
    """When one worker did all the work, its answer is the run's, unchanged."""
    worker_history: bool = False
    """Each worker also sees its own tool calls and reports from the thread's earlier turns."""
    router: Stage = ROUTE
    """Splits the request into tasks. `$workers` in its prompt lists the team."""
    work: Stage = WORK
    """Its prompt is added to each worker's instructions, and its model replaces theirs."""
    aggregator: Stage | Callable[[list[Report]], object] = MERGE
    """Merges the workers' reports: a stage whose prompt can use `$task`, or a function of them."""
    request_prompt: str = REQUEST
    """Gives a worker the user's own words, as `$request`, before its task.

    If it is empty, a worker gets only what the router wrote.
    """
    again_prompt: str = AGAIN
    """Asks the router for another round. It can use `$reports`."""
    unknown_prompt: str = UNKNOWN
    """Tells the router that it named no real worker. It can use `$name` and `$workers`."""
    done_prompt: str = ""
    """Replaces `Prompts.done`, the note that tells a model of earlier side effects in `$calls`."""
    no_worker_notice: str = NO_WORKER
    """The output when no worker can take the request."""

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
        """The workers as a `Team`, through which you can add one or mark one unavailable."""
        assert isinstance(self.workers, Team)
        return self.workers

    async def __call__(self, run: Run) -> object:
        """Work on the task of `run`, and return the answer. An `Agent` calls this."""
        await without_tools(run, self.name, "Give them to its workers.")
        ledger = _Ledger()
        trouble, reports = await self._rounds(run, ledger), ledger.reports
        if not reports:
            reason = "invalid_routing" if trouble == "invalid_routing" else "no_worker"
            run.stop(reason, notice=self.no_worker_notice)
        answer = await self._merge(run, list(reports.values()))
        if all(report.status != "ok" for report in reports.values()):
            trouble = "worker_failed"
        if trouble:
            run.stop(trouble, answer)
        return answer

    async def _rounds(self, run: Run, ledger: _Ledger) -> str | None:
        """Route, dispatch, and repeat. Returns the stop reason if that comes to no end."""
        chat = None
        for _ in range(self.max_rounds):
            if self.routing != "llm":
                names = await run.once(partial(choose, self.team, self.routing, run.task))
                wanted, more = _announce(run, list(map(Assignment, names)), self.router), False
            elif not (names := await run.once(self.team.available)):
                return "no_worker"
            else:
                chat = chat or routing_chat(run, self.team, names, self.router)
                try:
                    wanted, more = await route(run, chat, names, self.max_assignments, self.router)
                except UnreadableReply as error:
                    run.diagnose("invalid_routing", str(error), "Give the router a stronger model.")
                    return "invalid_routing"
            valid = [each for each in wanted if each.worker in names]
            finished = await self._assign(run, valid, ledger)
            # Only a model is asked again: a rule would make the same choice.
            if chat is None or (finished and valid == wanted and not (valid and more)):
                return None
            chat.add(self._again(run, wanted, names, ledger))
        return "max_rounds"

    async def _assign(self, run: Run, wanted: list[Assignment], ledger: _Ledger) -> bool:
        """Dispatch what is new, failed or outdated. True if all of that is now finished."""
        reports, todo = ledger.reports, {_key(run, each): each for each in wanted}
        again = {k for k in todo.keys() & reports if reports[k].status != "ok" or k in ledger.stale}
        if again and not run.patched("supervisor_retries"):
            again = set()
        todo = {key: each for key, each in todo.items() if key in again or key not in reports}
        before = len(run.side_effects)
        fresh = await dispatch(
            run,
            self.team,
            todo.values(),
            self.work,
            request_prompt=self.request_prompt,
            worker_history=self.worker_history,
        )
        reports.update(zip(todo, fresh, strict=True))
        ledger.stale -= todo.keys()
        if len(made := {each.message.ref for each in run.side_effects}) > before:
            ledger.stale |= {
                key for key, r in reports.items() if made.isdisjoint(m.ref for m in r.exchanges)
            }
        return all(report.status == "ok" for report in fresh)

    def _again(self, run: Run, wanted: list[Assignment], names: list[str], ledger: _Ledger) -> str:
        lines = (
            _line(ledger.reports[_key(run, each)])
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
        """The engine's stages, as `Agent.explain` shows them."""
        again = self.router.name if self.routing == "llm" and self.max_rounds > 1 else None
        merge = self.aggregator if isinstance(self.aggregator, Stage) else MERGE
        work = FlowStep(self.work.name, back_to=again, workers=list(self.team))
        return [FlowStep(self.router.name), work, FlowStep(merge.name)]


_ROUTINGS = ("llm", "skills", "round_robin", "load_balanced")


def routing_chat(run: Run, team: Team, names: Sequence[str], stage: Stage = ROUTE) -> Chat:
    """Start the router's conversation, which lists the workers in `names`."""
    return run.chat(fill(stage.over(ROUTE).prompt, workers=_roster(team, names)))


async def route(
    run: Run, chat: Chat, names: Sequence[str], limit: int = 8, stage: Stage = ROUTE
) -> tuple[list[Assignment], bool]:
    """Ask the model for assignments, and whether it wants another round after them."""
    stage = stage.over(ROUTE)
    routing = await stage.ask(run, chat, _routing(tuple(names), limit))
    wanted = [
        Assignment(match_name(each.worker, names) or each.worker, each.task.strip() or None)
        for each in routing.assignments
    ]
    return _announce(run, wanted, stage), routing.follow_up


async def choose(team: Team, routing: str | Rule, task: str) -> list[str]:
    """The names of the available workers that a rule picks for a task. No model is asked."""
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
    run: Run,
    team: Team,
    assignments: Iterable[Assignment],
    stage: Stage = WORK,
    *,
    request_prompt: str = REQUEST,
    worker_history: bool = False,
) -> list[Report]:
    """Run assignments side by side. Each worker is also told the stage's prompt.

    The keyword arguments are those of `Supervisor`.
    """
    stage = stage.over(WORK)

    async def work(each: Assignment, load: ExitStack, branch: Run) -> Report:
        with load:
            return await branch.delegate(
                team[each.worker],
                _with_request(run, each, request_prompt),
                history="own" if worker_history else True,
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
    """Ask the model for one answer from the workers' reports."""
    stage, chat = stage.over(MERGE), run.chat()
    chat.add(Message("assistant", "\n".join(map(_line, reports))))
    chat.add(fill(stage.prompt, task=run.task))
    return await stage.ask(run, chat)


def _with_request(run: Run, assignment: Assignment, prompt: str) -> str | list[Message] | None:
    """A worker's task, after the user's own words, since a router can drop an amount or an id."""
    task = assignment.task
    if task is None or not prompt or run.task.strip() in task:
        return task
    messages = [message for message in run.messages if message.role != "system"]
    last = max(index for index, message in enumerate(messages) if message.role == "user")
    words = fill(prompt, request=json.dumps(run.task, ensure_ascii=False))
    return [*messages[:last], replace(messages[last], content=words, ref=""), Message("user", task)]


def _announce(run: Run, wanted: list[Assignment], stage: Stage) -> list[Assignment]:
    for each in wanted:
        run.emit("thought", f"For {each.worker}: {each.task or run.task}", stage=stage.name)
    return wanted


def _roster(team: Team, names: Sequence[str]) -> str:
    lines = []
    # A resumed run's names are recorded ones, and it may never have needed one that has left.
    for spec in (team[name].spec for name in names if name in team):
        skills = f" (skills: {', '.join(spec.skills)})" if spec.skills else ""
        lines.append(f"- {spec.name}: {spec.description or spec.goal or ''}{skills}")
    return "\n".join(lines)


def _key(run: Run, assignment: Assignment) -> Assignment:
    """Equal for two assignments that differ only in spacing, a full stop or the case of words.

    In a code such as aB3x, case can matter.
    """
    words = (assignment.task or run.task).strip().rstrip(".").split()
    plain = (w.casefold() if w.istitle() or (w.isupper() and w.isalpha()) else w for w in words)
    return Assignment(assignment.worker, " ".join(plain))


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
