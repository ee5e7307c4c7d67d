"""Structured chat: every turn is one JSON object, and here the answer is typed."""

from shop import MODEL, price, stock

from ponder import Agent

agent = Agent(MODEL, tools=[stock, price], engine="structured", output=bool)

if __name__ == "__main__":
    agent.run_sync("Is the toaster in stock?", verbose=True)
