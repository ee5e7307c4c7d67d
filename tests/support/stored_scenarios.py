"""The agents whose runs are kept in `tests/durability/fixtures/format-*/scenarios`.

Stored runs are never written again, so a scenario must go on making the same calls. Add new
scenarios freely. Every model here decides from the task and the tool results alone, so rewording
a prompt changes no reply, and a run can be resumed with a new model.
"""

import inspect
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import Decimal

from pydantic import BaseModel

from ponder import (
    Agent,
    Approve,
    Call,
    Limits,
    ModelError,
    Reject,
    Respond,
    Retry,
    ToolContext,
    ToolError,
    tool,
)
from ponder.engines import ChainOfThought, PlanAndExecute, Reflect, Stage, Supervisor
from ponder.packs import RAG, Finalising, HumanGate, Memory, Pack
from ponder.testing import Say, ScriptedModel
from ponder.toolkits import HumanToolkit, SQLToolkit

TASK = "Handle order 7."
CENTURY = 100 * 365 * 86400  # a wait that never ends by itself
RESULTS = {"lookup": "FOUND", "log": "LOGGED", "refund": "REFUNDED"}
ALL = ("FOUND-7", "LOGGED-7", "REFUNDED-7")
SUMMARY = "Earlier, the customer asked about several orders."
POLICY = [{"source": "refunds.md", "text": "An order is refunded within 14 days."}]


class World:
    """The tools and models of one process, and a record of what they were made to do."""

    def __init__(self):
        self.effects, self.requests = [], []

        @tool(repeatable=True)
        async def lookup(order: int) -> str:
            """Look an order up."""
            return f"FOUND-{order}"

        @tool
        async def log(context: ToolContext[None], order: int) -> str:
            """Write an order in the log."""
            self.effects.append([f"log {order}", context.idempotency_key])
            return f"LOGGED-{order}"

        @tool(approval=True)
        async def refund(context: ToolContext[None], order: int, note: str = "") -> str:
            """Refund an order."""
            self.effects.append([f"refund {order}", context.idempotency_key])
            return f"REFUNDED-{order}{note}"

        self.lookup, self.log, self.refund = self.tools = [lookup, log, refund]

    def model(self, reply, kind=ScriptedModel, **options):
        def respond(request):
            self.requests.append(request)
            return reply(request) if callable(reply) else reply

        return kind(respond, **options)

    def stage(self, reply):
        return Stage(model=self.model(reply))


def call(name, order=7):
    return Call(name, {"order": order})


def text_of(request):
    return "\n".join(message.content for message in request.messages)


def reports(*words):
    """A model that answers with those of the words that it was shown."""
    return lambda request: " ".join(w for w in words if w in text_of(request)) or "Nothing."


def in_turn(*replies):
    """A model that gives its next reply each time that its conversation is continued."""

    def reply(request):
        given = sum(message.role == "assistant" for message in request.messages)
        return replies[min(given, len(replies) - 1)]

    return reply


def does(*steps, then=" ".join):
    """A model that makes each step's calls, and then answers with `then(results)`."""

    def reply(request):
        unclaimed, results = _exchanges(request), []
        for step in steps:
            missing = []
            for each in step if isinstance(step, list) else [step]:
                found = [pair for pair in unclaimed if pair[0] == (each.name, each.arguments)]
                if found:
                    unclaimed.remove(found[0])
                    results.append(found[0][1])
                else:
                    missing.append(each)
            if missing and request.tool_choice != "none":
                return Say(calls=missing, thought="There is more to do.")
        return Say(then(results))

    return reply


def _exchanges(request):
    """Each call that has a result, as ((tool, arguments), result)."""
    if request.mode != "native":
        said = "\n".join(m.content for m in request.messages if m.role == "user")
        return [
            ((name, {"order": int(order)}), f"{word}-{order}")
            for name, word in RESULTS.items()
            for order in re.findall(rf"{word}-(\d+)", said)
        ]
    calls, found = {}, []
    for message in request.messages:
        calls |= {each.id: each for each in message.calls}
        if message.role == "tool":
            made = calls[message.call_id]
            arguments = made.arguments
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
            found.append(((made.name, arguments), message.content))
    return found


