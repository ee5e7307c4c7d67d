"""Score agents on test cases, and find out whether their differences are significant."""

from ponder.evals.cases import Case, read_cases
from ponder.evals.comparison import Comparison, Difference, Standing, Trial
from ponder.evals.page import html_report
from ponder.evals.running import Judge, compare, compare_sync
from ponder.evals.scorers import Scorer, exact, f1, number, rows

__all__ = [
    "Case",
    "Comparison",
    "Difference",
    "Judge",
    "Scorer",
    "Standing",
    "Trial",
    "compare",
    "compare_sync",
    "exact",
    "f1",
    "html_report",
    "number",
    "read_cases",
    "rows",
]
