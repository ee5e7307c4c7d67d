"""Measuring agents on cases with known answers, and telling whether they differ."""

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
