"""The command that the suite runs as a client. It has the test's own process do the work, since
starting Python and the MCP SDK for each scenario would take most of the time."""

import json
import os
import socket
import sys

port, url = sys.argv[1:]
given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
with socket.create_connection(("127.0.0.1", int(port))) as test:
    test.sendall(json.dumps([os.environ["MCP_CONFORMANCE_SCENARIO"], url, given]).encode() + b"\n")
    test.recv(1)