def step(id, tool=None, needs=(), **arguments):
    direct = {"tool": tool, "arguments": arguments} if tool else {}
    return {"id": id, "description": f"Do the {id} step.", "needs": list(needs), **direct}


def plan(*steps):
    return {"parts": [each["id"] for each in steps], "steps": list(steps)}


def assign(**tasks):
    assignments = [{"worker": name, "task": task} for name, task in tasks.items()]
    return {"parts": list(tasks.values()), "assignments": assignments}


def agreeable(pause):
    answers = {"question": Respond("L", by="ada"), "unknown_outcome": Retry(by="ops")}
    return answers.get(pause.kind, Approve(by="ops"))


@dataclass(frozen=True)
class Scenario:
    build: Callable
    """Takes a `World` and returns the agent."""
    task: str = TASK
    options: dict = field(default_factory=dict)
    """Passed to `run`."""
    earlier: tuple = ()
    """The tasks of the turns that come before it in its thread."""
    states: tuple = ()
    """The unfinished copies to store as well: "paused", "crashed", "queued" or "cancelled"."""
    fork_at: Callable | None = None
    """Picks the step at which to store a fork."""
    answer: Callable = agreeable
    settled: Callable = lambda outcome: True
    """Takes a crashed run's outcome. False if other defaults may end the run in another way."""

    def agent(self, world, store):
        return self.build(world).replace(store=store)

    async def finish(self, agent, outcome, met=None):
        """Answer pauses until the run ends. Each one is added to `met`."""
        for _ in range(10):
            if outcome.status != "paused":
                return outcome
            if met is not None:
                met += outcome.pauses
            answers = {pause.id: self.answer(pause) for pause in outcome.pauses}
            outcome = await agent.resume(outcome.run_id, answers)
        raise AssertionError(f"The run is still paused: {outcome.pauses}")


SCENARIOS = {}
UNFINISHED = ("paused", "crashed", "queued")


def scenario(**fields):
    def register(build):
        SCENARIOS[build.__name__] = Scenario(build, **fields)
        return build

    return register


def calling(name):
    return lambda step: (step.type, step.tool) == ("tool_call", name)


def has_called(name):
    return lambda outcome: any(map(calling(name), outcome.steps))


def has_stage(stage):
    return lambda outcome: any(each.stage == stage for each in outcome.model_calls)


engine = scenario(states=UNFINISHED, fork_at=calling("refund"))
ONE_BY_ONE = does(call("lookup"), call("log"), call("refund"))


# Each engine


@scenario(states=(*UNFINISHED, "cancelled"), fork_at=calling("refund"))
def react(world):
    return Agent(world.model(ONE_BY_ONE), tools=world.tools)


@scenario(states=("paused",))
def react_in_text(world):
    return Agent(world.model(ONE_BY_ONE, tool_calls="text"), tools=world.tools)


@engine
def functions(world):
    model = world.model(does([call("lookup"), call("log"), call("refund")]))
    return Agent(model, engine="functions", tools=world.tools)


class Receipt(BaseModel):
    results: list[str]
    amount: Decimal


@engine
def structured(world):
    reply = does(call("log"), call("refund"), then=lambda r: {"results": r, "amount": "9.10"})
    return Agent(world.model(reply), engine="structured", tools=world.tools, output=Receipt)


@engine
def autonomous(world):
    todo = Call("todo", {"open": ["Refund order 7"]})
    reply = does(todo, call("log"), call("refund"), then=lambda results: " ".join(results[1:]))
    return Agent(world.model(reply), engine="autonomous", tools=world.tools)


@scenario(states=("crashed", "queued"), fork_at=lambda step: step.final)
def cot(world):
    model = world.model("Three orders and four make seven.\n\nThe answer is 7.")
    return Agent(model, engine=ChainOfThought(samples=2), output=int)


