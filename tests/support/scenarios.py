"""One task that any engine can be taken through, in any calling mode and from any process.

The task has a read, a side effect, and a side effect that needs approval. The model keeps no
state, so a run can be resumed with a new one. An engine that asks for a new form of answer needs
a line in `_reply`; one that can't be built from its name alone needs one in `agent_for`.
"""

import asyncio
import re
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from ponder import Agent, Approve, Call, Prompts, Respond, Retry, StoreError, Usage, tool
from ponder.engines import ChainOfThought, PlanAndExecute, Reflect, Supervisor
from ponder.testing import Say, ScriptedModel

TASK = "Handle order 7."
MODES = ("native", "json", "text")
WITHOUT_TOOLS = {"cot"}
PER_CALL = Usage(1, 100, 10)

_RESULTS = {"lookup": "FOUND", "log": "LOGGED", "refund": "REFUNDED"}
_FEEDBACK = "Thank the customer."


class Receipt(BaseModel):
    refunded: bool
    note: str


class Shop:
    """The outside world. With a `path`, it is shared by processes and outlives them.

    `during` is awaited with the name of each tool that has just had its effect, and with "model".
    """

    def __init__(self, path=None, during=None):
        self._path, self._lines, self._during = path and Path(path), [], during
        self.tools = [
            tool(self.lookup, repeatable=True),
            tool(self.log),
            tool(self.refund, approval=True),
        ]

    @property
    def effects(self):
        """Each side effect that has happened, such as "refund 7"."""
        return sorted(line for line in self._read() if line != "model")

    @property
    def model_calls(self):
        return self._read().count("model")

    async def lookup(self, order: int) -> str:
        """Look an order up."""
        await self.pause("lookup")
        return result_of("lookup", order)

    async def log(self, order: int) -> str:
        """Write an order in the log."""
        return await self._change("log", order)

    async def refund(self, order: int) -> str:
        """Refund an order."""
        return await self._change("refund", order)

    def model(self, mode="native", stubborn=False):
        """A `stubborn` model tries to refund even if it is not offered that tool."""

        async def reply(request):
            self._write("model")
            await self.pause("model")
            return replace(_reply(request, stubborn), usage=PER_CALL)

        return ScriptedModel(reply, tool_calls=mode)

    def answers(self, outcome):
        """What someone who approves of everything, and checks the books, would answer."""
        return {pause.id: self._answer(pause) for pause in outcome.pauses}

    async def finish(self, agent, outcome):
        for _ in range(10):
            if outcome.status == "paused":
                outcome = await agent.resume(outcome.run_id, self.answers(outcome))
        return outcome

    async def pause(self, name):
        await (self._during(name) if self._during else asyncio.sleep(0))

    def _answer(self, pause):
        if pause.kind == "approval":
            return Approve(by="ops")
        order = pause.arguments["order"]
        happened = f"{pause.tool} {order}" in self.effects
        return Respond(result_of(pause.tool, order)) if happened else Retry()

    async def _change(self, name, order):
        self._write(f"{name} {order}")
        await self.pause(name)
        return result_of(name, order)

    def _write(self, line):
        self._lines.append(line)
        if self._path:
            with self._path.open("a") as file:
                file.write(line + "\n")

    def _read(self):
        return (
            self._path.read_text().splitlines()
            if self._path and self._path.exists()
            else self._lines
        )


def result_of(name, order):
    return f"{_RESULTS[name]}-{order}"


def effects_of(engine):
    """What a whole run of the task does to the shop."""
    return [] if engine in WITHOUT_TOOLS else ["log 7", "refund 7"]


def agent_for(engine, shop, store=None, *, mode="native", stubborn=False, **options):
    tools = [] if engine in WITHOUT_TOOLS else shop.tools
    if engine == "supervisor":
        clerk, billing = (
            Agent(name="clerk", tools=tools[:2]),
            Agent(name="billing", tools=tools[::2]),
        )
        engine, tools = Supervisor([clerk, billing]), []
    elif engine == "cot":
        engine = ChainOfThought(steps=3, samples=2)
    return Agent(shop.model(mode, stubborn), engine=engine, tools=tools, store=store, **options)


NESTED_TASK = "Handle orders 7 and 8."


def nested_agent(shop, store=None):
    """A supervisor over a planner, each of whose steps is a reflecting ReAct agent."""
    clerk = Agent(name="clerk", engine=Reflect(generator="react"), tools=shop.tools)
    planner = Agent(name="planner", engine=PlanAndExecute(executor=clerk))
    return Agent(shop.model(), name="desk", engine=Supervisor([planner]), store=store)


