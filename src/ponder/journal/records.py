"""One class for each kind of journal record.

Fields hold JSON data exactly as it is stored, so a change here changes the stored format.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar, dataclass_transform

from ponder.core.messages import Json
from ponder.core.outcome import Status
from ponder.core.pauses import PauseKind

Link: TypeAlias = Json
"""Names a run by its id, thread, user and creation time, as a deleted run's id can be used again.

A link to a run that may still grow says which of its records it means, with `since` and `upto`.
"""

KINDS: dict[str, type[Record]] = {}
C = TypeVar("C", bound=type[Any])


@dataclass_transform(kw_only_default=True)
def record(cls: C) -> C:
    """Make a class a slotted dataclass, and register it under its stored `kind`."""
    made: Any = dataclass(cls, slots=True, kw_only=True, eq=False, repr=False)
    made.stored = tuple(field.name for field in fields(made))
    if "kind" in vars(made):
        KINDS[made.kind] = made
    return made  # type: ignore[no-any-return]


@record
class Record:
    """`Journal.add` fills in `key` and `at`. A field that is None is not stored."""

    kind: ClassVar[str]
    stored: ClassVar[tuple[str, ...]]
    suffix: ClassVar[str] = ""
    """What this kind adds to the key that it is filed under."""
    numbered: ClassVar[bool] = False
    """There can be several under one key, so the suffix ends in a count from 1."""

    key: str = ""
    at: float = 0.0

    def __repr__(self) -> str:
        return f"<{self.kind} {self.key}>"


# The life of a run


@record
class Opening(Record):
    """The settings that an attempt runs with. The next attempt is checked against them."""

    format: int
    agent: str
    engine: str
    model: str | None = None
    tools: list[str]
    limits: Json
    deps: bool | None = None
    given: list[str] | None = None
    """The settings that a caller passed in place of the agent's own."""
    held: bool | None = None
    """A pack must see the answer first, so streams leave out the drafts."""
    queued: bool | None = None
    """This only asks a server or a worker for an attempt."""
    failing_since: float | None = None


@record
class Start(Opening):
    """A run's first record, with its task."""

    kind = suffix = "start"

    messages: list[Json]
    thread: str | None = None
    user: str | None = None
    context: Any = None
    documents: Any = None
    strict: bool | None = None
    follows: Link | None = None
    after: Link | None = None
    """The run whose conversation this continues, if the thread has had later ones: those count
    only for their side effects. It is empty if that goes for all of them."""
    kept: list[Link] | None = None
    """The thread's earlier runs that are still open, and may be resumed although this follows."""
    late: list[Link] | None = None
    """What such runs have done since the run that this one follows began."""
    speaker: str | None = None
    """The agent that the thread was handed off to."""
    verdict: Json | None = None
    """An `on_input` hook blocked the task, or wants a person to review it."""
    sent: str | None = None
    """A short hash of the task as it was before those hooks."""
    guarded: bool | None = None
    """A `before` step may refuse the task, so later turns see it only once it is `Admitted`."""
    client_tools: Any = None
    """The definitions of the tools that the run's client carries out."""
    client_context: str | None = None
    """What the user's app says beside the task, which later turns are not shown."""
    fork: Json | None = None
    dry_run: Json | None = None
    """No write is made. The run is in no thread, but may see the history of this `thread`."""
    undoes: Json | None = None
    restarts: Json | None = None
    """The run that this one undoes or restarts, as `of`, and its `writes`. A restart also has its
    idempotency `keys`, and the names of the `tools` that it began with."""
    untrusted: bool | None = None
    """An earlier run of the thread was given untrusted text."""


@record
class Resume(Opening):
    """The first record of each later attempt."""

    kind = suffix = "resume"
    numbered = True


@record
class Cancel(Record):
    """A run that no process was advancing is being closed."""

    kind = suffix = "cancel"
    numbered = True

    reason: str
    by: str | None = None


@record
class Superseded(Record):
    """Another run undoes or restarts this one, which can't go on. It comes after the `End`."""

    kind = suffix = "superseded"
    numbered = True

    format: int
    how: Literal["undo", "restart"]
    run_id: str
    by: str | None = None


@record
class Ending(Record):
    """How an agent's work ended."""

    status: Status
    stop_reason: str | None = None
    error: str | None = None
    output: Any = None
    blocked: bool | None = None
    """A pack or the provider refused the last input, so later turns are not shown it."""


