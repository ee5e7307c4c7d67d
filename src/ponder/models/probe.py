"""Asking a self-hosted server what its model can do.

A model whose template has no place for tools takes them without an error and never calls one,
so a completion can't tell us.
"""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from ponder.core.codec import dumps
from ponder.core.model import Profile
from ponder.models.failures import Broken, Failure

Fetch: TypeAlias = Callable[[str, bytes | None], Awaitable[Any]]

_DOWN = (429, 502, 503, 504)


async def probe(fetch: Fetch, model: str) -> Profile:
    """What llama.cpp or Ollama says. Any other server is taken to call tools natively."""
    match await _ask(fetch, "/props", None):
        case {"chat_template_caps": {"supports_tools": tools}} as props:
            return Profile("native" if tools else "json", _slot_size(props))
        case {"chat_template": str(template)} as props:
            return Profile("native" if "tools" in template else "json", _slot_size(props))
    match await _ask(fetch, "/api/show", dumps({"model": model})):
        case {"capabilities": list(capabilities)} as shown:
            # The model's own context length is of no use: Ollama runs it with a shorter one.
            size = re.search(r"^num_ctx\s+(\d+)", str(shown.get("parameters")), re.MULTILINE)
            context = int(size[1]) if size else None
            return Profile("native" if "tools" in capabilities else "json", context)
    return Profile()


async def _ask(fetch: Fetch, path: str, body: bytes | None) -> Any:
    try:
        return await fetch(path, body)
    except Failure as failure:
        if isinstance(failure, Broken) or failure.status in _DOWN:
            raise
        return None


def _slot_size(props: Any) -> int | None:
    match props:
        case {"default_generation_settings": {"n_ctx": int(size)}} if size > 0:
            return size
    return None
