import asyncio

import pytest
from aiohttp import web

from ponder import Agent, ModelError, UsageError
from ponder.models import OpenAIEmbeddings
from ponder.packs import RAG, TextIndex
from ponder.testing import ScriptedModel

DOCUMENTS = ["Orders are refunded in 14 days.", "Parcels ship from Lisbon.", "The code is X17."]
TOPICS = [("refund", "money"), ("parcel", "deliver"), ("code",)]


def vector(text, topics=TOPICS):
    return [*(any(word in text.lower() for word in topic) for topic in topics), 0.1]


class Counting:
    def __init__(self, topics=TOPICS, fails_at=None):
        self.texts, self.topics, self.fails_at = [], topics, fails_at

    def __call__(self, texts):
        if self.fails_at and len(self.texts) > self.fails_at:
            raise ConnectionError
        self.texts += texts
        return [vector(text, self.topics) for text in texts]


def first(index, query):
    return DOCUMENTS.index(index(query)[0].text)


async def later(texts):
    return [*map(vector, texts)]


@pytest.mark.parametrize("embed", [Counting(), later])
async def test_meaning_and_words_both_count(embed):
    index = TextIndex(DOCUMENTS, embeddings=embed)
    assert (first(index, "delivery"), first(index, "X17"), index(" ")) == (1, 2, [])
    agent = Agent(ScriptedModel(["ok"])).use(RAG(embeddings=embed, k=1))
    assert (await agent.run("Money back?", documents=DOCUMENTS)).sources[1].text == DOCUMENTS[0]


def test_vectors_are_kept_until_the_model_changes(tmp_path):
    file, same, other = tmp_path / "index.db", Counting(), Counting([("model",), *TOPICS[:2]])
    TextIndex(DOCUMENTS[:2], embeddings=Counting(), path=file)
    index = TextIndex(DOCUMENTS, embeddings=same, path=file)
    assert [text for text in same.texts if "document" in text] == [f"document 3\n{DOCUMENTS[2]}"]
    assert first(TextIndex(DOCUMENTS, embeddings=other, path=file), "delivery") == 1
    with pytest.raises(UsageError, match="another model"):
        index("delivery")


def test_a_failure_keeps_the_vectors_made_so_far(tmp_path):
    notes, again = [f"note {n}" for n in range(100)], Counting()
    with pytest.raises(ConnectionError):
        TextIndex(notes, embeddings=Counting(fails_at=10), path=tmp_path / "index.db")
    TextIndex(notes, embeddings=again, path=tmp_path / "index.db")
    assert 0 < sum("note" in text for text in again.texts) < 50


def test_a_deleted_file_is_no_longer_found(tmp_path):
    for number, text in enumerate(DOCUMENTS):
        (tmp_path / f"{number}.txt").write_text(text)
    index = TextIndex(tmp_path, embeddings=Counting())
    assert first(index, "delivery") == 1
    (tmp_path / "1.txt").unlink()
    index.refresh()
    assert len(index("delivery")) == 2


@pytest.mark.parametrize(
    "embeddings", ["nobody", "anthropic:x", True, lambda texts: [[1.0]], lambda texts: "no"]
)
def test_bad_embeddings_are_refused(embeddings):
    with pytest.raises(UsageError, match="embedding"):
        RAG(DOCUMENTS, embeddings=embeddings)


async def test_a_providers_embeddings(monkeypatch):
    limits = [web.Response(status=429, headers={"Retry-After": "0"})]

    async def handle(request):
        body = await request.json()
        if (key := request.headers["Authorization"]) != "Bearer right-key":
            return web.json_response({"error": {"message": f"Bad {key}"}}, status=401)
        assert (request.path, body["model"]) == ("/v1/embeddings", "small")
        data = [{"index": n, "embedding": vector(text)} for n, text in enumerate(body["input"])]
        return limits.pop() if limits else web.json_response({"data": data[::-1]})

    server = web.ServerRunner(web.Server(handle))
    await server.setup()
    await web.TCPSite(server, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{server.addresses[0][1]}/v1"
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    monkeypatch.setenv("OPENAI_API_KEY", "right-key")
    try:
        index = await asyncio.to_thread(TextIndex, DOCUMENTS, embeddings="openai:small")
        assert await asyncio.to_thread(first, index, "money") == 0
        with pytest.raises(ModelError, match=r"HTTP 401: Bad Bearer \[secret\]"):
            await OpenAIEmbeddings("small", base_url=url, api_key="wrong-key")(["x"])
    finally:
        await server.cleanup()


@pytest.mark.real_model
def test_the_local_model_searches_across_languages():
    index = TextIndex(DOCUMENTS, embeddings="local")
    questions = [
        "Wann bekomme ich mein Geld zurück?",
        "荷物はどこから発送されますか",
        "word " * 9000,
    ]
    assert [first(index, each) for each in questions][:2] == [0, 1]
