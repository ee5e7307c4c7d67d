"""The request bodies of the HTTP API. Their docstrings appear in the OpenAPI document."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field

from ponder.core import messages, pauses

Name = Annotated[str, Field(min_length=1, max_length=200)]
By = Annotated[Name | None, Field(description="Who is deciding, unless a login says so.")]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class Attachment(_Body):
    name: Name
    media_type: Annotated[str, Field(max_length=200)] = ""
    data: Annotated[Base64Bytes, Field(strict=False)]
    """The file's bytes, in base64."""

    def read(self) -> messages.Attachment:
        return messages.Attachment(self.data, self.media_type, self.name)


class Start(_Body):
    task: str | list[dict[str, Any]]
    """Text, or messages in the form of OpenAI's Chat Completions."""
    attachments: list[Attachment] = []
    agent: Name | None = None
    """One of the served agents; by default, the first."""
    user: Name | None = None
    """Whom the run belongs to; by default, the caller. Only an operator can name another."""
    thread: Name | None = None
    """Continue the conversation of this name."""
    run_id: Annotated[Name, Field(pattern=r"^\w[\w.:@~-]*$")] | None = None
    """If a run has this id already, that run is returned, so the request is safe to repeat."""
    context: Any = None
    documents: list[Any] | None = None
    """`context` and `documents` are shown to the model, and stored with the run."""
    strict: bool = False
    """A missing requirement, an invalid call or an invalid answer ends the run as `error`."""
    on_pending: Literal["refuse", "keep", "reject"] = "refuse"
    """If the thread has open pauses: `keep` leaves them open, and `reject` declines them."""
    on_busy: Literal["reject", "queue", "interrupt"] = "reject"
    """If a run of the thread is going: `queue` waits for it, and `interrupt` cancels it."""

    def options(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return given | {"attachments": [each.read() for each in self.attachments]}


class Approve(_Body):
    answer: Literal["approve"]
    arguments: dict[str, Any] | None = None
    """These replace the call's arguments of the same names."""
    by: By = None


class Reject(_Body):
    answer: Literal["reject"]
    reason: str | None = None
    by: By = None


class Respond(_Body):
    answer: Literal["respond"]
    value: Any
    """The answer to a question, a new version of what is under review, or a tool's result."""
    by: By = None


class Retry(_Body):
    answer: Literal["retry"]
    by: By = None


Answer = Annotated[Approve | Reject | Respond | Retry, Field(discriminator="answer")]


class Resume(_Body):
    answers: dict[str, Answer] = {}
    """The answers, by pause id. If one is refused, none is stored."""

    def given(self) -> dict[str, pauses.Answer]:
        return {pause_id: _answer(**dict(body)) for pause_id, body in self.answers.items()}


class Cancel(_Body):
    by: By = None


class Fork(_Body):
    at: int
    """The id of a `step` event. The fork shares the steps before it, and runs the rest again."""
    result: Any = None
    """For a tool's step: continue as if the tool had returned this."""
    thread: Name | None = None
    """A new thread for the fork."""

    def edit(self) -> pauses.Respond | None:
        return pauses.Respond(self.result) if "result" in self.model_fields_set else None


def _answer(answer: str, **fields: Any) -> pauses.Answer:
    made: pauses.Answer = getattr(pauses, answer.title())(**fields)
    return made
