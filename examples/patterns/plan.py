"""Plan and execute: one plan, its calls side by side, then the answer."""

from shop import MODEL, price, stock

from ponder import Agent

agent = Agent(MODEL, tools=[stock, price], engine="plan")

if __name__ == "__main__":
    agent.run_sync("Find the price of a kettle and the price of a blender.", verbose=True)
