import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ponder import Agent, Approve, Call, UsageError, tool
from ponder.packs import RAG, Passage, TextIndex
from ponder.testing import ScriptedModel

DOCUMENTS = [
    {"title": "Refunds", "text": "Orders are refunded within 14 days."},
    Passage("Parcels ship from Lisbon.", "shipping.md", {"page": 2}),
    "The café opens at nine.",
]


def search(query):
    return Call("search_documents", {"query": query})


def system(model):
    return model.requests[0].messages[0].content


async def test_passages_for_the_task_reach_the_model_and_the_outcome():
    model = ScriptedModel(["From Lisbon [1]."])
    outcome = await Agent(model).use(RAG(DOCUMENTS)).run("Where do parcels ship?")
    assert "[1] (shipping.md, page 2) Parcels ship from Lisbon." in system(model)
    assert "refunded" not in system(model)
    assert outcome.sources == {1: DOCUMENTS[1]}
    assert outcome.to_dict()["sources"]["1"]["source"] == "shipping.md"


async def test_two_retrievals_never_share_a_number_even_across_a_pause():
    @tool(approval=True)
    def wait() -> None: ...

    script = [[search("refund"), search("parcel")], Call("wait"), search("cafe parcels"), "ok"]
    agent = Agent(ScriptedModel(script), tools=[wait]).use(RAG(DOCUMENTS, mode="tool"))
    paused = await agent.run("Go")
    outcome = await agent.resume(paused.run_id, {paused.pauses[0].id: Approve()})
    numbers = {passage.source: number for number, passage in outcome.sources.items()}
    assert sorted(numbers.values()) == [1, 2, 3]
    assert numbers["document 3"] == 3
    assert f"[{numbers['shipping.md']}] (shipping.md" in outcome.results("search_documents")[2]


async def async_retriever(query):
    return [f"{query} {n}" for n in range(9)]


@pytest.mark.parametrize(
    "retriever", [async_retriever, lambda query: iter([f"{query} 0", "x", "y"])]
)
async def test_any_function_is_a_retriever_and_k_bounds_it(retriever):
    outcome = await Agent(ScriptedModel(["ok"])).use(RAG(retriever, k=2)).run("Ducks")
    assert (len(outcome.sources), outcome.sources[1].text) == (2, "Ducks 0")


async def test_a_retriever_that_is_down_gives_an_error_that_resumes():
    answers = [ConnectionError("index is down"), ["Ducks swim."]]

    def flaky(query):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    agent = Agent(ScriptedModel(["ok"])).use(RAG(flaky))
    failed = await agent.run("Ducks")
    assert "index is down" in failed.error
    assert (await agent.resume(failed.run_id)).sources[1].text == "Ducks swim."


async def test_a_runs_documents_and_context_reach_the_model():
    model = ScriptedModel(["ok"])
    await Agent(model).run("Parcels?", documents=DOCUMENTS, context={"plan": "pro"})
    assert all(text in system(model) for text in ("14 days", "Lisbon", "café", '"plan": "pro"'))


async def test_with_no_source_it_searches_the_runs_documents():
    model = ScriptedModel(["ok"])
    agent = Agent(model).use(RAG())
    outcome = await agent.run("Parcels?", documents=DOCUMENTS)
    assert (outcome.sources, "14 days" in system(model)) == ({1: DOCUMENTS[1]}, False)
    assert (await agent.run("Parcels?", strict=True)).stop_reason == "missing_requirement"


async def test_its_names_and_prompts_can_be_replaced():
    model = ScriptedModel([Call("lookup", {"query": "zebra"}), "ok"])
    upfront = RAG(DOCUMENTS, prompt="Notes: $passages", name="notes")
    searching = RAG(DOCUMENTS, mode="tool", tool_name="lookup", description="Look it up.")
    outcome = await Agent(model).use(upfront, searching).run("Parcels?")
    assert "Notes: [1]" in system(model)
    assert model.requests[0].tools[0].description == "Look it up."
    assert (outcome.results("lookup"), outcome.steps[0].stage) == (["No passage matches."], "notes")


