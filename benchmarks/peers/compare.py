"""Measure agent libraries against the scripted server and print a table of medians.

    python compare.py --venvs DIR [--peers ponder agno] [--extra NAME DRIVER.py PYTHON]

Each peer gets its own uv environment in DIR (delete one to upgrade it), and Ponder is installed
afresh from this checkout. Every sample is a fresh process, and the peers take turns within each
round. A "step" is one model request, so a run of N tool turns has N + 1 steps. An extra driver may
import ``drivers.harness``. Needs Python 3.11+ and uv.
"""

from __future__ import annotations

import argparse
import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
Sample = dict[str, float]


@dataclass(frozen=True)
class Workload:
    """The driver arguments of one measurement, and the figures it reports."""

    figures: tuple[str, ...]
    steps: int
    runs: int = 1
    warmup: int = 2
    result_bytes: int = 0
    delay_ms: int = 0
    concurrent: bool = False
    durable: bool = False


STEP = ("cpu_ms_step", "wall_ms_step")
WORKLOADS = {
    "cold": Workload(("start_s", "process_cpu_s", "peak_rss_mb"), steps=1, warmup=0),
    "steps10": Workload(STEP, steps=10, runs=20),
    "steps100": Workload(STEP, steps=100, result_bytes=1024),
    "steps500": Workload((*STEP, "peak_rss_mb"), steps=500, result_bytes=1024),
    "concurrent": Workload(
        ("wall_s", "cpu_s", "runs_s", "peak_rss_mb"), 5, 500, delay_ms=50, concurrent=True
    ),
    "durable10": Workload(
        (*STEP, "disk_kb_run"), steps=10, runs=10, result_bytes=1024, durable=True
    ),
    "durable200": Workload((*STEP, "disk_kb_run"), steps=200, result_bytes=1024, durable=True),
}
DURABLE = tuple(name for name, workload in WORKLOADS.items() if workload.durable)
PLAIN = tuple(name for name in WORKLOADS if name not in DURABLE)
TRANSPORT = ("steps10", "concurrent")


@dataclass(frozen=True)
class Peer:
    """What to install for a peer, what it can run, and its driver's options."""

    packages: tuple[str, ...]
    workloads: tuple[str, ...]
    options: tuple[str, ...] = ()


LANGGRAPH = ("langgraph", "langchain", "langchain-openai", "langgraph-checkpoint-sqlite")
AIOHTTP = "openai[aiohttp]"
# "name+variant" uses drivers/name.py.
PEERS = {
    "ponder": Peer((str(CHECKOUT), "--reinstall-package=ponder-agents"), PLAIN + DURABLE),
    "raw_aiohttp": Peer(("aiohttp",), PLAIN),
    "openai_sdk": Peer(("openai",), PLAIN),
    "openai_sdk+aiohttp": Peer((AIOHTTP,), TRANSPORT, ("aiohttp",)),
    "langgraph": Peer(LANGGRAPH, PLAIN + DURABLE),
    "langgraph+aiohttp": Peer((*LANGGRAPH, AIOHTTP), TRANSPORT, ("aiohttp",)),
    "langgraph+delta": Peer(LANGGRAPH, DURABLE, ("delta",)),
    "pydantic_ai": Peer(("pydantic-ai-slim[openai]",), PLAIN),
    "pydantic_ai+aiohttp": Peer(("pydantic-ai-slim[openai]", AIOHTTP), TRANSPORT, ("aiohttp",)),
    "pydantic_ai+dbos": Peer(("pydantic-ai-slim[openai,dbos]",), DURABLE),
    "openai_agents": Peer(("openai-agents",), PLAIN + DURABLE),
    "openai_agents+aiohttp": Peer(("openai-agents", AIOHTTP), TRANSPORT, ("aiohttp",)),
    "agno": Peer(("agno", "openai"), PLAIN),
    "agno+aiohttp": Peer(("agno", AIOHTTP), TRANSPORT, ("aiohttp",)),
    "agno+sqlite": Peer(("agno[sqlite]", "openai"), DURABLE),
    "smolagents": Peer(("smolagents[openai]",), PLAIN),
}
HAND_WRITTEN = ("raw_aiohttp", "openai_sdk", "openai_sdk+aiohttp")
# The figures in which Ponder is set beside the best peer, by workload.
HEADLINES = (
    ("steps10", "cpu_ms_step"),
    ("steps500", "cpu_ms_step"),
    ("concurrent", "runs_s"),
    ("concurrent", "peak_rss_mb"),
    ("cold", "start_s"),
    ("durable10", "cpu_ms_step"),
    ("durable200", "cpu_ms_step"),
)


