"""The adapter for Amazon Bedrock's Converse API."""

from __future__ import annotations

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from urllib.parse import quote

from ponder.core.codec import dumps
from ponder.core.errors import Unsupported
from ponder.core.messages import Attachment, Call, Image, Json, Message, ToolSpec
from ponder.core.model import Request
from ponder.models.anthropic import MAX_TOKENS, thinking
from ponder.models.bodies import history, turns
from ponder.models.failures import Failure, refusal
from ponder.models.formats import (
    ANTHROPIC,
    arrange,
    inline_image,
    pdf_data,
    plain_id,
    strict_form,
)
from ponder.models.prices import Tokens
from ponder.models.remote import Delta, Options, Reader, RemoteModel, count
from ponder.models.schemas import portable

_CACHE_POINT = {"cachePoint": {"type": "default"}}
_CACHES = re.compile(r"anthropic\.|amazon\.nova")
_FINISH = {"end_turn": "stop", "max_tokens": "length", "model_context_window_exceeded": "length"}
_FINISH |= dict.fromkeys(("guardrail_intervened", "content_filtered"), "refusal")
_STATUSES = {"throttlingException": 429, "validationException": 400}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bedrock(RemoteModel):
    """A model on Amazon Bedrock, by its id, inference profile or ARN, in the region `AWS_REGION`.

    It needs the `bedrock` extra, and signs in as the AWS tools do, or with the boto3 session in
    `credential`, whose own region comes first. A Bedrock API key comes from
    `AWS_BEARER_TOKEN_BEDROCK` or `api_key`.
    """

    prompt_cache: bool = True
    """Whether to ask Claude and Nova models for prompt caching."""

    _usual_provider = "bedrock"
    _path = "/converse"
    _pdf_providers = ("bedrock",)
    _login = "aws"
    _has_tools_of_its_own = False
    _stale = r"signature.{0,40}thinking|thinking.{0,40}(block|signature)|reasoning.?content"

    @property
    def _plain_names(self) -> bool:
        return True

    def _reader(self) -> Reader:
        return BedrockReader()

    def _url(self, stream: bool) -> str:
        method = "converse-stream" if stream else "converse"
        return self._address.url(f"/model/{quote(self.name, safe='')}/{method}")

    def _fields(self, request: Request, options: Options, stream: bool) -> Json:
        system = list(takewhile(lambda message: message.role == "system", request.messages))
        # This API can't forbid calls, and takes earlier ones only while tools are on offer.
        native = bool(request.tools) and request.tool_choice != "none"
        status = options.allow("status", r"\bstatus field")
        form = f"{self._origin} {native} {status}"
        write = partial(turns, form, partial(self._blocks, native=native, status=status))
        messages = history(request.messages[len(system) :], form, write)
        prompt = _text("\n\n".join(message.content for message in system))
        caches = self.prompt_cache and _CACHES.search(self.name)
        if caches and messages and options.allow("cache", "cache.?point|caching"):
            prompt += [_CACHE_POINT] if prompt else []
            messages[-1] = b"%b,%b]}" % (messages[-1][:-2], dumps(_CACHE_POINT))
        inference, output = self._inference(request, options), self._output(request, options)
        own: Json = {}
        if self.reasoning and "anthropic." in self.name:  # an effort alone leaves its thinking off
            room = inference.setdefault("maxTokens", MAX_TOKENS)
            own["thinking"] = thinking(self.reasoning, room, options)
            if own["thinking"]["type"] != "adaptive":
                del output["effort"]
        return {
            "system": prompt or None,
            "messages": messages,
            "inferenceConfig": inference or None,
            "outputConfig": output or None,
            "additionalModelRequestFields": own or None,
            "toolConfig": self._tools(request, options) if native else None,
        }

    def _inference(self, request: Request, options: Options) -> Json:
        config: Json = {
            "maxTokens": self.max_tokens,
            "temperature": self._temperature(request, options),
        }
        if request.stop and options.allow("stop", "stop.?sequence"):
            config["stopSequences"] = list(request.stop)
        return {name: value for name, value in config.items() if value is not None}

    def _output(self, request: Request, options: Options) -> Json:
        config: Json = {"effort": self.reasoning} if self.reasoning else {}
        schema = request.schema and strict_form(request.schema, ANTHROPIC)
        if schema and options.allow_schema(schema, "output.?config|text.?format"):
            structure = {"jsonSchema": {"name": "reply", "schema": dumps(schema).decode()}}
            config["textFormat"] = {"type": "json_schema", "structure": structure}
        return config

    def _tools(self, request: Request, options: Options) -> Json:
        strict = self.strict and options.allow_strict(request.tools)
        config: Json = {"tools": [_tool(tool, strict) for tool in request.tools]}
        if request.tool_choice == "required" and options.allow("tool_choice", "tool.?choice"):
            config["toolChoice"] = {"any": {}}
        return config

    def _blocks(self, message: Message, native: bool, status: bool) -> list[Json]:
        if message.role == "assistant":
            return list(_assistant(message, self._opaque(message) or [], native))
        content = [*map(_document, message.files), *map(_image, message.images)]
        if message.role != "tool":
            return content + _text(message.content)
        if not native:
            return _text(f"[{message.tool} returned] {message.content}") + content
        result = {"toolUseId": _id(message.call_id), "content": _text(message.content) + content}
        failed = {"status": "error"} if message.is_error and status else {}
        return [{"toolResult": result | failed}]


