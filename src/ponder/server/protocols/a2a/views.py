"""An agent as a card, a run as a task, and its reply as the updates of that task."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

from ponder.agent import Agent
from ponder.core.artifacts import Artifact
from ponder.core.codec import as_data, decode
from ponder.core.messages import Json
from ponder.core.pauses import Pause
from ponder.journal.codec import stable_id
from ponder.journal.log import Journal
from ponder.server.protocols import replies
from ponder.server.protocols.replies import Finished
from ponder.server.reading import VERSION

WORKING, INPUT_REQUIRED = "TASK_STATE_WORKING", "TASK_STATE_INPUT_REQUIRED"
COMPLETED, CANCELED = "TASK_STATE_COMPLETED", "TASK_STATE_CANCELED"
FAILED, REJECTED = "TASK_STATE_FAILED", "TASK_STATE_REJECTED"

_FILES = ("application/pdf", "image/png", "image/jpeg", "image/gif", "image/webp", "text/csv")


def card(agent: Agent[Any] | None, url: str) -> Json:
    """An agent's card. Without an agent, one that tells a stranger only how to sign in."""
    name = agent.name if agent else "agent"
    about = (agent.description or f"The agent {name}.") if agent else "Sign in to read this card."
    skills = agent.skills if agent and agent.skills else [name]
    return {
        "name": name,
        "description": about,
        "version": VERSION,
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        ],
        "capabilities": {"streaming": True, "pushNotifications": False, "extendedAgentCard": True},
        "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
        "securityRequirements": [{"schemes": {"bearer": {}}}],
        "defaultInputModes": ["text/plain", "application/json", *_FILES],
        "defaultOutputModes": ["application/json" if agent and agent.spec.output else "text/plain"],
        "skills": [{"id": s, "name": s, "description": about, "tags": [s]} for s in skills],
    }


def state(journal: Journal) -> str:
    end = journal.end
    if end is None:
        return WORKING
    if end.status == "paused":
        sleeps = all(pause.pause == "wait" for pause in journal.open_pauses())
        return WORKING if sleeps else INPUT_REQUIRED
    if end.status == "ok":
        return COMPLETED
    return CANCELED if end.stop_reason == "cancelled" else REJECTED if end.blocked else FAILED


def has_ended(journal: Journal) -> bool:
    return state(journal) not in (WORKING, INPUT_REQUIRED)


def task(journal: Journal, finished: Finished | None, history_length: int | None = None) -> Json:
    """A run as a task: as it `finished`, or else as one that is under way."""
    shown: Json = {"id": journal.run_id, "contextId": context_of(journal)}
    shown["status"] = _status(finished) if finished else _working(journal.info().updated)
    answer = _answer(finished) if finished else None
    files = [*map(_file, finished.artifacts)] if finished else []
    if answer or files:
        shown["artifacts"] = [_artifact(answer), *files] if answer else files
    if history_length != 0 and journal.is_shown:
        asked = _message(journal, [{"text": journal.task()[-1].content}], "task")
        shown["history"] = [asked | {"role": "ROLE_USER"}]
    return shown


def context_of(journal: Journal) -> str:
    return journal.start.thread or journal.run_id


def how_to_answer(pause: Pause) -> str:
    """A pause's prompt, for a client that shows only text."""
    if pause.kind == "approval":
        return f'{pause.prompt} Reply "approve {pause.id}" or "reject {pause.id}".'
    return f"{pause.prompt} ({', '.join(pause.options)})" if pause.options else pause.prompt


class Updates:
    """Writes a reply's parts as the events of a task's stream."""

    def __init__(self, journal: Journal, agent: Agent[Any]) -> None:
        self._journal, self._is_typed = journal, agent.spec.output is not None
        self._ids = {"taskId": journal.run_id, "contextId": context_of(journal)}
        self._text: list[str] = []  # what the client's copy of the answer holds

    def write(self, part: replies.Part) -> Iterator[Json]:
        match part:
            case replies.Text(text) if not self._is_typed:
                yield self._chunk({"text": text}, append=bool(self._text))
                self._text.append(text)
            case replies.Break(withdrawn) if self._text:
                yield self._chunk({"text": ""}, append=False)
                if not withdrawn:
                    yield self._progress({"text": "".join(self._text)})
                self._text.clear()
            case replies.ToolCall(id, name, arguments):
                call = {"id": id, "name": name, "arguments": arguments}
                yield self._progress({"data": {"toolCall": call}})
            case replies.ToolResult(call=made, value=value, error=error):
                came = {"result": value} if error is None else {"error": error}
                result = {"id": made.id, "name": made.name} | came
                yield self._progress({"data": {"toolResult": result}})
            case Finished():
                answer = _answer(part)
                if answer and not ("text" in answer and self._text):
                    yield self._chunk(answer, append=False, last=True)
                elif self._text:
                    yield self._chunk({"text": ""}, append=answer is not None, last=True)
                for file in map(_file, part.artifacts):
                    yield {"artifactUpdate": self._ids | {"artifact": file, "lastChunk": True}}
                yield {"statusUpdate": self._ids | {"status": _status(part)}}

    def _chunk(self, part: Json, *, append: bool, last: bool = False) -> Json:
        chunk = {"artifact": _artifact(part), "append": append, "lastChunk": last}
        return {"artifactUpdate": self._ids | chunk}

    def _progress(self, part: Json) -> Json:
        message = _message(self._journal, [part], uuid4().hex)
        status = _working(datetime.now(UTC).timestamp()) | {"message": message}
        return {"statusUpdate": self._ids | {"status": status}}


def _working(at: float) -> Json:
    stamp = datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
    return {"state": WORKING, "timestamp": stamp.replace("+00:00", "Z")}


def _status(finished: Finished) -> Json:
    journal, pauses = finished.journal, [ask.pause for ask in finished.asks]
    assert journal.end
    status = _working(journal.end.at) | {"state": state(journal)}
    if status["state"] == COMPLETED:
        return status
    text = "\n".join(map(how_to_answer, pauses)) or finished.notice or finished.failure
    if text is None and status["state"] == REJECTED:
        text = finished.answer
    early = f"The run ended early ({journal.end.stop_reason})."
    message = _message(journal, [{"text": text or early}], journal.end.key)
    if status["state"] == INPUT_REQUIRED:
        message["metadata"] = {"pauses": [*map(_pause, pauses)] or [{"answerable": False}]}
    return status | {"message": message}


def _pause(pause: Pause) -> Json:
    names = ("id", "kind", "prompt", "tool", "arguments", "options")
    return {name: as_data(getattr(pause, name)) for name in names} | {"answerable": True}


def _answer(finished: Finished) -> Json | None:
    """The answer as a part. That of a run that was stopped is its best so far."""
    end = finished.journal.end
    if end is None or finished.answer is None or state(finished.journal) == REJECTED:
        return None
    output = decode(end.output)
    return {"text": output} if isinstance(output, str) else {"data": as_data(output)}


def _artifact(part: Json) -> Json:
    return {"artifactId": "answer", "name": "answer", "parts": [part]}


def _file(made: Artifact) -> Json:
    raw = b64encode(made.data).decode()
    part = {"raw": raw, "filename": made.name, "mediaType": made.media_type}
    return {"artifactId": stable_id(made.name, raw, size=16), "name": made.name, "parts": [part]}


def _message(journal: Journal, parts: list[Json], tag: str) -> Json:
    ids = {"taskId": journal.run_id, "contextId": context_of(journal)}
    own = stable_id(journal.run_id, tag, size=16)
    return ids | {"messageId": own, "role": "ROLE_AGENT", "parts": parts}
