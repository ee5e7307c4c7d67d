"""A2A 1.0 over JSON-RPC. A task is a run, a context is a thread, and a pause is input-required."""

from ponder.server.protocols.a2a.routes import router as router
