"""The adapter for Gemini's own API, `generateContent`, at Google AI Studio and at Vertex AI."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, takewhile
from urllib.parse import quote

from ponder.core.messages import PDF, Call, Image, Json, Message, ToolSpec
from ponder.core.model import Request
from ponder.models.bodies import Items, array, encoded, history
from ponder.models.failures import Failure, late_error
from ponder.models.formats import UNSIGNED, arrange, citations, inline_image, pdf_data
from ponder.models.prices import Tokens
from ponder.models.remote import Delta, Options, Reader, RemoteModel, count
from ponder.models.schemas import portable

_SIGNATURE = "thoughtSignature"
_BUDGETS = {"low": 1024, "medium": 8192, "high": 24_576}  # for models that have no levels
_FINISH = {"STOP": "stop", "MAX_TOKENS": "length", "CONTINUATION": "length"}
_SLIPS = (
    *("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL"),
    *("TOO_MANY_TOOL_CALLS", "MISSING_THOUGHT_SIGNATURE", "OTHER"),
)


class Gemini(RemoteModel):
    """A Gemini model. The key comes from `GEMINI_API_KEY` unless you pass `api_key`.

    With `provider="vertex"` it is at Vertex AI, in the project `GOOGLE_CLOUD_PROJECT`, and signs in
    with Google's default credentials or with `credential`.
    """

    _usual_provider = "gemini"
    _path = "/generateContent"
    _pdf_providers = ("gemini", "vertex")
    _login = "google"
    _stale = r"(invalid|corrupted).{0,20}signature|signature.{0,20}(invalid|not valid)"

    def _reader(self) -> Reader:
        return GeminiReader()

    def _credentials(self) -> dict[str, str]:
        return {"x-goog-api-key": key} if (key := self._address.key) else {}

    def _url(self, stream: bool) -> str:
        base, name = self._address.base, quote(self.name.removeprefix("models/"), safe="@")
        method = "streamGenerateContent" if stream else "generateContent"
        path = f"{base.path.removesuffix('/openai')}/models/{name}:{method}"
        query = "&".join(filter(None, [base.query, "alt=sse" * stream]))
        return base._replace(path=path, query=query).geturl()

    def _fields(self, request: Request, options: Options, stream: bool) -> Json:
        system = list(takewhile(lambda message: message.role == "system", request.messages))
        sign = not options.allow("unsigned calls", "missing.{0,20}thought.signature")
        ids = options.allow("call ids", r"unknown name \W*id\b")
        form = f"{self._origin} {sign} {ids}"
        write = partial(_contents, form, partial(self._parts, sign=sign, ids=ids))
        fields: Json = {
            "contents": history(request.messages[len(system) :], form, write),
            "generationConfig": self._generation(request, options),
        }
        if instruction := "\n\n".join(message.content for message in system).strip():
            fields["systemInstruction"] = {"parts": [{"text": instruction}]}
        tools = self._own_tools(request)
        if request.tools:
            declared = array(encoded(tool, "gemini", _tool) for tool in request.tools)
            fields["toolConfig"] = _tool_config(request, options, self.strict, mixed=bool(tools))
            tools.append(b'{"functionDeclarations":%b}' % declared)
        return fields | {"tools": Items(tools) if tools else None}

    def _generation(self, request: Request, options: Options) -> Json:
        config: Json = {
            "maxOutputTokens": self.max_tokens,
            "temperature": self._temperature(request, options),
        }
        if request.stop and options.allow("stop", "stop.?sequences"):
            config["stopSequences"] = list(request.stop)
        if request.schema and options.allow_schema(request.schema, "response.?mime.?type"):
            config |= {"responseMimeType": "application/json", "responseJsonSchema": request.schema}
        if self.reasoning:
            effort: Json = {"thinkingBudget": _BUDGETS[self.reasoning]}
            if options.allow("levels", "thinking.?level"):
                effort = {"thinkingLevel": self.reasoning.upper()}
            config["thinkingConfig"] = effort | {"includeThoughts": True}
        return {name: value for name, value in config.items() if value is not None}

    def _parts(self, message: Message, sign: bool, ids: bool) -> list[Json]:
        if message.role == "assistant":
            return list(_assistant(message, self._opaque(message) or [], sign, ids))
        if message.role == "tool":
            said = {"error" if message.is_error else "output": message.content}
            answer = {"name": message.tool, "response": said}
            return [{"functionResponse": answer | _id(message.call_id, ids)}]
        files = [{"inlineData": {"mimeType": PDF, "data": pdf_data(f)}} for f in message.files]
        text = [{"text": message.content}] if message.content else []
        return [*files, *map(_image, message.images), *text]


def _contents(form: str, write: partial[list[Json]], messages: Sequence[Message]) -> list[bytes]:
    """A batch of results is one turn, which may hold nothing else, so its images follow it."""
    contents = []
    for role, group in groupby(messages, lambda m: "user" if m.role == "system" else m.role):
        batch = list(group)
        turns = [[encoded(message, form, write) for message in batch]]
        if role == "tool":
            turns.append([encoded(m, "gemini images", _result_images) for m in batch if m.images])
        side = b"model" if role == "assistant" else b"user"
        contents += [b'{"role":"%b","parts":%b}' % (side, array(t)) for t in turns if any(t)]
    return contents


def _assistant(message: Message, layout: list[Json], sign: bool, ids: bool) -> Iterator[Json]:
    if not message.calls and not message.content.strip():
        return
    for slot, part in arrange(message, layout):
        signed = {_SIGNATURE: slot[_SIGNATURE]} if _SIGNATURE in slot else {}
        if part is None:
            yield slot["part"]
        elif isinstance(part, Call):
            if sign and not layout and part is message.calls[0]:
                signed = {_SIGNATURE: UNSIGNED}
            call = {"name": part.name, "args": part.arguments} | _id(part.id, ids)
            yield {"functionCall": call} | signed
        elif part.strip() or signed:
            yield {"text": part} | signed


def _id(call_id: str, ids: bool) -> Json:
    return {"id": call_id} if call_id and ids else {}


def _image(image: Image) -> Json:
    if inline := inline_image(image):
        return {"inlineData": {"mimeType": inline[0], "data": inline[1]}}
    return {"fileData": {"mimeType": image.media_type, "fileUri": image.source}}


def _result_images(result: Message) -> list[Json]:
    return [{"text": f"From {result.tool}:"}, *map(_image, result.images)]


def _tool(tool: ToolSpec) -> list[Json]:
    named = {"name": tool.name, "description": tool.description}
    return [named | {"parametersJsonSchema": portable(tool)}]


def _tool_config(request: Request, options: Options, strict: bool, mixed: bool) -> Json | None:
    config: Json = {}
    if mode := {"none": "NONE", "required": "ANY"}.get(request.tool_choice):
        config["functionCallingConfig"] = {"mode": mode}
    elif strict and options.allow("validated", r"\bvalidated\b|too many states"):
        config["functionCallingConfig"] = {"mode": "VALIDATED"}
    if mixed and options.allow("invocations", "unknown name.{0,4}include.?server.?side"):
        config["includeServerSideToolInvocations"] = True
    return config or None


class GeminiReader(Reader):
    """Reads a reply of `generateContent`. A stream's events have the form of a whole reply."""

    def __init__(self) -> None:
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[Call] = []
        self._layout: list[Json] = []
        self._served: list[Json] = []
        self._grounding: Json = {}

    def feed(self, event: Json) -> Iterator[Delta]:
        if event.get("error"):
            raise late_error(event["error"])
        if "promptTokenCount" in (usage := event.get("usageMetadata") or {}):
            read = count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount")
            thought, cached = (
                count(usage, f"{n}TokenCount") for n in ("thoughts", "cachedContent")
            )
            written = count(usage, "candidatesTokenCount") + thought
            self.tokens = Tokens(read, written, cached, 0, thought)
        if (event.get("promptFeedback") or {}).get("blockReason"):
            self.finish = "refusal"
        for candidate in (event.get("candidates") or [])[:1]:
            for part in (candidate.get("content") or {}).get("parts") or ():
                yield from self._read(part)
            self._grounding |= candidate.get("groundingMetadata") or {}
            if (reason := candidate.get("finishReason")) in _SLIPS:
                raise Failure(f"the model ended with {reason} {candidate.get('finishMessage', '')}")
            if reason:  # each of the many others names a filter
                self.finish = _FINISH.get(reason, "refusal")

    def _read(self, part: Json) -> Iterator[Delta]:
        signed, layout = {_SIGNATURE: part[_SIGNATURE]} if _SIGNATURE in part else {}, self._layout
        if call := part.get("functionCall"):
            self._calls.append(Call(call["name"], call.get("args") or {}, call.get("id") or ""))
            layout.append({"call": {}} | signed)
        elif part.get("thought") and "text" in part:
            self._reasoning.append(part["text"])
            layout += [{"part": part}] if signed else []
            yield "reasoning", part["text"]
        elif "text" in part:
            self._text.append(part["text"])
            if signed or not layout or layout[-1].keys() != {"text"}:
                layout.append({"text": 0} | signed)
            layout[-1]["text"] += len(part["text"])
            yield "text", part["text"]
        elif part.keys() - signed.keys():
            layout.append({"part": part})
            if code := part.get("executableCode"):
                self._served.append({"tool": "code_execution", "arguments": code})

    def message(self, origin: str) -> Message:
        grounding, served = self._grounding, self._served
        if queries := grounding.get("webSearchQueries"):
            served = [{"tool": "google_search", "arguments": {"queries": queries}}, *served]
        pages = (chunk.get("web") or {} for chunk in grounding.get("groundingChunks") or ())
        needed = any("part" in slot or _SIGNATURE in slot for slot in self._layout)
        return Message(
            "assistant",
            "".join(self._text),
            tuple(self._calls),
            reasoning="".join(self._reasoning),
            opaque={origin: self._layout} if needed else None,
            provider_calls=tuple(served),
            citations=citations(page | {"url": page.get("uri")} for page in pages),
        )
