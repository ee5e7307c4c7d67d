"""A stdio MCP server from before the stateless revision, whose tools ask in mid-call."""

import json
import sys
from pathlib import Path

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
PAGE = {"mode": "url", "message": "Sign in.", "url": "https://example.com/", "elicitationId": "1"}
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("book", "nap", "private")]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def finish(call, text):
    send(id=call, result={"content": [{"type": "text", "text": text}]})


def ask(call):
    params = {"message": "Where to?", "requestedSchema": CITY}
    send(id=f"ask {call}", method="elicitation/create", params=params)


napping = waiting = None
for line in sys.stdin:
    message = json.loads(line)
    params, call = message.get("params") or {}, message.get("id")
    match message.get("method"), params.get("name"):
        case "initialize", _:
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "old", "version": "1"}}
            send(id=call, result={"protocolVersion": "2025-11-25", **about})
        case "ping", _:
            send(id=call, result={})
        case "tools/list", _:
            send(id=call, result={"tools": TOOLS})
        case "tools/call", "nap":
            napping = call
        case "tools/call", "private" if Path("signed_in").exists():
            finish(call, "Welcome.")
        case "tools/call", "private":
            send(
                id=call, error={"code": -32042, "message": "No.", "data": {"elicitations": [PAGE]}}
            )
        case "tools/call", "book":
            with Path("ledger").open("a") as ledger:
                print("held", file=ledger)
            if params["arguments"].get("together") and waiting is None:
                waiting = call
                continue
            for each in filter(None, (waiting, call)):
                ask(each)
            waiting = None
            if napping:
                napping = finish(napping, "Rested.")
        case None, _:
            result = message["result"]
            finish(int(call.split()[1]), result.get("content", {}).get("city", result["action"]))
        case _ if call is not None:
            send(id=call, error={"code": -32601, "message": "Method not found"})