@record
class End(Ending):
    """How an attempt ended."""

    kind = suffix = "end"
    numbered = True


@record
class Received(Record):
    """A message that reached the run while it was going."""

    kind = suffix = "received"
    numbered = True

    message: Json
    id: str | None = None
    """The id that it was sent with. Ponder's own note of what other runs did has none."""


# Effects


@record
class Effect(Record):
    """Something that an engine does. A replay finds its record by kind and name."""

    name: str | None = None
    """None where another field is the name, and in runs from before effects had names."""


@record
class Asked(Effect):
    """A finished model call."""

    kind = "ask"

    model: str
    stage: str | None = None
    sent: list[Any]
    message: Json
    thought: str | None = None
    answer: list[Any] | None = None
    """A typed answer, in a list of one because the answer itself may be null."""
    value: list[Any] | None = None
    """Likewise, that answer as it was validated, if validation changed it."""
    problem: str | None = None
    reason: str | None = None
    usage: Json
    estimate: int | None = None
    heard: int | None = None
    """How many `Received` messages the model had been given."""
    window: int | None = None
    """The size in tokens of a request that the model refused as too long."""
    seconds: float = 0.0


@record
class Reserved(Record):
    """A model call is under way, and a hook or a summary has effects under its key."""

    kind, suffix = "reserved", ":reserved"

    name: str
    stage: str | None = None


@record
class Partial(Record):
    """The text of a streamed reply that was cancelled."""

    kind, suffix, numbered = "partial", ":partial", True

    text: str


@record
class Compacted(Record):
    """A summary of the messages that a model call had no room for."""

    kind, suffix, numbered = "compaction", ":compaction", True

    text: str
    cut: int
    """The position of the first message that is still shown, counted from the task."""
    through: str | None = None
    """Its last message, if it covers only earlier turns. Later turns can then start from it."""
    reader: str | None = None
    """With `through`: the agent that it was written for, after those that it works under."""


@record
class Called(Effect):
    """A tool call, as the model or the engine made it."""

    kind = "call"

    tool: str
    arguments: Any
    id: str
    handoff: bool | None = None
    """The tool hands the conversation to another agent."""
    for_user: bool | None = None
    """Its arguments are a question for the user, or an answer that came beside other calls."""
    writes: bool | None = None
    """The tool is repeatable, and changes something."""
    undoes: str | None = None
    """The key of the call that this one reverses, after `@RUN/` if another run made that."""
    trust: Literal["untrusted", "relayed"] | list[str] | None = None
    """Strangers wrote its result, or these fields of it; or it only passes on other records."""


@record
class Rewritten(Record):
    """The arguments that a hook gave a tool call."""

    kind, suffix, numbered = "rewritten", ":rewritten", True

    arguments: Any


@record
class Started(Record):
    """A tool that is not repeatable is about to run."""

    kind, suffix, numbered = "started", ":started", True


@record
class Withdrawn(Record):
    """The tool did not run after all."""

    kind, suffix = "withdrawn", ":withdrawn"


@record
class UndoData(Record):
    """What a tool left for its undo."""

    kind, suffix = "undo_data", ":undo_data"

    value: Any


@record
class Result(Record):
    """What came of a tool call: a value or an error."""

    kind, suffix = "result", ":result"

    value: Any = None
    error: str | None = None
    detail: str | None = None
    """The error for developers, where the model is told less."""
    text: str | None = None
    """What the model reads, where that is not the value as JSON."""
    arguments: Any = None
    """The arguments that ran, where a person or a hook changed them."""
    seconds: float | None = None
    """Set only if the tool ran."""
    succeeded: bool | None = None
    """How the tool itself fared, where a hook changed that."""
    repeats: str | None = None
    """The key of the identical call that this one was refused for."""
    unchecked: bool | None = None
    """A fork gave this value, and it has yet to be validated as the tool's return type."""
    in_doubt: bool | None = None
    """A repeatable write timed out, or could not tell whether it took effect."""
    rehearsed: bool | None = None
    """The call is a write, which this dry run did not make."""
    carried: str | None = None
    """The same call was made before the run was restarted. This refers to it, as `@RUN/KEY`."""


