"""Folding packs and settings into an agent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ponder.core.controls import ToolNames
from ponder.core.errors import UsageError
from ponder.packs.pack import Pack
from ponder.packs.settings import Finalising, Memory, Planning, Settings, Tooling, merge
from ponder.runtime import Run
from ponder.runtime.flow import reachable
from ponder.runtime.spec import Spec
from ponder.tools import Tool, ToolRegistry

OF_THE_RUN = ("deps", "context", "documents", "thread", "user")


def latest(packs: Sequence[Pack]) -> list[Pack]:
    """A later pack takes the place of an earlier one of its name, unless it is a guard."""
    if strange := [pack for pack in packs if not isinstance(pack, Pack)]:
        raise UsageError(f"{strange[0]!r} is not a Pack. Tools and toolkits go in tools=.")
    return list({pack.name if pack.replaces else pack: pack for pack in packs}.values())


def compose(spec: Spec, packs: Sequence[Pack], settings: Sequence[Settings]) -> Spec:
    """Return an agent's spec with its packs and settings applied."""
    if not (packs or settings):
        return spec
    parts, kept = merge(settings), latest(packs)
    memory, tooling = parts[Memory], parts[Tooling]
    replaced = dict.fromkeys(pack.name for pack in packs if pack not in kept)
    engine = parts[Finalising].applied_to(parts[Planning].applied_to(spec.engine))
    needs_check = replaced or any(pack.requires for pack in kept)
    policy = {k: v for k in ("allow", "deny") if (v := getattr(tooling, k)) is not None}
    silent = any(pack.reads_documents for pack in kept)
    return replace(
        spec,
        engine=engine,
        tools=ToolRegistry([spec.tools, [pack.tools for pack in kept]]).members,
        packs=[*kept, *memory.packs()],
        check=partial(_check, kept, list(replaced)) if needs_check else None,
        policy=replace(spec.policy, **policy),
        prompts=replace(spec.prompts, documents="") if silent else spec.prompts,
        tool_timeout=tooling.timeout,
        own_memory=memory.load is not None,
    )


def _check(packs: Sequence[Pack], replaced: Sequence[str], run: Run) -> None:
    """Report packs that replaced each other, and requirements that the run does not meet."""
    for name in replaced:
        why = f"The pack {name!r} was added more than once, and the last one replaced the rest."
        run.diagnose("pack_replaced", why, "To keep both, give each its own name.")
    found = [*reachable(run._spec.lead or run._spec.engine, run.tools)]
    tools = [each for each in found if isinstance(each, Tool)]
    present = {each.name for each in found} | {pack.name for pack in packs}
    present |= {name for name in OF_THE_RUN if getattr(run, name) is not None}
    for pack in packs:
        given = map(ToolNames.of, ToolNames.of(pack.requires).callables)  # perhaps renamed since
        present |= {each[0] for each in given if any(map(each.covers, tools))}
        for missing in (name for name in dict.fromkeys(pack.requires) if name not in present):
            why = f"The pack {pack.name!r} requires {missing!r}, which this run does not have."
            of_run = missing in OF_THE_RUN
            remedy = f"Pass {missing}= to run()." if of_run else "Add it to the agent."
            run.diagnose("missing_requirement", why, remedy, level="error")
