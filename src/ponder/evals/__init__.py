"""Score agents on test cases, and backtest a changed agent on stored conversations."""

from ponder.evals.backtesting import backtest, backtest_sync
from ponder.evals.cases import Case, read_cases, write_cases
from ponder.evals.chats import import_chats
from ponder.evals.comparison import Comparison, Difference, Standing, Trial
from ponder.evals.dialogue import SimulatedUser
from ponder.evals.page import html_report
from ponder.evals.running import compare, compare_sync
from ponder.evals.saving import cases_from, load_runs
from ponder.evals.scorers import Scorer, exact, f1, number, rows
from ponder.evals.scoring import Judge
from ponder.evals.turns import Backtest, Turn
from ponder.evals.writes import Change

__all__ = [
    "Backtest",
    "Case",
    "Change",
    "Comparison",
    "Difference",
    "Judge",
    "Scorer",
    "SimulatedUser",
    "Standing",
    "Trial",
    "Turn",
    "backtest",
    "backtest_sync",
    "cases_from",
    "compare",
    "compare_sync",
    "exact",
    "f1",
    "html_report",
    "import_chats",
    "load_runs",
    "number",
    "read_cases",
    "rows",
    "write_cases",
]
