"""`Agent`: an immutable description of an agent. It wires the parts together and starts runs."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, TypedDict, Unpack

from typing_extensions import TypeVar

from ponder.core.blocking import blocking
from ponder.core.controls import Limits, Policy, State
from ponder.core.errors import ToolError, UsageError
from ponder.core.events import Event, Step
from ponder.core.messages import Json
from ponder.core.outcome import Outcome
from ponder.core.pauses import Answer, Pause, Respond
from ponder.core.prompts import Prompts
from ponder.core.store import Store
from ponder.engines import resolve_engine
from ponder.packs import Pack, Settings
from ponder.packs.compose import compose, latest
from ponder.packs.index import with_files_read
from ponder.packs.pack import DEFAULTABLE
from ponder.runtime import Engine, ModelSource, Run, engine_name, forks, lifecycle, listeners
from ponder.runtime.flow import Flow, explain
from ponder.runtime.listeners import Listener
from ponder.runtime.settings import Job
from ponder.runtime.spec import Spec, models_of, shape_of
from ponder.runtime.tasks import Task, write_task
from ponder.stores import MemoryStore, open_store
from ponder.tools import Tool, ToolRegistry, ToolSource, tool

T = TypeVar("T", default=str)


class _Default(str):
    """Equal to its text, but never the same object as a caller's."""


# A pack's default gives way to whatever a caller passed, even if that equals one of these.
_UNSET: dict[str, Any] = {"engine": _Default("react"), "policy": Policy(), "limits": Limits()}


class ResumeOptions(TypedDict, total=False):
    deps: Any
    """For tools, through their `ToolContext`. Never stored."""
    model: ModelSource | None
    tools: ToolSource | None
    limits: Limits | None
    """These three replace the agent's own."""
    overrides: Sequence[Settings] | Settings | None
    """As for `configure`, which they outrank."""
    on_event: Listener | None
    verbose: bool


class RunOptions(ResumeOptions, total=False):
    thread: str | None
    """Continue the conversation of this name."""
    run_id: str | None
    """If a run has this id already, that run is returned."""
    context: Any
    documents: Sequence[Any] | None
    """`context` and `documents` are shown to the model, and stored with the run."""
    strict: bool
    """A missing requirement, an invalid call or an invalid answer ends the run as `error`."""
    on_pending: Literal["refuse", "reject"]
    """With "reject", what a paused thread waits for is declined to make way for this run."""


class _OwnStore(MemoryStore):
    """Where an agent that was given no store keeps its runs."""


