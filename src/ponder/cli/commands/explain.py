"""`ponder explain`."""

from __future__ import annotations

from ponder.cli import terminal
from ponder.cli.assembly import assemble
from ponder.cli.options import AsJson, Setup, with_setup


@with_setup
def explain(setup: Setup, as_json: AsJson = False) -> None:
    """Print the stages that an agent can go through, as a Mermaid diagram."""
    flow = assemble(setup).explain()
    if as_json:
        terminal.say_json(flow)
    else:
        terminal.say(flow.mermaid())
