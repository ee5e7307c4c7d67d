"""A throwaway Ollama server on loopback, with models made from GGUF files."""

import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from support.servers import require

ONE_THREAD = "PARAMETER num_thread 1\n"  # on a busy machine, two wait for each other


@contextmanager
def ollama_server(models):
    """Gives the URL. `models` has each model's Modelfile, by its name."""
    program = shutil.which("ollama")
    require(program, "Ollama is not installed: no `ollama` on PATH (conda-forge: ollama)")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host = f"127.0.0.1:{probe.getsockname()[1]}"
    with tempfile.TemporaryDirectory(prefix="ponder-ollama-") as folder:
        log = Path(folder, "log")
        own = {"env": {"HOME": folder, "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}, "cwd": folder}
        with log.open("w") as output:
            server = subprocess.Popen([program, "serve"], stdout=output, stderr=output, **own)
        try:
            deadline = time.monotonic() + 120
            while "Listening on" not in log.read_text():
                assert server.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            for name, text in models.items():
                Path(folder, "Modelfile").write_text(text)
                subprocess.run([program, "create", name], check=True, capture_output=True, **own)
            yield f"http://{host}"
        finally:
            server.terminate()
            server.wait()
