"""`Agent`: an immutable description of an agent. It wires the parts together and starts runs."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, TypedDict, Unpack

from typing_extensions import TypeVar

from ponder.core.blocking import blocking
from ponder.core.codec import Stored, preserve
from ponder.core.controls import ContextPolicy, Limits, Policy, State
from ponder.core.errors import ToolError, UsageError
from ponder.core.events import Event, Step
from ponder.core.messages import Json
from ponder.core.outcome import Outcome
from ponder.core.pauses import Answer, Pause, Respond
from ponder.core.prompts import Prompts
from ponder.core.store import RunInfo, Store, conversations
from ponder.engines import resolve_engine
from ponder.journal.conversation import TranscriptEntry
from ponder.journal.log import Journal
from ponder.packs import Pack, Settings
from ponder.packs.compose import compose, latest
from ponder.packs.documents.given import with_files_read
from ponder.packs.pack import DEFAULTABLE
from ponder.runner import stored
from ponder.runner.attempt import Job, check
from ponder.runner.checks import RunCheck, check_runs
from ponder.runner.commands import Begin, Continue, Fork, Supersede
from ponder.runner.leases import check_user, find
from ponder.runner.runner import Runner
from ponder.runtime import Engine, ModelSource, Run, engine_name, events
from ponder.runtime.flow import Flow, explain
from ponder.runtime.handoffs import with_handoffs
from ponder.runtime.spec import Listener, Spec, expect, models_of, shape_of
from ponder.runtime.tasks import Attachable, Task
from ponder.stores import MemoryStore, open_store
from ponder.tools import Tool, ToolRegistry, ToolSource, tool

T = TypeVar("T", default=str)


class _Default(str):
    """Equal to its text, but never the same object as a caller's."""


# A pack's default gives way to whatever a caller passed, even if that equals one of these.
_UNSET: dict[str, Any] = {"engine": _Default("react"), "policy": Policy(), "limits": Limits()}


class ResumeOptions(TypedDict, total=False):
    """The keyword arguments of `Agent.resume` and `Agent.fork`."""

    user: str | None
    """Whom the run belongs to. Given this, a call sees nothing of anyone else's."""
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
    """The keyword arguments of `Agent.run` and `Agent.stream`."""

    thread: str | None
    """Continue the conversation of this name."""
    run_id: str | None
    """If this task was sent with this id before, that run is returned. With another, it raises."""
    attachments: Sequence[Attachable] | Attachable | None
    """Images, PDFs and text files for the task, each a `Path`, an `Attachment` or an `Image`."""
    context: Any
    documents: Sequence[Any] | None
    """`context` and `documents` are shown to the model, and stored with the run."""
    strict: bool
    """A missing requirement, an invalid call or an invalid answer ends the run as `error`."""
    dry_run: bool
    """Reads run, and writes are only listed, in `Outcome.writes`. A thread is left as it is."""
    on_pending: Literal["refuse", "keep", "reject"]
    """If the thread waits for a person: refuse this run, go on meanwhile, or decline the pauses."""
    on_busy: Literal["reject", "queue", "steer", "interrupt"]
    """If a run of the thread is going: refuse this one, wait for it, give it this message before
    its next model call, or stop it. With the last three the message is stored at once."""


class _OwnStore(MemoryStore):
    """Where an agent that was given no store keeps its runs."""


