import asyncio
import json
import threading
from decimal import Decimal
from html.parser import HTMLParser

import pytest

from ponder import Agent, Approve, Call, Limits, ModelError, Usage, UsageError, tool
from ponder.core.errors import ContextOverflow
from ponder.core.model import Completion, Message
from ponder.evals import Case, Judge, compare, compare_sync, f1, html_report
from ponder.stores import MemoryStore
from ponder.testing import Say, ScriptedModel

CASES = [Case(str(n), str(n)) for n in range(10)]


def knowing(count):
    """An agent that gets the first `count` cases right."""

    def reply(request):
        task = request.messages[-1].content
        usage = Usage(1, 90, 10, cost=Decimal("0.01"))
        return Say(task if int(task) < count else "no", usage=usage)

    return Agent(ScriptedModel(reply))


def test_figures_and_findings():
    found = compare_sync({"poor": knowing(2), "good": knowing(10), "fair": knowing(8)}, CASES)
    fair = found.standings["fair"]
    assert (fair.n, fair.correct, fair.calls, fair.tokens, fair.cost) == (10, 8, 1, 100, 0.01)
    assert fair.interval == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert [str(difference) for difference in found.differences] == [
        "good beats poor: better on 8 and worse on 0 of 10 (p = 0.023).",
        "fair and poor can't be told apart: better on 6 and worse on 0 of 10 (p = 0.062).",
        "good and fair can't be told apart: better on 2 and worse on 0 of 10 (p = 0.500).",
    ]
    row = " ".join(str(found).splitlines()[3].split())
    assert row.startswith("fair 8/10 80% 49%-94% 1.0 100 $0.01000")
    assert json.loads(json.dumps(found.to_dict()))["standings"][2]["accuracy"] == 0.8


async def test_unreported_tokens_are_unknown_and_partial_scores_are_averaged():
    agent = Agent(ScriptedModel([Completion(Message("assistant", "New York City"))]))
    found = await compare({"a": agent}, [Case("?", "New York")], scorer=f1)
    standing = found.standings["a"]
    assert (standing.correct, standing.score, standing.tokens) == (0, 0.8, None)
    assert "mean score" in str(found)
    assert "nothing to plot" in html_report(found)


async def test_runs_overlap_up_to_the_concurrency():
    barrier, going, seen = asyncio.Barrier(5), set(), []

    async def reply(request):
        going.add(id(request))
        seen.append(len(going))
        await barrier.wait()
        going.remove(id(request))
        return "0"

    await compare({"a": Agent(ScriptedModel(reply))}, CASES, concurrency=5)
    assert max(seen) == 5


async def test_an_interrupted_comparison_goes_on_where_it_stopped(tmp_path):
    agent, store, done = knowing(10), tmp_path / "runs.db", []

    def interrupt(trial):
        done.append(trial)
        if len(done) == 4:
            first.cancel()

    options = {"store": store, "concurrency": 2}
    first = asyncio.create_task(compare({"a": agent}, CASES, on_trial=interrupt, **options))
    with pytest.raises(asyncio.CancelledError):
        await first
    asked = len(agent.model.requests)
    found = await compare({"a": agent}, CASES, **options)
    assert found.standings["a"].correct == 10
    assert sum(trial.reused for trial in found.trials) >= 4
    assert len(agent.model.requests) - asked <= 6


async def test_only_what_changed_is_run_again():
    agent, store = knowing(10), MemoryStore()

    async def anew(agent, cases=CASES[:2], **options):
        found = await compare({"a": agent}, cases, store=store, **options)
        return [trial.verdict for trial in found.trials if not trial.reused], found

    assert len((await anew(agent))[0]) == 2
    ran, found = await anew(agent, [Case("1", "mended"), Case("0", "0")])
    assert (ran, [trial.verdict for trial in found.trials]) == ([], ["wrong", "right"])
    edited = [Case("0", "0"), Case("0", "0"), Case("1", "1", context="x"), Case("2", "2", id="1")]
    assert len((await anew(agent, edited))[0]) == 3
    assert "x" in agent.model.requests[-2].messages[0].content
    assert (await anew(knowing(1)))[0] == ["right", "wrong"]
    for change in (
        {"instructions": "Be brief."},
        {"engine": "functions"},
        {"limits": Limits(turns=9)},
    ):
        assert len((await anew(agent.replace(**change)))[0]) == 2
    assert len((await anew(agent, tag="second"))[0]) == 2
    assert len((await anew(agent, deps={"plan": "pro"}))[0]) == 2


