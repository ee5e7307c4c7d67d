"""Retrieval: passages for the model to answer from, numbered so that it can cite them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from typing import Literal

from ponder.core.errors import UsageError
from ponder.core.passages import Passage
from ponder.core.prompts import fill
from ponder.packs.documents.given import Document, Retriever, passages_of, retrieve
from ponder.packs.index import Embedder, TextIndex, embedder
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
        source: Texts and the `Path`s of files and folders to index, or your own retriever. By
            default, each run's `documents=`.
        mode: "upfront" retrieves once, for the task; "tool" lets the model search as it likes.
        k: The most passages that one retrieval gives.
        chunk_size: With `overlap`, in characters: how documents are cut into passages.
        embeddings: Search by meaning as well as by words: "local", "PROVIDER:NAME", or a function
            from a list of texts to their vectors.
        index: A file to keep the index in, so that only changed documents are read the next time.
        untrusted: Whether strangers may have written the documents. A side effect with an
            argument that came only from them then waits for a person.
    """

    def __init__(
        self,
        source: Document | Iterable[Document] | Retriever | None = None,
        *,
        mode: Literal["upfront", "tool"] = "upfront",
        k: int = 4,
        chunk_size: int | None = None,
        overlap: int | None = None,
        embeddings: str | Embedder | None = None,
        index: str | os.PathLike[str] | None = None,
        untrusted: bool = True,
        prompt: str = PROMPT,
        nothing_prompt: str = NOTHING,
        tool_name: str = "search_documents",
        description: str = DESCRIPTION,
        name: str = "rag",
    ) -> None:
        if mode not in ("upfront", "tool") or k < 1:
            raise UsageError('RAG takes mode="upfront" or "tool", and a k of at least 1.')
        if callable(source) and (chunk_size, overlap, embeddings, index) != (None,) * 4:
            raise UsageError(
                "A retriever makes its own passages: "
                "leave out chunk_size, overlap, embeddings and index."
            )
        if source is None and index is not None:
            raise UsageError("A run's own documents are not kept: leave out index.")
        build = partial(
            TextIndex,
            k=k,
            chunk_size=800 if chunk_size is None else chunk_size,
            overlap=overlap,
            embeddings=None if embeddings is None else embedder(embeddings),
            path=index,
        )
        # With no source it indexes nothing, which still checks the settings.
        retriever = source if callable(source) else build(() if source is None else source)

        async def find(run: Run, query: str) -> list[Passage]:
            search = retriever
            if source is None:
                search = await call_off_loop(partial(build, passages_of(run.documents or ())))
            return list(islice(await retrieve(search, query), k))

        async def search(run: Run, query: str) -> str:
            found = [Passage(**each) for each in await run.once(partial(find, run, query))]
            if isinstance(retriever, TextIndex) and (unread := [*retriever.skipped.values()]):
                more = f" And {len(unread) - 3:,} more." if len(unread) > 3 else ""
                why = f"Some files are not searched. {' '.join(unread[:3])}{more}"
                run.diagnose("unread_documents", why, "Mend them, or move them out of the folder.")
            lines = (f"[{run.cite(p, untrusted=untrusted)}] ({place(p)}) {p.text}" for p in found)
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


def place(passage: Passage) -> str:
    """Where a passage stands: its source, with its page or heading."""
    known = passage.metadata if isinstance(passage.metadata, Mapping) else {}
    page = f"page {known['page']}" if "page" in known else ""
    return ", ".join(filter(None, [passage.source, page, str(known.get("heading") or "")]))