def essence(outcome):
    """What two runs of one task have in common, whatever their timing and interruptions."""
    steps = sorted((s.type, s.agent, s.content, s.error or "") for s in outcome.steps)
    return outcome.status, outcome.output, outcome.usage, outcome.pauses, steps


class Mortal:
    """A store as a process sees it that dies once `lives` more records are stored."""

    def __init__(self, store, lives):
        self._store, self.lives, self.dead = store, lives, False

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def lease(self, name, on_cancel):
        return _MortalLease(self, await self._store.lease(name, on_cancel))


class _MortalLease:
    def __init__(self, process, lease):
        self._process, self._lease, self.release = process, lease, lease.release

    async def append(self, run, seq, records, *, sync):
        self.check()
        process, kept = self._process, records[: self._process.lives]
        process.lives -= len(kept)
        process.dead = len(kept) < len(records)
        if kept:
            run = replace(run, status="running") if process.dead else run
            await self._lease.append(run, seq, kept, sync=sync)
        self.check()

    def check(self):
        if self._process.dead:
            raise StoreError("The process has died.")


async def bury_the_dead():
    """End what `Mortal` processes still try to store, and check that no other task is left."""
    retries = [task for task in asyncio.all_tasks() if task.get_name() == "ponder-unsaved-results"]
    for task in retries:
        task.cancel()
    await asyncio.gather(*retries, return_exceptions=True)
    assert asyncio.all_tasks() == {asyncio.current_task()}


def _reply(request, stubborn):
    system = "".join(m.content for m in request.messages if m.role == "system")
    text = "\n".join(m.content for m in request.messages if m.role != "system")
    order, form = int(re.findall(r"orders? (\d+)", text)[-1]), _form(request, system)
    offered = [spec.name for spec in request.tools] or re.findall(r"^- (\w+)\(", system, re.M)
    if "assignments" in form:
        workers = re.findall(r"^- (\w+):", system, re.M)
        return Say({"assignments": [{"worker": name, "task": ""} for name in workers]})
    if "description" in form:
        return Say({"steps": _plan(text, offered)})
    if "score" in form:
        return Say({"feedback": _FEEDBACK, "score": float("Thank you" in text)})
    clerk = {*offered} == {"lookup", "log"}  # may hear of another's refund, depending on timing
    answer = _answer(text.replace("REFUNDED", "") if clerk else text, order, "refunded" in form)
    if "steps" in form:
        return Say({"steps": ["Read it.", "Weigh it.", "Say it."], "answer": answer})
    if Prompts().wrap_up in text or not offered:
        return Say(answer)
    calls = _calls(request, text, order, offered + ["refund"] * stubborn, system)
    return Say(calls=calls, thought="There is more to do.") if calls else Say(answer)


def _form(request, system):
    """The shape in which the request wants its answer, as text."""
    finish = [spec.parameters for spec in request.tools if spec.name == "finish"]
    return system.partition(Prompts().output.partition("$")[0])[2] + str(finish)


def _answer(text, order, typed):
    refunded = result_of("refund", order) in text
    note = result_of("refund", order) if refunded else f"No refund for order {order}."
    note += " Thank you." * (_FEEDBACK in text)
    return {"refunded": refunded, "note": note} if typed else note


def _plan(text, tools):
    if NESTED_TASK in text:
        return [{"id": f"o{n}", "description": f"Handle order {n}."} for n in (7, 8)]
    direct = [name for name in ("lookup", "log") if name in tools]
    steps = [{"id": n, "description": n, "tool": n, "arguments": {"order": 7}} for n in direct]
    return [*steps, {"id": "rest", "description": "Finish order 7.", "needs": direct}]


def _calls(request, text, order, offered, system):
    def tried(name):
        made = (m for m in request.messages if m.role == "assistant")
        written = (f"{m.content} {[(c.name, c.arguments) for c in m.calls]}" for m in made)
        return any(re.search(rf"\b{name}\b\W+(\w+\W+){{0,3}}{order}\b", each) for each in written)

    if "run_python" in offered:
        names = [name for name in _RESULTS if f"- {name}(" in system or name in offered]
        script = "\n".join(f"print({name}({order}))" for name in names)
        return [] if tried("log") else [Call("run_python", {"code": script})]
    left = [
        n for n in _RESULTS if n in offered and result_of(n, order) not in text and not tried(n)
    ]
    at_once = 2 if request.mode == "native" and request.parallel else 1
    return [Call(name, {"order": order}) for name in left[:at_once]]
