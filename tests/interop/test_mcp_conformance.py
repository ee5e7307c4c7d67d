"""The official conformance suite, against our client and our server. It needs Node 22 or later."""

import asyncio
import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import jwt
import pytest
from mcp.client import oauth
from support import servers
from support.serving import serving

from ponder import Agent, Attachment, Call, Image, Respond, Tool, ToolContext, ToolError, tool
from ponder.interop import MCPToolkit, mcp_server
from ponder.testing import ScriptedModel

pytestmark = pytest.mark.slow

SUITE = Path(__file__).with_name("conformance")
MANUAL = Path(__file__).parents[2] / "docs/mcp.md"

# The scenarios for what we don't offer. The manual lists them.
NOT_AS_CLIENT = {"auth/cross-app-access-complete-flow"}
NOT_AS_SERVER = re.compile(
    r"resources-.*|prompts-.*|completion-complete|logging-set-level|tools-call-with-logging"
    r"|tools-call-sampling|tools-call-elicitation|elicitation-.*|server-sse-polling"
)
# Here a client is right to give up.
REFUSALS = {"auth/scope-retry-limit", "auth/resource-mismatch"}


@pytest.fixture(scope="module")
def conformance():
    servers.require(shutil.which("npm"), "Node is not installed.")
    installed, lock = SUITE / "node_modules/.package-lock.json", SUITE / "package-lock.json"
    if not installed.exists() or installed.stat().st_mtime < lock.stat().st_mtime:
        subprocess.run(["npm", "ci", "--ignore-scripts", "--no-audit"], cwd=SUITE, check=True)
    return str(SUITE / "node_modules/.bin/conformance")


def scenarios(conformance, side):
    listed = subprocess.run([conformance, "list", f"--{side}"], capture_output=True, text=True)
    return set(re.findall(r"^  - (\S+)", listed.stdout, re.MULTILINE))


def results(folder, side):
    """The checks of each scenario that ran, from the folders that the suite names after them."""
    found = {}
    for file in folder.rglob("checks.json"):
        name = re.sub(r"-\d{4}-\d\d-\d\dT.*", "", file.parent.relative_to(folder).as_posix())
        found[name.removeprefix(f"{side}-")] = json.loads(file.read_text())
    return found


def faults(checks):
    def is_late(check):  # on a busy machine, a client reconnects later than it was told to
        return check["id"] == "client-sse-retry-timing" and not check["details"]["tooEarly"]

    bad = [c for c in checks if c["status"] in ("FAILURE", "WARNING") and not is_late(c)]
    passed = any(check["status"] == "SUCCESS" for check in checks)
    return [c.get("errorMessage", c["description"]) for c in bad] or (
        [] if passed else ["no check"]
    )


# Our client


async def browse(url):
    """In a browser's place. The suite's server signs it in at once, and sends it back."""
    async with httpx2.AsyncClient(follow_redirects=True, trust_env=False, timeout=60) as browser:
        await browser.get(url)