async def test_an_outage_is_left_out_and_made_up_for_later():
    up, store = threading.Event(), MemoryStore()

    def reply(request):
        task = request.messages[-1].content
        return task if up.is_set() or task == "0" else ModelError("The provider is down.")

    agents = {"shaky": Agent(ScriptedModel(reply)), "good": knowing(10)}
    found = await compare(agents, CASES, store=store)
    shaky = found.standings["shaky"]
    assert (shaky.n, shaky.correct, shaky.failed, found.complete) == (1, 1, 9, False)
    assert (found.differences[0].n, found.differences[0].significant) == (1, False)
    assert "9 of 10 cut short" in str(found)
    assert "The provider is down." in str(found)
    up.set()
    found = await compare(agents, CASES, store=store)
    assert (found.standings["shaky"].correct, found.complete) == (10, True)


async def test_an_agents_own_failure_is_wrong_and_says_why():
    agents = {
        "untyped": Agent(ScriptedModel(lambda _: "no"), output=int),
        "wordy": Agent(ScriptedModel(lambda _: ContextOverflow("Too long."))),
    }
    store = MemoryStore()
    for _ in range(2):
        found = await compare(agents, CASES[:1], store=store)
        assert [trial.verdict for trial in found.trials] == ["wrong", "wrong"]
    assert "untyped: 1 of the 1 wrong ended early" in str(found)


async def test_a_paused_run_is_scored_once_it_is_answered():
    refund = tool(lambda: "0", name="refund", approval=True)

    def reply(request):
        return "0" if request.messages[-1].role == "tool" else Call("refund")

    agent = Agent(ScriptedModel(reply), tools=[refund], store=MemoryStore())
    for _ in range(2):
        (trial,) = (await compare({"a": agent}, CASES[:1], store=agent.store)).trials
        assert (trial.verdict, trial.score, trial.note) == ("paused", None, "Approve refund({})?")
    await agent.resume(trial.outcome.run_id, {trial.outcome.pauses[0].id: Approve()})
    assert (await compare({"a": agent}, CASES[:1], store=agent.store)).trials[0].verdict == "right"


async def test_a_scorer_of_your_own_can_fail_without_losing_the_rest():
    async def scorer(case, outcome):
        return [True, (0.5, "Nearly."), 7, "yes"][int(outcome.output)]

    found = await compare({"a": knowing(10)}, CASES[:5], scorer=scorer)
    assert [trial.score for trial in found.trials] == [1, 0.5, None, None, None]
    assert (found.trials[1].note, found.standings["a"].unscored) == ("Nearly.", 3)
    assert "IndexError" in found.trials[4].note


async def test_a_judge_is_labelled_asked_once_and_never_passes_by_default():
    def verdict(request):
        case = json.loads(request.messages[1].content)
        if case["task"] == "2":
            return "Looks fine to me."
        return {"reason": "So I find.", "correct": case["answer"] == case["expected"]}

    judge, store = Judge(ScriptedModel(verdict, name="umpire"), prompt="Be fair."), MemoryStore()
    counts = []
    for _ in range(2):
        found = await compare({"a": knowing(1)}, CASES[:3], scorer=judge, store=store)
        assert [trial.verdict for trial in found.trials] == ["right", "wrong", "unscored"]
        counts.append(len(judge.model.requests))
    assert counts[0] == counts[1]
    assert "Be fair." in judge.model.requests[0].messages[0].content
    for report in (str(found), html_report(found), found.to_dict()["scorer"]):
        assert "model-judged by umpire" in report
    assert found.standings["a"].tokens == 100


async def test_a_mistake_in_the_setup_raises_as_itself():
    with pytest.raises(UsageError, match="model"):
        await compare({"a": Agent()}, CASES)
    with pytest.raises(UsageError, match="agents by name"):
        await compare(knowing(1), CASES)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html.encode().decode())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


async def test_the_report_has_each_miss_as_text_and_loads_nothing():
    markup = '"></dd><script src=x></script><img src=x onerror=f()>'
    look = tool(lambda: f"seen {markup}\ud800", name="look")
    script = [Say(thought=f"hmm {markup}", calls=[Call("look")]), markup, "fine"]
    cases = [Case(markup, "fine", id=markup), Case("Passing task", "fine")]
    agents = {markup: Agent(ScriptedModel(script), tools=[look])}
    page = Page(html_report(await compare(agents, cases, concurrency=1)))
    assert not {"script", "img", "link"} & {*page.tags}
    assert not {"src", "href", "onerror"} & page.attributes
    assert (page.tags.count("details"), page.tags.count("circle")) == (1, 1)
    assert f"hmm {markup}" in page.text
    assert f"seen {markup}" in page.text
    assert "Passing task" not in page.text