async def test_a_long_file_is_cut_into_passages(tmp_path):
    path = tmp_path / "manual.txt"
    filler = "Nothing to see here. " * 200
    path.write_text(
        f"{filler}\r\n\r\nThe reset code is 4711.\r\n\r\n{filler}", encoding="utf-8-sig"
    )
    outcome = (
        await Agent(ScriptedModel(["ok"])).use(RAG(path, chunk_size=200, overlap=0)).run("reset")
    )
    (passage,) = outcome.sources.values()
    assert ("4711" in passage.text, len(passage.text) <= 200, passage.source) == (
        True,
        True,
        str(path),
    )


def test_overlap_repeats_the_end_of_a_passage():
    text = " ".join(f"w{n}" for n in range(100, 140))
    assert len(TextIndex([text], chunk_size=100, overlap=0)("w119")) == 1
    assert len(TextIndex([text], chunk_size=100, overlap=20)("w119")) == 2


@pytest.mark.parametrize("query", ["refunding", "REFUND*", '"refund" NEAR( AND', "title:refund -x"])
def test_a_query_is_only_words(query):
    assert [passage.source for passage in TextIndex(DOCUMENTS)(query)] == ["Refunds"]


def test_text_without_spaces_is_found():
    assert TextIndex(["東京で会いましょう", "大阪は晴れです"])("東京")[0].source == "document 1"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.integers(0, 999), min_size=1, unique=True),
    st.sampled_from([" ", "\n", ". "]),
    st.text(),
)
def test_no_word_is_lost_and_no_query_fails(numbers, gap, query):
    words = [f"w{number}" for number in numbers]
    index = TextIndex([gap.join(words)], chunk_size=24, overlap=6)
    assert all(word in index(word)[0].text for word in words)
    assert len(index(query)) <= 4


def test_bad_input_names_its_cause(tmp_path):
    (tmp_path / "old.txt").write_bytes(bytes(range(256)))
    for source, cause in [
        (tmp_path / "old.txt", "is not text"),
        (tmp_path / "no.txt", "can't be read"),
        ([3], "is a int"),
    ]:
        with pytest.raises(UsageError, match=cause):
            RAG(source)
    with pytest.raises(UsageError, match="chunk_size"):
        RAG(async_retriever, chunk_size=10)
    for sizes in ({"chunk_size": 0}, {"overlap": 700}):
        with pytest.raises(UsageError, match="chunk_size"):
            RAG(**sizes)


@pytest.mark.parametrize("found", ["Ducks swim.", {"text": "Ducks swim."}, Passage("Ducks swim.")])
async def test_a_retriever_may_give_one_document(found):
    outcome = await Agent(ScriptedModel(["ok"])).use(RAG(lambda query: found)).run("Ducks")
    assert [passage.text for passage in outcome.sources.values()] == ["Ducks swim."]


async def test_a_retriever_may_give_nothing():
    model = ScriptedModel(["ok"])
    await Agent(model).use(RAG(lambda query: None, nothing_prompt="Not a thing.")).run("Ducks")
    assert "Not a thing." in system(model)


@pytest.mark.parametrize("packs", [[], [RAG()]])
async def test_a_file_among_a_runs_documents_is_read(tmp_path, packs):
    (path := tmp_path / "notes.txt").write_text("The reset code is 4711.")
    model = ScriptedModel(["ok"])
    await Agent(model).use(*packs).run("What is the reset code?", documents=[path])
    assert "4711" in system(model)


def test_a_question_at_either_end_of_a_long_task_is_found():
    log, index = " ".join(f"line{n}" for n in range(5000)), TextIndex(DOCUMENTS)
    for task in (f"Refund? {log}", f"{log} Refund?"):
        assert [passage.source for passage in index(task)] == ["Refunds"]


def test_accents_match_however_they_are_stored():
    assert TextIndex("Send a re\u0301sume\u0301.", chunk_size=50)("r\u00e9sum\u00e9")
