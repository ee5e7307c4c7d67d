"""How close `plan` comes to the critical path, and what it saves on a fan-out.

    uv run --with langgraph python benchmarks/plan_graphs.py

The model is scripted and instant, so the times are the schedulers' alone.
"""

import argparse
import asyncio
import json
import operator
import os
import random
import statistics
import time
from typing import Annotated, TypedDict

from ponder import Agent, Call, tool
from ponder.engines import PlanAndExecute
from ponder.testing import Say, ScriptedModel

os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"

STEPS = 10
CITIES = ["Oslo", "Lima", "Cairo", "Perth", "Quito", "Hanoi", "Accra", "Turin"]


def uneven_graph(seed):
    """From each step to its seconds and the steps that it needs. One in three steps is slow."""
    rng, graph = random.Random(seed), {}
    for number in range(STEPS):
        seconds = rng.uniform(0.6, 1.2) if rng.random() < 1 / 3 else rng.uniform(0.05, 0.2)
        needs = rng.sample(sorted(graph), rng.randint(1, 2)) if number >= 3 else []
        graph[f"s{number}"] = round(seconds, 3), needs
    return graph


def critical_path(graph):
    ends = {}
    for name, (seconds, needs) in graph.items():
        ends[name] = seconds + max((ends[need] for need in needs), default=0)
    return max(ends.values())


@tool(repeatable=True)
async def work(seconds: float) -> str:
    """Take some time."""
    await asyncio.sleep(seconds)
    return "done"


async def time_ponder(graph):
    steps = [
        {
            "id": name,
            "description": name,
            "tool": "work",
            "arguments": {"seconds": s},
            "needs": needs,
        }
        for name, (s, needs) in graph.items()
    ]
    model = ScriptedModel([{"steps": steps}, "done"])
    agent = Agent(model, tools=[work], engine=PlanAndExecute(max_parallel=STEPS))
    began = time.perf_counter()
    outcome = await agent.run("Do the work")
    seconds = time.perf_counter() - began
    assert len(outcome.results("work")) == len(graph)
    return seconds


async def time_langgraph(graph):
    from langgraph.graph import START, StateGraph

    class State(TypedDict):
        done: Annotated[list, operator.add]

    def node(name):
        async def run(state):
            await asyncio.sleep(graph[name][0])
            return {"done": [name]}

        return run

    builder = StateGraph(State)
    for name, (_, needs) in graph.items():
        builder.add_node(name, node(name))
        builder.add_edge(needs or START, name)  # a list waits for all of its nodes
    compiled = builder.compile()
    began = time.perf_counter()
    state = await compiled.ainvoke({"done": []})
    seconds = time.perf_counter() - began
    assert sorted(state["done"]) == sorted(graph)
    return seconds


@tool(repeatable=True)
async def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"{city}: 18 C, light wind from the west, a little rain in the late afternoon."


async def fan_out():
    """Model calls and tokens, at four characters a token, in `json` mode."""
    calls = [Call("weather", {"city": city}) for city in CITIES]
    steps = [
        {
            "id": str(n),
            "description": f"Weather in {c}",
            "tool": "weather",
            "arguments": {"city": c},
        }
        for n, c in enumerate(CITIES, 1)
    ]
    scripts = {
        "plan": ("plan", [{"steps": steps}]),
        "react, one call a turn": (
            "react",
            [Say(calls=[call], thought=f"I need {call.arguments['city']}.") for call in calls],
        ),
        "react, all calls at once": ("react", [Say(calls=calls, thought="I need each city.")]),
    }
    found = {}
    for label, (engine, script) in scripts.items():
        model = ScriptedModel([*script, "It rains a little everywhere."], tool_calls="json")
        agent = Agent(model, tools=[weather], engine=engine)
        outcome = await agent.run(f"What is the weather in {', '.join(CITIES)}?")
        assert len(outcome.results("weather")) == len(CITIES)
        found[label] = {"model_calls": outcome.usage.turns, "tokens": outcome.usage.total_tokens}
    return found


async def main(graphs):
    ratios = {"ponder": [], "langgraph": []}
    timers = {"ponder": time_ponder, "langgraph": time_langgraph}
    for timer in timers.values():
        await timer({"s0": (0.01, [])})  # imports and schemas
    for seed in range(graphs):
        graph = uneven_graph(seed)
        for name, timer in timers.items():
            ratios[name].append(await timer(graph) / critical_path(graph))
    summary = {
        name: {"median": round(statistics.median(found), 3), "worst": round(max(found), 3)}
        for name, found in ratios.items()
    }
    print(json.dumps({"over_critical_path": summary, "fan_out": await fan_out()}, indent=2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=10)
    asyncio.run(main(parser.parse_args().graphs))
