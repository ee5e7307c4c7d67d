"""A Pydantic AI model as a Ponder model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, Literal

from pydantic_ai import direct
from pydantic_ai import messages as ai
from pydantic_ai.exceptions import ContentFilterError, ModelContextWindowExceededError, UserError
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from ponder.core.errors import ModelError, UsageError
from ponder.core.messages import Call, Image, Message
from ponder.core.model import Completion, Mode, OnDelta, Profile, Request
from ponder.interop.foreign_model import UNFINISHED, ForeignModel
from ponder.models.prices import Price, Tokens, look_up
from ponder.models.remote import Options

_FINISH = {"length": "length", "content_filter": "refusal"}
# These always say why a stream ended. Other models may not, so their silence proves nothing.
_ALWAYS_SAY_WHY = ("openai", "azure", "deepseek", "ollama", "openrouter")

_PDF_PROVIDERS = ("openai", "anthropic", "google", "google-gla", "google-vertex", "google-cloud")


class PydanticAIModel(ForeignModel):
    """Any Pydantic AI model, or its name, such as "bedrock:…", with its own settings and retries.

    Args:
        tool_calls: With "auto", "native" if the model's profile has tools, and otherwise "text".
        context: The context window in tokens, if the profile doesn't give it.
        price: For `usage.cost` and `Limits(cost=)`. By default, the model's listed price.
        repairs: Whether to turn on every repair for small models.
        images: Whether the model sees images.
        pdfs: Whether PDFs are sent as they are, not as text. By default, to the providers that
            are known to take them.
    """

    _overflow = ModelContextWindowExceededError

    def __init__(
        self,
        model: Model | str,
        *,
        tool_calls: Mode | Literal["auto"] = "auto",
        context: int | None = None,
        price: Price | None = None,
        repairs: bool = False,
        images: bool = True,
        pdfs: bool | None = None,
    ) -> None:
        if not isinstance(model, Model | str):
            raise UsageError(f"{type(model).__name__} is not a Pydantic AI model.")
        try:
            self.model = model = infer_model(model)
        except UserError as error:
            raise UsageError(str(error)) from error
        self._known = _profile_of(model)
        if tool_calls == "auto":
            tool_calls = "native" if self._known.get("supports_tools", True) else "text"
        context = model.context_window if context is None else context
        pdfs = model.system in _PDF_PROVIDERS if pdfs is None else pdfs
        profile = Profile(tool_calls, context, images=images, pdfs=pdfs)
        tariff = price or look_up(model.system, model.model_name).tariff
        super().__init__(
            model.model_name, f"pydantic-ai/{model.system}", profile.with_repairs(repairs), tariff
        )

    async def _attempt(
        self, request: Request, options: Options, on_delta: OnDelta | None
    ) -> Completion:
        messages = list(self._write(request.messages))
        settings: dict[str, Any] = {
            "model_settings": _settings(request, options),
            "model_request_parameters": self._parameters(request, options),
        }
        try:
            if on_delta is None:
                return self._read(await direct.model_request(self.model, messages, **settings))
            async with direct.model_request_stream(self.model, messages, **settings) as stream:
                async for event in stream:
                    _show(event, on_delta)
            if _broke_off(reply := stream.get()):
                raise ModelError(UNFINISHED)
            return self._read(reply)
        except ContentFilterError:
            return Completion(Message("assistant"), finish="refusal")

    def _parameters(self, request: Request, options: Options) -> ModelRequestParameters:
        tools = [
            ToolDefinition(
                name=t.name, description=t.description, parameters_json_schema=t.parameters
            )
            for t in request.tools
        ]
        parameters, schema = ModelRequestParameters(function_tools=tools), request.schema
        enforces = self._known.get("supports_json_schema_output")
        if not (schema and enforces and options.allow_schema(schema, "response_format")):
            return parameters
        shape = OutputObjectDefinition(schema, name="reply")
        return replace(parameters, output_mode="native", output_object=shape)

    def _write(self, messages: Sequence[Message]) -> Iterator[ai.ModelMessage]:
        for is_reply, group in groupby(messages, lambda message: message.role == "assistant"):
            if is_reply:
                yield from map(self._reply, group)
            else:
                yield ai.ModelRequest([_request_part(message) for message in group])

    def _reply(self, message: Message) -> ai.ModelResponse:
        original = self._original(message)
        if original is None:
            text = [ai.TextPart(message.content)] if message.content else []
            calls = [ai.ToolCallPart(c.name, c.arguments, c.id) for c in message.calls]
            return ai.ModelResponse([*text, *calls])
        (reply,) = ai.ModelMessagesTypeAdapter.validate_python(original)
        assert isinstance(reply, ai.ModelResponse)
        for part, call in zip(reply.tool_calls, message.calls, strict=True):
            part.tool_name, part.args = call.name, call.arguments  # as they were understood
        return reply

    def _read(self, reply: ai.ModelResponse) -> Completion:
        if reply.state != "complete" or reply.finish_reason == "error":
            raise ModelError(UNFINISHED)
        calls = tuple(Call(c.tool_name, c.args or {}, c.tool_call_id) for c in reply.tool_calls)
        text = "".join(part.content for part in reply.parts if isinstance(part, ai.TextPart))
        opaque = None
        if not all(map(_is_plain, reply.parts)):
            own = ai.ModelMessagesTypeAdapter.dump_python([reply], mode="json", exclude_none=True)
            opaque = self._opaque(own, text, [call.id for call in calls])
        used = reply.usage
        tokens = Tokens(
            used.input_tokens,
            used.output_tokens,
            used.cache_read_tokens,
            used.cache_write_tokens,
            used.output_reasoning_tokens,
        )
        message = Message("assistant", text, calls, reasoning=reply.thinking or "", opaque=opaque)
        finish = _FINISH.get(reply.finish_reason or "", "stop")
        return Completion(message, self._usage(tokens), finish)


def _profile_of(model: Model) -> dict[str, Any]:
    try:
        return dict(model.profile)
    except NotImplementedError:  # a fallback model has none of its own
        return {}


def _settings(request: Request, options: Options) -> ModelSettings:
    settings = ModelSettings()
    if request.stop and options.allow("stop", r"\bstop(.?sequences)?\b"):
        settings["stop_sequences"] = list(request.stop)
    if request.temperature is not None and options.allow("temperature"):
        settings["temperature"] = request.temperature
    if request.tools and request.tool_choice != "auto" and options.allow("choice", "tool.?choice"):
        settings["tool_choice"] = request.tool_choice
    if request.tools and not request.parallel and options.allow("parallel_tool_calls"):
        settings["parallel_tool_calls"] = False
    return settings


def _request_part(message: Message) -> ai.ModelRequestPart:
    if message.role == "system":
        return ai.SystemPromptPart(message.content)
    files = (ai.BinaryContent(file.data, media_type=file.media_type) for file in message.files)
    parts = [*files, *filter(None, [message.content]), *map(_image, message.images)]
    content: Any = parts if message.images or message.files else message.content
    if message.role == "user":
        return ai.UserPromptPart(content)
    outcome: Any = "failed" if message.is_error else "success"
    return ai.ToolReturnPart(message.tool, content, message.call_id, outcome=outcome)


def _image(image: Image) -> ai.ImageUrl | ai.BinaryContent:
    if isinstance(image.source, bytes):
        return ai.BinaryContent(image.source, media_type=image.media_type)
    if image.source.startswith("data:"):
        return ai.BinaryContent.from_data_uri(image.source)
    return ai.ImageUrl(image.source, media_type=image.media_type)


def _broke_off(reply: ai.ModelResponse) -> bool:
    """Whether a stream closed early. Pydantic AI fills in a finish reason that is missing."""
    ended = "finish_reason" in (reply.provider_details or {})
    refused = reply.finish_reason == "content_filter"
    return not (ended or refused) and reply.provider_name in _ALWAYS_SAY_WHY


def _is_plain(part: ai.ModelResponsePart) -> bool:
    """Whether a `Message` says all that there is to say about this part."""
    if not isinstance(part, ai.TextPart | ai.ToolCallPart):
        return False
    return not part.id and not part.provider_details


def _show(event: ai.ModelResponseStreamEvent, on_delta: OnDelta) -> None:
    match event:
        case ai.PartStartEvent(part=ai.TextPart(content=text)) if text:
            on_delta("text", text)
        case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)) if text:
            on_delta("text", text)
        case ai.PartStartEvent(part=ai.ThinkingPart(content=text)) if text:
            on_delta("reasoning", text)
        case ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=str(text))) if text:
            on_delta("reasoning", text)