async def auth_for(scenario, url, given):
    """What a user of such a server would pass as `auth=`."""

    async def assertion(audience):
        who, now = given["client_id"], int(time.time())
        claims = {"iss": who, "sub": who, "aud": audience, "iat": now, "exp": now + 300}
        return jwt.encode(claims, given["private_key_pem"], given["signing_algorithm"])

    settings, options = {}, {}
    if "client_id" in given:  # whoever has credentials knows their issuer, which the suite omits
        found = await oauth.BrowserAuth("Ponder").for_server(url).discover()
        client = {"issuer": found.authorization_server.issuer, "client_id": given["client_id"]}
        if "private_key_pem" in given:
            client["assertion_provider"] = assertion
        else:
            client["client_secret"] = given["client_secret"]
        if "client-credentials" in scenario:
            return oauth.ClientCredentialsAuth(url, **client, scopes=[])
        settings["client"] = oauth.RegisteredClient(**client)
    if scenario == "auth/basic-cimd":  # the address is only an id, and nobody fetches it
        options["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
        settings["allow_fixed_redirect_uri"] = True
    if scenario == "auth/2025-03-26-oauth-metadata-backcompat":  # it names another issuer
        settings["skip_issuer_metadata_validation"] = True
    options["server_settings"] = {url: oauth.ServerSettings(**settings)}
    return oauth.BrowserAuth("Ponder", open_url=browse, **options)


def call_every_tool(request):
    if request.messages[-1].role == "tool" or not request.tools:
        return "Done."
    return [
        Call(t.name, {"a": 2, "b": 3} if t.name == "add_numbers" else {}) for t in request.tools
    ]


async def run_agent(scenario, url, given):
    auth = await auth_for(scenario, url, given) if scenario.startswith("auth/") else None
    toolkit = MCPToolkit(url, auth=auth)
    agent = Agent(ScriptedModel(call_every_tool), tools=toolkit)
    try:
        outcome = await agent.run("Go")
        if outcome.pauses:
            outcome = await agent.resume(outcome.run_id, {outcome.pauses[0].id: Respond({})})
        return outcome
    finally:
        await toolkit.close()


async def test_our_client(conformance, tmp_path):
    outcomes, few = {}, asyncio.Semaphore(3)

    async def relayed(reader, writer):
        scenario, url, given = json.loads(await reader.readline())
        try:
            async with few:
                if scenario not in NOT_AS_CLIENT:
                    outcomes[scenario] = await run_agent(scenario, url, given)
        finally:
            writer.close()

    async with await asyncio.start_server(relayed, "127.0.0.1", 0) as listening:
        command = f"{sys.executable} -S relay.py {listening.sockets[0].getsockname()[1]}"
        options = ["--suite", "all", "--timeout", "240000", "-o", tmp_path, "--command", command]
        suite = await asyncio.create_subprocess_exec(conformance, "client", *options, cwd=SUITE)
        await suite.wait()
    checks, offered = results(tmp_path, "client"), scenarios(conformance, "client") - NOT_AS_CLIENT
    assert {name: faults(checks[name]) for name in offered} == {name: [] for name in offered}
    for name in offered:
        errors = [step.error for step in outcomes[name].steps if step.error]
        assert (outcomes[name].status == "ok" and not errors) == (name not in REFUSALS), name
    assert f"{len(offered)} of its {len(offered | NOT_AS_CLIENT)} client" in MANUAL.read_text()


# Our server

PNG = Image(b"\x89PNG\r\n\x1a\n", "image/png")
NOTE = Attachment(media_type="text/plain", name="note.txt", text="A note.")
ADDRESSED = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}


def fail():
    raise ToolError("This tool always fails.")


async def work(ctx: ToolContext) -> str:
    for done in (0, 50, 100):
        ctx.progress(done, 100)
        await asyncio.sleep(0.05)
    return "Done."


TOOLS = {
    "test_simple_text": lambda: "Some text.",
    "test_image_content": lambda: PNG,
    "test_audio_content": lambda: Attachment(b"RIFF", "audio/wav"),
    "test_embedded_resource": lambda: NOTE,
    "test_multiple_content_types": lambda: ["Three things:", PNG, NOTE],
    "test_error_handling": fail,
    "test_tool_with_progress": work,
}


async def test_our_server(conformance, tmp_path):
    tools = [tool(f, name=name, description="For the suite.") for name, f in TOOLS.items()]
    server = await mcp_server([*tools, Tool("json_schema_2020_12_tool", ADDRESSED, dict, "Echo.")])
    app = server.streamable_http_app()

    async def signed_in(scope, receive, send):
        """The suite has no option for a header."""
        token = (b"authorization", f"Bearer {server.token}".encode())
        await app(scope | {"headers": [*scope.get("headers", ()), token]}, receive, send)

    with serving(signed_in, timeout_graceful_shutdown=1) as url:
        options = ["--url", f"{url}/mcp", "--suite", "all", "-o", tmp_path]
        await asyncio.to_thread(subprocess.run, [conformance, "server", *options], cwd=SUITE)
    checks, known = results(tmp_path, "server"), scenarios(conformance, "server")
    offered = {name for name in known if not NOT_AS_SERVER.fullmatch(name)}
    assert {name: faults(checks[name]) for name in offered} == {name: [] for name in offered}
    assert f"{len(offered)} of its {len(known)} server" in MANUAL.read_text()
