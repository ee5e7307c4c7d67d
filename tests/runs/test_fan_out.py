"""Many sub-agents with side effects, each of which is told of those before it."""

import re

from ponder import Agent, Call
from ponder.journal import transcript
from ponder.testing import ScriptedModel


async def refund(order: str) -> str:
    return "ok"


def clerk(request):
    last = request.messages[-1]
    return "Done." if last.role == "tool" else Call("refund", {"order": last.content})


async def test_each_side_effect_is_worded_a_few_times_and_every_one_is_told(monkeypatch):
    worded, in_brief = [], transcript._in_brief
    monkeypatch.setattr(transcript, "_in_brief", lambda each: worded.append(1) or in_brief(each))
    model = ScriptedModel(clerk, context=4000)
    worker = Agent(model, name="clerk", tools=[refund])

    async def batch(run):
        for ticket in range(150):
            await run.delegate(worker, f"t{ticket}")

    assert (await Agent(engine=batch).run("Go")).status == "ok"
    note = model.requests[-2].messages[-2].content
    listed = [int(n) for n in re.findall(r'"t(\d+)"', note)]
    counted = int(re.search(r"refund: (\d+) earlier calls", note)[1])
    assert listed == [*range(counted, 149)]
    assert len(worded) <= 4 * 150
