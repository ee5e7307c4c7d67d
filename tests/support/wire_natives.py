"""One reply as Ollama, Gemini and Bedrock write it, and the frames of their streams."""

import json
import struct
import zlib
from base64 import b64encode


def _halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _ollama(reply):
    def event(**message):
        said = {"role": "assistant", "content": "", **message}
        return {"model": "m", "message": said, "done": False}

    calls = [{"function": {"name": c.name, "arguments": c.arguments}} for c in reply.calls]
    events = [event(thinking=half) for half in _halves(reply.reasoning)]
    events += [event(content=half) for half in _halves(reply.text)]
    events += [event(tool_calls=[call]) for call in calls]
    end = {"done": True, "done_reason": reply.finish}
    end |= {"prompt_eval_count": reply.usage[0], "eval_count": reply.usage[1]}
    whole = event(content=reply.text, thinking=reply.reasoning, tool_calls=calls) | end
    return whole, [*events, event() | end], {"error": "the runner has stopped"}


def _gemini(reply):
    def event(parts, **fields):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **fields}]}

    thoughts = [{"text": half, "thought": True} for half in _halves(reply.reasoning)]
    texts = [{"text": half} for half in _halves(reply.text)]
    calls = [
        {"functionCall": {"name": c.name, "args": c.arguments, "id": c.id}} for c in reply.calls
    ]
    if reply.reasoning:  # on the first call, or else on an empty text at the end
        texts += [] if calls else [{"text": ""}]
        (calls[0] if calls else texts[-1])["thoughtSignature"] = _signature(reply)
    read, written, cached, thought = reply.usage
    counts = {"promptTokenCount": read, "candidatesTokenCount": written - thought}
    counts |= {"cachedContentTokenCount": cached, "thoughtsTokenCount": thought}
    finish = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}[reply.finish]
    parts, usage = [*thoughts, *texts, *calls], {"usageMetadata": counts}
    events = [*(event([part]) for part in parts), event([], finishReason=finish) | usage]
    late = {"error": {"code": 503, "message": "Overloaded", "status": "UNAVAILABLE"}}
    return event(parts, finishReason=finish) | usage, events, late


def _signature(reply):
    return b64encode(reply.signature.encode()).decode()


def _bedrock(reply):
    blocks, events = [], [{"messageStart": {"role": "assistant"}}]

    def add(block, deltas, start=None):
        at = {"contentBlockIndex": len(blocks)}
        events.extend([{"contentBlockStart": {"start": start, **at}}] if start else [])
        events.extend({"contentBlockDelta": {"delta": delta, **at}} for delta in deltas)
        events.append({"contentBlockStop": at})
        blocks.append(block)

    if reply.reasoning:
        pieces = [*({"text": h} for h in _halves(reply.reasoning)), {"signature": reply.signature}]
        signed = {"reasoningText": {"text": reply.reasoning, "signature": reply.signature}}
        add({"reasoningContent": signed}, [{"reasoningContent": piece} for piece in pieces])
    if reply.text:
        add({"text": reply.text}, [{"text": half} for half in _halves(reply.text)])
    for call in reply.calls:
        head = {"toolUseId": call.id, "name": call.name}
        deltas = [{"toolUse": {"input": half}} for half in _halves(json.dumps(call.arguments))]
        add({"toolUse": head | {"input": call.arguments}}, deltas, {"toolUse": head})
    finish = {"stop": "tool_use" if reply.calls else "end_turn", "length": "max_tokens"}
    stop = {"stopReason": finish.get(reply.finish, "content_filtered")}
    read, written, cached, _ = reply.usage
    counts = {"inputTokens": read - cached, "outputTokens": written, "totalTokens": read + written}
    usage = {"usage": counts | {"cacheReadInputTokens": cached}, "metrics": {"latencyMs": 1}}
    whole = {"output": {"message": {"role": "assistant", "content": blocks}}} | stop | usage
    late = {"serviceUnavailableException": {"message": "Overloaded"}}
    return whole, [*events, {"messageStop": stop}, {"metadata": usage}], late


def _line(event):
    return json.dumps(event).encode() + b"\n"


def _amazon_frame(event):
    ((kind, fields),) = event.items()
    sort = "exception" if kind.endswith("Exception") else "event"
    named = {":message-type": sort, f":{sort}-type": kind, ":content-type": "application/json"}
    headers = b"".join(
        struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode())
        for k, v in named.items()
    )
    payload = json.dumps(fields).encode()
    frame = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


WRITERS = {"chat": _ollama, "generateContent": _gemini, "converse": _bedrock}
FRAMES = {
    "chat": ("application/x-ndjson", _line),
    "converse": ("application/vnd.amazon.eventstream", _amazon_frame),
}
STREAMED = {"streamGenerateContent": "generateContent", "converse-stream": "converse"}
"""The paths that ask for a stream, where other APIs have a field."""
