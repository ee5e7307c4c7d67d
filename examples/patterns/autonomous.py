"""Autonomous: the model chooses when to think, act and finish."""

from shop import MODEL, price, stock

from ponder import Agent

agent = Agent(MODEL, tools=[stock, price], engine="autonomous")

if __name__ == "__main__":
    agent.run_sync("Find the price of a kettle and the price of a blender.", verbose=True)