def _assistant(message: Message, layout: list[Json], native: bool) -> Iterator[Json]:
    if not message.calls and not message.content.strip():
        return
    for slot, part in arrange(message, layout if native or not message.calls else []):
        if part is None:
            yield slot
        elif isinstance(part, str):
            yield from _text(part)
        elif native:
            yield {
                "toolUse": {"toolUseId": _id(part.id), "name": part.name, "input": part.arguments}
            }
        else:
            yield {"text": f"[called {part.name}] {dumps(part.arguments).decode()}"}


def _tool(tool: ToolSpec, strict: bool) -> Json:
    if ("bedrock", strict) not in tool.cache:
        schema = {"type": "object"} | portable(tool, plain_names=True)
        enforced = strict_form(schema, ANTHROPIC) if strict else None
        spec = {"name": tool.name, "inputSchema": {"json": enforced or schema}}
        optional = {"description": tool.description, "strict": enforced is not None}
        tool.cache["bedrock", strict] = spec | {k: v for k, v in optional.items() if v}
    return {"toolSpec": tool.cache["bedrock", strict]}


def _text(text: str) -> list[Json]:
    return [{"text": text}] if text.strip() else []


def _id(call_id: str) -> str:
    plain = plain_id(call_id)
    return plain if len(plain) <= 64 else f"{plain[:55]}-{zlib.crc32(plain.encode()):08x}"


def _image(image: Image) -> Json:
    if not (inline := inline_image(image)):
        raise Unsupported("Bedrock takes an image's bytes, and not its URL.")
    return {"image": {"format": inline[0].partition("/")[2], "source": {"bytes": inline[1]}}}


def _document(file: Attachment) -> Json:
    """Its name may have only letters, digits and single spaces, and must be the only one."""
    words = re.findall("[A-Za-z0-9]+", file.name.removesuffix(".pdf"))
    name = " ".join([*words, f"{zlib.crc32(file.data):08x}"])[-200:].lstrip()
    return {"document": {"format": "pdf", "name": name, "source": {"bytes": pdf_data(file)}}}


class BedrockReader(Reader):
    """Reads a reply of Converse. Each event of a stream is `{its type: its fields}`."""

    def __init__(self) -> None:
        self._blocks: dict[int, defaultdict[str, list[str]]] = {}
        self._inputs: dict[int, Json] = {}

    def feed(self, event: Json) -> Iterator[Delta]:
        if failed := next((name for name in event if name.endswith("Exception")), None):
            raise refusal(_STATUSES.get(failed, 500), {}, dumps(event[failed]))
        if "output" in event:
            for index, block in enumerate(event["output"]["message"]["content"]):
                thought = block.get("reasoningContent", {})
                yield from self._grow(index, block | {"reasoningContent": _flat(thought)})
        for name, part in (("contentBlockStart", "start"), ("contentBlockDelta", "delta")):
            if name in event:
                yield from self._grow(event[name]["contentBlockIndex"], event[name][part])
        if reason := event.get("messageStop", event).get("stopReason"):
            if reason.startswith("malformed"):
                raise Failure(f"the model ended with {reason}")
            self.finish = _FINISH.get(reason, reason)
        if usage := event.get("metadata", event).get("usage"):
            read, written = (count(usage, f"cache{each}InputTokens") for each in ("Read", "Write"))
            total = count(usage, "inputTokens") + read + written
            self.tokens = Tokens(total, count(usage, "outputTokens"), read, written)

    def _grow(self, index: int, delta: Json) -> Iterator[Delta]:
        block = self._blocks.setdefault(index, defaultdict(list))
        if "text" in delta:
            block["text"].append(delta["text"])
            yield "text", delta["text"]
        for name, piece in delta.get("reasoningContent", {}).items():
            block["thought" if name == "text" else name].append(piece)
            if name == "text":
                yield "reasoning", piece
        for name, piece in delta.get("toolUse", {}).items():
            if isinstance(piece, str):
                block[name].append(piece)
            elif name == "input":
                self._inputs[index] = piece

    def message(self, origin: str) -> Message:
        calls: list[Call] = []
        layout: list[Json] = []
        blocks = {i: {k: "".join(v) for k, v in b.items()} for i, b in self._blocks.items()}
        for index, block in blocks.items():
            if "toolUseId" in block:
                given = self._inputs.get(index, block.get("input") or {})
                calls.append(Call(block["name"], given, block["toolUseId"]))
                layout.append({"call": {}})
            elif "text" in block:
                layout.append({"text": len(block["text"])})
            elif "redactedContent" in block:
                layout.append({"reasoningContent": {"redactedContent": block["redactedContent"]}})
            elif "signature" in block:
                signed = {"text": block.get("thought", ""), "signature": block["signature"]}
                layout.append({"reasoningContent": {"reasoningText": signed}})
        return Message(
            "assistant",
            "".join(block.get("text", "") for block in blocks.values()),
            tuple(calls),
            reasoning="".join(block.get("thought", "") for block in blocks.values()),
            opaque={origin: layout} if any("reasoningContent" in s for s in layout) else None,
        )


def _flat(thought: Json) -> Json:
    """A whole reply's reasoning, in the form that it has in a stream."""
    flat: Json = thought.get("reasoningText", thought)
    return flat
