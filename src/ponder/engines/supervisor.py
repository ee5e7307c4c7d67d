"""Supervisor: route a request to workers, run them side by side, and merge their answers."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, Field, WithJsonSchema, create_model

from ponder.core.errors import UsageError
from ponder.core.prompts import fill
from ponder.engines.stage import Stage, check_range, warn_of_tools
from ponder.engines.team import Team
from ponder.runtime import Chat, FlowStep, Report, Run, Worker
from ponder.tools.tool import call_off_loop

ROUTE = Stage(
    name="route",
    prompt=(
        "Split the request into its separate concerns, and assign each to the worker who fits it, "
        "as a task that stands on its own. If no worker fits, assign nothing. "
        "Set follow_up only if more work depends on these results.\nWorkers:\n$workers"
    ),
)
WORK = Stage(name="work")
MERGE = Stage(
    name="merge",
    prompt=(
        "Your team has worked on the request:\n$reports\n\n"
        "Write one reply that covers all of it. Say so if a part was not done."
    ),
)
AGAIN = "$reports\n\nAssign what is left to do, if anything."
UNKNOWN = "There is no worker called $name. The workers are: $workers"
NO_WORKER = "No available worker can take this request."

Rule = Callable[[str, Sequence[Worker]], Any]
"""Takes the task and the available workers, and returns a name, several names or None."""


class Assignment(NamedTuple):
    worker: str
    task: str | None = None
    """None for the whole request."""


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
    again: str = AGAIN
    unknown: str = UNKNOWN
    no_worker: str = NO_WORKER

    def __post_init__(self) -> None:
        check_range(self, 1, of="max_rounds max_assignments")
        if not callable(self.routing) and self.routing not in _ROUTINGS:
            raise UsageError(f"routing is a function or one of {_ROUTINGS}, not {self.routing!r}.")
        if not isinstance(self.workers, Team):
            object.__setattr__(self, "workers", Team(self.workers))

    @property
    def team(self) -> Team:
        """Register workers here later, or mark them unavailable."""
        assert isinstance(self.workers, Team)
        return self.workers

    async def __call__(self, run: Run) -> object:
        warn_of_tools(run, self.name, "Give them to its workers.")
        reports: dict[Assignment, Report] = {}
        if self.routing == "llm":
            settled = await self._rounds(run, reports)
        else:
            names = await run.once(partial(choose, self.team, self.routing, run.task))
            reports, settled = (
                await dispatch(run, self.team, map(Assignment, names), self.work),
                True,
            )
        if not reports:
            run.stop("no_worker", self.no_worker)
        answer = await self._answer(run, list(reports.values()))
        if settled and any(report.status == "ok" for report in reports.values()):
            return answer
        run.stop("worker_failed" if settled else "max_rounds", answer)

    def flow(self) -> list[FlowStep]:
        router = self.router.over(ROUTE).name
        again = router if self.routing == "llm" and self.max_rounds > 1 else None
        merge = self.aggregator.over(MERGE) if isinstance(self.aggregator, Stage) else MERGE
        work = FlowStep(self.work.over(WORK).name, back_to=again, workers=list(self.team))
        return [FlowStep(router), work, FlowStep(merge.name)]

    async def _rounds(self, run: Run, reports: dict[Assignment, Report]) -> bool:
        """Fill `reports`. False if the router still wanted more when the rounds ran out."""
        names, router = await run.once(self.team.available), self.router.over(ROUTE)
        chat = run.chat(fill(router.prompt, workers=describe_workers(self.team, names)))
        for _ in range(self.max_rounds if names else 0):
            wanted, more = await route(run, chat, names, self.max_assignments, router)
            known = [Assignment(self.team.match(name) or name, task) for name, task in wanted]
            strangers = [each.worker for each in known if each.worker not in names]
            valid = [each for each in dict.fromkeys(known) if each.worker in names]
            new = [
                each for each in valid if each not in reports
            ]  # a repeat gets its earlier result
            reports |= await dispatch(run, self.team, new, self.work)
            if not (strangers or (valid and more) or any(reports[a].status != "ok" for a in new)):
                return True
            lines = [_line(reports[each]) for each in valid]
            lines += [fill(self.unknown, name=name, workers=", ".join(names)) for name in strangers]
            chat.add(fill(self.again, reports="\n".join(lines)))
        return False

    async def _answer(self, run: Run, reports: list[Report]) -> object:
        if self.pass_through and len(reports) == 1 and reports[0].output is not None:
            return reports[0].output
        if isinstance(self.aggregator, Stage):
            return await aggregate(run, reports, self.aggregator)
        return await run.once(partial(self.aggregator, reports))


_ROUTINGS = ("llm", "skills", "round_robin", "load_balanced")


async def route(
    run: Run, chat: Chat, names: Sequence[str], limit: int = 8, stage: Stage = ROUTE
) -> tuple[list[Assignment], bool]:
    """The model's assignments, and whether it wants another round after them."""
    stage = stage.over(ROUTE)
    routing = await stage.ask(run, chat, _routing(tuple(names), limit))
    wanted = [Assignment(each.worker, each.task.strip() or None) for each in routing.assignments]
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