@dataclass(frozen=True)
class Entrant:
    """A driver that is ready to run."""

    python: Path
    driver: Path
    workloads: tuple[str, ...] = tuple(WORKLOADS)
    options: tuple[str, ...] = ()


def install(name: str, folder: Path) -> Entrant:
    """Create the peer's environment, with compiled bytecode, unless it is already there."""
    peer, venv = PEERS[name], folder.resolve() / name
    python, marker = venv / "bin" / "python", venv / ".installed"
    if name == "ponder" or not marker.exists():
        subprocess.run(
            ["uv", "venv", "-q", "--allow-existing", "--python", sys.executable, venv], check=True
        )
        subprocess.run(
            ["uv", "pip", "install", "-q", "--compile-bytecode", "-p", python, *peer.packages],
            check=True,
        )
        marker.touch()
    driver = HERE / "drivers" / f"{name.partition('+')[0]}.py"
    if name == "ponder":
        driver = HERE.parent / "driver.py"
    return Entrant(python, driver, peer.workloads, peer.options)


def footprint(python: Path) -> Sample:
    """Count an environment's packages and their size without bytecode."""
    code = "import sysconfig; print(sysconfig.get_path('purelib'))"
    site = Path(subprocess.check_output([python, "-c", code], text=True).strip())
    size = sum(f.stat().st_size for f in site.rglob("*") if f.is_file() and f.suffix != ".pyc")
    return {"packages": len(list(site.glob("*.dist-info"))), "mb": size / 2**20}


def environment() -> dict[str, str]:
    """Return a minimal environment, so that no proxy, key or tracing setting reaches a driver."""
    return {
        "PATH": os.environ.get("PATH", ""),
        "PYTHONPATH": str(HERE),
        "PYTHONDONTWRITEBYTECODE": "1",
    }


@contextmanager
def server() -> Iterator[int]:
    """Run the scripted server and yield its port."""
    with subprocess.Popen(
        [sys.executable, HERE / "scripted_server.py"], stdout=subprocess.PIPE
    ) as process:
        try:
            assert process.stdout
            yield int(process.stdout.readline())
        finally:
            process.terminate()


