"""Function calling: straight to the tools, with the fewest tokens."""

from shop import MODEL, price, stock

from ponder import Agent
from ponder.engines import Functions

agent = Agent(MODEL, tools=[stock, price], engine=Functions(tool_choice="required"))

if __name__ == "__main__":
    agent.run_sync("How many kettles are in stock?", verbose=True)
