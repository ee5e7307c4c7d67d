"""Chain of thought: up to three chains vote on the answer."""

from shop import MODEL

from ponder import Agent
from ponder.engines import ChainOfThought

agent = Agent(MODEL, engine=ChainOfThought(samples=3, max_parallel=1), output=int)

if __name__ == "__main__":
    agent.run_sync(
        "A box holds 6 cups. I buy 4 boxes and break 3 cups. How many are left?", verbose=True
    )
