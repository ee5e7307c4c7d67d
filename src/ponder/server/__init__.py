"""An agent behind an HTTP API, and a web page on top of that."""

from ponder.core.extras import needs

with needs("serve"):
    from ponder.server.app import Server
    from ponder.server.callers import Caller

__all__ = ["Caller", "Server"]
