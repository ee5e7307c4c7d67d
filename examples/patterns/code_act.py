"""CodeAct: the model calls the tools from a script. It needs the code extra."""

from shop import MODEL, price, stock

from ponder import Agent

agent = Agent(MODEL, tools=[stock, price], engine="code")

if __name__ == "__main__":
    agent.run_sync("What do 7 kettles cost?", verbose=True)
