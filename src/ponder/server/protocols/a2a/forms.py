"""What an A2A client sends, and the errors that it gets back."""

from __future__ import annotations

from base64 import b64decode
from enum import IntEnum
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from ponder.core.codec import as_text
from ponder.core.errors import Busy, PonderError, StoreError, UnknownRun, UsageError
from ponder.core.messages import Attachment, Json
from ponder.server.errors import Refusal, detail

Id = Annotated[str, Field(min_length=1, max_length=200)]
OptionalId = Annotated[str, Field(max_length=200)]
Count = Annotated[int, Field(ge=0)]


class Code(IntEnum):
    """The error codes of JSON-RPC and of A2A, whose names are also their reasons."""

    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    TASK_NOT_FOUND = -32001
    TASK_NOT_CANCELABLE = -32002
    PUSH_NOTIFICATION_NOT_SUPPORTED = -32003
    UNSUPPORTED_OPERATION = -32004
    CONTENT_TYPE_NOT_SUPPORTED = -32005
    VERSION_NOT_SUPPORTED = -32009


class Fault(PonderError):
    """An error in A2A's own terms."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


def explain(error: Exception, *, for_operator: bool) -> tuple[int, Json]:
    """The HTTP status and the JSON-RPC error for an exception.

    The status is 200 but for what HTTP has to say, such as a permission or a limit.
    """
    status, code, why = 200, Code.INVALID_PARAMS, None
    match error:
        case Fault():
            code, why = error.code, str(error)
        case ValidationError():
            found = error.errors()[:5]
            why = " ".join(f"{'.'.join(map(str, e['loc'])) or 'body'}: {e['msg']}." for e in found)
        case UnknownRun():
            code, why = Code.TASK_NOT_FOUND, "There is no such task."
        case Refusal():
            status, why = error.status_code, error.detail
            code = Code.INTERNAL_ERROR if status >= 500 else Code.INVALID_REQUEST
        case Busy():
            status, code = 409, Code.INVALID_REQUEST
        case StoreError():
            status, code = 503, Code.INTERNAL_ERROR
        case _ if not isinstance(error, UsageError):
            status, code = 500, Code.INTERNAL_ERROR
    why = why or detail(error, for_operator=for_operator)
    info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "domain": "a2a-protocol.org"}
    return status, {
        "code": code.value,
        "message": why[:2000],
        "data": [info | {"reason": code.name}],
    }


class _Form(BaseModel):
    """As in Protocol Buffers' JSON, a field has two spellings, and unknown ones are let by."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class Envelope(_Form):
    jsonrpc: Literal["2.0"]
    method: str
    params: Json = {}


class Part(_Form):
    text: str | None = None
    data: Any = None
    raw: str | None = None
    url: str | None = None
    filename: str = ""
    media_type: str = ""

    @model_validator(mode="after")
    def _read_content(self) -> Self:
        if sum(each is not None for each in (self.text, self.data, self.raw, self.url)) != 1:
            raise ValueError("a part has one of text, data, raw and url")
        self.data = _with_integers(self.data)
        return self


class Message(_Form):
    message_id: Id
    role: Literal["ROLE_USER", 1]
    parts: Annotated[list[Part], Field(min_length=1)]
    context_id: OptionalId = ""
    task_id: str = ""

    @property
    def text(self) -> str:
        """Its text, with any data as JSON."""
        said = (part.data if part.text is None else part.text for part in self.parts)
        return "\n".join(as_text(each) for each in said if each is not None)

    def files(self) -> list[Attachment]:
        if any(part.url is not None for part in self.parts):
            why = "This agent fetches no file by its URL. Send the bytes as `raw`."
            raise Fault(Code.CONTENT_TYPE_NOT_SUPPORTED, why)
        try:
            return [
                Attachment(_bytes(part.raw), part.media_type, part.filename)
                for part in self.parts
                if part.raw is not None
            ]
        except ValueError:
            raise Fault(Code.INVALID_PARAMS, "A part's `raw` must be base64.") from None


class Configuration(_Form):
    history_length: Count | None = None
    return_immediately: bool = False
    task_push_notification_config: Json | None = None


class Send(_Form):
    message: Message
    configuration: Configuration = Configuration()


class OfTask(_Form):
    id: Annotated[str, Field(min_length=1)]
    history_length: Count | None = None


class Listing(_Form):
    context_id: OptionalId = ""
    status: Annotated[str, Field(pattern=r"^TASK_STATE_[A-Z_]+$")] = "TASK_STATE_UNSPECIFIED"
    page_size: Annotated[int, Field(ge=1, le=100)] = 50
    page_token: Annotated[str, Field(pattern=r"^(\d+(\.\d+)? .+)?$")] = ""
    history_length: Count | None = None
    status_timestamp_after: AwareDatetime | None = None
    include_artifacts: bool = False


def _with_integers(data: Any) -> Any:
    """Protocol Buffers has only floats in its data, so order 7 arrives as 7.0."""
    if isinstance(data, dict):
        return {key: _with_integers(value) for key, value in data.items()}
    if isinstance(data, list):
        return [*map(_with_integers, data)]
    return (
        int(data) if isinstance(data, float) and data.is_integer() and abs(data) < 2**53 else data
    )


def _bytes(raw: str) -> bytes:
    """Protocol Buffers' JSON allows both alphabets, with or without padding."""
    return b64decode(raw + "=" * (-len(raw) % 4), altchars="-_", validate=True)
