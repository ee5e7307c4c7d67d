"""How much of a strong model's recorded work passes through a default agent unchanged.

    uv run python benchmarks/tau_replay.py CONVERSATIONS

CONVERSATIONS is a JSON Lines file, gzipped or not, or a folder that holds one. Each line has the
Chat Completions `messages` of one conversation, such as those in tau-bench's
`historical_trajectories/gpt-4o-airline.json`. The exit status is 1 if anything was changed.
"""

import argparse
import asyncio
import gzip
import json
import sys
from collections import Counter
from pathlib import Path

from ponder import Agent, Call, Message, Tool, ToolError
from ponder.core.model import Completion
from ponder.testing import ScriptedModel

GAVE_UP = "The recording has no reply for this request."


def load(path):
    path = next(path.glob("*.jsonl*")) if path.is_dir() else path
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line)["messages"] for line in lines]


def turns(messages):
    """Each user message that got a reply, with the messages up to the next."""
    found = []
    for message in messages:
        if message["role"] == "user":
            found.append((message["content"], []))
        elif found:
            found[-1][1].append(message)
    return [(task, rest) for task, rest in found if rest]


def calls_in(message):
    return [
        Call(call["function"]["name"], call["function"]["arguments"], call["id"])
        for call in message.get("tool_calls") or ()
    ]


class Recording:
    """One conversation's model and tools, which play back one turn at a time."""

    def __init__(self, messages):
        names = sorted({call.name for message in messages for call in calls_in(message)})
        self.tools = [Tool(name, {"type": "object"}, self._function(name)) for name in names]
        self.model = ScriptedModel(self._reply, context=128_000)

    def begin(self, messages):
        self.left, self.expected, self.passed = list(messages), [], 0
        self.ran = []

    def _reply(self, request):
        """The next recorded reply. The calls before it count if they ran as they were written,
        and their results reached the model as they were recorded."""
        told = [m.content for m in request.messages if m.role == "tool"][-len(self.expected) :]
        for (name, arguments, result), text in zip(self.expected, told, strict=False):
            self.passed += (name, arguments) in self.ran and text == result
        self.ran, self.expected = [], []
        if not self.left or request.tool_choice == "none":
            return GAVE_UP
        message = self.left.pop(0)
        for call in calls_in(message):
            result = self.left.pop(0)["content"]
            self.expected.append((call.name, json.loads(call.arguments), result))
        return Completion(Message("assistant", message["content"] or "", tuple(calls_in(message))))

    def _function(self, name):
        async def function(**arguments):
            self.ran.append((name, arguments))
            recorded = (r for *call, r in self.expected if call == [name, arguments])
            result = next(recorded, "This call is not in the recording.")
            if result.startswith("Error: "):  # the recorded tool failed
                raise ToolError(result.removeprefix("Error: "))
            return result

        return function


async def replay(messages, tally):
    recording = Recording(messages)
    agent = Agent(recording.model, tools=recording.tools, instructions=messages[0]["content"])
    for task, recorded in turns(messages):
        recording.begin(recorded)
        outcome = await agent.run(task, thread="customer")
        tally["calls"] += sum(len(calls_in(message)) for message in recorded)
        tally["calls unchanged"] += recording.passed
        if recorded[-1]["role"] == "assistant":  # some conversations end on a tool's result
            tally["answers"] += 1
            tally["answers unchanged"] += outcome.output == recorded[-1]["content"]
        if outcome.status != "ok":
            tally[f"runs that ended with {outcome.stop_reason}"] += 1
        for found in outcome.diagnostics:
            tally[f"diagnostic {found.code}"] += 1


async def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("conversations", type=Path)
    conversations = load(parser.parse_args().conversations)
    tally = Counter(conversations=len(conversations))
    for messages in conversations:
        await replay(messages, tally)
    for name, count in tally.items():
        print(f"{count:6,}  {name}")
    return any(tally[name] != tally[f"{name} unchanged"] for name in ("calls", "answers"))


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
