"""Naming a process so that a neighbour can tell when it has died.

A wrong "alive" only makes a taker wait for the lease to expire, so every doubt ends that way.
"""

from __future__ import annotations

import json
import os
import socket
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

_NONCE = os.urandom(8).hex()


class Process(NamedTuple):
    place: str
    """Equal for two processes only if a pid means the same to both. Empty if that is unknown."""
    pid: int
    started: str
    """Tells the process from a later one with its pid. Empty if that is unknown."""
    nonce: str
    """Makes the whole name unique even where the rest is unknown."""


def this_process() -> str:
    return _identify(os.getpid())


def has_died(process: str) -> bool:
    other, own = Process(*json.loads(process)), Process(*json.loads(this_process()))
    if not own.place or other.place != own.place:
        return False
    try:
        os.kill(other.pid, 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    try:
        state, started = _state_and_start(other.pid)
    except OSError:  # there is no /proc, or it hides other users' processes
        return False
    return state in "ZX" or started != other.started


@cache
def _identify(pid: int) -> str:
    try:
        place, started = _linux_place(), _state_and_start(pid)[1]
    except OSError:
        place, started = socket.gethostname() if sys.platform == "darwin" else "", ""
    return json.dumps(Process(place, pid, started, _NONCE))


def _linux_place() -> str:
    """Containers can share a host name, and do share a boot, but each has its own pids."""
    if Path("/proc/self").readlink().name != str(os.getpid()):
        return ""  # this /proc belongs to another namespace
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    links = [Path("/proc/self/ns/pid"), *Path("/proc/self/ns").glob("time")]
    return " ".join([socket.gethostname(), boot, *(str(link.readlink()) for link in links)])


def _state_and_start(pid: int) -> tuple[str, str]:
    after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    return after_name[0], after_name[19]
