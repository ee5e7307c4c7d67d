"""A stdio MCP server from before the stateless revision, with two pages of tools."""

import json
import os
import sys
import time

WORD = {"type": "object", "properties": {"word": {"type": "string", "pattern": r"^\p{L}+$"}}}
PAGES = {
    None: {"tools": [{"name": "pid", "inputSchema": {"type": "object"}}], "nextCursor": "2"},
    "2": {"tools": [{"name": "files.create", "inputSchema": WORD}]},
}

for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params") or {}
    match request["method"]:
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "old", "version": "1"}}
            reply = {"result": {"protocolVersion": "2025-06-18", **about}}
        case "ping":
            reply = {"result": {}}
        case "tools/list":
            reply = {"result": PAGES[params.get("cursor")]}
        case "tools/call":
            text = str(os.getpid()) if params["name"] == "pid" else params["arguments"]["word"]
            reply = {"result": {"content": [{"type": "text", "text": text}]}}
        case _:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)

if "--linger" in sys.argv:
    time.sleep(60)
