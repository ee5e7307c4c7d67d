"""`Run`: everything that an engine can do."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NoReturn, TypeAlias, TypeVar

from ponder.calling import Turn
from ponder.core.codec import decode
from ponder.core.errors import PonderError, UsageError
from ponder.core.messages import Attachment, Call, Image, Json, Message, ToolSpec
from ponder.core.model import ToolChoice
from ponder.core.outcome import Diagnostic, Write
from ponder.core.passages import Passage
from ponder.core.pauses import Answer, Approve
from ponder.core.store import Store
from ponder.core.usage import Usage
from ponder.journal.codec import effect_of
from ponder.journal.records import Asked
from ponder.runtime import admission, delegate, hooks, perform, recording, undo
from ponder.runtime.act import act
from ponder.runtime.ask import ask
from ponder.runtime.ask_hooks import Reply
from ponder.runtime.attachments import handed_on, read_on
from ponder.runtime.branches import Branches
from ponder.runtime.catalog import SearchSettings
from ponder.runtime.clients import context_of
from ponder.runtime.context import Chat, Question, ToolResult, as_messages, open_chat
from ponder.runtime.halts import Failed, Stopped
from ponder.runtime.hooks import Notice
from ponder.runtime.pauses import ask_person
from ponder.runtime.perform import Report
from ponder.runtime.scope import Scope
from ponder.runtime.spec import ModelSource, Worker, models_of, shape_of
from ponder.runtime.tasks import Task
from ponder.tools import Tool

T = TypeVar("T")

Engine: TypeAlias = Callable[["Run"], Awaitable[object]]
"""A reasoning pattern: an async function that takes a `Run` and returns the answer."""


class Run:
    """An engine's handle on a run: it asks the model, calls tools and hands work on through this.

    Each of those effects is journaled. On a resume the engine starts again from the top and each
    effect returns what it returned before, so given the same results it must do the same things.
    """

    def __init__(self, scope: Scope) -> None:
        self._scope, self._frame, self._spec = scope, scope.frame, scope.frame.spec

    @property
    def task(self) -> str:
        """The text of the task: its last user message."""
        return next((m.content for m in reversed(self.messages) if m.role == "user"), "")

    @property
    def messages(self) -> Sequence[Message]:
        """The task as messages, with any earlier ones that the caller passed with it."""
        return self._frame.task

    @property
    def images(self) -> tuple[Image, ...]:
        """The images that the user sent with the task."""
        return tuple(image for m in self.messages if m.role == "user" for image in m.images)

    @property
    def files(self) -> tuple[Attachment, ...]:
        """The PDFs and text files that the user sent with the task."""
        return tuple(file for message in self.messages for file in message.files)

    @property
    def tools(self) -> list[Tool]:
        """The agent's tools that its policy, and those of the agents above it, permit."""
        return self._frame.permitted.copy()

    @property
    def shown_tools(self) -> list[Tool]:
        """Those of `tools` to list in a prompt. If there are too many, these are the ones that are
        on offer so far, and the search for the rest. `ask` narrows its `tools` in the same way."""
        catalog = self._frame.catalog
        return catalog.narrow(self._frame.permitted) if catalog else self.tools

    @property
    def output(self) -> Any:
        """The type or JSON Schema of the answer."""
        return self._spec.output.source if self._spec.output else str

    @property
    def output_schema(self) -> Json:
        """The JSON Schema of the answer."""
        return self._spec.output.schema if self._spec.output else {"type": "string"}

    @property
    def deps(self) -> Any:
        """The `deps=` that the caller passed."""
        return self._scope.attempt.deps

    @property
    def thread(self) -> str | None:
        """The name of the run's thread, if it has one."""
        return self._scope.journal.thread

    @property
    def user(self) -> str | None:
        """The `user=` that the run belongs to."""
        return self._scope.journal.start.user

    @property
    def handed_by(self) -> str | None:
        """The agent that handed this message over, if a handoff brought it here."""
        return self._spec.handed_by

    @property
    def store(self) -> Store:
        """Where the run is kept. It changes, so read it through `once`, and write it in a tool."""
        return self._scope.attempt.store

    @property
    def context(self) -> Any:
        """The `context=` that the caller passed, as plain data."""
        return decode((self._frame.start or self._scope.journal.start).context)

    @property
    def documents(self) -> Any:
        """The `documents=` that the caller passed, as plain data."""
        return decode((self._frame.start or self._scope.journal.start).documents)

    @property
    def results(self) -> list[ToolResult]:
        """The results of the successful calls to this agent's tools so far, in branches too."""
        return [r for r in self._results() if r.call.name in self._frame.tools and not r.error]

    @property
    def side_effects(self) -> list[ToolResult]:
        """The calls so far to tools that are not repeatable, which succeeded or whose outcome
        nobody knows. Those of sub-agents are included."""
        call = self._scope.journal.call
        return [r for r in self._results() if call(effect_of(r.message.ref)).took_effect]

    def permits(self, tool: Tool) -> bool:
        """Whether the policies of this agent and of all above it let it call a tool."""
        return self._frame.permits(tool)

    def chat(self, prompt: str = "", *, task: Task | None = None) -> Chat:
        """Start a conversation that opens with `prompt`, the goal, rules, thread history and task.

        With a `task` of its own it is a side conversation, without the history.
        """
        frame, start = self._frame, self._frame.start or self._scope.journal.start
        aside = context_of(self._scope.journal.start, self._spec.prompts) if frame.speaks else []
        given = [*frame.history, *aside, *frame.task] if task is None else as_messages(task)
        return open_chat(self._spec, start, prompt, frame.notes, given, side=task is not None)

    def brief(self, text: str, *, shared: bool = False) -> None:
        """Add to the system prompt of every chat that this agent starts from now on.

        A `shared` text also reaches the sub-agents that see the thread, such as a supervisor's
        workers, and no agent is told it twice.
        """
        if not (shared and text in self._frame.shared):
            self._frame.notes.append(text)
            self._frame.briefs.append(text)
            self._frame.shared += (text,) if shared else ()

    def set_tool_search(self, above: int | None, **settings: Any) -> None:
        """Set when and how this agent and its sub-agents search for tools, as `ToolSearch` does."""
        self._frame.tool_search = SearchSettings(above, **settings)
        self._frame.open_catalog(self._scope.attempt)

    def steps(self, limit: int) -> Iterator[int]:
        """Count an engine's steps from 0. One more than `limit` stops the run with "max_steps"."""
        yield from range(limit)
        self.stop("max_steps")

    def propose(self, answer: object) -> None:
        """Name the best answer so far. `stop_when` sees it, and a stopped run returns it."""
        self._frame.state.answer = answer

    async def conform(self, answer: object) -> Any:
        """Validate an answer as the agent's `output=`. If it does not fit, the model recasts it."""
        return await perform.conform(self._frame, self, answer)

    async def guard(self, answer: object) -> Any:
        """In a pack's `after` step: pass a rewritten answer through the steps before that one."""
        return await perform.guard_again(self._scope, self, answer)

    def stop(self, reason: str, answer: object = None, *, notice: str | None = None) -> NoReturn:
        """End this agent's work as `stopped`, with `answer` or else the best one so far.

        With a `notice` there is no answer: the output is that text, or None if it has a type.
        In a hook, it is the agent that uses the pack whose work ends.
        """
        scope, hook = self._scope, self._scope.interception
        frame = hook.owner if hook and isinstance(self, HookContext) else self._frame
        if notice is not None or answer is not None:
            frame.state.answer = answer if notice is None else Notice(notice)
        with scope:
            raise Stopped(reason, frame, blocked=scope.guarding)

    async def ask(
        self,
        chat: Chat,
        *,
        tools: Iterable[Tool | ToolSpec] = (),
        output: Any = None,
        thought: bool = False,
        parallel: bool = True,
        finish: bool = False,
        as_json: bool = False,
        tool_choice: ToolChoice = "auto",
        temperature: float | None = None,
        model: ModelSource | None = None,
        stage: str | None = None,
        name: str | None = None,
    ) -> Reply:
        """Get the model's next reply and add it to the chat.

        A reply that can't be used is sent back for correction, up to the agent's `retries`;
        after that, `UnreadableReply` is raised.

        Args:
            output: The answer's type or JSON Schema. By default, the agent's.
            thought: Ask for a thought before each call or answer.
            parallel: Whether the model may make several calls at once.
            finish: An answer must be declared as one; other text is a thought.
            as_json: Calls and answers are JSON objects, whatever the model's calling mode.
            tool_choice: "required" holds until a tool has run; "none" asks for the answer.
            model: The model to ask, in place of the agent's.
            stage: A name for this part of the work, in the trace.
            name: What a resumed run finds this call's record by. By default, the stage.
        """
        scope, spec = self._scope, self._spec
        with scope:
            specs = [tool.spec if isinstance(tool, Tool) else tool for tool in tools]
            specs = self._frame.catalog.narrow(specs) if self._frame.catalog else specs
            if tool_choice == "required" and (scope.acted or not specs):
                tool_choice = "auto"
            shape = spec.output if output is None else shape_of(output)
            form = shape.schema if shape else None, thought, parallel, finish, as_json
            turn = Turn((), spec.prompts, specs, tool_choice, *form, temperature=temperature)
            models = spec.models if model is None else models_of(model)
            name = scope.named((stage or "") if name is None else name)
            final = output is None and scope.speaks and not chat.window.side
            question = Question(chat, turn, shape, models, name, stage, final)
            if not scope.aside:
                self._frame.question = question if specs else None
            reply = await ask(scope, scope.claim(Asked, name, stage or "")[0], question)
            if reply.calls and not specs:
                return await read_on(scope, question, reply)
            return reply

    async def act(
        self, calls: Iterable[Call], *, tools: Iterable[Tool] = (), parallel: bool = True
    ) -> list[ToolResult]:
        """Run tool calls, on the agent's tools and any further `tools`. Results keep their order.

        In parallel, the calls beside one that pauses still run, and the scope pauses when they have
        finished. With `parallel=False`, a call that pauses holds up those after it.
        """
        with self._scope:
            tools = [self._frame.catalog.search, *tools] if self._frame.catalog else tools
            known = self._frame.tools | {t.name: t for t in tools} if tools else self._frame.tools
            return await act(self._scope, list(calls), known, parallel)

    async def delegate(
        self,
        worker: Worker | Engine,
        task: Task | None = None,
        *,
        output: Any = None,
        history: delegate.Recall = False,
        instructions: str | None = None,
        model: ModelSource | None = None,
        stage: str | None = None,
    ) -> Report:
        """Hand a task, by default this one, to an agent or to another engine.

        Either shares this run's journal, `deps`, budget, policy and hooks. An engine also works
        under this agent's name, with its tools and rules. A task that is given as text comes
        with the attachments of this one.

        Args:
            output: The answer's type. By default an agent's own, and text for an engine.
            history: Whether it sees the thread's earlier runs. With "own" it also sees its own
                tool calls and reports in them.
            instructions: Text to add to its system prompt.
            model: The model that it uses, in place of its own or this agent's.
        """
        with self._scope:
            spec = delegate.spec_for(self._frame, worker, output, instructions, model)
            messages = self.messages if task is None else as_messages(task)
            if isinstance(task, str):
                sees = bool(history)
                messages = [
                    handed_on(self._scope, task, sees_thread=sees, hears=sees or spec.inner)
                ]
            return await delegate.delegate(self._scope, spec, messages, history, stage)

    def as_completed(
        self,
        branches: Mapping[str, Callable[[Run], Awaitable[T]]] | None = None,
        *,
        limit: int | None = None,
        timeout: float | None = None,
        stage: str | None = None,
        name: str = "",
    ) -> Branches[T]:
        """Run functions concurrently, each with a Run of its own: `limit` at a time, each for at
        most `timeout` seconds. Use the result with `async with`, and iterate over it."""
        with self._scope:
            group = Branches[T](self._scope, limit, timeout, stage, self._scope.named(name))
            for each, body in (branches or {}).items():
                group.start(each, body)
            return group

    async def gather(
        self,
        *branches: Callable[[Run], Awaitable[T]],
        limit: int | None = None,
        stage: str | None = None,
        name: str = "",
    ) -> list[T]:
        """Run functions concurrently, each with a Run of its own, and return their results in
        order. If one raises, its error is raised once all have ended."""
        named = {str(index): body for index, body in enumerate(branches)}
        async with self.as_completed(named, limit=limit, stage=stage, name=name) as group:
            ended = {branch.name: branch async for branch in group}
        for each in named:
            if error := ended[each].error:
                raise error
        return [ended[each].value for each in named]  # type: ignore[misc]

    async def once(self, function: Callable[[], Any], *, name: str | None = None) -> Any:
        """Call a function, sync or async, whose value can change, and record that value.

        It may be called again after a crash, so side effects belong in tools. If it raises, the
        run ends as `error`, and a resume calls it again. A resumed run finds the value by `name`,
        which is the function's own by default.
        """
        with self._scope:
            return await recording.once(self._scope, function, name)

    async def undo(self) -> list[Write]:
        """Reverse the writes that this engine, its branches and its sub-agents have made so far,
        the latest first. Returns them, each with its status and, if it stands, the reason."""
        with self._scope:
            return await undo.undo(self._scope)

    async def recall(self, load: Callable[[], Any]) -> None:
        """Use the messages that a function returns, sync or async, as the history."""
        with self._scope:
            await recording.recall(self._scope, load)

    async def ask_human(
        self,
        prompt: str,
        *,
        kind: Literal["question", "review"] = "question",
        options: Sequence[str] = (),
        timeout: float | None = None,
        default: Answer | None = None,
        name: str | None = None,
    ) -> Answer:
        """Pause until a person answers. After `timeout` seconds, a resume takes `default`.

        An answer belongs to the prompt that it was given for, so a reworded question is asked
        again, unless it has a `name` that stays the same.
        """
        with self._scope:
            if kind == "question" and self._scope.hooks:
                prompt, *options = await hooks.screen_question(self._scope, [prompt, *options])
            answer = ask_person(self._scope, kind, prompt, name, options, timeout, default)
            return await admission.heard(self._scope, answer) if kind == "question" else answer

    async def sleep(self, seconds: float, *, name: str = "sleep") -> None:
        """Pause the run for a long wait. It holds no process, and goes on if resumed after it."""
        with self._scope:
            prompt = f"Waiting for {seconds:g} seconds."
            ask_person(self._scope, "wait", prompt, name, (), seconds, Approve())

    def patched(self, name: str) -> bool:
        """Whether to take the new path where a release changed which effects an engine has.

        It is False only in a stored run that had gone past this point under the old code.
        """
        with self._scope:
            return self._scope.patched(name)

    def emit(
        self,
        type: Literal["thought", "plan", "reflection", "response"],
        content: str,
        *,
        result: object = None,
        stage: str | None = None,
    ) -> None:
        """Add a reasoning step to the trace. Steps are not checked on replay."""
        recording.emit(self._scope, type, content, result, stage)

    def cite(self, passage: Passage, *, untrusted: bool = True) -> int:
        """Add a passage to the outcome's sources, and return the number to cite it with."""
        return recording.cite(self._scope.journal, passage, untrusted)

    def attribute(self, text: str, name: str, *, untrusted: bool | Sequence[str] = True) -> None:
        """Record that text which no tool gave, such as that of a `brief`, is from the place `name`.

        Arguments are then traced to it. It is `untrusted` as a whole, in some words, or not at all.
        """
        recording.attribute(self._scope, text, name, untrusted)

    def diagnose(
        self,
        code: str,
        message: str,
        remedy: str,
        level: Literal["info", "warning", "error"] = "warning",
    ) -> None:
        """Add a diagnostic to the outcome. In a strict run, one of level "error" ends the run."""
        self._scope.journal.diagnose(Diagnostic(code, level, message, remedy))
        if level == "error" and self._scope.journal.start.strict:
            with self._scope:
                raise Failed(code, PonderError(f"{message} {remedy}"))

    def _results(self) -> Iterator[ToolResult]:
        reached = self._scope.reached()
        return (each for each in perform.results(self._scope) if reached(each.message.ref))


