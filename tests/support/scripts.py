"""Small tools and replies for tests of whole runs."""

from ponder import Call, Message, Outcome, ReasoningDelta, Restart, TextDelta, Usage
from ponder.core.model import Completion
from ponder.testing import ScriptedModel

MODES = ["native", "json", "text"]
ENGINES = ["react", "functions", "structured", "autonomous"]


async def stock(sku: str) -> int:
    """Units in stock."""
    return 7


def check(sku="A1"):
    return Call("stock", {"sku": sku})


def raw(text="", *calls, finish="stop", reasoning=""):
    """A reply exactly as it is given."""
    message = Message("assistant", text, calls, reasoning=reasoning)
    return Completion(message, Usage(1, 10, 5), finish)


def sent(request):
    """All the text of a request."""
    return "\n".join(message.content for message in request.messages)


def steps(outcome, kind):
    return [step for step in outcome.steps if step.type == kind]


def made(outcome):
    return [(step.tool, step.arguments) for step in steps(outcome, "tool_call")]


def errors(outcome):
    return [step.error for step in steps(outcome, "tool_result")]


def problems(outcome):
    return [call.problem for call in outcome.model_calls if call.problem]


def gist(outcome):
    """What two runs that went the same way have in common."""
    trail = [(step.type, step.content) for step in outcome.steps]
    return outcome.status, outcome.stop_reason, outcome.output, trail, outcome.usage


async def streamed(agent, task="Go", **options):
    """The outcome, then by model call the reasoning and the text that its deltas add up to."""
    reasoning, text = {}, {}
    async for event in agent.stream(task, **options):
        match event:
            case Restart(key=key):
                reasoning[key] = text[key] = ""
            case ReasoningDelta(key=key):
                reasoning[key] = reasoning.get(key, "") + event.text
            case TextDelta(key=key):
                text[key] = text.get(key, "") + event.text
    assert isinstance(event, Outcome)
    keys = [call.key for call in event.model_calls]
    return event, [reasoning.get(k, "") for k in keys], [text.get(k, "") for k in keys]


class Chunked(ScriptedModel):
    """Streams its text in pieces of the given sizes, over and over."""

    def __init__(self, script, sizes, **options):
        super().__init__(script, **options)
        self.sizes = sizes

    async def complete(self, request, on_delta=None):
        completion = await super().complete(request)
        text, count = completion.message.content, 0
        while on_delta and text:
            size, count = self.sizes[count % len(self.sizes)], count + 1
            on_delta("text", text[:size])
            text = text[size:]
        return completion
