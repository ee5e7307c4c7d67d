"""Folding packs and settings into an agent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ponder.core.errors import UsageError
from ponder.packs.pack import Pack, Pipeline
from ponder.packs.settings import Finalising, Memory, Planning, Settings, Tooling, merge
from ponder.runtime.spec import Spec
from ponder.tools import ToolRegistry


def latest(packs: Sequence[Pack]) -> list[Pack]:
    """A later pack takes the place of an earlier one of its name."""
    if strange := [pack for pack in packs if not isinstance(pack, Pack)]:
        raise UsageError(f"{strange[0]!r} is not a Pack. Tools and toolkits go in tools=.")
    return list({pack.name: pack for pack in packs}.values())


def compose(spec: Spec, packs: Sequence[Pack], settings: Sequence[Settings]) -> Spec:
    if not (packs or settings):
        return spec
    parts, kept = merge(settings), latest(packs)
    memory, tooling = parts[Memory], parts[Tooling]
    replaced = dict.fromkeys(pack.name for pack in packs if pack not in kept)
    # Finalising comes before any review, and what memory saves is the answer as it leaves.
    steps = [*parts[Finalising].packs(), *kept, *memory.packs()]
    policy = {k: v for k in ("allow", "deny") if (v := getattr(tooling, k)) is not None}
    silent = any(pack.reads_documents for pack in kept)
    return replace(
        spec,
        engine=Pipeline(parts[Planning].applied_to(spec.engine), steps, list(replaced)),
        tools=ToolRegistry([spec.tools, [pack.tools for pack in kept]]).members,
        gates=[pack.gate for pack in kept if pack.gate],
        policy=replace(spec.policy, **policy),
        prompts=replace(spec.prompts, documents="") if silent else spec.prompts,
        tool_timeout=tooling.timeout,
        own_memory=memory.load is not None,
    )
