"""An ASGI app on a real port of loopback."""

import socket
import threading
import time
from contextlib import contextmanager

import uvicorn


@contextmanager
def serving(app, **settings):
    """Gives the URL, with no slash at its end."""
    settings = {"log_config": None, "timeout_graceful_shutdown": 10, "ws": "none"} | settings
    web = uvicorn.Server(uvicorn.Config(app, **settings))
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listening:
        url = f"http://127.0.0.1:{listening.getsockname()[1]}"
        thread = threading.Thread(target=web.run, args=([listening],), daemon=True)
        thread.start()
        while not web.started:
            assert thread.is_alive(), "The server did not start."
            time.sleep(0.01)
        try:
            yield url
        finally:
            web.should_exit = True
            thread.join(60)
