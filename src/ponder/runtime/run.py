"""`Run`: everything that an engine can do."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NoReturn, TypeVar

from ponder.calling import Turn
from ponder.core.codec import decode
from ponder.core.errors import PonderError
from ponder.core.messages import Call, Json, Message, ToolSpec
from ponder.core.model import ToolChoice
from ponder.core.outcome import Diagnostic
from ponder.core.passages import Passage
from ponder.core.pauses import Answer
from ponder.runtime import asking, delegation, dispatch, people, recording
from ponder.runtime.asking import Reply
from ponder.runtime.branches import Branches
from ponder.runtime.chat import Chat, ToolResult
from ponder.runtime.delegation import Report
from ponder.runtime.halts import Failed, Stopped
from ponder.runtime.model_calls import Question
from ponder.runtime.opening import open_chat
from ponder.runtime.scope import Scope
from ponder.runtime.spec import Engine, ModelSource, Worker, models_of, shape_of
from ponder.runtime.tasks import Task, as_messages
from ponder.tools import Tool

T = TypeVar("T")


class Run:
    """Every verb is journaled. On a resume the engine starts again from the top, and each verb
    returns what it returned before, so an engine must do the same things given the same results.
    """

    def __init__(self, scope: Scope) -> None:
        self._scope, self._frame, self._spec = scope, scope.frame, scope.frame.spec

    @property
    def task(self) -> str:
        """The text of the task: its last user message."""
        return next((m.content for m in reversed(self.messages) if m.role == "user"), "")

    @property
    def messages(self) -> Sequence[Message]:
        """The task in full."""
        return self._frame.task

    @property
    def tools(self) -> list[Tool]:
        """The agent's tools that its policy permits."""
        return [t for t in self._frame.tools.values() if dispatch.permitted(self._frame, t)]

    @property
    def output(self) -> Any:
        """The type or JSON Schema of the answer."""
        return self._spec.output.source if self._spec.output else str

    @property
    def output_schema(self) -> Json:
        return self._spec.output.schema if self._spec.output else {"type": "string"}

    @property
    def deps(self) -> Any:
        return self._scope.attempt.deps

    @property
    def thread(self) -> str | None:
        return self._scope.journal.start.get("thread")

    @property
    def context(self) -> Any:
        return decode(self._scope.journal.start.get("context"))

    @property
    def documents(self) -> Any:
        return decode(self._scope.journal.start.get("documents"))

    @property
    def results(self) -> list[ToolResult]:
        """Those of the successful calls to this agent's tools so far, in branches too."""
        found = delegation.results_so_far(self._scope)
        return [each for each in found if each.call.name in self._frame.tools and not each.error]

    @property
    def side_effects(self) -> list[ToolResult]:
        """The calls so far, sub-agents' too, that must not be made again: those to tools that are
        not repeatable, which succeeded or whose outcome nobody knows."""
        return list(delegation.side_effects(self._scope))

    def chat(self, prompt: str = "", *, task: Task | None = None) -> Chat:
        """A conversation that opens with the goal, rules, thread history and task.

        With a `task` of its own it is a side conversation, without the history.
        """
        given = [*self._frame.history, *self.messages] if task is None else as_messages(task)
        return open_chat(self._frame, prompt, given, self.context, self.documents)

    def brief(self, text: str) -> None:
        """Add to the system prompt of every chat that this agent starts from now on."""
        self._frame.notes.append(text)

    def steps(self, limit: int) -> Iterator[int]:
        """Count from 0. Asking for more than `limit` steps stops the run."""
        yield from range(limit)
        self.stop("max_steps")

    def propose(self, answer: object) -> None:
        """Name the best answer so far. `stop_when` sees it, and a stopped run returns it."""
        self._frame.state.answer = answer

    async def conform(self, answer: object) -> Any:
        """An answer as the agent's `output=`. If it does not fit, the model recasts it."""
        return await delegation.conform(self._frame, self, answer)

    def stop(self, reason: str, answer: object = None, *, notice: str | None = None) -> NoReturn:
        """End this agent's work as `stopped`, with `answer` or else the best one so far.

        With a `notice` there is no answer: the output is that text, or None if it has a type.
        """
        if notice is not None or answer is not None:
            self.propose(answer if notice is None else delegation.Notice(notice))
        with self._scope.verb():
            raise Stopped(reason, self._frame)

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
            model: In place of the agent's.
            stage: A name for this part of the work, in the trace.
        """
        with self._scope.verb():
            specs = [tool.spec if isinstance(tool, Tool) else tool for tool in tools]
            if tool_choice == "required" and (self._scope.acted or not specs):
                tool_choice = "auto"
            shape = self._spec.output if output is None else shape_of(output)
            turn = Turn(
                (),
                self._spec.prompts,
                specs,
                tool_choice,
                shape.schema if shape else None,
                thought=thought,
                parallel=parallel,
                finish=finish,
                as_json=as_json,
                repeating=self._scope.loops.repeated,
                temperature=temperature,
            )
            question = Question(chat, turn, shape, models_of(model) or self._spec.models, stage)
            self._frame.question = question if specs else None
            return await asking.ask(self._scope, self._scope.advance("ask")[0], question)

    async def act(
        self, calls: Iterable[Call], *, tools: Iterable[Tool] = (), parallel: bool = True
    ) -> list[ToolResult]:
        """Run calls, on the agent's tools and any further `tools`. Results are in call order.

        In parallel, the calls beside one that pauses still run, and the scope pauses when they have
        finished. With `parallel=False`, a call that pauses holds up those after it.
        """
        with self._scope.verb():
            known = self._frame.tools | {tool.name: tool for tool in tools}
            return await dispatch.act(self._scope, list(calls), known, parallel)

    async def delegate(
        self,
        worker: Worker | Engine,
        task: Task | None = None,
        *,
        output: Any = None,
        history: bool = False,
        instructions: str | None = None,
        model: ModelSource | None = None,
        stage: str | None = None,
    ) -> Report:
        """Hand a task, by default this one, to an agent or to another engine.

        Either shares this run's journal, `deps`, budget and denied tools. An engine also works
        under this agent's name, with its tools and rules.

        Args:
            output: The answer's type. By default an agent's own, and text for an engine.
            history: Whether it sees the thread's earlier runs.
            instructions: Added to its system prompt.
            model: In place of its own, or of this agent's.
        """
        with self._scope.verb():
            spec = delegation.spec_for(self._frame, worker, output, instructions, model)
            messages = self.messages if task is None else as_messages(task)
            return await delegation.delegate(self._scope, spec, messages, history, stage)

    def as_completed(
        self,
        branches: Mapping[str, Callable[[Run], Awaitable[T]]] | None = None,
        *,
        limit: int | None = None,
        timeout: float | None = None,
        stage: str | None = None,
    ) -> Branches[T]:
        """Run functions concurrently, each with a Run of its own: `limit` at a time, each for at
        most `timeout` seconds. Use the result with `async with`, and iterate over it."""
        with self._scope.verb():
            group = Branches[T](self._scope, limit, timeout, stage)
            for name, body in (branches or {}).items():
                group.start(name, body)
            return group

    async def gather(
        self,
        *branches: Callable[[Run], Awaitable[T]],
        limit: int | None = None,
        stage: str | None = None,
    ) -> list[T]:
        """The results of concurrent functions, in order. An error is raised once all have ended."""
        named = {str(index): body for index, body in enumerate(branches)}
        async with self.as_completed(named, limit=limit, stage=stage) as group:
            ended = {branch.name: branch async for branch in group}
        for name in named:
            if error := ended[name].error:
                raise error
        return [ended[name].value for name in named]  # type: ignore[misc]

    async def once(self, function: Callable[[], Any]) -> Any:
        """Call a function, sync or async, whose value can change, and record that value.

        It may be called again after a crash, so side effects belong in tools. If it raises, the
        run ends as `error`, and a resume calls it again.
        """
        with self._scope.verb():
            return await recording.once(self._scope, function)

    async def recall(self, load: Callable[[], Any]) -> None:
        """Use the messages that a function returns, sync or async, as the history."""
        with self._scope.verb():
            await recording.recall(self._scope, load)

    async def ask_human(
        self,
        prompt: str,
        *,
        kind: Literal["question", "review"] = "question",
        options: Sequence[str] = (),
        timeout: float | None = None,
        default: Answer | None = None,
    ) -> Answer:
        """Pause until a person answers. After `timeout` seconds, a resume takes `default`."""
        with self._scope.verb():
            return people.ask(self._scope, kind, prompt, options, timeout, default)

    async def sleep(self, seconds: float) -> None:
        """A long wait, as a pause: the run holds nothing, and goes on when resumed after it."""
        with self._scope.verb():
            people.sleep(self._scope, seconds)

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

    def cite(self, passage: Passage) -> int:
        """Put a passage among the outcome's sources. Its number is its own for the whole run."""
        return recording.cite(self._scope.journal, passage)

    def diagnose(
        self,
        code: str,
        message: str,
        remedy: str,
        level: Literal["info", "warning", "error"] = "warning",
    ) -> None:
        """Add a diagnostic to the outcome. In a strict run, one of level "error" ends the run."""
        self._scope.attempt.diagnose(Diagnostic(code, level, message, remedy))
        if level == "error" and self._scope.attempt.strict:
            with self._scope.verb():
                raise Failed(code, PonderError(f"{message} {remedy}"))
