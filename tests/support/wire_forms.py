"""One reply as each API writes it: a whole body, a stream, and an error after HTTP 200."""

import json


def _halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _arguments(call):
    return call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)


def chunk(finish=None, **delta):
    """One event of a Chat Completions stream."""
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "r", "object": "chat.completion.chunk", "created": 1, "model": "m"} | {
        "choices": [choice]
    }


def _chat(reply):
    finish = {"stop": "tool_calls" if reply.calls else "stop", "refusal": "content_filter"}
    finish = finish.get(reply.finish, reply.finish)
    message = {"role": "assistant", "content": reply.text or None}
    events = [chunk(role="assistant")]
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
        events += [chunk(reasoning_content=half) for half in _halves(reply.reasoning)]
    events += [chunk(content=half) for half in _halves(reply.text)]
    for index, call in enumerate(reply.calls):
        head = {"id": call.id, "type": "function"}
        if reply.reasoning and index == 0:
            head["extra_content"] = {"google": {"thought_signature": reply.signature}}
        function = {"name": call.name, "arguments": _arguments(call)}
        message.setdefault("tool_calls", []).append(head | {"function": function})
        events.append(chunk(tool_calls=[{"index": index, **head, "function": {"name": call.name}}]))
        for half in _halves(_arguments(call)):
            events.append(chunk(tool_calls=[{"index": index, "function": {"arguments": half}}]))
    events.append(chunk(finish))
    whole = {"id": "r", "object": "chat.completion", "created": 1, "model": "m"}
    whole["choices"] = [{"index": 0, "message": message, "finish_reason": finish}]
    if reply.usage:
        read, written, cached, thought = reply.usage
        whole["usage"] = {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens_details": {"reasoning_tokens": thought},
        }
        events.append(chunk() | {"choices": [], "usage": whole["usage"]})
    return whole, events, {"error": {"message": "Overloaded", "type": "server_error"}}


def _responses(reply):
    items, events = [], []

    def add(item, empty, kind, text, part=None, **fields):
        at = {"output_index": len(items)}
        events.append({"type": "response.output_item.added", **at, "item": item | empty})
        fields |= {"item_id": item["id"], **at}
        if part:
            events.append({**part, **{k: v for k, v in fields.items() if k != "logprobs"}})
        events.extend({"type": kind, "delta": half, **fields} for half in _halves(text))
        events.append({"type": "response.output_item.done", **at, "item": item})
        items.append(item)

    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        item = {"type": "reasoning", "id": "rs_1", "summary": summary}
        item["encrypted_content"] = reply.signature
        empty = {"summary": [], "encrypted_content": reply.signature[:2]}
        add(item, empty, "response.reasoning_summary_text.delta", reply.reasoning, summary_index=0)
    if reply.text:
        text = {"type": "output_text", "text": reply.text, "annotations": []}
        item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
        part = {"type": "response.content_part.added", "part": text | {"text": ""}}
        kind, fields = "response.output_text.delta", {"content_index": 0, "logprobs": []}
        add(item | {"content": [text]}, {"content": []}, kind, reply.text, part, **fields)
    for call in reply.calls:
        item = {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id}
        item |= {"name": call.name, "arguments": _arguments(call)}
        add(item, {"arguments": ""}, "response.function_call_arguments.delta", _arguments(call))

    begun = {"id": "r", "object": "response", "created_at": 1.0, "model": "m", "output": []}
    begun |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    status = "completed" if reply.finish == "stop" else "incomplete"
    whole = begun | {"output": items, "status": status}
    if status == "incomplete":
        reason = "max_output_tokens" if reply.finish == "length" else "content_filter"
        whole["incomplete_details"] = {"reason": reason}
    if reply.usage:
        read, written, cached, thought = reply.usage
        whole["usage"] = {
            "input_tokens": read,
            "output_tokens": written,
            "total_tokens": read + written,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": thought},
        }
    events.insert(0, {"type": "response.created", "response": begun})
    events.append({"type": f"response.{status}", "response": whole})
    events = [event | {"sequence_number": i} for i, event in enumerate(events)]
    failed = begun | {
        "status": "failed",
        "error": {"code": "server_error", "message": "Overloaded"},
    }
    return whole, events, {"type": "response.failed", "response": failed}


def _messages(reply):
    blocks, events = [], []

    def add(block, empty, deltas):
        at = {"index": len(blocks)}
        events.append({"type": "content_block_start", **at, "content_block": block | empty})
        events.extend({"type": "content_block_delta", **at, "delta": delta} for delta in deltas)
        events.append({"type": "content_block_stop", **at})
        blocks.append(block)

    def pieces(kind, key, text):
        return [{"type": f"{kind}_delta", key: half} for half in _halves(text)]

    if reply.reasoning:
        block = {"type": "thinking", "thinking": reply.reasoning, "signature": reply.signature}
        signed = [{"type": "signature_delta", "signature": reply.signature}]
        deltas = pieces("thinking", "thinking", reply.reasoning) + signed
        add(block, {"thinking": "", "signature": ""}, deltas)
    if reply.text:
        add({"type": "text", "text": reply.text}, {"text": ""}, pieces("text", "text", reply.text))
    for call in reply.calls:
        given = call.arguments if isinstance(call.arguments, dict) else {}
        block = {"type": "tool_use", "id": call.id, "name": call.name, "input": given}
        add(block, {"input": {}}, pieces("input_json", "partial_json", _arguments(call)))

    stop = {"stop": "tool_use" if reply.calls else "end_turn", "length": "max_tokens"}
    stop = {"stop_reason": stop.get(reply.finish, reply.finish)}
    read, written, cached, thought = reply.usage
    before = {"input_tokens": read - cached, "cache_read_input_tokens": cached, "output_tokens": 1}
    after = {"output_tokens": written, "output_tokens_details": {"thinking_tokens": thought}}
    begun = {"id": "r", "type": "message", "role": "assistant", "model": "m", "content": []}
    events.insert(0, {"type": "message_start", "message": begun | {"usage": before}})
    events += [{"type": "message_delta", "delta": stop, "usage": after}, {"type": "message_stop"}]
    whole = begun | stop | {"content": blocks, "usage": before | after}
    overloaded = {"type": "overloaded_error", "message": "Overloaded"}
    return whole, events, {"type": "error", "error": overloaded}


WRITERS = {"completions": _chat, "responses": _responses, "messages": _messages}