class HookContext(Run):
    """The first argument of a hook: a `Run` for the agent whose call or output it wraps.

    A hook's own effects are journaled, and pass through every hook but itself.
    """

    @property
    def agent(self) -> str:
        """The name of the agent at work, which is a sub-agent's where the hook was inherited."""
        return self._spec.name

    @property
    def run_id(self) -> str:
        """The id of the run."""
        return self._scope.journal.run_id

    @property
    def usage(self) -> Usage:
        """What the agent that uses the pack has spent so far, with its sub-agents.

        It is read from the journal, so it includes what was spent before a resume.
        """
        assert self._scope.interception
        return self._scope.interception.owner.budget.usage

    @property
    def tool(self) -> Tool:
        """In `around_call`: the tool that is being called."""
        assert self._scope.interception
        if self._scope.interception.tool is None:
            raise UsageError("Only an around_call hook has a tool.")
        return self._scope.interception.tool

    def require_approval(self) -> None:
        """In `around_call`: make `proceed` pause until a person approves the call."""
        assert self._scope.interception
        if self._scope.interception.require_approval is None:
            raise UsageError("Only an around_call hook has a call to get approved.")
        self._scope.interception.require_approval()

    def require_review(self) -> None:
        """Have a person review the result, question or output, as all the hooks leave it."""
        assert self._scope.interception
        if self._scope.interception.require_review is None:
            raise UsageError("A model's reply can't be held for review. Review the output.")
        self._scope.interception.require_review()


def make_run(scope: Scope) -> Run:
    """The handle that the code of a scope is given. A sub-agent of a hook is an agent again."""
    hook = scope.interception
    return HookContext(scope) if hook and scope.frame is hook.frame else Run(scope)
