"""Users, threads, busy threads, handoffs, approvals and crashes, in any order.

Every message has a tag of its own, which names its user and thread. The model does whatever a
message asks unless it can see that this was done, so a gap in its history repeats a side effect.
"""

import asyncio
import random
import re
from collections import Counter
from contextlib import suppress

import pytest
from support.databases import new_database
from support.scenarios import bury_the_dead
from support.stores import store_at

from ponder import Agent, Approve, Call, Reject, Respond, Retry, StoreError, ToolContext, tool
from ponder.stores import MemoryStore
from ponder.testing import ScriptedModel

TAG = re.compile(r"<(\w+)\.(\w+)\.\d+>")


class Process:
    """A store as one process sees it, which can die just before or just after any write."""

    def __init__(self, store, accepted):
        self._store, self._accepted, self._leases = store, accepted, []
        self.lives, self.dead, self.tasks = 10**9, False, []

    def __getattr__(self, name):
        async def call(*args, **options):
            return await self.do(
                getattr(self._store, name), name in ("put", "remove"), args, options
            )

        return call

    async def do(self, method, writes, args, options):
        await self._spend(writes)
        result = await method(*args, **options)
        if writes:
            self._accepted.update(tag[0] for tag in TAG.finditer(repr(args)))
        await self._spend(writes)
        return result

    async def lease(self, name, on_cancel):
        await self._spend(False)
        self._leases.append(lease := await self._store.lease(name, on_cancel))
        await self._spend(False)
        return Lease(self, lease)

    async def _spend(self, writes):
        self.lives -= writes
        self.dead |= self.lives < 0
        while self.dead and self._leases:  # as they would expire
            await self._leases.pop().release()
        if self.dead:
            raise StoreError("The process has died.")


class Lease:
    def __init__(self, process, lease):
        self._process, self._lease, self.release = process, lease, lease.release
        self.check = lease.check

    async def append(self, *args, **options):
        await self._process.do(self._lease.append, True, args, options)


class Desk:
    """Two processes that serve one store, and what has been asked of them."""

    def __init__(self, open_store, seed):
        self.random, self.open_store, self.stores = random.Random(seed), open_store, []
        self.sent, self.accepted, self.approved = [], set(), set()
        self.effects, self.faults, self.everyone = Counter(), [], []
        self.processes = [self.process(), self.process()]

    def process(self):
        self.stores.append(self.open_store())
        self.everyone.append(Process(self.stores[-1], self.accepted))
        return self.everyone[-1]

    def agent(self, store):
        async def act(tag: str, ctx: ToolContext) -> str:
            if TAG.fullmatch(tag).groups() != (ctx.user, ctx.thread):
                self.faults.append(f"{tag} ran for {ctx.user}")
            self.effects[tag] += 1
            await asyncio.sleep(0.002)
            return "Done."

        tools = [tool(act, name="log"), tool(act, name="refund", approval=True)]
        billing = Agent(name="billing", tools=tools)
        return Agent(ScriptedModel(self.reply), tools=tools[:1], handoffs=[billing], store=store)

    async def reply(self, request):
        await asyncio.sleep(0.002)
        text = "\n".join(m.content for m in request.messages)
        if len({tag.groups() for tag in TAG.finditer(text)}) > 1:
            self.faults.append(f"Two conversations met in: {text}")
        done = {call.arguments.get("tag") for m in request.messages for call in m.calls}
        done |= {*re.findall(r'"tag": "(<.*?>)"', text)}
        offered = {each.name for each in request.tools}
        for message in request.messages:
            verb, _, tag = message.content.partition(" ")
            if verb in ("log", "refund") and tag not in done:
                if verb in offered:
                    return Call(verb, {"tag": tag})
                if "transfer_to_billing" in offered:
                    return Call("transfer_to_billing")
        if request.messages[-1].content.startswith("back") and "transfer_to_agent" in offered:
            return Call("transfer_to_agent")
        return "Noted."

    async def play(self, steps):
        moves = [self.send] * 5 + [self.send_again, self.decide, self.decide, self.crash]
        for _ in range(steps):
            self.random.choice(moves)()
            await asyncio.sleep(self.random.choice([0, 0, 0.002, 0.01, 0.03]))

    def begin(self, work):
        index = self.random.randrange(2)
        if self.processes[index].dead:
            self.processes[index] = self.process()
        process = self.processes[index]
        process.tasks.append(asyncio.create_task(work(self.agent(process))))

    def send(self):
        pick = self.random.choice
        user, thread = pick(["ada", "bob"]), pick(["main", "main", "other"])
        task = f"{pick(['chat', 'log', 'refund', 'back'])} <{user}.{thread}.{len(self.sent)}>"
        options = {
            "user": user,
            "thread": thread,
            "on_busy": pick(["queue", "queue", "steer", "steer", "interrupt", "reject"]),
            "on_pending": "keep",
            "run_id": f"m{sum(each['user'] == user for _, each in self.sent)}",  # users share these
        }
        self.sent.append((task, options))
        self.begin(lambda agent: self.deliver(agent, task, options))

    def send_again(self):
        if self.sent:
            task, options = self.random.choice(self.sent[-4:])
            self.begin(lambda agent: self.deliver(agent, task, options))

    def decide(self):
        approve = self.random.random() < 0.7
        self.begin(lambda agent: self.answer(agent, approve))

    def crash(self):
        self.random.choice(self.processes).lives = self.random.randrange(30)

    async def deliver(self, agent, task, options):
        outcome = await agent.run(task, **options)
        if outcome.stop_reason not in (None, "cancelled", "busy", "store_error"):
            self.faults.append(f"{task}: {outcome.stop_reason}, {outcome.error}")

    async def answer(self, agent, approve):
        for pause in (await agent.pending())[:1]:
            tag = pause.arguments["tag"]
            if pause.kind == "unknown_outcome":
                answer = Respond("Done.") if self.effects[tag] else Retry()
            else:
                answer = Approve() if approve else Reject()
                self.approved |= {tag} if approve else set()
            await agent.resume(pause.run_id, {pause.id: answer})

    async def settle(self):
        try:
            for task in [task for process in self.everyone for task in process.tasks]:
                with suppress(StoreError):
                    await task
            await bury_the_dead()
            await self.check(self.agent(self.stores[0]))
        finally:
            for store in self.stores:
                await store.close()

    async def check(self, agent):
        shown = Counter()
        for user, thread in sorted({(each["user"], each["thread"]) for _, each in self.sent}):
            here = {"user": user, "thread": thread}
            last = await agent.run("chat", on_busy="queue", on_pending="keep", **here)
            assert last.status in ("ok", "paused")
            while await agent.pending():
                await self.answer(agent, True)
            for entry in await agent.transcript(**here):
                assert entry.status != "waiting"
                for tag in TAG.finditer(entry.text):
                    assert tag.groups() == (user, thread)
                    shown[tag[0]] += 1
        assert self.faults == []
        assert shown == Counter(self.accepted)
        assert set(self.effects.values()) == {1}
        refunds = {task.split()[1] for task, _ in self.sent if task.startswith("refund")}
        assert refunds & self.effects.keys() <= self.approved


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])
async def test_no_text_crosses_no_message_is_lost_and_nothing_happens_twice(kind, seed, request):
    memory, where = MemoryStore(), kind != "memory" and new_database(kind, request)
    desk = Desk(lambda: store_at(where) if where else memory, f"{kind} {seed}")
    await desk.play(60)
    await desk.settle()