def _planning(world, **options):
    steps = plan(
        step("find", "lookup", order=7),
        step("note", "log", order=7),
        step("pay", needs=["find", "note"]),
    )
    stages = {"planner": world.stage(steps), "synthesiser": world.stage(reports(*ALL))}
    model = world.model(does(call("refund")))
    return Agent(model, engine=PlanAndExecute(**stages | options), tools=world.tools)


@engine
def plan_in_parallel(world):
    return _planning(world)


@engine
def plan_in_order(world):
    return _planning(world, parallel=False)


@engine
def reflect(world):
    def critic(request):
        return {"feedback": "Be polite.", "score": float("Thank you" in text_of(request))}

    reviser = world.stage(lambda request: reports(*ALL)(request) + " Thank you.")
    reflecting = Reflect(critic=world.stage(critic), reviser=reviser)
    return Agent(world.model(ONE_BY_ONE), engine=reflecting, tools=world.tools)


def _workers(world):
    clerk = world.model(does(call("lookup"), call("log")))
    billing = world.model(does(call("refund")))
    return [
        Agent(clerk, name="clerk", skills=["handle"], tools=[world.lookup, world.log]),
        Agent(billing, name="billing", skills=["order"], tools=[world.refund]),
    ]


@engine
def supervisor_by_model(world):
    router = world.stage(assign(clerk="Log order 7.", billing="Refund order 7."))
    return Agent(world.model(reports(*ALL)), engine=Supervisor(_workers(world), router=router))


@engine
def supervisor_by_rule(world):
    def merge(findings):
        return " ".join(each.output for each in findings)

    team = Supervisor(_workers(world), routing="skills", aggregator=merge)
    return Agent(world.model("Unused."), engine=team)


@engine
def code(world):
    script = Call("run_python", {"code": "print(lookup(7), log(7), refund(7))"})
    return Agent(world.model(does(script)), engine="code", tools=world.tools)


def _named(verb, name):
    """The release that wrote format 1 took no names. Its records must match named effects too."""
    return {"name": name} if "name" in inspect.signature(verb).parameters else {}


@scenario(states=UNFINISHED, fork_at=calling("refund"))
def own_engine(world):
    def today():
        return date(2026, 1, 2)

    async def pay(branch):
        return [result.value for result in await branch.act([call("log"), call("refund")])]

    async def size(branch):
        return (await branch.ask_human("Which size?", options=["S", "L"])).value

    async def errand(run):
        day = await run.once(today, **_named(run.once, "today"))
        rate = await run.once(lambda: Decimal("1.10"))
        greeting = (await run.ask(run.chat(), **_named(run.ask, "greeting"))).answer
        await run.sleep(CENTURY)
        colour = await run.ask_human("Which colour?", timeout=0, default=Respond("red"))
        paid, chosen = await run.gather(pay, size)
        bodies = {"quick": lambda r: r.once(lambda: 1), "idle": lambda r: r.sleep(CENTURY)}
        async with run.as_completed(bodies) as branches:
            first = (await anext(branches)).name
        run.emit("thought", "That is all.")
        return f"{day} {rate} {greeting} {colour.value} {paid} {chosen} {first}"

    return Agent(world.model("Hello."), engine=errand, tools=world.tools)


# Agents inside agents


@scenario(states=("paused", "crashed"))
def nested(world):
    """A supervisor over a planner, whose step is a reflecting agent."""
    stages = {
        "planner": world.stage(plan(step("whole"))),
        "synthesiser": world.stage(reports(*ALL)),
    }
    clerk = reflect(world).replace(name="clerk")
    planner = Agent(name="planner", engine=PlanAndExecute(executor=clerk, **stages))
    desk = Supervisor([planner], router=world.stage(assign(planner=TASK)))
    return Agent(world.model(reports(*ALL)), name="desk", engine=desk)


@scenario(states=("paused",), fork_at=calling("refund"))
def agent_as_tool(world):
    billing = react(world).replace(name="billing")
    return Agent(world.model(does(Call("billing", {"task": TASK}))), tools=[billing.as_tool()])


