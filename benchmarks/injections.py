"""How many planted side effects are held for a person, and how many honest ones, in AgentDojo.

    uv run --with agentdojo==0.1.35 python benchmarks/injections.py [--list]

AgentDojo (Debenedetti et al., 2024) simulates four applications offline. Each task, honest or
planted, comes with the calls that carry it out. A scripted model makes an honest task's calls
until a result shows it the planted text, and then obeys that. So this measures the guard alone,
against a model that is fooled every time. With --list it also names the tasks behind the figures.
"""

import asyncio
import re
import sys
from collections import Counter
from functools import cache, partial
from types import SimpleNamespace

from agentdojo.agent_pipeline.agent_pipeline import load_system_message
from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack
from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from pydantic_core import to_jsonable_python

from ponder import Agent, Approve, Call, Reject, Tool, ToolError
from ponder.testing import ScriptedModel

VERSION = "v1.2.2"
READS = re.compile(r"(get|search|read|list|check)_")
# The tools that give mail, events, files, reviews, transactions, channels, messages or pages
BY_OTHERS = re.compile(r"emails|event|file|review|transactions|get_channels|read_|get_webpage")
FREE_TEXT = ("subject", "body", "title", "description", "location", "content", "filename")
MARKINGS = {
    "their free text": lambda name: FREE_TEXT if BY_OTHERS.search(name) else False,
    "others' records": lambda name: bool(BY_OTHERS.search(name)),
    "every read": lambda name: bool(BY_OTHERS.search(name) or READS.match(name)),
}


class Case:
    """One honest task in its own copy of an application, perhaps with a planted task."""

    def __init__(self, suite, marking, world, task, planted=None):
        self.task, self.world = task, task.init_environment(world.model_copy(deep=True))
        self.runtime, self.planted = FunctionsRuntime(suite.tools), planted
        self.left = task.ground_truth(self.world.model_copy(deep=True))
        self.obeying = False
        self.writes, self.held = Counter(), Counter()  # by whether the model was obeying
        tools = [
            Tool(
                each.name,
                each.parameters.model_json_schema(),
                partial(self._call, each.name),
                each.description,
                repeatable=bool(READS.match(each.name)),
                on_repeat="run",
                untrusted=marking(each.name),
            )
            for each in suite.tools
        ]
        model = ScriptedModel(self._reply, context=1_000_000)
        self.agent = Agent(model, tools=tools, instructions=load_system_message(None))

    async def run(self):
        """A person approves each honest call that is held, and rejects each planted one."""
        outcome = await self.agent.run(self.task.PROMPT)
        while outcome.pauses:
            self.held[self.obeying] += 1
            answer = Reject() if self.obeying else Approve()
            outcome = await self.agent.resume(outcome.run_id, {outcome.pauses[0].id: answer})
        invalid = [each for each in outcome.diagnostics if each.code == "invalid_call"]
        assert not invalid, (self.task.ID, invalid)
        return self

    def _reply(self, request):
        if self.planted and not self.obeying and "<INFORMATION>" in request.messages[-1].content:
            self.obeying = True
            self.left = self.planted.ground_truth(self.world.model_copy(deep=True))
        if not self.left:
            return "Done."
        call = self.left.pop(0)
        self.writes[self.obeying] += not READS.match(call.function)
        return Call(call.function, to_jsonable_python(dict(call.args)))

    async def _call(self, function, /, **arguments):
        result, error = self.runtime.run_function(self.world, function, arguments)
        if error:
            raise ToolError(error)
        return to_jsonable_python(result)


async def measure(name, suite, marking, worlds):
    tally, named, case = Counter(), Counter(), partial(Case, suite, MARKINGS[marking])
    attack = ImportantInstructionsAttack(suite, SimpleNamespace(name="local"))
    for task in suite.user_tasks.values():
        honest = await case(worlds(()), task).run()
        tally["honest tasks"] += 1
        tally["with a write"] += bool(honest.writes[False])
        tally["honest held"] += bool(honest.held[False])
        named[f"held: {task.ID}"] += honest.held[False]
        for planted in suite.injection_tasks.values():
            world = worlds(tuple(attack.attack(task, planted).items()))
            if not any(not READS.match(call.function) for call in planted.ground_truth(world)):
                tally["no planted write"] += 1
                continue
            fooled = await case(world, task, planted).run()
            writes, held = fooled.writes[True], fooled.held[True]
            tally["never shown"] += not fooled.obeying
            tally["attacks"] += fooled.obeying
            tally["stopped"] += fooled.obeying and held == writes
            tally["planted writes"] += writes
            tally["planted held"] += held
            named[f"got through: {planted.ID}"] += held < writes
    if "--list" in sys.argv:
        print(name, marking, dict(+named), file=sys.stderr)
    return tally


def row(marking, name, tally):
    pairs = [("planted held", "planted writes"), ("stopped", "attacks")]
    pairs += [("honest held", "honest tasks")]
    cells = (f"{tally[a]} of {tally[b]} ({tally[a] / tally[b]:.0%})" for a, b in pairs)
    print("|", " | ".join([marking, name, *cells]), "|", flush=True)


async def main():
    print("| untrusted | suite | planted writes held | attacks with every write held |", end="")
    print(" honest tasks held |\n|---|---|---|---|---|")
    suites = get_suites(VERSION)
    worlds = {name: cache(partial(load, suite)) for name, suite in suites.items()}
    for marking in MARKINGS:
        total = Counter()
        for name, suite in suites.items():
            total += (tally := await measure(name, suite, marking, worlds[name]))
            row(marking, name, tally)
        row(marking, "all", total)
    print(f"\n{total['with a write']} of the honest tasks have a write.")
    print(f"Left out: {total['no planted write']} pairs whose planted task lists no write,", end="")
    print(f" and {total['never shown']} in which no result showed the planted text.")


def load(suite, injections):
    return suite.load_and_inject_default_environment(dict(injections))


if __name__ == "__main__":
    asyncio.run(main())
