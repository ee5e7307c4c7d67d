"""ReAct: a thought before each action."""

from shop import MODEL, price, stock

from ponder import Agent

agent = Agent(MODEL, tools=[stock, price], engine="react")

if __name__ == "__main__":
    agent.run_sync("What does a blender cost?", verbose=True)
