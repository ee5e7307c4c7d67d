import asyncio
import gc
import json
import weakref
from contextlib import aclosing

import pytest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.trace import SpanKind, StatusCode

from ponder import Agent, Approve, Call, ModelError, Step, Usage, UsageError, tool
from ponder.interop import OpenTelemetry
from ponder.testing import Say, ScriptedModel


class Spans(SpanProcessor):
    def __init__(self):
        self.started, self.ended = 0, []
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(self)
        self.listener = OpenTelemetry(self.provider)
        self.caller = self.provider.get_tracer("app").start_as_current_span

    def on_start(self, span, parent_context=None):
        self.started += 1

    def on_end(self, span):
        self.ended.append(span)

    def named(self, name):
        return [span for span in self.ended if span.name == name]

    def take(self):
        """Each span as the path to it, by the last word of each name."""
        assert self.started == len(self.ended), "a span was left open"
        by_id = {span.context.span_id: span for span in self.ended}

        def path(span):
            name = span.name.replace("invoke_agent ", "@").split()[-1]
            return f"{path(by_id[span.parent.span_id])}/{name}" if span.parent else name

        paths = sorted(map(path, self.ended))
        self.started, self.ended = 0, []
        return paths


@pytest.fixture
def spans(caplog):
    yield Spans()
    assert not caplog.get_records("call")


def stock(sku: str) -> str:
    if sku == "none":
        raise LookupError("secret shelf")
    return "secret count"


@tool(approval=True)
def refund() -> str:
    return "refunded"


STOCK = Call("stock", {"sku": "secret sku"})


def agent(name, script, *tools, **options):
    return Agent(ScriptedModel(script, name="m"), name=name, tools=tools, **options)


def ask(name):
    return Call(name, {"task": "Go"})


def approve(outcome):
    return {pause.id: Approve() for pause in outcome.pauses}


async def test_parallel_tools_and_sub_agents_make_one_trace(spans):
    helpers = [agent(name, [STOCK, "Done."], stock).as_tool() for name in "ab"]
    desk = agent("desk", [[ask("a"), STOCK, ask("b")], "Done."], stock, *helpers)
    with spans.caller("request"):
        await desk.run("Go", on_event=spans.listener)
    assert len({span.context.trace_id for span in spans.ended}) == 1
    inside = ["", "/@{0}", "/@{0}/m", "/@{0}/m", "/@{0}/stock"]
    below = [f"/{name}{path.format(name)}" for name in "ab" for path in inside]
    expected = ["", *below, "/m", "/m", "/stock"]
    assert spans.take() == ["request", *(f"request/@desk{path}" for path in expected)]


def test_a_blocking_run_nests_under_the_callers_span_too(spans):
    with spans.caller("request"):
        agent("desk", ["Done."], on_event=spans.listener).run_sync("Go")
    assert spans.take() == ["request", "request/@desk", "request/@desk/m"]


async def test_spans_follow_the_conventions_and_hold_no_content(spans):
    first = Say(calls=[STOCK, Call("stock", {"sku": "none"})], usage=Usage(1, 100, 20, 40, 5))
    outcome = await agent("desk", [first, "secret answer"], stock).run(
        "secret task", thread="t1", on_event=spans.listener
    )
    chat, (root,) = spans.named("chat m")[0], spans.named("invoke_agent desk")
    assert (chat.kind, root.kind) == (SpanKind.CLIENT, SpanKind.INTERNAL)
    assert {k: v for k, v in chat.attributes.items() if k.startswith("gen_ai.")} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.agent.name": "desk",
        "gen_ai.conversation.id": "t1",
        "gen_ai.request.model": "m",
        "gen_ai.response.finish_reasons": ("tool_call",),
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 20,
        "gen_ai.usage.cache_read.input_tokens": 40,
        "gen_ai.usage.reasoning.output_tokens": 5,
    }
    assert root.attributes["ponder.run_id"] == outcome.run_id
    assert {s.status.status_code for s in spans.named("execute_tool stock")} == {
        StatusCode.UNSET,
        StatusCode.ERROR,
    }
    for span in spans.ended:
        assert root.start_time <= span.start_time <= span.end_time <= root.end_time
        assert "secret" not in span.to_json()


async def test_content_is_recorded_on_request(spans):
    helper = agent("a", [STOCK, "Inner."], stock).as_tool()
    listener = OpenTelemetry(spans.provider, content=True)
    await agent("desk", [ask("a"), "Outer."], helper).run("The task", on_event=listener)
    used = spans.named("execute_tool stock")[0].attributes
    assert json.loads(used["gen_ai.tool.call.arguments"]) == STOCK.arguments
    assert used["gen_ai.tool.call.result"] == "secret count"
    sent = json.loads(spans.named("chat m")[-1].attributes["gen_ai.input.messages"])
    assert [m["parts"][-1]["type"] for m in sent[-3:]] == [
        "text",
        "tool_call",
        "tool_call_response",
    ]
    for name, task, answer in (("desk", "The task", "Outer."), ("a", "Go", "Inner.")):
        about = spans.named(f"invoke_agent {name}")[0].attributes
        assert json.loads(about["gen_ai.input.messages"])[0]["parts"][0]["content"] == task
        assert json.loads(about["gen_ai.output.messages"])[0]["parts"][0]["content"] == answer


