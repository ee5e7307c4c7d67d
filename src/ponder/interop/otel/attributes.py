"""Events in the words of OpenTelemetry's conventions for generative AI."""

from __future__ import annotations

from typing import Any

from ponder.core.codec import as_text
from ponder.core.events import Event, ModelCall, Step
from ponder.core.messages import Json, Message


def of_agent(event: Event) -> Json:
    return _origin(event, "invoke_agent") | {"ponder.engine": event.engine}


def of_tool(step: Step, content: bool) -> Json:
    named = {"gen_ai.tool.name": step.tool, "gen_ai.tool.type": "function"}
    arguments = as_text(step.arguments) if content else None
    return _origin(step, "execute_tool") | named | {"gen_ai.tool.call.arguments": arguments}


def of_model_call(call: ModelCall, content: bool) -> Json:
    usage = call.usage
    finish = "error" if call.problem else "tool_call" if call.message.calls else "stop"
    found = _origin(call, "chat") | {
        "gen_ai.request.model": call.model,
        "gen_ai.response.finish_reasons": [finish],
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        "ponder.cost": None if usage.cost is None else float(usage.cost),
    }
    if content:
        found |= sent(*call.request.messages) | written(call.message, finish)
    return found


def sent(*messages: Message) -> Json:
    return {"gen_ai.input.messages": as_text([_message(message) for message in messages])}


def written(message: Message, finish: str) -> Json:
    return {"gen_ai.output.messages": as_text([_message(message) | {"finish_reason": finish}])}


def present(attributes: Json) -> Json:
    return {name: value for name, value in attributes.items() if value is not None}


def _origin(event: Event, operation: str) -> Json:
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.agent.name": event.agent,
        "ponder.run_id": event.run_id,
        "ponder.key": event.key or None,
        "ponder.stage": event.stage,
    }


def _message(message: Message) -> Json:
    parts: list[Any] = []
    if message.reasoning:
        parts.append({"type": "reasoning", "content": message.reasoning})
    if message.role == "tool":
        response = {"id": message.call_id, "response": message.content}
        parts.append({"type": "tool_call_response", **response})
    elif message.content:
        parts.append({"type": "text", "content": message.content})
    parts += [{"type": "text", "content": "[image]"} for _ in message.images]
    parts += [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.calls
    ]
    return {"role": message.role, "parts": parts}
