"""Finding and caching weights, against a hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from ponder.core.errors import MissingExtra, ModelError, UsageError
from ponder.models import Local

pytestmark = pytest.mark.slow

SOURCE = "ibm-granite/granite-3.3-2b-instruct"
READY = f"{SOURCE}-GGUF"
FILES = ["mmproj-Q4_K_M.gguf", "m-F16.gguf", "m-Q4_K_M.gguf", "m-Q4_0.gguf", "README.md"]
FILES += [f"Q8_0/m-Q8_0-0000{n}-of-00002.gguf" for n in (1, 2)]


class Hub(BaseHTTPRequestHandler):
    """Serves `FILES` for the repositories that the server lists, and refuses the others."""

    def do_GET(self):
        path = urlsplit(self.path).path
        self.server.seen.append(f"{self.command} {path}")
        listing = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in FILES]
        data = json.dumps(listing).encode() if "/tree/" in path else b"GGUF" + path.encode()
        served = any(f"{name}/" in path for name in self.server.serves)
        data = data if served else b"{}"
        self.send_response(200 if served else 403)
        self.send_header("content-length", len(data))
        self.send_header("etag", hashlib.sha1(data).hexdigest())
        self.send_header("x-repo-commit", "a" * 40)
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.seen, server.serves = [], [READY]
        server.env = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        server.env |= {"HF_HOME": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1"}
        server.env["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def finding(hub, source=None):
    code = f"from ponder.models.weights import find; print(find({source!r}))"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code], env=hub.env, **pipes)


def test_processes_share_one_download_and_then_need_no_hub(hub):
    racing = [finding(hub), finding(hub)]
    [path] = {process.communicate()[0].strip() for process in racing}
    assert Path(path).read_bytes().endswith(b"/m-Q4_0.gguf")
    assert sum(line.startswith("GET") and line.endswith(".gguf") for line in hub.seen) == 1
    hub.seen.clear()
    assert finding(hub).communicate() == (path + "\n", "")
    assert not hub.seen


def test_a_refusal_of_the_ready_file_is_said_in_one_line(hub):
    hub.serves = [SOURCE]
    out, err = finding(hub).communicate()
    assert "GGUF" not in out
    assert [line for line in err.splitlines() if READY in line] == [
        f"The hub refused {READY}, so using its safetensors."
    ]
    hub.seen.clear()
    assert finding(hub).communicate()[0] == out
    assert not hub.seen


def test_a_quantization_can_be_chosen_and_comes_with_all_its_shards(hub):
    path = Path(finding(hub, f"{READY}:q8_0").communicate()[0].strip())
    assert path.name == "m-Q8_0-00001-of-00002.gguf"
    assert len(list(path.parent.iterdir())) == 2
    assert finding(hub, READY).communicate()[0].endswith("m-Q4_K_M.gguf\n")
    assert "has no Q2_K file. It has Q8_0/" in finding(hub, f"{READY}:Q2_K").communicate()[1]


async def test_a_wrong_source_is_named(tmp_path):
    (tmp_path / "notes.gguf").write_text("Hello")
    with pytest.raises(UsageError, match="is not a GGUF file"):
        await Local(tmp_path / "notes.gguf").profile()
    for source in ("models/missing.gguf", "one-word", tmp_path):
        with pytest.raises(UsageError, match="neither a GGUF file nor a hub repository"):
            await Local(source).profile()


async def test_a_damaged_file_is_a_model_error(tmp_path):
    (tmp_path / "half.gguf").write_bytes(b"GGUF\3\0\0\0")
    with pytest.raises(ModelError, match=r"could not load .*half\.gguf"):
        await Local(tmp_path / "half.gguf").profile()


async def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(MissingExtra, match=r"ponder-agents\[local\]"):
        await Local().profile()
