"""Retrieval: passages for the model to answer from, numbered so that it can cite them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import Literal

from ponder.core.errors import UsageError
from ponder.core.passages import Passage
from ponder.core.prompts import fill
from ponder.packs.index import Document, Retriever, TextIndex, retrieve
from ponder.packs.pack import Pack
from ponder.runtime import Run
from ponder.tools import tool
from ponder.tools.tool import call_off_loop

PROMPT = "Answer from these passages, and cite them like [1].\n$passages"
DESCRIPTION = "Search the documents. Cite the passages that you use like [1]."
NOTHING = "No passage matches."


class RAG(Pack):
    """A pack that retrieves passages for the model to answer from, and lists them as sources.

    Args:
        source: Documents to index, or your own retriever. By default, each run's `documents=`.
        mode: "upfront" retrieves once, for the task; "tool" lets the model search as it likes.
        k: The most passages that one retrieval gives.
        chunk_size: With `overlap`, in characters: how documents are cut into passages.
    """

    def __init__(
        self,
        source: Document | Iterable[Document] | Retriever | None = None,
        *,
        mode: Literal["upfront", "tool"] = "upfront",
        k: int = 4,
        chunk_size: int | None = None,
        overlap: int | None = None,
        prompt: str = PROMPT,
        nothing_prompt: str = NOTHING,
        tool_name: str = "search_documents",
        description: str = DESCRIPTION,
        name: str = "rag",
    ) -> None:
        if mode not in ("upfront", "tool") or k < 1:
            raise UsageError('RAG takes mode="upfront" or "tool", and a k of at least 1.')
        if callable(source) and (chunk_size, overlap) != (None, None):
            raise UsageError(
                "A retriever makes its own passages: leave out chunk_size and overlap."
            )
        size = 800 if chunk_size is None else chunk_size
        index = partial(TextIndex, k=k, chunk_size=size, overlap=overlap)
        # With no source it indexes nothing, which still checks the sizes.
        retriever = source if callable(source) else index(() if source is None else source)

        async def find(run: Run, query: str) -> list[Passage]:
            search = retriever
            if source is None:
                search = await call_off_loop(partial(index, run.documents or ()))
            return list(islice(await retrieve(search, query), k))

        async def search(run: Run, query: str) -> str:
            found = [Passage(**each) for each in await run.once(partial(find, run, query))]
            lines = (f"[{run.cite(each)}] ({each.source}) {each.text}" for each in found)
            return "\n".join(lines) or nothing_prompt

        async def before(run: Run) -> None:
            passages = await search(run, run.task)
            run.emit("thought", passages, stage=name)
            run.brief(fill(prompt, passages=passages))

        searching = tool(
            search, name=tool_name, description=description, category="retrieval", scoped=True
        )
        super().__init__(
            name,
            before=before if mode == "upfront" else None,
            tools=[searching] if mode == "tool" else [],
            requires=["documents"] if source is None else [],
            reads_documents=source is None,
        )
