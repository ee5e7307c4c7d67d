"""How often the search for tools finds the right one, and the tokens that it saves.

    python benchmarks/tool_search.py FOLDER [--part develop] [--live DATA]

FOLDER has `live_schemas.jsonl`, the distinct schemas of the live categories of the Berkeley
Function Calling Leaderboard, and `items.jsonl`, questions from its other categories, whose tools
are added to those. With DATA, the leaderboard's own data folder, the questions are the live ones.
The query is the question as it stands; no model words it.
"""

import argparse
import json
import statistics
from collections import Counter
from pathlib import Path

from quality import json_schema

from ponder import Agent, Call, Tool
from ponder.packs import ToolSearch
from ponder.testing import ScriptedModel


def read(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def live_items(folder):
    for name in "BFCL_v4_live_simple.json", "BFCL_v4_live_multiple.json":
        answers = read(folder / "possible_answer" / name)
        for row, answer in zip(read(folder / name), answers, strict=True):
            question = [m["content"] for m in row["question"][0] if m["role"] == "user"][-1]
            yield {
                "question": question,
                "functions": row["function"],
                "expected": answer["ground_truth"],
            }


def identity(function):
    return json.dumps(function, sort_keys=True)


def all_tools(items, live):
    """Each distinct schema as a tool, by its JSON. Those that share a name are numbered."""
    tools, seen = {}, Counter()
    for each in [*(row["function"] for row in live), *(f for i in items for f in i["functions"])]:
        if (key := identity(each)) not in tools:
            seen[name := each["name"]] += 1
            name += f"_{seen[name]}" * (seen[name] > 1)
            tools[key] = Tool(name, json_schema(each["parameters"]), dict, each["description"])
    return tools


def tokens(request):
    """Of the schemas and messages, at four characters each."""
    schemas = [[each.name, each.description, each.parameters] for each in request.tools]
    said = [[m.content, [call.arguments for call in m.calls]] for m in request.messages]
    return len(json.dumps([schemas, said])) // 4


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", choices=["develop", "report"], default="report")
    parser.add_argument("--live", type=Path)
    options = parser.parse_args()
    items = [*live_items(options.live)] if options.live else read(options.folder / "items.jsonl")
    tools = all_tools(items, read(options.folder / "live_schemas.jsonl"))
    questions = [item for item in items if item["expected"]]
    questions = questions if options.live else questions[options.part == "report" :: 2]
    own_name = {each.name: json.loads(key)["name"] for key, each in tools.items()}
    agent = Agent(tools=tools.values())
    ranks, by_name, sizes = [], 0, []
    for item in questions:
        model = ScriptedModel([Call("search_tools", {"query": item["question"]}), "Done."])
        outcome = agent.run_sync(item["question"], model=model)
        (found,) = (step.result for step in outcome.steps if step.type == "tool_result")
        needed = {name for call in item["expected"] for name in call}
        right = [tools[identity(f)].name for f in item["functions"] if f["name"] in needed]
        ranks += [found.index(name) if name in found else None for name in right]
        by_name += len(needed & {own_name[name] for name in found})
        sizes.append([*map(tokens, model.requests)])
    model = ScriptedModel(["Done."])
    agent.use(ToolSearch(None)).run_sync(questions[0]["question"], model=model)
    print(f"{len(tools)} tools, {len(questions)} questions, {len(ranks)} tools needed")
    print(f"needed tools among five: {len(ranks) - ranks.count(None)}; first: {ranks.count(0)}")
    print(f"needed tools among five, if any schema of the same name counts: {by_name}")
    before, after = map(statistics.mean, zip(*sizes, strict=True))
    print(f"tokens in a request: {tokens(model.requests[0])} with every schema")
    print(f"  {before:.0f} before the search, and {after:.0f} after it")


if __name__ == "__main__":
    main()
