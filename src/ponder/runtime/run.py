"""`Run`: everything that an engine can do."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NoReturn, TypeVar

from ponder.calling import Turn
from ponder.core.codec import as_text, decode, encode
from ponder.core.controls import Limits
from ponder.core.errors import PonderError, UsageError
from ponder.core.messages import Call, Json, Message, ToolSpec
from ponder.core.model import ToolChoice
from ponder.core.outcome import Diagnostic
from ponder.core.passages import Passage
from ponder.core.pauses import Answer, Approve, Reject
from ponder.core.prompts import fill
from ponder.runtime import asking, delegation, dispatch, people
from ponder.runtime.asking import Reply
from ponder.runtime.branches import Branches
from ponder.runtime.chat import Chat, ToolResult
from ponder.runtime.delegation import Report
from ponder.runtime.halts import Failed, Stopped
from ponder.runtime.model_calls import Question
from ponder.runtime.records import digest, read_message, write_answer, write_message
from ponder.runtime.scope import Scope
from ponder.runtime.spec import Engine, ModelSource, Worker, engine_name, models_of, shape_of
from ponder.runtime.tasks import Task, as_messages, read_messages
from ponder.tools import Tool
from ponder.tools.tool import call_off_loop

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
        spec, context = self._spec, self.context
        rules = "\n".join(f"- {rule}" for rule in spec.policy.rules)
        documents = "\n\n".join(map(as_text, self.documents or ()))
        parts = [
            prompt,
            spec.goal and fill(spec.prompts.goal, goal=spec.goal),
            spec.instructions,
            rules and fill(spec.prompts.rules, rules=rules),
            *self._frame.notes,
            None if context is None else fill(spec.prompts.context, context=as_text(context)),
            documents and fill(spec.prompts.documents, documents=documents),
        ]
        given = [*self._frame.history, *self.messages] if task is None else as_messages(task)
        parts += [message.content for message in given if message.role == "system"]
        system = "\n\n".join(part for part in parts if part)
        opening = [Message("system", system)] if system else []
        return Chat([*opening, *(m for m in given if m.role != "system")], spec.prompts)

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

        If some calls pause, the others still run, and the scope pauses when they have finished.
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
            if isinstance(worker, Worker):
                spec, notes = worker.spec, []
            else:
                own: dict[str, Any] = {"limits": Limits(), "stop_when": None, "output": None}
                own |= {"tools": list(self._frame.tools.values()), "gates": ()}
                spec = replace(self._spec, engine=worker, engine_name=engine_name(worker), **own)
                notes = self._frame.notes
            spec = replace(
                spec,
                models=models_of(model) or spec.models or self._spec.models,
                output=spec.output if output is None else shape_of(output),
                instructions="\n\n".join(filter(None, [spec.instructions, instructions, *notes])),
            )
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
            key, record = self._scope.advance("once")
            if record is None:
                self._scope.go_live()
                try:
                    value = encode(await call_off_loop(function))
                except Exception as error:
                    raise Failed("engine_error", error) from error
                record = self._scope.journal.add("once", key, value=value)
            return decode(record.get("value"))

    async def recall(self, load: Callable[[], Any]) -> None:
        """Use the messages that a function returns, sync or async, as the history."""

        async def loaded() -> list[Json]:
            return [write_message(each) for each in read_messages(await call_off_loop(load) or ())]

        stored = await self.once(loaded)
        if self._frame.parent:  # a sub-agent's memory is not the run's history
            self._frame.history = [read_message(data, "") for data in stored]
        else:
            recalled = [read_message(data, f"@recalled/{n}") for n, data in enumerate(stored)]
            self._frame.history = self._scope.attempt.history[:] = recalled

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
        details: dict[str, Any] = {"options": list(options) or None}
        if timeout is not None:
            fallback = default or Reject("Nobody answered in time.")
            details |= {"deadline": time.time() + timeout, "default": write_answer(fallback)}
        elif default:
            raise UsageError("A default needs a timeout, after which it applies.")
        with self._scope.verb():
            return people.wait(
                self._scope, self._scope.advance("pause")[0], kind, prompt, **details
            )

    async def sleep(self, seconds: float) -> None:
        """A long wait, as a pause: the run holds nothing, and goes on when resumed after it."""
        until = {"deadline": time.time() + seconds, "default": write_answer(Approve())}
        with self._scope.verb():
            key = self._scope.advance("pause")[0]
            people.wait(self._scope, key, "wait", f"Waiting for {seconds:g} seconds.", **until)

    def emit(
        self,
        type: Literal["thought", "plan", "reflection", "response"],
        content: str,
        *,
        result: object = None,
        stage: str | None = None,
    ) -> None:
        """Add a reasoning step to the trace. Steps are not checked on replay."""
        scope = self._scope
        if scope.halt:
            raise scope.halt
        scope.emitted += 1
        key = f"{scope.path}#step{scope.emitted}"
        if key not in scope.journal and not scope.replay_only:
            fields = {"type": type, "content": content, "result": encode(result), "stage": stage}
            scope.journal.add("step", key, **fields)
        for frame in self._frame.lineage:
            frame.state.thoughts += [content] if type == "thought" else []

    def cite(self, passage: Passage) -> int:
        """Put a passage among the outcome's sources. Its number is its own for the whole run."""
        journal = self._scope.journal
        key = "source:" + digest(passage.text, passage.source)
        if key not in journal:
            number = 1 + sum(1 for _ in journal.of_kind("source"))
            journal.add("source", key, number=number, passage=encode(passage))
        return int(journal[key]["number"])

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
