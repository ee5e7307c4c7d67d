"""An MCP server on the official SDK. Each call with an effect adds a line to the file `ledger`."""

import asyncio
import os
import socket
import sys
from pathlib import Path

import mcp_types as types
from mcp import MCPError
from mcp.server import MCPServer

server = MCPServer("depot", instructions="Counts are in crates.", log_level="CRITICAL")


def note(line):
    with Path("ledger").open("a") as ledger:
        print(line, file=ledger)


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def stock(sku: str) -> int:
    """How many there are."""
    return 7


@server.tool(annotations=types.ToolAnnotations(idempotent_hint=True))
def create(name: str) -> str:
    note(name)
    return f"{os.environ.get('DEPOT', 'depot')} made {name}"


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool(annotations=types.ToolAnnotations(idempotent_hint=True))
def crash() -> str:
    note("crash")
    os._exit(1)


@server.tool()
async def stall() -> str:
    note("stall")
    await asyncio.sleep(60)


@server.tool()
def refuse(by_protocol: bool = False) -> types.CallToolResult:
    if by_protocol:
        raise MCPError(types.INVALID_PARAMS, "Not on Sundays.")
    return types.CallToolResult(content=[types.TextContent(text="No such crate.")], is_error=True)


@server.tool()
def media(size: int = 1) -> types.CallToolResult:
    notes = types.TextResourceContents(uri="file:///notes.txt", text="Fragile.")
    pdf = types.BlobResourceContents(uri="file:///a.pdf", blob="cGRm", mime_type="application/pdf")
    content = [
        types.TextContent(text="The crate:"),
        types.ImageContent(data="cG5n" * size, mime_type="image/png"),
        types.AudioContent(data="d2F2", mime_type="audio/wav"),
        types.EmbeddedResource(resource=notes),
        types.EmbeddedResource(resource=pdf),
        types.ResourceLink(name="more", uri="file:///more.txt"),
    ]
    return types.CallToolResult(content=content)


@server.tool()
def report() -> types.CallToolResult:
    content = [types.TextContent(text="Two rows.")]
    return types.CallToolResult(content=content, structured_content={"rows": [1, 2]})


if __name__ == "__main__" and len(sys.argv) == 1:
    server.run()
elif __name__ == "__main__":
    import uvicorn

    listening = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    print(listening.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listening])