@dataclass(frozen=True, eq=False)
class Agent(Generic[T]):
    """One agent can serve any number of runs at once: they share nothing but the store."""

    model: ModelSource | None = None
    _: KW_ONLY
    tools: ToolSource = ()
    engine: str | Engine = _UNSET["engine"]
    name: str = "agent"
    description: str = ""
    """For whoever hands this agent work, as are `skills`."""
    skills: Sequence[str] = ()
    goal: str | None = None
    instructions: str | None = None
    policy: Policy = _UNSET["policy"]
    limits: Limits = _UNSET["limits"]
    stop_when: Callable[[State], bool] | None = None
    output: type[T] | Json | None = None
    """The answer's type or JSON Schema; text if left out."""
    retries: int = 2
    """How often a reply that can't be used is sent back for correction."""
    prompts: Prompts = field(default_factory=Prompts)
    store: Store | str | os.PathLike[str] | None = None
    packs: Sequence[Pack] = ()
    settings: Sequence[Settings] = ()
    """What `use` and `configure` have added."""
    on_event: Listener | None = None
    verbose: bool = False
    """Show each run's steps on standard error."""

    def __post_init__(self) -> None:
        # Settled once, so that copies share the store and no caller's list can change the agent.
        store = self.store or _OwnStore()
        settled = {
            "store": open_store(store) if isinstance(store, str | os.PathLike) else store,
            "tools": tuple(ToolRegistry(self.tools).members),
            "skills": (self.skills,) if isinstance(self.skills, str) else tuple(self.skills),
            "packs": tuple(self.packs),
            "settings": tuple(self.settings),
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)
        if self.retries < 0 or not self.name:
            raise UsageError("An agent needs a name, and retries of 0 or more.")
        _ = self.spec  # a mistake is reported where the agent is defined

    async def run(self, task: Task, **options: Unpack[RunOptions]) -> Outcome[T]:
        """Work on a task, or on a list of messages, until it ends or pauses."""
        job, given = self._job(options, RunOptions)
        run_id, thread = options.get("run_id"), options.get("thread")
        on_pending = options.get("on_pending", "refuse")
        if on_pending not in ("refuse", "reject"):
            raise UsageError(f'on_pending is "refuse" or "reject", not {on_pending!r}.')
        documents = with_files_read(options.get("documents"))
        opening = write_task(task, thread, options.get("context"), documents)
        opening |= {"strict": options.get("strict") or None, "given": given}
        outcome = await lifecycle.start(
            job, run_id or lifecycle.new_id(), opening, fresh=not run_id, on_pending=on_pending
        )
        if isinstance(job.store, _OwnStore) and outcome.status == "ok" and not (run_id or thread):
            await job.store.delete(outcome.run_id)
        return outcome

    async def resume(
        self,
        run_id: str,
        answers: Mapping[str, Answer] | None = None,
        **options: Unpack[ResumeOptions],
    ) -> Outcome[T]:
        """Go on after a pause, a crash, an outage or a limit. `answers` are by pause id."""
        job, given = self._job(options, ResumeOptions)
        return await lifecycle.resume(job, run_id, answers or {}, given)

    run_sync = blocking(run)
    resume_sync = blocking(resume)

    def stream(
        self, task: Task, **options: Unpack[RunOptions]
    ) -> AsyncIterator[Event | Outcome[T]]:
        """`run`, as events and then the outcome. Leaving early cancels the run."""
        return self._stream(lambda agent: agent.run(task, **options))

    def resume_stream(
        self,
        run_id: str,
        answers: Mapping[str, Answer] | None = None,
        **options: Unpack[ResumeOptions],
    ) -> AsyncIterator[Event | Outcome[T]]:
        return self._stream(lambda agent: agent.resume(run_id, answers, **options))

    async def pending(self, thread: str | None = None) -> list[Pause]:
        """What this agent's paused runs wait for, the oldest first."""
        return await lifecycle.pending(self._store, self.name, thread)

    async def cancel(self, run_id: str, *, by: str | None = None) -> Outcome[T]:
        """Stop a run, in whichever process it is, and decline what it waits for."""
        return await lifecycle.cancel(self._store, run_id, by)

    async def fork(
        self,
        run_id: str,
        at: Step | int,
        *,
        result: Any = ...,
        thread: str | None = None,
        **options: Unpack[ResumeOptions],
    ) -> Outcome[T]:
        """Start a new run that shares a stored run's steps before `at`, and does the rest anew.

        Args:
            at: One of the run's steps, or its index in them.
            result: For a tool's step: go on as if the tool had returned this.
            thread: A new thread for the fork. It sees the original's history either way.
        """
        job, given = self._job(options, ResumeOptions)
        edit = None if result is ... else Respond(result)
        return await forks.fork(
            job, run_id, at, edit, new_id=lifecycle.new_id(), thread=thread, given=given
        )

    async def replay(self, run_id: str, *, deps: Any = None) -> Outcome[T]:
        """Check that this agent still does what a stored run did. No model or tool is called.

        Raises `ReplayMismatch` at the first difference.
        """
        return await forks.replay(Job(self.spec, self._store, deps), run_id)

    def replace(self, **changes: Any) -> Agent[Any]:
        """A copy with other settings. It shares this agent's store."""
        return dataclasses.replace(self, **changes)

    def use(self, *packs: Pack) -> Agent[T]:
        """A copy with these packs too. A pack replaces an earlier one of the same name."""
        return self.replace(packs=(*self.packs, *packs))

    def configure(self, *settings: Settings) -> Agent[T]:
        """A copy with these defaults, which outrank the agent's own."""
        return self.replace(settings=(*self.settings, *settings))

    def explain(self) -> Flow:
        """The stages that a run can go through, as JSON data with a `mermaid()` method."""
        return explain(self.spec)

    def as_tool(self) -> Tool:
        """This agent as a tool with one parameter, `task`, for another agent to call."""

        async def hand_over(run: Run, task: str) -> object:
            report = await run.delegate(self, task)
            if report.error:
                raise ToolError(report.text)
            return report.text if report.stop_reason else report.output

        output = self.spec.output and self.spec.output.source
        hand_over.__annotations__["return"] = Any if isinstance(output, dict) else output
        hand_over.worker = self  # type: ignore[attr-defined]  # for `explain`
        about = self.description or self.goal or f"Hand a task to {self.name}."
        return tool(hand_over, name=self.name, description=about, scoped=True)

    @cached_property
    def spec(self) -> Spec:
        """This agent as the runtime sees it."""
        own = {name: getattr(self, name) for name in DEFAULTABLE}
        defaults = {k: v for pack in latest(self.packs) for k, v in pack.defaults.items()}
        own |= {name: value for name, value in defaults.items() if own[name] is _UNSET.get(name)}
        chosen, model, output = own.pop("engine"), own.pop("model"), own.pop("output")
        engine = resolve_engine(chosen)
        spec = Spec(
            name=self.name,
            description=self.description,
            skills=self.skills,
            engine=engine,
            engine_name=str(chosen) if isinstance(chosen, str) else engine_name(engine),
            models=models_of(model),
            tools=ToolRegistry(self.tools).members,
            output=shape_of(output),
            retries=self.retries,
            prompts=self.prompts,
            **own,
        )
        return compose(spec, self.packs, self.settings)

    @property
    def _store(self) -> Store:
        return self.store  # type: ignore[return-value]

    def _job(self, options: Mapping[str, Any], known: Any) -> tuple[Job, list[str]]:
        """The job, and the names of the settings that the caller replaced."""
        if unknown := options.keys() - known.__optional_keys__:
            raise TypeError(f"Unexpected keyword argument {min(unknown)!r}")
        given = {k: options[k] for k in ("model", "tools", "limits") if options.get(k) is not None}
        agent = self.replace(**given) if given else self
        if overrides := options.get("overrides"):
            given["overrides"] = overrides if isinstance(overrides, Sequence) else [overrides]
            agent = agent.configure(*given["overrides"])
        watching = [self.on_event, options.get("on_event")]
        if options.get("verbose", self.verbose):
            from ponder.console import Console

            watching.append(Console())
        job = Job(
            agent.spec, self._store, options.get("deps"), [w for w in watching if w is not None]
        )
        return job, list(given)

    def _stream(
        self, start: Callable[[Agent[T]], Awaitable[Outcome[T]]]
    ) -> AsyncIterator[Event | Outcome[T]]:
        def heard_by(listener: Listener) -> Awaitable[Outcome[T]]:
            def both(event: Event | Outcome[Any]) -> object:
                listener(event)
                return self.on_event(event) if self.on_event else None

            return start(self.replace(on_event=both))

        return listeners.stream(heard_by)
