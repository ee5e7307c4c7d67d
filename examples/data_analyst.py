"""A data analyst: it answers in SQL over a CSV file, and keeps the query behind each answer.

python examples/data_analyst.py ["QUESTION" "FOLLOW-UP" ...]
"""

import os
import sys
from pathlib import Path

from ponder import Agent, Limits
from ponder.toolkits import CSVToolkit

QUESTIONS = ["What is the average salary in Engineering?", "And in Sales?"]

agent = Agent(
    os.environ.get("PONDER_MODEL", "local"),
    name="analyst",
    tools=[CSVToolkit(Path(__file__).with_name("staff.csv"))],
    limits=Limits(turns=6),
)

if __name__ == "__main__":
    for question in sys.argv[1:] or QUESTIONS:
        # In one thread, a question can lean on those before it.
        outcome = agent.run_sync(question, thread="analysis", verbose=True).raise_for_status()
        # The figures come from the query itself, and not from the model's account of it.
        for result in outcome.results("csv_query"):
            print(f"{result.sql!r} gave {result.rows}")
