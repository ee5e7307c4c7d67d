"""Reading what an A2A agent sends, and writing what it is sent."""

from __future__ import annotations

from base64 import b64encode, urlsafe_b64decode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ponder.core.artifacts import Artifact
from ponder.core.codec import encode, plain
from ponder.core.errors import UsageError
from ponder.core.messages import Attachment, Image, Json
from ponder.core.pauses import Answer, Approve, Reject, Respond
from ponder.journal.codec import digest

ASKING = ("input_required", "auth_required")
ENDED = ("completed", "failed", "canceled", "rejected")


class Place(NamedTuple):
    """Where a remote task stands. It holds none of the agent's words."""

    state: str
    task: str = ""
    context: str = ""
    status: str = ""
    """A digest that tells one question from the next."""
    pause: str = ""
    """If the agent is Ponder's: the id of the pause to answer next."""
    decision: bool = False
    """That pause wants an approval or a review."""
    held: bool = False
    """It waits, but for its own staff or for a time."""

    @property
    def settled(self) -> bool:
        return self.state in ASKING or self.state in ENDED


def read_reply(reply: Json) -> tuple[Place, Json]:
    """Where a task stands, and what the agent "said", with any "options" for an answer."""
    if not isinstance(task := reply.get("task"), dict):
        message = reply["message"]
        place = Place("completed", context=str(message.get("contextId") or ""))
        return place, {"said": _contents(message)}
    status = _object(task.get("status"))
    state = str(status.get("state")).removeprefix("TASK_STATE_").lower()
    ids = str(task.get("id") or ""), str(task.get("contextId") or "")
    place, message = Place(state, *ids, digest(status)), _object(status.get("message"))
    if not place.settled:
        return place, {"said": []}
    said = _contents(message)
    if state == "completed":
        made = [each for artifact in _objects(task, "artifacts") for each in _contents(artifact)]
        spoken = [m for m in _objects(task, "history") if m.get("role") == "ROLE_AGENT"]
        return place, {"said": made or said or (_contents(spoken[-1]) if spoken else [])}
    pauses = _objects(_object(message.get("metadata")), "pauses") if state in ASKING else []
    if pause := next((each for each in pauses if each.get("answerable")), None):
        decision = pause.get("kind") in ("approval", "review")
        options = [*map(str, given)] if isinstance(given := pause.get("options"), list) else []
        place = place._replace(pause=str(pause.get("id")), decision=decision)
        return place, {"said": [str(pause.get("prompt"))], "options": options}
    return place._replace(held=bool(pauses)), {"said": said}


def answer_parts(place: Place, answer: Answer) -> list[Json]:
    """A person's answer, as the parts of a message to the task that asked."""
    value = plain(encode(answer.value)) if isinstance(answer, Respond) else None
    if not place.pause:
        return [{"text": value} if isinstance(value, str) else {"data": value}]
    given: Json = {"answer": "respond", "value": value}
    if isinstance(answer, Approve):
        given = {"answer": "approve"}
    elif isinstance(answer, Reject):
        given = {"answer": "reject", "reason": answer.reason}
    return [{"data": {"answers": {place.pause: given}}}]


def file_part(file: Image | Attachment) -> Json:
    """An attachment as a part. Of a text file a run keeps only the text."""
    content = file.source if isinstance(file, Image) else file.data or (file.text or "").encode()
    body = {"url": content} if isinstance(content, str) else {"raw": b64encode(content).decode()}
    return body | {"mediaType": file.media_type, "filename": file.name}


def _contents(holder: Json) -> list[Any]:
    """The parts of a message or an artifact. Text that was streamed in pieces is one again."""
    contents: list[Any] = []
    pieces: list[str] = []
    for part in _objects(holder, "parts"):
        if "text" in part:
            pieces.append(str(part["text"]))
        else:
            contents += [*_whole(pieces), *_content(part)]
            pieces = []
    return [*contents, *_whole(pieces)]


def _whole(pieces: list[str]) -> list[str]:
    """Nothing marks a piece of a stream, but whole phrases have spaces only inside them."""
    if all(" " in piece and piece == piece.strip() for piece in pieces):
        return pieces
    return ["".join(pieces)]


def _content(part: Json) -> Iterator[Any]:
    name, kind = str(part.get("filename") or ""), str(part.get("mediaType") or "")
    if "data" in part:
        yield part["data"]
    elif "url" in part:  # it is never fetched
        yield f"[{name or 'file'}: {part['url']}]"
    elif "raw" in part:
        try:
            data = urlsafe_b64decode(f"{part['raw']}==")  # it reads both alphabets
        except ValueError:
            yield f"[{name or 'file'}: damaged, not base64]"
        else:
            is_text = kind.startswith(("text/", "application/json"))
            if name or not is_text:
                yield _artifact(name, kind, data)
            if is_text:
                yield data.decode("utf-8-sig", "replace")


def _artifact(name: str, kind: str, data: bytes) -> Artifact:
    with suppress(UsageError):
        return Artifact(name, kind, data)
    return Artifact(name, "application/octet-stream", data)


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _objects(holder: Json, key: str) -> list[Json]:
    listed = holder.get(key)
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