@record
class Waiting(Effect):
    """A pause. A question is an effect; a pause about a tool call belongs to that call."""

    kind = "pause"

    pause: PauseKind
    prompt: str | None = None
    options: list[str] | None = None
    deadline: float | None = None
    default: Json | None = None
    result: Json | None = None
    """The fields of a tool's `Result`, which is held back for this review."""
    approver: Literal["user"] | None = None
    """The run's own user may give this approval."""
    sources: list[Json] | None = None
    """For an approval, the fields of an `Origin` for each value in the call's arguments."""
    schema: Json | None = None
    """For a question that a tool asks in mid-call: the JSON Schema of its form."""
    state: Any = None
    """And what the tool needs in order to go on."""


@record
class Answered(Record):
    """The answer to a pause."""

    kind, suffix = "answer", ":answer"

    answer: Literal["approve", "reject", "respond", "retry"]
    arguments: Any = None
    reason: str | None = None
    value: Any = None
    by: str | None = None


@record
class Once(Effect):
    """The value of a `run.once`."""

    kind = "once"

    value: Any = None


@record
class Delegated(Effect):
    """Work was handed to a sub-agent. `task` refers to a message."""

    kind = "delegate"

    agent: str
    engine: str
    stage: str | None = None
    task: str
    held: bool | None = None
    guarded: bool | None = None
    """Its packs may refuse the task, until it is `Admitted`."""
    masks: bool | None = None
    """Its packs change what its model reads, so its tools' results are not for others."""
    speaks: bool | None = None
    """The agent has the conversation, by a handoff, and answers in the place of the one above."""
    remembers: bool | None = None
    """The agent is shown this work again on the thread's later turns."""


@record
class Return(Ending):
    """How a sub-agent's work ended."""

    kind, suffix = "return", ":return"

    handoff: str | None = None
    """The agent that it handed the conversation to."""


@record
class Branched(Effect):
    """A group of concurrent branches was opened."""

    kind = "branches"

    stage: str | None = None


@record
class Done(Record):
    """A branch finished. Its value comes from replaying it."""

    kind, suffix, numbered = "done", ":done", True

    branch: str
    began: float
    seconds: float
    timed_out: bool | None = None


@record
class Closed(Record):
    """The group's unfinished branches were given up."""

    kind, suffix = "closed", ":closed"


# Filed under a scope or a hash, and never matched to an effect


@record
class Emitted(Record):
    """A step that the engine added to the trace."""

    kind, suffix = "step", "#step"

    type: str
    content: str
    result: Any = None
    stage: str | None = None


@record
class Patched(Record):
    """The engine took the new path at a `run.patched`."""

    kind, suffix = "patch", "#patch-"


@record
class Admitted(Record):
    """An agent's task has passed its `on_input` hooks, any review, and its `before` steps."""

    kind, suffix = "admitted", "#admitted"

    reworded: Json | None = None
    """The message that a reviewer put in the place of the task's last user message."""
    dropped: list[int] | None = None
    """The positions of the task's other messages that it stands for."""


@record
class Screened(Record):
    """What hooks made of an output, a question or a sub-agent's input: a list of one, or None if
    it is unchanged."""

    kind, suffix = "output", "#output-"

    value: list[Any] | None = None
    review: bool | None = None
    """A hook wants a person to review it."""


@record
class Summary(Record):
    """A summary of the thread's runs, up to and including the one that `through` names."""

    kind = suffix = "summary"
    numbered = True

    text: str
    through: Link
    done: list[list[Any]] | None = None
    """The side effects of those runs. None in summaries from before they were kept."""


@record
class Source(Record):
    """A passage that the answer may cite by its number."""

    kind, suffix = "source", "source:"

    number: int
    passage: Any
    trusted: bool | None = None


@record
class Attributed(Record):
    """Text that an engine or a pack gave a model by itself, and where that is from."""

    kind, suffix = "attribution", "attribution:"

    name: str
    text: str
    untrusted: bool | list[str] | None = None
    """All of it is untrusted, or these pieces."""


@record
class Diagnosed(Record):
    """One of the outcome's diagnostics."""

    kind, suffix = "diagnostic", "!"

    code: str
    level: Literal["info", "warning", "error"]
    message: str
    remedy: str


@record
class Shared(Record):
    """A value that other records refer to, such as a message or the tools' definitions."""

    kind, suffix = "shared", "="

    value: Any