@dataclass(frozen=True, eq=False)
class Agent(Generic[T]):
    """A model, its tools and a reasoning pattern, ready to work on tasks.

    An agent is immutable, and can serve any number of runs at once: they share only the store.
    Start one with `run`, `run_sync` or `stream`, and check the `status` of its `Outcome`.
    """

    model: ModelSource | None = None
    """A `Model`, or its name. A sub-agent without one uses that of the agent above it."""
    _: KW_ONLY
    tools: ToolSource = ()
    """Functions, tools and toolkits, or one of them."""
    engine: str | Engine = _UNSET["engine"]
    """The reasoning pattern: a name such as "react" or "plan", or an async function of a `Run`."""
    name: str = "agent"
    description: str = ""
    """For whoever hands this agent work, as are `skills`."""
    skills: Sequence[str] = ()
    handoffs: Sequence[Agent[Any] | str] = ()
    """The agents that this one can hand a conversation to, or the names of others in that
    conversation. They answer the user themselves, keep the thread, and can hand it back."""
    goal: str | None = None
    instructions: str | None = None
    policy: Policy = _UNSET["policy"]
    limits: Limits = _UNSET["limits"]
    context_policy: ContextPolicy = field(default_factory=ContextPolicy)
    stop_when: Callable[[State], bool] | None = None
    """Checked before each model call and on the answer. If it is true, the run is stopped."""
    output: type[T] | Json | None = None
    """The answer's type or JSON Schema; text if left out."""
    retries: int = 2
    """How often a reply that can't be used is sent back for correction."""
    check_figures: bool | None = None
    """Whether a number in the answer that no result or input has gets a diagnostic. By default
    it does if the agent has tools that query data."""
    prompts: Prompts = field(default_factory=Prompts)
    store: Store | str | os.PathLike[str] | None = None
    """Where runs are kept: a `Store`, a database URL, or an SQLite file. By default, in memory."""
    packs: Sequence[Pack] = ()
    settings: Sequence[Settings] = ()
    """What `use` and `configure` have added."""
    on_event: Listener | None = None
    """Gets each event of this agent's runs, and of its work as a sub-agent of another."""
    verbose: bool = False
    """Show each run's steps on standard error."""

    def __post_init__(self) -> None:
        # Settled once, so that copies share the store and no caller's list can change the agent.
        store, handoffs = self.store or _OwnStore(), self.handoffs
        settled = {
            "store": open_store(store) if isinstance(store, str | os.PathLike) else store,
            "tools": tuple(ToolRegistry(self.tools).members),
            "skills": (self.skills,) if isinstance(self.skills, str) else tuple(self.skills),
            "handoffs": tuple([handoffs] if isinstance(handoffs, str | Agent) else handoffs),
            "packs": tuple(self.packs),
            "settings": tuple(self.settings),
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)
        if self.retries < 0 or not self.name:
            raise UsageError("An agent needs a name, and retries of 0 or more.")
        expect("store", self.store, hasattr(self.store, "lease"), "a URL, a path or a Store")
        expect("on_event", self.on_event, callable(self.on_event or print), "one function")
        _ = self.spec  # a mistake is reported where the agent is defined

    async def run(self, task: Task, **options: Unpack[RunOptions]) -> Outcome[T]:
        """Work on a task, or on a list of messages, until it ends or pauses."""
        return await self._run(task, options)

    async def resume(
        self,
        run_id: str,
        answers: Mapping[str, Answer] | None = None,
        **options: Unpack[ResumeOptions],
    ) -> Outcome[T]:
        """Go on after a pause, a crash, an outage or a limit. `answers` are by pause id."""
        return await self._resume(run_id, answers, options)

    run_sync = blocking(run)
    resume_sync = blocking(resume)

    def stream(
        self, task: Task, **options: Unpack[RunOptions]
    ) -> AsyncIterator[Event | Outcome[T]]:
        """Like `run`, but yield each event as it happens, and then the outcome.

        Leaving early cancels the run, once the side effects that have begun are finished.
        """
        return events.stream(lambda reader: self._run(task, options, reader))

    def resume_stream(
        self,
        run_id: str,
        answers: Mapping[str, Answer] | None = None,
        **options: Unpack[ResumeOptions],
    ) -> AsyncIterator[Event | Outcome[T]]:
        """Like `resume`, but yield each new event as it happens, and then the outcome."""
        return events.stream(lambda reader: self._resume(run_id, answers, options, reader))

    async def pending(self, thread: str | None = None, *, user: str | None = None) -> list[Pause]:
        """What this agent's paused runs wait for, the oldest first."""
        return await stored.pending(self._store, self.name, thread, user)

    async def cancel(
        self, run_id: str, *, by: str | None = None, user: str | None = None
    ) -> Outcome[T]:
        """Stop a run, in whichever process it is, and decline what it waits for.

        A side effect that has begun is finished first.
        """
        return await stored.cancel(self._store, run_id, by, user)

    async def transcript(
        self, thread: str, *, user: str | None = None, limit: int | None = None
    ) -> list[TranscriptEntry]:
        """What the person saw of a thread, oldest first. With `limit`, only its latest runs."""
        return await stored.read_thread(self._store, thread, user, limit)

    async def threads(
        self, *, user: str | None = None, limit: int | None = 50, offset: int = 0
    ) -> list[RunInfo]:
        """A page of this agent's conversations, newest first, each as its latest run."""
        check_user(user)
        page: Json = {"limit": limit, "offset": offset}
        return await conversations(self._store).threads(user=user, agent=self.name, **page)

    async def forget(self, user: str) -> None:
        """Erase a user from the store: their runs, forks, summaries, attachments and memories.

        That covers every agent on the store. Runs that are going are stopped first.
        """
        await stored.forget(self._store, user)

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
        edit = None if result is ... else Respond(result)
        command = Fork(run_id, at, edit, thread, options.get("user"))
        return await Runner(self._job(options)).execute(command)

    async def replay(self, run_id: str, *, deps: Any = None, user: str | None = None) -> Outcome[T]:
        """Check that this agent still does what a stored run did. No model or tool is called.

        Raises `ReplayMismatch` at the first difference.
        """
        store = self._store
        journal = await Journal.load(store, (await find(store, run_id, user)).run_id)
        return await check(Job(self.spec, store, deps), journal)

    async def check(self, *run_ids: str, **options: Unpack[ResumeOptions]) -> list[RunCheck]:
        """Say whether this agent will resume each of its open runs, or each of those named.

        It calls no model and no tool, and stores nothing.
        """
        return await check_runs(self._job(options), run_ids, options.get("user"))

    async def restart(
        self, run_id: str, *, by: str | None = None, **options: Unpack[ResumeOptions]
    ) -> Outcome[T]:
        """End an unfinished run, and do its task again in a new one, which keeps its writes.

        The model is told of those, and the same call gets the result that it had.
        """
        command = Supersede(run_id, "restart", by, options.get("user"))
        return await Runner(self._job(options)).execute(command)

    async def undo(
        self, run_id: str, *, by: str | None = None, **options: Unpack[ResumeOptions]
    ) -> Outcome[str]:
        """Reverse a run's writes, the latest first, in a run of its own. The old one is ended.

        The status is "ok" only if none is left standing, and `writes` says how each stands. It is
        safe to send again, and then tries those that are left.
        """
        command = Supersede(run_id, "undo", by, options.get("user"))
        return await Runner(self._job(options)).execute(command)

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
        """The stages, hooks and gates that a run can go through, as JSON data with `mermaid()`."""
        return explain(self.spec)

    def as_tool(self) -> Tool:
        """This agent as a tool with one parameter, `task`, for another agent to call."""

        async def hand_over(run: Run, task: str) -> object:
            report = await run.delegate(self, task)
            if report.error:
                raise ToolError(report.text)
            if report.stop_reason:
                return report.text
            # A typed answer has been validated, and must not be again as the tool's result.
            return Stored(report.output, preserve) if self.spec.output else report.output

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
            check_figures=self.check_figures,
            prompts=self.prompts,
            context_policy=self.context_policy,
            on_event=self.on_event,
            **own,
        )
        spec = compose(spec, self.packs, self.settings)
        return with_handoffs(spec, self.handoffs) if self.handoffs else spec

    @property
    def _store(self) -> Store:
        return self.store  # type: ignore[return-value]

    async def _run(self, task: Task, options: RunOptions, *readers: Listener) -> Outcome[T]:
        job, documents = self._job(options, RunOptions, *readers), options.get("documents")
        command = Begin(
            task,
            options.get("run_id") or None,
            options.get("thread"),
            options.get("context"),
            None if documents is None else with_files_read(documents),
            options.get("strict", False),
            options.get("on_pending", "refuse"),
            options.get("user"),
            options.get("on_busy", "reject"),
            attachments=options.get("attachments") or (),
            dry_run=options.get("dry_run", False),
        )
        outcome = await Runner(job).execute(command)
        findable = command.run_id or command.thread
        if isinstance(job.store, _OwnStore) and outcome.status == "ok" and not findable:
            await job.store.delete(outcome.run_id)
        return outcome

    async def _resume(
        self,
        run_id: str,
        answers: Mapping[str, Answer] | None,
        options: ResumeOptions,
        *readers: Listener,
    ) -> Outcome[T]:
        job = self._job(options, ResumeOptions, *readers)
        return await Runner(job).execute(Continue(run_id, answers or {}, options.get("user")))

    def _job(
        self, options: Mapping[str, Any], known: Any = ResumeOptions, *readers: Listener
    ) -> Job:
        """This agent with a caller's options. The server and workers make their jobs here too."""
        if unknown := options.keys() - known.__optional_keys__:
            raise TypeError(f"Unexpected keyword argument {min(unknown)!r}")
        given = {k: options[k] for k in ("model", "tools", "limits") if options.get(k) is not None}
        agent = self.replace(**given) if given else self
        if overrides := options.get("overrides"):
            given["overrides"] = overrides if isinstance(overrides, Sequence) else [overrides]
            agent = agent.configure(*given["overrides"])
        if (on_event := options.get("on_event")) is not None:
            expect("on_event", on_event, callable(on_event), "one function")
        listeners = [each for each in (*readers, self.on_event, on_event) if each is not None]
        if options.get("verbose", self.verbose):
            from ponder.console import Console

            listeners.append(Console())
        return Job(agent.spec, self._store, options.get("deps"), listeners, list(given), self.spec)
