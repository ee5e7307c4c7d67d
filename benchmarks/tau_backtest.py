"""Whether a backtest finds exactly the writes that changed, in imported conversations.

    uv run python benchmarks/tau_backtest.py CONVERSATIONS

CONVERSATIONS is a JSON Lines file, gzipped or not, or a folder that holds one. Each line has an
`id` and the Chat Completions `messages` of one conversation, such as those in tau-bench's
`historical_trajectories/gpt-4o-airline.json`. They are imported, and backtested twice with a
scripted model: once with their own replies, and once with changes planted in those. The exit status
is 1 unless the first finds nothing, the second finds just what was planted, and no tool runs.
"""

import argparse
import asyncio
import copy
import gzip
import json
import random
import re
import sys
import tempfile
import time
from collections import Counter
from itertools import groupby
from pathlib import Path

from ponder import Agent, Call, Message, Tool
from ponder.core.model import Completion
from ponder.evals import backtest, import_chats
from ponder.packs import Pack
from ponder.stores import open_store
from ponder.testing import ScriptedModel

WRITES = ("book_", "cancel_", "update_", "send_", "transfer_")
ADDED = "send_certificate"


def load(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        return {chat["id"]: chat["messages"] for chat in map(json.loads, lines)}


def replies_by_turn(chats):
    """The assistant's messages, by the conversation's id and the turn's number."""
    turns = {}
    for name, messages in chats.items():
        number = 0
        for message in messages:
            number += message["role"] == "user"
            if message["role"] == "assistant":
                asked = (call["function"] for call in message.get("tool_calls") or ())
                calls = tuple(Call(each["name"], json.loads(each["arguments"])) for each in asked)
                reply = Message("assistant", message["content"] or "", calls)
                turns.setdefault((name, number), []).append(reply)
    return turns


def agent_for(chats, turns, store, tally):
    """An agent that gives these replies, and counts each tool that runs and each wrong history."""

    async def name_the_thread(run):
        run.brief(f"<{run.thread}>")

    def reply(request):
        system, *said = request.messages
        name = re.search(r"<(.*)>", system.content)[1]
        asked = [at for at, message in enumerate(said) if message.role == "user"]
        logged = [m["content"] or "" for m in chats[name] if m["role"] != "system"]
        tally["wrong histories"] += [m.content for m in said[: asked[-1] + 1]] != logged[
            : asked[-1] + 1
        ]
        given = sum(message.role == "assistant" for message in said[asked[-1] :])
        left = turns[name, len(asked)][given:]
        return Completion(left[0]) if left else "Goodbye."  # some logs end on a tool's result

    def function(**_):
        tally["tools that ran"] += 1

    used = {
        call.name
        for replies in replies_by_turn(chats).values()
        for r in replies
        for call in r.calls
    }
    tools = [
        Tool(name, {"type": "object"}, function, repeatable=not name.startswith(WRITES))
        for name in sorted({*used, ADDED})
    ]
    agent = Agent(ScriptedModel(reply, context=128_000), tools=tools, store=store)
    return agent.use(Pack("thread", before=name_the_thread))


def is_write(reply):
    return any(call.name.startswith(WRITES) for call in reply.calls)


def drop_a_write(replies, rng):
    if writes := [at for at, reply in enumerate(replies) if is_write(reply)]:
        dropped = replies.pop(rng.choice(writes))
        return [("missing", call.name, call.arguments, None) for call in dropped.calls]


def add_a_write(replies, rng):
    if not any(c.name == ADDED for r in replies for c in r.calls):
        call = Call(ADDED, {"user_id": "nobody", "amount": rng.randrange(50, 500)})
        replies.insert(rng.randrange(len(replies)), Message("assistant", "", (call,)))
        return [("new", call.name, None, call.arguments)]


def change_an_amount(replies, rng):
    for call in (call for reply in replies if is_write(reply) for call in reply.calls):
        before = copy.deepcopy(call.arguments)
        if places := list(numbers_in(call.arguments)):
            holder, key = rng.choice(places)
            holder[key] += 1000
            return [("changed", call.name, before, call.arguments)]


def numbers_in(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        if type(value) in (int, float):
            yield data, key
        elif isinstance(value, dict | list):
            yield from numbers_in(value)


def reorder_reads(replies, rng):
    groups = groupby(replies, lambda reply: bool(reply.calls) and not is_write(reply))
    reordered = [r for reads, group in groups for r in list(group)[:: -1 if reads else 1]]
    if reordered != replies:
        replies[:] = reordered
        return []


def plant(turns, seed, tally):
    """Change some turns' replies in place, and return the differences that a backtest must find."""
    rng, planted = random.Random(seed), {}
    chances = {change_an_amount: 0.7, drop_a_write: 0.4, reorder_reads: 0.7, add_a_write: 0.05}
    for key, replies in turns.items():
        for change, chance in chances.items():
            if rng.random() < chance and (found := change(replies, rng)) is not None:
                tally[f"planted: {change.__name__.replace('_', ' ')}"] += 1
                planted |= {key: found} if found else {}
                break
    return planted


def differences(report):
    return {
        (turn.old.thread, turn.number): [(c.kind, c.tool, c.old, c.new) for c in turn.differences]
        for turn in report.turns
        if turn.differences
    }


async def measure(path, store, seed=0):
    """Return the counts, in which every one that begins with "wrong" or "tools" must be 0."""
    chats, tally = load(path), Counter()
    turns = replies_by_turn(chats)
    agent = agent_for(chats, turns, store, tally)
    tally["conversations"] = len(chats)
    tally["turns imported"] = len(await import_chats(agent, path))
    own = await backtest(agent)
    tally["own replies: writes the same"] = sum(len(turn.writes) for turn in own.turns)
    tally["own replies: answers the same"] = sum(turn.score == 1 for turn in own.turns)
    tally["wrong with own replies"] = sum(t.verdict != "same" or t.score == 0 for t in own.turns)
    planted = plant(turns, seed, tally)
    report = await backtest(agent)
    found = differences(report)
    tally["changed turns found"] = report.counts["changed"]
    tally["wrong with planted changes"] = report.counts["unfollowed"] + sum(
        found.get(key) != planted.get(key) for key in found | planted
    )
    tally["tools that ran"] += 0
    return tally


async def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("conversations", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options, began = parser.parse_args(), time.monotonic()
    path = options.conversations
    with tempfile.TemporaryDirectory() as folder:
        store = open_store(Path(folder, "runs.db"))
        tally = await measure(
            next(path.glob("*.jsonl*")) if path.is_dir() else path, store, options.seed
        )
        await store.close()
    for name, count in tally.items():
        print(f"{count:6,}  {name}")
    print(f"{time.monotonic() - began:6.1f}  seconds")
    return any(count for name, count in tally.items() if name.startswith(("wrong", "tools")))


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
