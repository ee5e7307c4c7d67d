"""A research assistant: it plans searches, runs them side by side, and answers with its sources.

python examples/research_assistant.py ["QUESTION"]
"""

import os
import sys
from pathlib import Path

from ponder import Agent
from ponder.packs import RAG

NOTES = sorted(Path(__file__).with_name("notes").glob("*.md"))
QUESTION = "Find the width of Hubble's mirror and the width of Webb's mirror."

documents = [{"source": note.name, "text": note.read_text("utf-8")} for note in NOTES]
agent = Agent(
    os.environ.get("PONDER_MODEL", "local"),
    name="researcher",
    engine="plan",
    instructions="Answer only from the documents, and cite them like [1].",
).use(RAG(documents, mode="tool", k=2))

if __name__ == "__main__":
    outcome = agent.run_sync(" ".join(sys.argv[1:]) or QUESTION, verbose=True)
    for number, passage in outcome.raise_for_status().sources.items():
        print(f"[{number}] {passage.source}")
