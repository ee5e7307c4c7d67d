"""A support desk in each engine, which issues a refund from deep inside unless it knows of one."""

import re

from ponder import Agent, Call, Prompts, tool
from ponder.engines import PlanAndExecute, Reflect, Stage, Supervisor
from ponder.testing import ScriptedModel

DESKS = [
    "react",
    "functions",
    "structured",
    "autonomous",
    "code",
    "reflect",
    "plan_step",
    "plan_executor",
    "supervisor",
    "routed",
    "as_tool",
    "nested",
]


def everything(request):
    """All the text of a request, with the arguments of its calls."""
    return "\n".join(f"{m.content} {[c.arguments for c in m.calls]}" for m in request.messages)


def is_summary(request):
    return Prompts().summarise in request.messages[-1].content


class Desk:
    """`provider` sees each request first, and may return an error or a reply in its place."""

    def __init__(self, kind, provider=lambda request: None, context=None, receipt="RF-1"):
        self.kind, self.provider, self.context = kind, provider, context
        self.refunds, self.requests = [], []

        @tool
        async def refund(order: int) -> str:
            """Refund an order."""
            self.refunds.append(order)
            return f"Receipt {receipt}"

        self.refund = refund

    def model(self, act, otherwise="Done."):
        """It answers with `act` when it is asked for a refund that it does not know of."""

        def respond(request):
            self.requests.append(request)
            if (reply := self.provider(request)) is not None:
                return reply
            if is_summary(request):
                return "They chatted."  # a summary that forgets the refund
            text = everything(request)
            latest = re.findall(r"Please refund|Hello", text)[-1:]
            known = "Receipt" in text or "refund(" in text.replace("- refund(", "")
            acted = request.messages[-1].role == "tool"
            return act if latest == ["Please refund"] and not (known or acted) else otherwise

        return ScriptedModel(respond, context=self.context)

    def stage(self, act, otherwise=None):
        return Stage(model=self.model(act, otherwise or act))

    def agent(self, **settings):
        kind, tools = self.kind, [self.refund]
        clerk = self.model(Call("refund", {"order": 7}))
        billing = Agent(clerk, name="billing", tools=tools)
        hand_on = self.model(Call("billing", {"task": "Please refund order 7."}))
        if kind == "code":
            script = Call("run_python", {"code": "refund(order=7)\nprint('ok')"})
            return Agent(self.model(script), engine="code", tools=tools, **settings)
        if kind == "as_tool":
            return Agent(hand_on, tools=[billing.as_tool()], **settings)
        if kind == "nested":
            middle = Agent(hand_on, name="middle", tools=[billing.as_tool()])
            return Agent(clerk, engine=Supervisor([middle], routing="round_robin"), **settings)
        if kind == "supervisor":
            return Agent(clerk, engine=Supervisor([billing], routing="round_robin"), **settings)
        if kind == "routed":
            routing = {"assignments": [{"worker": "billing", "task": "Please refund order 7."}]}
            chat = {"assignments": [{"worker": "billing", "task": "Hello."}]}
            engine = Supervisor([billing], router=self.stage(routing, chat))
            return Agent(clerk, engine=engine, **settings)
        if kind == "reflect":
            kind = Reflect(critic=self.stage({"feedback": "Good.", "score": 1}))
        elif kind.startswith("plan"):
            step = {"id": "1", "description": "Please refund order 7."}
            step |= {"tool": "refund", "arguments": {"order": 7}} if kind == "plan_step" else {}
            chat = {"steps": [{"id": "1", "description": "Hello."}]}
            planner = self.stage({"steps": [step]}, chat)
            kind = PlanAndExecute(planner=planner, synthesiser=self.stage("Done."))
        return Agent(clerk, engine=kind, tools=tools, **settings)