async def test_a_resume_deep_inside_has_the_right_parents_and_repeats_nothing(spans):
    inner = agent("b", [STOCK, Call("refund"), "Done."], stock, refund)
    middle = agent("a", [ask("b"), "Done."], inner.as_tool())
    desk = agent("desk", [ask("a"), "Done."], middle.as_tool())
    paused = await desk.run("Go", on_event=spans.listener)
    (root,), deep = spans.named("invoke_agent desk"), "@desk/a/@a/b/@b"
    assert (root.attributes["ponder.status"], root.events[0].name) == ("paused", "ponder.pause")
    chain = ["@desk", "@desk/a", "@desk/a/@a", "@desk/a/@a/b", deep]
    calls = ["@desk/m", "@desk/a/@a/m", f"{deep}/m"]
    assert spans.take() == sorted([*chain, *calls, f"{deep}/m", f"{deep}/stock"])
    # A listener that saw none of the first attempt, as in another process.
    await desk.resume(paused.run_id, approve(paused), on_event=OpenTelemetry(spans.provider))
    assert [event.name for event in spans.named("invoke_agent desk")[0].events] == ["ponder.answer"]
    assert spans.take() == sorted([*chain, *calls, f"{deep}/refund"])


async def test_branches_have_the_right_parents_before_and_after_a_pause(spans):
    workers = [agent("a", [Call("refund"), "Done."], refund), agent("b", ["Done."])]

    async def both(run):
        return await run.gather(*(lambda run, w=w: run.delegate(w) for w in workers)) and "Done."

    desk = Agent(name="desk", engine=both, on_event=spans.listener)
    paused = await desk.run("Go")
    assert spans.take() == ["@desk", "@desk/@a", "@desk/@a/m", "@desk/@b", "@desk/@b/m"]
    await desk.resume(paused.run_id, approve(paused))
    assert spans.take() == ["@desk", "@desk/@a", "@desk/@a/m", "@desk/@a/refund"]


async def test_an_approved_hand_over_is_the_parent_of_its_agent(spans):
    gated = agent("a", ["Done."]).as_tool().replace(approval=True)
    desk = agent("desk", [ask("a"), "Done."], gated, on_event=spans.listener)
    paused = await desk.run("Go")
    assert spans.take() == ["@desk", "@desk/m"]
    await desk.resume(paused.run_id, approve(paused))
    assert spans.take() == ["@desk", "@desk/a", "@desk/a/@a", "@desk/a/@a/m", "@desk/m"]


async def test_concurrent_runs_share_a_listener(spans):
    def script(request):
        return "Done." if request.messages[-1].role == "tool" else STOCK

    desk = agent("desk", script, stock, on_event=spans.listener)

    async def serve(name):
        with spans.caller(name):
            await desk.run("Go")

    await asyncio.gather(*map(serve, "abcde"))
    inside = ["", "/@desk", "/@desk/m", "/@desk/m", "/@desk/stock"]
    assert spans.take() == [name + path for name in "abcde" for path in inside]


async def test_a_second_caller_who_is_refused_does_not_end_the_trace(spans):
    async def meddle() -> str:
        return (await desk.resume("r1")).stop_reason

    desk = agent("desk", [Call("meddle"), "Done."], meddle, on_event=spans.listener)
    assert (await desk.run("Go", run_id="r1")).results("meddle") == ["busy"]
    assert spans.take() == ["@desk", "@desk/m", "@desk/m", "@desk/meddle"]


@tool(repeatable=True)  # or cancelling would wait for it
async def hang() -> None:
    await asyncio.Event().wait()


async def test_leaving_a_stream_early_ends_every_span_and_logs_nothing(spans):
    desk = agent("desk", [ask("a")], agent("a", [Call("hang")], hang).as_tool())
    async with aclosing(desk.stream("Go", on_event=spans.listener)) as events:
        async for event in events:
            if isinstance(event, Step) and event.tool == "hang":
                break
    assert spans.named("invoke_agent desk")[0].attributes["ponder.stop_reason"] == "cancelled"
    inside = ["", "/a", "/a/@a", "/a/@a/hang", "/a/@a/m", "/m"]
    assert spans.take() == ["@desk" + path for path in inside]


async def test_a_resumed_run_that_is_cancelled_still_places_its_sub_agent(spans):
    helper = agent("a", [Call("refund"), Call("hang")], refund, hang)

    async def hand_over(run):
        return await run.delegate(helper)

    desk = Agent(name="desk", engine=hand_over)
    paused = await desk.run("Go")
    resumed = desk.resume_stream(paused.run_id, approve(paused), on_event=spans.listener)
    async with aclosing(resumed) as events:
        async for event in events:
            if isinstance(event, Step) and event.tool == "hang":
                break
    assert spans.take() == ["@desk", "@desk/@a", "@desk/@a/hang", "@desk/@a/m", "@desk/@a/refund"]


async def test_a_failed_run_is_marked_and_one_that_raises_leaves_nothing_open(spans):
    await agent("desk", [ModelError("Down.")], on_event=spans.listener).run("Go")
    assert spans.ended[0].attributes["error.type"] == "model_error"
    assert spans.take() == ["@desk"]
    with pytest.raises(UsageError, match="no model"):
        await Agent(name="desk", on_event=spans.listener).run("Go")
    assert spans.ended[0].attributes["error.type"] == "usage_error"
    assert spans.take() == ["@desk"]


async def test_nothing_of_a_paused_run_is_kept(spans):
    held = []
    spans.on_start = lambda span, parent_context=None: held.append(weakref.ref(span))
    await agent("desk", [Call("refund")], refund, on_event=spans.listener).run("Go")
    gc.collect()
    assert [span() for span in held] == [None, None]


async def test_with_no_provider_set_up_a_run_just_works(spans):
    outcome = await agent("desk", [STOCK, "Done."], stock, on_event=OpenTelemetry()).run("Go")
    assert (outcome.output, spans.take()) == ("Done.", [])
