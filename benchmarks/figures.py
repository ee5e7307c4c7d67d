"""How the check of figures fares on a strong model's recorded answers, and on spoiled ones.

    uv run python benchmarks/figures.py CONVERSATIONS [--show]

CONVERSATIONS is as for `tau_replay.py`. Each conversation is played twice: as it was recorded, and
with one figure of each answer moved by 5 to 30 percent, as a model's slip would move it.
"""

import argparse
import asyncio
import random
from collections import Counter
from pathlib import Path

from tau_replay import Recording, load, turns

from ponder import Agent


async def answers(messages):
    """Each recorded answer, as its message and its outcome."""
    recording = Recording(messages)
    instructions = messages[0]["content"]
    agent = Agent(
        recording.model, tools=recording.tools, instructions=instructions, check_figures=True
    )
    for task, recorded in turns(messages):
        recording.begin(recorded)
        outcome = await agent.run(task, thread="customer")
        if recorded[-1]["role"] == "assistant":
            yield recorded[-1], outcome


def spoil(message, outcome, chance):
    """Change one traced whole number in a message, and return where it starts."""
    whole = [f for f in outcome.figures if f.origin and f.text.replace(",", "").isdecimal()]
    if not whole:
        return None
    figure, text = chance.choice(whole), message["content"]
    value = int(figure.text.replace(",", ""))
    shift = max(1, round(value * chance.uniform(0.05, 0.3)))
    wrong = value + shift if value < 2 else value + chance.choice([shift, -shift])
    message["content"] = f"{text[: figure.start]}{wrong}{text[figure.end :]}"
    return figure.start, "of 10 or more" if value >= 10 else "below 10"


async def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("conversations", type=Path)
    parser.add_argument("--show", action="store_true", help="print each figure that is not traced")
    options, tally, chance = parser.parse_args(), Counter(), random.Random(0)
    for messages in load(options.conversations):
        spoiled = []
        for message, outcome in [each async for each in answers(messages)]:
            tally["answers"] += 1
            tally["answers unchanged"] += outcome.output == message["content"]
            tally["answers with figures"] += bool(outcome.figures)
            tally["answers with a diagnostic"] += bool(outcome.diagnostics)
            for figure in outcome.figures:
                tally["figures"] += 1
                tally[f"figures from {figure.origin or 'nowhere'}"] += 1
                if options.show and not figure.origin:
                    print(repr(outcome.output[max(0, figure.start - 70) : figure.end]))
            spoiled.append(spoil(message, outcome, chance))
        again = [outcome async for _, outcome in answers(messages)]
        for outcome, change in zip(again, spoiled, strict=True):
            if change:
                caught = any(f.start == change[0] and not f.origin for f in outcome.figures)
                tally[f"spoiled figures {change[1]}"] += 1
                tally[f"spoiled figures {change[1]}, caught"] += caught
    for name, count in sorted(tally.items()):
        print(f"{count:6,}  {name}")


if __name__ == "__main__":
    asyncio.run(main())
