"""Supervisor: a request with two concerns goes to two workers."""

from shop import MODEL, price, stock

from ponder import Agent
from ponder.engines import Supervisor

warehouse = Agent(name="warehouse", description="Knows what is in stock", tools=[stock])
sales = Agent(name="sales", description="Knows prices", tools=[price])
agent = Agent(MODEL, name="desk", engine=Supervisor([warehouse, sales]))

if __name__ == "__main__":
    agent.run_sync("How many kettles are in stock, and what does a blender cost?", verbose=True)
