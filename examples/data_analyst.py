"""A data analyst: it answers in SQL over a workbook's sheets, and saves the charts that it draws.

python examples/data_analyst.py ["QUESTION" "FOLLOW-UP" ...]
"""

import os
import sys
from pathlib import Path

from ponder import Agent, Limits
from ponder.toolkits import DataToolkit

QUESTION = "Chart the total amount by region. Which region has the most?"

agent = Agent(
    os.environ.get("PONDER_MODEL", "local"),
    name="analyst",
    tools=[DataToolkit(Path(__file__).with_name("shop.xlsx"))],
    limits=Limits(turns=10),
)

if __name__ == "__main__":
    for question in sys.argv[1:] or [QUESTION]:
        # In one thread, a question can lean on those before it.
        outcome = agent.run_sync(question, thread="analysis", verbose=True).raise_for_status()
        # The figures come from the query itself, and not from the model's account of it.
        for result in outcome.results("data_query"):
            print(f"{result.sql!r} gave {result.rows}")
        for artifact in outcome.artifacts:
            print(f"Saved {artifact.save('results')}")