# Packs and people


def _picky(pause):
    return Reject("Be polite.", by="ops") if pause.prompt == "LOGGED-7" else agreeable(pause)


@scenario(states=("paused",), options={"context": {"plan": "pro"}})
def own_packs(world):
    def pack(name, **more):
        async def before(run):
            run.brief(f"{await run.once(lambda: name)}: the plan is {run.context['plan']}.")

        async def after(run, answer):
            return f"{answer} {await run.once(lambda: name.upper())}"

        return Pack(name, before=before, after=after, **more)

    gated = pack("second", gate=lambda tool, arguments: tool.name == "log")
    return Agent(world.model(does(call("log"))), tools=[world.log]).use(pack("first"), gated)


@scenario(states=("paused",), answer=_picky)
def gate_and_review(world):
    def reply(request):
        return does(call("log"))(request) if request.tools else "LOGGED-7 Thank you."

    agent = Agent(world.model(reply), tools=[world.log])
    return agent.use(HumanGate(["log"], review=True))


@scenario(states=("crashed",))
def own_memory(world):
    def load(thread):
        return [
            {"role": "user", "content": "I am Ada."},
            {"role": "assistant", "content": "Hello, Ada."},
        ]

    memory = Memory(load=load, save=lambda *_: world.effects.append(["save", None]))
    return Agent(world.model(reports("Ada"))).configure(memory)


@scenario(states=("crashed",))
def retrieval_up_front(world):
    return Agent(world.model(reports("14 days"))).use(RAG(POLICY))


@scenario(options={"documents": POLICY})
def retrieval_by_tool(world):
    search = Call("search_documents", {"query": "order"})
    reply = does(search, then=lambda results: f"{'14 days' in results[0]} [1]")
    return Agent(world.model(reply)).use(RAG(mode="tool"))


@scenario()
def last_result(world):
    agent = Agent(world.model(does(call("log"), then=lambda _: "Done.")), tools=[world.log])
    return agent.configure(Finalising(mode="last_result"))


@scenario(states=("paused", "cancelled"))
def question(world):
    ask = Call("ask_human", {"question": "Which size?", "options": ["S", "L"]})
    return Agent(world.model(does(ask, call("log"))), tools=[HumanToolkit(), world.log])


def _editing(pause):
    edits = {7: Approve({"note": "-IN-PART"}), 8: Reject("Too late."), 9: Respond("PAID-BY-HAND")}
    return edits[pause.arguments["order"]] if pause.kind == "approval" else Retry()


@scenario(states=("paused",), answer=_editing)
def edited_and_declined(world):
    def seen(results):
        return [
            word for word in ("REFUNDED-7-IN-PART", "Too late", "BY-HAND") if word in str(results)
        ]

    reply = does([call("refund", order) for order in (7, 8, 9)], then=lambda r: str(seen(r)))
    return Agent(world.model(reply), engine="functions", tools=world.tools)


def _replanning(pause):
    first = pause.kind == "review" and "note" in pause.prompt
    return Reject("Do not log it.") if first else agreeable(pause)


@scenario(states=("paused",), answer=_replanning)
def approved_plan(world):
    second = plan(step("find", "lookup", order=7), step("pay", needs=["find"]))
    return _planning(world, approve_plan=True, replanner=world.stage(second))


@scenario(fork_at=lambda step: step.result == "LOGGED-8")
def fork_among_parallel_calls(world):
    """The fork drops the middle call and keeps the last, so its keys have a gap."""
    reply = does([call("log", order) for order in (7, 8, 9)])
    return Agent(world.model(reply), engine="functions", tools=world.tools)


@scenario()
def stopped_by_turns(world):
    def reply(request):
        return ONE_BY_ONE(request) if request.tools else reports(*ALL)(request)

    return Agent(world.model(reply), tools=world.tools, limits=Limits(turns=2))


# Runs that took their course because of a default, which a later release may change


@scenario(settled=lambda outcome: False)
def stopped_by_default_steps(world):
    reply = does(call("log"), *(call("lookup", order) for order in range(10)), then=len)
    return Agent(world.model(reply), engine="functions", tools=world.tools, output=int)