def by_skill(task: str, skills: Mapping[str, Sequence[str]]) -> list[str]:
    """The fewest workers, chosen greedily, who cover each skill whose words are in the task."""
    words = _stems(task)
    offers = {
        name: {stems for stems in map(_stems, own) if stems and stems <= words}
        for name, own in skills.items()
    }
    chosen = []
    while any(offers.values()):
        chosen.append(max(offers, key=lambda name: len(offers[name])))
        offers = {name: offer - offers[chosen[-1]] for name, offer in offers.items()}
    return chosen


async def dispatch(
    run: Run, team: Team, assignments: Iterable[Assignment], stage: Stage = WORK
) -> dict[Assignment, Report]:
    """Run assignments side by side. The stage's prompt is added to each worker's instructions."""
    stage, todo = stage.over(WORK), list(assignments)

    async def work(each: Assignment, branch: Run) -> Report:
        return await branch.delegate(
            team[each.worker],
            each.task,
            history=True,
            instructions=stage.prompt,
            model=stage.model,
            stage=stage.name,
        )

    with team.busy(each.worker for each in todo):
        reports = await run.gather(*(partial(work, each) for each in todo))
    return dict(zip(todo, reports, strict=True))


async def aggregate(run: Run, reports: Sequence[Report], stage: Stage = MERGE) -> Any:
    stage, chat = stage.over(MERGE), run.chat()
    chat.add(fill(stage.prompt, reports="\n".join(map(_line, reports))))
    return await stage.ask(run, chat)


def describe_workers(team: Team, names: Sequence[str]) -> str:
    lines = []
    for spec in (team[name].spec for name in names):
        skills = f" (skills: {', '.join(spec.skills)})" if spec.skills else ""
        lines.append(f"- {spec.name}: {spec.description or spec.goal or ''}{skills}")
    return "\n".join(lines)


def _line(report: Report) -> str:
    return f"{report.agent}: {report.text}" if report.status == "ok" else report.text


def _stems(text: str) -> frozenset[str]:
    words = re.findall(r"[^\W_]+", text.casefold())
    return frozenset(re.sub(r"(?<=\w{3})(ing|ed|es|e|(?<!s)s)$", "", word) for word in words)


@lru_cache(maxsize=64)
def _routing(names: tuple[str, ...], limit: int) -> type[BaseModel]:
    # The names guide decoding, but are not validated here: "Writer " can still be matched.
    name = Annotated[str, WithJsonSchema({"type": "string", "enum": list(names)})]
    task = create_model("Assignment", task=(str, ...), worker=(name, ...))
    tasks = Annotated[list[task], Field(max_length=limit)]  # type: ignore[valid-type]
    return create_model("Routing", assignments=(tasks, ...), follow_up=(bool, False))