def stats(port: int) -> Sample:
    """Read the server's counters."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", "/stats")
        return dict(json.load(connection.getresponse()))


def sample(entrant: Entrant, workload: Workload, port: int, timeout: float) -> Sample:
    """Run one driver process, check it against the server's counters and derive the figures."""
    command = [str(entrant.python), "-P", str(entrant.driver), f"--port={port}"]
    for field in ("steps", "runs", "warmup", "result_bytes", "delay_ms"):
        command.append(f"--{field.replace('_', '-')}={getattr(workload, field)}")
    command += [f"--option={option}" for option in entrant.options]
    with tempfile.TemporaryDirectory() as folder:
        if workload.concurrent:
            command.append("--concurrent")
        if workload.durable:
            command.append(f"--db={folder}/runs.db")
        before, started = stats(port), time.time()
        done = subprocess.run(
            command, env=environment(), cwd=folder, capture_output=True, text=True, timeout=timeout
        )
        disk = sum(f.stat().st_size for f in Path(folder).glob("runs.db*"))
    if done.returncode:
        raise RuntimeError(done.stderr[-600:])
    seen = {key: value - before[key] for key, value in stats(port).items()}
    steps = workload.runs * (workload.steps + 1)
    if seen["errors"] or seen["requests"] != steps + 2 * workload.warmup:
        raise RuntimeError(f"the server saw {seen}")
    result: Sample = json.loads(done.stdout.splitlines()[-1])
    return result | {
        "start_s": result["finished_at"] - started,
        "cpu_ms_step": 1000 * result["cpu_s"] / steps,
        "wall_ms_step": 1000 * result["wall_s"] / steps,
        "runs_s": workload.runs / result["wall_s"],
        "disk_kb_run": disk / 1024 / workload.runs,  # includes the schema and the warm-up runs
        "request_bytes": seen["request_bytes"],
        "connections": seen["connections"],
        "server_cpu_s": seen["cpu_s"],
    }


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def print_table(title: str, figures: tuple[str, ...], rows: dict[str, list[Sample]]) -> None:
    """Print a Markdown table: each cell is the median, with the range if the samples differ."""

    def cell(values: list[float]) -> str:
        if not values:
            return "failed"
        low, high = number(min(values)), number(max(values))
        return number(statistics.median(values)) + (f" ({low}-{high})" if low != high else "")

    print(f"\n| {title} | n | " + " | ".join(figures) + " |\n" + "|---" * (len(figures) + 2) + "|")
    for name, samples in rows.items():
        cells = (cell([s[figure] for s in samples]) for figure in figures)
        print(f"| {name} | {len(samples)} | " + " | ".join(cells) + " |", flush=True)


def print_ratios(results: dict[str, dict[str, list[Sample]]]) -> None:
    """Print Ponder's median beside the best peer's, for each figure that both were measured on."""
    columns = "workload, figure, aiohttp loop, Ponder, best peer, times better"
    print(f"\n| {columns.replace(',', ' |')} |\n" + "|---" * 6 + "|")
    for title, figure in HEADLINES:
        rows = results.get(title, {}).items()
        medians = {name: statistics.median(s[figure] for s in row) for name, row in rows if row}
        peers = medians.keys() - {"ponder", *HAND_WRITTEN}
        if not peers or "ponder" not in medians:
            continue
        sign = 1 if figure == "runs_s" else -1  # only of a rate is more better
        best = max(peers, key=lambda name: medians[name] ** sign)
        ratio = (medians["ponder"] / medians[best]) ** sign
        cells = (
            *(number(medians[n]) if n in medians else "" for n in ("raw_aiohttp", "ponder")),
            f"{number(medians[best])} ({best})",
            number(ratio),
        )
        print(f"| {title} | {figure} | " + " | ".join(cells) + " |")


def main() -> int:
    """Install, measure and report; return 1 if any sample failed."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--venvs", type=Path, required=True)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument(
        "--extra", nargs=3, action="append", default=[], metavar=("NAME", "DRIVER", "PYTHON")
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--timeout", type=float, default=300, help="seconds allowed per sample")
    parser.add_argument(
        "--samples", type=Path, default=Path(os.devnull), help="append JSON lines here"
    )
    args = parser.parse_args()

    entrants = {name: install(name, args.venvs) for name in args.peers}
    for name, driver, python in args.extra:
        entrants[name] = Entrant(Path(python).absolute(), Path(driver).absolute())
    print_table(
        "footprint",
        ("packages", "mb"),
        {name: [footprint(e.python)] for name, e in entrants.items()},
    )

    failed, results = False, {}
    with server() as port, args.samples.open("a") as log:
        for title in args.workloads:
            rows: dict[str, list[Sample]] = {
                name: [] for name, e in entrants.items() if title in e.workloads
            }
            for name in list(rows) * args.rounds:
                samples = rows[name]
                try:
                    samples.append(sample(entrants[name], WORKLOADS[title], port, args.timeout))
                except (RuntimeError, subprocess.TimeoutExpired) as error:
                    failed = True
                    print(f"{title} {name} failed: {error}", file=sys.stderr)
                else:
                    print(
                        json.dumps({"workload": title, "peer": name, **samples[-1]}),
                        file=log,
                        flush=True,
                    )
            print_table(title, WORKLOADS[title].figures, rows)
            results[title] = rows
    print_ratios(results)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