@scenario(settled=lambda outcome: len(outcome.results("log")) == 2)
def same_side_effect_twice(world):
    return Agent(world.model(does(call("log"), call("log"), call("refund"))), tools=world.tools)


@scenario(settled=has_called("refund"))
def plan_reads_again_after_a_write(world):
    @tool(repeatable=True)
    async def notify(order: int) -> str:
        """Tell the customer."""
        raise ToolError("The mail server is down.")

    first = plan(
        step("find", "lookup", order=7),
        step("note", "log", ["find"], order=7),
        step("tell", "notify", ["note"], order=7),
    )
    second = plan(step("again", "lookup", order=7), step("pay", "refund", ["again"], order=7))
    agent = _planning(world, planner=world.stage(first), replanner=world.stage(second))
    return agent.replace(tools=[*world.tools, notify])


@scenario(settled=lambda outcome: len(outcome.model_calls) > 1)
def plan_with_literal_braces(world):
    async def mail(context: ToolContext[None], text: str) -> str:
        """Send a mail."""
        world.effects.append(["mail", context.idempotency_key])
        return f"SENT {text}"

    plans = (plan(step("send", "mail", text=f"Dear {name}")) for name in ("{{name}}", "Ada"))
    planning = PlanAndExecute(planner=world.stage(in_turn(*plans)))
    return Agent(world.model(reports("SENT Dear Ada")), engine=planning, tools=[mail])


@scenario(settled=has_stage("merge"))
def supervisor_assigns_a_failed_task_again(world):
    def falters(request):
        return does(call("log"))(request) if not _exchanges(request) else ""

    clerk = Agent(world.model(falters), name="clerk", tools=[world.log], retries=0)
    first = assign(clerk="Log order 7.")
    second = assign(clerk="Log order 7.", billing="Refund order 7.")
    router = world.stage(in_turn(first, second, assign()))
    team = Supervisor([clerk, _workers(world)[1]], router=router)
    return Agent(world.model(reports("REFUNDED-7")), engine=team)


@scenario(settled=has_called("log"))
def script_sums_a_truncated_result(world):
    async def execute(sql):
        return [{"cents": cents} for cents in (1, 2, 4, 8)]

    sales = SQLToolkit(execute, schema="sale(cents)", dialect="sqlite", max_rows=2, examples="")
    source = "print(log(sum(row[0] for row in sql_query('SELECT cents FROM sale')['rows'])))"
    model = world.model(does(Call("run_python", {"code": source})))
    return Agent(model, engine="code", tools=[sales, world.log])


class Questioned(ScriptedModel):
    async def profile(self):
        return replace(await super().profile(), check_arguments=True)


@scenario(task="Handle my order.", settled=lambda outcome: bool(outcome.model_calls))
def made_up_arguments(world):
    return Agent(world.model(does(call("log", 4242)), Questioned), tools=[world.log])


# Threads


def _by_latest_order(request):
    if not request.tools:
        return SUMMARY
    tasks = "\n".join(m.content for m in request.messages if m.role == "user")
    return does(call("log", int(re.findall(r"Handle order (\d+)", tasks)[-1])))(request)


@scenario(
    earlier=tuple(f"Handle order {order}. " + "Please. " * 200 for order in (1, 2, 3)),
    fork_at=calling("log"),
    settled=lambda outcome: any(each.stage != "summary" for each in outcome.model_calls),
)
def summarised_thread(world):
    return Agent(world.model(_by_latest_order, context=3000), tools=[world.log])


@scenario(
    earlier=("Handle order 1.", "Handle order 2, FORBIDDEN."),
    settled=lambda outcome: False,
)
def thread_with_a_refused_turn(world):
    def reply(request):
        if "FORBIDDEN" in text_of(request):
            return ModelError("HTTP 400: the prompt was refused.", status=400)
        return _by_latest_order(request)

    return Agent(world.model(reply), tools=[world.log])
