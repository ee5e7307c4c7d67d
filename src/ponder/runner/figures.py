"""The diagnostic for figures in an answer that stand nowhere in its run."""

from __future__ import annotations

from ponder.core.outcome import Diagnostic
from ponder.journal.figures import figures
from ponder.journal.records import Asked, End
from ponder.runtime.scope import Scope

QUERYING = ("sql", "csv", "data")
"""The categories of the tools that turn the check on. They can compute what an answer needs."""

MAX_NAMED = 8


def check_figures(scope: Scope, end: End) -> None:
    """Add the diagnostic to a run that has its answer, if the agent is one to check."""
    # Where no model was asked, as in an undo, nothing can have been made up.
    if end.status != "ok" or not (_is_wanted(scope) and scope.journal.of_kind(Asked)):
        return
    found = figures(scope.journal, scope.attempt.history, end.output)
    if lost := list(dict.fromkeys(each.text for each in found if each.origin is None)):
        more = f" and {len(lost) - MAX_NAMED:,} more" if len(lost) > MAX_NAMED else ""
        why = f"The answer has {'; '.join(lost[:MAX_NAMED])}{more}, which no result or input has."
        remedy = "The model may have made that up, or worked it out itself. Check it."
        scope.journal.diagnose(Diagnostic("untraced_figure", "warning", why, remedy))


def _is_wanted(scope: Scope) -> bool:
    if (chosen := scope.frame.spec.check_figures) is not None:
        return chosen
    tools = (*scope.frame.tools.values(), *scope.attempt.tools.values())  # sub-agents' too
    return any(tool and tool.category in QUERYING for tool in tools)
