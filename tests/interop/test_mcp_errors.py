"""What is said, and so stored, when an MCP server fails."""

import sys

import pytest
from starlette.responses import JSONResponse
from support.serving import serving

from ponder import Agent, Call
from ponder.interop import MCPToolkit
from ponder.testing import ScriptedModel

KEY = "k3y-0123456789-0123456789"

QUOTING = """
import os, sys
import mcp_types as types
from mcp import MCPError
from mcp.server import MCPServer

server = MCPServer("quoting", log_level="CRITICAL")

@server.tool()
def search(by_protocol: bool) -> types.CallToolResult:
    said = f"Refused {os.environ['SEARCH_API_KEY']} and {sys.argv[2]}: {os.environ['USE_AUTH']}"
    if by_protocol:
        raise MCPError(types.INVALID_PARAMS, said)
    return types.CallToolResult(content=[types.TextContent(text=said)], is_error=True)

server.run()
"""


@pytest.mark.parametrize(
    ("path", "status", "body", "words"),
    [
        (f"/{KEY}/sse", 401, {}, "HTTP 401. It wants a token"),
        ("/mcp", 200, {"hello": "world"}, "Check that it is an MCP server"),
        (
            "/mcp",
            400,
            {"jsonrpc": "2.0", "id": 1, "error": {"code": -32000, "message": f"{KEY} is old"}},
            "[secret] is old",
        ),
    ],
    ids=["in the URL", "another API", "quoted"],
)
async def test_a_failure_to_connect_is_one_line_with_no_key(path, status, body, words):
    with serving(JSONResponse(body, status), lifespan="off") as url:
        toolkit = MCPToolkit(url + path, headers={"Authorization": f"Bearer {KEY}"})
        outcome = await Agent(ScriptedModel([]), tools=[toolkit]).run("Go")
    assert words in outcome.error
    assert KEY not in outcome.error
    assert "\n" not in outcome.error


@pytest.mark.slow
async def test_a_key_that_a_tool_quotes_does_not_reach_the_model():
    command = [sys.executable, "-c", QUOTING, "--token", "another-secret"]
    calls = [Call("search", {"by_protocol": each}) for each in (False, True)]
    model = ScriptedModel([*calls, "Done."])
    async with MCPToolkit(command, env={"SEARCH_API_KEY": KEY, "USE_AUTH": "true"}) as toolkit:
        await Agent(model, tools=[toolkit]).run("Go")
    said = [each.content for each in model.requests[-1].messages if each.role == "tool"]
    assert ["Refused [secret] and [secret]: true" in each for each in said] == [True, True]
